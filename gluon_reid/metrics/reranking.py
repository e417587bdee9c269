"""k-reciprocal re-ranking (Zhong et al., 2017) on sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.jit import kernel
from gluon_reid.core.public import public
from gluon_reid.metrics.distances import (
    QUERY_BLOCK,
    Features,
    check_pair,
    distance_matrix,
    first_copies,
    pair_distances,
    spans,
)
from gluon_reid.metrics.ranking import neighbours

_BLOCK_DISTANCES = 1 << 21


@public("gluon_reid.metrics")
class Reranked:
    """A (queries, gallery images) matrix of re-ranked distances, whose rows are made on demand.

    Index it by query, pass it to ``evaluate_distances``, or get all of it with ``np.asarray``.
    """

    def __init__(
        self,
        queries: Features,
        gallery: Features,
        vectors: sparse.csr_matrix,
        scales: np.ndarray,
        weight: float,
    ) -> None:
        self.shape = (len(queries), len(gallery))
        self.features = queries, gallery
        self._scales, self._weight = scales, weight
        self._gallery = gallery.block(slice(None))
        self._query_vectors = vectors[: len(queries)]
        self._gallery_vectors = _parts(vectors[len(queries) :].tocsc())
        # A matrix product rounds identical rows differently, so each takes its first copy's value.
        self._copies = first_copies(gallery.values)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, queries: int | slice | np.ndarray) -> np.ndarray:
        chosen = np.arange(len(self))[queries]
        rows = chosen.reshape(-1)
        distances = np.empty((len(rows), self.shape[1]), np.float32)
        for part in spans(len(rows), max(1, _BLOCK_DISTANCES // self.shape[1])):
            original, jaccard = self._original(rows[part]), self._jaccard(rows[part])
            distances[part] = self._weight * original + (1 - self._weight) * jaccard
        return distances.reshape(*chosen.shape, self.shape[1])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def _original(self, rows: np.ndarray) -> np.ndarray:
        distances = distance_matrix(self.features[0].block(rows), self._gallery)
        return distances[:, self._copies] / self._scales[rows, None]

    def _jaccard(self, rows: np.ndarray) -> np.ndarray:
        shared = np.zeros((len(rows), self.shape[1]))
        _add_minima(_parts(self._query_vectors[rows]), self._gallery_vectors, shared)
        return 1 - shared / (2 - shared)  # Each vector sums to 1, so the maxima sum to 2 - shared.


@public()
def rerank(
    query: Any,
    gallery: Any,
    *,
    k1: int = 20,
    k2: int = 6,
    weight: float = 0.3,
    metric: str = "cosine",
) -> Reranked:
    """Return query-to-gallery distances that also count the near neighbours two images share.

    Memory is linear in the number of images, and time is quadratic.

    Args:
        query: The queries' features, one row an image.
        gallery: The gallery's features.
        k1: The size of the neighbourhoods.
        k2: How many images, itself included, each image is averaged with.
        weight: The paper's lambda: the share of the original distance in the result. That
            distance is squared, and scaled so that each image's largest is 1.
        metric: ``"cosine"`` or ``"euclidean"``.

    >>> query, gallery = np.split(np.random.default_rng(0).random((50, 8)), [10])
    >>> np.asarray(gr.rerank(query, gallery)).shape
    (10, 40)
    """
    require_int("k1", k1)
    require_int("k2", k2)
    if not 0 <= weight <= 1:
        raise DataError(f"weight must be from 0 to 1, not {weight!r}")
    queries, items = check_pair(query, gallery, metric)
    values = np.concatenate([queries.values, items.values])
    images = Features(values, np.concatenate([queries.norms, items.norms]), items.cosine)
    nearest, scales = neighbourhoods(images, max(k1 + 1, k2))
    vectors = _sum_to_one(neighbour_graph(nearest[:, :k2])) @ weighted(
        images, expanded_sets(nearest, k1), scales
    )
    return Reranked(queries, items, vectors, scales, weight)


def neighbourhoods(images: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's nearest images, from itself on, and its distance to the farthest of all."""
    nearest, _, farthest = neighbours(images, images, count)
    return _self_first(nearest), np.where(farthest > 0, farthest, 1.0)


def weighted(images: Features, vectors: sparse.csr_matrix, scales: np.ndarray) -> sparse.csr_matrix:
    """Fill each image's set of neighbours with weights that fall with distance, and sum to 1."""
    for rows in spans(len(images), QUERY_BLOCK):
        pairs = slice(vectors.indptr[rows.start], vectors.indptr[rows.stop])
        counts = np.diff(vectors.indptr[rows.start : rows.stop + 1])
        owners = np.repeat(np.arange(len(counts)), counts)
        distances = pair_distances(images.block(rows), owners, images, vectors.indices[pairs])
        vectors.data[pairs] = np.exp(-distances / scales[rows][owners])
    return _sum_to_one(vectors)


def _self_first(nearest: np.ndarray) -> np.ndarray:
    """Make each image its own first neighbour, which an identical earlier image would be."""
    own = np.arange(len(nearest))[:, None]
    others = np.argsort(nearest == own, axis=1, kind="stable")[:, :-1]
    return np.hstack([own, np.take_along_axis(nearest, others, 1)])


def expanded_sets(nearest: np.ndarray, k1: int) -> sparse.csr_matrix:
    """Add to each k1-reciprocal set its members' smaller sets that are over 2/3 inside it.

    The paper accepts exactly two thirds too, but the code behind published scores does not.
    """
    sets, halves = _reciprocal(nearest, k1), _reciprocal(nearest, round(k1 / 2))
    accepted = (sets @ halves.T).multiply(sets).tocsr()
    accepted.data = 1.0 * (3 * accepted.data > 2 * halves.getnnz(axis=1)[accepted.indices])
    accepted.eliminate_zeros()
    return sets + accepted @ halves


def _reciprocal(nearest: np.ndarray, k: int) -> sparse.csr_matrix:
    graph = neighbour_graph(nearest[:, : k + 1])
    return graph.multiply(graph.T).tocsr()


def neighbour_graph(nearest: np.ndarray) -> sparse.csr_matrix:
    """A row for each image, with a 1 at each of its neighbours."""
    count, k = nearest.shape
    entries = (np.ones(nearest.size), nearest.flatten(), np.arange(count + 1) * k)
    return sparse.csr_matrix(entries, shape=(count, count))


def _sum_to_one(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.diags(1 / np.ravel(matrix.sum(axis=1))) @ matrix


def _parts(matrix: sparse.spmatrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr, matrix.indices, matrix.data


@kernel
def _add_minima(queries: tuple, gallery: tuple, out: np.ndarray) -> None:
    """Sum the element-wise minima of each query's vector (CSR) and each gallery vector (CSC)."""
    query_offsets, members, query_weights = queries
    item_offsets, items, item_weights = gallery
    for query in range(len(out)):
        for entry in range(query_offsets[query], query_offsets[query + 1]):
            member = members[entry]
            for other in range(item_offsets[member], item_offsets[member + 1]):
                out[query, items[other]] += min(query_weights[entry], item_weights[other])
