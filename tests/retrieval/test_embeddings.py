import base64
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid import DataError, Embeddings
from gluon_reid.core.columns import Strings

VERSION_1 = Path(__file__).with_name("embeddings-v1.safetensors")
VERSION_2 = Path(__file__).with_name("embeddings-v2.safetensors")


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2])
def test_every_version_still_reads(path):
    loaded = Embeddings.load(path)
    assert loaded.features.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert list(loaded.paths) == ["/photos/a.jpg", "/photos/Zoë/b.png"]
    assert (loaded.model, loaded.flip) == ("0123456789abcdef", True)
    assert (loaded.pids.tolist(), loaded.cameras.tolist()) == ([7, 2**40], [1, 2])


def test_version_3_finds_its_images_beside_it():
    file = VERSION_2.with_name("embeddings-v3.safetensors")
    loaded = Embeddings.load(file)
    assert list(map(Path, loaded.paths)) == [
        file.resolve().parent / "photos" / n for n in ("a.jpg", "Zoë/b.png")
    ]
    assert (loaded.digests.tolist(), loaded.trained_images, loaded.closed_set) == ([-5, 9], 1, True)


@pytest.mark.parametrize(
    ("images", "output", "stored"),
    [
        ("home/alice/acme/photos", "home/alice/acme", "./photos/"),
        ("home/alice/acme/photos", "home/alice/acme/out", "../photos/"),
        ("home/alice/photos", "shared", "~/photos/"),
    ],
)
def test_paths_are_stored_without_private_folders(tmp_path, monkeypatch, images, output, stored):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path / "home/alice"))
    paths, file = [str(tmp_path / images / n) for n in ("a.jpg", "b.jpg")], tmp_path / output / "e"
    Embeddings(np.ones((2, 1), np.float32), paths, "m").save(file)
    with safetensors.safe_open(file, "numpy") as opened:
        assert (
            base64.b64decode(json.loads(opened.metadata()["embeddings"])["prefix"]).decode()
            == stored
        )
        assert opened.get_tensor("paths").tobytes() == b"a.jpgb.jpg"
    assert list(Embeddings.load(file).paths) == paths


def test_only_embeddings_are_replaced(tmp_path):
    embeddings = Embeddings.load(VERSION_2)
    (tmp_path / "cut").write_bytes(VERSION_2.read_bytes()[:90])
    embeddings.save(tmp_path / "cut")
    safetensors.numpy.save_file({"weight": np.ones(3)}, tmp_path / "weights")
    with pytest.raises(DataError, match="is not an embeddings file"):
        embeddings.save(tmp_path / "weights")


@given(
    st.lists(
        st.text(st.characters(exclude_characters="/\\:\0", exclude_categories=["Cs"])), min_size=1
    ),
    st.sampled_from(["", "a b", "caf\udce9"]),
    st.booleans(),
)
def test_everything_survives_the_file(tmp_path, names, prefix, labelled):
    prefix = prefix and os.path.join(tmp_path, prefix, "")
    features = np.random.default_rng(0).normal(size=(5, len(names))).astype(np.float32).T
    pids = np.arange(2 * len(names), dtype=np.int32)[::2] if labelled else None
    Embeddings(features, Strings(names, prefix), "m", pids=pids).save(tmp_path / "e")
    loaded = Embeddings.load(tmp_path / "e")
    np.testing.assert_array_equal(loaded.features, features)
    np.testing.assert_array_equal(loaded.pids, pids)
    assert list(loaded.paths) == [prefix + name for name in names]
    assert (loaded.flip, loaded.cameras) == (False, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version 4, and up to 3 can be read; upgrade"),
        ({"version": 2}, "checksum"),
        ({"model": 5}, "model"),
        ({"features": np.ones((2, 3))}, "'features' is F64"),
        ({"features": np.ones((3, 3), np.float32)}, "paths: expected 3 values, found 2"),
        ({"features": np.full((2, 3), np.nan, np.float32)}, "a.jpg: its features hold NaN"),
        ({"pids": np.arange(3)}, "pids: expected 2 values"),
        ({"path_offsets": np.array([0, 5, 99])}, "offsets of its paths"),
        ({"paths": None}, "paths"),
    ],
)
def test_an_altered_file_is_refused(tmp_path, change, message):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        header = json.loads(file.metadata()["embeddings"])
    arrays = safetensors.numpy.load_file(VERSION_1)
    (arrays if change.keys() <= arrays.keys() else header).update(change)
    arrays = {name: array for name, array in arrays.items() if array is not None}
    safetensors.numpy.save_file(arrays, tmp_path / "bad", {"embeddings": json.dumps(header)})
    with pytest.raises(DataError, match=f"bad: .*{message}"):
        Embeddings.load(tmp_path / "bad")


def load_bytes(data, folder):
    (path := folder / "bad").unlink(missing_ok=True)  # Overwriting would wait for the disk.
    path.write_bytes(data)
    return Embeddings.load(path)


def test_a_damaged_file_never_gives_another_kind_of_error(tmp_path):
    data = VERSION_1.read_bytes()
    for position, byte in enumerate(data):
        with pytest.raises(DataError, match="bad: not a whole embeddings file"):
            load_bytes(data[:position], tmp_path)
        with suppress(DataError):
            changed = data[:position] + bytes([byte ^ 1]) + data[position + 1 :]
            assert len(list(load_bytes(changed, tmp_path).paths)) == 2


def test_no_changed_byte_goes_unnoticed(tmp_path):
    data = VERSION_2.read_bytes()
    for position, byte in enumerate(data):
        for changed in {byte ^ 1, byte ^ 3, 0} - {byte}:
            with pytest.raises(DataError, match="bad: "):
                load_bytes(data[:position] + bytes([changed]) + data[position + 1 :], tmp_path)


@pytest.mark.mxnet
def test_other_files_are_named(tmp_path, checkpoint):
    with pytest.raises(DataError, match="perhaps a checkpoint's"):
        Embeddings.load(checkpoint)
    with pytest.raises(DataError, match="no such file"):
        Embeddings.load(tmp_path)


def test_embeddings_are_indexed_and_joined():
    paths, numbers = Strings(["a", "b", "c\n"]), np.arange(3)
    whole = Embeddings(
        np.eye(3, dtype=np.float32), paths, "m", pids=numbers, tracklets=numbers // 2
    )
    for key in 2, -1, slice(2, None), [2], numbers == 2, "c\n", "c\\n":
        assert (whole[key].paths, whole[key].pids.tolist()) == (["c\n"], [2])
    joined = whole[1:] + whole
    np.testing.assert_array_equal(joined.features, np.eye(3)[[1, 2, 0, 1, 2]])
    assert joined.tracklets.tolist() == [0, 1, 2, 2, 3]
    assert Embeddings.join([whole, replace(whole, pids=None)]).pids is None
    for change, message in ({"model": "n"}, "another model"), ({"flip": True}, "flip"):
        with pytest.raises(DataError, match=message):
            whole + replace(whole, **change)
    with pytest.raises(DataError, match="not among"):
        whole["d"]
