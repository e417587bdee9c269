"""Labels from features: grouping unlabelled images into identities, and finding wrong labels.

The constants were chosen on Market-1501's training split; `benchmarks/labelling.py` checks them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from gluon_reid.core.errors import require_int
from gluon_reid.core.public import public
from gluon_reid.metrics.distances import (
    QUERY_BLOCK,
    check_features,
    first_copies,
    inner_products,
    spans,
    unit_rows,
)
from gluon_reid.metrics.protocol import checked_labels
from gluon_reid.metrics.reranking import expanded_sets, neighbour_graph, neighbourhoods, weighted
from gluon_reid.metrics.tracklets import pool_tracklets

_SIZES = (1, 2, 3, 5, 8, 13, 20, 30, 50)  # of neighbourhoods: the k1 of re-ranking
_NEGLIGIBLE_OVERLAP = 0.03
_BANDWIDTH = 0.2  # the cosine distance over which a neighbour's weight falls to 1 / e
_USUAL_COSINE = 0.43  # of two centred features at the edge of one person's images
_LEAST_COSINE = 0.2  # below which two centred features are of different people
_CAMERA_PRIOR = 20  # With this many images, half of a camera's mean is put down to the camera.
_LARGE_SET = 10_000
_SAMPLED_ROWS = 2000  # from which the whitening and the silhouettes are estimated
_BLOCK_VALUES = 1 << 23


@public("gluon_reid.metrics")
class Suspect(NamedTuple):
    """A label that the features speak against.

    Attributes:
        row: The image. For two identities, that of `label` which is most like `likelier`.
        label: The label that it has.
        likelier: The label that it seems to belong to.
        kind: "image" if this image is misfiled, or "identity" if both labels are one person.
        score: Larger is likelier.
    """

    row: int
    label: Any
    likelier: Any
    kind: Literal["image", "identity"]
    score: float


class _Grouping(NamedTuple):
    """The groups that one size of neighbourhood gives."""

    groups: np.ndarray
    size: int
    silhouette: float
    edge_cosine: float  # the median cosine of an image with its neighbour of rank `size`


def centred(features: Any, cameras: Any = None) -> np.ndarray:
    """The features less their mean, and less each camera's mean, as rows of length 1."""
    checked = check_features(features, "features", "cosine")
    units = np.empty(checked.values.shape, np.float32)
    for rows in spans(len(units), QUERY_BLOCK):
        units[rows] = unit_rows(checked.block(rows))
    units -= units.sum(axis=0, dtype=np.float64) / (len(units) + 1)  # Equal rows stay equal.
    if cameras is not None:
        members = _members(_codes(cameras, "cameras", len(units)))
        offsets = members @ units / (members.getnnz(axis=1)[:, None] + _CAMERA_PRIOR)
        units -= members.T @ offsets.astype(np.float32)
    units /= np.maximum(np.sqrt(np.einsum("ij,ij->i", units, units)), 1e-12)[:, None]
    return units


@public()
def cluster(
    features: Any, *, cameras: Any = None, tracks: Any = None, frames: Any = None
) -> np.ndarray:
    """Group images into identities, given neither their number nor a radius.

    This is average linkage on the overlap of k-reciprocal neighbourhoods, whose size is chosen to
    fit the features. Memory is linear in the number of images, and time is quadratic.

    Args:
        features: One row an image.
        cameras: Each image's camera. What a camera's images have in common then does not count.
        tracks: Each image's track. A track's images stay together, and count as one.
        frames: The frame that each was cut from. Two tracks or crops of one frame stay apart.

    Returns:
        An int64 group for each row, from 0 in order of appearance, or -1 if it stands alone.

    >>> gr.cluster([[9, 0], [0, 9], [8, 1], [1, 8]]).tolist()
    [0, 1, 0, 1]
    """
    values = check_features(features, "features", "cosine").values
    owners = np.arange(len(values)) if tracks is None else _codes(tracks, "tracks", len(values))
    if tracks is not None:
        values, _, cameras, _ = pool_tracklets(values, owners, cameras=cameras)
    apart = sparse.csr_matrix((len(values), len(values)), dtype=np.float32)
    if frames is not None:
        seen = _members(owners) @ _members(_codes(frames, "frames", len(owners))).T
        apart = seen @ seen.T
    units = centred(values, cameras)
    groups = _without_outliers(units, _best_grouping(units, apart))
    groups = groups[first_copies(values)][owners]  # Copies may be more than a neighbourhood holds.
    _, firsts, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    numbers = np.argsort(np.argsort(np.where(sizes > 1, firsts, len(groups))))
    return np.where(sizes > 1, numbers, -1)[groups].astype(np.int64)


