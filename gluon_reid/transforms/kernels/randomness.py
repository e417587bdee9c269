"""Kernels that derive random numbers, and the parameters of the commonest steps, from seeds."""

import math
from typing import Any

import numpy as np

from gluon_reid.core.jit import brief_kernel, inner_kernel
from gluon_reid.core.seeding import GOLDEN_GAMMA, MIX_FIRST, MIX_SECOND
from gluon_reid.images.native import pointer_to
from gluon_reid.transforms.kernels.folding import CANVAS, LENGTH, MIRRORED, OFFSET, SCALED, START

# The kinds of rule, and the constants that each has:
SCALE = 0  # a height and a width
FLIP = 1  # the probabilities of mirroring rows and columns
SHIFT = 2  # the most pixels either way
ERASE = 3  # a probability, two shares of the area and two aspect ratios
CROP = 4  # a height and a width
PAD = 5  # top, left, bottom and right

_ERASING_ATTEMPTS = 10
_GAMMA, _FIRST, _SECOND = np.uint64(GOLDEN_GAMMA), np.uint64(MIX_FIRST), np.uint64(MIX_SECOND)


@inner_kernel
def child(seed: int, position: int) -> np.int64:
    """`seeding.child_seed`, in the fixed-width arithmetic that Numba needs."""
    bits = np.uint64(seed) + np.uint64(position + 1) * _GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))


@inner_kernel
def uniform(seed: int, position: int) -> float:
    return float(child(seed, position) >> 10) / (1 << 53)


@brief_kernel
def fill_children(seeds: np.ndarray, position: int, out: np.ndarray) -> None:
    for index in range(len(seeds)):
        out[index] = child(seeds[index], position)


@brief_kernel
def fill_uniforms(seeds: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(seeds)):
        for position in range(out.shape[1]):
            out[index, position] = uniform(seeds[index], position)


@brief_kernel
def follow_rules(
    program: np.ndarray, sizes: np.ndarray, seeds: np.ndarray, tables: np.ndarray
) -> None:
    """Fill a placement table for each line of `program`, and update `sizes` as it goes.

    A line is a position in the chain (-1 takes the seeds as given), a kind and its constants.
    """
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
            axis[LENGTH] = axis[SCALED] = size[side]
            if kind == SCALE:
                axis[SCALED] = size[side] = values[side]
            elif kind == FLIP:
                axis[MIRRORED] = uniform(seed, 0) < values[side]
            elif kind == SHIFT:
                axis[OFFSET] = values[0] - np.int64(uniform(seed, side) * (2 * values[0] + 1))
            elif kind == CROP:
                room = np.int64(values[side]) - size[side]
                offset = np.int64(uniform(seed, side) * (abs(room) + 1))
                axis[OFFSET], size[side] = offset if room > 0 else -offset, values[side]
            else:
                axis[OFFSET] = values[side]
                size[side] += np.int64(values[side] + values[side + 2])
            axis[CANVAS] = size[side]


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
