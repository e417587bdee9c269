"""One image's masks as a short row of int32, which is drawn only when the sample is read.

The row holds the counts of objects, polygons and run-length masks; each piece's object; each
piece's length; and the pieces, polygons first. Packs store it, so the layout must not change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError

MAX_REACH = 10  # how many times the image's longer side a polygon's coordinate may be
MAX_MASK_BYTES = (1 << 31) - 1  # of one image's masks together

# pycocotools rounds coordinates to fifths of a pixel, so keeping only those loses nothing.
_STEPS = 5
_MAX_PERIMETER = 20_000_000 * _STEPS  # its memory grows with that
_THINNEST = 0.005  # pixels: less may vanish in float32
_DAMAGED = "its masks are damaged; copy the pack again, or pack its source again"


class Outline(NamedTuple):
    """One object: polygons as x, y, x, y... in pixels, and masks as COCO's run lengths."""

    polygons: Sequence[Sequence[float]] = ()
    runs: Sequence[np.ndarray] = ()


def encode_outlines(outlines: Sequence[Outline]) -> np.ndarray:
    """The row for one image's objects."""
    polygons = [(n, piece) for n, outline in enumerate(outlines) for piece in outline.polygons]
    runs = [(n, piece) for n, outline in enumerate(outlines) for piece in outline.runs]
    head = [len(outlines), len(polygons), len(runs)]
    head += [n for n, _ in polygons + runs] + [len(piece) for _, piece in polygons + runs]
    points = np.fromiter(chain.from_iterable(piece for _, piece in polygons), np.float64)
    parts: list[Any] = [head, points * _STEPS + 0.5, *(piece for _, piece in runs)]
    return np.concatenate(parts, dtype=np.int32, casting="unsafe")


def outline_box(outline: Outline, height: int, width: int) -> list[float] | None:
    """The corners of the box around an object's part of the image, or None if it has no area."""
    if not any(outline):
        return None
    xs = [x for polygon in outline.polygons for x in polygon[::2]]
    ys = [y for polygon in outline.polygons for y in polygon[1::2]]
    if outline.runs or min(min(xs), min(ys), width - max(xs), height - max(ys)) < -1:
        from pycocotools.mask import toBbox

        x, y, across, down = toBbox(outline_rle(outline, height, width)).tolist()
        box = [x, y, x + across, y + down]
    else:
        box = [max(min(xs), 0), max(min(ys), 0), min(max(xs), width), min(max(ys), height)]
    return box if min(box[2] - box[0], box[3] - box[1]) > _THINNEST else None


def outline_rle(outline: Outline, height: int, width: int) -> Any:
    """An object's mask in pycocotools' compressed form."""
    from pycocotools.mask import frPyObjects, merge

    for polygon in outline.polygons:
        _check_perimeter(np.multiply(polygon, _STEPS))
    runs = [{"size": (height, width), "counts": each.tolist()} for each in outline.runs]
    pieces: Sequence[Any] = runs or outline.polygons
    return merge(frPyObjects(list(pieces), height, width))


def encode_masks(masks: np.ndarray) -> np.ndarray:
    """The row for masks of shape (N, H, W)."""
    outlines = []
    for mask in masks:
        changes = np.flatnonzero(np.diff(mask.T.ravel() != 0, prepend=False))
        outlines.append(Outline(runs=[np.diff(changes, prepend=0, append=mask.size)]))
    return encode_outlines(outlines)


def decode_outlines(row: np.ndarray, height: int, width: int) -> list[Outline]:
    """The inverse of `encode_outlines`."""
    found: list[tuple[list[Any], list[Any]]] = [([], []) for _ in range(_count(row))]
    for owner, points, runs in _pieces(row, height, width):
        if points is None:
            found[owner][1].append(runs)
        else:
            found[owner][0].append(points)
    return [Outline(*each) for each in found]


