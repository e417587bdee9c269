"""Masks, keypoints and scores: CPU time and memory at two sizes, and against pycocotools.

python -m benchmarks.shapes [--images 1000] [--rounds 1]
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
from pycocotools.cocoeval import COCOeval

import gluon_reid as gr
from benchmarks.measure import alternate, in_fresh_process, peak_mb, reset_peak, resident_mb
from gluon_reid.datasets.outlines import draw_masks

HEIGHT, WIDTH = 480, 640
OBJECTS, CORNERS, KEYPOINTS, CLASSES, DETECTIONS = 7, 24, 17, 80, 20
DRAWN_IMAGES = 300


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
            Image.new("RGB", (WIDTH, HEIGHT)).save(picture := root / f"{image}.jpeg")
        rows: dict[str, list[str]] = {"segment": [], "pose": []}
        for label in rng.integers(CLASSES, size=OBJECTS).tolist():
            centre, radius = rng.uniform(100, 380, 2).round(2), round(rng.uniform(5, 99), 2)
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


def _coco(root: Path, **options: bool) -> Any:
    return gr.CocoDetection(root / "coco.json", root / "segment/images", **options)


def _predictions(dataset: Any) -> list[tuple[np.ndarray, ...]]:
    rng, predictions = np.random.default_rng(0), []
    for index in range(len(dataset)):
        rows = rng.integers(OBJECTS, size=DETECTIONS)
        boxes = dataset.boxes[index][rows] + rng.uniform(-4, 4, (DETECTIONS, 4))
        predictions.append((boxes, dataset.labels[index][rows], rng.random(DETECTIONS)))
    return predictions


def _scoring(root: Path) -> Callable[[], float]:
    predictions, score = _predictions(dataset := _coco(root)), gr.evaluate_detections
    return lambda: score(dataset, predictions).mean_ap


def _their_scoring(root: Path) -> Callable[[], float]:
    results = [
        {"image_id": n, "category_id": label, "bbox": [x, y, x2 - x, y2 - y], "score": score}
        for n, own in enumerate(_predictions(_coco(root)))
        for (x, y, x2, y2), label, score in zip(*(each.tolist() for each in own), strict=True)
    ]
    truth = COCO(root / "coco.json")

    def score() -> float:
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return evaluation.stats[0]

    return score


def _drawing(root: Path) -> Callable[[], float]:
    rows = _coco(root, masks=True).outlines
    return lambda: float(
        sum(np.count_nonzero(draw_masks(rows[n], HEIGHT, WIDTH)) for n in range(DRAWN_IMAGES))
    )


def _their_drawing(root: Path) -> Callable[[], float]:
    index = COCO(root / "coco.json")
    masks = (np.array(list(map(index.annToMask, index.imgToAnns[n]))) for n in range(DRAWN_IMAGES))
    return lambda: float(sum(map(np.count_nonzero, masks)))


# Each prepares, and returns what is timed.
JOBS: dict[str, Callable[[Path], Callable[[], Any]]] = {
    "COCO, boxes": lambda root: partial(_coco, root),
    "COCO, masks": lambda root: partial(_coco, root, masks=True),
    "COCO, keypoints": lambda root: partial(_coco, root, keypoints=True),
    "pycocotools, opening": lambda root: partial(COCO, root / "coco.json"),
    "YOLO, masks": lambda root: partial(gr.YoloDetection, root / "segment", masks=True),
    "YOLO, keypoints": lambda root: partial(gr.YoloDetection, root / "pose", keypoints=True),
    "evaluate_detections": _scoring,
    "pycocotools, scoring": _their_scoring,
    "drawing": _drawing,
    "pycocotools, drawing": _their_drawing,
}
PEERS = {"evaluate_detections": "pycocotools, scoring", "drawing": "pycocotools, drawing"}
AT_ONE_SIZE = ("pycocotools, scoring", "drawing", "pycocotools, drawing")


def run_once(job: str, root: Path) -> tuple[float, float, float, float]:
    """CPU seconds, the megabytes held afterwards and at the peak, and the result, if a number."""
    with contextlib.redirect_stdout(io.StringIO()):
        work = JOBS[job](root)
        gr.CocoDetection  # noqa: B018 (its import is not timed)
        gc.collect()
        reset_peak()
        before, start = resident_mb(), time.process_time()
        result = work()
        elapsed = time.process_time() - start
    gc.collect()
    number = result if isinstance(result, float) else 0
    return elapsed, resident_mb() - before, peak_mb() - before, number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000, help="of the smaller set")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    small, large = sizes = options.images, 10 * options.images
    with tempfile.TemporaryDirectory() as folder:
        contestants = {}
        for size in sizes:
            write_sets(root := Path(folder, str(size)), size)
            for job in JOBS if size == small else JOBS.keys() - AT_ONE_SIZE:
                contestants[f"{job} at {size}"] = partial(in_fresh_process, run_once, job, root)
        rounds = alternate(contestants, options.rounds)
    results = {name: np.median(figures, axis=0) for name, figures in rounds.items()}

    for job in JOBS:
        for size in sizes[: 1 if job in AT_ONE_SIZE else 2]:
            seconds, held, peak, _ = results[f"{job} at {size}"]
            print(
                f"{job}, {size:,} images: {seconds:.2f} s, holds {held:.0f} MB, peak {peak:.0f} MB"
            )
        if job not in AT_ONE_SIZE:
            time_growth, _, peak_growth = results[f"{job} at {large}"][:3] / results[
                f"{job} at {small}"
            ][:3].clip(1e-3)
            print(f"  ten times the size: {time_growth:.1f}x the time, {peak_growth:.1f}x the peak")
    for job, peer in PEERS.items():
        ours, theirs = results[f"{job} at {small}"], results[f"{peer} at {small}"]
        if abs(ours[3] - theirs[3]) > 1e-6:
            raise RuntimeError(f"{job} gave {ours[3]}, and pycocotools {theirs[3]}")
        print(f"{job}: {theirs[0] / ours[0]:.1f}x as fast as pycocotools, with the same result")


if __name__ == "__main__":
    main()
