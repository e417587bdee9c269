"""Detection batches with masks beside pycocotools with OpenCV, in CPU time on one thread.

python -m benchmarks.masks [--coco ANNOTATIONS IMAGES] [--samples 200] [--rounds 5]

Both decode, draw the masks, letterbox to 512 x 512, flip half, normalise, and pad into batches.
"""

import argparse
import contextlib
import io
import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools.coco import COCO

import gluon_reid as gr
from benchmarks.measure import race
from benchmarks.shapes import write_sets

SIDE, BATCH = 512, 8
MEAN, STD = np.float32([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])[..., None, None]


def opencv_batches(index: Any, folder: Path, ids: list[int]) -> Iterator[tuple[np.ndarray, ...]]:
    """A hand-written loop, which writes each image and mask straight into its batch."""
    for start in range(0, len(ids), BATCH):
        own = ids[start : start + BATCH]
        most = max(1, *(len(index.imgToAnns[each]) for each in own))
        images = np.empty((len(own), 3, SIDE, SIDE), np.float32)
        masks = np.zeros((len(own), most, SIDE, SIDE), np.uint8)
        boxes = np.full((len(own), most, 4), -1, np.float32)
        for row, each in enumerate(own):
            image = cv2.imread(str(folder / index.imgs[each]["file_name"]))
            scale, is_flipped = SIDE / max(image.shape[:2]), random.random() < 0.5
            size = round(image.shape[1] * scale), round(image.shape[0] * scale)
            left, top = (SIDE - size[0]) // 2, (SIDE - size[1]) // 2
            window = np.s_[top : top + size[1], left : left + size[0]]
            canvas, image = np.full((SIDE, SIDE, 3), 114, np.uint8), cv2.resize(image, size)
            canvas[window] = cv2.flip(image, 1) if is_flipped else image
            images[row] = cv2.split(canvas)[::-1]
            images[row] -= MEAN
            images[row] /= STD
            for at, annotation in enumerate(index.imgToAnns[each]):
                mask = index.annToMask(annotation)
                mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
                masks[row, at][window] = cv2.flip(mask, 1) if is_flipped else mask
                x, y, width, height = (number * scale for number in annotation["bbox"])
                x = size[0] - x - width if is_flipped else x
                boxes[row, at] = left + x, top + y, left + x + width, top + y + height
        yield images, boxes, masks


def compare_on(annotations: Path, images: Path, samples: int, rounds: int) -> None:
    chain = gr.transforms.detection_train(height=SIDE, width=SIDE)
    dataset = gr.CocoDetection(annotations, images, chain, masks=True)
    chosen = dataset.sample(np.arange(samples) % len(dataset))
    loader = gr.DataLoader(chosen, BATCH, num_workers=0, arrays="numpy")
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = partial(opencv_batches, COCO(annotations), images, chosen.image_ids.tolist())
    jobs = {
        "gluon_reid": lambda: sum(1 for _ in loader),
        "pycocotools with OpenCV": lambda: sum(1 for _ in theirs()),
    }
    race("detection with masks", jobs, rounds, samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coco", type=Path, nargs=2, help="in place of a generated set")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        if not options.coco:
            write_sets(Path(folder), options.samples)
        annotations, images = options.coco or (
            Path(folder, "coco.json"),
            Path(folder, "segment/images"),
        )
        compare_on(annotations, images, options.samples, options.rounds)


if __name__ == "__main__":
    main()
