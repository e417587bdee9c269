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


def test_images_without_a_class_are_told(pets):
    for name in ("train/stray.png", "test/1.png"):
        write_image(pets / name)
    with pytest.warns(gr.DataWarning, match="outside the classes' folders, left out: 2"):
        assert len(gr.ClassFolders(pets)) == 4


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


def test_a_class_in_two_spellings_is_told(tmp_path):
    with pytest.warns(gr.DataWarning, match="almost alike.*'Cat' and 'cat'"):
        gr.ClassFolders(tree(tmp_path, "train/cat", "val/Cat"), "val")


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
    with pytest.raises(gr.DataError, match=r"no split 'test'; choose from .*'train'"):
        gr.ClassFolders(pets, "test")
    with pytest.raises(gr.DataError, match="a folder of images for each class"):
        gr.ClassFolders(pets / "train/cat")
