"""The nearest gallery items of each query."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluon_reid.core.columns import frozen
from gluon_reid.core.errors import require_int
from gluon_reid.core.jit import bare_kernel, intrinsic, kernel
from gluon_reid.core.public import public
from gluon_reid.metrics.distances import (
    QUERY_BLOCK,
    Block,
    Features,
    bounds,
    check_pair,
    exact,
    host_array,
    rounding_error,
    spans,
    tiles,
    unit_rows,
)

_FEW_QUERIES = 32
_LARGE_GALLERY = 1 << 16  # values


@public()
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
    query, gallery = host_array(query, "query"), host_array(gallery, "gallery")
    rows = _shortlist(query, gallery, top, metric)
    queries, items = check_pair(query, gallery if rows is None else gallery[rows], metric)
    indices, distances, _ = neighbours(queries, items, top)
    indices = indices if rows is None else rows[indices]
    return indices, distances if items.cosine else np.sqrt(distances)


def _shortlist(query: np.ndarray, gallery: np.ndarray, top: int, metric: str) -> np.ndarray | None:
    """The rows that may be among the nearest to a few queries, or None if all must be looked at.

    For few queries, preparing the gallery would take far longer than comparing. This reads it once,
    as it is, and keeps each row that float32's rounding leaves in doubt.
    """
    is_plain = gallery.ndim == 2 and gallery.dtype == np.float32 and gallery.flags.c_contiguous
    is_large = is_plain and gallery.size > _LARGE_GALLERY and len(gallery) > top
    if not is_large or query.size > _FEW_QUERIES * gallery.shape[1]:
        return None
    queries, _ = check_pair(query, gallery[:1], metric)
    squares = np.empty(len(gallery), np.float32)
    products = np.empty((len(query), len(gallery)), np.float32)
    _scan(unit_rows(queries.block(slice(None))), frozen(gallery), products, squares)
    if not 1e-20 < squares.min() <= squares.max() < 1e20:  # The bound fails, as it does for NaN.
        return None
    error, kept = 3 * rounding_error(gallery.shape[1]), np.zeros(len(gallery), bool)
    for norm, own in zip(queries.norms, products, strict=True):
        if queries.cosine:
            estimates, slack = own / -np.sqrt(squares), error
        else:
            estimates = squares - 2 * norm * own.astype(np.float64)
            slack = error * (norm**2 + float(squares.max()))
        kept |= estimates <= np.partition(estimates, top - 1)[top - 1] + 2 * slack
    return np.flatnonzero(kept)


@bare_kernel
def _scan(
    queries: np.ndarray, gallery: np.ndarray, products: np.ndarray, squares: np.ndarray
) -> None:
    """Fill in each gallery row's product with each query, and with itself, in one pass."""
    for row in range(len(gallery)):
        for query in range(len(queries)):
            product = square = np.float32(0)
            for column in range(gallery.shape[1]):
                value = gallery[row, column]
                product = _add_in_any_order(product, value * queries[query, column])
                square = _add_in_any_order(square, value * value)
            products[query, row], squares[row] = product, square


@intrinsic
def _add_in_any_order(_: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum that the compiler may reorder, and so vectorise."""
    return total(total, term), lambda _, builder, __, pair: builder.fadd(*pair, flags=["reassoc"])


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
