"""Caffe's Datums and LMDB databases."""

import gc
import os
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import gluon_reid as gr
from gluon_reid import CaffeLmdbDataset, DataError, LabelledSample, transforms
from gluon_reid.caffe import array_to_datum, datum_to_array, write_lmdb
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.formats.caffe import writer
from tests.conftest import real_folder
from tests.helpers import gluons_loader, mx
from tests.packing.sets import assert_same, batches, encode, every, pixels

SAMPLES = [LabelledSample(pixels(number), number) for number in range(12)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "train_lmdb"


def write_datums(folder, values):
    with lmdb.open(str(folder)) as environment, environment.begin(write=True) as transaction:
        for number, value in enumerate(values):
            transaction.put(b"%d_\xff.jpg" % number, value)
    return folder


def test_the_wire_format_is_caffe_s():
    sizes = b"\x08\x01\x10\x01\x18\x02"
    raw = array_to_datum(np.uint8([[[7, 9]]]), 5)
    assert raw.SerializeToString() == sizes + b"\x22\x02\x07\x09\x28\x05"
    floats = array_to_datum(np.float32([[[1.5, 2]]]))
    assert floats.SerializeToString() == sizes + struct.pack("<BfBf", 0x35, 1.5, 0x35, 2)
    assert array_to_datum(b"x").SerializeToString() == b"\x22\x01x\x38\x01"


@given(
    st.data(),
    arrays.integer_dtypes()
    | arrays.unsigned_integer_dtypes()
    | arrays.floating_dtypes()
    | arrays.boolean_dtypes(),
)
def test_every_numeric_dtype_goes_into_a_datum(data, dtype):
    values = data.draw(arrays.arrays("int8", arrays.array_shapes(min_dims=3, max_dims=3)))
    values = np.abs(values // 2).astype(dtype).T
    found = datum_to_array(array_to_datum(values).SerializeToString())
    assert_same(found, values.astype(np.uint8 if dtype == np.uint8 else np.float32))
    assert found.flags.writeable


def test_floats_round_and_integers_must_be_exact():
    assert datum_to_array(array_to_datum(np.full((1, 1, 1), 0.1))).item() == np.float32(0.1)
    assert datum_to_array(array_to_datum(np.int32([[[1 << 30]]]))).item() == 1 << 30


@pytest.mark.parametrize(
    ("array", "label", "message"),
    [
        (np.int32([[[16777217]]]), 0, "16777217 does not fit float32"),
        (np.float64([[[1e300]]]), 0, "does not fit float32"),
        (np.zeros((2, 2)), 0, r"found shape \(2, 2\)"),
        (np.zeros((1, 1, 1)), 0.5, "the label.*0.5"),
        (np.zeros((1, 1, 1)), 1 << 31, "the label.*does not fit int32"),
    ],
)
def test_what_a_datum_cannot_hold_is_an_error(array, label, message):
    with pytest.raises(DataError, match=message):
        array_to_datum(array, label)


def test_raw_float_and_encoded_datums_become_rgb(folder):
    image = pixels(0)
    planes = image.transpose(2, 0, 1)
    stored = [planes[::-1], planes[::-1] / 2, encode(image), planes[:1], np.ones((5, 1, 1))]
    write_datums(folder, [array_to_datum(each, 3).SerializeToString() for each in stored])
    expected = [
        image,
        np.float32(image / 2),
        image,
        image[..., [0, 0, 0]],
        np.ones((1, 1, 5), np.float32),
    ]
    assert_same(every(CaffeLmdbDataset(folder)), [LabelledSample(each, 3) for each in expected])
    as_stored = CaffeLmdbDataset(folder / "data.mdb", channel_order="rgb")
    assert_same([as_stored[0].image, as_stored[2].image], [image[..., ::-1], image])
    assert_same(datum_to_array(array_to_datum(encode(image))), planes)


def test_a_wrong_datum_names_its_key(folder):
    short = array_to_datum(np.zeros((3, 2, 2), np.uint8))
    short.data = bytes(11)
    values = [short.SerializeToString(), b"\xff\xff\xff", b"\x0a\x01x"]
    dataset = CaffeLmdbDataset(write_datums(folder, values))
    messages = ["3 x 2 x 2 = 12 values, but holds 11 bytes", "expected a Caffe Datum", "neither"]
    for index, message in enumerate(messages):
        with pytest.raises(DataError, match=f"train_lmdb#{index}_.*{message}"):
            dataset[index]


@given(st.integers(0, 20), st.binary(min_size=1, max_size=6))
def test_a_damaged_datum_raises_only_data_errors(place, noise):
    data = bytearray(array_to_datum(np.ones((1, 2, 2)), 1).SerializeToString())
    data[place : place + len(noise)] = noise
    with suppress(DataError):
        assert datum_to_array(data).ndim == 3


def test_the_writer_grows_its_map_and_keeps_the_order(folder, monkeypatch):
    monkeypatch.setattr(writer, "_TRANSACTION_RECORDS", 5)
    samples = [*SAMPLES, LabelledSample(pixels(0, 900, 900), -1)]
    assert_same(every(CaffeLmdbDataset(write_lmdb(iter(samples), folder))), samples)


def test_the_writer_stores_bgr_and_any_lmdb_reader_can_open_it(folder):
    write_lmdb([(np.uint8([[[1, 2, 3]]]), 0)], folder)
    with lmdb.open(str(folder)) as environment, environment.begin() as transaction:
        assert datum_to_array(transaction.get(b"0000000000")).ravel().tolist() == [3, 2, 1]


@pytest.mark.posix
def test_a_failed_write_leaves_nothing_and_spoils_nothing(folder):
    wrong = [SAMPLES[1], (b"no image", 0)]
    with pytest.raises(DataError, match="sample 1"):
        write_lmdb(wrong, folder)
    assert list(folder.parent.iterdir()) == []
    earlier = CaffeLmdbDataset(write_lmdb(SAMPLES, folder))
    with pytest.raises(DataError, match="overwrite=True"):
        write_lmdb(SAMPLES[:1], folder)
    with pytest.raises(DataError, match="sample 1"):
        write_lmdb(wrong, folder, overwrite=True)
    assert len(CaffeLmdbDataset(folder)) == 12
    write_lmdb(earlier.take(2), folder, overwrite=True)
    assert (len(CaffeLmdbDataset(folder)), earlier[11].label) == (2, 11)


def test_a_read_only_folder_is_read_and_left_alone(folder):
    write_lmdb(SAMPLES, folder)
    (folder / "data.mdb").chmod(0o444)
    folder.chmod(0o555)
    try:
        assert_same(every(CaffeLmdbDataset(folder)), SAMPLES)
        assert os.listdir(folder) == ["data.mdb"]  # root could have made a lock file
    finally:
        folder.chmod(0o755)


def test_threads_copies_and_forked_workers_read_at_once(folder):
    dataset = CaffeLmdbDataset(write_lmdb(SAMPLES, folder))
    copies = [dataset, CaffeLmdbDataset(folder), pickle.loads(pickle.dumps(dataset))]
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(every, copies * 20)), [SAMPLES] * 60)
    loader = (gluons_loader if mx else gr.DataLoader)(
        dataset, 4, num_workers=2, batchify_fn=dataset.batchify()
    )
    images, labels = map(np.concatenate, zip(*batches(loader), strict=True))
    assert_same(list(map(LabelledSample, images, labels)), SAMPLES)


