"""Calls the libjpeg-turbo that Pillow is linked to from kernels, so a batch needs no Python.

simplejpeg keeps its copy private, cannot crop, and takes the GIL back twice for each image. Here a
complaint of the library, even a warning, only ends the attempt: simplejpeg then judges the file.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import simplejpeg
from numba import types
from PIL import Image

from gluon_reid.core.jit import bare_kernel, callback, inner_kernel
from gluon_reid.images import huffman, native, scanning, windows
from gluon_reid.images.native import ADDRESS, INT, pointer_to

# The library's version and the size of its jpeg_decompress_struct, on 64-bit systems. It refuses
# a pair that is not its own.
_INTERFACES = ((62, 632), (80, 656))
_GREY, _RGB = 1, 2
# `huffman` is compiled once this many bytes have been decoded, so a first batch need not wait.
_PATIENCE = 8 << 20
_ROWS_AT_ONCE = 16
# Colour is interpolated from neighbours, so the columns at the edges of a crop differ.
_MARGIN = 4
# The widest block of pixels, to whose edge the library extends a crop.
_MAX_BLOCK = 32
# A decoder starts with a jmp_buf, a jpeg_error_mgr and a jpeg_decompress_struct, each with room to
# spare. Only their leading fields are named, which are the same in every version.
_ERRORS_AT, _STRUCT_AT, _ROWS_AT = 512, huffman.STRUCT_AT, 2048
_SETTINGS_AT = _ROWS_AT + 8 * _ROWS_AT_ONCE
_FIELDS: Any = {
    "error_exit": ("u8", _ERRORS_AT),
    "output_message": ("u8", _ERRORS_AT + 16),
    "errors": ("u8", _STRUCT_AT),
    "memory": ("u8", _STRUCT_AT + 8),  # 0 unless the struct has been created
    "width": ("u4", _STRUCT_AT + 48),
    "height": ("u4", _STRUCT_AT + 52),
    "colour_space": ("i4", _STRUCT_AT + 64),
    "numerator": ("u4", _STRUCT_AT + 68),
    "denominator": ("u4", _STRUCT_AT + 72),
    "tables": ("12u8", _STRUCT_AT + 200),  # for quantisation, then for Huffman codes
    # The rest is ours: where rows go, the interface that works, the address of `_escape`, the
    # columns that are decoded, the address of `huffman.decode_unit` or 0, the work done so far, and
    # room for that function's state.
    "rows": (f"{_ROWS_AT_ONCE}u8", _ROWS_AT),
    "version": ("i8", _SETTINGS_AT),
    "size": ("i8", _SETTINGS_AT + 8),
    "escape": ("u8", _SETTINGS_AT + 16),
    "first_column": ("u4", _SETTINGS_AT + 24),
    "columns": ("u4", _SETTINGS_AT + 28),
    "decode_unit": ("i8", _SETTINGS_AT + 32),
    "bytes_decoded": ("i8", _SETTINGS_AT + 40),
    "end": ("u1", _STRUCT_AT + huffman.STATE.itemsize),
}
_DECODER = np.dtype(_FIELDS)

_library = native.Library()
_std_error = _library.declare("jpeg_std_error", ADDRESS(ADDRESS))
_create = _library.declare("jpeg_CreateDecompress", types.void(ADDRESS, INT, types.intp))
_mem_src = _library.declare("jpeg_mem_src", types.void(ADDRESS, ADDRESS, types.intp))
_read_header = _library.declare("jpeg_read_header", INT(ADDRESS, INT))
_start = _library.declare("jpeg_start_decompress", INT(ADDRESS))
_read_scanlines = _library.declare("jpeg_read_scanlines", INT(ADDRESS, ADDRESS, INT))
_crop = _library.declare("jpeg_crop_scanline", types.void(ADDRESS, ADDRESS, ADDRESS))
_skip = _library.declare("jpeg_skip_scanlines", INT(ADDRESS, INT))
_finish = _library.declare("jpeg_finish_decompress", INT(ADDRESS))
_destroy = _library.declare("jpeg_destroy_decompress", types.void(ADDRESS))
_addresses = native.viewer(np.intp)


def is_usable() -> bool:
    """Whether Pillow's library can be called, and has passed its trial."""
    return _working_decoder() is not None


