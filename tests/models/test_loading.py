"""What `load_model` does with or without MXNet: ONNX files, and files that are no model."""

import json
import pickle
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr
from tests.models.onnx_files import region_means, write_onnx, write_steps

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 4, 4, 3), np.uint8)
SIZE, LEVELS = {"height": 16, "width": 8}, {"mean": 0.5, "std": (0.2, 0.3, 0.4)}
RECORD = {"version": 1, "model": "abc", **SIZE, "mean": [0.5] * 3, "std": [0.2, 0.3, 0.4]}


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        (("batch", 3, 16, 8), np.float32),
        ((1, 3, 16, 8), np.float32),
        ((3, 3, 16, 8), np.float16),
        ((None, 16, 8, 3), np.float32),
    ],
)
def test_a_strangers_file_runs_whatever_its_batch_size_and_name(shape, dtype, tmp_path):
    path = write_onnx(tmp_path / "weights.bin", shape, dtype)
    with pytest.raises(gr.DataError, match=r"how to normalise images; give mean= and std="):
        gr.load_model(path)
    model = gr.load_model(path, **LEVELS)
    expected = gr.Model(region_means, **SIZE, **LEVELS).encode(IMAGES)
    np.testing.assert_allclose(model.encode(IMAGES), expected, atol=2e-3)
    assert model.encode([]).shape == (0, 12)


MEAN, STD = np.array(gr.transforms.IMAGENET_MEAN), np.array(gr.transforms.IMAGENET_STD)


def assert_normalised_once(path, **options):
    expected = gr.Model(lambda batch: batch.mean(axis=(2, 3)), **SIZE).encode(IMAGES)
    np.testing.assert_allclose(gr.load_model(path, **options).encode(IMAGES), expected, atol=1e-4)


@pytest.mark.parametrize(
    "steps",
    [
        [("Sub", 255 * MEAN), ("Div", 255 * STD)],  # fast-reid's
        [("Sub", MEAN), ("Div", STD)],
        [("Div", 255), ("Sub", MEAN), ("Mul", 1 / STD)],
        [("Mul", 1 / 255 / STD), ("Add", -MEAN / STD)],
    ],
)
@pytest.mark.parametrize("as_nodes", [False, True])
def test_a_graph_that_normalises_gets_plain_pixels(steps, as_nodes, tmp_path):
    assert_normalised_once(write_steps(tmp_path / "m.onnx", steps, as_nodes=as_nodes))


def test_a_graph_for_bgr_is_refused(tmp_path):
    with pytest.raises(gr.DataError, match="BGR"):
        gr.load_model(write_steps(tmp_path / "m.onnx", [("Sub", 255 * MEAN[::-1])]))


def test_torchreids_export_is_known_by_its_names(tmp_path):
    assert_normalised_once(path := write_steps(tmp_path / "osnet_x1_0_msmt17.onnx", []))
    with pytest.raises(gr.DataError, match="mean= and std="):
        gr.load_model(path.rename(tmp_path / "other.onnx"))


def test_the_features_are_the_output_that_is_named_so_or_given(tmp_path):
    def written(*outputs):
        return write_steps(tmp_path / "m.onnx", [("Sub", MEAN), ("Div", STD)], outputs)

    assert_normalised_once(written("scores", "features"))
    for outputs in (["a", "b"], ["logits"], ["local_feat", "global_feat"]):
        with pytest.raises(gr.DataError, match=r"of its outputs.*output="):
            gr.load_model(written(*outputs))
    assert_normalised_once(path := written("a", "b"), output="b")
    assert gr.load_model(path, output="a").identity != gr.load_model(path, output="b").identity


def test_a_free_size_must_be_given_and_a_fixed_one_kept(tmp_path):
    free = write_onnx(tmp_path / "free.onnx", ("n", 3, "h", "w"))
    with pytest.raises(gr.DataError, match="give height= and width="):
        gr.load_model(free)
    assert gr.load_model(free, height=32, width=8, **LEVELS).encode(IMAGES).shape == (5, 24)
    with pytest.raises(gr.DataError, match="exported for a height of 16"):
        gr.load_model(write_onnx(tmp_path / "fixed.onnx"), height=32)
    with pytest.raises(gr.DataError, match=r"one input, of floats.*tensor\(uint8\)"):
        gr.load_model(write_onnx(tmp_path / "bytes.onnx", dtype=np.uint8))


@pytest.mark.filterwarnings("error::gluon_reid.DataWarning")
def test_an_export_of_ours_brings_its_preprocessing_and_identity(tmp_path):
    def written(**changes):
        metadata = {"preprocessing": json.dumps(RECORD | changes)}
        return write_onnx(tmp_path / "model.onnx", metadata=metadata)

    model = gr.load_model(written())
    expected = gr.Model(region_means, **SIZE, **LEVELS).encode(IMAGES)
    np.testing.assert_allclose(model.encode(IMAGES), expected, atol=1e-5)
    assert model.identity == "abc" != gr.load_model(written(), mean=0).identity
    with pytest.raises(gr.DataError, match=r"version 2.*upgrade"):
        gr.load_model(written(version=2))


def test_weights_beside_the_file_count_in_its_identity(tmp_path):
    def identity(folder, gain):
        (tmp_path / folder).mkdir()
        apart = {"save_as_external_data": True, "size_threshold": 0, "location": "model.data"}
        path = write_onnx(tmp_path / folder / "model.onnx", gain=gain, **apart)
        return gr.load_model(path, **LEVELS).identity

    assert identity("a", 1) == identity("b", 1) != identity("c", 2)


def test_a_cut_onnx_file_and_a_missing_device_are_named(tmp_path):
    path = write_onnx(tmp_path / "model.onnx")
    with pytest.raises(gr.DataError, match="on cpu or on one GPU"):
        gr.load_model(path, ["gpu0", "gpu1"])
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(gr.DataError, match=r"starts as an ONNX file.*cut short"):
        gr.load_model(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b'{\n  "nodes": []}', "SymbolBlock.imports"),
        (b"\x89PNG\r\n", "is an image"),
        (b"\x1f\x8b\x08", "unpack it"),
        (pickle.dumps({}), "is a pickle"),
        (b"hello", "no kind of model.*b'hello'"),
        (Path(__file__).parents[1] / "retrieval/embeddings-v2.safetensors", "holds embeddings"),
    ],
)
def test_another_file_is_called_what_it_is(content, message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    with pytest.raises(gr.DataError, match=rf"model\.onnx: .*{message}"):
        gr.load_model(path)


@pytest.mark.skipif(bool(find_spec("mxnet")), reason="needs a Python without MXNet")
def test_a_file_for_mxnet_points_to_onnx():
    with pytest.raises(ImportError, match=r"a Gluon block.*needs MXNet.*gluon-reid export"):
        gr.load_model(Path(__file__).with_name("block1.safetensors"))
