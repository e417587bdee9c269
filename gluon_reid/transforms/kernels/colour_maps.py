"""The colour maps that a stage applies to a row of floats, just before it is written."""

import math
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gluon_reid.core.jit import brief_kernel, callback, inner_kernel, intrinsic
from gluon_reid.images.native import pointer_to
from gluon_reid.transforms.kernels import simd
from gluon_reid.transforms.kernels.simd import (
    LANES,
    clip,
    if_less,
    least,
    load,
    most,
    repeat,
    store,
)

# A map is float32 (13,). Its last number is its kind, and the others are
MATRIX = 0  # three rows that take (r, g, b, 1) to the new colour,
HSV = 1  # a turn of hue in sixths of a circle from 1 to 7, and factors for saturation and value,
UNCHANGED = 2  # or unused.
KIND = 12
_FLOATS = types.CPointer(types.float32)

LUMA = (0.299, 0.587, 0.114)
_RGB_TO_YIQ = np.array([LUMA, (0.5959, -0.2746, -0.3213), (0.2115, -0.5227, 0.3112)])
# What a quarter turn of hue does to a colour's chroma.
_QUARTER_TURN = np.linalg.inv(_RGB_TO_YIQ) @ [[0, 0, 0], [0, 0, 1], [0, -1, 0]] @ _RGB_TO_YIQ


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


@cache
def compiled() -> Any:
    """`_recolour` as a C function, which is compiled only for chains that have a colour map."""
    signature = types.void(_FLOATS, types.intp, _FLOATS, types.intp, types.intp)
    return callback(signature, _recolour)


@intrinsic
def recolour(
    _: Any, address: Any, maps: Any, first: Any, row: Any, start: Any, count: Any, wide: Any
) -> Any:
    """Apply the maps from `first` on to `count` reds, `start` after the pointer `row`.

    Greens and blues follow `wide` apart. `address` is that of `compiled()`, and is not used if
    there are no such maps.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address, table, first, values, start, count, wide = arguments
        table = context.make_array(maps)(context, builder, table)
        left = builder.sub(builder.extract_value(table.shape, 0), first)
        given = (
            builder.gep(table.data, [builder.mul(first, first.type(KIND + 1))]),
            left,
            builder.gep(values, [start]),
            count,
            wide,
        )
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        with builder.if_then(builder.icmp_signed(">", left, left.type(0))):
            builder.call(builder.inttoptr(address, kind.as_pointer()), given)

    index = types.intp
    return types.void(index, maps, index, row, index, index, index), generate


def _recolour(table: Any, number: int, row: Any, count: int, wide: int) -> None:
    for at in range(number):
        values = pointer_to(table, at * (KIND + 1))
        if values[KIND] == MATRIX:
            _multiply(values, row, count, wide)
        elif values[KIND] == HSV:
            _shift_hsv(values, row, count, wide)


@inner_kernel
def _multiply(matrix: Any, row: Any, count: int, wide: int) -> None:
    reds, greens, blues = _four(matrix, 0), _four(matrix, 4), _four(matrix, 8)
    for x in range(0, count, LANES):
        red, green, blue = load(row, x), load(row, wide + x), load(row, 2 * wide + x)
        store(row, x, _weighted(red, green, blue, reds))
        store(row, wide + x, _weighted(red, green, blue, greens))
        store(row, 2 * wide + x, _weighted(red, green, blue, blues))


@inner_kernel
def _four(values: Any, at: int) -> Any:
    first, second = repeat(values[at]), repeat(values[at + 1])
    return first, second, repeat(values[at + 2]), repeat(values[at + 3])


@inner_kernel
def _weighted(red: Any, green: Any, blue: Any, weights: Any) -> Any:
    value = red * weights[0] + green * weights[1] + blue * weights[2] + weights[3]
    return clip(value, repeat(0), repeat(255))


@inner_kernel
def _shift_hsv(amounts: Any, row: Any, count: int, wide: int) -> None:
    turn, saturate, brighten = repeat(amounts[0]), repeat(amounts[1]), repeat(amounts[2])
    tiny, two, four = repeat(1e-6), repeat(2), repeat(4)
    for x in range(0, count, LANES):
        red, green, blue = load(row, x), load(row, wide + x), load(row, 2 * wide + x)
        value = most(red, most(green, blue))
        chroma = value - least(red, least(green, blue))
        # Hue counts from red, with the chroma for a sixth of a circle: that spares a division.
        third, two_thirds = two * chroma, four * chroma
        hue = if_less(green, value, red - green + two_thirds, blue - red + third)
        hue = if_less(red, value, hue, green - blue) + turn * chroma
        circle = third + two_thirds
        hue = if_less(hue, circle, hue, hue - circle)
        share = saturate / most(most(value, tiny), chroma * saturate)  # saturation stops at 1
        value = least(value * brighten, repeat(255))
        gain = value * share
        darkest = value - gain * chroma
        store(row, x, value - gain * _near(hue - third - chroma, chroma, third))
        store(row, wide + x, darkest + gain * _near(hue - third, chroma, third))
        store(row, 2 * wide + x, darkest + gain * _near(hue - two_thirds, chroma, third))


@inner_kernel
def _near(apart: Any, sixth: Any, third: Any) -> Any:
    """For two hues: a `sixth` of a circle if they are that close, falling to 0 at a `third`."""
    return clip(third - simd.magnitude(apart), repeat(0), sixth)