def test_images_take_the_fast_path_and_floats_do_not(folder):
    transform = transforms.reid_test(height=4, width=4)
    dataset = CaffeLmdbDataset(write_lmdb(SAMPLES, folder), transform)
    batchify = dataset.batchify()
    assert_same(*batches([fused_fetch(dataset, batchify)([5]), batchify([dataset[5]])]))
    floats = write_lmdb([(np.ones((2, 2, 3)), 0)], folder.with_name("floats"))
    assert dataset.follows_columns and not CaffeLmdbDataset(floats, transform).follows_columns


@pytest.mark.parametrize("convert", [np.asarray, np.float32, encode])
def test_packing_converts_each_kind_of_datum(folder, convert):
    write_lmdb([(convert(image), label) for image, label in SAMPLES], folder)
    dataset = CaffeLmdbDataset(folder)
    packed = gr.PackedDataset(gr.pack(dataset, folder.with_suffix(".arrow"), num_workers=2))
    assert_same(every(packed), every(dataset))
    assert (packed.fields["image"].dtype is bytes) == (convert is encode)


def test_a_missing_short_or_foreign_file_is_refused(folder):
    with pytest.raises(DataError, match=r"holds data\.mdb"):
        CaffeLmdbDataset(folder)
    file = write_lmdb(SAMPLES, folder) / "data.mdb"
    data = file.read_bytes()
    short = data[:-100] if os.name == "posix" else data[:9000]  # Windows pads it to the map's size
    for content, message in ((short, "cut short"), (b"text" * 9999, "LMDB"), (b"", "LMDB")):
        gc.collect()  # the last error may still hold the file, which Windows then cannot rewrite
        file.write_bytes(content)
        with pytest.raises(DataError, match=message):
            CaffeLmdbDataset(folder)


@pytest.mark.realdata
def test_a_database_that_caffe_wrote():
    root = real_folder("CAFFE_START_ROOT")
    images, labels = zip(*every(CaffeLmdbDataset(root / "train_lmdb")), strict=True)
    assert np.shape(images) == (12, 256, 256, 3)
    assert (np.sum(images), sum(labels)) == (300_249_908, 6)
    source = gr.read_image(root / "train_raw_img" / "c1.jpg")
    np.testing.assert_allclose(images[0].mean((0, 1)), source.mean((0, 1)), atol=1)
