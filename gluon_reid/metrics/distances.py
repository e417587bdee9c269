"""Distances between features: estimated a tile at a time, and settled exactly when in doubt.

A float32 matrix product is fast, but its rounding depends on where a row falls in the matrix, so
even identical rows get different results. Here it only gives bounds. Whenever the bounds leave
an order open, ``exact`` decides, in float64 and in a fixed order of operations. Results therefore
do not depend on the tiling, the BLAS library or the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.jit import kernel

METRICS = ("cosine", "euclidean")
QUERY_BLOCK = 1024
GALLERY_BLOCK = 2048
_LARGEST_NORM = 1e150  # Its square still fits a float64.
_ROUNDING = 1e-13  # what a float64 matrix product may leave of a distance of zero


class Block(NamedTuple):
    """Some rows of features, in the one form that the kernels are compiled for."""

    values: np.ndarray  # float64
    norms: np.ndarray
    cosine: bool


@dataclass(frozen=True)
class Features:
    """A checked matrix of features. The caller's array is never copied whole, nor changed."""

    values: np.ndarray
    norms: np.ndarray
    cosine: bool

    def __len__(self) -> int:
        return len(self.values)

    def block(self, rows: slice | np.ndarray) -> Block:
        """Return these rows for the kernels."""
        return Block(_float64(self.values[rows]), self.norms[rows], self.cosine)


def host_array(value: Any, name: str) -> np.ndarray:
    """Return a list, or any framework's array, as a NumPy array."""
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    if hasattr(value, "requires_grad"):  # a tensor, perhaps on a GPU
        return (value.float() if "bfloat16" in str(value.dtype) else value).numpy(force=True)
    if isinstance(value, list | tuple) and len({np.shape(row) for row in value}) > 1:
        raise DataError(f"{name}: the rows differ in length; give one row of equal length an image")
    return np.asarray(value)


def check_pair(query: Any, gallery: Any, metric: str) -> tuple[Features, Features]:
    """Check that two matrices of features can be compared with each other."""
    queries = check_features(query, "query", metric)
    items = check_features(gallery, "gallery", metric)
    if queries.values.shape[1] != items.values.shape[1]:
        raise DataError(
            f"query features have {queries.values.shape[1]} values each but gallery features have "
            f"{items.values.shape[1]}; compute both with the same model"
        )
    return queries, items


def check_features(value: Any, name: str, metric: str) -> Features:
    """Check that ``value`` is a finite matrix with one row an image."""
    if metric not in METRICS:
        raise DataError(f"metric: expected one of {', '.join(METRICS)}, found {metric!r}")
    values = host_array(value, name)
    if values.ndim != 2 or values.size == 0 or values.dtype.kind not in "fiub":
        raise DataError(
            f"{name}: expected numbers of shape (images, features), with at least one of each, "
            f"found {values.dtype} of shape {values.shape}; give one row of features an image"
        )
    parts = spans(len(values), GALLERY_BLOCK)
    norms = np.concatenate([_norms(_float64(values[rows])) for rows in parts])
    bad = np.flatnonzero(~(norms < _LARGEST_NORM))
    if len(bad):
        raise DataError(
            f"{name}: expected finite features, found NaN, infinite or huge values in {len(bad):,} "
            f"of {len(values):,} rows, first in row {bad[0]}; if training diverged, lower the "
            "learning rate"
        )
    return Features(values, norms, metric == "cosine")


def spans(count: int, size: int) -> Iterator[slice]:
    """Cut ``range(count)`` into slices of at most ``size``."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def tiles(queries: Block, gallery: Features) -> Iterator[tuple[int, Block, np.ndarray]]:
    """Yield each gallery block's first row, the block, and its cosines with the queries.

    The cosines are float32 estimates, for ``bounds``, and the next tile overwrites them.
    """
    directions = unit_rows(queries)
    buffer = np.empty(len(directions) * min(len(gallery), GALLERY_BLOCK), np.float32)
    for rows in spans(len(gallery), GALLERY_BLOCK):
        items = gallery.block(rows)
        cosines = buffer[: len(directions) * len(items.norms)].reshape(len(directions), -1)
        yield rows.start, items, inner_products(directions, unit_rows(items), cosines)


def inner_products(
    first: np.ndarray, second: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Return `first @ second.T`, by SciPy's BLAS.

    That of NumPy 1.23, which MXNet needs, does not know recent CPUs and is five times slower there.
    """
    from scipy.linalg.blas import get_blas_funcs

    gemm, buffer = get_blas_funcs("gemm", (first, second)), None if out is None else out.T
    return gemm(1.0, second.T, first.T, c=buffer, trans_a=True, overwrite_c=True).T


