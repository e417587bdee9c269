"""Kernels that fold a stage's crops, flips and resizes into one, and measure its canvas."""

import math
from typing import Any

import numpy as np

from gluon_reid.core.jit import bare_kernel, brief_kernel, inner_kernel
from gluon_reid.images import bulk
from gluon_reid.images.native import pointer_to
from gluon_reid.transforms.kernels.colour_maps import LUMA
from gluon_reid.transforms.kernels.simd import LANES, load_rgb, repeat, total

# The columns of a `PlacementTable`.
START, LENGTH, SCALED, OFFSET, MIRRORED, CANVAS = range(6)
# A folded table adds the range of the canvas in which the image can show.
FIRST, LAST = 6, 7
# The columns of a paint, after its red, green and blue: whether it covers the inside of its
# rectangle and not the outside, and how many of the stage's colour maps came before it.
INSIDE, MAPS_BEFORE = 3, 4
_FAR = 1 << 40
# The lanes of a float32 vector hold the sums of this many levels exactly.
_EXACT_PIXELS = LANES << 16


@brief_kernel
def fold(
    tables: np.ndarray,
    geometry: np.ndarray,
    rectangles: np.ndarray,
    paints: np.ndarray,
    needs: np.ndarray,
) -> None:
    """Fill `geometry`, `rectangles` and `needs` from a stack of placement tables."""
    for both in range(2 * len(geometry)):
        image, axis = both // 2, both % 2
        boxes = pointer_to(pointer_to(rectangles, image), axis)
        start = offset = mirrored = first = 0
        length = scaled = canvas = last = _FAR
        for step in range(len(tables)):
            new = pointer_to(pointer_to(tables, step), 6 * both)
            low, high = new[START], new[START] + new[LENGTH]
            if not paints[step, INSIDE]:
                scales = not step or new[LENGTH] != new[SCALED]
                low, high = new[OFFSET], new[OFFSET] + new[SCALED]
                # Without scaling, a coordinate x becomes `shift + sign * x`.
                sign = 1 - 2 * new[MIRRORED]
                shift = high + new[START] if new[MIRRORED] else low - new[START]
                if scales:
                    skipped = new[START] - offset
                    start += length - skipped - new[LENGTH] if mirrored else skipped
                    length, scaled, offset, first, last = new[LENGTH], new[SCALED], low, low, high
                else:
                    offset, _ = _moved(offset, offset + scaled, shift, sign)
                    first, last = _moved(first, last, shift, sign)
                for earlier in range(step):
                    edges = pointer_to(boxes, 4 * earlier)
                    moved = _moved(edges[0], edges[2], shift, sign)
                    edges[0], edges[2] = (low, high) if scales else moved
                mirrored, canvas = mirrored ^ new[MIRRORED], new[CANVAS]
                first = min(max(max(first, low), 0), canvas)
                last = max(min(min(last, high), canvas), first)
            boxes[4 * step], boxes[4 * step + 2] = low, high
        row, need = axis_of(geometry, image, axis), pointer_to(needs, image)
        row[START], row[LENGTH], row[SCALED], row[OFFSET] = start, length, scaled, offset
        row[MIRRORED], row[CANVAS], row[FIRST], row[LAST] = mirrored, canvas, first, last
        low, high = _read_by_taps(row)
        need[axis], need[axis + 2] = start + low, start + high
        need[axis + 4] = ((high - low) * scaled + length - 1) // length


@inner_kernel
def axis_of(geometry: np.ndarray, image: int, side: int) -> Any:
    """A pointer to the rows' or the columns' part of a folded table."""
    return pointer_to(pointer_to(geometry, image), 8 * side)


@inner_kernel
def _moved(low: int, high: int, shift: int, sign: int) -> tuple[int, int]:
    return (shift + low, shift + high) if sign > 0 else (shift - high, shift - low)


@inner_kernel
def places_of(axis: Any, low: int, high: int) -> tuple[int, int]:
    """A range of the canvas as a range of the scaled image."""
    if axis[MIRRORED]:
        return axis[OFFSET] + axis[SCALED] - high, axis[OFFSET] + axis[SCALED] - low
    return low - axis[OFFSET], high - axis[OFFSET]


@inner_kernel
def _read_by_taps(axis: Any) -> tuple[int, int]:
    """The part of the window that the visible pixels are computed from."""
    low, high = places_of(axis, axis[FIRST], axis[LAST])
    length, scale = axis[LENGTH], axis[LENGTH] / axis[SCALED]
    reach = max(scale, 1.0)
    window = min(math.ceil(2 * reach), length)
    # In a reduced image, the first tap and the number of taps are each rounded more coarsely.
    margin = int(scale) + 1 if scale >= 4 else 0
    first = min(max(int((low + 0.5) * scale - reach + 0.5), 0), length - window)
    last = min(max(int((high - 0.5) * scale - reach + 0.5), first), length - window)
    return max(first - margin, 0), min(last + window + margin, length)


