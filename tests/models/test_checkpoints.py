import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import gluon_reid as gr
from gluon_reid.training.checkpoints import restore_checkpoint, save_checkpoint
from gluon_reid.training.history import History
from tests.helpers import mx
from tests.training.helpers import (
    array,
    features_of,
    saved_arrays,
    tiny_trainer,
    write_checkpoint,
)

IMAGES = np.sin(np.arange(2 * 3 * 32 * 16)).reshape(2, 3, 32, 16)


def test_a_checkpoint_alone_gives_the_trained_network(tmp_path):
    config, trainer = tiny_trainer("model.stripes=2", "model.embedding=6", "model.frozen_stages=1")
    trainer.step(array([*IMAGES, *-IMAGES]), array([0, 0, 1, 1]))
    save_checkpoint(tmp_path / "moved.bin", config, trainer, {}, History())
    model = gr.load_model(tmp_path / "moved.bin", "cpu(1)")
    assert model.config == config and (not mx or model.runner.contexts == [mx.cpu(1)])
    expected = features_of(trainer.model.network, IMAGES)
    np.testing.assert_array_equal(features_of(model.network, IMAGES), expected)
    assert model.transform() == gr.transforms.reid_test(height=32, width=16)


def test_the_identity_follows_all_that_changes_the_features(tmp_path):
    def identity(*overrides):
        return gr.load_model(write_checkpoint(tmp_path, *overrides).parent).identity

    assert identity() == identity("train.epochs=9")
    changes = ["seed=0", "seed=1", "model.height=96", "model.last_stride=2"]
    assert len({identity(change) for change in changes}) == len(changes)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_version_stays_readable(tmp_path, version):
    # Its arrays repeat a short pattern, so that it compresses to almost nothing.
    packed = Path(__file__).with_name(f"version{version}.safetensors.gz").read_bytes()
    (tmp_path / "checkpoint.safetensors").write_bytes(gzip.decompress(packed))
    _, trainer = tiny_trainer("model.embedding=4")
    _, history = restore_checkpoint(tmp_path, trainer)
    assert (trainer.steps_done, history.steps) == (1, [(1.5, 0.5, 0.25, 0.125)])
    model = gr.load_model(tmp_path)
    assert (model.height, model.width, model.identity) == (32, 16, "6156ed46690dc7c4")
    assert model.trained_on.tolist() == ([-5, 2**62] if version >= 3 else [])
    np.testing.assert_allclose(
        features_of(model.network, IMAGES)[0], [13.7471, -2.8397, 12.8529, -2.4475], rtol=1e-3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4, "config": "laid out otherwise"}, "version 4.*upgrade"),
        ({"steps_done": "many"}, "cannot read its settings"),
        ({"mean": [0, 0, 0]}, "checksum"),
        ({"version": 1, "config": {"model": {"backbone": "small", "embedding": 9}}}, "has no"),
        (None, "not of a network that is known"),
    ],
)
def test_other_headers_are_refused(change, message, tmp_path):
    path = write_checkpoint(tmp_path)
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["gluon_reid"])
    if change and change.get("version") == 1:
        del header["checksum"]
    metadata = change and {"gluon_reid": json.dumps({**header, **change})}
    safetensors.numpy.save_file(saved_arrays(tmp_path), path, metadata)
    with pytest.raises(gr.DataError, match=f"checkpoint.safetensors: .*{message}"):
        gr.load_model(tmp_path)


def test_missing_and_cut_files_are_refused(tmp_path):
    with pytest.raises(gr.DataError, match=r"has no checkpoint\.safetensors"):
        gr.load_model(tmp_path)
    path = write_checkpoint(tmp_path)
    for size in (path.stat().st_size - 1, 100, 0):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(gr.DataError, match="cut short"):
            gr.load_model(path)


def test_zeroed_bytes_are_refused_by_every_reader(tmp_path):
    path = write_checkpoint(tmp_path, "model.stages=3")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    for read in (
        gr.load_model,
        lambda path: restore_checkpoint(path, tiny_trainer()[1]),
        lambda path: tiny_trainer(f"model.weights={path}"),
    ):
        with pytest.raises(gr.DataError, match=r"checkpoint\.safetensors: its checksum"):
            read(path)


def test_weights_that_are_not_finite_never_replace_a_checkpoint(tmp_path):
    path = write_checkpoint(tmp_path)
    good = path.read_bytes()
    config, trainer = tiny_trainer()
    trainer.model.set_weights({"classifier.weight": np.full((5, 128), np.nan, np.float32)})
    with pytest.raises(gr.DataError, match="not saved"):
        save_checkpoint(path, config, trainer, {}, History())
    assert path.read_bytes() == good