def _best_grouping(units: np.ndarray, apart: sparse.csr_matrix) -> np.ndarray:
    """Try several sizes of neighbourhood, as a set may have 4 images of each person, or 60."""
    tried, best = [_Grouping(np.arange(len(units)), 0, 0.0, np.inf)], 0.0
    for each in _groupings(units, apart):
        tried.append(each)
        best = max(best, each.silhouette)
        if each.silhouette < best and each.edge_cosine < _USUAL_COSINE:
            break
        if each.edge_cosine < _LEAST_COSINE and len(units) > _LARGE_SET:
            break  # A larger size would add only other people, and gigabytes.
    # Where the model is weak, silhouettes are low and favour small groups of near copies. Among
    # those that are nearly the best, the cosine at the neighbourhood's edge then decides.
    close = [each for each in tried if each.silhouette >= best - max(0.0, 0.15 - best / 3)]
    chosen = min(close, key=lambda each: abs(each.edge_cosine - _USUAL_COSINE))
    groups = _without_outliers(units, chosen.groups)
    # People with far fewer images than that size may have been put together, so try them again.
    rest = np.flatnonzero(np.bincount(groups)[groups] < chosen.size / 3)
    if 0 < len(rest) < len(units) / 2:
        groups[rest] = 2 * len(groups) + _best_grouping(units[rest], apart[rest][:, rest])
    return np.unique(groups, return_inverse=True)[1]


