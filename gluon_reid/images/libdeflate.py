"""Decodes plain PNGs in a kernel, with libdeflate's inflation and checksums.

Plain means 8 bits of grey, RGB or evenly opaque RGBA, not interlaced, animated or turned by EXIF.
Any other file, and one with any flaw, is left to `decode_image`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import deflate._deflate
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gluon_reid.core.jit import bare_kernel, inner_kernel, intrinsic
from gluon_reid.images import native
from gluon_reid.images.limits import MAX_PIXELS
from gluon_reid.images.native import ADDRESS, INT, move_bytes, pointer_to, read_32
from gluon_reid.images.scanning import CHANNELS, END, HEIGHT, START, WIDTH

_SIGNATURE, _LINE_ENDS, _IHDR, _IDAT, _IEND, _EXIF, _ANIMATION, _EXIF_AS_TEXT = (
    int.from_bytes(name, "big")
    for name in (b"\x89PNG", b"\r\n\x1a\n", b"IHDR", b"IDAT", b"IEND", b"eXIf", b"acTL", b"exif")
)
_OPTIONAL = 1 << 29  # the bit of a chunk's type which says that a reader may pass over it
_GREY, _RGB, _RGBA = 0, 2, 6
_SMALLEST_FILE = 57
_LANES = 8  # The filters read and write this many bytes for each pixel.

_library = native.Library()
_new_inflater = _library.declare("libdeflate_alloc_decompressor", ADDRESS())
_free_inflater = _library.declare("libdeflate_free_decompressor", types.void(ADDRESS))
_inflate = _library.declare("libdeflate_zlib_decompress", INT(*[ADDRESS] * 6))
_crc32 = _library.declare("libdeflate_crc32", types.uint32(INT, ADDRESS, types.intp))
_bytes = native.viewer(np.uint8)


@cache
def is_usable() -> bool:
    """Whether the `deflate` package exports the library's functions, as on Windows it does not."""
    return _library.load(deflate._deflate.__file__)


@bare_kernel
def decode_all(
    data: np.ndarray,
    headers: np.ndarray,
    starts: np.ndarray,
    pixels: np.ndarray,
    work: np.ndarray,
    goal: int,
) -> int:
    """Decode the plain PNGs among `headers` until they fill `goal` bytes, and count the rows seen.

    Each gets its size and channels in `headers`, and its place in `pixels` in `starts`.
    """
    inflater, base = _new_inflater(), np.intp(data.ctypes.data)
    filled = row = 0
    while row < len(headers) and filled < goal:
        header = pointer_to(headers, row)
        start, length = header[START], header[END] - header[START]
        if inflater and start >= 0 and _SMALLEST_FILE <= length <= len(data) - start:
            target = np.intp(pixels.ctypes.data) + filled, len(pixels) - filled
            room = np.intp(work.ctypes.data), len(work)
            if _decode(inflater, (base + start, length), target, room, header):
                starts[row] = filled
                filled += header[HEIGHT] * header[WIDTH] * header[CHANNELS]
        row += 1
    _free_inflater(inflater)
    return row


@inner_kernel
def _decode(inflater: int, file: Any, target: Any, work: Any, header: Any) -> bool:
    """`file`, `target` and `work` are each an address and a length."""
    at, form = file[0], _bytes(file[0] + 24)
    if read_32(at, True) != _SIGNATURE or read_32(at + 4, True) != _LINE_ENDS:
        return False
    if read_32(at + 8, True) != 13 or read_32(at + 12, True) != _IHDR:
        return False
    width, height, colours = read_32(at + 16, True), read_32(at + 20, True), form[1]
    channels = 1 if colours == _GREY else 3 if colours == _RGB else 4 if colours == _RGBA else 0
    if not channels or form[0] != 8 or read_32(at + 25, False) >> 8:  # such as interlacing
        return False
    if not 0 < width <= MAX_PIXELS or not 0 < height * width <= MAX_PIXELS:
        return False
    # The work room holds a row of zeros, the filtered rows, and the compressed data.
    stride = width * channels
    rows, size = work[0] + stride, height * (stride + 1)
    if stride + size + file[1] > work[1] or height * stride + _LANES > target[1]:
        return False
    length = _join_data(at + 8, at + file[1], rows + size)
    if not length or _inflate(inflater, rows + size, length, rows, size, 0):
        return False
    native.fill_bytes(work[0], np.intc(0), stride)
    above, below = work[0], target[0]
    for source in range(rows, rows + size, stride + 1):
        if not _unfilter(source, above, below, stride, channels):
            return False
        above, below = below, below + stride
    if channels == 4 and not _drop_even_alpha(target[0], height * width):
        return False
    header[HEIGHT], header[WIDTH], header[CHANNELS] = height, width, 1 if channels == 1 else 3
    return True


