"""The re-ID preset in TurboLoader's fused C++ path, as nearly as that can do it.

It reads a tar file, which is made beforehand. It cannot pad and crop, so its random resized crop
stands in, and it then decodes only the cropped part. NumPy erases. Its resize does not antialias.
"""

import tarfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
from _turboloader import DirectBatchLoader  # the public loader reuses memory only with PyTorch

from benchmarks.loaders import inputs as job
from benchmarks.loaders import loops
from benchmarks.loaders.contestant import Configurations


def preset(inputs: job.Inputs) -> Configurations:
    path = inputs.folder / "market.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, dereference=True) as archive:
        for file in inputs.reid_files()[0]:
            archive.add(file, Path(file).name)
    options = {"shuffle": True, "drop_last": True, "train_aug": True}
    loader = DirectBatchLoader(
        str(path), job.HEIGHT, job.WIDTH, job.REID_BATCH, mean=job.MEAN, std=job.STD, **options
    )
    batch, numbers = np.empty((job.REID_BATCH, 3, job.HEIGHT, job.WIDTH), np.float32), count()

    def epoch() -> Iterator[np.ndarray]:
        loader.begin_epoch(next(numbers))
        while (facts := loader.next_batch_into(batch)) is not None:
            if facts["decode_failures"]:
                raise ValueError("TurboLoader gave a blank image in place of a file")
            for planes in batch:
                loops.erase(planes)
            yield batch

    yield "train_aug, one reused batch", epoch
