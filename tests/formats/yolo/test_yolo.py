from pathlib import Path

import numpy as np
import pytest

from gluon_reid import DataError, DataWarning, YoloDetection, open_any
from gluon_reid.core.errors import Report
from tests.formats.detection.sets import (
    CLASSES,
    PICTURES,
    expected_rows,
    rows_of,
    save_image,
    save_text,
    write_yolo,
)

pytestmark = pytest.mark.filterwarnings("ignore::gluon_reid.DataWarning")

NAMES = f"names: [{', '.join(CLASSES)}]\n"


def read(root, split=None, report=None, **options):
    return YoloDetection(root, split, report=report, **options)


def read_rows(tmp_path, text, report=None, **options):
    save_image(tmp_path / "a.jpg", (100, 200))
    save_text(tmp_path / "a.txt", text)
    return rows_of(read(tmp_path, report=report, **options))[0]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("images", "labels"),
        ("images/train", "labels/train"),
        ("train/images", "train/labels"),
        ("obj_train_data", "obj_train_data"),
        (".", "."),
    ],
)
def test_layouts_with_classes_txt_among_the_labels(tmp_path, images, labels):
    root, report = tmp_path / "images" / "set", Report()
    write_yolo(root, images=images, labels=labels, yaml=False)
    save_text(root / labels / "classes.txt", "\n".join(CLASSES) + "\n\n")
    columns = read(root, report=report)
    assert (rows_of(columns), columns.classes, report.counts) == (expected_rows(), CLASSES, {})


@pytest.mark.parametrize(
    "settings",
    [
        "train: C:\\Users\\Ana\\my set\\train\\images\nnc: 3\n" + NAMES,
        "train: /content/gone/train/images/\nval:\n" + NAMES,
        "train: ../train/images\n" + NAMES,
        "path: ../datasets/gone\ntrain: train/images\n" + NAMES,
        "path: train\ntrain: [images]\n" + NAMES,
        "train: train.txt\n" + NAMES,
        "train: [train/images/a.png, /x/train/images/b.png, train/images/c.png]\n" + NAMES,
        "train: train\nnames:\n  2: zébra\n  0: Cat\n  '1': bird\n",
        "Training: Train/Images\nNC: 3.0\n" + NAMES.replace("names", "Names"),
        NAMES,
    ],
)
def test_data_yaml(tmp_path, settings):
    root = write_yolo(tmp_path / "set")
    save_image(tmp_path / "train/images/of-another-set.png")
    save_text(
        root / "train.txt", "./train/images/a.png\n\n/x/train/images/b.png\ntrain/images/c.png"
    )
    save_text(root / "data.yaml", settings)
    for given in (root, root / "data.yaml"):
        columns = read(given, "train")
        assert (rows_of(columns), columns.classes) == (expected_rows(), CLASSES)


def test_one_split_s_folder_or_the_set_s_parent_has_the_names_too(tmp_path):
    root = write_yolo(tmp_path / "set")
    assert read(root / "train").classes == read(tmp_path).classes == CLASSES


def test_pictures_beside_the_images_folder_are_not_backgrounds(tmp_path):
    report = Report()
    save_image(write_yolo(tmp_path, yaml=False) / "runs/results.png")
    assert rows_of(read(tmp_path, report=report)) == expected_rows()
    assert report.counts == {"unlabelled pictures that are in no split": 1}


def test_names_stay_as_typed(tmp_path):
    save_text(write_yolo(tmp_path) / "data.yaml", "names: [no, 007, null]")
    assert read(tmp_path).classes == ("no", "007", "null")


def test_an_absent_split_is_never_mistaken_for_another_folder(tmp_path):
    write_yolo(tmp_path, images="images", labels="labels")
    save_text(tmp_path / "data.yaml", "train: images\nval: images\ntest: /x/test/images\n" + NAMES)
    report = Report()
    assert len(read(tmp_path, report=report).paths) == 3
    assert report.counts == {"splits that are listed but absent": 1}
    with pytest.raises(DataError, match=r"data\.yaml, test: found no '/x/test/images'"):
        read(tmp_path, "test")


