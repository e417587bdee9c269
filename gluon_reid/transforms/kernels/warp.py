"""The kernel of a warp. Coordinates count from the centre of the patch's first pixel."""

from typing import Any

import numpy as np
from numpy import float32

from gluon_reid.core.jit import inner_kernel, kernel
from gluon_reid.images import bulk
from gluon_reid.transforms.kernels import simd
from gluon_reid.transforms.kernels.simd import LANES, clip, load, most, repeat, store

# The rows of the scratch: for each column the weights of its four neighbours and what the fill adds
# to each channel, then the channels of two source rows that have been scaled across.
_REST, _SCALED, _ROWS = 4, 7, 13


@kernel
def warp(
    pixels: np.ndarray,
    spans: np.ndarray,
    inverses: np.ndarray,
    fill: np.ndarray,
    out: np.ndarray,
    out_spans: np.ndarray,
) -> None:
    for image in range(len(spans)):
        span, target, matrix = spans[image], out_spans[image], inverses[image]
        source, start, stride = pixels, span[bulk.START], span[bulk.STRIDE]
        height, width, count = span[bulk.HEIGHT], span[bulk.WIDTH], target[bulk.WIDTH]
        if width == 1 or start + (height - 1) * stride + 3 * width + 2 > len(pixels):
            # A pair is read as eight bytes, so the patch needs a copy with more room.
            roomy = 3 * width + 6
            source = np.empty(height * roomy, np.uint8)
            for row in range(height):
                simd.copy_bytes(source, row * roomy, pixels, start + row * stride, 3 * width)
            start, stride = 0, roomy
        wide = (count + 2 * LANES - 1) & -LANES
        scratch, offsets = np.empty(_ROWS * wide, float32), np.empty(wide, np.uint32)
        is_upright = matrix[0, 1] == 0 and matrix[1, 0] == 0
        # Without a turn or a shear, rows share their columns, and each is scaled across only once.
        has_columns, even, odd = False, -1, -1
        for row in range(target[bulk.HEIGHT]):
            column, line = target[bulk.LEFT] + 0.5, target[bulk.TOP] + row + 0.5
            x = matrix[0, 0] * column + matrix[0, 1] * line + matrix[0, 2] - span[bulk.LEFT] - 0.5
            y = matrix[1, 0] * column + matrix[1, 1] * line + matrix[1, 2] - span[bulk.TOP] - 0.5
            at, left, top = target[bulk.START] + row * target[bulk.STRIDE], int(x), int(y)
            is_shift = is_upright and matrix[0, 0] == 1 and x == left and y == top
            if is_shift and 0 <= top < height and 0 <= left <= width - count:
                simd.copy_bytes(out, at, source, start + top * stride + 3 * left, 3 * count)
                continue
            shares = is_upright and 0 <= y < height - 1
            if not (shares and has_columns):
                path = x, 0.0 if shares else y, matrix[0, 0], matrix[1, 0]
                _trace(path, (stride, height, width), fill, count, scratch, offsets)
                has_columns = shares
            if not shares:
                below = start + stride if height > 1 else start
                _sample((source, start, below), scratch, offsets, out, at, count)
                continue
            for needed in range(top, top + 2):
                if needed != (odd if needed & 1 else even):
                    _scale_across(source, start + needed * stride, needed & 1, scratch, offsets)
                    even, odd = (even, needed) if needed & 1 else (needed, odd)
            _mix_rows(scratch, len(offsets), top & 1, y - top, out, at, count)


