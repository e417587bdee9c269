"""One image's masks as a short row of int32, which is drawn only when the sample is read.

The row holds the counts of objects, polygons and run-length masks; each piece's object; each
piece's length; and the pieces, polygons first. Packs store it, so the layout must not change.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.jit import bare_kernel
from gluon_reid.transforms.engine.annotations import MAX_MASK_BYTES
from gluon_reid.transforms.engine.masks import LazyMasks

MAX_REACH = 10  # how many times the image's longer side a polygon's coordinate may be

# pycocotools rounds coordinates to fifths of a pixel, so keeping only those loses nothing.
_STEPS = 5
_MAX_PERIMETER = 20_000_000  # pixels: its memory grows with that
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
        _check_perimeter(np.asarray(polygon))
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
    owners, polygons, runs = _pieces(row, height, width)
    for owner, polygon in zip(owners, polygons, strict=False):
        found[owner][0].append(polygon.tolist())
    for owner, own in zip(owners[len(polygons) :], runs, strict=True):
        found[owner][1].append(own)
    return [Outline(*each) for each in found]


def draw_masks(row: np.ndarray, height: int, width: int, step: int = 1) -> np.ndarray:
    """Masks of 0 and 1, uint8 (N, height, width), or only every `step`-th pixel of them."""
    return lazy_masks(row, height, width, step).drawn


def lazy_masks(row: np.ndarray, height: int, width: int, step: int = 1) -> LazyMasks:
    """What `draw_masks` gives, still as run lengths."""
    from pycocotools.mask import frPyObjects

    shape = (_count(row), -(-height // step), -(-width // step))
    if shape[0] * shape[1] * shape[2] > MAX_MASK_BYTES:
        raise DataError(
            f"its {shape[0]:,} masks of {width} x {height} pixels would take over 2 GiB; "
            "cut the image into tiles, or open the set without masks"
        )
    owners, polygons, runs = _pieces(row, height, width)
    drawn = frPyObjects(polygons, height, width) if polygons else []
    pieces = zip(owners, [runs_of_text(each["counts"]) for each in drawn] + runs, strict=True)
    shown = np.arange(0, height, step), np.arange(0, width, step)
    return LazyMasks(shape[0], list(pieces), (height, width), *shown)


def _count(row: np.ndarray) -> int:
    if len(row) < 3 or min(row[:3].tolist()) < 0:
        raise DataError(_DAMAGED)
    return int(row[0])


def _pieces(
    row: np.ndarray, height: int, width: int
) -> tuple[list[int], list[np.ndarray], list[np.ndarray]]:
    """Each piece's object, the polygons, and the run lengths."""
    objects, polygon_count, run_count = row[:3].tolist()
    count = polygon_count + run_count
    owners, lengths = row[3:][:count].tolist(), row[3 + count :][:count].tolist()
    values = row[3 + 2 * count :].astype(np.int64)
    is_whole = len(lengths) == count and sum(lengths) == len(values)
    if not is_whole or min(lengths, default=1) < 1 or not all(0 <= n < objects for n in owners):
        raise DataError(_DAMAGED)
    spans = [slice(*pair) for pair in pairwise(accumulate(lengths, initial=0))]
    steps = values[: sum(lengths[:polygon_count])]
    points = (steps - (steps < 0)) / _STEPS  # pycocotools' rounding is towards zero
    polygons = [points[span] for span in spans[:polygon_count]]
    runs = [values[span] for span in spans[polygon_count:]]
    reach = np.abs(steps).max(initial=0) / _STEPS
    is_sound = reach <= MAX_REACH * max(height, width) and all(len(p) >= 6 for p in polygons)
    if not is_sound or not all(covers(own, height, width) for own in runs):
        raise DataError(_DAMAGED)
    for polygon in polygons if 2 * reach * len(points) > _MAX_PERIMETER else ():
        _check_perimeter(polygon)
    return owners, polygons, runs


def covers(runs: np.ndarray, height: int, width: int) -> bool:
    """Whether these are run lengths for an image of that size."""
    in_range = len(runs) and runs.min() >= 0 and runs.max() <= MAX_MASK_BYTES
    return bool(in_range and runs.sum() == height * width)


def _check_perimeter(polygon: np.ndarray) -> None:
    if np.abs(polygon[2:] - polygon[:-2]).sum() > _MAX_PERIMETER:
        raise DataError("one of its polygons is over 20 million pixels long; simplify it")


def runs_of_text(text: bytes) -> np.ndarray:
    """The run lengths in COCO's compressed form, or none if it is not that.

    pycocotools does not give them, and draws runs that fall short of the image without complaint.
    """
    runs = np.zeros(len(text), np.int64)
    return runs[: _decompress(np.frombuffer(text, np.uint8), runs)]


@bare_kernel
def _decompress(text: np.ndarray, runs: np.ndarray) -> int:
    """A character holds five bits of a signed number, and a sixth if more follow."""
    count = shift = 0
    for character in text:
        code = np.int64(character) - 48
        if code >> 6 or shift > 50:
            return 0
        runs[count] |= (code & 31) << shift
        shift += 5
        if code < 32:
            runs[count] -= code >> 4 << shift
            # From the fourth on, each is written as its difference from the last but one.
            runs[count] += runs[count - 2] if count > 2 else 0
            count, shift = count + 1, 0
    return 0 if shift else count
