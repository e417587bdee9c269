import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.backend import to_numpy
from tests.datasets.epochs import epoch, unpadded_images
from tests.formats.reid.sets import write_image
from tests.helpers import both_loaders


@pytest.fixture
def folder(tmp_path):
    write_image(tmp_path / "b.PNG", shade=1, size=(3, 5))
    write_image(tmp_path / "a [1]" / "é.jpg", shade=2, size=(7, 2))
    write_image(tmp_path / "__MACOSX" / "b.png")
    (tmp_path / "notes.txt").write_text("not an image")
    return tmp_path


def test_images_of_any_size_come_in_sorted_order(folder):
    images = gr.ImageFolder(folder)
    assert images.paths == [str(folder / "a [1]/é.jpg"), str(folder / "b.PNG")]
    assert [image.shape for image in images] == [(2, 7, 3), (5, 3, 3)]


def test_a_batch_of_one_is_like_any_other(folder):
    images = gr.ImageFolder(folder)
    one, two = (next(iter(gr.DataLoader(images, batch_size=size))) for size in (1, 2))
    assert type(one) is type(two)
    assert one.images.dtype == two.images.dtype == np.uint8
    assert (two.images.shape, to_numpy(two.sizes).tolist()) == ((2, 5, 7, 3), [[2, 7], [5, 3]])


def test_a_fixed_size_gives_a_plain_array(folder):
    images = gr.ImageFolder(folder, transforms.reid_test(height=8, width=4))
    (batch,) = gr.DataLoader(images, batch_size=2)
    np.testing.assert_array_equal(to_numpy(batch), [images[0], images[1]])


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(gr.DataError, match="found none"):
        gr.ImageFolder(tmp_path)
    with pytest.raises(gr.DataError, match="absent"):
        gr.ImageFolder(tmp_path / "absent")


@pytest.mark.realdata
@both_loaders
@pytest.mark.parametrize("batch_size", [1, 8])
def test_the_images_sample(samples, loader_type, batch_size):
    dataset = gr.ImageFolder(samples / "images")
    batches = epoch(loader_type, dataset, batch_size)
    images = [image for batch in batches for image in unpadded_images(batch)]
    assert len(images) == len(list((samples / "images").glob("*/*.[jp][pn]g")))
    for index, image in enumerate(images):
        assert (image.dtype, image.shape[2]) == (np.uint8, 3)
        assert np.array_equal(image, dataset[index])


def test_no_picture_is_left_out_in_silence(folder):
    (folder / "download").write_bytes((folder / "b.PNG").read_bytes())
    (folder / "b.CR2").touch()  # the camera's raw file of b.PNG
    assert len(gr.ImageFolder(folder)) == 3
    (folder / "c.jxl").touch()
    with pytest.raises(gr.DataError, match=r"c\.jxl: .*skip_unmatched=True"):
        gr.ImageFolder(folder)
    assert len(gr.ImageFolder(folder, skip_unmatched=True)) == 3


@pytest.mark.parametrize(
    ("licences", "suffix", "are_sources"),
    [
        ("abc", "jpg", True),
        ("aaa", "jpg", False),
        ("ab", "jpg", False),
        ("abc", "png", False),
    ],
)
def test_licensed_classes_keep_their_labels(tmp_path, licences, suffix, are_sources):
    for number, licence in enumerate(licences):
        write_image(tmp_path / f"{number}" / f"1.{'png' if number else suffix}")
        (tmp_path / f"{number}" / "LICENSE.txt").write_text(licence)
    if are_sources:
        assert isinstance(gr.open_any(tmp_path)["all"], gr.ImageFolder)
    else:
        with pytest.raises(gr.DataError, match="kind='classes'"):
            gr.open_any(tmp_path)