def new_decoder() -> np.ndarray | None:
    """The state that `decode_run` needs, for one thread. None unless `is_usable`."""
    decoder = _working_decoder()
    # As bytes, since a record's copy leaves what lies between its fields uninitialised.
    return None if decoder is None else decoder.view(np.uint8).copy().view(_DECODER)


def speed_up(decoder: np.ndarray) -> None:
    """Let a decoder use `huffman`, if it has had enough work."""
    if decoder["bytes_decoded"][0] >= _PATIENCE:
        decoder["decode_unit"] = working_decode_unit()


@cache
def working_decode_unit() -> int:
    decoder = new_decoder()
    if decoder is None or (decoder["version"][0], decoder["size"][0]) != huffman.INTERFACE:
        return 0
    decoder["decode_unit"] = address = _callback(huffman.decode_unit, INT(ADDRESS, ADDRESS)).address
    return address if _passes_trial(decoder) else 0


@cache
def _working_decoder() -> np.ndarray | None:
    if not _library.load(Image.core.__file__):
        return None
    decoder = np.zeros(1, _DECODER)
    decoder["escape"] = _callback(_escape, types.void(ADDRESS)).address
    for decoder["version"], decoder["size"] in _INTERFACES:
        if _passes_trial(decoder):
            decoder["bytes_decoded"] = 0
            return decoder
    return None


def _passes_trial(decoder: np.ndarray) -> bool:
    """Whether a window at each scale has simplejpeg's pixels, which another build may not give."""
    side, reductions = 96, (1, 2, 4, 8)
    noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    data = simplejpeg.encode_jpeg(noise, colorsubsampling="420")
    headers = np.array([[0, len(data), side, side, 1, 0, 3]], np.int64)
    spans, pixels = np.zeros((1, 7), np.int64), np.zeros(2 * noise.size, np.uint8)
    for reduction in reductions:
        size = side // reduction
        first, last = size // 2, size * 5 // 6
        plans = np.array([[first, first, last, last, 0, 0, reduction]], np.int64)
        if decode_run(decoder, np.frombuffer(data, np.uint8), headers, plans, spans, pixels, 1) < 1:
            return False
        start, stride, height, width = spans[0, :4].tolist()
        found: np.ndarray = np.ndarray((height, width, 3), np.uint8, pixels, start, (stride, 3, 1))
        expected = simplejpeg.decode_jpeg(data, min_height=size, min_width=size)
        if not np.array_equal(found, expected[first:last, first:last]):
            return False
    return True


@bare_kernel
def decode_run(
    decoder: np.ndarray,
    data: np.ndarray,
    headers: np.ndarray,
    plans: np.ndarray,
    spans: np.ndarray,
    pixels: np.ndarray,
    goal: int,
) -> int:
    """Decode the planned windows of the leading flawless JPEGs, until they fill `goal` bytes.

    It returns their count, and sets each one's start, stride, height and width in `spans`. If the
    first does not fit in `pixels`, it returns minus the bytes that it needs. All get the channels
    that the first header names.
    """
    state, address = decoder[0], np.intp(decoder.ctypes.data)
    channels = 1 if pointer_to(headers, 0)[scanning.CHANNELS] == 1 else 3
    filled = done = 0
    for row in range(len(headers)):
        header, plan = pointer_to(headers, row), pointer_to(plans, row)
        orientation, reduction = header[scanning.ORIENTATION], plan[windows.REDUCTION]
        if filled >= goal or not orientation:
            break
        height, width = header[scanning.HEIGHT], header[scanning.WIDTH]
        if orientation >= 5:
            height, width = width, height
        y0, y1 = plan[windows.Y0], plan[windows.Y1]
        x0, x1 = plan[windows.X0], plan[windows.X1]
        left, right = 0, (width + reduction - 1) // reduction
        # The blocks of a progressive file may be smoothed, by their neighbours.
        if not header[scanning.PROGRESSIVE]:
            left = x0 - _MARGIN if x0 > _MARGIN else 0
            right = x1 + _MARGIN if x1 + _MARGIN < right else right
        # Pixels that must be turned are decoded behind the place that they will take.
        decoded_at = filled if orientation == 1 else filled + 3 * (y1 - y0) * (x1 - x0) + 3
        needed = decoded_at + 3 * (y1 - y0 + 1) * (right - left + _MAX_BLOCK)
        if needed > len(pixels):
            done = row if row else -needed
            break

        start, end = header[scanning.START], header[scanning.END]
        file = np.intp(data.ctypes.data) + start, end - start, height, width
        rows = reduction, y0, y1, channels, np.intp(pixels.ctypes.data) + decoded_at
        decode_unit = state.decode_unit
        while True:
            state.errors = _std_error(address + _ERRORS_AT)
            state.error_exit = state.output_message = state.escape
            state.first_column, state.columns = left, right - left
            decoded = _attempt(state, address, file, rows, decode_unit)
            if not decoded:
                _destroy(address + _STRUCT_AT)
            if decoded or not decode_unit:
                break
            decode_unit = 0
        if not decoded:
            break

        state.bytes_decoded += end - start
        height, width, stride = y1 - y0, x1 - x0, channels * state.columns
        start = decoded_at + channels * (x0 - state.first_column)
        if orientation != 1:
            down, across = stride, channels
            if orientation >= 5:
                height, width, down, across = width, height, across, down
            if windows.ROWS_REVERSED >> orientation & 1:
                start, down = start + (height - 1) * down, -down
            if windows.COLUMNS_REVERSED >> orientation & 1:
                start, across = start + (width - 1) * across, -across
            base = np.intp(pixels.ctypes.data)
            _gather(base + start, down, across, base + filled, (height, width, channels))
            start, stride = filled, channels * width
        span = pointer_to(spans, row)
        span[0], span[1], span[2], span[3] = start, stride, height, width
        filled, done = filled + stride * height, row + 1
    _destroy(address + _STRUCT_AT)
    return done


