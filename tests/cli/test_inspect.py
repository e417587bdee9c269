import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import caffe
from gluon_reid.cli.main import main
from tests.formats.detection.sets import (
    PICTURES,
    coco_document,
    save_image,
    save_text,
    voc_document,
    voc_object,
    write_coco,
    write_voc,
    write_yolo,
)
from tests.formats.recordio.sets import write_records


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


@pytest.fixture
def inspect(capsys):
    def run(path, *flags):
        capsys.readouterr()
        status = main(["inspect", str(path), "--json", *map(str, flags)])
        found = json.loads(capsys.readouterr().out)
        assert status == (1 if found["errors"] else 0)
        return found

    return run


def market(root):
    return gr.make_synthetic_market(
        root, train_identities=2, test_identities=2, images_per_identity=4, cameras=2
    )


def roboflow_coco(root):
    for more, split in enumerate(("train", "valid")):
        pictures = {name: ((h + more, w), boxes) for name, ((h, w), boxes) in PICTURES.items()}
        file, images = write_coco(root / "scratch", pictures)
        file.rename(images / "_annotations.coco.json")
        images.rename(root / split)
    return root


def label_studio_yolo(root):
    save_text(root / "notes.json", '{"categories": [{"id": 0, "name": "Cat"}]}')
    return write_yolo(root, PICTURES, "images", "labels", yaml=False)


def named_words(root):
    for word in ("ab", "007"):
        save_image(root / "images" / f"{word}.png", (20, 80 + len(word)))
    return root


def tabled_words(root):
    save_text(named_words(root) / "train.csv", "file,text\nimages/ab.png,x y\n")
    save_text(root / "test.csv", "file,text\nimages/007.png,z\n")
    return root


def photos(root):
    return save_image(root / "a.png").parent


def identity_folders(root):
    for more, name in enumerate(("ana/1", "ana/2", "bo/1", "bo/2")):
        save_image(root / f"{name}.png", (48, 64 + more))
    return root


def packed(root):
    gr.pack(gr.VocDetection(write_voc(root / "source")), root / "train.arrow")
    return root / "train.arrow"


def packed_numbers(root):
    gr.pack([{"x": 1.5}, {"x": 2.5}], root / "numbers.arrow")
    return root


def records(root):
    image = save_image(root / "a.jpg").read_bytes()
    return write_records(root / "val.rec", [(key, 0, image) for key in range(2)])


def lmdb(root):
    caffe.write_lmdb([(np.zeros((4, 4, 3), np.uint8), 1)] * 2, root / "train_lmdb")
    return root


@pytest.mark.parametrize(
    ("make", "kind", "images"),
    [
        (lambda root: write_coco(root)[0], "coco", {"val": 3}),
        (lambda root: write_coco(root)[1].parent, "coco", {"val": 3}),
        (roboflow_coco, "coco", {"train": 3, "valid": 3}),
        (write_voc, "voc", {"all": 3}),
        (lambda root: write_yolo(root) / "data.yaml", "yolo", {"train": 3}),
        (lambda root: write_yolo(root, PICTURES, ".", ".", yaml=False), "yolo", {"all": 3}),
        (label_studio_yolo, "yolo", {"all": 3}),
        (identity_folders, "classes", {"all": 4}),
        (tabled_words, "text", {"test": 1, "train": 1}),
        (lambda root: tabled_words(root) / "test.csv", "text", {"test": 1}),
        (photos, "images", {"all": 1}),
        (packed, "pack", {"train": 3}),
        (records, "recordio", {"val": 2}),
        (lmdb, "lmdb", {"train_lmdb": 2}),
    ],
)
def test_every_kind_is_recognised_and_drawn(root, inspect, make, kind, images):
    found = inspect(make(root))
    assert (found["format"], found["problems"]) == (kind, [])
    assert {name: split["images"] for name, split in found["splits"].items()} == images
    assert Image.open(found["contact_sheet"]).format == "PNG"


def test_a_pack_without_images_has_no_sheet(root, inspect):
    found = inspect(packed_numbers(root))
    assert (found["splits"], found["contact_sheet"]) == ({"numbers": {"images": 2}}, None)


def test_re_id_figures_and_options(root, inspect):
    root = market(root / "market")
    train = inspect(root)["splits"]["train"]
    assert (train["identities"], train["cameras"]) == (2, 2)
    save_image(root / "query/notes.jpg")
    save_image(root / "bounding_box_train/notes.jpg")
    assert inspect(root)["errors"] == 2
    assert inspect(root, "--skip-unmatched")["errors"] == 0


