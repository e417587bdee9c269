"""Small datasets of each kind, and comparisons of samples and batches."""

import io

import numpy as np
from PIL import Image

from gluon_reid.backend import map_arrays, to_numpy
from gluon_reid.core.columns import Strings
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.formats.text.dataset import TextDataset
from gluon_reid.images import ImageFiles
from tests.helpers import ragged


def pixels(seed, height=8, width=6):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encode(image, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind)
    return buffer.getvalue()


def image_files(folder, sizes, kind="JPEG"):
    folder.mkdir(exist_ok=True)
    names = [f"{index}é.{kind.lower()}" for index in range(len(sizes))]
    for index, (name, size) in enumerate(zip(names, sizes, strict=True)):
        (folder / name).write_bytes(encode(pixels(index, *size), kind))
    return ImageFiles(Strings(names, f"{folder}/"))


def reid_set(folder, transform=None, split="train", kind="JPEG"):
    images = image_files(folder, [(8 + index % 3, 6) for index in range(8)], kind)
    pids, cameras = [70, 70, 5, 5, 16777217, 16777217, 9, 9], [1, 2] * 4
    return ReidDataset(images, pids, cameras, split=split, transform=transform)


def detection_set(folder, transform=None, kind="JPEG"):
    sizes = [(10, 20), (16, 8), (12, 12)]
    return DetectionDataset(
        image_files(folder, sizes, kind),
        ragged([[[1, 2, 10.5, 8], [0, 0, 20, 10]], [], [[3, 3, 6, 9]]], "float32", (4,)),
        ragged([[1, 0], [], [2]], "int64"),
        ragged([[False, True], [], [False]], bool),
        sizes,
        ["cat", "dog", "naïve"],
        transform,
    )


def text_set(folder, transform=None, kind="JPEG"):
    images = image_files(folder, [(8, 10), (8, 24), (8, 16)], kind)
    return TextDataset(images, Strings(["007", "é é", "NA"]), " 07ANé", transform)


TYPED_SETS = {"reid": reid_set, "detection": detection_set, "text": text_set}


def assert_same(found, expected):
    """The same containers, dtypes and values."""
    if isinstance(expected, dict | tuple | list):
        assert type(found) is type(expected)
        if isinstance(expected, dict):
            assert found.keys() == expected.keys()
            found, expected = [found[key] for key in expected], expected.values()
        for left, right in zip(found, expected, strict=True):
            assert_same(left, right)
    elif isinstance(expected, str | bytes):
        assert found == expected
    else:
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_array_equal(found, expected)


def every(dataset):
    return [dataset[index] for index in range(len(dataset))]


def batches(loader):
    return [map_arrays(lambda array: to_numpy(array).copy(), batch) for batch in loader]
