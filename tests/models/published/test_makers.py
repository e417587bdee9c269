"""Other projects' weights give their makers' features, or an error that names the key."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.helpers import mx
from tests.models.published.made_up import IMAGES, made_up, recorded, state_dict
from tests.training.helpers import array, default_framework, features_of, to_numpy

SIZE = {"height": 64, "width": 32}


def saved(arrays, folder):
    safetensors.numpy.save_file(arrays, folder / "w.safetensors")
    return folder / "w.safetensors"


def features(model):
    return features_of(model.network, IMAGES)


@pytest.mark.parametrize("network", recorded())
@pytest.mark.slow
def test_features_equal_those_of_the_makers_definition(network, tmp_path):
    pooling = "average" if network == "fast_bot" else None
    model = gr.load_model(saved(state_dict(network), tmp_path), **SIZE, pooling=pooling)
    expected = np.array(recorded()[network]["features"])
    np.testing.assert_allclose(features(model)[:, :32], expected, atol=1e-4 * abs(expected).max())


@pytest.mark.slow
def test_fast_reids_settings_come_from_its_name_or_its_config_or_are_asked_for(tmp_path):
    def settings(path):
        model = gr.load_model(path)
        return model.height, model.width, model.config.model.pooling, model.mean[0]

    path = saved(state_dict("fast_bot"), tmp_path)
    with pytest.raises(gr.DataError, match=r"do not record their pooling;.*pooling="):
        gr.load_model(path, **SIZE)
    (tmp_path / "base.yml").write_text("MODEL:\n  HEADS: {POOL_LAYER: GeneralizedMeanPooling}")
    config = "_BASE_: base.yml\nINPUT:\n  SIZE_TEST: (64, 32)\nMODEL:\n  PIXEL_MEAN: [51, 1, 1]"
    (tmp_path / "config.yaml").write_text(config)
    assert settings(path) == (64, 32, "gem", 0.2)
    assert settings(path.rename(tmp_path / "vehicleid_bot_R50.pth")) == (256, 256, "gem", 0.485)


def test_subnormal_weights_become_zeros(tmp_path):
    arrays = state_dict("osnet_x0_25")
    arrays["conv1.conv.weight"][0, 0, 0, :3] = 1e-40, -1e-25, 1e-10
    network = gr.load_model(saved(arrays, tmp_path), **SIZE).network
    first = to_numpy(default_framework().parameters(network)["conv1.conv.weight"].list_data()[0])
    np.testing.assert_array_equal(first[0, 0, 0, :3], np.float32([0, 0, 1e-10]))


@pytest.mark.slow
@pytest.mark.mxnet
def test_gluoncvs_baseline(tmp_path):
    baseline = mx.gluon.nn.HybridSequential()
    base = mx.gluon.model_zoo.vision.resnet18_v1().features[:-1]
    for first in (base[-1][0].body[0], base[-1][0].downsample[0]):
        first._kwargs["stride"] = (1, 1)
    layers = (
        mx.gluon.nn.GlobalAvgPool2D(),
        mx.gluon.nn.Flatten(),
        mx.gluon.nn.BatchNorm(center=False),
    )
    for name, layer in zip(("base", "pool", "flat", "bn"), (base, *layers), strict=True):
        baseline.register_child(layer, name)
    baseline.initialize()
    baseline(array(IMAGES))
    for name, value in baseline._collect_params_with_prefix().items():
        value.set_data(array(made_up(name.replace("gamma", "weight"), value.shape)))
    baseline.save_parameters(str(tmp_path / "w.params"))
    found = features(gr.load_model(tmp_path / "w.params", **SIZE))
    np.testing.assert_allclose(found, baseline(array(IMAGES)).asnumpy(), atol=1e-5)
    assert gr.load_model(tmp_path / "w.params").height == 384


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conv3.1.gate.fc2.bias": None}, "has no array 'conv3.1.gate.fc2.bias'; it was taken for"),
        ({"fc.1.weight": None, "fc.1.bias": None}, r"no array 'fc.1.weight' \(and 1 more\)"),
        ({"attention.weight": np.ones(2)}, "has the array 'attention.weight', which .*osnet_x0_25"),
        ({"conv5.bn.bias": np.ones(3)}, r"'conv5.bn.bias' has shape \(3,\), expected \(128,\)"),
    ],
)
def test_a_missing_or_left_over_key_is_named(change, message, tmp_path):
    arrays = {k: v for k, v in (state_dict("osnet_x0_25") | change).items() if v is not None}
    with pytest.raises(gr.DataError, match=f"w.safetensors: .*{message}"):
        gr.load_model(saved(arrays, tmp_path), **SIZE)


@pytest.mark.slow
def test_import_keeps_features_and_identity_and_never_replaces_its_source(tmp_path, capsys):
    arrays = {f"module.{key}": value for key, value in state_dict("osnet_ain_x0_25").items()}
    source, out = str(saved(arrays, tmp_path)), str(tmp_path / "out.safetensors")
    assert main(["import", source, out, "--height", "64", "--width", "32"]) == 0
    assert "osnet_ain_x0_25 at 64x32, 512 features" in capsys.readouterr().out
    published, imported = gr.load_model(source, **SIZE), gr.load_model(out)
    assert published.identity == imported.identity
    np.testing.assert_array_equal(features(published), features(imported))
    assert main(["import", source, source]) == main(["import", out, source]) == 1
    assert main(["import", source, out, "--height", "64", "--width", "32"]) == 0
    trained = gzip.decompress((Path(__file__).parents[1] / "version2.safetensors.gz").read_bytes())
    for content in (trained, b"\xff\xd8\xff a photo"):
        Path(out).write_bytes(content)
        assert main(["import", source, out]) == 1 and Path(out).read_bytes() == content


@pytest.mark.slow
def test_fine_tuning_starts_from_the_published_features(tmp_path):
    path = saved(state_dict("osnet_x0_25"), tmp_path)
    sizes = ["model.height=64", "model.width=32"]
    config = gr.load_config("finetune", [f"model.weights={path}", *sizes])
    model = gr.build_model(config.model, 3, ["cpu"])
    assert model.config.backbone == "osnet_x0_25"
    found = to_numpy(model(array(IMAGES))[0])
    np.testing.assert_allclose(found, features(gr.load_model(path, **SIZE)), atol=1e-5)


@pytest.mark.realdata
@pytest.mark.torch
def test_the_published_market_model_finds_its_people(market_root):
    if not os.path.isfile(path := os.environ.get("OSNET_MARKET1501", "")):
        pytest.skip("real weights are absent: set OSNET_MARKET1501")
    query = gr.Market1501(market_root, "query").take(200)
    rows = gr.embed(gr.load_model(path), query).features
    nearest = gr.rank(rows, rows, 2)[0][:, 1]
    assert (query.pids[nearest] == query.pids).mean() > 0.9
