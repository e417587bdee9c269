"""Which gallery images are a query's true matches."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.metrics.distances import Features, host_array

# Fewer queries than this could be in the gallery by coincidence, with coarse features.
_LEAST_REPEATS = 5


class Matches(NamedTuple):
    """The true matches of some queries, as pairs in order of query."""

    queries: np.ndarray  # Counted from the first of these queries.
    items: np.ndarray
    offsets: np.ndarray  # Query q has the pairs offsets[q]:offsets[q + 1].


class Protocol:
    """Market-1501's rule: a match has the query's identity and, given cameras, another camera.

    An image with the query's identity and camera is neither a match nor a miss. Nor is the query
    itself, where `exclude_self` finds it in the gallery.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        query_pids: Any,
        gallery_pids: Any,
        query_cameras: Any = None,
        gallery_cameras: Any = None,
    ) -> None:
        if (query_cameras is None) != (gallery_cameras is None):
            raise DataError(
                "only one of query_cameras and gallery_cameras is given; give both, or neither to "
                "ignore cameras"
            )
        self.query_pids, self.gallery_pids = _codes(query_pids, gallery_pids, "pids", shape)
        self._cameras: list[np.ndarray] | None = None
        if query_cameras is not None:
            self._cameras = _codes(query_cameras, gallery_cameras, "cameras", shape)
        self._by_identity = np.argsort(self.gallery_pids, kind="stable")
        ordered = self.gallery_pids[self._by_identity]
        self._first = np.searchsorted(ordered, self.query_pids)
        self._counts = np.searchsorted(ordered, self.query_pids, "right") - self._first
        self.most_matches = int(self._counts.max())
        self._require_a_match(
            "no query has a match from another camera, so there is nothing to score; to ignore "
            "cameras, leave out query_cameras and gallery_cameras"
        )

    def exclude_self(self, queries: Features, gallery: Features) -> None:
        """If the queries are rows of the gallery, keep each from matching itself or its copies."""
        if self._cameras is not None or not np.isin(queries.norms, gallery.norms).all():
            return
        seen: dict[tuple[int, bytes], int] = {}

        def numbered(features: Features, pids: np.ndarray) -> np.ndarray:
            numbers = np.full(len(features), -1)
            for row in np.flatnonzero(np.isin(features.norms, queries.norms)).tolist():
                key = pids[row], features.values[row].astype(np.float64).tobytes()
                numbers[row] = seen.setdefault(key, len(seen))
            return numbers

        own, others = numbered(queries, self.query_pids), numbered(gallery, self.gallery_pids)
        distinct, repeats = own.max() + 1, np.isin(others, own).sum()
        # Features that merely coincide, such as one-hot ones, recur many times on a side.
        is_subset = np.isin(own, others).all() and max(len(own), repeats) <= 1.1 * distinct
        is_same = np.array_equal(own, others)
        if is_same and (queries.values is gallery.values or distinct > 2):
            recur = len(own) > 2 * distinct
            self.exclude_pairs(*((np.arange(len(own)),) * 2 if recur else (own, others)))
        elif is_subset and distinct >= _LEAST_REPEATS:
            self.exclude_pairs(own, others)

    def exclude_pairs(self, query_keys: np.ndarray, gallery_keys: np.ndarray) -> None:
        """Without cameras, have each query ignore the gallery images that have its key."""
        if self._cameras is None:
            self._cameras = [query_keys, gallery_keys]
            self._require_a_match(
                "the queries are the same images as the gallery, and each could match only "
                "itself; give two or more images of each identity, or other images as queries"
            )

    def matches(self, rows: slice | np.ndarray) -> Matches:
        """Return the true matches of these queries, each query's in gallery order."""
        counts = self._counts[rows]
        queries = np.repeat(np.arange(len(counts)), counts)
        shifts = self._first[rows] - (np.cumsum(counts) - counts)
        items = self._by_identity[np.arange(len(queries)) + shifts[queries]]
        if self._cameras is not None:
            keep = self._cameras[0][rows][queries] != self._cameras[1][items]
            queries, items = queries[keep], items[keep]
        return Matches(queries, items, np.searchsorted(queries, np.arange(len(counts) + 1)))

    def _require_a_match(self, message: str) -> None:
        candidates = np.flatnonzero(self._counts)
        if not len(candidates):
            raise DataError(
                "no query's identity is in the gallery, so there is nothing to score; check that "
                "query_pids and gallery_pids hold person ids from the same set"
            )
        if not any(len(self.matches(slice(row, row + 1)).items) for row in candidates):
            raise DataError(message)


def copies_of_queries(
    queries: np.ndarray,
    gallery: np.ndarray,
    query_cameras: np.ndarray | None = None,
    gallery_cameras: np.ndarray | None = None,
) -> np.ndarray:
    """A mask of the gallery images that would count as a match of a query that they are a copy of.

    `queries` and `gallery` have a row (identity, image digest) for each image. A copy from the
    query's own camera is no match, and stays, as in the benchmarks that have such copies.
    """
    cameras = defaultdict(set)
    own = [0] * len(queries) if query_cameras is None else query_cameras.tolist()
    for key, camera in zip(map(tuple, queries.tolist()), own, strict=True):
        cameras[key].add(camera)
    others = [1] * len(gallery) if gallery_cameras is None else gallery_cameras.tolist()
    pairs = zip(map(tuple, gallery.tolist()), others, strict=True)
    return np.array([bool(cameras.get(key, set()) - {camera}) for key, camera in pairs], bool)


def _codes(query: Any, gallery: Any, kind: str, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Number the labels of both sides alike, whether they are numbers or names."""
    first = checked_labels(query, f"query_{kind}", shape[0])
    second = checked_labels(gallery, f"gallery_{kind}", shape[1])
    if (first.dtype.kind == "U") != (second.dtype.kind == "U"):
        raise DataError(
            f"query_{kind} holds {first.dtype} but gallery_{kind} holds {second.dtype}; give "
            "numbers for both or names for both"
        )
    # As Python objects, int64 and uint64 ids compare exactly; NumPy would make floats of them.
    common = first.dtype.kind == second.dtype.kind
    labels = np.concatenate([first, second], dtype=None if common else object)
    return np.split(np.unique(labels, return_inverse=True)[1].astype(np.int64), [len(first)])


def checked_labels(value: Any, name: str, count: int) -> np.ndarray:
    """Check that `value` is a number or a name for each of `count` images."""
    labels = host_array(value, name)
    if labels.dtype.kind == "O":  # Such as a data frame's column of names.
        labels = np.array(labels.tolist())
    if labels.shape != (count,):
        raise DataError(
            f"{name}: expected {count:,} values, one for each image, found shape {labels.shape}"
        )
    if labels.dtype.kind not in "iufUb" or (labels != labels).any():
        raise DataError(f"{name}: expected numbers or names, found None, NaN or other objects")
    return labels
