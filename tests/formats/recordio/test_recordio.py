"""RecordIO files, as MXNet's own recordio module writes them."""

import pickle
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid import DataError, DataWarning, RecordIODataset, transforms
from gluon_reid.core.errors import Report
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.images import decode_image
from tests.conftest import real_folder
from tests.formats.recordio.sets import by_the_rules, write_records
from tests.packing.sets import assert_same, batches, encode, every, pixels

MAGIC = struct.pack("<I", 0xCED7230A)
MAGIC_FLOAT = np.frombuffer(MAGIC, np.float32)[0]

pytestmark = pytest.mark.filterwarnings("ignore:tostring:DeprecationWarning")


def write_rec(path, records, with_index=True):
    """`records` are (id, label, payload)."""
    write_records(path, records)
    if not with_index:
        path.with_suffix(".idx").unlink()
    return path


@pytest.mark.mxnet
def test_files_written_by_the_rules_are_mxnets(tmp_path):
    records = [(3, 1.5, b"abcde"), (0, [1, MAGIC_FLOAT], MAGIC + b"odd " + MAGIC + b"x")]
    by_the_rules(tmp_path / "a.rec", records)
    assert (tmp_path / "a.rec").read_bytes() == write_rec(tmp_path / "b.rec", records).read_bytes()


def labelled(labels, first_id=0):
    return [(first_id + n, label, encode(pixels(n))) for n, label in enumerate(labels)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.rec"


@pytest.mark.parametrize("with_index", [True, False])
def test_classification_records_with_or_without_an_index(path, with_index):
    dataset = RecordIODataset(write_rec(path, labelled([3, 3, 0]), with_index))
    expected = [gr.LabelledSample(pixels(n), label) for n, label in enumerate([3, 3, 0])]
    assert_same(every(dataset), expected)
    assert_same(every(pickle.loads(pickle.dumps(dataset))), expected)
    assert_same(dataset.sample([2, 0]).pids, np.array([0, 3]))
    assert dataset.describe(1) == f"{path}#1"


def test_labels_that_are_not_identities_give_no_pids(path):
    dataset = RecordIODataset(write_rec(path, labelled([1, 0.5])))
    assert [sample.label for sample in every(dataset)] == [1.0, 0.5]
    with pytest.raises(AttributeError, match="not identities"):
        dataset.pids  # noqa: B018
    with pytest.raises(DataError, match="whole number"):
        RecordIODataset(path, identities=True)


@pytest.mark.parametrize("with_index", [True, False])
@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([MAGIC_FLOAT, 1.5]), min_size=2, max_size=3),
            st.lists(st.sampled_from([MAGIC, b"abcd", b"x"]), min_size=1, max_size=5).map(b"".join),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_records_split_at_the_magic_number_are_joined(path, with_index, records):
    write_rec(path, [(n, *record) for n, record in enumerate(records)], with_index)
    dataset = RecordIODataset(path)
    assert len(dataset) == len(records)
    for index, (label, payload) in enumerate(records):
        assert dataset.labels[index].tolist() == label
        assert dataset.images.encoded(index) == payload


def test_the_fast_path_reads_whole_and_split_records(path):
    images = [encode(pixels(n), "JPEG") for n in range(3)]
    comment = b"\xff\xfe\x00\x0c.." + MAGIC + b"...."  # puts the magic number on a word boundary
    images[2] = images[2][:2] + comment + images[2][2:]
    write_rec(path, [(n, n, image) for n, image in enumerate(images)])
    assert path.read_bytes().count(MAGIC) == 4
    dataset = RecordIODataset(path, transforms.reid_test(height=8, width=6))
    assert dataset.images.refs(np.array([2])) is None
    assert_same(dataset.load(2).image, decode_image(encode(pixels(2), "JPEG")))
    for keys in ([1, 0], [2, 1]):
        fused = fused_fetch(dataset, dataset.batchify())(keys)
        assert_same(*batches([fused, dataset.batchify()([dataset[key] for key in keys])]))


