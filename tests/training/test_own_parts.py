"""One's own backbone and loss, and the config's choices: each trains, resumes and loads again."""

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import transforms
from tests.helpers import mx
from tests.training.helpers import (
    TINY,
    assert_same_arrays,
    default_framework,
    features_of,
    saved_arrays,
    tiny_trainer,
)
from tests.training.test_trainer import IMAGES, LABELS

nn = mx.gluon.nn if mx else pytest.importorskip("torch").nn


def own_backbone():
    if not mx:
        default_framework().seed(0)
        return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.3))
    block = nn.HybridSequential()
    block.add(nn.Conv2D(8, 3, 2), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.3))
    return block


class OwnLoss(default_framework().block_type):
    def __init__(self):
        super().__init__()
        self.second_classifier = nn.Dense(16) if mx else nn.LazyLinear(16)

    def forward(self, features, scores, labels):
        cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss if mx else nn.CrossEntropyLoss
        return cross_entropy()(scores + self.second_classifier(features), labels)


def run(folder, overrides, own, steps=4):
    config = gr.load_config("demo", [*TINY, "train.steps=4", "checkpoint_seconds=0", *overrides])
    size = {"height": 32, "width": 16}
    with gr.Run(config, folder, resume=True) as job:
        chains = transforms.reid_train(**size, padding=2), transforms.reid_test(**size)
        splits = gr.open_splits(config.data, *chains, folder.parent / "people")
        loader = gr.DataLoader(
            splits.train,
            batch_sampler=gr.IdentitySampler(splits.train.pids, 4, 2),
            arrays=job.framework,
        )
        backbone = own_backbone() if own else None
        model = gr.build_model(config.model, 16, ["cpu"], backbone=backbone)
        trainer = gr.Trainer(model, config, len(loader), loss=OwnLoss() if own else None)
        job.begin(trainer, loader, gr.Scorer(model.network, splits.query, splits.gallery))
        for images, labels, _ in job.batches():
            if trainer.steps_done == steps:
                break
            job.record(trainer.step(images, labels))
    return model


@pytest.mark.parametrize(
    ("overrides", "own", "moved"),
    [
        ([], True, "loss.second_classifier.bias"),
        (
            ["loss.identity=arcface", "train.optimizer=adamw", "model.pooling=gem"],
            False,
            "network.pool.p",
        ),
        (
            ["loss.metric=circle", "loss.centre_weight=0.01", "train.optimizer=sgd"],
            False,
            "loss.running_centres",
        ),
    ],
)
def test_a_run_resumes_exactly_and_loads_with_no_user_code(overrides, own, moved, tmp_path):
    model = run(tmp_path / "unbroken", overrides, own)
    run(tmp_path / "broken", overrides, own, steps=2)
    halfway = saved_arrays(tmp_path / "broken")
    default_framework().seed(99)
    run(tmp_path / "broken", overrides, own)
    assert_same_arrays(saved_arrays(tmp_path / "unbroken"), saved_arrays(tmp_path / "broken"))
    assert not np.array_equal(halfway[moved], saved_arrays(tmp_path / "broken")[moved])
    if own and not mx:
        with pytest.raises(gr.DataError, match=r"own PyTorch backbone.*gluon_reid\.export"):
            gr.load_model(tmp_path / "broken")
        loaded = gr.Model(model.network, height=32, width=16)
    else:
        loaded = gr.load_model(tmp_path / "broken")
    np.testing.assert_allclose(
        features_of(loaded.network, IMAGES), features_of(model.network, IMAGES), atol=1e-6
    )
    assert gr.export(loaded, tmp_path / "model.onnx")
    if own:
        with pytest.raises(gr.DataError, match="backbone and loss that the run began with"):
            run(tmp_path / "broken", overrides, own=False)


@pytest.mark.mxnet
def test_a_backbone_keeps_the_weights_that_it_has_on_every_context():
    config, _ = tiny_trainer()
    (backbone := own_backbone()).initialize()
    backbone(IMAGES)
    before = backbone[0].weight.data().asnumpy()
    model = gr.build_model(config.model, 5, [mx.cpu(0), mx.cpu(1)], backbone=backbone)
    np.testing.assert_array_equal(backbone[0].weight.data(mx.cpu(1)).asnumpy(), before)
    step = gr.Trainer(model, config, 10, loss=lambda f, s, y: (s.square(), f.abs())).step(
        IMAGES, LABELS
    )
    assert step.loss > step.triplet > 0


@pytest.mark.parametrize("own", [False, True])
def test_frozen_batch_norm_keeps_every_statistic(own):
    config = gr.load_config("demo", [*TINY, "model.frozen_batch_norm=true"])
    model = gr.build_model(config.model, 5, ["cpu"], backbone=own_backbone() if own else None)
    before = model.weights()
    gr.Trainer(model, config, 10).step(IMAGES, LABELS)
    kept = {name for name, value in model.weights().items() if np.array_equal(value, before[name])}
    assert kept == {name for name in before if ".running_" in name} | {"network.neck.beta"}


def test_parts_that_cannot_serve_are_refused():
    config, trainer = tiny_trainer()
    with pytest.raises(gr.DataError, match="derive it from"):
        gr.build_model(config.model, 5, ["cpu"], backbone=nn.Sequential() if mx else abs)
    with pytest.raises(gr.DataError, match="steps_per_epoch must be"):
        gr.Trainer(trainer.model, config, steps_per_epoch=0)
    with pytest.raises(gr.DataError, match="loss: expected one"):
        gr.Trainer(trainer.model, config, 10, loss=lambda *_: 1.0).step(IMAGES, LABELS)
