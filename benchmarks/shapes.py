"""Opening sets with masks and keypoints: CPU time and memory at two sizes, beside pycocotools.

python -m benchmarks.shapes [--images 300] [--rounds 1]
"""

import argparse
import contextlib
import gc
import io
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image
from pycocotools.coco import COCO

import gluon_reid as gr
from benchmarks.measure import alternate, in_fresh_process, peak_mb, record, reset_peak, resident_mb

HEIGHT, WIDTH = 480, 640
OBJECTS, CORNERS, KEYPOINTS, CLASSES = 7, 24, 17, 80


def write_sets(root: Path, images: int) -> None:
    """The same round objects as a COCO file, as YOLO's polygons and as YOLO's poses."""
    rng, size, annotations = np.random.default_rng(0), np.array([WIDTH, HEIGHT]), []
    circle = np.exp(2j * np.pi * np.arange(CORNERS) / CORNERS).view(float).reshape(-1, 2)
    for task in "segment", "pose":
        (root / task / "images").mkdir(parents=True)
        (root / task / "labels").mkdir()
        shape = f"kpt_shape: [{KEYPOINTS}, 3]" * (task == "pose")
        (root / task / "data.yaml").write_text(f"train: images\nnc: {CLASSES}\n{shape}")
    for image in range(images):
        if image % 500 == 0:  # a file can have only so many links
            colours = Image.fromarray(
                np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype=np.uint8)
            )
            colours.resize((WIDTH, HEIGHT)).save(picture := root / f"{image}.jpeg", quality=90)
        rows: dict[str, list[str]] = {"segment": [], "pose": []}
        for label in rng.integers(CLASSES, size=OBJECTS).tolist():
            # Quarters are exact in float32, so that a peer in float64 has the same boxes.
            centre, radius = rng.integers(400, 1520, 2) / 4, int(rng.integers(20, 396)) / 4
            ring = (centre + radius * circle).round(2)
            points = np.column_stack([ring[:KEYPOINTS], np.full(KEYPOINTS, 2)])
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image,
                    "category_id": label,
                    "bbox": [*(centre - radius).round(2).tolist(), 2 * radius, 2 * radius],
                    "area": np.pi * radius**2,
                    "iscrowd": 0,
                    "segmentation": [ring.ravel().tolist()],
                    "keypoints": points.ravel().tolist(),
                }
            )
            pose = np.hstack([centre / size, 2 * radius / size, (points / (*size, 1)).ravel()])
            for task, values in ("segment", (ring / size).ravel()), ("pose", pose):
                rows[task].append(" ".join(map(str, [label, *values.round(6).tolist()])))
        for task, lines in rows.items():
            os.link(picture, root / task / f"images/{image}.jpg")
            (root / task / f"labels/{image}.txt").write_text("\n".join(lines))
    document = {
        "info": {},
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "height": HEIGHT, "width": WIDTH}
            for n in range(images)
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(CLASSES)],
        "annotations": annotations,
    }
    (root / "coco.json").write_bytes(msgspec.json.encode(document))


def open_coco(root: Path, **options: Any) -> Any:
    return gr.CocoDetection(root / "coco.json", root / "segment/images", **options)


JOBS: dict[str, Callable[[Path], Any]] = {
    "COCO, boxes": open_coco,
    "COCO, masks": partial(open_coco, masks=True),
    "COCO, keypoints": partial(open_coco, keypoints=True),
    "pycocotools": lambda root: COCO(root / "coco.json"),
    "YOLO, masks": lambda root: gr.YoloDetection(root / "segment", masks=True),
    "YOLO, keypoints": lambda root: gr.YoloDetection(root / "pose", keypoints=True),
}


def run_once(job: str, root: Path) -> tuple[float, float, float]:
    """CPU seconds, and the megabytes held afterwards and at the peak."""
    gr.CocoDetection, gr.YoloDetection  # noqa: B018 (their imports are not timed)
    gc.collect()
    reset_peak()
    before, start = resident_mb(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        _held = JOBS[job](root)
    elapsed = time.process_time() - start
    gc.collect()
    return elapsed, resident_mb() - before, peak_mb() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=300, help="of the smaller set")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    for size in options.images, 10 * options.images:
        with tempfile.TemporaryDirectory() as folder:
            write_sets(root := Path(folder), size)
            contestants = {job: partial(in_fresh_process, run_once, job, root) for job in JOBS}
            rounds = alternate(contestants, options.rounds)
        for job, figures in rounds.items():
            for unit, values in zip(
                ("CPU s", "MB held", "MB at peak"), zip(*figures, strict=True), strict=True
            ):
                record(f"opening {size:,} images with shapes", job, values, unit)


if __name__ == "__main__":
    main()
