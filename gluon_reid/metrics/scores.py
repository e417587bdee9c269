"""CMC, average precision and INP from the ranks of the true matches, with their intervals."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public

_RANKS = (1, 5, 10)
_RESAMPLES = 2000
_FEWEST_TO_COMPARE = 6  # By chance alone, one model wins on all of five identities 6% of the time.


class QueryScores(NamedTuple):
    """A value for each query that has a true match.

    Attributes:
        rows: Its row among the queries.
        identities: A number that the queries of one identity share.
        first_ranks: The rank of its first match, from 1.
        ap, ap_trapezoid, inp: What `Scores` has the means of.
    """

    rows: np.ndarray
    identities: np.ndarray
    first_ranks: np.ndarray
    ap: np.ndarray
    ap_trapezoid: np.ndarray
    inp: np.ndarray

    def by_name(self) -> dict[str, np.ndarray]:
        """The values under the names of their means in `Scores.as_dict`."""
        hits = {f"rank{k}": 1.0 * (self.first_ranks <= k) for k in _RANKS}
        return hits | {"mAP": self.ap, "mAP_trapezoid": self.ap_trapezoid, "mINP": self.inp}


class Difference(NamedTuple):
    """By how much one score is above another, and the 95% interval of that."""

    value: float
    low: float
    high: float


@public("gluon_reid.metrics")
@dataclass(frozen=True, eq=False)
class Scores:
    """Retrieval scores, each from 0 to 1 and averaged over the queries that have a true match.

    Attributes:
        cmc: ``cmc[k - 1]`` is the share of queries with a match among their first k results.
            It is as long as the gallery.
        mean_ap: The mean of i / r, where the i-th match has rank r.
        mean_ap_trapezoid: Market-1501's own AP, which averages i / r with (i - 1) / (r - 1).
        minp: The number of matches over the rank of the last one.
        scored_queries: How many queries the means are taken over.
        skipped_queries: How many have no true match in the gallery, and are left out.
        queries: Each scored query's own figures.
        closed_set: Whether the model is known to be trained on other photos of the same people.
    """

    cmc: np.ndarray
    mean_ap: float
    mean_ap_trapezoid: float
    minp: float
    scored_queries: int
    skipped_queries: int
    queries: QueryScores = field(repr=False)
    closed_set: bool = False

    @classmethod
    def of(cls, queries: QueryScores, shape: tuple[int, ...]) -> Scores:
        """The means over `queries`, for `shape = (all queries, gallery images)`."""
        scored = len(queries.rows)
        cmc = np.cumsum(np.bincount(queries.first_ranks - 1, minlength=shape[1])) / scored
        ap, trapezoid, inp = (
            float(values.mean()) for values in (queries.ap, queries.ap_trapezoid, queries.inp)
        )
        return cls(cmc, ap, trapezoid, inp, scored, shape[0] - scored, queries)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each score in `as_dict`, from resampling the queries' identities."""
        values, identities = self.queries.by_name(), self.queries.identities
        # Resampling cannot show a kind of person that no query happened to be, as where all are
        # right. Such people may be up to 1 - `seen` of all.
        seen = 0.025 ** (1 / len(np.unique(identities)))
        return {
            name: (min(low, mean * seen), max(high, 1 - (1 - mean) * seen))
            for name, (mean, low, high) in _bootstrap(values, identities).items()
        }

    def compare(self, other: Scores) -> dict[str, Difference]:
        """Each score less that of `other` on the same queries, which are resampled for both alike.

        With fewer than six identities, the intervals run from -1 to 1.
        """
        if not all(map(np.array_equal, self.queries[:2], other.queries[:2])):
            raise DataError("compare: the scores are of different queries; score both on one set")
        own, others = self.queries.by_name(), other.queries.by_name()
        found = _bootstrap({n: own[n] - others[n] for n in own}, self.queries.identities)
        if len(np.unique(self.queries.identities)) < _FEWEST_TO_COMPARE:
            return {name: Difference(each.value, -1.0, 1.0) for name, each in found.items()}
        return found

    def rank(self, k: int) -> float:
        """Return the rank-k accuracy, also where the gallery has fewer than k images."""
        require_int("k", k)
        return float(self.cmc[min(k, len(self.cmc)) - 1])

    def as_dict(self) -> dict[str, float]:
        """Return the scores under the names that ``metrics.json`` uses."""
        return {
            **{f"rank{k}": self.rank(k) for k in _RANKS},
            "mAP": self.mean_ap,
            "mAP_trapezoid": self.mean_ap_trapezoid,
            "mINP": self.minp,
            "skipped_queries": self.skipped_queries,
            **({"closed_set": True} if self.closed_set else {}),
        }

    def __str__(self) -> str:
        ranks = "  ".join(f"rank-{k} {self.rank(k):.1%}" for k in _RANKS)
        text = f"{ranks}  mAP {self.mean_ap:.1%}  mINP {self.minp:.1%}"
        if self.skipped_queries:
            total = self.skipped_queries + self.scored_queries
            text += f"  (skipped {self.skipped_queries:,} of {total:,} queries: no true match)"
        return f"{text}  (closed-set)" if self.closed_set else text

    def describe_intervals(self) -> str:
        """The intervals of the scores that `str` shows, on one line."""
        return "  ".join(
            f"{name.replace('rank', 'rank-')} {100 * low:.1f} to {high:.1%}"
            for name, (low, high) in self.intervals.items()
            if name != "mAP_trapezoid"
        )


