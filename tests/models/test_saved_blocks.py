import json
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.models.tensor_files import BLOCK_FORMAT, TensorFile, write_tensors

mx = pytest.importorskip("mxnet")
nn = mx.gluon.nn

IMAGES = list((np.arange(2 * 20 * 12 * 3) ** 2 % 251).astype(np.uint8).reshape(2, 20, 12, 3))
STORED = Path(__file__).with_name("block1.safetensors")


class Gated(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.dense = nn.Conv2D(2, 1), nn.BatchNorm(), nn.Dense(3)
        self.gain = self.params.get_constant("gain", [[1.0, 2.0, 3.0]])

    def hybrid_forward(self, F, images, gain):
        maps = self.norm(self.convolution(images))
        return F.broadcast_mul(self.dense(maps * F.sigmoid(maps)), gain)


def own_model(block=None):
    block = block or Gated()
    block.initialize()
    return gr.Model(block, height=8, width=4, mean=0.5, std=(0.2, 0.3, 0.4))


def test_a_saved_block_gives_the_same_features_and_saves_again(tmp_path):
    model = own_model()  # never called, so its weights are still to be sized
    loaded = gr.load_model(model.save(tmp_path / "mine.bin"), "cpu(1)")
    for copy in loaded, gr.load_model(loaded.save(tmp_path / "again")):
        np.testing.assert_allclose(copy.encode(IMAGES), model.encode(IMAGES), atol=1e-6)
        assert (copy.identity, copy.std, copy.width) == (model.identity, model.std, 4)
    assert loaded.runner.contexts == [mx.cpu(1)]
    with pytest.raises(gr.DataError, match="is the input"):
        loaded.save(tmp_path / "mine.bin")


def test_a_block_of_numpy_mode_is_saved_too(tmp_path, numpy_mode):
    model = own_model(nn.Dense(3))
    loaded = gr.load_model(model.save(tmp_path / "mine"))
    np.testing.assert_allclose(loaded.encode(IMAGES), model.encode(IMAGES), atol=1e-5)
    assert all(path.exists() for path in gr.export(model, tmp_path / "exported"))


def test_version_1_stays_readable():
    model = gr.load_model(path=STORED)
    assert model.identity == "8f9797d8ca671f0d"
    np.testing.assert_allclose(model.encode(IMAGES)[0], [0.0006194, 0.004562, 0.001265], rtol=1e-3)


def test_version_2_remembers_the_training_images(tmp_path):
    stored = gr.load_model(STORED.with_name("block2.safetensors"))
    again = gr.load_model(stored.save(tmp_path / "copy.safetensors"))
    assert stored.trained_on.tolist() == again.trained_on.tolist() == [-5, 7]
    np.testing.assert_array_equal(stored.encode(IMAGES), gr.load_model(STORED).encode(IMAGES))


def test_another_size_is_another_model_or_an_error(tmp_path):
    path = own_model(nn.GlobalAvgPool2D()).save(tmp_path / "pool")
    assert gr.load_model(path, height=16).identity != gr.load_model(path).identity
    with pytest.raises(gr.DataError, match="does not run at 16x4"):
        gr.load_model(STORED, height=16)


def test_damage_is_noticed(tmp_path):
    (tmp_path / "changed").write_bytes(STORED.read_bytes()[:-4] + b"1234")
    with pytest.raises(gr.DataError, match="changed: its checksum"):
        gr.load_model(tmp_path / "changed")


CUSTOM = {"op": "Custom", "name": "mine", "attrs": {"op_type": "mine"}, "inputs": []}
NESTED = {"nodes": [CUSTOM], "arg_nodes": [], "heads": []}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (CUSTOM, "'mine' is a Custom operator"),
        ({"subgraphs": [NESTED]}, "'mine' is a Custom operator"),
        ({"inputs": [[999, 0, 0]]}, "a node that it lacks"),
        ({"op": "Unheard"}, "cannot build its graph"),
        ({"inputs": "none"}, "cannot read its graph"),
    ],
)
def test_a_graph_that_calls_code_or_is_unsound_is_refused(change, message, tmp_path):
    with TensorFile(STORED) as file:
        header = json.loads(file.metadata["block"])
        arrays = {name: file.stored(name, "") for name in file.names}
    graph = json.loads(header["graph"])
    graph["nodes"][-1] |= change
    del header["checksum"]
    write_tensors(tmp_path / "other", BLOCK_FORMAT, arrays, header | {"graph": json.dumps(graph)})
    with pytest.raises(gr.DataError, match=f"other: .*{message}"):
        gr.load_model(tmp_path / "other")


def test_a_block_that_is_no_graph_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(gr.DataError, match="make it a HybridBlock"):
        own_model(nn.Lambda(lambda images: images / images.shape[0])).save(tmp_path / "mine")
    assert list(tmp_path.iterdir()) == []