def draw_masks(row: np.ndarray, height: int, width: int, step: int = 1) -> np.ndarray:
    """Masks of 0 and 1, uint8 (N, height, width), or only every ``step``-th pixel of them."""
    shape = (_count(row), -(-height // step), -(-width // step))
    if shape[0] * shape[1] * shape[2] > MAX_MASK_BYTES:
        raise DataError(
            f"its {shape[0]:,} masks of {width} x {height} pixels would take over 2 GiB; "
            "cut the image into tiles, or open the set without masks"
        )
    masks = np.zeros(shape, np.uint8)
    for owner, _, runs in _pieces(row, height, width):
        if len(runs) > 1:
            _paint(masks[owner], runs, height, step)
    return masks


def _count(row: np.ndarray) -> int:
    if len(row) < 3 or row[:3].min() < 0:
        raise DataError(_DAMAGED)
    return int(row[0])


def _pieces(
    row: np.ndarray, height: int, width: int
) -> Iterator[tuple[int, list[float] | None, np.ndarray]]:
    """Each piece's object, its corners if it is a polygon, and its run lengths."""
    objects, polygons, others = row[:3].tolist()
    owners, lengths, values = np.split(row[3:], np.array([1, 2]) * (polygons + others))
    is_whole = len(lengths) == polygons + others and lengths.sum(dtype=np.int64) == len(values)
    if not is_whole or (lengths < 1).any() or ((owners < 0) | (owners >= objects)).any():
        raise DataError(_DAMAGED)
    end = 0
    for number, (owner, length) in enumerate(zip(owners.tolist(), lengths.tolist(), strict=True)):
        piece = values[end : (end := end + length)].astype(np.int64)
        points = _corners(piece, height, width) if number < polygons else None
        runs = piece if points is None else _runs_of_polygon(points, height, width)
        if not covers(runs, height, width):
            raise DataError(_DAMAGED)
        yield owner, points, runs


def covers(runs: np.ndarray, height: int, width: int) -> bool:
    """Whether these are run lengths for an image of that size."""
    in_range = len(runs) and runs.min() >= 0 and runs.max() <= MAX_MASK_BYTES
    return bool(in_range and runs.sum() == height * width)


def _corners(steps: np.ndarray, height: int, width: int) -> list[float]:
    if len(steps) < 6 or np.abs(steps).max() > _STEPS * MAX_REACH * max(height, width):
        raise DataError(_DAMAGED)
    _check_perimeter(steps)
    return ((steps - (steps < 0)) / _STEPS).tolist()  # pycocotools' rounding is towards zero


def _check_perimeter(steps: np.ndarray) -> None:
    if np.abs(steps[2:] - steps[:-2]).sum() > _MAX_PERIMETER:
        raise DataError("one of its polygons is over 20 million pixels long; simplify it")


def _runs_of_polygon(points: list[float], height: int, width: int) -> np.ndarray:
    from pycocotools.mask import frPyObjects

    return runs_of_text(frPyObjects([points], height, width)[0]["counts"])


def runs_of_text(text: bytes) -> np.ndarray:
    """The run lengths in COCO's compressed form, or none if it is not that.

    pycocotools does not give them, and draws runs that fall short of the image without complaint.
    A character holds five bits of a signed number, and a sixth if more follow.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or (codes >> 6).any() or codes[-1] & 32:
        return np.empty(0, np.int64)
    lasts = np.flatnonzero(codes < 32)
    firsts = np.concatenate([[0], lasts[:-1] + 1])
    lengths = lasts + 1 - firsts
    places = np.arange(len(codes)) - np.repeat(firsts, lengths)
    runs = np.add.reduceat((codes & 31) << 5 * places, firsts) - (codes[lasts] >> 4 << 5 * lengths)
    # From the fourth on, each is written as its difference from the last but one.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _paint(mask: np.ndarray, runs: np.ndarray, height: int, step: int) -> None:
    """Runs go down the columns, and start with a gap. Only the object's columns are touched."""
    runs = runs[: len(runs) // 2 * 2]
    left = runs[0] // height // step
    runs[0] -= left * step * height
    runs = np.append(runs, -runs.sum() % height)
    columns = np.repeat((np.arange(len(runs)) & 1).astype(np.uint8), runs).reshape(-1, height)
    shown = columns[::step, ::step].T
    mask[:, left : left + shown.shape[1]] |= shown
