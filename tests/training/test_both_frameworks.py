"""MXNet and PyTorch give the same model, the same step and the same files."""

import numpy as np
import pytest

import gluon_reid as gr
from tests.training import helpers
from tests.training.helpers import features_of, tiny_trainer, train, write_checkpoint

pytestmark = [pytest.mark.mxnet, pytest.mark.torch]

BOTH = "mxnet", "torch"
IMAGES = np.random.default_rng(0).normal(size=(8, 3, 64, 32)).astype(np.float32)
LABELS = np.array([3, 3, 0, 0, 4, 4, 1, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "model.stripes=2 model.frozen_stages=1 train.classifier_rate=2",
        "loss.identity=arcface model.pooling=gem train.optimizer=adamw",
        "loss.metric=circle loss.centre_weight=0.01 model.embedding=8 train.optimizer=sgd",
        "model.backbone=osnet_ain_x0_25 model.dense=16 model.frozen_batch_norm=true "
        "train.optimizer=sgd",
        "model.backbone=resnet18_ibn_a model.stem=fast_reid model.non_local=true "
        "model.frozen_batch_norm=true train.optimizer=sgd",
    ],
)
def test_a_step_gives_the_same_loss_and_weights(settings):
    common = "model.height=64", "model.width=32", *settings.split()
    trainers = [tiny_trainer(f"framework={name}", *common)[1] for name in BOTH]
    before, same = (each.model.weights() for each in trainers)
    helpers.assert_same_arrays(before, same)
    steps = [each.step(IMAGES, LABELS) for each in trainers]
    assert steps[0] == pytest.approx(steps[1], rel=1e-4)
    expected, found = (each.model.weights() for each in trainers)
    for name, value in expected.items():
        error, change = (np.linalg.norm(other[name] - value) for other in (found, before))
        assert error <= 0.02 * change + 1e-6, name


def test_a_checkpoint_has_one_identity_and_the_same_features(tmp_path):
    path = write_checkpoint(tmp_path, "framework=torch")
    first, second = (gr.load_model(path, framework=name) for name in (None, "torch"))
    assert (first.framework, second.framework, first.identity) == (*BOTH, second.identity)
    features = [features_of(model.network, IMAGES) for model in (first, second)]
    np.testing.assert_allclose(*features, atol=1e-5)


@pytest.mark.slow
def test_a_run_resumes_on_the_other_framework(tmp_path, capsys):
    assert train(tmp_path, "train.steps=2", "evaluate.before=false") == 0
    assert helpers.resume(tmp_path, "framework=torch", "train.steps=3") == 0
    assert "at step 2 of 3, on PyTorch" in capsys.readouterr().out


def test_a_gpu_that_mxnet_lacks_is_asked_of_pytorch(tmp_path):
    with pytest.raises(gr.DataError, match="PyTorch finds"):
        gr.load_model(write_checkpoint(tmp_path), "gpu(99)")


def test_what_only_one_framework_runs_is_refused_on_the_other():
    with pytest.raises(gr.DataError, match="runs only on mxnet"):
        tiny_trainer("framework=torch", "model.backbone=gluoncv/resnet18_v1")
    with pytest.raises(gr.DataError, match="the model is on mxnet"):
        gr.Trainer(tiny_trainer()[1].model, gr.Config(framework="torch"), 1)
