"""VehicleID's protocol: one image of each identity is the gallery, drawn several times."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public
from gluon_reid.core.seeding import KeyArray, derive
from gluon_reid.metrics.distances import check_features
from gluon_reid.metrics.evaluation import evaluate, evaluate_distances
from gluon_reid.metrics.protocol import checked_labels
from gluon_reid.metrics.reranking import rerank as reranked
from gluon_reid.metrics.scores import QueryScores, Scores

TRIALS = 10


@public()
def evaluate_single_shot(
    features: Any,
    pids: Any,
    *,
    trials: int = TRIALS,
    seed: int = 0,
    metric: str = "cosine",
    rerank: bool = False,
) -> Scores:
    """The mean scores of ``trials`` galleries, each of one random image of every identity.

    Args:
        features: A row for each image of the test set. Those not in a gallery are its queries.
        pids: Each image's identity.
        trials: How many galleries are drawn.
        seed: Decides the galleries.
        metric: ``"cosine"`` or ``"euclidean"``.
        rerank: Score after k-reciprocal re-ranking.

    >>> evaluate_single_shot([[1, 0], [2, 0], [0, 1], [0, 3]], [7, 7, 8, 8]).rank(1)
    1.0
    """
    require_int("trials", trials)
    require_int("seed", seed, minimum=0)
    values = check_features(features, "features", metric).values
    identities = checked_labels(pids, "pids", len(values))
    if len(np.unique(identities)) == len(identities):
        raise DataError("pids: no identity has two images, so there is no query; give all images")
    results = []
    for trial in range(trials):
        in_gallery = draw_gallery(identities, seed, trial)
        sides = values[~in_gallery], values[in_gallery]
        labels: dict[str, Any] = {
            "query_pids": identities[~in_gallery],
            "gallery_pids": identities[in_gallery],
        }
        if rerank:
            scores = evaluate_distances(reranked(*sides, metric=metric), **labels)
        else:
            scores = evaluate(*sides, metric=metric, **labels)
        results.append(scores.queries._replace(rows=np.flatnonzero(~in_gallery)))
    queries = QueryScores(*map(np.concatenate, zip(*results, strict=True)))
    pooled = Scores.of(queries, (len(queries.rows), len(scores.cmc)))
    return replace(pooled, scored_queries=scores.scored_queries)


def draw_gallery(pids: np.ndarray, seed: int, trial: int) -> np.ndarray:
    """A mask of one image of each identity, which no release of NumPy can change."""
    shuffled = np.argsort(KeyArray.at(np.arange(len(pids)), derive(seed, trial)).seeds)
    chosen = np.zeros(len(pids), bool)
    chosen[shuffled[np.unique(pids[shuffled], return_index=True)[1]]] = True
    return chosen


def trials_for(dataset: Any) -> int | None:
    """How many galleries the dataset's benchmark draws, or None if its gallery is fixed."""
    return TRIALS if getattr(dataset, "layout", None) == "VehicleID" else None
