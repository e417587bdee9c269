"""Random choices for a batch, as functions of each sample's seed."""

import math

import numpy as np

from gluon_reid.core.jit import brief_kernel, inner_kernel
from gluon_reid.core.seeding import GOLDEN_GAMMA, MIX_FIRST, MIX_SECOND

LUMA = (0.299, 0.587, 0.114)
_GAMMA, _FIRST, _SECOND = np.uint64(GOLDEN_GAMMA), np.uint64(MIX_FIRST), np.uint64(MIX_SECOND)
_RGB_TO_YIQ = np.array([LUMA, (0.5959, -0.2746, -0.3213), (0.2115, -0.5227, 0.3112)])
# What a quarter turn of hue does to a colour's chroma.
_QUARTER_TURN = np.linalg.inv(_RGB_TO_YIQ) @ [[0, 0, 0], [0, 0, 1], [0, -1, 0]] @ _RGB_TO_YIQ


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


def children(seeds: np.ndarray, position: int) -> np.ndarray:
    """Each seed's own seed for the step at `position`."""
    out = np.empty(len(seeds), np.int64)
    _fill_children(seeds, position, out)
    return out


def uniforms(seeds: np.ndarray, count: int) -> np.ndarray:
    """For each seed, `count` numbers from 0 up to, but not including, 1."""
    out = np.empty((len(seeds), count))
    _fill_uniforms(seeds, out)
    return out


def happens(seeds: np.ndarray, probability: float) -> np.ndarray:
    return uniforms(seeds, 1)[:, 0] < probability


def corners(seeds: np.ndarray, last: np.ndarray | int) -> np.ndarray:
    """For each seed a row and a column, from 0 to the `last`."""
    return (uniforms(seeds, 2) * (last + 1)).astype(np.int64)


@brief_kernel
def _fill_children(seeds: np.ndarray, position: int, out: np.ndarray) -> None:
    for index in range(len(seeds)):
        out[index] = child(seeds[index], position)


@brief_kernel
def _fill_uniforms(seeds: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(seeds)):
        for position in range(out.shape[1]):
            out[index, position] = uniform(seeds[index], position)


@brief_kernel
def jitter_matrices(amounts: np.ndarray, out: np.ndarray) -> None:
    """Fill 3 x 4 matrices that take (r, g, b, the image's mean grey) to the jittered colour.

    `amounts` are the changes of brightness, contrast and saturation, and hue's in radians.
    """
    for index in range(len(amounts)):
        brightness, contrast = 1 + amounts[index, 0], 1 + amounts[index, 1]
        saturation, angle = 1 + amounts[index, 2], amounts[index, 3]
        for row in range(3):
            for column in range(3):
                chroma = (row == column) - LUMA[column]
                turned = math.cos(angle) * chroma + math.sin(angle) * _QUARTER_TURN[row, column]
                value = brightness * contrast * (LUMA[column] + saturation * turned)
                out[index, row, column] = value
            out[index, row, 3] = brightness * (1 - contrast)