@inner_kernel
def between_edges(rectangles: np.ndarray, axis: int, at: int) -> tuple[int, int]:
    """The range around a row or a column within which no rectangle starts or ends."""
    low, high = -_FAR, _FAR
    for corner in range(2 * len(rectangles)):
        edge = pointer_to(rectangles, 0)[2 * corner + axis]
        if edge <= at:
            low = max(low, edge)
        else:
            high = min(high, edge)
    return low, high


@bare_kernel
def mean_greys(
    pixels: np.ndarray,
    spans: np.ndarray,
    geometry: np.ndarray,
    rectangles: np.ndarray,
    paints: np.ndarray,
    means: np.ndarray,
) -> None:
    """Add the mean grey of each canvas to `means`, from the source pixels and the paints."""
    for image in range(len(spans)):
        span, boxes = pointer_to(spans, image), rectangles[image]
        down, across = axis_of(geometry, image, 0), axis_of(geometry, image, 1)
        y = 0
        while y < down[CANVAS]:
            x, bottom = 0, min(between_edges(boxes, 0, y)[1], down[CANVAS])
            while x < across[CANVAS]:
                right, grey = min(between_edges(boxes, 1, x)[1], across[CANVAS]), -1.0
                for paint in range(len(paints)):
                    box, colour = pointer_to(boxes, paint), pointer_to(paints, paint)
                    if (box[0] <= y < box[2] and box[1] <= x < box[3]) == (colour[INSIDE] != 0):
                        grey = LUMA[0] * colour[0] + LUMA[1] * colour[1] + LUMA[2] * colour[2]
                if grey < 0:
                    rows = _in_patch(down, y, bottom, span, 0)
                    grey = _mean_grey(pixels, span, rows, _in_patch(across, x, right, span, 1))
                means[image] += grey * ((bottom - y) * (right - x) / down[CANVAS] / across[CANVAS])
                x = right
            y = bottom


@inner_kernel
def _in_patch(axis: Any, low: int, high: int, span: Any, side: int) -> Any:
    """The pixels of a patch, at least one, that a range of the canvas shows."""
    low, high = places_of(axis, low, high)
    origin, scale = axis[START] - span[bulk.TOP + side], axis[LENGTH] / axis[SCALED]
    first = int((origin + low * scale) / span[bulk.REDUCTION] + 0.5)
    last = int((origin + high * scale) / span[bulk.REDUCTION] + 0.5)
    first = min(max(first, 0), span[bulk.HEIGHT + side] - 1)
    return first, min(max(last, first + 1), span[bulk.HEIGHT + side])


@inner_kernel
def _mean_grey(pixels: np.ndarray, span: Any, rows: Any, columns: Any) -> float:
    red = green = blue = 0.0
    together = max(_EXACT_PIXELS // (columns[1] - columns[0] + LANES), 1)
    for top in range(rows[0], rows[1], together):
        reds = greens = blues = repeat(0)
        for y in range(top, min(top + together, rows[1])):
            at = span[bulk.START] + y * span[bulk.STRIDE]
            for x in range(columns[0], columns[1], LANES):
                more = load_rgb(pixels, at + 3 * x, columns[1] - x)
                reds, greens, blues = reds + more[0], greens + more[1], blues + more[2]
        red, green, blue = red + total(reds), green + total(greens), blue + total(blues)
    values = 3 * (rows[1] - rows[0]) * (columns[1] - columns[0])
    return 3 * (LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue) / values


@brief_kernel
def fill_spans(needs: np.ndarray, sizes: np.ndarray, channels: int, spans: np.ndarray) -> None:
    """See `pixels.spans_for`."""
    start = 0
    for image in range(len(spans)):
        span, need = pointer_to(spans, image), pointer_to(needs, image)
        for axis in range(2):
            span[bulk.TOP + axis] = corner = min(max(need[axis], 0), sizes[image, axis] - 1)
            span[bulk.HEIGHT + axis] = max(min(need[axis + 2], sizes[image, axis]) - corner, 1)
        span[bulk.START], span[bulk.STRIDE] = start, channels * span[bulk.WIDTH]
        span[bulk.REDUCTION], start = 1, start + span[bulk.STRIDE] * span[bulk.HEIGHT]
