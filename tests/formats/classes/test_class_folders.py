import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid.backend import to_numpy
from gluon_reid.cli.main import main
from gluon_reid.datasets.batches import fused_fetch
from tests.formats.reid.sets import write_image

pytestmark = pytest.mark.filterwarnings("error::gluon_reid.DataWarning")


@pytest.fixture
def pets(tmp_path):
    names = ["train/cat/1", "train/dog/old/1", "train/z\xe9bu/1", "Valid/ze\u0301bu/1"]
    for shade, name in enumerate(names):
        write_image(tmp_path / f"{name}.png", shade, size=(8, 6))
    return tmp_path


def test_all_splits_number_their_classes_alike(pets):
    splits = gr.open_any(pets)
    assert {split.classes for split in splits.values()} == {("cat", "dog", "z\xe9bu")}
    assert {name: split.labels.tolist() for name, split in splits.items()} == {
        "train": [0, 1, 2],
        "Valid": [2],
    }
    assert gr.ClassFolders(pets, "val").paths == splits["Valid"].paths
    assert len(gr.ClassFolders(pets)) == 4


def test_a_batch_holds_the_samples(pets):
    train = gr.ClassFolders(pets, "train", gr.transforms.reid_test(height=8, width=4))
    (batch,) = gr.DataLoader(train, batch_size=3)
    assert to_numpy(batch.label).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(to_numpy(batch.image), [sample.image for sample in train])


def test_images_without_a_class_are_refused(pets):
    for name in ("train/stray.png", "test/1.png"):
        write_image(pets / name)
    with pytest.raises(gr.DataError, match=r"stray\.png: has no class.*skip_unmatched=True"):
        gr.ClassFolders(pets, "train")
    (pets / "train/stray.png").unlink()
    with pytest.raises(gr.DataError, match=r"test.1\.png: has no class"):
        gr.ClassFolders(pets)
    assert len(gr.ClassFolders(pets, skip_unmatched=True)) == 4
    assert gr.open_any(pets)["test"][0].shape[2] == 3  # without a label


def tree(root, *folders):
    for shade, folder in enumerate(folders):
        write_image(root / folder / "1.png", shade, size=(8, 6))
    return root


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("archive/pets/train", "archive/pets/test"),
        ("train/train", "test/test"),
        ("train/images", "test/images"),
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
def test_layouts_as_they_are_downloaded(tmp_path, train, test):
    tree(tmp_path, f"{train}/cat", f"{train}/dog", f"{test}/dog")
    found = gr.ClassFolders(tmp_path, "test")
    assert (found.classes, found.labels.tolist()) == (("cat", "dog"), [1])
    assert gr.ClassFolders(tmp_path).labels.tolist() == [1, 0, 1]
    assert [split.classes for split in gr.open_any(tmp_path).values()] == [("cat", "dog")] * 2


def test_a_splits_own_folder_has_the_labels_of_the_set(pets):
    assert gr.ClassFolders(pets / "Valid").labels.tolist() == [2]


def test_without_splits(tmp_path):
    found = gr.ClassFolders(tree(tmp_path, "zip/bus", "zip/train", "zip/Car/old"))
    assert (found.classes, found.labels.tolist()) == (("Car", "bus", "train"), [0, 1, 2])


def test_an_unlabelled_split_adds_no_class(tmp_path):
    tree(tmp_path, "train/n01/images", "train/n02/images", "val/images", "test")
    assert gr.ClassFolders(tmp_path, "train").classes == ("n01", "n02")
    for split in ("val", "test"):
        with pytest.raises(gr.DataError, match=f"{split}: expected a folder for each class"):
            gr.ClassFolders(tmp_path, split)


def test_splits_are_not_taken_for_classes(tmp_path):
    with pytest.raises(gr.DataError, match="for each class inside test and train"):
        gr.ClassFolders(tree(tmp_path, "train", "test"))


def test_a_class_in_two_spellings_is_refused(tmp_path):
    with pytest.raises(gr.DataError, match=r"'Cat' and 'cat' are spelled almost alike"):
        gr.ClassFolders(tree(tmp_path, "train/cat", "val/Cat"), "val")
    assert gr.ClassFolders(tmp_path, "val", exact_names=True).classes == ("Cat", "cat")


@pytest.mark.posix
def test_a_link_may_not_put_an_image_in_two_classes(tmp_path):
    (tree(tmp_path, "cat", "dog") / "dog/2.png").symlink_to(tmp_path / "cat/1.png")
    with pytest.raises(gr.DataError, match="in two classes"):
        gr.ClassFolders(tmp_path)


def named(dataset):
    return [dataset.classes[label] for label in dataset.labels]


TABLES = {
    "hugging face": {
        "train/metadata.csv": "file_name,label\na.png,dog\nb.png,cat",
        "val/metadata.jsonl": '{"file_name": "c.png", "label": "dog"}',
    },
    "one for each split": {"train.csv": "id,breed\na,dog\nb,cat", "val.txt": "c.png dog"},
    "a column of splits": {
        "t.csv": "set;class;file\ntrain;dog;a.png\nTrain.;cat;b.png\nValid;dog;c.png"
    },
}


@pytest.mark.parametrize("layout", TABLES)
def test_tables_give_all_splits_the_same_classes(tmp_path, layout):
    for name in ("train/a.png", "train/b.png", "val/c.png"):
        write_image(tmp_path / name)
    for name, text in TABLES[layout].items():
        (tmp_path / name).write_text(text)
    splits = gr.open_any(tmp_path, kind="classes")
    assert {name: split.labels.tolist() for name, split in splits.items()} == {
        "train": [1, 0],
        "val": [1],
    }
    assert named(gr.ClassFolders(tmp_path, "validation")) == ["dog"]
    if layout == "hugging face":
        assert gr.ClassFolders(tmp_path / "val").labels.tolist() == [1]
    if "val.txt" in TABLES[layout]:
        assert gr.ClassFolders(tmp_path, table="val.txt").labels.tolist() == [1]


