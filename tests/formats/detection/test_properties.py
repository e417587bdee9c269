"""What holds for all three detection formats."""

import json
import os
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid import CocoDetection, DataError, VocDetection, YoloDetection
from gluon_reid.core.errors import Report
from gluon_reid.formats.detection.boxes import RawBoxes, assemble
from gluon_reid.formats.detection.options import ReadOptions
from tests.formats.detection.sets import (
    CLASSES,
    PICTURES,
    coco_document,
    expected_rows,
    rows_of,
    save_text,
    write_coco,
    write_voc,
    write_yolo,
)

pytestmark = pytest.mark.filterwarnings("ignore::gluon_reid.DataWarning")

COCO_FILE = "coco/annotations/instances_val.json"
FILES = [
    COCO_FILE,
    "voc/Annotations/a.xml",
    "voc/ImageSets/Main/train.txt",
    "yolo/train/labels/a.txt",
    "yolo/data.yaml",
]


def write_all(root, *pictures):
    write_coco(root / "coco", *pictures)
    write_voc(root / "voc", *pictures)
    write_yolo(root / "yolo", *pictures)
    names = sorted(path.stem for path in root.glob("voc/Annotations/*"))
    save_text(root / "voc/ImageSets/Main/train.txt", "\n".join(names))
    return root


def read(root, file, report, classes=None, **options):
    if file.startswith("coco"):
        paths = root / COCO_FILE, root / "coco/val"
        return CocoDetection(*paths, classes=classes, report=report, **options)
    if file.startswith("voc"):
        return VocDetection(root / "voc", "train", classes=classes, report=report, **options)
    return YoloDetection(root / "yolo", "train", report=report, **options)


@st.composite
def pictures(draw):
    height, width = draw(st.integers(2, 50)), draw(st.integers(2, 50))
    xs, ys = (
        st.sets(st.integers(0, side), min_size=2, max_size=2).map(sorted)
        for side in (width, height)
    )
    boxes = draw(st.lists(st.tuples(st.integers(0, 2), xs, ys), max_size=4, unique_by=str))
    return (height, width), [(label, x[0], y[0], x[1], y[1]) for label, x, y in boxes]


@given(st.lists(pictures(), min_size=1, max_size=3))
def test_the_same_boxes_in_three_formats_read_the_same(drawn):
    named = dict(zip("abc", drawn, strict=False))
    with tempfile.TemporaryDirectory() as folder:
        root = write_all(Path(folder), named)
        for file in ("coco", "voc", "yolo"):
            report = Report()
            assert rows_of(read(root, file, report, CLASSES)) == expected_rows(named)
            assert not report.counts


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_ends(tmp_path, encoding, line_end):
    write_all(tmp_path)
    for file in FILES:
        text = "\n" + (tmp_path / file).read_text("utf-8") + "\n\n"
        (tmp_path / file).write_bytes(text.replace("\n", line_end).encode(encoding))
        columns = read(tmp_path, file, Report())
        assert (rows_of(columns), columns.classes) == (expected_rows(), CLASSES)


FORMATS = pytest.mark.parametrize("kind", ["coco", "voc", "yolo"])


def rewrite(root, change):
    for file in root.rglob("*"):
        if file.suffix in (".json", ".xml", ".yaml"):
            file.write_bytes(change(file.read_text("utf-8")))


@FORMATS
def test_a_code_page_is_named_by_the_user(tmp_path, kind):
    rewrite(write_all(tmp_path), lambda text: text.replace("zébra", "斑马").encode("gbk"))
    report = Report()
    assert read(tmp_path, kind, report, encoding="gbk").classes == ("Cat", "bird", "斑马")
    assert not report.counts
    with pytest.raises(DataError, match=r"line \d+: .*--encoding"):
        read(tmp_path, kind, report)


@FORMATS
@pytest.mark.parametrize("names", [("Cat", "cat"), ("007", "7")])
def test_classes_that_are_spelled_alike_are_not_silently_two(tmp_path, kind, names):
    first, second = names
    rewrite(write_all(tmp_path), lambda t: t.replace("Cat", first).replace("bird", second).encode())
    with pytest.raises(DataError, match=r"almost alike.*exact_names=True"):
        read(tmp_path, kind, Report())
    assert read(tmp_path, kind, Report(), exact_names=True).classes[:2] == names


@FORMATS
def test_accents_in_either_form_are_one_name(tmp_path, kind):
    write_all(tmp_path, {"é": PICTURES["a"], "ü": PICTURES["c"]})
    rewrite(tmp_path, lambda text: text.replace("zébra", "ze\u0301bra").encode())
    for image in list(tmp_path.rglob("*.png")):
        image.rename(image.with_name(unicodedata.normalize("NFD", image.name)))
    report = Report()
    columns = read(tmp_path, kind, report)
    assert (rows_of(columns), columns.classes) == (expected_rows()[::2], CLASSES)
    assert all(map(os.path.isfile, columns.paths)) and not report.counts


