"""Labels and splits that lie beside the images are read or refused, and other files are ignored."""

import json
import re
import tarfile

import pytest

import gluon_reid as gr
from gluon_reid.cli.main import main
from gluon_reid.retrieval.image_sources import open_images
from tests.opening.test_downloads import labels, write

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")

PETS = "cat/1 cat/2 dog/3 dog/4"
IN_IMAGES = " ".join(f"images/{name}" for name in PETS.split())
LABELME = json.dumps({"shapes": [{"label": "cat", "points": [[1, 1]]}], "imagePath": "1.png"})
CVAT = '<annotations><image id="0" name="1.png"><box label="cat" xtl="1"/></image></annotations>'
TAKEOUT = json.dumps({"title": "1.png", "description": "class trip", "people": [{"name": "Ana"}]})
XMP = '<x:xmpmeta><rdf:Description xmp:Label="Red"><mwg-rs:Regions/></rdf:Description></x:xmpmeta>'


def inspects(path, *flags):
    return not main(["inspect", str(path), "--no-sheet", *flags])


@pytest.mark.parametrize(
    ("images", "files"),
    [
        ("1 2", {"1.json": LABELME, "2.json": LABELME}),
        ("monday/1 tuesday/2", {"monday/1.json": LABELME}),
        ("images/1 images/2", {"annotations.xml": CVAT}),
        ("1 2", {"labels.json": '{"1.png": "cat", "2.png": "dog"}'}),
    ],
)
def test_annotations_that_are_not_read_are_refused(tmp_path, images, files):
    write(tmp_path, images, files)
    with pytest.raises(gr.DataError, match=r"\.(json|xml): seems to hold.*--kind images"):
        gr.open_any(tmp_path)
    assert len(gr.open_any(tmp_path, kind="images")["all"]) == len(open_images(tmp_path)) == 2
    assert not inspects(tmp_path)
    assert inspects(tmp_path, "--kind", "images")


def test_masks_among_the_images(tmp_path):
    names = [f"{split}/{n}_jpg.rf.{n}f" for split in ("train", "valid") for n in "ab"]
    images = " ".join(f"{name} {name}_mask" for name in names)
    write(tmp_path, images, {"train/_classes.csv": "Pixel Value, Class\n0, background"})
    with pytest.raises(gr.DataError, match=r"mask_suffix='_mask' \(--mask-suffix=_mask\)"):
        gr.open_any(tmp_path)
    splits = gr.open_any(tmp_path, mask_suffix="_mask")
    assert {name: len(split) for name, split in splits.items()} == {"train": 2, "val": 2}
    assert splits["val"].mask_paths[1] == str(tmp_path / "valid/b_jpg.rf.bf_mask.png")
    assert inspects(tmp_path, "--mask-suffix=_mask")
    assert len(open_images(tmp_path)) == 8


def tar_of(folder, images):
    with tarfile.open(folder / "set.tar", "w") as archive:
        archive.add(write(folder / "set", images), "set")
    return folder / "set.tar"


def test_a_tar_of_class_folders(tmp_path):
    tar = tar_of(tmp_path, PETS)
    with pytest.raises(gr.DataError, match=r"label_column='folder'.*label_kind='none'"):
        gr.open_any(tar)
    assert labels(gr.open_any(tar, label_column="folder")) == {"all": ["cat", "cat", "dog", "dog"]}
    assert len(gr.open_any(tar, label_kind="none")["all"]) == len(open_images(tar)) == 4
    assert inspects(tar, "--label-column", "folder")


def test_the_splits_in_a_tar_are_not_merged(tmp_path):
    with pytest.raises(gr.DataError, match="several splits; unpack it"):
        gr.open_any(tar_of(tmp_path, "train/cat/1 test/dog/2"), label_column="folder")


def test_a_table_that_groups_the_images_otherwise_than_their_folders(tmp_path):
    rows = "lesion_id,image_id,dx,age\nh1,i1,nv,5\nh2,i2,mel,6\nh3,i3,nv,7\nh3,i4,mel,8"
    write(tmp_path, "part_1/i1 part_1/i2 part_2/i3 part_2/i4", {"HAM_metadata.csv": rows})
    for opener in (gr.ClassFolders, lambda path: gr.open_any(path, kind="classes")):
        with pytest.raises(gr.DataError, match=r"--columns label=2.*--table none"):
            opener(tmp_path)
    for opener in (gr.open_any, gr.open_reid):
        with pytest.raises(gr.DataError):
            opener(tmp_path)
    assert list(labels(gr.open_any(tmp_path, columns={"label": 2})).values()) == [["nv", "mel"] * 2]
    assert gr.open_any(tmp_path, table="none")["all"].classes == ("part_1", "part_2")
    assert inspects(tmp_path, "--columns", "label=2")
    assert inspects(tmp_path, "--table", "none")


