import re
from pathlib import Path

import pytest

from gluon_reid import DataError, VocDetection, open_any
from gluon_reid.core.errors import Report
from tests.formats.detection.sets import (
    CLASSES,
    PICTURES,
    expected_rows,
    rows_of,
    save_image,
    save_text,
    voc_document,
    voc_object,
    write_voc,
)

pytestmark = pytest.mark.filterwarnings("ignore::gluon_reid.DataWarning")

CAT = voc_object("cat", (5, 7, 20, 30))
CVAT = "<attributes><attribute><name>{}</name><value>{}</value></attribute></attributes>"


def read(root, split=None, **options):
    return VocDetection(root, split, **options)


def read_one(tmp_path, text, report=None, **options):
    save_image(tmp_path / "a.jpg")
    save_text(tmp_path / "a.xml", text)
    return read(tmp_path, report=report, **options)


@pytest.mark.parametrize(
    ("images", "documents"),
    [
        ("JPEGImages", "Annotations"),
        ("VOC2012/JPEGImages", "VOC2012/Annotations"),
        ("images", "annotations"),
        ("photos [é]", "xml"),
        (".", "."),
    ],
)
def test_layouts(tmp_path, images, documents):
    columns = read(write_voc(tmp_path, images=images, documents=documents))
    assert (rows_of(columns), columns.classes) == (expected_rows(), CLASSES)


def test_masks_are_not_taken_for_the_images(tmp_path):
    save_image(write_voc(tmp_path) / "SegmentationClass/a.png")
    assert Path(read(tmp_path).paths[0]) == tmp_path / "JPEGImages/a.png"


@pytest.mark.parametrize(
    "text",
    [
        voc_document(CAT, size=None),
        voc_document(CAT, size=(0, 0)),
        voc_document(CAT, size=("48.0", " 64 ")),
        voc_document(CAT, extra="<filename>other.jpg</filename>"),
        voc_document(voc_object("\n cat ", ("5.0", " 7", "2e1", "30,0"))),
        voc_document(voc_object("cat", (20, 30, 5, 7))),
        voc_document(
            voc_object("cat", (5, 7, 20, 30), voc_object("head", [6] * 4).replace("object", "part"))
        ),
        voc_document(CAT).replace("<annotation>", '<annotation xmlns="urn:x" verified="yes">'),
        '\n<?xml version="1.0" encoding="utf-16"?>' + voc_document(CAT),
        re.sub(r"<[^>]+>", lambda tag: tag[0].title(), voc_document(CAT)),
        voc_document(f"<objects>{CAT}</objects>"),
        voc_document(voc_object("cat", (5, 7, 20, 30), "<difficult>0.0</difficult>")),
        voc_document(voc_object("cat", (1, 11, 24, 26), CVAT.format("rotation", 90.0))),
        voc_document(voc_object("cat", (5, 7, 20, 30), CVAT.format("rotation", "left"))),
        voc_document(voc_object("cat", (4 / 64, 6 / 48, 20 / 64, 30 / 48))),
        voc_document(
            "<object><type>robndbox</type><name>cat</name><robndbox><cx>12</cx><cy>18</cy>"
            "<w>24</w><h>16</h><angle>1.570796</angle></robndbox></object>"
        ),
    ],
)
def test_ways_to_write_one_box(tmp_path, text):
    save_image(tmp_path / "other.jpg", (8, 8))
    columns = read_one(tmp_path, text, skip_unmatched=True)
    assert (rows_of(columns), columns.classes) == ([[[0, 4, 6, 20, 30]]], ("cat",))
    assert (columns.sizes.tolist(), columns.ignore[0].tolist()) == ([[48, 64]], [False])


def test_zero_fractions_single_pixels_and_difficult(tmp_path):
    report = Report()
    objects = voc_object("a", (0, 12.5, 65, 48), "<difficult>1</difficult>")
    columns = read_one(tmp_path, voc_document(objects + voc_object("a", (9, 9, 9, 9))), report)
    assert columns.boxes[0].tolist() == [[0, 11.5, 64, 48], [8, 8, 9, 9]]
    assert columns.ignore[0].tolist() == [True, False]
    assert report.counts == {"boxes clipped to the image": 1}


