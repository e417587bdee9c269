"""The kernel of a resampling stage: one pass over the output, in which each value is written once.

A row is taken from the source, recoloured, normalised and overlaid with the paints. Flips and
shifts only choose which place of the scaled image each row and column shows.
"""

from typing import Any

import numpy as np
from numpy import float32

from gluon_reid.core.jit import bare_kernel, inner_kernel
from gluon_reid.images import bulk
from gluon_reid.images.native import pointer_to, viewer
from gluon_reid.transforms.kernels import folding, resize, simd
from gluon_reid.transforms.kernels.colour_maps import recolour
from gluon_reid.transforms.kernels.folding import CANVAS, FIRST, LAST, MIRRORED, OFFSET, SCALED
from gluon_reid.transforms.kernels.simd import LANES, load, repeat, store

# The columns of `targets`, in elements: where an image starts, and how far apart its rows and its
# planes are. A plane stride of 0 stands for RGB uint8 with channels last.
AT, ROW_STRIDE, PLANE_STRIDE = range(3)
_CACHE_LINE = 64
_USUAL_ROOM = 96 << 10

_floats_at, _longs_at = viewer(np.float32), viewer(np.int64)


def render(*arguments: Any) -> None:
    """`_render`, with as much scratch memory as it asks for."""
    if needed := _render(*arguments, np.empty(_USUAL_ROOM, np.uint8)):
        _render(*arguments, np.empty(needed, np.uint8))


