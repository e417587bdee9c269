"""`evaluate_detections` beside hotcoco, in CPU time on one thread, on a set the size of COCO val.

pip install hotcoco; python -m benchmarks.detection_scores [--images 5000] [--rounds 5]
"""

import argparse
import contextlib
import io
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import race
from benchmarks.shapes import CLASSES, OBJECTS, open_coco, write_sets

DETECTIONS = 100


def predictions_for(dataset: Any) -> list[tuple[np.ndarray, ...]]:
    """Boxes near the objects. Most have another class and a low score, as a detector's do."""
    rng, predictions = np.random.default_rng(0), []
    for index in range(len(dataset)):
        rows, is_right = rng.integers(OBJECTS, size=DETECTIONS), rng.random(DETECTIONS) < 0.2
        boxes = dataset.boxes[index][rows] + rng.uniform(-4, 4, (DETECTIONS, 4))
        others = rng.integers(CLASSES, size=DETECTIONS)
        labels = np.where(is_right, dataset.labels[index][rows], others)
        predictions.append((boxes, labels, rng.random(DETECTIONS) * np.where(is_right, 1, 0.5)))
    return predictions


def hotcoco_scoring(root: Path, predictions: list[tuple[np.ndarray, ...]]) -> Callable[[], float]:
    """It gets the predictions as one array, its quickest form, and the truth already parsed."""
    os.environ["RAYON_NUM_THREADS"] = "1"
    from hotcoco import COCO, COCOeval

    boxes, labels, scores = map(np.concatenate, zip(*predictions, strict=True))
    images = np.arange(len(predictions)).repeat(DETECTIONS)
    results = np.column_stack([images, boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, labels])
    truth = COCO(str(root / "coco.json"))

    def score() -> float:
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation.summarize()
        return evaluation.stats[0]

    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_sets(root := Path(folder), options.images)
        predictions = predictions_for(dataset := open_coco(root))
        jobs = {
            "evaluate_detections": lambda: gr.evaluate_detections(dataset, predictions).mean_ap,
            "hotcoco": hotcoco_scoring(root, predictions),
        }
    ours, theirs = (job() for job in jobs.values())
    if abs(ours - theirs) > 1e-6:
        raise RuntimeError(f"our AP is {ours}, and hotcoco's {theirs}")
    race("detection scores", jobs, options.rounds)


if __name__ == "__main__":
    main()
