"""Scoring without sorting: count the wrong images that come before each true match."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.jit import kernel
from gluon_reid.core.public import public
from gluon_reid.metrics.distances import (
    QUERY_BLOCK,
    Block,
    Features,
    bounds,
    check_pair,
    exact,
    host_array,
    pair_distances,
    spans,
    tiles,
)
from gluon_reid.metrics.protocol import Matches, Protocol
from gluon_reid.metrics.reranking import Reranked
from gluon_reid.metrics.scores import Scores, summarise
from gluon_reid.metrics.tracklets import pool_tracklets

_BLOCK_PAIRS = 1 << 21  # The most matches, or given distances, that are held at a time.
_CELLS = 1024


class _Tally(NamedTuple):
    """Each query's matches from the nearest on, and the misses just before each of them."""

    offsets: np.ndarray
    items: np.ndarray
    distances: np.ndarray
    misses: np.ndarray


@public()
def evaluate(
    query: Any,
    gallery: Any,
    *,
    query_pids: Any,
    gallery_pids: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
    metric: str = "cosine",
    query_tracklets: Any = None,
    gallery_tracklets: Any = None,
    pooling: str = "mean",
) -> Scores:
    """Score how well features find each query's identity in the gallery.

    Ties go by gallery order. Time is linear in the gallery, and no matrix of all the distances is
    ever held. Queries that are rows of the gallery, as in ``evaluate(x, x)``, do not match
    themselves.

    Args:
        query: The queries' features, one row an image.
        gallery: The gallery's features.
        query_pids: Each query's identity, as a number or a name.
        gallery_pids: Each gallery image's identity.
        query_cameras: With these, a query ignores its identity's images from its own camera.
        gallery_cameras: Give both lists of cameras, or neither.
        metric: ``"cosine"`` or ``"euclidean"``.
        query_tracklets: Each image's tracklet, to rank tracklets instead of images, as in MARS.
        gallery_tracklets: The same for the gallery.
        pooling: How a tracklet's features are joined: ``"mean"`` or ``"max"``.

    >>> scores = evaluate([[0]], [[1], [2], [3]], query_pids=[7], gallery_pids=[7, 8, 7],
    ...                   metric="euclidean")
    >>> round(scores.mean_ap, 4), round(scores.mean_ap_trapezoid, 4)
    (0.8333, 0.7917)
    """
    if query_tracklets is not None:
        query, query_pids, query_cameras, _ = pool_tracklets(
            query, query_tracklets, query_pids, query_cameras, pooling=pooling
        )
    if gallery_tracklets is not None:
        gallery, gallery_pids, gallery_cameras, _ = pool_tracklets(
            gallery, gallery_tracklets, gallery_pids, gallery_cameras, pooling=pooling
        )
    queries, items = check_pair(query, gallery, metric)
    shape = (len(queries), len(items))
    protocol = Protocol(shape, query_pids, gallery_pids, query_cameras, gallery_cameras)
    protocol.exclude_self(queries, items)
    return summarise(_misses_of_features(queries, items, protocol), protocol.query_pids, len(items))


@public()
def evaluate_distances(
    distances: Any,
    *,
    query_pids: Any,
    gallery_pids: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
) -> Scores:
    """Score a matrix of distances as ``evaluate`` scores features, a few rows at a time.

    Args:
        distances: The result of ``rerank``, or any matrix of shape (queries, gallery images).
        query_pids: Each query's identity, as a number or a name.
        gallery_pids: Each gallery image's identity.
        query_cameras: With these, a query ignores its identity's images from its own camera.
        gallery_cameras: Give both lists of cameras, or neither.

    >>> gr.evaluate_distances([[0.1, 0.2]], query_pids=[7], gallery_pids=[8, 7]).mean_ap
    0.5
    """
    if not hasattr(distances, "shape"):
        distances = host_array(distances, "distances")
    shape = tuple(distances.shape)
    if len(shape) != 2 or 0 in shape:
        raise DataError(f"distances: expected shape (queries, gallery images), found {shape}")
    protocol = Protocol(shape, query_pids, gallery_pids, query_cameras, gallery_cameras)
    if isinstance(distances, Reranked):
        protocol.exclude_self(*distances.features)
    elif np.array_equal(protocol.query_pids, protocol.gallery_pids) and _is_to_itself(distances):
        protocol.exclude_pairs(np.arange(shape[0]), np.arange(shape[0]))
    return summarise(_misses_of_matrix(distances, protocol), protocol.query_pids, shape[1])


def _is_to_itself(matrix: Any) -> bool:
    """Whether a square matrix is symmetric with each row's least value on its diagonal."""
    count = matrix.shape[0]
    if count < 3:
        return False
    rows = np.unique(np.linspace(0, count - 1, 256).astype(int)).tolist()
    some = np.array([host_array(matrix[row : row + 1], "distances")[0] for row in rows], float)
    square, slack = some[:, rows], 1e-3 * np.ptp(np.nan_to_num(some, posinf=0, neginf=0))
    is_least = (square.diagonal() <= some.min(axis=1) + slack).all()
    return bool(slack and is_least and np.allclose(square, square.T, 0, slack))


