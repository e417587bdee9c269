"""Decodes a JPEG with simplejpeg, and tells its harmless complaints from lost pixels."""

import re
from collections.abc import Iterator

import numpy as np
import simplejpeg

from gluon_reid.images.limits import check_size

_MARKER = re.compile(rb"\xff[\xc0-\xfe]")
_END_OF_SCAN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_END_OF_IMAGE, _START_OF_SCAN, _RESTART_INTERVAL = 0xD9, 0xDA, 0xDD
_SEQUENTIAL_FRAMES = 0xC0, 0xC1
_METADATA = range(0xE0, 0xEE)  # not Adobe's 0xEE, which names the colour space
# libjpeg only warns of these, and Pillow then fills what is lost with grey.
_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")
_SURPLUS = re.compile(r"(\d+) extraneous bytes before marker 0x\w\w")
# Some cameras leave a few bytes before a marker, or pad the end with any number of zeros.
_SLACK = 16
_PADDING = re.compile(rb"(?<!\0)\0{%d,}(?=\xff\xd9)" % _SLACK)
_HOLE = bytes(64)


def decode(data: bytes, name: object, reduction: int = 1) -> np.ndarray | None:
    """The stored pixels, or None for a kind that is left to Pillow. Damage is a ValueError."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError) as error:  # KeyError: a subsampling that it has no name for
        complaint = str(error)
    else:
        check_size(height, width, name)
        if reduction == 1:
            height = width = 0  # a tiny image has its full size at smaller scales too
        try:
            pixels = simplejpeg.decode_jpeg(
                data, min_height=-(-height // reduction), min_width=-(-width // reduction)
            )
            return None if colours in ("CMYK", "YCCK") else pixels
        except ValueError as error:
            complaint = str(error)
    _refuse_lost_pixels(complaint)
    # The decoder stops at its first complaint, so a harmless one could hide lost pixels.
    if len(tidied := _without_header_litter(data)) < len(data):
        return decode(tidied, name, reduction)
    _check_restarts(data)
    if _SURPLUS.search(complaint):
        _judge_surplus(data)
    return None


def _refuse_lost_pixels(complaint: str) -> None:
    if any(sign in complaint.lower() for sign in _LOST_PIXELS):
        raise ValueError(complaint)


def _segments(data: bytes) -> Iterator[tuple[int, int, int, int]]:
    """Each marker, where its segment starts and ends, and where the scan after it ends."""
    at = 2
    while (match := _MARKER.search(data, at)) and (marker := match[0][1]) != _END_OF_IMAGE:
        start = match.start()
        at = end = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
        if marker == _START_OF_SCAN:
            at = match.start() if (match := _END_OF_SCAN.search(data, end)) else len(data)
        yield marker, start, end, at


def _without_header_litter(data: bytes) -> bytes:
    """A JPEG without the metadata and stray header bytes of which libjpeg may complain."""
    kept = [data[:2]]
    for marker, start, end, _ in _segments(data):
        if marker == _START_OF_SCAN:
            return b"".join([*kept, data[start:]])
        if marker not in _METADATA:
            kept.append(data[start:end])
    return data


def _check_restarts(data: bytes) -> None:
    """Restart markers count from 0 to 7 over and over, so a gap shows what a hole has taken."""
    interval = units = components = 0
    for marker, start, end, scan_end in _segments(data):
        body = data[start + 4 : end]
        if marker == _RESTART_INTERVAL:
            interval = int.from_bytes(body, "big")
        elif marker in _SEQUENTIAL_FRAMES:
            units, components = _coded_units(body), body[5]
        elif marker == _START_OF_SCAN and interval:
            numbers = [code[0] & 7 for code in _RESTART.findall(data, end, scan_end)]
            too_few = body[0] == components and (len(numbers) + 1) * interval < units
            if too_few or any(number != place % 8 for place, number in enumerate(numbers)):
                raise ValueError("some of its restart markers are missing")


def _coded_units(frame: bytes) -> int:
    """How many units a scan of all the components holds."""
    height, width = int.from_bytes(frame[1:3], "big"), int.from_bytes(frame[3:5], "big")
    samplings = frame[7::3] if frame[5] > 1 else b"\x11"
    across, down = max(each >> 4 for each in samplings), max(each & 15 for each in samplings)
    return -(-height // (8 * down)) * -(-width // (8 * across))


def _judge_surplus(data: bytes) -> None:
    """A scan has bytes left over: padding, or a sign that the decoder has lost its place."""
    scans = [(end, stop) for marker, _, end, stop in _segments(data) if marker == _START_OF_SCAN]
    if not scans:
        return
    # If the zeros were taken for pixels, the scan now ends too early.
    unpadded = _PADDING.sub(bytes(_SLACK // 4), data[scans[0][0] : scans[-1][1] + 2])
    complaint = ""
    try:
        simplejpeg.decode_jpeg(data[: scans[0][0]] + unpadded, min_height=1, min_width=1)
    except ValueError as error:
        complaint = str(error)
    _refuse_lost_pixels(complaint)
    if not (surplus := _SURPLUS.search(complaint)):
        return
    if _HOLE in unpadded:
        raise ValueError(f"a run of zeros lies in its data, and {surplus[0]} are left over")
    if int(surplus[1]) > _SLACK:
        raise ValueError(complaint)
