"""CMC, average precision and INP, from the ranks of the true matches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gluon_reid.core.errors import require_int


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
        closed_set: Whether the model is known to be trained on other photos of the same people.
    """

    cmc: np.ndarray
    mean_ap: float
    mean_ap_trapezoid: float
    minp: float
    scored_queries: int
    skipped_queries: int
    closed_set: bool = False

    def rank(self, k: int) -> float:
        """Return the rank-k accuracy, also where the gallery has fewer than k images."""
        require_int("k", k)
        return float(self.cmc[min(k, len(self.cmc)) - 1])

    def as_dict(self) -> dict[str, float]:
        """Return the scores under the names that ``metrics.json`` uses."""
        return {
            **{f"rank{k}": self.rank(k) for k in (1, 5, 10)},
            "mAP": self.mean_ap,
            "mAP_trapezoid": self.mean_ap_trapezoid,
            "mINP": self.minp,
            "skipped_queries": self.skipped_queries,
            **({"closed_set": True} if self.closed_set else {}),
        }

    def __str__(self) -> str:
        ranks = "  ".join(f"rank-{k} {self.rank(k):.1%}" for k in (1, 5, 10))
        text = f"{ranks}  mAP {self.mean_ap:.1%}  mINP {self.minp:.1%}"
        if self.skipped_queries:
            total = self.skipped_queries + self.scored_queries
            text += f"  (skipped {self.skipped_queries:,} of {total:,} queries: no true match)"
        return f"{text}  (closed-set)" if self.closed_set else text


def summarise(blocks: Iterable[tuple[np.ndarray, np.ndarray]], shape: tuple[int, ...]) -> Scores:
    """Score blocks of ``(misses, offsets)``, for ``shape = (queries, gallery images)``.

    ``misses[offsets[q] + i]`` is the number of wrong images that query q ranks between its
    matches i - 1 and i, counted from 0.
    """
    first_ranks, plain, trapezoid, inp = (
        np.concatenate(column) for column in zip(*(_per_query(*b) for b in blocks), strict=True)
    )
    scored = len(first_ranks)
    return Scores(
        cmc=np.cumsum(np.bincount(first_ranks - 1, minlength=shape[1])) / scored,
        mean_ap=float(plain.mean()),
        mean_ap_trapezoid=float(trapezoid.mean()),
        minp=float(inp.mean()),
        scored_queries=scored,
        skipped_queries=shape[0] - scored,
    )


def _per_query(misses: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
    counts = np.diff(offsets)
    starts, counts = offsets[:-1][counts > 0], counts[counts > 0]
    found = np.arange(1, len(misses) + 1) - np.repeat(starts, counts)
    total = np.cumsum(misses)
    ranks = found + total - np.repeat((total - misses)[starts], counts)
    precision = found / ranks
    previous = np.where(ranks > 1, (found - 1) / np.maximum(ranks - 1, 1), 1.0)
    return (
        ranks[starts],
        np.add.reduceat(precision, starts) / counts,
        np.add.reduceat((precision + previous) / 2, starts) / counts,
        counts / ranks[starts + counts - 1],
    )
