"""Random parameters for a group of samples, as functions of each sample's seed.

NumPy takes microseconds for each step, which is much for one small image. So the commonest steps
state their parameters as a `Rule`, and one compiled call serves a whole run of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gluon_reid.transforms.engine.tables import Colour, Pairs, PlacementTable, Seeds, Sizes
from gluon_reid.transforms.kernels.randomness import fill_children, fill_uniforms, follow_rules


def children(seeds: Seeds, position: int) -> Seeds:
    """Each sample's seed for the step at `position`."""
    out = np.empty(len(seeds), np.int64)
    fill_children(seeds, position, out)
    return out


def uniforms(seeds: Seeds, count: int) -> np.ndarray:
    """For each seed, `count` numbers from 0 up to, but not including, 1."""
    out = np.empty((len(seeds), count))
    fill_uniforms(seeds, out)
    return out


def happens(seeds: Seeds, probability: float) -> np.ndarray:
    """For each seed, True with this probability."""
    return uniforms(seeds, 1)[:, 0] < probability


class Rule(NamedTuple):
    """A `kind` from `kernels.randomness` with its constants. The rest is as in `Placements`."""

    kind: int
    constants: tuple[float, ...]
    fill: Colour = (0, 0, 0)
    min_visible: float = 0.0
    pairs: Pairs | None = ()


class Program:
    """Rules in a row, each with its position in the chain, or None to use the seeds as given."""

    def __init__(self, rules: Sequence[tuple[int | None, Rule]]) -> None:
        self._lines = np.zeros((len(rules), 7))
        for line, (position, rule) in zip(self._lines, rules, strict=True):
            numbers = -1 if position is None else position, rule.kind, *rule.constants
            line[: len(numbers)] = numbers

    def run(self, sizes: Sizes, seeds: Seeds) -> tuple[PlacementTable, Sizes]:
        """A stack of one table for each rule, and the images' sizes after the last."""
        tables, sizes = np.zeros((len(self._lines), len(seeds), 2, 6), np.int64), sizes.copy()
        follow_rules(self._lines, sizes, seeds, tables)
        return tables, sizes
