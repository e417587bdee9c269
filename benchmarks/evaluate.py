"""`evaluate` beside a full sort and on galleries of up to 500,000, and the cost of `rerank`.

python -m benchmarks.evaluate [--only market|large|rerank]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measure import (
    alternate,
    compare,
    in_fresh_process,
    peak_mb,
    record,
    reset_peak,
    resident_mb,
    seconds,
)
from gluon_reid.metrics import evaluate, evaluate_distances, rerank

QUERIES, GALLERY, WIDTH, IDENTITIES, CAMERAS = 3368, 15913, 512, 750, 6
# How far an image lies from its identity's centre. The worse the model, the more images come
# before a query's last match, and the more `evaluate` has to count.
NOISE = {"trained": 2.1, "random": 1000.0}


def make_job(gallery: int, noise: float, width: int) -> dict[str, Any]:
    """Features and labels like Market-1501's. Images past its size are distractors."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((IDENTITIES + 1, width), np.float32)
    centres[0] = 0
    job: dict[str, Any] = {}
    for side, count in (("query", QUERIES), ("gallery", gallery)):
        known = min(count, GALLERY)
        pids = np.zeros(count, np.int64)
        pids[:known] = rng.integers(1, IDENTITIES + 1, known)
        features = rng.standard_normal((count, width), np.float32)
        features[:known] += centres[pids[:known]] / noise
        job |= {side: features, f"{side}_pids": pids}
        job[f"{side}_cameras"] = rng.integers(CAMERAS, size=count)
    return job


def counted(job: dict[str, Any]) -> float:
    return evaluate(**job).mean_ap


def reranked(job: dict[str, Any]) -> float:
    labels = {name: values for name, values in job.items() if name not in ("query", "gallery")}
    return evaluate_distances(rerank(job["query"], job["gallery"]), **labels).mean_ap


def full_sort(job: dict[str, Any]) -> float:
    """The usual evaluator: all distances in float32, then a sort of each row."""
    query, gallery = (
        job[side] / np.linalg.norm(job[side], axis=1, keepdims=True)
        for side in ("query", "gallery")
    )
    precisions = []
    for row, order in enumerate(np.argsort(-query @ gallery.T, axis=1)):
        same = np.flatnonzero(job["gallery_pids"][order] == job["query_pids"][row])
        junk = job["gallery_cameras"][order[same]] == job["query_cameras"][row]
        ranks = (same + 1 - np.cumsum(junk))[~junk]
        if len(ranks):
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return float(np.mean(precisions))


def measure(
    function: Callable[[Any], float], gallery: int, noise: float, width: int = WIDTH
) -> tuple[float, ...]:
    """Return the seconds, the peak megabytes beyond the inputs (kernels included) and the mAP."""
    job = make_job(gallery, noise, width)
    reset_peak()
    before = resident_mb()
    function({name: values[:200] for name, values in job.items()})
    scores = []
    elapsed = seconds(lambda: scores.append(function(job)))
    return elapsed, peak_mb() - before, scores[0]


def against_full_sort() -> None:
    for model, noise in NOISE.items():
        contestants = {
            name: partial(in_fresh_process, measure, function, GALLERY, noise)
            for name, function in (("evaluate", counted), ("full sort", full_sort))
        }
        job, times = f"{QUERIES:,} x {GALLERY:,} x {WIDTH}, features of a {model} model", {}
        for name, results in alternate(contestants, rounds=3).items():
            times[name], memory, scores = zip(*results, strict=True)
            record(job, name, memory, "MB at peak")
            record(job, name, scores, "mAP")
        compare(job, times, "s")


def record_once(job: str, name: str, *arguments: Any) -> None:
    figures = in_fresh_process(measure, *arguments)
    for value, unit in zip(figures, ("s", "MB at peak", "mAP"), strict=True):
        record(job, name, [value], unit)


def scale() -> None:
    for gallery in (62_500, 125_000, 250_000, 500_000):
        record_once(f"a gallery of {gallery:,}", "evaluate", counted, gallery, NOISE["trained"])


def cost_of_reranking() -> None:
    for width in (WIDTH, 2048):
        noise = NOISE["trained"] * (width / WIDTH) ** 0.25  # as hard at either width
        record_once(f"features of width {width}", "rerank", reranked, GALLERY, noise, width)


def main() -> None:
    parts = {"market": against_full_sort, "large": scale, "rerank": cost_of_reranking}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