@inner_kernel
def _trace(
    path: Any, patch: Any, fill: np.ndarray, count: int, scratch: np.ndarray, offsets: np.ndarray
) -> None:
    """Find the neighbours and their weights along a `path`: an x and a y, and the step in each."""
    (stride, height, width), zero, one, wide = patch, repeat(0), repeat(1), len(offsets)
    last_row, last_column = repeat(max(height - 2, 0)), repeat(max(width - 2, 0))
    has_below, has_right = repeat(height > 1), repeat(width > 1)
    fills = repeat(fill[0]), repeat(fill[1]), repeat(fill[2])
    for done in range(0, count, LANES):
        steps = simd.count_up() + repeat(done)
        x = repeat(path[0]) + steps * repeat(path[2])
        y = repeat(path[1]) + steps * repeat(path[3])
        column = simd.truncate(clip(x, zero, last_column))
        row = simd.truncate(clip(y, zero, last_row))
        simd.store_offsets(offsets, done, stride, row, column)
        left, right = _tents(x - column, has_right)
        top, bottom = _tents(y - row, has_below)
        store(scratch, done, left * top)
        store(scratch, wide + done, right * top)
        store(scratch, 2 * wide + done, left * bottom)
        store(scratch, 3 * wide + done, right * bottom)
        outside = one - (left + right) * (top + bottom)
        for channel in range(3):  # with a half, so that truncation rounds
            store(scratch, (_REST + channel) * wide + done, outside * fills[channel] + repeat(0.5))


@inner_kernel
def _tents(past: Any, has_second: Any) -> Any:
    """The weights of two neighbours, for a point that lies this far `past` the first."""
    zero, one = repeat(0), repeat(1)
    first = most(simd.least(one - past, one + past), zero)
    return first, most(simd.least(past, repeat(2) - past), zero) * has_second


@inner_kernel
def _pairs(
    pixels: np.ndarray, start: int, offsets: np.ndarray, x: int, left: Any, right: Any
) -> Any:
    pair = simd.gather_pairs(pixels, start, offsets, x)
    red, green = pair[0] * left + pair[3] * right, pair[1] * left + pair[4] * right
    return red, green, pair[2] * left + pair[5] * right


@inner_kernel
def _colours(scratch: np.ndarray, at: int, wide: int) -> Any:
    return load(scratch, at), load(scratch, at + wide), load(scratch, at + 2 * wide)


@inner_kernel
def _sample(
    source: Any, scratch: np.ndarray, offsets: np.ndarray, out: np.ndarray, at: int, count: int
) -> None:
    pixels, start, below = source
    wide = len(offsets)
    for x in range(0, count, LANES):
        upper = _pairs(pixels, start, offsets, x, load(scratch, x), load(scratch, wide + x))
        weights = load(scratch, 2 * wide + x), load(scratch, 3 * wide + x)
        lower = _pairs(pixels, below, offsets, x, weights[0], weights[1])
        rest = _colours(scratch, _REST * wide + x, wide)
        red, green = upper[0] + lower[0] + rest[0], upper[1] + lower[1] + rest[1]
        simd.store_rgb(out, at + 3 * x, (red, green, upper[2] + lower[2] + rest[2]), count - x)


@inner_kernel
def _scale_across(
    pixels: np.ndarray, start: int, slot: int, scratch: np.ndarray, offsets: np.ndarray
) -> None:
    wide = len(offsets)
    for x in range(0, wide - LANES, LANES):
        scaled = _pairs(pixels, start, offsets, x, load(scratch, x), load(scratch, wide + x))
        rest, at = _colours(scratch, _REST * wide + x, wide), (_SCALED + 3 * slot) * wide + x
        store(scratch, at, scaled[0] + rest[0])
        store(scratch, at + wide, scaled[1] + rest[1])
        store(scratch, at + 2 * wide, scaled[2] + rest[2])


@inner_kernel
def _mix_rows(
    scratch: np.ndarray, wide: int, slot: int, past: float, out: np.ndarray, at: int, count: int
) -> None:
    top, bottom = repeat(1 - past), repeat(past)
    for x in range(0, count, LANES):
        upper = _colours(scratch, (_SCALED + 3 * slot) * wide + x, wide)
        lower = _colours(scratch, (_SCALED + 3 - 3 * slot) * wide + x, wide)
        red, green = upper[0] * top + lower[0] * bottom, upper[1] * top + lower[1] * bottom
        blue = upper[2] * top + lower[2] * bottom
        simd.store_rgb(out, at + 3 * x, (red, green, blue), count - x)