def test_two_lost_folders_are_not_found_at_one_place(tmp_path):
    write_yolo(tmp_path, images="images", labels="labels")
    save_text(tmp_path / "data.yaml", "train: /old/day/images\nval: /old/night/images\n" + NAMES)
    for opener in (open_any, lambda root: read(root, "val")):
        with pytest.raises(DataError, match=r"val: '/old/night/images' and train's .* both found"):
            opener(tmp_path)


def test_unnamed_classes_are_numbers_and_the_same_in_every_split(tmp_path):
    write_yolo(tmp_path, yaml=False)
    write_yolo(tmp_path, {"c": PICTURES["c"]}, "valid/images", "valid/labels", yaml=False)
    assert read(tmp_path, "val").classes == ("0", "1", "2")
    assert len(read(tmp_path).paths) == 4


@pytest.mark.parametrize(
    "row",
    [
        "1 0.5 0.25 0.2 0.1",
        " 1.0\t.5\t2.5e-1  0.2 0.1 # checked\n\n",
        "1,0.5,0.25,0.2,0.1",
        "1, 0.5, 0.25, 0.2, 0.1",
        "1 0,5 0,25 0,2 0,1",
        "1;0,5;0,25;0,2;0,1",
        "1 0.4 0.2 0.6 0.25 0.5 0.3",
    ],
)
def test_ways_to_write_one_box(tmp_path, row):
    assert read_rows(tmp_path, row) == [[1, 80, 20, 120, 30]]


def test_boxes_and_polygons_in_one_file_and_a_slight_overhang(tmp_path):
    report = Report()
    rows = read_rows(tmp_path, "0 .5 .5 1.0021 1\n1 0 0 .5 0 .5 .5 0 .5\n0 .5 .5 .5 .5", report)
    assert rows == [[0, 0, 0, 200, 100], [1, 0, 0, 100, 50], [0, 50, 25, 150, 75]]
    assert report.counts == {"boxes clipped to the image": 1}


def test_keypoints_are_no_polygon(tmp_path):
    save_text(tmp_path / "data.yaml", "names: [person]\nkpt_shape: [1, 2]")
    assert read_rows(tmp_path, "0 0.5 0.25 0.2 0.1 0.9 0.9") == [[0, 80, 20, 120, 30]]


@pytest.mark.parametrize(
    "new_name", ["train/labels/gone.txt", "train/labels/0a.txt", "val/labels/a.txt"]
)
@pytest.mark.parametrize("split", [None, "train"])
def test_an_image_is_no_background_while_a_label_file_has_no_image(tmp_path, split, new_name):
    write_yolo(tmp_path, {"d": PICTURES["c"]}, "val/images", "val/labels")
    (write_yolo(tmp_path) / "train/labels/a.txt").rename(tmp_path / new_name)
    save_text(tmp_path / "data.yaml", "train: train/images\nval: val/images\n" + NAMES)
    with pytest.raises(DataError, match=r"a\.png: has no label file, and .* has no image.*skip_un"):
        read(tmp_path, split)
    assert rows_of(read(tmp_path, split, skip_unmatched=True))[:3] == [[], *expected_rows()[1:]]
    (tmp_path / new_name).unlink()
    assert rows_of(read(tmp_path, split))[:3] == [[], *expected_rows()[1:]]


def test_only_a_test_split_may_have_no_labels(tmp_path):
    save_image(write_yolo(tmp_path, yaml=False) / "test/images/a.png")
    save_text(tmp_path / "classes.txt", "\n".join(CLASSES))
    assert rows_of(read(tmp_path, "test")) == rows_of(open_any(tmp_path)["test"]) == [[]]
    with pytest.raises(DataError, match="the split 'test' has no label file"):
        read(tmp_path)
    save_image(tmp_path / "val/images/z.png")
    with pytest.raises(DataError, match=r"'val' has no label file, such as .*val/labels/z\.txt"):
        open_any(tmp_path)