@pytest.mark.parametrize(
    ("images", "files"),
    [
        (
            IN_IMAGES,
            {
                "meta/train.txt": "cat/1\ndog/3\ndog/4\n",
                "meta/test.txt": "cat/2\n",
                "meta/test.json": '{"cat": ["cat/2"]}',
                "meta/classes.txt": "cat\ndog",
            },
        ),
        (
            IN_IMAGES,
            {
                "images.txt": "1 cat/1.png\n2 cat/2.png\n3 dog/3.png\n4 dog/4.png",
                "train_test_split.txt": "1 1\n2 0\n3 1\n4 1",
                "image_class_labels.txt": "1 1\n2 1\n3 2\n4 2",
                "parts/parts.txt": "1 back",
                "attributes/certainties.txt": "1 not visible",
            },
        ),
        (PETS, {"TrainImages.txt": "cat\\1.png\r\ndog\\3.png\r\n4.png", "TestImages.txt": "2.png"}),
        (PETS, {"train.txt": "cat/1.png 0\ndog/3.png 1\ndog/4.png 1", "test.txt": "cat/2.png 0"}),
        (PETS, {"t.csv": "file,use\n1.png,train\n2.png,test\n3.png,train\n4.png,train"}),
    ],
)
def test_lists_divide_folders_of_classes(tmp_path, images, files):
    write(tmp_path / "set", images, files)
    for path in (tmp_path, tmp_path / "set"):
        splits = gr.open_any(path, kind="classes")
        assert labels(splits) == {"train": ["cat", "dog", "dog"], "test": ["cat"]}
        assert splits["test"].classes == ("cat", "dog")
    assert re.search(r"cat.2\.png$", gr.ClassFolders(path, "test").paths[0])
    assert list(gr.open_any(path, table="none")) == ["all"]
    assert inspects(path, "--kind", "classes")
    with pytest.raises(gr.DataError, match="--kind classes"):
        gr.open_any(path)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"lists/train_list.mat": "MATLAB"}, "unknown form"),
        ({"train.json": '["cat/1.png"]'}, "unknown form"),
        ({"splits.txt": "1 0\n2 1"}, "unknown form"),
        ({"labels/train1.txt": "cat/1.png", "labels/train2.txt": "cat/2.png"}, "more than one way"),
        ({"train.txt": "cat/1.png", "test.txt": "cat/1.png"}, "more than one way"),
        ({"test.txt": "cat/1.png"}, "in no split's list"),
    ],
)
def test_splits_that_are_not_certain_are_refused(tmp_path, files, problem):
    with pytest.raises(gr.DataError, match=f"{problem}.*--table none"):
        gr.ClassFolders(write(tmp_path, IN_IMAGES, files))
    assert gr.ClassFolders(tmp_path, table="none").labels.tolist() == [0, 0, 1, 1]


ORDINARY = {
    "README.txt": "Labels and classes are the folders, as in cat/1.png",
    "LICENSE": "CC0",
    "Thumbs.db": "",
    "test.txt": "hello",
    "MD5SUMS": "d41d8cd98f00b204e9800998ecf8427e  1.png",
    "md5sums.txt": "d41d8cd98f00b204e9800998ecf8427e  1.png",
    "credits.csv": "file,by\n1.png,Ana\n2.png,Ana",
    "checksums.json": '{"1.png": "d41d8cd98f00b204e9800998ecf8427e"}',
    "metadata.json": '{"title": "Class trip"}',
}
SIDECARS = {"1.png.json": TAKEOUT, "2.json": TAKEOUT, "1.xmp": XMP, "2.xml": XMP, "2.aae": "<a/>"}


def test_ordinary_files_do_not_stop_a_folder_of_photos(tmp_path):
    write(tmp_path, "1 1-edited 2 2-edited", ORDINARY | SIDECARS)
    assert len(gr.open_any(tmp_path)["all"]) == 4


@pytest.mark.parametrize(
    "table",
    [
        {},
        {"sums.txt": "\n".join(f"{c * 32}  {n}.png" for c, n in zip("abab", "1234", strict=True))},
        {"photos.csv": "file,author,width\n1.png,A,8\n2.png,B,9\n3.png,A,8\n4.png,B,9"},
        {"t.csv": "file,animal,sex\n1.png,c,f\n2.png,c,m\n3.png,d,f\n4.png,d,m"},
    ],
)
def test_ordinary_files_do_not_stop_folders_of_classes(tmp_path, table):
    write(tmp_path, PETS, ORDINARY | table | {f"cat/{n}": text for n, text in SIDECARS.items()})
    assert gr.ClassFolders(tmp_path).labels.tolist() == [0, 0, 1, 1]
    if not table:
        assert inspects(tmp_path)
        (tmp_path / "test.txt").unlink()  # Re-ID lists name identities, so its name is a doubt.
        assert gr.open_reid(tmp_path, test_fraction=0).num_classes == 2