def _groupings(units: np.ndarray, apart: sparse.csr_matrix) -> Iterator[_Grouping]:
    """The groups for each size of neighbourhood, from the smallest on."""
    some = np.arange(0, len(units), 1 + len(units) // _SAMPLED_ROWS)
    images = check_features(_whitened(units, some), "features", "cosine")
    nearest, scales = neighbourhoods(images, _SIZES[-1] + 1)[0], np.full(len(units), _BANDWIDTH)
    edges = np.median([np.sort(units[nearest[row]] @ units[row])[::-1] for row in some], axis=0)
    for size in (size for size in _SIZES if size < len(units)):
        # Each image is averaged with its nearest, as in re-ranking, but a far one weighs little.
        blend = weighted(images, neighbour_graph(nearest[:, : max(1, size // 3)]), scales)
        vectors = blend @ weighted(images, expanded_sets(nearest, size), scales)
        least_overlap = min(max(0.012 * size, 0.22), 0.42)
        groups = _average_linkage(_overlaps(vectors), apart, least_overlap)
        yield _Grouping(groups, size, _silhouette(units, groups, some), edges[size])


def _whitened(units: np.ndarray, some: np.ndarray) -> np.ndarray:
    """Damp the strongest directions: in a large set they are light and view, not people."""
    _, lengths, axes = np.linalg.svd(units[some], full_matrices=False)
    power = 0.3 * min(1.0, len(units) / 3000)
    damping = 1 - (1 + lengths**2 / len(some) / 0.004) ** -power
    removed, whitened = np.ascontiguousarray(axes.T * damping), units.copy()
    for rows in spans(len(units), QUERY_BLOCK):
        whitened[rows] -= inner_products(inner_products(units[rows], axes), removed)
    return whitened


def _overlaps(vectors: sparse.csr_matrix) -> sparse.csr_matrix:
    """The Bhattacharyya coefficient of each two rows, where it is not negligible."""
    roots = vectors.sqrt().astype(np.float32)
    others, parts = roots.T.tocsr(), []
    for rows in spans(roots.shape[0], QUERY_BLOCK):
        part = roots[rows] @ others
        part.data[part.data < _NEGLIGIBLE_OVERLAP] = 0
        part.eliminate_zeros()
        parts.append(part.copy())  # The copy lets go of the room that the zeros took.
    return sparse.vstack(parts, "csr")


def _average_linkage(sums: sparse.csr_matrix, apart: sparse.csr_matrix, least: float) -> np.ndarray:
    """Join groups that are each other's best partner, while their mean overlap is `least` or more.

    That gives SciPy's average linkage, which itself needs a dense matrix.
    """
    groups = np.arange(sums.shape[0])
    if apart.nnz:
        sums = sums - (apart > 0).astype(np.float32) * np.inf
    while True:
        sizes, own = np.bincount(groups), np.arange(sums.shape[0])
        pairs = np.flatnonzero(sums.data >= least)  # No mean is above its sum.
        ends = np.c_[sums.indptr.searchsorted(pairs, "right") - 1, sums.indices[pairs]]
        means = sums.data[pairs] / sizes[ends].prod(axis=1)
        joinable = np.flatnonzero((means >= least) & (ends[:, 0] < ends[:, 1]))
        if not len(joinable):
            return groups
        # One order of all the pairs, so that the best pair is mutual whatever the ties.
        ends = ends[joinable[np.argsort(-means[joinable], kind="stable")]]
        is_best = np.zeros(ends.size, bool)
        is_best[np.unique(ends, return_index=True)[1]] = True
        first, second = ends[is_best.reshape(-1, 2).all(axis=1)].T
        own[second] = first
        joined = np.unique(own, return_inverse=True)[1]
        members = _members(joined)
        sums, groups = members @ sums @ members.T, joined[groups]


def _silhouette(units: np.ndarray, groups: np.ndarray, some: np.ndarray) -> float:
    """How much nearer these rows are to their own group than to the next, from -1 to 1."""
    sizes, sums, total = np.bincount(groups), _members(groups) @ units, 0.0
    for part in spans(len(some), 1 + _BLOCK_VALUES // len(sizes)):
        cosines, own = inner_products(units[some[part]], sums), groups[some[part]]
        at = np.arange(len(own)), own
        near = 1 - (cosines[at] - 1) / np.maximum(sizes[own] - 1, 1)
        cosines /= sizes
        cosines[at] = -1 if len(sizes) > 1 else 0
        far = 1 - cosines.max(axis=1)
        total += ((far - near) / np.maximum(np.maximum(near, far), 1e-6))[sizes[own] > 1].sum()
    return total / len(some)


def _without_outliers(units: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Take a row out of a group that it is unlike: even a person seen once has neighbours."""
    others, sums = np.bincount(groups)[groups] - 1, _members(groups) @ units
    parts = spans(len(units), QUERY_BLOCK)
    totals = np.concatenate([np.einsum("ij,ij->i", units[p], sums[groups[p]]) for p in parts])
    cosines = (totals - 1) / np.maximum(others, 1)
    least = max(_LEAST_COSINE, np.median(cosines[others > 0]) / 2) if others.any() else 0
    return np.where(cosines < least, len(groups) + np.arange(len(groups)), groups)


@public()
def suspect_labels(features: Any, labels: Any, *, top: int | None = None) -> list[Suspect]:
    """List images under the wrong label, and labels that are one person, the likeliest first.

    An image is suspect if it is more like another label's images than like the rest of its own.

    Args:
        features: One row an image.
        labels: Each image's identity, as a number or a name.
        top: The most suspects to give.

    >>> features = [[9, 0], [8, 1], [9, 1], [0, 9], [1, 8], [1, 9]]
    >>> gr.suspect_labels(features, ["Ana", "Ana", "Bo", "Bo", "Bo", "Bo"])[0][:3]
    (2, 'Bo', 'Ana')
    """
    if top is not None:
        require_int("top", top)
    units = centred(features)
    names, codes = np.unique(checked_labels(labels, "labels", len(units)), return_inverse=True)
    if len(names) < 2:
        return []
    own, other, likelier = np.empty(len(units)), np.empty(len(units)), np.empty_like(codes)
    for rows, likeness in _likeness(units, codes):
        at = np.arange(len(likeness)), codes[rows]
        own[rows], likeness[at] = likeness[at], -np.inf
        other[rows], likelier[rows] = likeness.max(axis=1), likeness.argmax(axis=1)
    if (is_alone := np.isinf(own)).all():
        return []
    own[is_alone] = np.median(own[~is_alone])
    margins, sizes = other - own, np.bincount(codes)
    # Two labels are one person if most images of both look to the other, from unusually near.
    # The factor lists them after the clearly misfiled images, and before the doubtful ones.
    excess = margins - np.median(margins) / 3
    pairs, counts = np.unique(np.sort(np.c_[codes, likelier]), axis=0, return_counts=True)
    found: list[tuple[int, Any, float]] = []
    for pair in pairs[counts > 0.6 * sizes[pairs].sum(axis=1)]:
        rows = np.flatnonzero(np.isin(codes, pair))
        if (score := 4 * np.median(excess[rows])) > 0:
            rows = rows[np.isin(likelier[rows], pair)]
            smaller = rows[codes[rows] == codes[rows][sizes[codes[rows]].argmin()]]
            found.append((smaller[other[smaller].argmax()], "identity", score))
            margins[rows] = 0
    found += [(row, "image", margins[row]) for row in np.flatnonzero(margins > 1e-6)]
    return [
        Suspect(int(row), names[codes[row]].item(), names[likelier[row]].item(), kind, float(score))
        for row, kind, score in sorted(found, key=lambda each: -each[2])[:top]
    ]


def _likeness(units: np.ndarray, codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For blocks of rows and each label, the cosine to its nearest image plus that to its mean.

    A row is left out of its own label, whose value is minus infinity if it has no other.
    """
    order, sums = np.argsort(codes, kind="stable"), _members(codes) @ units
    ordered, starts = units[order], np.searchsorted(codes[order], np.arange(len(sums)))
    squares = np.square(sums).sum(axis=1)
    for part in spans(len(units), 1 + _BLOCK_VALUES // len(units)):
        cosines, own = inner_products(ordered[part], ordered), codes[order[part]]
        np.fill_diagonal(cosines[:, part], -np.inf)
        products, at = inner_products(ordered[part], sums), (np.arange(len(own)), own)
        means = products / np.sqrt(np.maximum(squares, 1e-6))
        means[at] = (products[at] - 1) / np.sqrt(
            np.maximum(squares[own] - 2 * products[at] + 1, 1e-6)
        )
        yield order[part], np.maximum.reduceat(cosines, starts, axis=1) + means


def _codes(labels: Any, name: str, count: int) -> np.ndarray:
    return np.unique(checked_labels(labels, name, count), return_inverse=True)[1]


def _members(codes: np.ndarray) -> sparse.csr_matrix:
    """A row for each code, with a 1 at each of its places."""
    return sparse.csr_matrix((np.ones(len(codes), np.float32), (codes, np.arange(len(codes)))))
