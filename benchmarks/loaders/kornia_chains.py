"""The re-ID preset around kornia-rs, written for speed: its bilinear resize does not antialias."""

import os
import random
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.loaders import inputs as job
from benchmarks.loaders import loops
from benchmarks.loaders.contestant import Configurations

os.environ["RAYON_NUM_THREADS"] = "1"
from kornia_rs import imgproc, io, pipeline

_SIZE = job.HEIGHT, job.WIDTH
_BLACK = np.float32(loops.BIAS).reshape(3, 1, 1)
Read = Callable[[str], np.ndarray]


def _shifted(length: int) -> tuple[slice, slice]:
    """Pad and crop along one axis: where the pixels go, and where they come from."""
    shift = random.randint(-job.PADDING, job.PADDING)
    if shift < 0:
        return slice(0, length + shift), slice(-shift, length)
    return slice(shift, length), slice(0, length - shift)


def _epoch(paths: list[str], read: Read) -> Iterator[np.ndarray]:
    """One fused call resizes and normalises. The copy into the reused batch pads and crops."""
    paths, fused = random.sample(paths, len(paths)), {}
    batch = np.empty((job.REID_BATCH, 3, *_SIZE), np.float32)
    for start in range(0, len(paths) - job.REID_BATCH + 1, job.REID_BATCH):
        for path, planes in zip(paths[start : start + job.REID_BATCH], batch, strict=True):
            image = read(path)
            if random.getrandbits(1):
                image = imgproc.horizontal_flip(image)  # while it is small
            if (size := image.shape[:2]) not in fused:
                fused[size] = pipeline.Preprocessor(size, _SIZE, job.MEAN, job.STD)
            (rows, from_rows), (columns, from_columns) = map(_shifted, _SIZE)
            planes[:, rows, columns] = fused[size](image)[:, from_rows, from_columns]
            planes[:, slice(rows.start) if rows.start else slice(rows.stop, None)] = _BLACK
            margin = slice(columns.start) if columns.start else slice(columns.stop, None)
            planes[:, :, margin] = _BLACK
            loops.erase(planes)
        yield batch


def preset(inputs: job.Inputs) -> Configurations:
    decoder = io.ImageDecoder()
    readers: dict[str, Read] = {
        "read_image_jpegturbo": io.read_image_jpegturbo,
        "read_image_jpeg": lambda path: io.read_image_jpeg(path, "rgb"),
        "ImageDecoder": lambda path: decoder.decode(loops.read_bytes(path)),
    }
    for label, read in readers.items():
        yield label, partial(_epoch, inputs.reid_files()[0], read)