def _bootstrap(values: dict[str, np.ndarray], identities: np.ndarray) -> dict[str, Difference]:
    """The mean of each column, with its percentile interval over resampled identities."""
    from scipy.special import ndtr, stdtrit

    _, owners, sizes = np.unique(identities, return_inverse=True, return_counts=True)
    sums, count = np.array([np.bincount(owners, each) for each in values.values()]), len(sizes)
    random = np.random.RandomState(0)  # Its numbers are the same in every NumPy.
    draws = (random.randint(count, size=count) for _ in range(_RESAMPLES))
    means = [sums[:, drawn].sum(axis=1) / sizes[drawn].sum() for drawn in draws]
    # Plain percentiles are too narrow for few identities, so they widen as Student's t does.
    freedom = max(count - 1, 1)
    tail = ndtr(np.sqrt(count / freedom) * stdtrit(freedom, 0.025))
    rows = np.c_[sums.sum(axis=1) / sizes.sum(), np.quantile(means, [tail, 1 - tail], axis=0).T]
    return {name: Difference(*row) for name, row in zip(values, rows.tolist(), strict=True)}


def summarise(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]], identities: np.ndarray, gallery_size: int
) -> Scores:
    """Score blocks of ``(misses, offsets)``, for queries of these identities.

    ``misses[offsets[q] + i]`` is the number of wrong images that query q ranks between its
    matches i - 1 and i, counted from 0.
    """
    columns = zip(*(_per_query(*block) for block in blocks), strict=True)
    is_scored, *figures = map(np.concatenate, columns)
    queries = QueryScores(np.flatnonzero(is_scored), identities[is_scored], *figures)
    return Scores.of(queries, (len(identities), gallery_size))


def _per_query(misses: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
    counts = np.diff(offsets)
    starts, counts = offsets[:-1][counts > 0], counts[counts > 0]
    found = np.arange(1, len(misses) + 1) - np.repeat(starts, counts)
    total = np.cumsum(misses)
    ranks = found + total - np.repeat((total - misses)[starts], counts)
    precision = found / ranks
    previous = np.where(ranks > 1, (found - 1) / np.maximum(ranks - 1, 1), 1.0)
    return (
        np.diff(offsets) > 0,
        ranks[starts],
        np.add.reduceat(precision, starts) / counts,
        np.add.reduceat((precision + previous) / 2, starts) / counts,
        counts / ranks[starts + counts - 1],
    )
