"""Adam, AdamW and SGD, with their state as plain named arrays, and the learning rate's schedule."""

import math
from collections.abc import Mapping

from gluon_reid.models.config import TrainConfig
from gluon_reid.models.frameworks.base import Framework, Parameter


class Optimizer:
    """Updates the first replica of named parameters. `state` is what a checkpoint must hold."""

    def __init__(
        self, framework: Framework, config: TrainConfig, parameters: Mapping[str, Parameter]
    ) -> None:
        self._framework, self._config, self._parameters = framework, config, parameters
        self._kinds = ("momentum",) if config.optimizer == "sgd" else ("mean", "variance")
        self.state = {
            f"{name}.{kind}": framework.ops.zeros_like(parameter.list_data()[0])
            for name, parameter in parameters.items()
            for kind in self._kinds
        }

    def update(self, rate: float, steps_done: int) -> None:
        """Make the step that follows `steps_done` finished ones."""
        rest = [name for name in self._parameters if name != "classifier.weight"]
        self._update(rest, rate, steps_done)
        self._update(["classifier.weight"], rate * self._config.classifier_rate, steps_done)

    def _update(self, names: list[str], rate: float, steps_done: int) -> None:
        config, decay, arrays = self._config, self._config.weight_decay, []
        for name in filter(self._parameters.__contains__, names):
            parameter = self._parameters[name]
            weight, gradient = parameter.list_data()[0], parameter.list_grad()[0]
            moments = [self.state[f"{name}.{kind}"] for kind in self._kinds]
            if config.optimizer == "sgd":
                # As in PyTorch, the rate scales the momentum as a whole, not each gradient in it.
                moments[0] *= config.momentum
                moments[0] += gradient + decay * weight
                weight -= rate * moments[0]
                continue
            if config.optimizer == "adamw":
                weight *= 1 - rate * decay
            arrays.append((weight, gradient, *moments))
        if arrays:
            self._framework.adam(arrays, rate, decay * (config.optimizer == "adam"), steps_done)


class Schedule:
    """The length of a run in steps, and the learning rate, as a function of the step alone."""

    def __init__(self, config: TrainConfig, steps_per_epoch: int) -> None:
        self._config = config
        # On a small set, an epoch is several passes.
        passes = max(1, math.ceil(config.min_epoch_steps / steps_per_epoch))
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
