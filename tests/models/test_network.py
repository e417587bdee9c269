import numpy as np
import pytest
import safetensors.numpy

import gluon_reid as gr
from gluon_reid.models import pretrained
from gluon_reid.models.config import ModelConfig
from tests.training.helpers import (
    array,
    assert_same_arrays,
    features_of,
    write_checkpoint,
)

IMAGES = array(np.random.default_rng(0).normal(size=(2, 3, 64, 32)))


def build(backbone="resnet18", seed=0, **options):
    settings = {"weights": None, "height": 64, "width": 32, "last_stride": 2, **options}
    return gr.build_model(ModelConfig(backbone, **settings), 3, ["cpu"], seed)


@pytest.fixture(scope="module")
def source():
    """A ResNet-18 with every weight and statistic random, and the same under PyTorch's names."""
    model, rng = build(), np.random.default_rng(1)
    for name, value in model.weights().items():
        if name.startswith(("network.bn", "network.layer")) and value.ndim == 1:
            model.set_weights({name: rng.uniform(0.2, 0.6, value.shape).astype(np.float32)})
    arrays = {
        name.removeprefix("network.").replace("gamma", "weight").replace("beta", "bias"): value
        for name, value in model.weights().items()
    }
    return model, arrays


def saved(arrays, path):
    safetensors.numpy.save_file(arrays, path)
    return str(path)


@pytest.mark.parametrize(
    ("backbone", "last_stride", "shape"),
    [("resnet18", 2, (512, 2, 1)), ("resnet18", 1, (512, 4, 2)), ("resnet50", 1, (2048, 4, 2))],
)
def test_last_stride(backbone, last_stride, shape):
    rows = shape[1]
    network = build(backbone, last_stride=last_stride, stripes=rows).network
    assert features_of(network, IMAGES).shape == (2, shape[0] * rows)
    with pytest.raises(gr.DataError, match=f"has {rows} rows"):
        build(backbone, last_stride=last_stride, stripes=7)


def test_stripes_and_embedding_set_the_feature_length():
    assert features_of(build("small", stages=3, stripes=2).network, IMAGES).shape == (2, 2 * 128)
    assert features_of(build("small", stages=3, stripes=4, embedding=10).network, IMAGES).shape == (
        2,
        10,
    )
    with pytest.raises(gr.DataError, match=r"model\.stripes.* divisor of 4"):
        build("small", stages=3, stripes=3)


def test_the_seed_alone_decides_the_first_weights():
    assert_same_arrays(build("small").weights(), build("small").weights())
    first, second = (build("small", seed).weights()["network.conv1.0.weight"] for seed in (0, 1))
    assert not np.array_equal(first, second)


def test_weights_load_by_pytorch_names_from_a_file_or_the_hub(source, tmp_path, monkeypatch):
    model, arrays = source
    assert {"layer2.0.downsample.1.running_var", "layer4.1.bn2.bias"} < arrays.keys()
    path = saved(arrays, tmp_path / "model.safetensors")
    known = {("timm/resnet18.a1_in1k", "model.safetensors"): path}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: known[name])
    for weights in (path, "imagenet"):
        found = features_of(build(seed=5, weights=weights).network, IMAGES)
        np.testing.assert_array_equal(found, features_of(model.network, IMAGES))
    with pytest.raises(gr.DataError, match=r"cannot fetch .* 'timm/other' .* give its path"):
        build(weights="timm/other")


def test_rescaling_shrinks_the_weights_and_keeps_the_function(source, tmp_path):
    arrays = {k: v * 10 if v.ndim == 4 else v for k, v in source[1].items()}
    arrays = {k: v * 100 if k.endswith("_var") else v for k, v in arrays.items()}
    path = saved(arrays, tmp_path / "large.safetensors")
    plain, rescaled = (build(weights=path, rescale_weights=flag) for flag in (False, True))
    sizes = [model.weights()["network.layer3.0.conv1.weight"].std() for model in (plain, rescaled)]
    assert sizes[0] > 5 * sizes[1]
    outputs = [features_of(model.network, IMAGES) for model in (plain, rescaled)]
    np.testing.assert_allclose(*outputs, rtol=1e-4, atol=1e-4)


def test_a_run_can_start_from_another_runs_backbone(tmp_path):
    write_checkpoint(tmp_path, "seed=7")
    name = "network.layer4.0.weight"
    found = build("small", weights=str(tmp_path), rescale_weights=True).weights()[name]
    np.testing.assert_allclose(found, build("small", seed=7).weights()[name], rtol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer1.0.conv1.weight": None}, "has no array 'layer1.0.conv1.weight'"),
        ({"layer1.0.conv1.weight": np.zeros(3)}, r"has shape \(3,\), expected \(2,\)"),
        ({"layer1.0.conv1.weight": np.array([1, np.nan])}, "NaN"),
        ({"layer1.0.conv1.weight": np.zeros(2, np.int8)}, "float32"),
        (
            {"layer1.2.conv1.weight": np.zeros(2)},
            "has the array 'layer1.2.conv1.weight', which resnet18 lacks",
        ),
    ],
)
def test_weights_of_another_network_are_refused(change, message, tmp_path):
    arrays = {"fc.bias": np.zeros(1), "layer1.0.conv1.weight": np.zeros(2), **change}
    path = saved({k: v for k, v in arrays.items() if v is not None}, tmp_path / "w.safetensors")
    with pytest.raises(gr.DataError, match=f"w.safetensors: .*{message}"):
        shapes = {"layer1.0.conv1.weight": (2,)}
        pretrained.first_weights(ModelConfig("resnet18", str(path)), shapes, list(shapes))


def test_pickles_and_missing_files_are_refused(tmp_path):
    (tmp_path / "w.pth").write_bytes(b"\x80\x02}q\x00." * 9)
    with pytest.raises(gr.DataError, match="never loaded"):
        build("small", weights=str(tmp_path / "w.pth"))
    with pytest.raises(gr.DataError, match="no such file"):
        build("small", weights="weights/absent.safetensors")
    with pytest.raises(gr.DataError, match=r"model\.weights=null"):
        build("small", weights="imagenet")
