import json

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from tests.helpers import mx
from tests.training.helpers import array, default_framework, features_of, write_checkpoint

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def assert_close(found, expected, share=1e-4):
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


MODELS = {
    "small": ["model.stripes=2", "model.embedding=24"],
    "resnet18": ["model.last_stride=2"],
    "resnet50": ["model.last_stride=1"],
}


@pytest.mark.parametrize("backbone", MODELS)
@pytest.mark.slow
def test_both_formats_give_the_models_features_at_any_batch_size(backbone, tmp_path):
    settings = [
        f"model.backbone={backbone}",
        "model.height=64",
        "model.width=32",
        *MODELS[backbone],
    ]
    model = gr.load_model(write_checkpoint(tmp_path / "run", *settings))
    rng = np.random.default_rng(0)
    parameters = default_framework().parameters(model.network)
    # An untrained batch norm would hide a lost statistic.
    rows = {n: rng.uniform(0.2, 0.8, p.shape) for n, p in parameters.items() if len(p.shape) == 1}
    default_framework().assign(parameters, {n: np.float32(row) for n, row in rows.items()})
    portable, _ = gr.export(model, tmp_path / "out" / "model.v2.onnx")
    if mx:
        symbol, weights, record = gr.export(model, tmp_path / "out" / "model.v2")
        assert sorted((tmp_path / "out").iterdir()) == sorted([portable, symbol, weights, record])
        network = mx.gluon.SymbolBlock.imports(str(symbol), ["data"], str(weights))
    else:
        with pytest.raises(gr.DataError, match=r"give .*model\.v2\.onnx for ONNX"):
            gr.export(model, tmp_path / "out" / "model.v2")
    onnx.checker.check_model(portable)
    session = onnxruntime.InferenceSession(portable)
    for count in (1, 3, 8):
        images = rng.standard_normal((count, 3, 64, 32), np.float32)
        expected = features_of(model.network, array(images))
        assert_close(session.run(["features"], {"data": images})[0], expected)
        if mx:
            assert_close(features_of(network, images), expected)
    assert np.abs(expected[0] - expected[1]).max() > 1e-3 * np.abs(expected).max()


def test_the_recorded_preprocessing_is_enough_to_use_the_file(model, gallery, tmp_path):
    path, record = gr.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    how = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    assert how == json.loads(record.read_text())
    assert (how["model"], how["features"]) == (gallery.model, gallery.features.shape[1])
    image = Image.open(gallery.paths[0]).resize((how["width"], how["height"]), Image.BILINEAR)
    pixels = (np.asarray(image) / 255 - how["mean"]) / how["std"]
    batch = pixels.transpose(2, 0, 1)[None].astype(how["dtype"])
    (features,) = session.run([how["output"]], {how["input"]: batch})
    assert_close(features[0], gallery.features[0], share=0.01)


def test_a_graph_that_computes_something_else_is_not_written(model, tmp_path, monkeypatch):
    other = gr.load_model(write_checkpoint(tmp_path.with_name("other"), "seed=5")).network
    convert = default_framework().to_onnx
    monkeypatch.setattr(default_framework(), "to_onnx", lambda _, *size: convert(other, *size))
    with pytest.raises(gr.DataError, match="features differ"):
        gr.export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_folder_is_not_taken_for_a_name(model, tmp_path):
    for target in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(gr.DataError, match="found a folder"):
            gr.export(model, target)


@pytest.mark.parametrize("context", ["cpu(1)", pytest.param("gpu(0)", marks=pytest.mark.gpu)])
@pytest.mark.mxnet
def test_the_reference_features_come_from_the_cpu(checkpoint, context, tmp_path, monkeypatch):
    read, seen = mx.nd.NDArray.asnumpy, set()
    model = gr.load_model(checkpoint, context)
    monkeypatch.setattr(mx.nd.NDArray, "asnumpy", lambda array: seen.add(array.ctx) or read(array))
    gr.export(model, tmp_path / "model.onnx")
    assert seen == {mx.cpu()}


def test_an_onnx_file_stands_in_for_its_checkpoint(model, gallery, tmp_path):
    portable = gr.load_model(gr.export(model, tmp_path / "model.onnx")[0])
    assert (portable.identity, portable.held_out) == (model.identity, model.held_out)
    assert_close(gr.embed(portable, gallery.paths).features, gallery.features)
    with pytest.raises(gr.DataError, match="or a PyTorch module can be exported"):
        gr.export(portable, tmp_path / "again.onnx")


@pytest.mark.mxnet
def test_a_block_of_ones_own_exports_also_once_saved(tmp_path):
    from tests.models.test_saved_blocks import IMAGES, own_model

    own = own_model()
    for model in own, gr.load_model(own.save(tmp_path / "own")):
        portable = gr.load_model(gr.export(model, tmp_path / "own.onnx")[0])
        assert_close(portable.encode(IMAGES), own.encode(IMAGES))
    with pytest.raises(gr.DataError, match=r"cannot convert it to ONNX.*cbrt"):
        gr.export(own_model(mx.gluon.nn.HybridLambda("cbrt")), tmp_path / "other.onnx")
