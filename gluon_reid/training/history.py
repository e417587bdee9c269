"""A run's losses, scores and times so far, and the picture of their curves."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.images.drawing import save_figure
from gluon_reid.images.fonts import matplotlib_families, warn_of_missing_fonts

_POINTS = 100


class StepMetrics(NamedTuple):
    """A batch's losses and its classifier accuracy before the update, and the update's rate.

    `cross_entropy` is the loss on the class scores, and `triplet` is the loss on the features.
    """

    cross_entropy: float
    triplet: float
    accuracy: float
    learning_rate: float

    @property
    def loss(self) -> float:
        return self.cross_entropy + self.triplet


@dataclass
class History:
    """Each step's figures, the scores by step, and the time spent in steps, across resumes."""

    steps: list[StepMetrics] = field(default_factory=list)
    scores: dict[int, dict[str, float]] = field(default_factory=dict)
    seconds: float = 0
    cpu_seconds: float = 0
    waiting_seconds: float = 0

    def summary(self, steps_per_epoch: int) -> dict[str, Any]:
        """The same for JSON, with each epoch's means in place of each step's figures."""
        epochs = []
        for start in range(0, len(self.steps), steps_per_epoch):
            steps = self.steps[start : start + steps_per_epoch]
            means = StepMetrics(*np.mean(steps, axis=0).tolist())._asdict()
            epochs.append({"step": start + len(steps), **means})
        fields = {name: value for name, value in vars(self).items() if name != "steps"}
        return {**fields, "epochs": epochs}

    def plot(self, steps_per_epoch: int, title: str, path: Path) -> None:
        """Draw the losses, the learning rate and the scores against the epoch."""
        from matplotlib.figure import Figure

        figures = np.array(self.steps)
        windows = np.array_split(np.arange(len(figures)), min(_POINTS, len(figures)))
        epochs = [(window[-1] + 1) / steps_per_epoch for window in windows]
        means = np.array([figures[window].mean(axis=0) for window in windows])
        cross_entropy, triplet, accuracy, rates = means.T

        figure = Figure(figsize=(12, 4), layout="constrained")
        figure.suptitle(title, parse_math=False, fontfamily=matplotlib_families(title))
        loss, rate, score = figure.subplots(1, 3, sharex=True)
        loss.plot(epochs, cross_entropy, label="identity loss")
        loss.plot(epochs, triplet, label="metric loss")
        loss.set(title="Loss", ylim=(0, None))
        rate.plot(epochs, rates)
        rate.set(title="Learning rate", ylim=(0, None))
        score.plot(epochs, accuracy, color="grey", label="training accuracy")
        steps = sorted(self.scores)
        for name, label in (("rank1", "rank-1"), ("mAP", "mAP")):
            values = [self.scores[step][name] for step in steps]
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
            warnings.filterwarnings("ignore", "Glyph .* missing")  # ours names a remedy
            save_figure(figure, path)
        warn_of_missing_fonts([title], path)
