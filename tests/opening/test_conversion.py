import io
import json
import os
import warnings
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.formats.detection.sets import (
    CLASSES,
    PICTURES,
    coco_document,
    expected_rows,
    rows_of,
    save_image,
    save_text,
    write_coco,
    write_voc,
    write_yolo,
)
from tests.formats.recordio.sets import write_records

FORMATS = ("coco", "yolo", "voc")
WHOLE = PICTURES | {"c": ((40, 40), [(1, 1, 2, 3, 4), (0, 10, 10, 30, 35), (1, 0, 0, 40, 40)])}
SOURCES = {
    "coco": lambda root, pictures: write_coco(root, pictures)[1].parent,
    "yolo": write_yolo,
    "voc": write_voc,
}
every_format = pytest.mark.parametrize("to", FORMATS)
pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gr.DataWarning)
        return function(*arguments, **options)


def only_split(path):
    (dataset,) = gr.open_any(path).values()
    return dataset


def files_under(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def coco_set(root, names=CLASSES, pictures=WHOLE, **fields):
    document = coco_document(pictures)
    document["categories"] = [{"id": 3 * n, "name": name} for n, name in enumerate(names)]
    document["annotations"][0].update(fields)
    return write_coco(root / "source", pictures, document)[0]


@pytest.mark.parametrize(("start", "to"), list(product(FORMATS, FORMATS)))
def test_there_and_back(tmp_path, start, to):
    source = SOURCES[start](tmp_path / "source", WHOLE)
    before = files_under(source)
    gr.convert(source, tmp_path / "there", to)
    gr.convert(tmp_path / "there", tmp_path / "back", start)
    for name, kind in (("there", to), ("back", start)):
        found = gr.inspect_path(tmp_path / name)
        (dataset,) = found.datasets.values()
        assert (found.format, found.problems) == (kind, [])
        assert (dataset.classes, rows_of(dataset)) == (CLASSES, expected_rows(WHOLE))
        assert dataset.images.encoded(0) == only_split(source).images.encoded(0)
    assert files_under(source) == before


@every_format
@settings(max_examples=12)
@given(
    st.sampled_from([(3, 3), (37, 53), (4, 60_001)]),
    st.lists(st.tuples(*[st.floats(0, 1)] * 4), min_size=1, max_size=6),
)
def test_boxes_keep_their_places(tmp_path_factory, to, size, fractions):
    root, sides = tmp_path_factory.mktemp("boxes"), np.array(size[::-1])
    boxes = np.sort(np.reshape(fractions, (-1, 2, 2)), axis=1) * (sides - 2.02) + [[2], [2.02]]
    boxes[0, 0] = 0
    save_image(root / "images/a.png", size)
    document = coco_document({"a": (size, [(0, *box) for box in boxes.reshape(-1, 4).tolist()])})
    for label, annotation in enumerate(document["annotations"]):
        annotation["category_id"] = label
    document["categories"] = [{"id": label, "name": f"c{label}"} for label in range(6)]
    file = save_text(root / "a.json", json.dumps(document))
    source = quietly(gr.CocoDetection, file, root / "images")
    found = quietly(only_split, quietly(gr.convert, source, root / "out", to).path)
    old, new = source.boxes[0], found.boxes[0]
    assert found.labels[0].tolist() == source.labels[0].tolist()
    if to == "voc":
        is_thin = np.tile(old[:, 2:] - old[:, :2] <= 1, 2)
        assert (np.abs(new - old) <= np.where(is_thin, 1, 0.5)).all() and not (new % 1).any()
    else:
        np.testing.assert_allclose(new, old, rtol=0, atol=0.01)


@every_format
@pytest.mark.parametrize(
    "names",
    [
        ("007", "no", "1e3"),
        ("~", "null", "a: b # c"),
        ("<b> & ]]>", '"it\'s" \\n', "a  b, [c]"),
        ("猫", "قط", "🐈\u2028x"),
    ],
)
def test_class_names_stay_as_typed(tmp_path, to, names):
    done = quietly(gr.convert, coco_set(tmp_path, names), tmp_path / "out", to)
    found = only_split(done.path)
    assert [found.classes[n] for n in found.labels.values] == [names[n] for n in (0, 2, 1, 0, 1)]
    if to == "yolo":
        settings = yaml.safe_load((done.path / "data.yaml").read_bytes())
        assert settings == {"val": "images/val", "nc": 3, "names": dict(enumerate(names))}


def test_pycocotools_scores_the_boxes_as_perfect(tmp_path):
    coco = pytest.importorskip("pycocotools.coco")
    from pycocotools.cocoeval import COCOeval

    gr.convert(write_yolo(tmp_path / "source"), tmp_path / "out", "coco")
    results = [
        {"image_id": image, "category_id": label + 1, "bbox": [x, y, r - x, b - y], "score": 1}
        for image, rows in enumerate(expected_rows(), 1)
        for label, x, y, r, b in rows
    ]
    with redirect_stdout(io.StringIO()):
        truth = coco.COCO(tmp_path / "out/annotations/instances_train.json")
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        for step in (scorer.evaluate, scorer.accumulate, scorer.summarize):
            step()
    assert scorer.stats[0] == pytest.approx(1)
    assert tuple(each["name"] for each in truth.cats.values()) == CLASSES


def test_coco_keeps_its_ids(tmp_path):
    found = only_split(gr.convert(coco_set(tmp_path), tmp_path / "out", "coco").path)
    assert (found.image_ids.tolist(), found.category_ids) == ([10, 11, 12], (0, 3, 6))


@every_format
def test_splits_with_the_same_file_names_and_other_classes(tmp_path, to):
    train = gr.YoloDetection(write_yolo(tmp_path / "one", WHOLE))
    val = gr.VocDetection(write_voc(tmp_path / "two", {"a": ((9, 9), [(2, 1, 1, 5, 5)])}))
    done = quietly(gr.convert, {"train": train, "val": val}, tmp_path / "out", to)
    assert done.splits == {"train": {"images": 3, "boxes": 5}, "val": {"images": 1, "boxes": 1}}
    found = gr.open_any(done.path)
    assert rows_of(found["train"]) == expected_rows(WHOLE)
    assert (rows_of(found["val"]), found["val"][0].image.shape) == ([[[2, 1, 1, 5, 5]]], (9, 9, 3))


@every_format
def test_overlapping_splits_store_each_image_once(tmp_path, to):
    source = write_voc(tmp_path / "source", WHOLE)
    lists = {"train": "a", "val": "c", "trainval": "ca", "test": "b"}
    for name, stems in lists.items():
        save_text(source / f"ImageSets/Main/{name}.txt", "\n".join(stems))
    found = gr.open_any(gr.convert(source, tmp_path / "out", to).path)
    assert {n: "".join(Path(p).stem for p in split.paths) for n, split in found.items()} == lists
    assert len(list((tmp_path / "out").rglob("*.png"))) == 3


@every_format
@pytest.mark.posix
def test_awkward_file_names_keep_their_own_boxes(tmp_path, to):
    stems = ["x/a", "y/A", "a_2", "a.png", "b.jpg c", " d 1", "e\nf", 'g"h?', "classes", "é" * 125]
    pictures = {stem: ((20, 20 + n), [(0, n, 1, 15, 9)]) for n, stem in enumerate(stems)}
    source = gr.CocoDetection(*write_coco(tmp_path / "source", pictures))
    done = quietly(gr.convert, source, tmp_path / "out", to)
    found = only_split(done.path)
    assert sorted((s.image.shape[1] - 20, round(s.boxes[0, 0])) for s in found) == [
        (n, n) for n in range(len(stems))
    ]
    assert {"a.png", "A_3.png", "a_2.png"} < {os.path.basename(path) for path in found.paths}
    assert done.report.counts["images renamed, as their names were taken or not portable"] == 6


def test_crowds_stay_flagged_or_are_left_out(tmp_path):
    source = coco_set(tmp_path, iscrowd=1)
    for to in ("coco", "voc"):
        found = only_split(gr.convert(source, tmp_path / to, to).path)
        assert found.ignore.values.tolist() == [True] + [False] * 4
    with pytest.warns(gr.DataWarning, match="crowd or difficult boxes left out: 1 "):
        assert len(only_split(gr.convert(source, tmp_path / "yolo", "yolo").path).boxes[0]) == 1
    kept = gr.convert(source, tmp_path / "kept", "yolo", drop_ignored=False)
    assert len(only_split(kept.path).boxes[0]) == 2
    done = gr.convert(source, tmp_path / "dropped", "yolo", drop_ignored=True)
    assert only_split(done.path).labels[0].tolist() == [2]
    assert done.splits["val"]["boxes"] == 4
    assert done.report.counts["crowd or difficult boxes left out"] == 1


@pytest.mark.parametrize(
    ("names", "pictures", "told"),
    [
        (CLASSES, PICTURES, "boxes rounded to whole pixels: 1 "),
        (("a\x01", "b", "c"), WHOLE, "that XML cannot hold"),
    ],
)
def test_what_voc_cannot_hold(tmp_path, names, pictures, told):
    source = quietly(only_split, coco_set(tmp_path, names, pictures))
    with pytest.warns(gr.DataWarning, match=told):
        gr.convert(source, tmp_path / "out", "voc")
    assert len(only_split(tmp_path / "out").boxes.values) == 5


def test_voc_keeps_the_order_of_classes_and_merges_none(tmp_path):
    names = ("b", "a", "c", "yak")
    found = only_split(gr.convert(coco_set(tmp_path, names), tmp_path / "out", "voc").path)
    assert (found.classes, rows_of(found)) == (names, expected_rows(WHOLE))
    with pytest.raises(gr.DataError, match="two classes are called 'a'"):
        quietly(gr.convert, coco_set(tmp_path, ("a", "a", "c")), tmp_path / "twice", "voc")


def test_renaming_merges_classes_that_are_spelled_alike(tmp_path):
    source = coco_set(tmp_path, ("Cat", "cat", "dog"))
    with pytest.raises(gr.DataError, match="almost alike"):
        gr.convert(source, tmp_path / "out", "coco", rename={"dog": "hound"})
    done = gr.convert(source, tmp_path / "out", "coco", rename={"Cat": "cat"})
    assert done.classes == ("cat", "dog")


def test_what_yolo_cannot_hold(tmp_path):
    twice = {"a": ((9, 9), [(0, 1, 1, 5, 5)] * 2)}
    fold = quietly(gr.VocDetection, write_voc(tmp_path / "source", twice))
    with pytest.warns(gr.DataWarning, match="not named in data.yaml.*download.*repeat another"):
        done = gr.convert({"train2017": fold, "download": fold}, tmp_path / "out", "yolo")
    assert set(yaml.safe_load((done.path / "data.yaml").read_bytes())) == {"train", "nc", "names"}


def test_packs_and_records(tmp_path):
    source = gr.VocDetection(write_voc(tmp_path / "source", WHOLE))
    gr.pack(source, tmp_path / "val.arrow", images="decoded")
    found = only_split(gr.convert(tmp_path / "val.arrow", tmp_path / "a", "coco").path)
    assert rows_of(found) == expected_rows(WHOLE)
    np.testing.assert_array_equal(found[2].image, source[2].image)
    image = save_image(tmp_path / "x.jpg", (40, 80)).read_bytes()
    records = write_records(tmp_path / "val.rec", [(0, [2, 5, 0, 0.25, 0.5, 0.5, 1], image)])
    found = only_split(gr.convert(records, tmp_path / "b", "voc").path)
    assert (Path(found.paths[0]).name, rows_of(found)) == ("val_0.jpg", [[[0, 20, 20, 40, 40]]])


@every_format
@pytest.mark.posix
def test_links(tmp_path, to):
    source = write_yolo(tmp_path / "source", WHOLE)
    found = only_split(gr.convert(source, tmp_path / "out", to, link=True).path)
    assert Path(found.paths[0]).readlink() == source / "train/images/a.png"
    assert rows_of(found) == expected_rows(WHOLE)


@pytest.mark.parametrize("output", ["source", "source/new", "source/train/images/new", "mine", "."])
def test_nothing_is_written_over_or_into_anything(tmp_path, output):
    source = write_yolo(tmp_path / "source")
    save_text(tmp_path / "mine/notes.txt", "precious")
    before = files_under(tmp_path)
    with pytest.raises(gr.DataError, match=r"is inside, the source|is not empty"):
        gr.convert(source, tmp_path / output, "yolo")
    with pytest.raises(gr.DataError, match="is inside, the source"):
        gr.convert(gr.YoloDetection(source), source / "train/images/new", "coco")
    assert files_under(tmp_path) == before


@every_format
@pytest.mark.parametrize("fault", ["missing", "resized", "interrupt"])
def test_a_failure_leaves_nothing(tmp_path, monkeypatch, to, fault):
    file, images = write_coco(tmp_path / "source")
    expected = pytest.raises(gr.DataError, match=r"c\.png")
    if fault == "missing":
        (images / "c.png").unlink()
    elif fault == "resized":
        save_image(images / "c.png", (80, 80))
    else:
        expected = pytest.raises(KeyboardInterrupt)
        monkeypatch.setattr("gluon_reid.formats.detection.contents.Split.objects", interrupt)
    with expected:
        gr.convert(file, tmp_path / "out", to)
    assert os.listdir(tmp_path) == ["source"]


def interrupt(*_):
    raise KeyboardInterrupt


def test_refusals(tmp_path):
    source, out = write_yolo(tmp_path / "source"), tmp_path / "out"
    with pytest.raises(gr.DataError, match="choose from coco, voc, yolo"):
        gr.convert(source, out, "csv")
    with pytest.raises(gr.DataError, match=r"no split 'val'; choose from train"):
        gr.convert(source, out, "coco", split="val")
    with pytest.raises(gr.DataError, match="has a transform"):
        gr.convert(gr.YoloDetection(source, None, gr.transforms.RandomFlip()), out, "coco")
    with pytest.raises(gr.DataError, match="is read as images, with no boxes"):
        gr.convert(save_image(tmp_path / "photos/a.png").parent, out, "coco")


def test_the_command(tmp_path, capsys):
    (out := tmp_path / "out").mkdir()
    classes = save_text(tmp_path / "names.txt", "\ufeffzébra\r\n\r\ndog\r\ncat \r\n")
    flags = [
        "--classes",
        classes,
        "--rename",
        "Cat=cat",
        "--rename",
        "bird=cat",
        "--split",
        "valid",
    ]
    arguments = list(map(str, ["convert", coco_set(tmp_path), out, "--to", "YOLO", *flags]))
    assert main(arguments) == 0
    assert "val: 3 images, 5 boxes" in capsys.readouterr().out
    found = only_split(out)
    assert (found.classes, found.labels[0].tolist()) == (("zébra", "dog", "cat"), [2, 0])
    assert main(arguments) == 1
    assert "is not empty" in capsys.readouterr().err


@pytest.mark.realdata
@every_format
@pytest.mark.parametrize("name", ["coco_tiny", "yolo_roboflow_cells"])
def test_real_sets(samples, tmp_path, name, to):
    old = quietly(gr.open_any, samples / name)
    done = quietly(gr.convert, old, tmp_path / "out", to, drop_ignored=False)
    new = quietly(gr.open_any, done.path)
    for before, split in zip(old.values(), done.splits, strict=True):
        after = new[split].sample(np.argsort(list(map(os.path.basename, new[split].paths))))
        before = before.sample(np.argsort(list(map(os.path.basename, before.paths))))
        tolerance = 1 if to == "voc" else 0.01
        np.testing.assert_allclose(after.boxes.values, before.boxes.values, rtol=0, atol=tolerance)
        names = [np.array(each.classes)[each.labels.values].tolist() for each in (before, after)]
        assert names[0] == names[1]
