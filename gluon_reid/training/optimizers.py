"""Adam, AdamW and SGD, with their state as plain named arrays, and the learning rate's schedule."""

import math
from collections.abc import Mapping

import mxnet as mx
from mxnet import nd

from gluon_reid.models.config import TrainConfig


class Optimizer:
    """Updates named arrays. `state` is what a checkpoint must hold to carry on."""

    def __init__(self, config: TrainConfig, weights: Mapping[str, nd.NDArray]) -> None:
        self._config = config
        kinds = ("momentum",) if config.optimizer == "sgd" else ("mean", "variance")
        self._moments = {n: [nd.zeros_like(w) for _ in kinds] for n, w in weights.items()}
        self.state = {
            f"{name}.{kind}": moment
            for name, moments in self._moments.items()
            for kind, moment in zip(kinds, moments, strict=True)
        }
        self.start_at(0)

    def start_at(self, steps_done: int) -> None:
        """Adam corrects its moments by the number of steps that they have seen."""
        config = self._config
        decay = 0 if config.optimizer == "adamw" else config.weight_decay
        self._adam = mx.optimizer.Adam(wd=decay, begin_num_update=steps_done)

    def update(self, name: str, weight: nd.NDArray, gradient: nd.NDArray, rate: float) -> None:
        config, moments = self._config, self._moments[name]
        if name == "classifier.weight":
            rate *= config.classifier_rate
        if config.optimizer == "sgd":
            # As in PyTorch, the rate scales the momentum as a whole, not each gradient in it.
            moments[0] *= config.momentum
            moments[0] += gradient + config.weight_decay * weight
            weight -= rate * moments[0]
            return
        if config.optimizer == "adamw":
            weight *= 1 - rate * config.weight_decay
        self._adam.set_learning_rate(rate)
        self._adam.update(name, weight, gradient, moments)


class Schedule:
    """The length of a run in steps, and the learning rate, as a function of the step alone."""

    def __init__(self, config: TrainConfig, steps_per_epoch: int) -> None:
        self._config = config
        # On a small set, an epoch is several passes.
        passes = max(1, math.ceil(config.min_epoch_steps / max(1, steps_per_epoch)))
        self.steps_per_epoch = passes * steps_per_epoch
        self.steps = config.steps or config.epochs * self.steps_per_epoch

    def learning_rate(self, step: int) -> float:
        """The rate of the step that follows `step` finished ones."""
        config = self._config
        warmup = config.warmup * self.steps
        if config.schedule == "one_cycle":
            rise = _ease(step / warmup) if step < warmup else 1
            fall = 1 if step < warmup else 1 - _ease((step - warmup) / (self.steps - warmup))
        else:
            rise = step / warmup if step < warmup else 1
            fall = 0.1 ** sum(step >= epoch * self.steps_per_epoch for epoch in config.milestones)
        return config.learning_rate * (config.warmup_from + (1 - config.warmup_from) * rise) * fall


def _ease(progress: float) -> float:
    return (1 - math.cos(math.pi * progress)) / 2
