"""How far reduced decoding moves the pixels of a shrunken photo, in grey levels."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import record
from gluon_reid.core.columns import Strings
from gluon_reid.images import ImageFiles, bulk


def shrunken(images: ImageFiles, index: int, factor: int, reduced: bool) -> np.ndarray:
    """An image at 1 / `factor` of its size, by the triangle filter."""
    for chunk in bulk.chunks(images, np.array([index])):
        height, width = chunk.sizes[0].tolist()
        size = height // factor, width // factor
        (run,) = chunk.patches(np.array([[0, 0, height, width, *(size if reduced else (0, 0))]]))
        top, left, reduction = run.spans[0, bulk.TOP :].tolist()
        box = tuple(edge / reduction for edge in (-left, -top, width - left, height - top))
        result = Image.fromarray(run.image(0)).resize(size[::-1], Image.BILINEAR, box)
    return np.asarray(result, np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEG files")
    images = ImageFiles(Strings(map(str, sorted(parser.parse_args().folder.glob("*.jpg")))))
    for factor in 4, 8, 16:
        errors = np.concatenate(
            [
                abs(shrunken(images, i, factor, True) - shrunken(images, i, factor, False)).ravel()
                for i in range(len(images))
            ]
        )
        job = f"{len(images)} images shrunk by {factor}, decoded at 1/{factor // 2}"
        record(job, "mean", [errors.mean()], "grey levels")
        record(job, "99th percentile", [np.percentile(errors, 99)], "grey levels")
        record(job, "largest", [errors.max()], "grey levels")


if __name__ == "__main__":
    main()