def _misses_of_features(
    queries: Features, gallery: Features, protocol: Protocol
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    size = min(QUERY_BLOCK, max(1, _BLOCK_PAIRS // protocol.most_matches))
    for rows in spans(len(queries), size):
        block, matches = queries.block(rows), protocol.matches(rows)
        tally = _new_tally(matches, pair_distances(block, matches.queries, gallery, matches.items))
        pids = protocol.query_pids[rows]
        for start, items, cosines in tiles(block, gallery):
            _count_tile(tally, block, items, cosines, start, pids, protocol.gallery_pids)
        yield tally.misses, tally.offsets


def _misses_of_matrix(matrix: Any, protocol: Protocol) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for rows in spans(matrix.shape[0], max(1, _BLOCK_PAIRS // matrix.shape[1])):
        distances = np.array(host_array(matrix[rows], "distances"), np.float64, order="C")
        bad = np.flatnonzero(np.isnan(distances).any(axis=1))
        if len(bad):
            raise DataError(
                f"distances: expected numbers, found NaN in row {rows.start + bad[0]}; check the "
                "features that they come from"
            )
        matches = protocol.matches(rows)
        tally = _new_tally(matches, distances[matches.queries, matches.items])
        _count_rows(tally, distances, protocol.query_pids[rows], protocol.gallery_pids)
        yield tally.misses, tally.offsets


def _new_tally(matches: Matches, distances: np.ndarray) -> _Tally:
    order = np.lexsort((distances, matches.queries))  # Stable, so ties stay in gallery order.
    misses = np.zeros(len(order), np.int64)
    return _Tally(matches.offsets, matches.items[order], distances[order], misses)


@kernel
def _count_tile(
    tally: _Tally,
    queries: Block,
    items: Block,
    cosines: np.ndarray,
    start: int,
    query_pids: np.ndarray,
    gallery_pids: np.ndarray,
) -> None:
    count = len(items.norms)
    low, high = np.empty(count), np.empty(count)
    # Unsigned indices spare Numba's check for negative ones.
    places, table = np.empty(count, np.uint32), np.empty(_CELLS, np.uint32)
    pids = gallery_pids[start : start + count]
    for query in range(len(cosines)):
        own = slice(tally.offsets[query], tally.offsets[query + 1])
        matches, distances, misses = tally.items[own], tally.distances[own], tally.misses[own]
        if len(matches) == 0:
            continue
        bounds(queries, query, items, cosines, low, high)
        _guess_places(distances, low, table, places)
        last, pid = distances[-1], query_pids[query]
        for item in range(count):
            if low[item] > last or pids[item] == pid:
                continue  # Only a wrong image before some match changes a score.
            if high[item] < distances[places[item]]:
                misses[places[item]] += 1
                continue
            place = int(np.searchsorted(distances, low[item]))
            if distances[place] <= high[item]:
                place = _place(distances, matches, exact(queries, query, items, item), start + item)
            if place < len(matches):
                misses[place] += 1


@kernel
def _guess_places(
    ordered: np.ndarray, values: np.ndarray, table: np.ndarray, places: np.ndarray
) -> None:
    """Find how many of ``ordered`` are below each value: nearly always right, and never too many.

    A table of equal cells over their range does in one step what bisection does in several.
    """
    first, span = ordered[0], ordered[-1] - ordered[0]
    scale = (len(table) - 1) / max(span, 1e-300)
    filled = 0
    for place in range(len(ordered)):
        end = int((ordered[place] - first) * scale) + 1
        table[filled:end] = place
        filled = end
    for index in range(len(values)):
        places[index] = np.int32(min(max(values[index] - first, 0.0), span) * scale)
    for index in range(len(values)):
        places[index] = table[places[index]]


@kernel
def _count_rows(
    tally: _Tally, rows: np.ndarray, query_pids: np.ndarray, gallery_pids: np.ndarray
) -> None:
    for query in range(len(rows)):
        own = slice(tally.offsets[query], tally.offsets[query + 1])
        matches, distances, misses = tally.items[own], tally.distances[own], tally.misses[own]
        if len(matches) == 0:
            continue
        for item in range(len(gallery_pids)):
            if rows[query, item] <= distances[-1] and gallery_pids[item] != query_pids[query]:
                place = _place(distances, matches, rows[query, item], item)
                if place < len(matches):
                    misses[place] += 1


@kernel
def _place(distances: np.ndarray, matches: np.ndarray, distance: float, item: int) -> int:
    """Return how many of the matches come before this gallery item."""
    place = int(np.searchsorted(distances, distance))
    while place < len(matches) and distances[place] == distance and matches[place] < item:
        place += 1
    return place
