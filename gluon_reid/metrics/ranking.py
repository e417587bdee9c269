"""The nearest gallery items of each query."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluon_reid.core.errors import require_int
from gluon_reid.core.jit import kernel
from gluon_reid.metrics.distances import (
    QUERY_BLOCK,
    Block,
    Features,
    bounds,
    check_pair,
    exact,
    spans,
    tiles,
)


def rank(
    query: Any, gallery: Any, top: int = 10, metric: str = "cosine"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of each query's ``top`` nearest gallery rows.

    Both have shape ``(len(query), min(top, len(gallery)))``, nearest first, with ties in gallery
    order.

    Args:
        query: The queries' features, one row an image.
        gallery: The gallery's features.
        top: How many rows to give for each query.
        metric: ``"cosine"`` (one minus the cosine) or ``"euclidean"``.

    >>> rank([[0.0]], [[3.0], [1.0], [-1.0]], top=2, metric="euclidean")
    (array([[1, 2]]), array([[1., 1.]]))
    """
    require_int("top", top)
    queries, items = check_pair(query, gallery, metric)
    indices, distances, _ = neighbours(queries, items, top)
    return indices, distances if items.cosine else np.sqrt(distances)


def neighbours(
    queries: Features, gallery: Features, top: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each query's nearest rows, their ``exact`` distances, and its largest distance."""
    shape = (len(queries), min(top, len(gallery)))
    indices, distances = np.zeros(shape, np.int64), np.full(shape, np.inf)
    farthest = np.zeros(len(queries))
    for rows in spans(len(queries), QUERY_BLOCK):
        block = queries.block(rows)
        for start, items, cosines in tiles(block, gallery):
            _offer(block, items, cosines, start, indices[rows], distances[rows], farthest[rows])
    order = np.lexsort((indices, distances))
    return np.take_along_axis(indices, order, 1), np.take_along_axis(distances, order, 1), farthest


@kernel
def _offer(
    queries: Block,
    items: Block,
    cosines: np.ndarray,
    start: int,
    indices: np.ndarray,
    distances: np.ndarray,
    farthest: np.ndarray,
) -> None:
    """Offer one tile to each query's heap of nearest items, whose root is the worst one kept."""
    low, high = np.empty(len(items.norms)), np.empty(len(items.norms))
    for query in range(len(cosines)):
        bounds(queries, query, items, cosines, low, high)
        worst, largest = distances[query, 0], farthest[query]
        for item in range(len(low)):
            if low[item] < worst or high[item] > largest:
                distance = exact(queries, query, items, item)
                largest = max(largest, distance)
                if distance < worst:  # Items come in order, so a tie goes to the one kept.
                    _replace_root(indices[query], distances[query], start + item, distance)
                    worst = distances[query, 0]
        farthest[query] = largest


@kernel
def _replace_root(indices: np.ndarray, distances: np.ndarray, index: int, distance: float) -> None:
    at, child = 0, 1
    while child < len(indices):
        right = min(child + 1, len(indices) - 1)
        if (distances[right], indices[right]) > (distances[child], indices[child]):
            child = right
        if (distances[child], indices[child]) < (distance, index):
            break
        indices[at], distances[at] = indices[child], distances[child]
        at, child = child, 2 * child + 1
    indices[at], distances[at] = index, distance
