"""Steps whose draw follows from a few constants. One call draws for a whole run of them.

Drawing in NumPy takes microseconds for each step, which a single sample cannot share with others.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gluon_reid.core.jit import brief_kernel, inner_kernel
from gluon_reid.images.native import pointer_to
from gluon_reid.transforms.engine.folding import CANVAS, LENGTH, MIRRORED, OFFSET, SCALED, START
from gluon_reid.transforms.engine.random_params import child, uniform

# A rule is its kind, and then
SCALE = 0  # a height and a width,
FLIP = 1  # the probabilities of mirroring rows and columns,
SHIFT = 2  # the most pixels either way,
ERASE = 3  # or a probability, two shares of the area and two aspect ratios.
Rule = tuple[float, ...]

_ERASING_ATTEMPTS = 10


def program_of(rules: Sequence[tuple[int | None, Rule]]) -> np.ndarray:
    """Each rule comes with its step's position in the chain, or None to use the seeds as given."""
    program = np.zeros((len(rules), 7))
    for row, (position, rule) in zip(program, rules, strict=True):
        row[: len(rule) + 1] = -1 if position is None else position, *rule
    return program


def follow(
    program: np.ndarray, sizes: np.ndarray, seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A table of `layout.placements` for each rule, and the images' sizes after the last."""
    tables, sizes = np.zeros((len(program), len(seeds), 2, 6), np.int64), sizes.copy()
    _follow(program, sizes, seeds, tables)
    return tables, sizes


@brief_kernel
def _follow(program: np.ndarray, sizes: np.ndarray, seeds: np.ndarray, tables: np.ndarray) -> None:
    for both in range(len(program) * len(seeds)):
        step, image = both // len(seeds), both % len(seeds)
        line, size = pointer_to(program, step), pointer_to(sizes, image)
        position, kind, values = np.int64(line[0]), line[1], pointer_to(line, 2)
        seed = seeds[image] if position < 0 else child(seeds[image], position)
        table = pointer_to(pointer_to(tables, step), 12 * image)
        if kind == ERASE:
            _erase(seed, size[0], size[1], values, table, pointer_to(table, 6))
            continue
        for side in range(2):
            axis = pointer_to(table, 6 * side)
            axis[LENGTH] = size[side]
            if kind == SCALE:
                size[side] = values[side]
            elif kind == FLIP:
                axis[MIRRORED] = uniform(seed, 0) < values[side]
            else:
                axis[OFFSET] = values[0] - np.int64(uniform(seed, side) * (2 * values[0] + 1))
            axis[SCALED] = axis[CANVAS] = size[side]


@inner_kernel
def _erase(seed: int, height: int, width: int, limits: Any, down: Any, across: Any) -> None:
    """Set the window to paint, which stays empty if none is drawn."""
    if uniform(seed, 0) >= limits[0]:
        return
    for attempt in range(1, 3 * _ERASING_ATTEMPTS, 3):
        share = limits[1] + (limits[2] - limits[1]) * uniform(seed, attempt)
        aspect = limits[3] * (limits[4] / limits[3]) ** uniform(seed, attempt + 1)
        rows = np.int64(math.sqrt(share * height * width * aspect) + 0.5)
        columns = np.int64(math.sqrt(share * height * width / aspect) + 0.5)
        if rows < height and columns < width:
            place = child(seed, attempt + 2)
            down[START] = uniform(place, 0) * (height - rows + 1)
            across[START] = uniform(place, 1) * (width - columns + 1)
            down[LENGTH], across[LENGTH] = rows, columns
            return