def distance_matrix(queries: Block, items: Block) -> np.ndarray:
    """Return ``exact`` for all pairs, but for the rounding of a float64 matrix product."""
    products = inner_products(queries.values, items.values)
    if items.cosine:
        products *= _reciprocals(queries.norms)[:, None]
        distances, scale = 1 - products * _reciprocals(items.norms), 1.0
    else:
        scale = np.add.outer(queries.norms**2, items.norms**2)
        distances = scale - 2 * products
    distances[distances < _ROUNDING * scale] = 0
    return distances


def first_copies(values: np.ndarray) -> np.ndarray:
    """For each row, the first row that is equal to it."""
    firsts: dict[int, int] = {}
    return np.array([firsts.setdefault(hash(v.tobytes()), row) for row, v in enumerate(values)])


def pair_distances(
    queries: Block, rows: np.ndarray, gallery: Features, items: np.ndarray
) -> np.ndarray:
    """Return ``exact`` for each pair of a row of the queries and an item of the gallery."""
    distances = np.empty(len(items))
    for pairs in spans(len(items), GALLERY_BLOCK):
        _fill_pairs(queries, rows[pairs], gallery.block(items[pairs]), distances[pairs])
    return distances


@kernel
def rounding_error(width: int) -> float:
    """The worst case for a float32 dot product of unit vectors, summed in any order."""
    return np.expm1((width + 8) * 2.0**-24)


@kernel
def bounds(
    queries: Block, query: int, items: Block, cosines: np.ndarray, low: np.ndarray, high: np.ndarray
) -> None:
    """Fill ``low`` and ``high`` with bounds on ``exact`` for one query and all the items."""
    error = rounding_error(items.values.shape[1])
    estimates, norms = cosines[query], items.norms
    if items.cosine:
        for item in range(len(norms)):
            low[item] = 1.0 - estimates[item] - error
            high[item] = 1.0 - estimates[item] + error
    else:
        norm = queries.norms[query]
        for item in range(len(norms)):
            squares = norm * norm + norms[item] * norms[item]
            estimate = squares - 2.0 * norm * norms[item] * estimates[item]
            low[item] = estimate - error * squares
            high[item] = estimate + error * squares


@kernel
def exact(queries: Block, query: int, items: Block, item: int) -> float:
    """Return one minus the cosine, or the squared Euclidean distance, of two rows."""
    first, second = queries.values[query], items.values[item]
    if not items.cosine:
        difference = first - second
        return _dot(difference, difference)
    scale = queries.norms[query] * items.norms[item]
    # A row of zeros has no direction, and counts as at right angles to everything.
    return max(0.0, 1.0 - _dot(first, second) / scale) if scale > 0 else 1.0


@kernel
def _fill_pairs(queries: Block, rows: np.ndarray, items: Block, out: np.ndarray) -> None:
    for pair in range(len(rows)):
        out[pair] = exact(queries, rows[pair], items, pair)


@kernel
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    # Four running sums, spelled out: the compiler must not be free to choose the order.
    a = b = c = d = 0.0
    for group in range(len(first) // 4):
        a += first[4 * group] * second[4 * group]
        b += first[4 * group + 1] * second[4 * group + 1]
        c += first[4 * group + 2] * second[4 * group + 2]
        d += first[4 * group + 3] * second[4 * group + 3]
    for position in range(len(first) // 4 * 4, len(first)):
        a += first[position] * second[position]
    return (a + b) + (c + d)


@kernel
def _norms(values: np.ndarray) -> np.ndarray:
    norms = np.empty(len(values))
    for row in range(len(values)):
        norms[row] = np.sqrt(_dot(values[row], values[row]))
    return norms


def unit_rows(block: Block) -> np.ndarray:
    """The rows as float32 of length 1. A row of zeros stays as it is."""
    scales, unit = _reciprocals(block.norms), np.empty(block.values.shape, np.float32)
    return np.multiply(block.values, scales[:, None], out=unit, casting="same_kind")


def _reciprocals(norms: np.ndarray) -> np.ndarray:
    return 1.0 / np.where(norms > 0, norms, np.inf)


def _float64(values: np.ndarray) -> np.ndarray:
    # Always a copy, so that read-only or Fortran-ordered input needs no kernels of its own.
    return np.array(values, np.float64, order="C")