def test_a_split_whose_path_is_wrong_is_not_passed_over(tmp_path):
    write_yolo(write_yolo(tmp_path), images="valid/images", labels="valid/labels")
    save_text(tmp_path / "data.yaml", "train: train/images\nval: val/images\n" + NAMES)
    with pytest.raises(DataError, match=r"valid/images/a\.png: is in no split"):
        open_any(tmp_path)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 100 50 20 10", "100 looks like pixels.*divide"),
        ("0 0.5 0.5 0.2", "found 3 numbers"),
        ("0 0.5 0.5 0.2 0.2 0.93", "confidence"),
        ("0 0.5 nan 0.2 0.2", "'nan' is not a number"),
        ("cat 0.5 0.5 0.2 0.2", "'cat' is not a number"),
        ("2 0.5 0.5 0.2 0.2", "class 2 is not a whole number from 0 to 1"),
        ("0.5 0.5 0.5 0.2 0.2", "class 0.5 is not a whole number"),
    ],
)
def test_a_faulty_row_is_named_by_its_line(tmp_path, row, message):
    save_text(tmp_path / "classes.txt", "cat\ndog")
    with pytest.raises(DataError, match=r"a\.txt, line 2: .*" + message):
        read_rows(tmp_path, "\n" + row)


def test_sets_that_contradict_themselves_or_have_no_labels(tmp_path):
    save_image(tmp_path / "photos/a.png")
    with pytest.raises(DataError, match="found no label files"):
        read(tmp_path / "photos")
    root = write_yolo(tmp_path / "set", yaml=False)
    save_text(root / "classes.txt", "a\nb\nc")
    save_text(root / "train/labels/classes.txt", "b\na")
    with pytest.raises(DataError, match="names other classes than"):
        read(root)
    save_text(root / "data.yaml", "nc: 2\n" + NAMES)
    with pytest.raises(DataError, match="has 3 classes but nc is 2"):
        read(root)


def stems(columns):
    return [Path(path).stem for path in columns.paths]


def test_validation_is_a_split_and_unlisted_folders_are_counted(tmp_path):
    for folder in ("train", "other", "test"):
        write_yolo(tmp_path, images=f"{folder}/images", labels=f"{folder}/labels")
    save_text(tmp_path / "data.yaml", "train: train/images\nvalidation: other/images\n" + NAMES)
    report = Report()
    assert Path(read(tmp_path, "val", report).paths[0]) == tmp_path / "other/images/a.png"
    assert not report.counts
    assert len(read(tmp_path, report=report).paths) == 6
    assert report.counts == {"labelled images that are in no split, left out": 3}


@pytest.mark.parametrize("folder", ["", "data/"])
@pytest.mark.parametrize(
    "row", ["data/obj/{}.png", "C:\\darknet\\obj\\{}.png", "{}", "{}.png 1,2,3,4,0"]
)
def test_darknet_s_lists_are_the_splits(tmp_path, folder, row):
    write_yolo(tmp_path, images=f"{folder}obj", labels=f"{folder}obj", yaml=False)
    save_text(tmp_path / folder / "train.txt", f"{row.format('c')}\n\n{row.format('a')}\n")
    save_text(tmp_path / folder / "test.txt", row.format("b"))
    assert list(open_any(tmp_path)) == ["test", "train"]

    save_text(tmp_path / folder / "my.list", "\n".join(CLASSES))
    data = "classes= 3\ntrain  = data/train.txt\nvalid = 'data/test.txt'\nnames = data/my.list\n"
    for given in (tmp_path, save_text(tmp_path / folder / "obj.data", data)):
        report = Report()
        train, val, everything = (read(given, split, report) for split in ("train", "val", None))
        assert (stems(train), stems(val), stems(everything)) == (["c", "a"], ["b"], list("abc"))
        assert (train.classes, report.counts) == (CLASSES, {})


def test_lists_that_are_absent_or_only_mirror_folders_change_nothing(tmp_path):
    write_yolo(tmp_path, yaml=False)
    save_text(tmp_path / "obj.data", "train = gone/train.list\nnames = gone.names")
    save_text(tmp_path / "train.txt", "train/images/a.png\ntrain/images/gone.png")
    report = Report()
    assert rows_of(read(tmp_path, "train", report)) == expected_rows()
    assert report.counts == {"lists in obj.data that are absent or name none of the images": 1}
    with pytest.warns(DataWarning, match="obj.data, train = gone/train.list"):
        report.warn(tmp_path)