@pytest.mark.parametrize(
    "extra", ["<Difficult>1</Difficult>", "<ignore>1.0</ignore>", CVAT.format("difficult", "True")]
)
def test_ways_to_flag_an_object(tmp_path, extra):
    text = voc_document(CAT + voc_object("cat", [5] * 4, extra))
    assert read_one(tmp_path, text).ignore[0].tolist() == [False, True]


def test_a_bare_angle_needs_its_unit(tmp_path):
    text = voc_document(voc_object("cat", (1, 11, 24, 26), "<angle>90</angle>"))
    with pytest.raises(DataError, match=r"a\.xml, object 1: .*angle_unit='degrees'"):
        read_one(tmp_path, text)
    assert rows_of(read_one(tmp_path, text, angle_unit="degrees")) == [[[0, 4, 6, 20, 30]]]


@pytest.mark.parametrize(
    ("declared", "saved", "given", "name"),
    [
        ("koi8-r", "koi8-r", None, "кот"),
        ("Shift_JIS", "shift_jis", None, "車両"),
        ("GB2312", "gbk", "cp1251", "汽车"),
        ("utf-8", "utf-8", "gbk", "汽车"),
        ("GBK", "utf-8", "utf-8", "汽车"),
        ("utf-8", "gbk", "gbk", "汽车"),
        ("ANSI", "cp1252", "cp1252", "zébra"),
        ("ISO-2022-JP", "iso2022_jp", None, "車両"),
        ("ANSI", "ascii", None, "cat"),
        ("utf-16", "utf-8", None, "zébra"),
        ("ISO-8859-1", "utf-8-sig", None, "zébra"),
        ("UTF-16", "utf-16", None, "zébra"),
    ],
)
def test_a_declared_encoding_wins(tmp_path, declared, saved, given, name):
    text = f'<?xml version="1.0" encoding="{declared}"?>' + voc_document(voc_object(name, [5] * 4))
    save_image(tmp_path / "a.jpg")
    (tmp_path / "a.xml").write_bytes(text.encode(saved))
    report = Report()
    assert (read(tmp_path, encoding=given, report=report).classes, report.counts) == ((name,), {})


@pytest.mark.parametrize(("declared", "saved"), [("ISO-8859-1", "utf-8"), ("UTF-8", "cp1252")])
def test_a_declaration_that_the_bytes_do_not_bear_out(tmp_path, declared, saved):
    text = f'<?xml version="1.0" encoding="{declared}"?>' + voc_document(CAT.replace("cat", "é"))
    save_image(tmp_path / "a.jpg")
    (tmp_path / "a.xml").write_bytes(text.encode(saved))
    with pytest.raises(DataError, match=f"--encoding {saved}"):
        read(tmp_path)


def test_filename_finds_an_image_that_is_named_otherwise(tmp_path):
    save_image(tmp_path / "photo.jpg")
    save_text(tmp_path / "1.xml", voc_document(CAT, extra="<filename>D:\\photo.jpg</filename>"))
    assert [*map(Path, read(tmp_path).paths)] == [tmp_path / "photo.jpg"]


def test_a_split_may_be_named_like_a_list_of_one_class(tmp_path):
    lists = write_voc(tmp_path) / "ImageSets/Main"
    save_text(lists / "train.txt", "a\nb")
    save_text(lists / "small_train.txt", "b\n")
    assert [Path(path).stem for path in read(tmp_path, "small_train").paths] == ["b"]