@bare_kernel
def _attempt(
    state: Any, address: int, file: tuple[int, ...], rows: tuple[int, ...], decode_unit: int
) -> bool:
    """Write the rows from `y0` to `y1` to `target`, and perhaps a further one behind them."""
    if native.set_jump(address):
        return False
    struct = address + _STRUCT_AT
    source, length, height, width = file
    reduction, y0, y1, channels, target = rows
    # The library asks the CPU for its features for each new struct, which a virtual machine traps.
    if not state.memory:
        _create(struct, np.intc(state.version), state.size)
    for table in range(len(state.tables)):  # or a file that lacks one would borrow the last's
        state.tables[table] = 0
    _mem_src(struct, source, length)
    _read_header(struct, np.intc(True))
    if state.height != height or state.width != width:
        return False
    state.colour_space = _GREY if channels == 1 else _RGB
    state.numerator, state.denominator = 1, reduction
    _start(struct)  # which reads all of a file with several scans, so it never calls ours
    if decode_unit:
        scan = huffman.state_at(struct)
        scan.units_done = scan.units_to_restart = 0
        _addresses(_addresses(struct + huffman.ENTROPY_AT)[0])[1] = decode_unit
    _crop(struct, address + _SETTINGS_AT + 24, address + _SETTINGS_AT + 28)
    _skip(struct, np.intc(y0))
    stride = channels * state.columns
    while y0 < y1:
        wanted = y1 - y0 if y1 - y0 < _ROWS_AT_ONCE else _ROWS_AT_ONCE
        for row in range(wanted):
            state.rows[row] = target + stride * row
        count = _read_scanlines(struct, address + _ROWS_AT, np.intc(wanted))
        if not count:
            return False
        y0, target = y0 + count, target + stride * count
    # Damage inside the window often shows only as a scan that ends at the wrong byte. So the rest
    # is parsed too, which the library does only on its way to a row that is read.
    rest = (height + reduction - 1) // reduction - y1
    if rest:
        _skip(struct, np.intc(rest - 1))
        state.rows[0] = target
        _read_scanlines(struct, address + _ROWS_AT, np.intc(1))
    return _finish(struct) != 0


@inner_kernel
def _gather(start: int, down: int, across: int, target: int, shape: tuple[int, ...]) -> None:
    """Copy the pixels that lie `down` and `across` bytes apart to whole rows at `target`."""
    height, width, channels = shape
    for y in range(height):
        source = start + y * down
        for _ in range(width):
            native.copy_four_bytes(source, target)  # the next pixel overwrites the surplus
            source, target = source + across, target + channels


def _escape(struct: int) -> None:
    """The library's handlers must not return, so they jump back to `_attempt`."""
    native.long_jump(struct - _STRUCT_AT, np.intc(1))


@cache
def _callback(function: Callable[..., Any], signature: Any) -> Any:
    """A function that the library can call. It lasts as long as this cache."""
    return callback(signature, function)
