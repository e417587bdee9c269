"""The re-ID preset on kornia-rs: all by its own operators, or by its decoder and then OpenCV.

Neither resize antialiases.
"""

import os
import random
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.loaders import inputs as job
from benchmarks.loaders import loops, opencv_chains
from benchmarks.loaders.contestant import Configurations

os.environ["RAYON_NUM_THREADS"] = "1"
from kornia_rs import imgproc, io, pipeline

_SIZE = job.HEIGHT, job.WIDTH
Read = Callable[[str], np.ndarray]


def _epoch(paths: list[str], read: Read) -> Iterator[np.ndarray]:
    """One fused call resizes and normalises."""
    paths, fused = random.sample(paths, len(paths)), {}
    batch = np.empty((job.REID_BATCH, 3, *_SIZE), np.float32)
    for start in range(0, len(paths) - job.REID_BATCH + 1, job.REID_BATCH):
        for path, planes in zip(paths[start : start + job.REID_BATCH], batch, strict=True):
            image = read(path)
            if random.getrandbits(1):
                image = imgproc.horizontal_flip(image)  # while it is small
            if (size := image.shape[:2]) not in fused:
                fused[size] = pipeline.Preprocessor(size, _SIZE, job.MEAN, job.STD)
            loops.pad_crop_erase(fused[size](image), planes)
        yield batch


def preset(inputs: job.Inputs) -> Configurations:
    decoder = io.ImageDecoder()

    def decode(path: str) -> np.ndarray:
        return decoder.decode(loops.read_bytes(path))

    yield "ImageDecoder, Preprocessor", partial(_epoch, inputs.reid_files()[0], decode)
    for label, read in ("ImageDecoder", decode), ("read_image_jpegturbo", io.read_image_jpegturbo):
        yield from opencv_chains.preset_with(inputs, f"{label}, OpenCV", read, opencv_chains.RGB)