def test_a_list_s_repeats_are_counted_and_its_gaps_refused(tmp_path):
    report = Report()
    write_yolo(tmp_path, yaml=False)
    save_text(tmp_path / "val.txt", "train/images/a.png\n./train/images/a.png")
    assert stems(read(tmp_path, "val", report)) == ["a", "a"]
    assert report.counts == {"images that are listed more than once, kept": 1}
    save_text(tmp_path / "val.txt", "train/images/a.png\nval/images/b.png")
    with pytest.raises(DataError, match=r"val\.txt, line 2: there is no image 'val/images/b"):
        read(tmp_path, "val")


@pytest.mark.parametrize(
    ("names", "labels", "stated", "classes"),
    [
        ("dog\n\nfrog\npig", [3], "", ("dog", "1", "frog", "pig")),
        ("dog\n\nfrog\npig", [2], "", None),
        ("dog\n\nfrog\npig", [2], "classes = 4", ("dog", "1", "frog", "pig")),
        ("dog\n\nfrog\npig", [2], "classes = 3", ("dog", "frog", "pig")),
        ("dog\n\nfrog\npig", [2, 1], "", ("dog", "frog", "pig")),
        ("\ndog\r\r\nfrog\r\r\n", [1, 0], "", ("dog", "frog")),
    ],
)
def test_blank_lines_among_the_names(tmp_path, names, labels, stated, classes):
    for split, label in zip(("train", "val"), labels, strict=False):
        save_image(tmp_path / split / "a.jpg")
        save_text(tmp_path / split / "a.txt", f"{label} .5 .5 .2 .2")
    (tmp_path / "obj.names").write_bytes(names.encode())
    save_text(tmp_path / "obj.data", f"{stated}\nnames = obj.names")
    if classes:
        assert read(tmp_path, "train").classes == classes
    else:
        with pytest.raises(DataError, match=r"obj\.names, line 2: is blank"):
            read(tmp_path, "train")


@pytest.mark.parametrize("name", ["Classes.TXT", "labels.txt", "pets.names"])
def test_other_files_of_names(tmp_path, name):
    save_text(write_yolo(tmp_path, yaml=False) / name, "\n".join(CLASSES))
    assert read(tmp_path).classes == CLASSES


@pytest.mark.parametrize("name", ["a.TXT", "A.txt", "a.png.txt"])
def test_other_spellings_of_a_label_file(tmp_path, name):
    report, labels = Report(), write_yolo(tmp_path, labels="train/LABELS") / "train/LABELS"
    (labels / "a.txt").rename(labels / name)
    assert (rows_of(read(tmp_path, report=report)), report.counts) == (expected_rows(), {})


@pytest.mark.parametrize("split", [None, "train"])
@pytest.mark.parametrize("listed", [None, "train", "train.txt"])
def test_no_file_beside_the_images_is_passed_over(tmp_path, split, listed):
    folder = write_yolo(tmp_path, images="train", labels="train", yaml=False) / "train"
    save_text(folder / "b_1.txt", "0 .5 .5 .2 .2")
    save_text(folder / "README.txt", "Taken in 2024.")
    save_text(folder / "scan.psd", "")
    save_image(folder / "c.jpg", (40, 40))
    save_image(folder / "d.jpg")
    save_text(folder / "d.xml", "<annotation><object/></annotation>")
    if listed:
        save_text(tmp_path / "train.txt", "\n".join(map(str, folder.glob("*.*g"))))
        save_text(tmp_path / "data.yaml", f"train: {listed}\n{NAMES}")
    report = Report(collect=True)
    assert len(read(tmp_path, split, report).paths) == 5
    errors = {Path(each.where).name for each in report.problems if each.severity == "error"}
    assert errors == {"b_1.txt", "scan.psd", "c.jpg", "c.png", "d.jpg"}
    assert len(read(tmp_path, split, skip_unmatched=True).paths) == 5


@pytest.mark.parametrize("given", [".", "train", "train/images"])
def test_labels_whose_images_are_missing(tmp_path, given):
    report = Report()
    save_text(write_yolo(tmp_path) / "train/labels/night/a.txt", "0 .5 .5 .2 .2")
    save_text(tmp_path / "train/labels/background.txt", "")
    with pytest.raises(DataError, match=r"night.a\.txt: has no image.*skip_unmatched"):
        read(tmp_path / given)
    read(tmp_path / given, report=report, skip_unmatched=True)
    assert report.counts == {"label files with no image, left out": 1}


