import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import caffe
from gluon_reid.inspection import duplicates
from tests.formats.detection.sets import save_text, voc_document, voc_object

both_ways = pytest.mark.parametrize("decode", [True, False])


def noise(seed, size=(40, 24)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def yolo(root, **splits):
    """Each split is a list of classes, one for each image. None is a background."""
    for number, (split, labels) in enumerate(splits.items()):
        for index, label in enumerate(labels):
            save(root / split / f"images/{index}.bmp", noise([number, index]))
            row = "" if label is None else f"{label} .5 .5 .4 .4"
            save_text(root / split / f"labels/{index}.txt", row)
    save_text(root / "classes.txt", "cat\ndog\nunused")
    return root


def messages(path, **options):
    return [str(problem) for problem in gr.inspect_path(path, **options).problems]


@both_ways
def test_a_clean_set_has_no_warning(tmp_path, decode):
    root = yolo(tmp_path, train=[0, 1, 0, 1, None], val=[0, 1, None])
    shutil.copy(root / "train/images/0.bmp", root / "train/images/2.bmp")
    nearly = noise([0, 0])
    nearly[19, 5] += 1  # in no row of the quick hash, and far from the file's end
    save(root / "val/images/0.bmp", nearly)
    assert messages(root, decode=decode) == []


@both_ways
def test_a_copy_under_another_name(tmp_path, decode):
    root = yolo(tmp_path / "set", train=[0, 0], val=[0, 0], test=[0])
    shutil.copy(root / "train/images/0.bmp", root / "val/images/1.bmp")
    shutil.copy(root / "val/images/0.bmp", root / "test/images/0.bmp")
    for name, split in gr.open_any(root).items():
        gr.pack(split, tmp_path / f"packs/{name}.arrow")
    for path in (tmp_path / "packs", root):
        found = gr.inspect_path(path, decode=decode)
        assert [each[::2] for each in found.duplicates] == [("test", "val"), ("val", "train")]
        assert found.count("warning") == 2
    assert Path(found.problems[1].where) == root / "val/images/1.bmp"
    assert str(root / "train/images/0.bmp") in found.problems[1].message


def test_the_same_pixels_in_another_format(tmp_path):
    save(tmp_path / "train/cat/a.png", noise(0))
    save(tmp_path / "val/cat/b.bmp", noise(0))
    assert len(gr.inspect_path(tmp_path, "classes").duplicates) == 1


def test_splits_that_are_meant_to_overlap(tmp_path):
    for index in range(4):
        save(tmp_path / f"JPEGImages/{index}.png", noise(index))
        document = voc_document(voc_object("cat", (1, 1, 9, 9)), None)
        save_text(tmp_path / f"Annotations/{index}.xml", document)
    for split, rows in {"train": "0", "val": "1", "trainval": "0\n1", "test": "2"}.items():
        save_text(tmp_path / f"ImageSets/Main/{split}.txt", rows)
    assert messages(tmp_path) == []
    save_text(tmp_path / "ImageSets/Main/test.txt", "2\n0")
    (message,) = messages(tmp_path)
    assert "0.png: duplicate: the same image is in test and in train," in message


def test_testing_on_the_training_folder_is_summed_up(tmp_path):
    yolo(tmp_path, train=[0] * 14)
    save_text(tmp_path / "data.yaml", "train: train/images\nval: train/images\nnames: [cat]")
    found = gr.inspect_path(tmp_path)
    assert (len(found.as_dict()["duplicates"]), found.count("warning")) == (14, 11)
    assert "14 images in all are in train too" in found.problems[-1].message


def test_files_that_differ_are_not_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "_bytes", lambda *_: pytest.fail("read in full"))
    assert messages(yolo(tmp_path, train=[0] * 3, val=[0] * 3), decode=False) == []


def test_classes_that_a_split_lacks(tmp_path):
    train, val = messages(yolo(tmp_path, train=[0], val=[1]))
    assert "train: lacks 1 of the 2 classes in use ('dog'), and such a class cannot be" in train
    assert "val: lacks 1 of the 2 classes in use ('cat')" in val


@pytest.mark.parametrize(
    ("empty", "labelled", "is_told"), [(1, 1, False), (2, 1, True), (3, 9, True), (3, 10, False)]
)
def test_a_large_share_without_labels(tmp_path, empty, labelled, is_told):
    found = messages(yolo(tmp_path, train=[None] * empty + [0] * labelled))
    assert [f"{empty} of {empty + labelled} images" in each for each in found] == [True] * is_told


def test_a_table_that_names_few_of_the_images(tmp_path):
    for index in range(3):
        save(tmp_path / f"{index}.png", noise(index))
    save_text(tmp_path / "labels.csv", "file,text\n0.png,hello")
    (message,) = messages(tmp_path)
    assert "2 of 3 images (67%) have no labels" in message


@both_ways
def test_the_labels_of_an_lmdb_and_of_its_pack(tmp_path, decode):
    for name, labels in {"train_lmdb": [10, 2, 2], "val_lmdb": [2]}.items():
        samples = [(noise([len(name), n]), label) for n, label in enumerate(labels)]
        caffe.write_lmdb(samples, tmp_path / "set" / name)
        gr.pack(gr.CaffeLmdbDataset(tmp_path / "set" / name), tmp_path / f"packs/{name}.arrow")
    for path in ("set", "packs"):
        found = gr.inspect_path(tmp_path / path, decode=decode)
        assert list(found.total["classes"].items()) == [("2", 3), ("10", 1)]
        (problem,) = found.problems
        assert "val_lmdb: lacks 1 of the 2 classes in use ('10')" in str(problem)
