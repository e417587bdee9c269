"""The pictures that a run leaves: its curves, and queries beside their ranked matches."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.images.drawing import save_figure
from gluon_reid.images.fonts import matplotlib_families, warn_of_missing_fonts
from gluon_reid.metrics import pictures, pool_tracklets
from gluon_reid.training.history import History
from gluon_reid.training.scoring import Scorer, tracklets_of

_POINTS = 100


def plot_curves(history: History, steps_per_epoch: int, title: str, path: Path) -> None:
    """Draw the losses, the learning rate and the scores against the epoch."""
    from matplotlib.figure import Figure

    figures = np.array(history.steps)
    windows = np.array_split(np.arange(len(figures)), min(_POINTS, len(figures)))
    epochs = [(window[-1] + 1) / steps_per_epoch for window in windows]
    cross_entropy, triplet, accuracy, rates = np.array([figures[w].mean(axis=0) for w in windows]).T

    figure = Figure(figsize=(12, 4), layout="constrained")
    figure.suptitle(title, parse_math=False, fontfamily=matplotlib_families(title))
    loss, rate, score = figure.subplots(1, 3, sharex=True)
    loss.plot(epochs, cross_entropy, label="on the class scores")
    loss.plot(epochs, triplet, label="on the features")
    loss.set(title="Loss", ylim=(0, None))
    rate.plot(epochs, rates)
    rate.set(title="Learning rate", ylim=(0, None))
    score.plot(epochs, accuracy, color="grey", label="training accuracy")
    steps = sorted(history.scores)
    for name, label in (("rank1", "rank-1"), ("mAP", "mAP")):
        values = [history.scores[step][name] for step in steps]
        # Two points are no curve, so they are not joined.
        style = "o-" if len(steps) > 2 else "o"
        score.plot(np.divide(steps, steps_per_epoch), values, style, label=label)
    score.set(title="Scores", ylim=(-0.02, 1.02))
    for axes in (loss, rate, score):
        axes.set_xlabel("epoch")
        axes.grid(alpha=0.3)
    for axes in (loss, score):  # below the plot, where no curve can be
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, frameon=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it names no remedy, and ours does
        save_figure(figure, path)
    warn_of_missing_fonts([title], path)


def _as_ranked(dataset: Any, features: np.ndarray) -> pictures.Side:
    """A tracklet is ranked by its pooled features, and shown by its first frame."""
    if (tracklets := tracklets_of(dataset)) is None:
        return pictures.Side.of(dataset, features)
    pooled = pool_tracklets(features, tracklets)
    return pictures.Side.of(dataset.sample(pooled.frames), pooled.features)


def draw_ranking(scorer: Scorer, path: Path) -> None:
    """Draw some of the scorer's queries beside their matches, by the features of its last call."""
    query, gallery = map(_as_ranked, (scorer.query, scorer.gallery), scorer.features)
    pictures.draw_ranking(query, gallery, path)