def test_split_lists_keep_their_order_and_all_the_classes(tmp_path):
    lists = write_voc(tmp_path) / "ImageSets/Main"
    save_text(lists / "train.txt", "\nc \n\nJPEGImages\\b.png\n")
    save_text(lists / "val.txt", "a")
    save_text(lists / "Cat_val.txt", "a 1")
    assert [name for name in open_any(tmp_path) if name != "all"] == ["train", "val"]
    assert [Path(path).stem for path in read(tmp_path, "train").paths] == ["c", "b"]
    assert read(tmp_path, "val").classes == CLASSES
    assert rows_of(read(tmp_path, "val")) == expected_rows()[:1]
    with pytest.raises(DataError, match="no split 'test'; choose from train, val"):
        read(tmp_path, "test")
    save_text(lists / "val.txt", "\n")
    with pytest.raises(DataError, match=r"val\.txt: lists no images"):
        read(tmp_path, "val")
    save_text(lists / "val.txt", "a\nd")
    with pytest.raises(DataError, match=r"val\.txt, line 2: there is no XML file for 'd'"):
        read(tmp_path, "val")


def test_split_folders_with_the_same_file_names(tmp_path):
    write_voc(tmp_path, images="images/train", documents="labels/train")
    write_voc(tmp_path, {"a": PICTURES["c"]}, "images/valid", "labels/valid")
    assert [*map(Path, read(tmp_path, "val").paths)] == [tmp_path / "images/valid/a.png"]
    assert rows_of(read(tmp_path, "train")) == expected_rows()


def test_given_classes(tmp_path):
    write_voc(tmp_path)
    assert read(tmp_path, classes=CLASSES[::-1]).labels[0].tolist() == [2, 0]
    with pytest.raises(DataError, match=r"a\.xml, object 2: 'zébra' is not one of 'Cat', 'bird'"):
        read(tmp_path, classes=CLASSES[:2])


def test_labels_txt_orders_the_classes_if_it_names_them_all(tmp_path):
    save_text(write_voc(tmp_path) / "labels.txt", "zébra\nyak\n\nCat\nbird\n")
    assert (read(tmp_path).classes[:2], read(tmp_path).labels[0].tolist()) == (
        ("zébra", "yak"),
        [2, 0],
    )
    save_text(tmp_path / "labels.txt", "a.png 1")
    assert read(tmp_path).classes == CLASSES


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["d.jpg"], r"d\.jpg: has no XML file"),
        (["d.xml"], r"d\.xml: found no image named d"),
        (["d.jpg", "d.xml"], r"d\.xml: is not VOC's XML"),
        (["d.psd"], r"d\.psd: .*cannot be decoded"),
    ],
)
def test_files_are_left_out_only_on_request(tmp_path, files, message):
    write_voc(tmp_path, images=".", documents=".")
    save_text(tmp_path / "project.xml", "<project/>")
    save_image(tmp_path / "masks/a.png")
    assert rows_of(read(tmp_path)) == expected_rows()
    for name in files:
        text = "<image/>" if len(files) > 1 else voc_document(CAT.replace("cat", "Cat"))
        save_image(tmp_path / name) if name.endswith("jpg") else save_text(tmp_path / name, text)
    with pytest.raises(DataError, match=message + ".*skip_unmatched=True"):
        read(tmp_path)
    assert rows_of(read(tmp_path, skip_unmatched=True)) == expected_rows()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (voc_document(CAT)[:-9], "not valid XML.*line 4"),
        (voc_document(CAT.replace(">20<", ">1,250<")), "object 1: <xmax> is '1,250'"),
        (voc_document(CAT.replace(">20<", ">nan<")), "object 1: .*not a finite number"),
        (voc_document(CAT + "<object><name>x</name></object>"), "object 2: has no <bndbox>"),
        (voc_document(voc_object("cat", (0.5, 0.5, 0.2, 0.2))), "object 1: .*centre and size"),
        (voc_document(CAT, size=(-1, 5)), "<size> is 5 x -1"),
        ('<!DOCTYPE a [<!ENTITY e "cat">]>' + voc_document(CAT.replace("cat", "&e;")), "entities"),
    ],
)
def test_faults(tmp_path, text, message):
    with pytest.raises(DataError, match=r"a\.xml.*" + message):
        read_one(tmp_path, text)


def test_a_missing_image_and_an_empty_folder(tmp_path):
    with pytest.raises(DataError, match="found no usable VOC files"):
        read(tmp_path)
    (write_voc(tmp_path) / "JPEGImages/b.png").unlink()
    with pytest.raises(DataError, match=r"b\.xml: found no image named b"):
        read(tmp_path)