def test_a_plain_table_of_files_and_classes(tmp_path):
    table = tree(tmp_path, "part1/a", "part2/b", "part2/c") / "labels.csv"
    table.write_text("file,age,breed\na/1.png,3,10.0\nb/1.png,4,9.0\nc/1.png,5,10.0")
    with pytest.raises(gr.DataError, match=r"1 \('age'\), 2 \('breed'\).*--columns label=2"):
        gr.ClassFolders(table)
    (found,) = gr.open_any(tmp_path, columns={"label": "breed"}).values()
    assert (found.classes, found.labels.tolist()) == (("9", "10"), [1, 0, 1])
    table.write_text("file,label\na/1.png,x\nb/1.png,y\nc/1.png,#REF!")
    with pytest.raises(gr.DataError, match=r"line 4: .*spreadsheet"):
        gr.ClassFolders(table)
    table.write_text("file,label\na/1.png,x\nb/1.png,y\nc/1.png,x")
    assert gr.ClassFolders(table, classes=["y", "z", "x"]).labels.tolist() == [2, 0, 2]
    assert named(gr.ClassFolders(tmp_path)) == ["x", "y", "x"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "file,class,xmin,ymin,xmax,ymax\na/1.png,cat,0,0,4,4", "boxes.*columns="),
        ("t.jsonl", '{"file_name": "a/1.png", "label": ["cat", "dog"]}', "found JSON"),
        ("t.csv", "file,class,split\na/1.png,cat,train\na/1.png,cat,val", "another split"),
    ],
)
def test_a_table_of_classes_has_one_for_each_image(tmp_path, name, text, message):
    (tree(tmp_path, "a") / name).write_text(text)
    with pytest.raises(gr.DataError, match=message):
        gr.ClassFolders(tmp_path / name)


def test_a_split_is_never_numbered_without_the_training_classes(tmp_path):
    (tree(tmp_path, "a", "b") / "train.csv").write_text("file,class\na/1.png,caf\xe9", "cp1252")
    (tmp_path / "val.csv").write_text("file,class\nb/1.png,tea")
    with pytest.raises(gr.DataError, match=r"train\.csv.*encoding="):
        gr.ClassFolders(tmp_path / "val.csv")
    assert gr.ClassFolders(tmp_path / "val.csv", encoding="cp1252").labels.tolist() == [1]


def test_a_test_table_without_the_column_of_labels_has_none(tmp_path):
    (tree(tmp_path, "train", "test") / "train.csv").write_text("file,site,label\ntrain/1.png,x,cat")
    (tmp_path / "test.csv").write_text("file,site\ntest/1.png,y")
    splits = gr.open_any(tmp_path, kind="classes")
    assert (splits["train"].classes, type(splits["test"])) == (("cat",), gr.ImageFolder)
    assert gr.ClassFolders(tmp_path / "train.csv").classes == ("cat",)
    assert list(gr.open_any(tmp_path, kind="text")) == ["train"]


def test_one_table_is_split_as_its_images_folders_are(tmp_path):
    table = tree(tmp_path, "train", "test") / "metadata.csv"
    table.write_text("file_name,set,class\ntrain/1.png,1,cat\ntest/1.png,2,dog")
    splits = gr.open_any(tmp_path, columns={"label": "class"})
    assert {name: named(each) for name, each in splits.items()} == {
        "train": ["cat"],
        "test": ["dog"],
    }


def test_tiny_imagenet(tmp_path):
    tree(tmp_path, "train/n07/images", "train/n09/images", "val/images", "test/images")
    (tmp_path / "train/n07/n07_boxes.txt").write_text("1.png\t0\t0\t5\t5\n")
    (tmp_path / "val/val_annotations.txt").write_text("1.png\tn09\t0\t2\t5\t5\n")
    splits = gr.open_any(tmp_path)
    assert (named(splits["train"]), named(splits["val"])) == (["n07", "n09"], ["n09"])
    assert not hasattr(splits["test"], "labels")


def test_packs_keep_classes_and_the_fast_path(pets, tmp_path_factory):
    chain = gr.transforms.reid_test(height=8, width=4)
    packs = tmp_path_factory.mktemp("packs")
    assert main(["pack", str(pets), str(packs), "--workers", "0"]) == 0
    assert gr.inspect_path(packs).total["classes"] == {"cat": 1, "dog": 1, "z\xe9bu": 2}
    source = gr.ClassFolders(pets, "train", chain)
    for dataset in (source, gr.PackedDataset(packs / "train.arrow", chain)):
        batch = fused_fetch(dataset, dataset.batchify().to("numpy"))([2, 0])
        assert (batch.label.dtype, batch.label.tolist()) == (np.int64, [2, 0])
        np.testing.assert_array_equal(batch.image, [source[2].image, source[0].image])


def test_refusals_name_the_remedy(pets):
    with pytest.raises(gr.DataError, match=r"no split 'test'; choose from .*train"):
        gr.ClassFolders(pets, "test")
    with pytest.raises(gr.DataError, match="a folder of images for each class"):
        gr.ClassFolders(pets / "train/cat")


def test_a_val_folder_without_classes_is_not_passed_over(tmp_path):
    tree(tmp_path, "train/cat", "train/dog", "val")
    assert type(gr.open_any(tmp_path, kind="classes")["val"]) is gr.ImageFolder
    with pytest.raises(gr.DataError, match=r"val.1\.png: has no class"):
        gr.ClassFolders(tmp_path)
