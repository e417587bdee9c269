"""Sets as Kaggle, Hugging Face, Roboflow, Label Studio and CVAT lay them out."""

import re
import tarfile

import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from tests.formats.detection.sets import save_image, save_text

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


def write(root, images, tables=None):
    for name in images.split():
        save_image(root / f"{name.replace('+', ' ')}.png", (6, 8))
    for name, text in (tables or {}).items():
        save_text(root / name, text)
    return root


def labels(splits):
    """Each split's classes, texts or identities, image by image."""

    def of(split):
        if hasattr(split, "pids"):
            return [split.identity_names[pid] for pid in split.pids]
        if hasattr(split, "labels"):
            return [split.classes[label] for label in split.labels]
        return list(getattr(split, "texts", []))

    return {name: of(split) for name, split in splits.items()}


@pytest.mark.parametrize(
    ("images", "tables"),
    [
        ("train/1 train/2 test/1", {"trainLabels.csv": "id,label\n1,cat\n2,dog"}),
        ("train/a train/b", {"train.csv": "id_code,diagnosis\na,cat\nb,dog"}),
        ("train/a train/b", {"train.csv": "patient,image_id,label\nx,a,cat\ny,b,dog"}),
        ("train/a train/b", {"train/_classes.csv": "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1"}),
        ("train/a train/b", {"train.txt": "row class path\n1 cat train/a.png\n2 dog train/b.png"}),
        (
            "train/a train/b test/c",
            {
                "train.csv": "file,label\na.png,cat\nb.png,dog",
                "test.csv": "file\nc.png",
                "sample_submission.csv": "file,label\nc.png,fox",
            },
        ),
        (
            "train/a+1 train/b",
            {
                "export.csv": "image,choice\n/data/local-files/?d=train/a%201.png,cat\n"
                "https://example.org/train/b.png?key=7,dog"
            },
        ),
    ],
)
def test_a_table_of_classes(tmp_path, images, tables):
    splits = gr.open_any(write(tmp_path, images, tables), kind="classes")
    assert labels(splits)["train"] == ["cat", "dog"]
    assert splits["train"].classes == ("cat", "dog")


def test_several_classes_in_a_row_are_not_one_hot(tmp_path):
    write(tmp_path, "a b", {"t.csv": "file,cat,dog\na.png,1,1\nb.png,0,1"})
    with pytest.raises(gr.DataError, match="which column holds the label"):
        gr.ClassFolders(tmp_path)


def test_the_column_that_is_offered_holds_labels(tmp_path):
    write(tmp_path, "a b", {"t.csv": "id,by,choice,image\n7,me,cat,a.png\n9,me,dog,b.png"})
    with pytest.raises(gr.DataError, match="--columns label=2"):
        gr.ClassFolders(tmp_path)


def test_the_column_that_is_offered_may_be_withheld_from_the_test_table(tmp_path):
    tables = {
        "train.csv": "image,title,group\na.png,x,7\nb.png,y,7\nc.png,z,8",
        "test.csv": "image,title\nd.png,w",
    }
    with pytest.raises(gr.DataError, match=r"train\.csv.*--columns label=2"):
        gr.ClassFolders(write(tmp_path, "a b c d", tables))
    assert gr.ClassFolders(tmp_path, columns={"label": 2}).classes == ("7", "8")


def test_numbered_splits_are_no_classes(tmp_path):
    with pytest.raises(gr.DataError, match="a folder for each class inside test1 and train"):
        gr.ClassFolders(write(tmp_path, "train/cat.1 test1/1"))


def test_a_table_from_a_server_is_shown_where_its_images_are(tmp_path):
    write(tmp_path, "images/a", {"t.csv": "image,class\n/data/upload/1/a.png,cat"})
    with pytest.raises(gr.DataError, match=r"means .*images.a\.png, move the table there"):
        gr.open_any(tmp_path)
    (tmp_path / "t.csv").rename(tmp_path / "images/t.csv")
    assert labels(gr.open_any(tmp_path)) == {"t": ["cat"]}


@pytest.mark.parametrize("heading", ["class", "text", "identity"])
@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.csv": "file_name,{}\ndata/train/1.png,a\ndata/test/2.png,b"},
        {"metadata.csv": "file_name,{},split\n1.png,a,train\n2.png,b,test"},
        {"metadata.csv": "usage,file_name,{}\nTRAIN,1.png,a\nTEST,2.png,b"},
        {
            "data/train/metadata.csv": "file_name,{}\n1.png,a",
            "data/test/metadata.csv": "file_name,{}\n2.png,b",
        },
    ],
)
def test_stated_splits_are_kept_for_every_kind_of_label(tmp_path, tables, heading):
    tables = {name: text.format(heading) for name, text in tables.items()}
    splits = gr.open_any(write(tmp_path, "data/train/1 data/test/2", tables))
    assert labels(splits) == {"train": ["a"], "gallery" if heading == "identity" else "test": ["b"]}