def stems(columns):
    return [Path(path).stem for path in columns.paths]


def test_vott_s_lists_of_each_class_make_the_splits(tmp_path):
    pictures = {"a": PICTURES["a"], "a 1": PICTURES["b"], "c": PICTURES["c"]}
    lists, report = write_voc(tmp_path, pictures) / "ImageSets/Main", Report()
    for name, flag in (("Cat", 1), ("big_bird", -1)):
        save_text(lists / f"{name}_train.txt", f"a.png {flag}\na 1.png -1")
        save_text(lists / f"{name}_val.txt", "c.png 1")
    assert [name for name in open_any(tmp_path) if name != "all"] == ["train", "val"]
    assert stems(read(tmp_path, "train", report=report)) == ["a", "a 1"]
    assert (
        stems(read(tmp_path, "valid", report=report)) == stems(read(tmp_path, "Cat_val")) == ["c"]
    )
    assert not report.counts
    save_text(lists / "Cat_val.txt", "c  1\na  1")
    with pytest.raises(DataError, match=r"a\.xml: is in lists of both train and val"):
        read(tmp_path, "val")
    assert stems(read(tmp_path, "val", skip_unmatched=True)) == ["c"]


def test_paddle_s_lists_pair_each_image_with_its_xml(tmp_path):
    write_voc(tmp_path, images="images", documents="annotations")
    (tmp_path / "images/c.png").rename(tmp_path / "images/road 3.png")
    save_text(tmp_path / "train.txt", "./images/b.png ./annotations/b.xml\n")
    save_text(tmp_path / "val_list.txt", "images/road 3.png annotations/c.xml\n")
    save_text(tmp_path / "test.txt", "notes on how to test\n")
    assert [name for name in open_any(tmp_path) if name != "all"] == ["train", "val"]
    assert (stems(read(tmp_path, "train")), stems(read(tmp_path, "val"))) == (["b"], ["road 3"])
    assert rows_of(read(tmp_path)) == expected_rows()


def test_a_row_is_never_taken_for_a_shorter_name(tmp_path):
    save_text(write_voc(tmp_path) / "ImageSets/Main/train.txt", "b\na.001")
    with pytest.raises(DataError, match=r"line 2: there is no XML file for 'a\.001'"):
        read(tmp_path, "train")


def test_an_xml_file_is_never_given_the_image_of_a_shorter_name(tmp_path):
    save_image(tmp_path / "a.jpg")
    file = save_text(tmp_path / "a.jpg.xml", voc_document(CAT))
    assert stems(read(tmp_path)) == ["a"]
    file.rename(tmp_path / "a.001.xml")
    with pytest.raises(DataError, match=r"found no image named a\.001"):
        read(tmp_path)


def test_suffixes_and_names_in_another_case(tmp_path):
    write_voc(tmp_path)
    (tmp_path / "Annotations/a.xml").rename(tmp_path / "Annotations/A.XML")
    save_text(tmp_path / "imagesets/main/Train.TXT", "a.PNG\nB\nc")
    assert rows_of(read(tmp_path, "train")) == expected_rows()


def test_lists_may_leave_out_images_that_have_no_xml(tmp_path):
    save_text(write_voc(tmp_path) / "ImageSets/Main/train.txt", "a\nb\nc")
    save_image(tmp_path / "JPEGImages/of_the_test_server.jpg")
    assert rows_of(open_any(tmp_path)["train"]) == rows_of(read(tmp_path)) == expected_rows()


def test_a_crowd_flag_from_a_coco_conversion(tmp_path):
    document = voc_document(voc_object("cat", [5] * 4, "<iscrowd>1</iscrowd>"))
    assert read_one(tmp_path, document).ignore.values.tolist() == [True]


@pytest.mark.parametrize("name", ["photo ", " photo", "a.jpg", "v1.2"])
def test_names_with_blanks_and_dots_find_their_images(tmp_path, name):
    write_voc(tmp_path, {name: PICTURES["a"], "photo": PICTURES["c"]})
    assert sorted(stems(read(tmp_path))) == sorted([name, "photo"])
