"""Ranking, scoring and re-ranking of features. Nothing here needs MXNet."""

from gluon_reid.metrics.calibration import Calibration, calibrate
from gluon_reid.metrics.evaluation import evaluate, evaluate_distances
from gluon_reid.metrics.labelling import Suspect, cluster, suspect_labels
from gluon_reid.metrics.ranking import rank
from gluon_reid.metrics.reranking import Reranked, rerank
from gluon_reid.metrics.scores import Scores
from gluon_reid.metrics.single_shot import evaluate_single_shot
from gluon_reid.metrics.tracklets import pool_tracklets

__all__ = [
    "Calibration",
    "Reranked",
    "Scores",
    "Suspect",
    "calibrate",
    "cluster",
    "evaluate",
    "evaluate_distances",
    "evaluate_single_shot",
    "pool_tracklets",
    "rank",
    "rerank",
    "suspect_labels",
]