@inner_kernel
def _join_data(first: int, end: int, target: int) -> int:
    """Copy the IDAT chunks to `target`, and give their length, or 0 if any chunk is in doubt."""
    at, joined, previous = first, 0, 0
    while at + 12 <= end:
        length, kind = read_32(at, True), read_32(at + 4, True)
        if at + 12 + length > end:
            break
        if _crc32(np.intc(0), at + 4, length + 4) != read_32(at + 8 + length, True):
            break
        if kind == _IEND:
            return joined
        if kind == _IDAT and (previous == _IDAT or not joined):
            move_bytes(target + joined, at + 8, length)
            joined += length
        elif at != first:
            is_exif = kind == _EXIF or read_32(at + 8, True) == _EXIF_AS_TEXT
            if is_exif or kind == _ANIMATION or not kind & _OPTIONAL:
                break
        at, previous = at + 12 + length, kind
    return 0


@inner_kernel
def _unfilter(row: int, above: int, target: int, length: int, channels: int) -> bool:
    """Undo the filter that the first byte of `row` names."""
    kind, source = _bytes(row)[0], row + 1
    if kind == 0:
        move_bytes(target, source, length)
    elif kind == 1:
        _add_left(source, above, target, length, channels)
    elif kind == 2:
        for x in range(length):
            _bytes(target)[x] = _bytes(source)[x] + _bytes(above)[x]
    elif kind == 3:
        _add_average(source, above, target, length, channels)
    elif kind == 4 and channels == 1:
        _add_grey_paeth(source, above, target, length, channels)
    elif kind == 4:
        _add_paeth(source, above, target, length, channels)
    return kind <= 4


@inner_kernel
def _drop_even_alpha(pixels: int, count: int) -> bool:
    alpha = _bytes(pixels)[3]
    for number in range(count):
        if _bytes(pixels)[4 * number + 3] != alpha:
            return False
        native.copy_four_bytes(pixels + 4 * number, pixels + 3 * number)
    return True


def _row_filter(predict: Callable[..., Any], lanes: int = _LANES) -> Any:
    """A function that adds `predict(builder, left, up, corner)` to each pixel of a row.

    A pixel is one vector. The next pixel overwrites the lanes beyond its channels.
    """
    stored, wide = ir.IntType(8), ir.IntType(32)
    if lanes > 1:
        stored, wide = ir.VectorType(stored, lanes), ir.VectorType(ir.IntType(16), lanes)

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        *rows, length, channels = arguments
        left, corner = (cgutils.alloca_once_value(builder, wide(None)) for _ in range(2))
        with cgutils.for_range_slice(builder, length.type(0), length, channels) as (x, _):
            places = (builder.add(row, x) for row in rows)
            *sources, target = (builder.inttoptr(at, stored.as_pointer()) for at in places)
            change, up = (builder.zext(builder.load(at, align=1), wide) for at in sources)
            guess = predict(builder, builder.load(left), up, builder.load(corner))
            pixel = builder.and_(builder.add(change, guess), wide(255))
            builder.store(builder.trunc(pixel, stored), target, align=1)
            builder.store(pixel, left)
            builder.store(up, corner)

    signature = types.void(*[ADDRESS] * 5)
    return intrinsic(lambda _, source, above, target, length, channels: (signature, generate))


def _average(builder: Any, left: Any, up: Any, _: Any) -> Any:
    return builder.lshr(builder.add(left, up), up.type(1))


def _paeth(builder: Any, left: Any, up: Any, corner: Any) -> Any:
    """The one of the three that is nearest to left + up - corner, without absolute values."""

    def if_at_most(first: Any, second: Any, then: Any, otherwise: Any) -> Any:
        chosen = builder.select(builder.icmp_signed("<=", first, second), then, otherwise)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))  # or it may branch
        return chosen

    low, high = if_at_most(left, up, left, up), if_at_most(left, up, up, left)
    bound = builder.sub(builder.sub(builder.mul(corner, up.type(3)), up), left)
    return if_at_most(bound, low, high, if_at_most(high, bound, low, corner))


_add_left = _row_filter(lambda _, left, up, corner: left)
_add_average, _add_paeth = _row_filter(_average), _row_filter(_paeth)
_add_grey_paeth = _row_filter(
    _paeth, lanes=1
)  # each pixel waits less for the last than in a vector
