"""Reads files, and the headers of JPEGs, without the GIL.

Only a header that is plain in every way is understood. All else is left to `decode_image`.
"""

import os
from typing import Any

import numpy as np
from numba import types

from gluon_reid.core.columns import frozen
from gluon_reid.core.jit import bare_kernel, inner_kernel
from gluon_reid.images.limits import MAX_PIXELS
from gluon_reid.images.native import find_byte, move_bytes, pointer_to, read_16, read_32, viewer
from gluon_reid.images.stores import ImageRefs

# The columns of `headers`. The size is upright, and all from there on is 0 if not understood.
START, END, HEIGHT, WIDTH, ORIENTATION, PROGRESSIVE, CHANNELS = range(7)

# A named pipe must not block. Windows lacks both flags, and has no decoder to read for.
_READ_ONLY = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0) | getattr(os, "O_NONBLOCK", 0)
_JPEG_END, _PNG_END = 0xFFD9, 0xAE426082
_EXIF = int.from_bytes(b"Exif", "big")
_LITTLE_TIFF, _BIG_TIFF = int.from_bytes(b"II*\0", "big"), int.from_bytes(b"MM\0*", "big")
# The markers that say nothing of size or orientation, as bits from 0xC0 on.
_OTHER_SEGMENTS = sum(1 << marker - 0xC0 for marker in (0xC4, 0xDB, 0xDD, *range(0xE0, 0xF0), 0xFE))
_ORIENTATION_TAG, _SHORT = 0x0112, 3
# The bytes in a value of each TIFF type, from 0 to 15, as hexadecimal digits from the right.
_TYPE_SIZES = 0x48484211842110

_bytes = viewer(np.uint8)
_open: Any = types.ExternalFunction("open", types.intc(types.intp, types.intc))
_read: Any = types.ExternalFunction("read", types.intp(types.intc, types.intp, types.intp))
_close = types.ExternalFunction("close", types.intc(types.intc))


def read_files(refs: ImageRefs, first: int, room: np.ndarray, goal: int) -> tuple[np.ndarray, ...]:
    """Read the files from `first` on until they hold `goal` bytes: a view of `room`, and headers.

    It stops before a file that cannot be read or does not fit.
    """
    rows, data = _rows_for(refs.spans[first:]), frozen(room)
    prefix = np.frombuffer(refs.prefix, np.uint8)
    rows = rows[: _read_files(prefix, frozen(refs.data), rows, room, goal)]
    _read_headers(data, rows)
    return data, rows


def headers(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """A row for each file, whose start and end in `data` are the first two columns of `spans`."""
    rows = _rows_for(spans)
    _read_headers(frozen(data), rows)
    return rows


def _rows_for(spans: np.ndarray) -> np.ndarray:
    rows = np.zeros((len(spans), 7), np.int64)
    rows[:, :2] = spans[:, :2]
    return rows


@bare_kernel
def _read_files(
    prefix: np.ndarray, names: np.ndarray, rows: np.ndarray, room: np.ndarray, goal: int
) -> int:
    """Each row's start and end are those of its name, and become those of its bytes."""
    filled, base = 0, np.intp(room.ctypes.data)
    for row in range(len(rows)):
        span = pointer_to(rows, row)
        start, length = span[START], span[END] - span[START]
        if filled >= goal or start < 0 or not 0 <= length <= len(names) - start:
            return row
        # The path is put together where the file's bytes will go.
        path, end = base + filled, len(prefix) + length
        if filled + end >= len(room):
            return row
        move_bytes(path, np.intp(prefix.ctypes.data), len(prefix))
        move_bytes(path + len(prefix), np.intp(names.ctypes.data) + start, length)
        if find_byte(path, np.intc(0), end):
            return row
        _bytes(path)[end] = 0
        descriptor = _open(path, np.intc(_READ_ONLY))
        if descriptor < 0:
            return row
        span[START], count = filled, 1
        while count > 0 and filled < len(room):
            count = _read(descriptor, base + filled, len(room) - filled)
            filled += count
            # A short read up to a JPEG's or a PNG's end marker saves asking whether more follows.
            has_room = count >= 4 and filled < len(room)
            last = read_32(base + filled - 4, True) if has_room else 0
            if last & 0xFFFF == _JPEG_END or last == _PNG_END:
                count = 0
        _close(descriptor)
        if count:
            return row
        span[END] = filled
    return len(rows)


@bare_kernel
def _read_headers(data: np.ndarray, rows: np.ndarray) -> None:
    base = np.intp(data.ctypes.data)
    for row in range(len(rows)):
        header = pointer_to(rows, row)
        if not 0 <= header[START] <= header[END] - 2 <= len(data) - 2:
            continue
        at, end = base + header[START] + 2, base + header[END]
        if read_16(at - 2, True) != 0xFFD8:
            continue
        height = width = orientation = progressive = channels = 0
        while at + 10 <= end:
            head = _bytes(at)
            marker, after = head[1], at + 2 + read_16(at + 2, True)
            if head[0] != 0xFF:
                break
            if marker == 0xDA and 0 < height * width <= MAX_PIXELS:  # the first scan starts
                header[HEIGHT] = width if orientation >= 5 else height
                header[WIDTH] = height if orientation >= 5 else width
                header[ORIENTATION] = orientation if orientation else 1
                header[PROGRESSIVE], header[CHANNELS] = progressive, channels
            if after > end:
                break
            if 0xC0 <= marker <= 0xC2:  # a baseline, extended or progressive frame
                if height or head[4] != 8 or head[9] | 2 != 3:  # grey or three colours
                    break
                height, width = read_16(at + 5, True), read_16(at + 7, True)
                progressive, channels = 1 if marker == 0xC2 else 0, head[9]
            elif marker == 0xE1 and read_32(at + 4, True) == _EXIF:
                if orientation or head[8] or head[9]:
                    break
                orientation = _orientation(at + 10, after)
                if not orientation:
                    break
            elif marker < 0xC0 or not _OTHER_SEGMENTS >> marker - 0xC0 & 1:
                break
            at = after


@inner_kernel
def _orientation(start: int, end: int) -> int:
    """From 1 to 8, by the first directory of a TIFF structure, or 0 if that has any flaw."""
    order = read_32(start, True) if start + 8 <= end else 0
    big = order == _BIG_TIFF
    if not big and order != _LITTLE_TIFF:
        return 0
    first = start + read_32(start + 4, big) + 2
    last = first + 12 * read_16(first - 2, big) if first <= end else first
    if last > end:
        return 0
    orientation = 1
    for at in range(first, last, 12):
        kind, count = read_16(at + 2, big), read_32(at + 4, big)
        size = count * (_TYPE_SIZES >> 4 * kind & 15) if kind < 16 else end
        if size > 4 and start + read_32(at + 8, big) + size > end:
            return 0
        if read_16(at, big) == _ORIENTATION_TAG:
            if kind != _SHORT or count != 1:
                return 0
            orientation = read_16(at + 8, big)
    return orientation if 1 <= orientation <= 8 else 1