@bare_kernel
def _render(
    patches: np.ndarray,
    spans: np.ndarray,
    channels: int,
    geometry: np.ndarray,
    rectangles: np.ndarray,
    paints: np.ndarray,
    maps: np.ndarray,
    mapper: int,
    levels: np.ndarray,
    float_out: np.ndarray,
    octet_out: np.ndarray,
    targets: np.ndarray,
    past_cache: bool,
    room: np.ndarray,
) -> int:
    """Write each patch to its target in `float_out`, or in `octet_out` if that is empty.

    The patches have 1 or 3 `channels`. One stands for three equal ones, at a third of the work.
    `mapper` is the address for `recolour`. `levels` has a gain and a bias for each channel written.
    Writing `past_cache` spares reading what is overwritten, which suits a large batch.
    If `room` is too small it does nothing, and returns the bytes that it needs.
    """
    wide, longest, weighted, band_length, slots = _room(spans, geometry)
    ring_length = 3 * (slots + 1) * wide
    longs = 2 * (longest + wide)
    length = ring_length + 3 * (LANES * wide + wide + LANES) + band_length + 2 * weighted
    if _CACHE_LINE + 4 * length + 8 * longs > len(room):
        return _CACHE_LINE + 4 * length + 8 * longs
    aligned = np.int64(room.ctypes.data) + _CACHE_LINE - 1 & -_CACHE_LINE
    ring = _floats_at(aligned)
    squares = pointer_to(ring, ring_length)
    overlay = pointer_to(squares, 3 * LANES * wide)
    swatch = pointer_to(overlay, 3 * wide)
    band = pointer_to(swatch, 3 * LANES)
    row_weights = pointer_to(band, band_length)
    column_weights = pointer_to(row_weights, weighted)
    row_starts = _longs_at(aligned + 4 * length)
    column_starts, sources = pointer_to(row_starts, longest), pointer_to(row_starts, 2 * longest)
    pixels, floats = pointer_to(patches, 0), pointer_to(float_out, 0)
    octets, is_float = pointer_to(octet_out, 0), len(float_out) > 0
    _set(ring, 0, ring_length, float32(0))  # hidden columns are mixed too
    spare = 3 * slots * wide  # the ring's last row
    known_rows = known_columns = (0, 0, 0, 0)

    for image in range(len(spans)):
        span, target = pointer_to(spans, image), pointer_to(targets, image)
        own_maps, boxes = maps[image], rectangles[image]
        down, across = folding.axis_of(geometry, image, 0), folding.axis_of(geometry, image, 1)
        rows, columns, left, right = down[CANVAS], across[CANVAS], across[FIRST], across[LAST]
        row_taps, row_shift = _taps_of(down, span, 0)
        column_taps, column_shift = _taps_of(across, span, 1)
        depth, breadth = resize.window_for(*row_taps), resize.window_for(*column_taps)
        scales = down[folding.LENGTH] != down[SCALED] or across[folding.LENGTH] != across[SCALED]
        shows = left < right and down[FIRST] < down[LAST]
        low, high = left // LANES * LANES, (right + LANES - 1) // LANES * LANES
        shown = low, high, wide, channels
        enlarges = breadth == 2 and channels == 3 and simd.can_permute()
        if scales and shows:
            if row_taps != known_rows:
                resize.fill_taps(*row_taps, row_starts, row_weights)
            if column_taps != known_columns:
                resize.fill_taps(*column_taps, column_starts, column_weights)
            known_rows, known_columns = row_taps, column_taps
            for x in range(low, high):
                place = _place(across, min(max(x, left), right - 1))
                sources[2 * x] = channels * LANES * (column_starts[place] + column_shift)
                sources[2 * x + 1] = place * breadth
            if enlarges:
                resize.plan_enlarging(sources, column_weights, shown, squares)
        # Numba reads an array's element anew after every write, so the loop below uses locals.
        first_byte, stride = span[bulk.START], span[bulk.STRIDE]
        top, bottom, upended = down[FIRST], down[LAST] if shows else down[FIRST], down[MIRRORED]
        first_place, sign = _place(down, 0), 1 - 2 * upended
        first_at, row_stride, plane_stride = target[AT], target[ROW_STRIDE], target[PLANE_STRIDE]
        origin = first_byte + channels * (column_shift + folding.places_of(across, left, right)[0])
        copies = channels == 3 and not (scales or len(own_maps) or across[MIRRORED] or plane_stride)
        colouring = own_maps, mapper, levels
        address = np.int64(float_out.ctypes.data) + 4 * first_at
        # Streaming part of a cache line is slower than storing it.
        streams = past_cache and (address | 4 * row_stride | 4 * columns) % _CACHE_LINE == 0

        ready = painted_from = painted_to = 0
        is_erased = False
        for step in range(rows):
            y = rows - 1 - step if upended else step  # so that the source is read downwards
            at, place = first_at + y * row_stride, first_place + sign * y
            start = origin + (place + row_shift) * stride
            if not painted_from <= y < painted_to:
                painted_from, painted_to = folding.between_edges(boxes, 0, y)
                is_erased = _paint(boxes, paints, colouring, y, columns, swatch, overlay, wide)
            elif not plane_stride and (not top <= y < bottom or (copies and not is_erased)):
                # The margins are as in the row before.
                before, gap = at - sign * row_stride, 3 * left if top <= y < bottom else 3 * right
                simd.copy_bytes(octets, at, octets, before, gap)
                simd.copy_bytes(octets, at + gap, pixels, start, 3 * right - gap)
                rest = 3 * (columns - right)
                simd.copy_bytes(octets, at + 3 * right, octets, before + 3 * right, rest)
                continue
            near, far, near_weight, far_weight = spare, spare, float32(1), float32(0)
            if top <= y < bottom:
                if scales:
                    start = row_starts[place] + row_shift
                    ready = max(ready, start & -LANES)
                    while ready < start + depth:
                        width, count = span[bulk.WIDTH], span[bulk.HEIGHT] - ready
                        source = pointer_to(pixels, first_byte + ready * stride)
                        slot = pointer_to(ring, 3 * wide * (ready & (slots - 1)))
                        if enlarges:
                            resize.split_band(source, stride, width, count, band)
                            resize.enlarge_band(band, width, sources, squares, shown, slot)
                        else:
                            resize.transpose_band(source, stride, channels * width, count, band)
                            resize.resample_band(
                                band, sources, column_weights, breadth, shown, squares
                            )
                            resize.to_ring(squares, shown, slot)
                        ready += LANES
                    if depth == 2 and not len(own_maps):  # enlarging: mix while writing
                        near = 3 * wide * (start & (slots - 1))
                        far = 3 * wide * ((start + 1) & (slots - 1))
                        near_weight = row_weights[2 * place]
                        far_weight = row_weights[2 * place + 1]
                    else:
                        weights = pointer_to(row_weights, place * depth)
                        resize.blend_rows(ring, slots, start, weights, depth, shown)
                else:
                    _unpack(pixels, start, across, channels, ring, spare, wide)
                if channels == 1 and len(own_maps):  # a map takes three
                    simd.copy_bytes(ring, spare + wide, ring, spare, 4 * wide)
                    simd.copy_bytes(ring, spare + 2 * wide, ring, spare, 4 * wide)
                recolour(mapper, own_maps, 0, ring, spare + low, high - low, wide)
            apart = wide if channels == 3 or len(own_maps) else 0
            row = ring, overlay, wide, apart, near, far, near_weight, far_weight
            if not plane_stride:
                _write_pixels(row, levels, columns, octets, at)
                continue
            for channel in range(len(levels)):
                terms, plane = _terms(row, levels, channel), at + channel * plane_stride
                if not is_float:
                    for x in range(0, columns, LANES):
                        simd.store_some(octets, plane + x, _finished(terms, x), columns - x)
                elif streams:
                    for x in range(0, columns, LANES):
                        simd.stream(floats, plane + x, _finished(terms, x))
                else:
                    for x in range(0, columns, LANES):
                        simd.store_some(floats, plane + x, _finished(terms, x), columns - x)
    simd.fence()
    return 0


@inner_kernel
def _set(array: Any, start: int, end: int, value: float) -> None:
    for at in range(start, end):
        array[at] = value