def test_the_splits_of_a_text_set_share_one_alphabet(root, inspect):
    assert {split["alphabet"] for split in inspect(tabled_words(root))["splits"].values()} == {
        " xyz"
    }


def test_overlapping_splits_count_each_image_and_problem_once(root, capsys):
    write_voc(root)
    save_text(root / "ImageSets/Main/train.txt", "a")
    save_text(root / "ImageSets/Main/trainval.txt", "a\nb")
    objects = voc_object("Cat", (0, 1, 9, 9)) + voc_object("bird", (4, 4, 4, 4))
    save_text(root / "Annotations/a.xml", voc_document(objects))
    assert main(["inspect", str(root), "--no-sheet"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"train 1 2 0 0 48 64", "total 3 5 0 1", "Cat 2 bird 3", "0 errors, 2 warnings"} < {
        *lines
    }


def test_all_problems_are_listed(root, inspect):
    write_yolo(root)
    save_text(root / "train/labels/a.txt", "0 30 20 5 5\n7 .5 .5 .1 .1\n0 .5 .5 1.01 1")
    (root / "train/images/b.png").write_bytes(b"")
    cut = root / "train/images/c.png"
    cut.write_bytes(cut.read_bytes()[:-40])
    found = inspect(root)
    assert [(each["severity"], Path(each["where"]).name) for each in found["problems"]] == [
        ("error", "a.txt, line 1"),
        ("error", "a.txt, line 2"),
        ("error", "b.png"),
        ("error", "c.png"),
        ("warning", "a.txt, line 3"),
    ]
    assert inspect(root, "--quick")["errors"] == 3


def test_missing_images_wrong_sizes_and_a_cut_file_in_coco(root, inspect):
    document = coco_document()
    document["images"][2]["width"] = 41
    file, images = write_coco(root, document=document)
    (images / "a.png").unlink()
    assert [Path(each["where"]).name for each in inspect(root)["problems"]] == ["a.png", "c.png"]
    moved = images.rename(root.parent / "elsewhere")
    assert "--images" in inspect(file)["problems"][0]["message"]
    assert inspect(file, "--images", moved)["errors"] == 2
    file.write_text(file.read_text()[:200])
    assert "not valid JSON" in inspect(root)["problems"][0]["message"]


def test_a_flipped_byte_in_a_pack(root, inspect):
    path = packed(root)
    data = bytearray(path.read_bytes())
    data[data.index(np.float32(35.25).tobytes())] ^= 1
    path.write_bytes(data)
    (problem,) = inspect(path)["problems"]
    assert "field 'boxes'" in problem["where"] + problem["message"]


def test_any_flipped_byte_in_a_pack_is_an_error_and_no_crash(root):
    path = packed(root)
    data = path.read_bytes()
    for place in range(0, len(data), 37):
        path = path.with_stem(f"at{place}")  # Windows cannot write to a file that is still mapped
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x80]) + data[place + 1 :])
        assert gr.inspect_path(path).count("error"), place


@pytest.mark.parametrize("flags", [[], ["--kind", "voc"], ["--kind", "x"], ["--images", "x"]])
def test_nothing_to_read_is_an_error_in_valid_json(root, inspect, flags):
    for path in (root, root / "absent", save_text(root.parent / "notes.docx", "x")):
        found = inspect(path, *flags)
        assert (found["errors"], found["splits"]) == (1, {})


def test_the_sheet_never_joins_the_dataset_unasked(root, inspect, monkeypatch):
    monkeypatch.chdir(photos(root))
    assert root not in Path(inspect(".")["contact_sheet"]).parents
    assert inspect(".", "--sheet", "mine.jpg")["contact_sheet"] == str(root / "mine.jpg")


def test_the_default_sheet_leaves_a_file_of_its_name_alone(root, inspect):
    mine = save_image(photos(root).parent / "set-contact-sheet.png")
    before = mine.read_bytes()
    for _ in range(2):
        assert Path(inspect(root)["contact_sheet"]).name == "set-contact-sheet-2.png"
    assert main(["inspect", str(root), "--sheet", str(mine)]) == 1
    assert mine.read_bytes() == before


def test_names_cannot_drive_the_terminal(root, capsys):
    document = coco_document()
    document["categories"][0]["name"] = "\x1b[2J"
    main(["inspect", str(write_coco(root, document=document)[0])])
    assert "\\x1b[2J 1" in capsys.readouterr().out
