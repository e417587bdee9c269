"""Detection sets through `open_any`."""

import json
from collections import Counter
from pathlib import Path

import pytest

import gluon_reid as gr
from tests.formats.detection.sets import (
    CLASSES,
    coco_document,
    expected_rows,
    rows_of,
    save_image,
    save_text,
    write_coco,
    write_voc,
    write_yolo,
)

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


def two_coco_files(root, train):
    write_coco(root)
    save_text(root / "annotations/instances_train.json", json.dumps(train, ensure_ascii=False))
    return root


def test_coco_splits_get_one_order_of_classes(tmp_path):
    train = coco_document()
    train["categories"] = [{"id": 1, "name": "zébra"}, {"id": 2, "name": "dog"}]
    train["annotations"] = [train["annotations"][0] | {"category_id": 2}]
    splits = gr.open_any(two_coco_files(tmp_path, train))
    assert {split.classes for split in splits.values()} == {("zébra", "dog", "Cat", "bird")}
    assert splits["train"].labels.values.tolist() == [1]
    assert splits["val"].labels.values.tolist() == [2, 0, 3, 2, 3]
    assert splits["val"].category_ids == (6, None, 0, 3)


def test_every_coco_file_is_a_split_but_those_of_other_tasks(tmp_path):
    file = write_coco(tmp_path)[0]
    for name in ("captions_val.json", "extra.json"):
        save_text(file.with_name(name), file.read_text("utf-8"))
    assert list(gr.open_any(tmp_path)) == ["extra", "val"]


def test_an_empty_coco_file_of_one_split_is_not_passed_over(tmp_path):
    write_coco(tmp_path)
    save_text(tmp_path / "train/_annotations.coco.json", "")
    with pytest.raises(gr.DataError, match=r"_annotations\.coco\.json.*not valid JSON"):
        gr.open_any(tmp_path)


def test_coco_splits_that_spell_a_class_differently(tmp_path):
    train = json.loads(json.dumps(coco_document()).replace("Cat", "cat"))
    with pytest.raises(gr.DataError, match="'Cat' and 'cat' are spelled almost alike"):
        gr.open_any(two_coco_files(tmp_path, train))


def test_one_of_two_folders_of_images_is_not_picked_by_chance(tmp_path):
    file, images = write_coco(tmp_path)
    images.rename(tmp_path / "photos")
    save_image(tmp_path / "masks/a.png")
    with pytest.raises(gr.DataError, match=r"could be those in .*masks.*photos.*--images"):
        gr.open_any(file)
    (tmp_path / "photos").rename(tmp_path / "images")
    assert gr.open_any(file)["val"].paths[0] == str(tmp_path / "images/a.png")


def voc_with_lists(root):
    for split, names in (("train", "a\nb"), ("val", "c")):
        save_text(root / f"ImageSets/Main/{split}.txt", names)
    return write_voc(root)


@pytest.mark.parametrize(
    "write", [lambda root: two_coco_files(root, coco_document()), voc_with_lists, write_yolo]
)
def test_an_encoding_is_passed_on(tmp_path, write):
    for file in write(tmp_path).rglob("*"):
        if file.suffix in (".json", ".xml", ".yaml"):
            file.write_bytes(file.read_text("utf-8").replace("zébra", "Кот").encode("cp1251"))
    assert all(
        "Кот" in split.classes for split in gr.open_any(tmp_path, encoding="cp1251").values()
    )


def test_what_only_a_list_shows_is_reported(tmp_path):
    save_text(voc_with_lists(tmp_path) / "ImageSets/Main/val.txt", "c\nc")
    with pytest.warns(gr.DataWarning, match=r"listed more than once, kept: 1 .*c\.png"):
        gr.open_any(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_darknet_s_folder_is_recognised_behind_many_backgrounds(tmp_path, encoding):
    write_yolo(tmp_path, images="obj", labels="obj", yaml=False)
    for number in range(60):
        save_text(save_image(tmp_path / f"obj/{number}.png", (2, 2)).with_suffix(".txt"), "")
    save_text(tmp_path / "obj.names", "\n".join(CLASSES))
    save_text(tmp_path / "train.txt", "data/obj/a.png\ndata/obj/b.png\ndata/obj/c.png")
    for file in tmp_path.rglob("*.txt"):
        file.write_bytes(file.read_text().encode(encoding))
    splits = gr.open_any(tmp_path)
    assert (rows_of(splits["train"]), len(splits["all"])) == (expected_rows(), 63)


@pytest.mark.parametrize(
    "write", [lambda root: two_coco_files(root, coco_document()), voc_with_lists, write_yolo]
)
def test_converting_reads_each_file_of_annotations_once(tmp_path, monkeypatch, write):
    source, opened = write(tmp_path / "set"), Counter()

    def counting(path, *arguments, **options):
        opened[Path(path)] += 1
        return open(path, *arguments, **options)

    monkeypatch.setattr("gluon_reid.core.files.open", counting, raising=False)
    gr.convert(source, tmp_path / "out", "coco")
    files = [*source.rglob("*.json"), *source.rglob("*.xml"), *source.rglob("labels/*.txt")]
    assert {opened[file] for file in files} == {1}
