import sys

import numpy as np
import pytest

import gluon_reid as gr
from tests.training.helpers import features_of, write_checkpoint

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 8, 4, 3), np.uint8)


@pytest.mark.parametrize(
    "way", ["onnxruntime", pytest.param("fused", marks=pytest.mark.mxnet), "disagreeing"]
)
def test_encode_gives_the_networks_features_whichever_copy_it_runs(way, tmp_path, monkeypatch):
    if way == "onnxruntime":
        pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    else:
        monkeypatch.setitem(sys.modules, "onnx", None)
    if way == "disagreeing":
        monkeypatch.setattr("gluon_reid.models.runners.Runner.agrees", lambda *_: False)
    model = gr.load_model(write_checkpoint(tmp_path, "model.stages=3"))
    expected = features_of(model.network, next(model.batches(IMAGES)))
    for count in (5, 1, 3):  # as a tracker's frames come
        found = model.encode(IMAGES[:count])
        np.testing.assert_allclose(found, expected[:count], atol=1e-4 * np.abs(expected).max())
    kinds = {"onnxruntime": "OnnxNetwork", "fused": "SymbolBlock"}
    assert type(model.inference_runner.network).__name__ == kinds.get(
        way, type(model.network).__name__
    )
