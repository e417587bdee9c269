from types import SimpleNamespace

import numpy as np
import pytest

from gluon_reid.models.config import TrainConfig
from gluon_reid.training.optimizers import Optimizer
from tests.training.helpers import array, default_framework, to_numpy


@pytest.mark.parametrize("kind", ["adamw", "sgd"])
def test_updates_follow_the_formulas(kind):
    rng = np.random.default_rng(0)
    expected, mean, variance = rng.normal(size=5), 0, 0
    weight, slope = array(expected), array(np.zeros(5))
    parameter = SimpleNamespace(list_data=lambda: [weight], list_grad=lambda: [slope])
    config = TrainConfig(optimizer=kind, weight_decay=0.1, classifier_rate=2)
    optimizer = Optimizer(default_framework(), config, {"classifier.weight": parameter})
    for step, rate in enumerate([0.1, 0.3, 0.2], 1):
        gradient = rng.normal(size=5)
        slope[:] = array(gradient)
        optimizer.update(rate / 2, step - 1)
        if kind == "sgd":
            mean = 0.9 * mean + gradient + 0.1 * expected
            expected = expected - rate * mean
        else:
            mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient**2
            direction = mean / (1 - 0.9**step) / np.sqrt(variance / (1 - 0.999**step))
            expected = expected - rate * (0.1 * expected + direction)
    np.testing.assert_allclose(to_numpy(weight), expected, atol=1e-4)