@inner_kernel
def _room(spans: np.ndarray, geometry: np.ndarray) -> tuple[int, int, int, int, int]:
    """The length of a scratch row, of an axis, of its weights and of a band; the ring's slots."""
    columns = longest = weighted = width = depth = 0
    for both in range(2 * len(spans)):
        span, side = pointer_to(spans, both // 2), both % 2
        axis = folding.axis_of(geometry, both // 2, side)
        window = resize.window_for(*_taps_of(axis, span, side)[0])
        longest, weighted = max(longest, axis[SCALED]), max(weighted, axis[SCALED] * window)
        if side:
            columns, width = max(columns, axis[CANVAS]), max(width, span[bulk.WIDTH])
        else:
            depth = max(depth, window)
    # Rows hold whole vectors, and one more for `_unpack` to spill into.
    wide = (columns + 2 * LANES - 1) // LANES * LANES
    return wide, longest, weighted, 3 * LANES * (width + LANES), resize.slots_for(depth)


@inner_kernel
def _taps_of(axis: Any, span: Any, side: int) -> Any:
    """What decides an axis's taps, and where in the patch its window starts."""
    into, reduction = axis[folding.START] - span[bulk.TOP + side], span[bulk.REDUCTION]
    return (axis[folding.LENGTH], axis[SCALED], into % reduction, reduction), into // reduction


@inner_kernel
def _place(axis: Any, at: int) -> int:
    return axis[OFFSET] + axis[SCALED] - 1 - at if axis[MIRRORED] else at - axis[OFFSET]


@inner_kernel
def _unpack(
    pixels: Any, start: int, across: Any, channels: int, ring: Any, row: int, wide: int
) -> None:
    """Copy the visible pixels of a row that is not scaled."""
    left, right, mirrored = across[FIRST], across[LAST], across[MIRRORED]
    if channels == 1:
        for x in range(right - left):
            ring[row + (right - 1 - x if mirrored else left + x)] = pixels[start + x]
        return
    for done in range(0, right - left, LANES):
        red, green, blue = simd.load_rgb(pixels, start + 3 * done, right - left - done)
        at = row + left + done
        if mirrored:
            red, green, blue = simd.reverse(red), simd.reverse(green), simd.reverse(blue)
            at = row + right - done - LANES
        store(ring, at, red)
        store(ring, at + wide, green)
        store(ring, at + 2 * wide, blue)


@inner_kernel
def _paint(
    rectangles: np.ndarray,
    paints: np.ndarray,
    colouring: tuple[np.ndarray, int, np.ndarray],
    y: int,
    columns: int,
    swatch: Any,
    overlay: Any,
    wide: int,
) -> bool:
    """Draw row `y` of the paints, with NaN where the image shows, and say if any lies on it."""
    (maps, mapper, levels), is_erased = colouring, False
    _set(overlay, 0, 3 * wide, float32(np.nan))
    for half in range(2 * len(paints)):  # a margin has two sides
        paint, box = pointer_to(paints, half // 2), pointer_to(rectangles, half // 2)
        crosses = box[0] <= y < box[2]
        if paint[folding.INSIDE]:
            start, end = box[1], box[3] if crosses and half % 2 else box[1]
        elif half % 2:
            start, end = box[3] if crosses else 0, columns
        else:
            start, end = 0, box[1]
        start, end = max(start, 0), min(end, columns)
        if start < end:
            is_erased |= paint[folding.INSIDE] != 0
            for channel in range(3):
                store(swatch, channel * LANES, repeat(paint[channel]))
            recolour(mapper, maps, np.int64(paint[folding.MAPS_BEFORE]), swatch, 0, LANES, LANES)
            for channel in range(len(levels)):
                level = pointer_to(levels, channel)
                value = swatch[channel * LANES] * level[0] + level[1]
                _set(overlay, channel * wide + start, channel * wide + end, value)
    return is_erased


@inner_kernel
def _terms(row: Any, levels: np.ndarray, channel: int) -> Any:
    """For one channel of an output row: two rows of the ring, their weights, bias and overlay."""
    ring, overlay, wide, apart, near, far, near_weight, far_weight = row
    level, plane = pointer_to(levels, channel), pointer_to(ring, channel * apart)
    first, second = pointer_to(plane, near), pointer_to(plane, far)
    weight, other = repeat(near_weight * level[0]), repeat(far_weight * level[0])
    return first, second, weight, other, repeat(level[1]), pointer_to(overlay, channel * wide)


@inner_kernel
def _finished(terms: Any, x: int) -> Any:
    near, far, near_weight, far_weight, bias, overlay = terms
    value = load(near, x) * near_weight + load(far, x) * far_weight + bias
    return simd.cover(value, load(overlay, x))


@inner_kernel
def _write_pixels(row: Any, levels: np.ndarray, columns: int, octets: Any, at: int) -> None:
    reds, greens, blues = _terms(row, levels, 0), _terms(row, levels, 1), _terms(row, levels, 2)
    for x in range(0, columns, LANES):
        colours = _finished(reds, x), _finished(greens, x), _finished(blues, x)
        simd.store_rgb(octets, at + 3 * x, colours, columns - x)