@pytest.mark.parametrize("kind", ["coco", "voc"])
@pytest.mark.parametrize("classes", ["Cat,bird", set(CLASSES)])
def test_classes_need_an_order(tmp_path, kind, classes):
    with pytest.raises(DataError, match="classes: expected names in a fixed order"):
        read(write_all(tmp_path), kind, Report(), classes)


@pytest.mark.parametrize(
    ("kind", "counted", "boxes"),
    [
        ("coco", "boxes that repeat another, kept", 4),
        ("voc", "boxes that repeat another, kept", 4),
        ("yolo", "rows that repeat another, left out", 3),
    ],
)
def test_a_box_that_is_written_twice(tmp_path, kind, counted, boxes):
    box, report = (0, 4, 6, 20, 30), Report()
    write_all(tmp_path, {"a": ((48, 64), [box, (1, *box[1:]), box]), "b": ((48, 64), [box])})
    assert len(read(tmp_path, kind, report).boxes.values) == boxes
    assert report.counts == {counted: 1}


@given(st.floats(-7, 7), st.integers(1, 30), st.integers(1, 30))
def test_a_rotated_box_becomes_the_box_around_its_corners(angle, width, height):
    corners = np.array([-width - height * 1j, -width + height * 1j]) * np.exp(1j * angle)
    reach = np.abs([corners.real, corners.imag]).max(axis=1)
    box = [50 - width, 50 - height, 50 + width, 50 + height]
    raw = RawBoxes([0], [box], [0], [False], str, [angle])
    found = assemble(["a"], [(100, 100)], ["cat"], raw, ReadOptions(), Report()).boxes[0]
    np.testing.assert_allclose(found, [[*(50 - reach), *(50 + reach)]], atol=1e-4)


def assert_sound_or_refused(root, file):
    for collect in (False, True):
        try:
            columns = read(root, file, Report(collect))
        except DataError as error:
            assert root.as_posix() in str(error).replace("\\", "/")
            continue
        boxes, labels = columns.boxes.values, columns.labels.values
        limits = np.repeat(columns.sizes[:, ::-1], columns.boxes.lengths, axis=0)
        assert (
            (boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= limits)
        ).all()
        assert ((labels >= 0) & (labels < len(columns.classes))).all()


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = write_all(tmp_path_factory.mktemp("sets"))
    return root, {file: (root / file).read_bytes() for file in FILES}


def with_content(sets, file, content):
    root, originals = sets
    for name, original in originals.items():
        (root / name).write_bytes(content if name == file else original)
    return root


TOKENS = [b"", b"\0", b"-", b"1e999", b"9" * 30, b"NaN", b"null", b"[", b"\\ud800", b"\xff", b"\n"]
EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 8), st.sampled_from(TOKENS) | st.binary(max_size=3)
)


@pytest.mark.parametrize("file", FILES)
@given(edits=st.lists(EDITS, min_size=1, max_size=3), cut=st.none() | st.floats(0, 1))
def test_damaged_bytes_raise_only_data_error(sets, file, edits, cut):
    content = sets[1][file]
    for place, length, new in edits:
        start = int(place * len(content))
        content = content[:start] + new + content[start + length :]
    content = content if cut is None else content[: int(cut * len(content))]
    assert_sound_or_refused(with_content(sets, file, content), file)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a/\\.\0é1", max_size=4),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text("01a", max_size=2), inner),
    max_leaves=6,
)


@given(st.data(), st.sampled_from(["images", "annotations", "categories"]), VALUES)
def test_any_value_in_a_coco_record_raises_only_data_error(sets, data, section, value):
    document = coco_document()
    record = data.draw(st.sampled_from(document[section]))
    field = data.draw(st.sampled_from([*sorted(record), "iscrowd", "ignore", "attributes"]))
    record[field] = (
        {"rotation": value} if field == "attributes" and data.draw(st.booleans()) else value
    )
    assert_sound_or_refused(with_content(sets, COCO_FILE, json.dumps(document).encode()), "coco")


@given(st.sampled_from(["train", "names", "nc", "path", "kpt_shape", "task"]), VALUES)
def test_any_value_in_data_yaml_raises_only_data_error(sets, key, value):
    content = json.dumps({"train": "train/images", "names": CLASSES, key: value})
    # A path of "/" or ".." is valid, and would send the test through the whole disk.
    content = (
        content.replace("/", "_").replace("\\\\", "_").replace("..", "_").replace("n_i", "n/i")
    )
    assert_sound_or_refused(with_content(sets, "yolo/data.yaml", content.encode()), "yolo")
