"""The re-ID preset on TurboLoader, whose fused C++ path decodes, resizes and normalises.

It reads a tar file, which is made beforehand, and its resize does not antialias. OpenCV and NumPy
do the other steps, which is faster than its own `train_aug`.
"""

import random
import tarfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from _turboloader import DirectBatchLoader  # the public loader reuses memory only with PyTorch

from benchmarks.loaders import inputs as job
from benchmarks.loaders import loops
from benchmarks.loaders.contestant import Configurations

cv2.setNumThreads(0)


def preset(inputs: job.Inputs) -> Configurations:
    path = inputs.folder / "market.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, dereference=True) as archive:
        for file in inputs.reid_files()[0]:
            archive.add(file, Path(file).name)
    options = {"shuffle": True, "drop_last": True}
    loader = DirectBatchLoader(
        str(path), job.HEIGHT, job.WIDTH, job.REID_BATCH, mean=job.MEAN, std=job.STD, **options
    )
    plain, batch = np.empty((2, job.REID_BATCH, 3, job.HEIGHT, job.WIDTH), np.float32)
    numbers = count()

    def epoch() -> Iterator[np.ndarray]:
        loader.begin_epoch(next(numbers))
        while (facts := loader.next_batch_into(plain)) is not None:
            if facts["decode_failures"]:
                raise ValueError("TurboLoader gave a blank image in place of a file")
            for source, planes in zip(plain, batch, strict=True):
                if random.getrandbits(1):
                    rows = source.reshape(-1, job.WIDTH)
                    cv2.flip(rows, 1, rows)
                loops.pad_crop_erase(source, planes)
            yield batch

    yield "DirectBatchLoader, reused batches", epoch