@pytest.mark.parametrize(
    "points", [".45 .25 2 .55 .25 2", "0 0 0 .55 .25 1 .5 .3 1", "-1 -1 -1 -1"]
)
def test_keypoints_are_known_by_their_marks(tmp_path, points):
    assert read_rows(tmp_path, f"0 .5 .25 .2 .1 {points}") == [[0, 80, 20, 120, 30]]


@pytest.mark.parametrize(
    ("row", "box"),
    [
        (".5 .25 .2 .1 .45 .22 .55 .22 .45 .28 .55 .28", [80, 20, 120, 30]),
        (".5 .25 .2 .1 .45 .25 1 0 0 0", [80, 20, 120, 30]),
        (".5 .5 .6 .8 .4 .4 .6 .4 .5 .55 .42 .7 .58 .7", [40, 10, 160, 90]),
    ],
)
def test_rows_that_may_be_keypoints_or_polygons_are_refused(tmp_path, row, box):
    with pytest.raises(DataError, match=r"line 1: the row may be a polygon.*keypoints=True"):
        read_rows(tmp_path, f"0 {row}")
    assert read_rows(tmp_path, f"0 {row}", keypoints=True) == [[0, *box]]
    assert read_rows(tmp_path, f"0 {row}", masks=True) != [[0, *box]]


def test_the_settings_decide_what_a_long_row_is(tmp_path):
    row, report = "0 .5 .25 .2 .1 .45 .22 .55 .28", Report()
    save_text(tmp_path / "data.yaml", "names: [a]\ntask: segment")
    assert (read_rows(tmp_path, row, report), report.counts) == ([[0, 40, 10, 110, 28]], {})
    save_text(tmp_path / "data.yaml", "names: [a]\nkpt_shape: [17, 3]")
    with pytest.raises(DataError, match=r"found 4 numbers after the box, where kpt_shape is"):
        read_rows(tmp_path, row)
    (tmp_path / "data.yaml").unlink()
    with pytest.raises(DataError, match=r"found 7 numbers.*kpt_shape"):
        read_rows(tmp_path, "0 .5 .25 .2 .1 .45 .22 0.93")


@pytest.mark.parametrize("corners", [3, 4, 5, 8, 20])
def test_polygons_are_not_taken_for_keypoints(tmp_path, corners):
    rng, report = np.random.default_rng(corners), Report()
    turns = np.sort(rng.uniform(0, 2 * np.pi, (50, corners))) + rng.uniform(0, 7, (50, 1))
    spokes = rng.uniform(0.5, 1, turns.shape) * rng.uniform(0.02, 0.2, (50, 1)) * np.exp(1j * turns)
    polygons = (spokes + rng.uniform(0.2, 0.8, (50, 2)).view(complex)).view(float)
    rows = read_rows(tmp_path, "\n".join("0 " + " ".join(map(str, p)) for p in polygons), report)
    points = polygons.reshape(50, -1, 2) * [200, 100]
    expected = np.hstack([points.min(axis=1), points.max(axis=1)])
    np.testing.assert_allclose(np.array(rows)[:, 1:], expected, atol=1e-2)
    assert not report.counts


@pytest.mark.parametrize(("names", "label"), [("dog\ncat", 1), ("cat", 0), ("ox\ncat", 2)])
def test_splits_with_their_own_lists_are_matched_by_name(tmp_path, names, label):
    for split, text in (("train", "cat\ndog"), ("val", names)):
        save_text(save_image(tmp_path / split / "a.png").with_suffix(".txt"), "0 .5 .5 .2 .2")
        save_text(tmp_path / split / "classes.txt", text)
    train, val, both = (read(tmp_path, split) for split in ("train", "val", None))
    assert train.classes == val.classes == both.classes and train.classes[:2] == ("cat", "dog")
    assert (val.labels.values.tolist(), both.labels.values.tolist()) == ([label], [0, label])


@pytest.mark.parametrize("slash", ["/", "\\"])
def test_a_listed_image_of_another_split_is_no_stand_in(tmp_path, slash):
    write_yolo(tmp_path, yaml=False)
    rows = "D:/set/train/images/a.png\nD:/set/val/images/b.png"
    save_text(tmp_path / "val.txt", rows.replace("/", slash))
    with pytest.raises(DataError, match="line 2: there is no image"):
        read(tmp_path, "val")
