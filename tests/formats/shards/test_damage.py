"""Mapped stores that are damaged, replaced or cut give an error, and no crash or other data."""

import os
import pickle
import platform
import shutil
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.formats.caffe.reader import LmdbReader
from gluon_reid.formats.caffe.writer import write_values
from gluon_reid.formats.common import mapped
from tests.packing.sets import encode, pixels

lmdb = pytest.importorskip("lmdb")


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """Its bytes, the size of a page, and where the pages of its tree start."""
    values = [b"v" * size for size in [30, 300, 300, 300, 300, 9000] * 50]
    data = (write_values(values, tmp_path_factory.mktemp("lmdb")) / "data.mdb").read_bytes()
    (size,) = struct.unpack_from("<I", data, 40)
    return data, size, [at for at in range(0, len(data), size) if data[at + 10] in (1, 2)]


@pytest.mark.parametrize("spoil", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"])
@pytest.mark.parametrize("share_kept", [0, 1 / 256, 1 / 2])
def test_every_damaged_page_of_the_tree_is_refused(database, tmp_path, spoil, share_kept):
    data, size, starts = database
    kept = int(share_kept * size)
    assert len(starts) > 3
    for number, start in enumerate(starts):
        path = tmp_path / f"{number}.mdb"
        path.write_bytes(data[: start + kept] + spoil(size - kept) + data[start + size :])
        with pytest.raises(gr.DataError, match=f"page {start // size} is damaged"):
            LmdbReader(path)


@given(st.integers(0, 99), st.integers(0, 159), st.integers(0, 7))
def test_no_changed_bit_at_the_start_of_a_page_crashes(database, tmp_path, page, at, bit):
    data, size, starts = database
    starts = [0, size, *starts]
    changed = bytearray(data)
    changed[starts[page % len(starts)] + at] ^= 1 << bit
    (path := tmp_path / f"{page}-{at}-{bit}.mdb").write_bytes(changed)
    try:
        reader = LmdbReader(path)
        assert len([reader[index] for index in range(len(reader))]) == 300
    except gr.DataError as error:
        assert path.name in str(error)


SIZES = st.sampled_from([None, 0, 9, 900, 9000])


@given(st.lists(st.tuples(st.integers(0, 400), SIZES)), st.booleans())
def test_whatever_lmdb_writes_is_read(tmp_path_factory, changes, dense):
    folder = tmp_path_factory.mktemp("lmdb")
    with lmdb.open(str(folder), sync=False) as environment:
        for part in [(key, 100) for key in range(400 * dense)], changes:
            with environment.begin(write=True) as transaction:
                for number, size in part:
                    key = str(number).encode() * (1 + number % 150)
                    transaction.delete(key) if size is None else transaction.put(key, bytes(size))
        entries = environment.stat()["entries"]
    assert len(LmdbReader(folder)) == entries


@pytest.mark.posix
@pytest.mark.parametrize("stamp_bytes", [mapped._STAMP_BYTES, 4])
def test_a_worker_refuses_a_database_that_was_replaced(tmp_path, monkeypatch, stamp_bytes):
    monkeypatch.setattr(mapped, "_STAMP_BYTES", stamp_bytes)
    reader = LmdbReader(write_values([b"same", b"old"], tmp_path))
    assert pickle.loads(pickle.dumps(reader))[1] == b"old"
    write_values([b"same", b"new"], tmp_path, overwrite=True)
    assert reader[1] == b"old"
    with pytest.raises(gr.DataError, match="changed after it was opened"):
        pickle.loads(pickle.dumps(reader))


@pytest.mark.posix
def test_a_copy_on_another_machine_is_as_good(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_STAMP_BYTES", 4)
    reader = LmdbReader(write_values([b"value"], tmp_path))
    sent = pickle.dumps(reader)
    os.replace(shutil.copy(tmp_path / "data.mdb", tmp_path / "copy"), tmp_path / "data.mdb")
    monkeypatch.setattr(platform, "node", lambda: "another machine")
    assert pickle.loads(sent)[0] == b"value"


@pytest.mark.posix
def test_a_folder_whose_name_is_not_utf8(tmp_path):
    assert LmdbReader(write_values([b"value"], tmp_path / "caf\udce9"))[0] == b"value"


def record_file(path, images):
    with open(path, "wb") as file:
        for image in images:
            file.write(struct.pack("<II24x", 0xCED7230A, 24 + len(image)))
            file.write(image + bytes(-len(image) % 4))
    return path


@pytest.mark.posix
@pytest.mark.parametrize("name", ["a.rec", "a.arrow", "data.mdb"])
def test_a_file_that_is_cut_while_open_is_an_error(tmp_path, name):
    path, images = tmp_path / name, [encode(pixels(number)) for number in range(40)]
    transform = gr.transforms.reid_test(height=4, width=4)
    if name == "a.rec":
        dataset = gr.RecordIODataset(record_file(path, images), transform)
    elif name == "a.arrow":
        gr.pack(gr.RecordIODataset(record_file(tmp_path / "b.rec", images)), path)
        dataset = gr.PackedDataset(path, transform)
    else:
        gr.caffe.write_lmdb([(image, 0) for image in images], tmp_path)
        dataset = gr.CaffeLmdbDataset(tmp_path, transform)
    with gr.DataLoader(dataset, 40) as loader:
        os.truncate(path, 100)
        for read in (lambda: dataset[39], lambda: list(loader), lambda: pickle.dumps(dataset)):
            with pytest.raises(gr.DataError, match=f"{name}: the file was cut"):
                read()
