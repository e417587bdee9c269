"""Decodes a plain WebP straight to RGB with Pillow's libwebp. Pillow would copy it four times."""

import ctypes
import importlib
from contextlib import suppress
from functools import cache

import numpy as np

from gluon_reid.images.limits import check_size

# By the first chunk's type: the byte with its flags, and those for alpha, EXIF and animation.
_FLAGS = {b"VP8 ": (20, 0), b"VP8L": (24, 0x10), b"VP8X": (20, 0x1A)}


def decode(data: bytes, name: object) -> np.ndarray | None:
    """The pixels of a whole, still and opaque WebP without EXIF. None leaves it to Pillow."""
    if data[:4] + data[8:12] != b"RIFFWEBP" or data[12:16] not in _FLAGS or len(data) < 30:
        return None
    place, flags = _FLAGS[data[12:16]]
    if data[place] & flags or int.from_bytes(data[4:8], "little") + 8 != len(data):
        return None
    library, width, height = _library(), ctypes.c_int(), ctypes.c_int()
    file = data, ctypes.c_size_t(len(data))
    if not library or not library.WebPGetInfo(*file, ctypes.byref(width), ctypes.byref(height)):
        return None
    check_size(height.value, width.value, name)
    pixels = np.empty((height.value, width.value, 3), np.uint8)
    target = ctypes.c_void_p(pixels.ctypes.data), ctypes.c_size_t(pixels.size), 3 * width.value
    return pixels if library.WebPDecodeRGBInto(*file, *target) else None


@cache
def _library() -> ctypes.CDLL | None:
    with suppress(ImportError, OSError, AttributeError):  # Wheels for Windows do not export it.
        library = ctypes.CDLL(importlib.import_module("PIL._webp").__file__)
        library.WebPDecodeRGBInto.restype = ctypes.c_void_p
        return library
    return None
