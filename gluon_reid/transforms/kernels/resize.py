"""Pillow's separable triangle filter, without its rounding between the passes, in vectors.

Source rows are resampled across in bands of eight. A band is transposed first, so that a vector
holds one place of all its rows and any filter width vectorises. The rows go into a small ring, of
shape (slots + 1, 3, wide) but flat, from which output rows are blended into its last. Arrays come
as pointers.

Enlarging, as of re-ID crops, is quicker by a permutation, since eight columns have their taps in
one vector. Both ways give the same values.
"""

import math
from typing import Any

from numpy import float32

from gluon_reid.core.jit import inner_kernel
from gluon_reid.images.native import pointer_to
from gluon_reid.transforms.kernels.simd import (
    LANES,
    load,
    load_rgb,
    permute,
    repeat,
    store,
    transpose,
)

# Two columns between which the image shows and the length of a scratch row, as multiples of eight,
# and the source's channels.
Shown = tuple[int, int, int, int]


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
def transpose_band(pixels: Any, stride: int, length: int, count: int, band: Any) -> None:
    """Copy up to eight of `count` rows of `length` bytes to the columns of `band`."""
    if length >= LANES:
        for step in range(0, length, LANES):
            at = min(step, length - LANES)
            transpose(pointer_to(pixels, at), stride, count, pointer_to(band, at * LANES), LANES)
        return
    for at in range(length * LANES):
        band[at] = pixels[min(at % LANES, count - 1) * stride + at // LANES]


@inner_kernel
def resample_band(band: Any, sources: Any, weights: Any, taps: int, shown: Shown, out: Any) -> None:
    """Resample a band across, into `out`, where it is still transposed.

    `sources` has two numbers for each column: where its taps start in `band`, and in `weights`.
    """
    left, right, wide, channels = shown
    if channels == 1:
        for x in range(left, right):
            at, first, grey = sources[2 * x], sources[2 * x + 1], repeat(0)
            for tap in range(taps):
                grey = grey + load(band, at + tap * LANES) * repeat(weights[first + tap])
            store(out, x * LANES, grey)
        return
    for x in range(left, right):
        at, first = sources[2 * x], sources[2 * x + 1]
        weight = repeat(weights[first])
        red = load(band, at) * weight
        green = load(band, at + LANES) * weight
        blue = load(band, at + 2 * LANES) * weight
        for tap in range(first + 1, first + taps):
            at, weight = at + 3 * LANES, repeat(weights[tap])
            red = red + load(band, at) * weight
            green = green + load(band, at + LANES) * weight
            blue = blue + load(band, at + 2 * LANES) * weight
        store(out, x * LANES, red)
        store(out, (wide + x) * LANES, green)
        store(out, (2 * wide + x) * LANES, blue)


@inner_kernel
def to_ring(squares: Any, shown: Shown, rows: Any) -> None:
    """Turn a resampled band into eight `rows` of the ring."""
    left, right, wide, channels = shown
    for channel in range(channels):
        for at in range(channel * wide + left, channel * wide + right, LANES):
            transpose(pointer_to(squares, at * LANES), LANES, LANES, pointer_to(rows, at), 3 * wide)


@inner_kernel
def plan_enlarging(sources: Any, weights: Any, shown: Shown, taps: Any) -> None:
    """Turn `sources` of two taps into three rows of `taps`: each column's lane, and its weights.

    The first of every eight `sources` becomes the place from which their lanes count.
    """
    left, right, wide, _ = shown
    for at in range(left, right, LANES):
        first = min(sources[2 * at], sources[2 * (at + LANES - 1)]) // (3 * LANES)
        for x in range(at, at + LANES):
            own = pointer_to(weights, sources[2 * x + 1])
            taps[x] = sources[2 * x] // (3 * LANES) - first
            taps[wide + x], taps[2 * wide + x] = own[0], own[1]
        sources[2 * at] = first


@inner_kernel
def split_band(pixels: Any, stride: int, width: int, count: int, band: Any) -> None:
    """Copy up to eight of `count` RGB rows to `band`, as 24 rows with a spare vector each."""
    length = width + LANES
    for y in range(LANES):
        start, planes = min(y, count - 1) * stride, pointer_to(band, 3 * y * length)
        for x in range(0, width, LANES):
            red, green, blue = load_rgb(pixels, start + 3 * x, width - x)
            store(planes, x, red)
            store(planes, length + x, green)
            store(planes, 2 * length + x, blue)


@inner_kernel
def enlarge_band(band: Any, width: int, sources: Any, taps: Any, shown: Shown, rows: Any) -> None:
    """Resample what `split_band` gave across, into eight `rows` of the ring."""
    left, right, wide, _ = shown
    for x in range(left, right, LANES):
        lanes, near, far = load(taps, x), load(taps, wide + x), load(taps, 2 * wide + x)
        first = pointer_to(band, sources[2 * x])
        for plane in range(3 * LANES):
            at = plane * (width + LANES)
            value = permute(load(first, at), lanes) * near
            store(rows, plane * wide + x, value + permute(load(first, at + 1), lanes) * far)


@inner_kernel
def blend_rows(ring: Any, slots: int, start: int, weights: Any, taps: int, shown: Shown) -> None:
    """Put the weighted sum of `taps` source rows from `start` on into the ring's last row."""
    left, right, wide, channels = shown
    last = 3 * wide * slots
    for tap in range(0, taps, 2):  # two at a time, which is all that enlarging takes
        near = 3 * wide * ((start + tap) & (slots - 1))
        far = 3 * wide * ((start + min(tap + 1, taps - 1)) & (slots - 1))
        near_weight = repeat(weights[tap])
        far_weight = repeat(weights[tap + 1] if tap + 1 < taps else float32(0))
        for plane in range(0, channels * wide, wide):
            for x in range(plane + left, plane + right, LANES):
                value = load(ring, near + x) * near_weight
                value = load(ring, last + x) + value if tap else value
                store(ring, last + x, value + load(ring, far + x) * far_weight)