@pytest.mark.parametrize("with_index", [True, False])
@pytest.mark.parametrize("header_first", [True, False])
@pytest.mark.parametrize("labels", [[0, 0, 1], [[0, 1], [0, 1], [1, 1]]])
def test_only_the_images_of_an_insightface_file_count(path, labels, header_first, with_index):
    header, images = [(0, [4, 6], b"")], labelled(labels, first_id=1)
    identities = [(4, [1, 3], b""), (5, [3, 4], b"")]
    records = (header + images if header_first else images + header) + identities
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        dataset = RecordIODataset(write_rec(path, records, with_index))
    assert_same(every(dataset), [gr.LabelledSample(pixels(n), n // 2) for n in range(3)])
    assert len(gr.IdentitySampler(dataset.pids, identities=2, instances=2)) == 1
    assert dataset.report.counts == {"header and identity records": 3}


def test_faces_without_a_header_record(path):
    write_rec(path, labelled([[7, 1], [9, 1]]))
    assert RecordIODataset(path).pids.tolist() == [7, 9]
    assert_same(RecordIODataset(path)[1].label, np.float32([9, 1]))
    assert RecordIODataset(path, identities=True)[1].label == 9


DETECTIONS = [
    [2, 6, 1, 0, 0.25, 0.5, 1, 1, 0, 0.5, 0.5, 1, 0.75, 0],
    [4, 5, 6, 8],
    [2, 5, 1, 0, 0, 1, 1, -1, -1, -1, -1, -1],
]


def test_detection_labels_come_as_stored_or_as_boxes(path):
    dataset = RecordIODataset(write_rec(path, labelled(DETECTIONS)))
    assert dataset.has_boxes
    assert not hasattr(dataset, "pids")
    assert [sample.label.tolist() for sample in every(dataset)] == DETECTIONS
    detection = dataset.as_detection()
    assert detection.classes == ("0", "1")
    assert [[part.tolist() for part in sample[1:]] for sample in every(detection)] == [
        [[[0, 2, 3, 8], [3, 4, 6, 6]], [1, 0], [True, False]],
        [[], [], []],
        [[[0, 0, 6, 8]], [1], [False]],
    ]
    with pytest.raises(DataError, match="#0: expected a class from 0 to 0, found 1"):
        dataset.as_detection(["cat"])


def test_a_part_of_a_detection_file_stays_a_part_and_boxes_are_not_left_behind(path):
    dataset = RecordIODataset(write_rec(path, labelled(DETECTIONS)))
    assert dataset.sample([2, 0]).as_detection().boxes.lengths.tolist() == [1, 2]
    with pytest.raises(DataError, match="as_detection"):
        RecordIODataset(path, gr.transforms.reid_train())
    assert RecordIODataset(path, gr.transforms.reid_test())[0].label.tolist() == DETECTIONS[0]


def test_a_pack_does_not_leave_the_boxes_in_its_labels_behind(path):
    file = gr.pack(
        RecordIODataset(write_rec(path, labelled(DETECTIONS))), path.with_suffix(".arrow")
    )
    with pytest.raises(DataError, match="leave the boxes"):
        gr.PackedDataset(file, transforms.RandomFlip())
    with pytest.raises(DataError, match="leave the boxes"):
        gr.PackedDataset(file).transform(transforms.RandomFlip())
    assert gr.PackedDataset(file, transforms.reid_test())[0].label.tolist() == DETECTIONS[0]


def test_boxes_in_pixels_need_saying_so(path):
    dataset = RecordIODataset(write_rec(path, labelled([[2, 5, 0, 1, 1, 5, 7]])))
    with pytest.raises(DataError, match="normalized=False"):
        dataset.as_detection()
    assert dataset.as_detection(normalized=False)[0].boxes.tolist() == [[1, 1, 5, 7]]
    with pytest.raises(DataError, match="expected a detection label"):
        RecordIODataset(write_rec(path.with_stem("plain"), labelled([1]))).as_detection()


def test_a_landmark_after_the_box_is_no_difficult_flag(path):
    dataset = RecordIODataset(write_rec(path, labelled([[2, 7, 0, 0, 0, 1, 1, 0.25, 0.5]])))
    with pytest.warns(DataWarning, match="sixth number is not 0 or 1"):
        assert dataset.as_detection()[0].ignore.tolist() == [False]


@pytest.mark.parametrize("other", [2, -1])
def test_whole_sixth_numbers_that_may_be_flags_are_refused(path, other):
    label = [2, 6, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0.5, 0.5, other]
    dataset = RecordIODataset(write_rec(path, labelled([label])))
    with pytest.raises(DataError, match=rf"found {other};.*difficult=False"):
        dataset.as_detection()
    assert dataset.as_detection(difficult=False)[0].ignore.tolist() == [False, False]


@pytest.mark.parametrize("labels", [[4, 4, 2], [0.5, 1, 2], DETECTIONS])
def test_packing_keeps_the_bytes_labels_and_pids(path, labels):
    dataset = RecordIODataset(write_rec(path, labelled(labels)))
    packed = gr.PackedDataset(gr.pack(dataset, path.with_suffix(".arrow"), num_workers=2))
    assert packed.images.encoded(1) == encode(pixels(1))
    assert [sample.label.tolist() for sample in every(packed)] == labels
    assert list(getattr(packed, "pids", [])) == list(getattr(dataset, "pids", []))


def test_the_index_gives_the_order_and_what_it_omits_is_reported(path):
    index = write_rec(path, labelled([0, 1, 2])).with_suffix(".idx")
    lines = index.read_text().splitlines()
    index.write_text(f"{lines[2]}\r\n\r\n{lines[0]}", encoding="utf-8-sig")
    with pytest.raises(DataError, match=r"does not list.*skip_unmatched=True"):
        RecordIODataset(path)
    assert RecordIODataset(path, skip_unmatched=True).pids.tolist() == [2, 0]
    index.write_text("")  # as a writer that was killed leaves it
    assert RecordIODataset(path).pids.tolist() == [0, 1, 2]
    index.write_text("0\t0\n1\t12\n")
    with pytest.raises(DataError, match=r"record 1 at byte 12.*train\.idx is out of date"):
        RecordIODataset(path)
    index.write_text("0\t0\noops\n")
    with pytest.raises(DataError, match=r"train\.idx:2: expected a key"):
        RecordIODataset(path)


def test_a_record_without_an_image_is_reported(path):
    with pytest.raises(DataError, match="record 1: has a label and no image"):
        RecordIODataset(write_rec(path, [*labelled([1]), (1, 2, b"")]))
    assert len(RecordIODataset(path, skip_unmatched=True)) == 1


@pytest.mark.parametrize("with_index", [True, False])
def test_a_file_cut_short_names_the_record(path, with_index):
    path.write_bytes(write_rec(path, labelled([0, 1, 2]), with_index).read_bytes()[:-9])
    with pytest.raises(DataError, match=r"record 2 at byte \d+: expected \d+ bytes"):
        RecordIODataset(path)
    report = Report(collect=True)
    assert (len(RecordIODataset(path, report=report)), len(report.problems)) == (2, 1)


@pytest.mark.parametrize("content", [b"", b"<html>", MAGIC, MAGIC + struct.pack("<I", 4) + b"text"])
def test_other_files_are_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"train\.rec"):
        RecordIODataset(path)


@pytest.mark.posix
@settings(max_examples=100)
@given(st.booleans(), st.booleans(), st.integers(0, 399), st.binary(min_size=1, max_size=4))
def test_damage_raises_only_data_errors(path, with_index, collect, place, noise):
    image = encode(pixels(0, 1, 1))
    records = [
        (0, [2, 5, 0, 0, 0, 1, 1], image),
        (1, [2, 5, MAGIC_FLOAT], image),
        (2, [2, 5], image),
    ]
    data = bytearray(write_rec(path, records, with_index).read_bytes())
    data[place : place + len(noise)] = noise
    path.write_bytes(data)
    with suppress(DataError), warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        dataset = RecordIODataset(path, report=Report(collect))
        every(dataset)
        every(dataset.as_detection())


def test_eight_threads_read_no_wrong_record(path):
    images = [encode(pixels(number, 8, 4 + number % 5), "JPEG") for number in range(256)]
    dataset = RecordIODataset(write_rec(path, [(n, n, image) for n, image in enumerate(images)]))
    expected = [(n, decode_image(image).tobytes()) for n, image in enumerate(images)]

    def right_reads(seed):
        indices = np.random.default_rng(seed).integers(0, 256, 1_000).tolist()
        samples = map(dataset.__getitem__, indices)
        found = ((label, image.tobytes()) for image, label in samples)
        return sum(each == expected[index] for each, index in zip(found, indices, strict=True))

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(right_reads, range(8))) == 8_000


@pytest.mark.realdata
def test_a_real_detection_file():
    folder = real_folder("IMAGE_DETECT_ROOT")
    dataset = RecordIODataset(folder / "val.rec")
    listed = [line.split("\t")[1:-1] for line in (folder / "val.lst").read_text().splitlines()]
    assert [len(label) for label in listed] == [19] * 4
    assert_same([sample.label for sample in every(dataset)], list(np.float32(listed)))
    sample = dataset.as_detection()[0]
    assert sample.image.shape == (576, 768, 3)
    np.testing.assert_allclose(sample.boxes[0], [130, 220, 320, 530], atol=1e-3)
