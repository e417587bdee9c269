"""Pillow's separable triangle filter, without its rounding between the passes, in vectors.

Source rows are resampled across in bands of eight. A band is transposed first, so that a vector
holds one place of all its rows and any filter width vectorises. The rows go into a small ring, of
shape (slots + 1, 3, wide) but flat, from which output rows are blended into its last. Arrays come
as pointers.
"""

import math
from typing import Any

from numpy import float32

from gluon_reid.core.jit import inner_kernel
from gluon_reid.transforms.kernels.simd import LANES, load, repeat, store, transpose

# Multiples of eight: two columns between which the image shows, and the length of a scratch row.
Shown = tuple[int, int, int]


@inner_kernel
def window_for(length: int, scaled: int, phase: int, reduction: int) -> int:
    """The taps for each place, where `length` full-size pixels start `phase` into a reduced one."""
    reach = max(length / scaled / reduction, 1.0)
    return min(math.ceil(2 * reach), (phase + length + reduction - 1) // reduction)


@inner_kernel
def fill_taps(
    length: int, scaled: int, phase: int, reduction: int, starts: Any, weights: Any
) -> None:
    """For each place on a scaled axis: where its taps start in the source, and their weights."""
    scale, window = length / scaled / reduction, window_for(length, scaled, phase, reduction)
    reach, last = max(scale, 1.0), (phase + length + reduction - 1) // reduction - window
    for place in range(scaled):
        centre = (place + 0.5) * scale + phase / reduction
        start = min(max(int(centre - reach + 0.5), 0), last)
        starts[place] = start
        total = 0.0
        for tap in range(window):
            weight = max(reach - abs(start + tap + 0.5 - centre), 0.0)
            weights[place * window + tap] = weight
            total += weight
        for tap in range(window):
            weights[place * window + tap] /= total


@inner_kernel
def slots_for(window: int) -> int:
    """The rows that a ring needs for a window and a new band, as a power of two."""
    slots = LANES
    while slots < window + LANES - 1:
        slots *= 2
    return slots


@inner_kernel
def transpose_band(
    pixels: Any, start: int, stride: int, length: int, count: int, band: Any
) -> None:
    """Copy up to eight of `count` rows of `length` bytes at `start` to the columns of `band`."""
    if length >= LANES:
        for step in range(0, length, LANES):
            at = min(step, length - LANES)
            transpose(pixels, start + at, stride, count, band, at * LANES, LANES)
        return
    for at in range(length * LANES):
        band[at] = pixels[start + min(at % LANES, count - 1) * stride + at // LANES]


@inner_kernel
def resample_band(
    band: Any,
    sources: Any,
    weights: Any,
    window: int,
    shown: Shown,
    squares: Any,
) -> None:
    """Resample a band across, into `squares`, where it is still transposed.

    `sources` has two numbers for each column: where its taps start in `band`, and in `weights`.
    """
    left, right, wide = shown
    for x in range(left, right):
        at, first = sources[2 * x], sources[2 * x + 1]
        weight = repeat(weights[first])
        red = load(band, at) * weight
        green = load(band, at + LANES) * weight
        blue = load(band, at + 2 * LANES) * weight
        for tap in range(first + 1, first + window):
            at, weight = at + 3 * LANES, repeat(weights[tap])
            red = red + load(band, at) * weight
            green = green + load(band, at + LANES) * weight
            blue = blue + load(band, at + 2 * LANES) * weight
        store(squares, x * LANES, red)
        store(squares, (wide + x) * LANES, green)
        store(squares, (2 * wide + x) * LANES, blue)


@inner_kernel
def to_ring(squares: Any, shown: Shown, ring: Any, row: int) -> None:
    """Turn a resampled band into eight rows of the ring, from position `row` on."""
    left, right, wide = shown
    for channel in range(3):
        for at in range(channel * wide + left, channel * wide + right, LANES):
            transpose(squares, at * LANES, LANES, LANES, ring, row + at, 3 * wide)


@inner_kernel
def blend_rows(
    ring: Any,
    slots: int,
    start: int,
    weights: Any,
    first: int,
    count: int,
    shown: Shown,
) -> None:
    """Put the weighted sum of `count` source rows from `start` on into the ring's last row."""
    left, right, wide = shown
    length = 3 * wide
    if count == 2:  # as in all enlarging
        near, far = (start & (slots - 1)) * length, ((start + 1) & (slots - 1)) * length
        near_weight, far_weight = repeat(weights[first]), repeat(weights[first + 1])
        for x in range(left, right, LANES):
            for channel in range(3):
                at = x + channel * wide
                value = load(ring, near + at) * near_weight + load(ring, far + at) * far_weight
                store(ring, slots * length + at, value)
        return
    for x in range(left, right, LANES):
        red = green = blue = repeat(float32(0))
        for tap in range(count):
            at = ((start + tap) & (slots - 1)) * length + x
            weight = repeat(weights[first + tap])
            red = red + load(ring, at) * weight
            green = green + load(ring, at + wide) * weight
            blue = blue + load(ring, at + 2 * wide) * weight
        store(ring, slots * length + x, red)
        store(ring, slots * length + wide + x, green)
        store(ring, slots * length + 2 * wide + x, blue)
