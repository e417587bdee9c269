"""Scores of a network on a query set and a gallery."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.public import public
from gluon_reid.metrics import Scores, evaluate, evaluate_single_shot, pool_tracklets
from gluon_reid.metrics.pictures import Side, draw_ranking
from gluon_reid.metrics.single_shot import trials_for
from gluon_reid.models.config import EvaluateConfig
from gluon_reid.models.features import extract_features


@public()
class Scorer:
    """Scores a network, as it is when called, and keeps the features of the last call.

    Tracklets are pooled by their mean. VehicleID is scored on ten drawn galleries.

    Args:
        network: A Gluon block or a PyTorch module, from images to features.
        query: The queries, as a re-ID dataset whose transform makes them ready for the network.
        gallery: The gallery, likewise.
        contexts: The devices that hold the network.
        config: The `evaluate` section of a run's config.
        closed_set: Label the scores as being of people that are trained on in other photos.

    Example::

        scorer = Scorer(model.network, splits.query, splits.gallery)
        print(scorer().mean_ap)
    """

    def __init__(
        self,
        network: Any,
        query: Any,
        gallery: Any,
        contexts: Sequence[Any] | None = None,
        config: EvaluateConfig | None = None,
        *,
        closed_set: bool = False,
    ) -> None:
        self._closed_set = closed_set
        self.query, self.gallery = query, gallery
        self.features: list[np.ndarray] = []
        self._network, self._contexts = network, contexts
        self._config = config or EvaluateConfig()

    def __call__(self) -> Scores:
        self.features = [
            extract_features(
                self._network,
                dataset,
                self._contexts,
                batch_size=self._config.batch_size,
                flip=self._config.flip,
                progress=title,
            )
            for title, dataset in (("query", self.query), ("gallery", self.gallery))
        ]
        return replace(self._scores(), closed_set=self._closed_set)

    def draw_ranking(self, path: Path) -> None:
        """Draw some queries beside their matches, by the features of the last call."""
        query, gallery = map(_as_ranked, (self.query, self.gallery), self.features)
        draw_ranking(query, gallery, path)

    def _scores(self) -> Scores:
        query, gallery = self.query, self.gallery
        if trials := trials_for(query):
            pids = np.concatenate([query.pids, gallery.pids])
            return evaluate_single_shot(np.concatenate(self.features), pids, trials=trials)
        has_cameras = query.has_cameras and gallery.has_cameras
        return evaluate(
            *self.features,
            query_pids=query.pids,
            gallery_pids=gallery.pids,
            query_cameras=query.cameras if has_cameras else None,
            gallery_cameras=gallery.cameras if has_cameras else None,
            query_tracklets=getattr(query, "tracklets", None),
            gallery_tracklets=getattr(gallery, "tracklets", None),
        )


def _as_ranked(dataset: Any, features: np.ndarray) -> Side:
    """A tracklet is ranked by its pooled features, and shown by its first frame."""
    if (tracklets := getattr(dataset, "tracklets", None)) is None:
        return Side.of(dataset, features)
    pooled = pool_tracklets(features, tracklets)
    return Side.of(dataset.sample(pooled.frames), pooled.features)
