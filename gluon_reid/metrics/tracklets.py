"""One row of features for each tracklet, from those of its frames."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import offsets_of
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.metrics.distances import check_features
from gluon_reid.metrics.protocol import checked_labels

POOLINGS = ("mean", "max")


class Pooled(NamedTuple):
    """A row for each tracklet, in ascending order of their numbers. `frames` has its first."""

    features: np.ndarray
    pids: Any
    cameras: Any
    frames: np.ndarray


@public()
def pool_tracklets(
    features: Any, tracklets: Any, pids: Any = None, cameras: Any = None, *, pooling: str = "mean"
) -> Pooled:
    """The ``"mean"`` or ``"max"`` of each tracklet's features, with its identity and camera.

    Args:
        features: One row a frame.
        tracklets: Each frame's tracklet. With None, each row stands for itself.
        pids: Each frame's identity, if wanted in the result.
        cameras: Each frame's camera, likewise.
        pooling: ``"mean"`` or ``"max"``.

    >>> pool_tracklets([[1.0], [5.0], [3.0]], [7, 8, 7]).features.tolist()
    [[2.0], [5.0]]
    """
    if pooling not in POOLINGS:
        raise DataError(f"pooling: expected one of {', '.join(POOLINGS)}, found {pooling!r}")
    if tracklets is None:
        return Pooled(features, pids, cameras, np.arange(len(features)))
    values = check_features(features, "features", "euclidean").values
    numbers = checked_labels(tracklets, "tracklets", len(values))
    _, firsts, owners, counts = np.unique(
        numbers, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.argsort(owners, kind="stable")
    pooled = np.empty((len(firsts), values.shape[1]), np.result_type(values, np.float32))
    for row, (start, end) in enumerate(pairwise(offsets_of(counts).tolist())):
        own = values[order[start:end]]
        pooled[row] = own.max(axis=0) if pooling == "max" else own.mean(axis=0, dtype=np.float64)

    def of_each(column: Any, name: str) -> np.ndarray | None:
        if column is None:
            return None
        labels = checked_labels(column, name, len(values))
        for row in np.flatnonzero(labels != labels[firsts][owners])[:1]:
            first = firsts[owners[row]]
            raise DataError(
                f"{name}: expected one value in tracklet {numbers[row]}, found {labels[first]} in "
                f"row {first} and {labels[row]} in row {row}; give each tracklet its own number"
            )
        return labels[firsts]

    return Pooled(pooled, of_each(pids, "pids"), of_each(cameras, "cameras"), firsts)
