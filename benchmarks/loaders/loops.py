"""What the loops that are written by hand, around OpenCV and others, have in common."""

import math
import os
import random
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.loaders import inputs as job

GAIN = [1 / level for level in job.STD_255]
BIAS = [-mean / std for mean, std in zip(job.MEAN, job.STD, strict=True)]
_BLACK = np.float32(BIAS).reshape(3, 1, 1)


def read_bytes(path: str) -> bytes:
    """A file of up to 64 kB, in the fewest system calls."""
    descriptor = os.open(path, os.O_RDONLY)
    data = os.read(descriptor, 1 << 16)
    os.close(descriptor)
    return data


def _shifted(length: int) -> tuple[slice, slice, slice]:
    """Pad and crop along one axis: where the pixels go, where they come from, and the margin."""
    shift = random.randint(-job.PADDING, job.PADDING)
    if shift < 0:
        return slice(0, shift), slice(-shift, length), slice(shift, length)
    return slice(shift, length), slice(0, length - shift), slice(0, shift)


def pad_crop_erase(source: np.ndarray, planes: np.ndarray) -> None:
    """The preset's last steps, done while a normalised image is copied into its batch."""
    rows, from_rows, black_rows = _shifted(job.HEIGHT)
    columns, from_columns, black_columns = _shifted(job.WIDTH)
    planes[:, rows, columns] = source[:, from_rows, from_columns]
    planes[:, black_rows] = planes[:, :, black_columns] = _BLACK
    if random.getrandbits(1):
        top, left, bottom, right = random_box(job.HEIGHT, job.WIDTH, (0.02, 0.4), 1 / 0.3)
        planes[:, top:bottom, left:right] = 0  # the mean colour


def epoch(
    paths: list[str],
    batch_size: int,
    load: Callable[[str], np.ndarray],
    normalize: Callable[[np.ndarray, np.ndarray], None],
) -> Iterator[np.ndarray]:
    """Shuffled batches, padded to their largest image, which all reuse one buffer."""
    paths, buffer = random.sample(paths, len(paths)), np.empty(0, np.float32)
    for start in range(0, len(paths) - batch_size + 1, batch_size):
        images = [load(path) for path in paths[start : start + batch_size]]
        shape = batch_size, 3, *(max(image.shape[axis] for image in images) for axis in (0, 1))
        if buffer.size < math.prod(shape):
            buffer = np.empty(math.prod(shape), np.float32)
        batch = buffer[: math.prod(shape)].reshape(shape)
        for image, planes in zip(images, batch, strict=True):
            height, width, _ = image.shape
            normalize(image, planes[:, :height, :width])
            if planes.shape[1:] != (height, width):
                planes[:, height:] = planes[:, :height, width:] = 0
        yield batch


def random_box(
    height: int, width: int, area: tuple[float, float], aspect: float
) -> tuple[int, int, int, int]:
    """The top, left, bottom and right of a random resized crop, or of an erased box."""
    for _ in range(10):
        pixels, ratio = height * width * random.uniform(*area), aspect ** random.uniform(-1, 1)
        rows, columns = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return top, left, top + rows, left + columns
    return 0, 0, height, width