def test_the_splits_of_a_table_of_texts_share_an_alphabet_when_packed(tmp_path):
    write(tmp_path, "set/1 set/2", {"set/t.csv": "file,text,split\n1.png,b,train\n2.png,a,val"})
    assert not main(["pack", str(tmp_path / "set"), str(tmp_path / "packs"), "--workers", "0"])
    splits = gr.open_any(tmp_path / "packs")
    assert labels(splits) == {"train": ["b"], "val": ["a"]}
    assert splits["train"].alphabet == splits["val"].alphabet == "ab"


def test_a_competition_of_identities(tmp_path):
    tables = {
        "train.csv": "image,species,individual_id\n1.png,beluga,x\n2.png,beluga,y",
        "test.csv": "image,species\n3.png,beluga",
        "sample_submission.csv": "image,predictions\n3.png,x y",
    }
    write(tmp_path, "train_images/1 train_images/2 test_images/3", tables)
    assert labels(gr.open_any(tmp_path, test_fraction=0)) == {"train": ["x", "y"]}


def test_a_split_after_a_blank_is_no_part_of_the_identity(tmp_path):
    text = "3\nimage_name item_id status\n1.png  a train\n2.png  b query\n3.png  b gallery"
    splits = gr.open_any(write(tmp_path, "1 2 3", {"list.txt": text}) / "list.txt", kind="reid")
    assert labels(splits) == {"train": ["a"], "query": ["b"], "gallery": ["b"]}


def test_icdar_escapes_its_quotes(tmp_path):
    write(tmp_path, "1 2", {"gt.txt": '1.png, "a, b"\n2.png, "5\\" disk"'})
    assert gr.TextImages(tmp_path, "gt.txt").texts == ["a, b", '5" disk']


@pytest.mark.parametrize(
    ("images", "tables", "kinds"),
    [
        ("images/cat/1 images/dog/2", {"meta/classes.txt": "cat\ndog"}, "reid classes"),
        ("photos/cat/1 photos/dog/2", {"docs/notes.md": ""}, "reid classes"),
        ("1 2", {"t.csv": "file,species,camera\n1.png,cat,1\n2.png,dog,2"}, "reid text classes"),
        ("train/1_1 query/2_1 gallery/2_2", {}, "reid images"),
        ("1 2", {"t.csv": "subject,class,img\np1,cat,1.png\np2,dog,2.png"}, "reid text classes"),
    ],
)
def test_identities_are_never_assumed_or_overlooked(tmp_path, images, tables, kinds):
    with pytest.raises(gr.DataError) as caught:
        gr.open_any(write(tmp_path, images, tables))
    assert re.findall(r"--kind (\w+)", str(caught.value)) == kinds.split()
    if "classes" in kinds:
        columns = {"label": 1} if "t.csv" in tables else None
        assert gr.ClassFolders(tmp_path, columns=columns).classes == ("cat", "dog")


def test_the_pattern_that_is_offered_starts_below_an_archives_folder(tmp_path):
    write(tmp_path, "grid/probe/7_1 grid/gallery/7_2")
    with pytest.raises(gr.DataError) as caught:
        gr.open_reid(tmp_path)
    flag = re.search(r"--pattern '(.*?)'", str(caught.value))[1]
    pattern = dict(pair.split("=") for pair in flag.split(","))
    assert labels(gr.open_any(tmp_path, pattern=pattern)) == {"query": ["7"], "gallery": ["7"]}


def test_cvats_masks(tmp_path):
    write(tmp_path, "JPEGImages/a SegmentationClass/a SegmentationObject/a")
    assert len(gr.open_any(tmp_path)["all"]) == 1


def test_a_pattern_of_shards_is_a_path_for_commands_too(tmp_path):
    for name in "abc":
        with tarfile.open(tmp_path / f"{name}.tar", "w") as archive:
            archive.add(write(tmp_path, "0") / "0.png", "0.png")
    assert len(gr.open_any(tmp_path / "{a,b}.tar")["all"]) == 2
    assert not main(["inspect", str(tmp_path / "{a,b}.tar"), "--no-sheet"])


def test_damaged_metadata_does_not_pass_for_bare_images(tmp_path):
    write(tmp_path, "1", {"metadata.jsonl": '[\n{"file_name": "1.png", "text": "a"}\n]'})
    with pytest.raises(gr.DataError, match="--kind text"):
        gr.open_any(tmp_path)
    with pytest.raises(gr.DataError, match="line 1: expected a JSON object"):
        gr.open_any(tmp_path, kind="text")


def test_a_no_break_space_is_a_space_in_a_text_file_too(tmp_path):
    assert gr.TextImages(write(tmp_path, "1", {"1.gt.txt": "a\xa0b"})).texts == ["a b"]
