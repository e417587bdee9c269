"""Crops, image files, or a frame's boxes, resized and normalised straight into a batch."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image

from gluon_reid.backend import readable_view, to_numpy
from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import expand
from gluon_reid.datasets.writer import write_images
from gluon_reid.images import ImageFiles, bulk, read_image
from gluon_reid.images.sources import LazyImage
from gluon_reid.transforms import Compose, Normalize, Resize
from gluon_reid.transforms.engine.groups import Columns, Group
from gluon_reid.transforms.engine.pixels import ArrayImages, Images, as_patches


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def rgb_pixels(image: Any, where: str) -> np.ndarray:
    """The pixels of a file, a Pillow image or any framework's array, checked to be RGB uint8."""
    if is_path(image):
        return read_image(image)
    if isinstance(image, LazyImage):
        return image.read()
    if isinstance(image, Image.Image):
        return np.asarray(image.convert("RGB"))
    pixels = readable_view(image) if hasattr(image, "shape") else None
    if pixels is None or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        found = (
            type(image).__name__ if pixels is None else f"{pixels.dtype} of shape {pixels.shape}"
        )
        raise DataError(
            f"{where}: expected a path, or RGB uint8 of shape (height, width, 3), found {found}; "
            "give an image that has pixels and is not yet normalised"
        )
    return pixels


def listed(images: Any) -> Sequence[Any]:
    """Several images as a sequence. A lone one is refused: it would be taken for its rows."""
    if is_path(images) or len(getattr(images, "shape", ())) == 3 or not np.iterable(images):
        raise DataError(
            f"images: expected a list of images or paths, found one {type(images).__name__}; "
            "write [image] for one crop, or pass boxes= for a frame"
        )
    return images if isinstance(images, list | tuple) else list(images)


def parts_of(images: Sequence[Any], first: int = 0) -> Iterator[Images]:
    """Runs of arrays and of files, in order. `first` is the number of the first, for messages."""
    for are_paths, run in groupby(enumerate(images, first), lambda pair: is_path(pair[1])):
        if are_paths:
            files = ImageFiles(Strings([str(expand(path)) for _, path in run]))
            yield from bulk.chunks(files, np.arange(len(files)))
        else:
            yield ArrayImages([rgb_pixels(image, f"image {number}") for number, image in run])


def windows_of(boxes: Any, height: int, width: int) -> np.ndarray:
    """Corner boxes, clipped to the frame and rounded to whole pixels, of which each keeps one."""
    try:
        given = np.asarray(to_numpy(boxes), np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"boxes: expected rows of four numbers ({error})") from None
    if given.shape[:1] == (0,):
        return np.empty((0, 4), np.int64)
    if given.shape[1:] != (4,):
        raise DataError(
            f"boxes: expected shape (N, 4), as x1, y1, x2, y2 in pixels, found {given.shape}; "
            "write [box] for one box, or boxes[:, :4] if scores follow"
        )
    limits = np.array([width, height] * 2)
    clipped = np.minimum(np.maximum(given, 0), limits)
    sound = (clipped[:, 2:] > clipped[:, :2]).all(axis=1) & np.isfinite(given).all(axis=1)
    if not sound.all():
        index = int(sound.argmin())
        raise DataError(
            f"box {index}: ({', '.join(f'{value:g}' for value in given[index])}) has no area in a "
            f"frame {width} wide and {height} high; give x1, y1, x2, y2 in pixels, and leave out "
            "boxes that are empty or outside"
        )
    if given.max() <= 1 and (clipped % 1).any():
        raise DataError(
            "boxes: expected pixels, but no number is above 1; multiply shares of the frame by "
            f"({width}, {height}, {width}, {height})"
        )
    windows = np.rint(clipped).astype(np.int64)
    windows[:, :2] = np.minimum(windows[:, :2], limits[:2] - 1)
    windows[:, 2:] = np.maximum(windows[:, 2:], windows[:, :2] + 1)
    return windows


def crops_of(frame: np.ndarray, windows: np.ndarray) -> Images:
    """Read in place, or from copies of the windows alone if the frame is a view, as of BGR."""
    if frame.flags.c_contiguous:
        return _InFrame(frame, windows)
    return ArrayImages([frame[y1:y2, x1:x2] for x1, y1, x2, y2 in windows.tolist()])


class _InFrame:
    def __init__(self, frame: np.ndarray, windows: np.ndarray) -> None:
        self.sizes = np.ascontiguousarray((windows[:, 2:] - windows[:, :2])[:, ::-1])
        stride = 3 * frame.shape[1]
        spans = np.zeros((len(windows), 7), np.int64)
        spans[:, bulk.START] = stride * windows[:, 1] + 3 * windows[:, 0]
        spans[:, bulk.STRIDE], spans[:, bulk.REDUCTION] = stride, 1
        spans[:, bulk.HEIGHT : bulk.WIDTH + 1] = self.sizes
        self._patches = as_patches(slice(0, len(spans)), frame.reshape(-1), spans)

    def patches(self, needs: np.ndarray) -> Iterator[bulk.Patches]:
        yield self._patches


def fill(batch: np.ndarray, parts: Iterator[Images], normalize: Normalize) -> None:
    """Write the images into float32 NCHW `batch`, as `Resize` and then `normalize` would."""
    chain, done = _resizing(*batch.shape[2:], normalize), 0
    for part in parts:
        rows = np.arange(done, done := done + len(part.sizes))
        # Neither step draws anything or looks at the samples, so the rows stand in for both.
        write_images(batch, rows, chain.run(Group(Columns(tuple, rows), part), rows))


@lru_cache(16)
def _resizing(height: int, width: int, normalize: Normalize) -> Compose:
    return Compose(Resize(height=height, width=width), normalize)
