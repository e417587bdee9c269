"""The losses that a config can choose. Each is a mean over the batch.

They use the methods that NDArrays and tensors share, and the framework's operators `F`.
"""

import math
from typing import Any

from gluon_reid.models.config import LossConfig
from gluon_reid.models.frameworks.base import Framework
from gluon_reid.models.layers import Array

# How far a centre moves towards its class in one batch, as in Wen et al. (2016).
_CENTRE_RATE = 0.5


class ConfiguredLoss:
    """The loss on the class scores and the loss on the features, as `config` weighs them."""

    def __init__(
        self, framework: Framework, config: LossConfig, shape: tuple[int, ...], context: Any
    ) -> None:
        self._framework, self._config = framework, config
        names = ["loss.running_centres"] if config.centre_weight else []
        self.parameters = {name: framework.statistic(shape, context) for name in names}

    def __call__(self, features: Array, scores: Array, labels: Array) -> tuple[Array, Array]:
        config, F = self._config, self._framework.ops
        if config.identity == "arcface":
            scores = arcface_logits(F, scores, labels, config.arcface_margin, config.arcface_scale)
        if config.metric == "circle":
            metric = circle(F, features, labels, config.margin, config.circle_scale)
        else:
            metric = batch_hard_triplet(F, features, labels, config.margin)
        metric = config.triplet_weight * metric
        for parameter in self.parameters.values():
            distance = centre(self._framework, features, labels, parameter.list_data()[0])
            metric = metric + config.centre_weight * distance
        return smoothed_cross_entropy(F, scores, labels, config.smoothing), metric


def smoothed_cross_entropy(F: Any, logits: Array, labels: Array, smoothing: float) -> Array:
    """The batch's mean cross-entropy, with `smoothing` of the target spread over all classes."""
    log_probabilities = logits.log_softmax(axis=1)
    true = F.pick(log_probabilities, labels)
    return -((1 - smoothing) * true + smoothing * log_probabilities.mean(axis=1)).mean()


def arcface_logits(F: Any, cosines: Array, labels: Array, margin: float, scale: float) -> Array:
    """Scaled cosines, with `margin` added to the angle of the true class (Deng et al., 2019)."""
    # The arc cosine has no slope at 1 and -1, and past a half turn the cosine would rise again.
    true = F.pick(cosines, labels).reshape(-1, 1).clip(-1 + 1e-6, 1 - 1e-6)
    widened = (true.arccos() + margin).clip(0, math.pi).cos()
    return scale * (cosines + F.one_hot(labels, cosines.shape[1]) * (widened - true))


def batch_hard_triplet(F: Any, features: Array, labels: Array, margin: float) -> Array:
    """The mean hinge on each image's farthest match and nearest stranger (Hermans et al., 2017)."""
    squares = features.square().sum(axis=1, keepdims=True)
    squared = squares + squares.T - 2 * F.dot(features, features, transpose_b=True)
    # The root has no slope at 0, where an image meets itself or a copy.
    distances = squared.clip(1e-12, 1e37).sqrt()
    same = _same(labels)
    # Picked by index, as MXNet's max and min hand the whole gradient to each of several ties.
    farthest = F.pick(distances, (distances * same + same).argmax(axis=1))
    nearest = F.pick(distances, (distances + 1e9 * same).argmin(axis=1))
    return (farthest - nearest + margin).relu().mean()


def circle(F: Any, features: Array, labels: Array, margin: float, scale: float) -> Array:
    """The circle loss on the cosines of all pairs in the batch (Sun et al., 2020)."""
    unit = F.L2Normalization(features)
    cosines = F.dot(unit, unit, transpose_b=True)
    fixed, same = cosines.detach(), _same(labels)
    matches = -scale * (1 + margin - fixed).relu() * (cosines - (1 - margin))
    strangers = scale * (fixed + margin).relu() * (cosines - margin)
    others = same - F.diag(F.diag(same))
    total = _log_sum_exp(F, matches, others) + _log_sum_exp(F, strangers, 1 - same)
    return F.Activation(total, "softrelu").mean()


def centre(framework: Framework, features: Array, labels: Array, centres: Array) -> Array:
    """The mean squared distance to each image's class centre. `centres` then move, in place."""
    F = framework.ops
    with framework.pause():
        own = F.take(centres, labels)
        members = F.one_hot(labels, len(centres))
        pull = F.dot(members.T, features - own)
        centres += _CENTRE_RATE * pull / (1 + members.sum(axis=0).reshape(-1, 1))
    return (features - own).square().sum(axis=1).mean()


def _same(labels: Array) -> Array:
    return 1.0 * (labels.reshape(-1, 1) == labels.reshape(1, -1))


def _log_sum_exp(F: Any, values: Array, counted: Array) -> Array:
    values = values - 1e9 * (1 - counted)
    largest = F.pick(values, values.argmax(axis=1)).detach()
    return largest + (values - largest.reshape(-1, 1)).exp().sum(axis=1).log()
