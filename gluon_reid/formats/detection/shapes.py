"""Masks and keypoints as columns, with the checks that they go through in any format."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gluon_reid.core.columns import Ragged, offsets_of
from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.outlines import MAX_REACH, Outline, encode_outlines
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION, Annotations, count_boxes

MAX_KEYPOINTS = 10_000
VISIBLE = 2

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]")
_RIGHT = {"left": "right", "l": "r"}

Locate = Callable[[int], str]


class ShapeOptions(NamedTuple):
    """What a reader is asked for beside the boxes."""

    masks: bool = False
    keypoints: bool = False
    areas: bool = False


BOXES_ONLY = ShapeOptions()


def outline_column(
    found: Annotations,
    outline_of: Callable[[int, int, int], Outline],
    locate: Locate,
    report: Report,
) -> Ragged | None:
    """The rows of `encode_outlines`, or None if there are boxes and none has an outline.

    ``outline_of(box, height, width)`` may raise a `DataError`, which is given the box's place.
    """
    data, lengths, bare, failed = bytearray(), [], [], False
    for image, (height, width) in enumerate(found.sizes.tolist()):
        outlines = []
        for box, corners in enumerate(found.boxes[image].tolist(), found.boxes.offsets[image]):
            try:
                outline = outline_of(box, height, width)
                if outline.polygons:
                    outline = _checked(outline, corners, (height, width), locate(box), report)
                if not any(outline):
                    bare.append(box)
            except DataError as error:
                report.error(locate(box), str(error))
                outline, failed = Outline(), True
            outlines.append(outline)
        row = encode_outlines(outlines)
        data += row.data
        lengths.append(len(row))
    if bare and len(bare) == len(found.boxes.values) and not failed:
        return None
    count_boxes(report, "boxes with no outline, given an empty mask", np.array(bare), locate)
    return Ragged(np.frombuffer(data, np.int32), offsets_of(lengths))


def _checked(
    outline: Outline, corners: list[float], size: tuple[int, int], where: str, report: Report
) -> Outline:
    polygons, reach = [], 0.0
    for polygon in outline.polygons:
        if len(polygon) % 2:
            raise DataError(f"a polygon has {len(polygon)} numbers; write an x and a y for each")
        if len(polygon) >= 6:
            polygons.append(polygon)
            reach = max(reach, max(polygon), -min(polygon))
        elif len(polygon):
            report.repaired("polygons of fewer than three points, left out", where)
    if reach > MAX_REACH * max(size):
        raise DataError(
            f"a polygon reaches to {reach:g}, far outside the image of {size[1]} x {size[0]} "
            "pixels; correct it"
        )
    x1, y1, x2, y2 = corners
    if polygons and reach <= LARGEST_FRACTION and max(x2, y2) > 2 * LARGEST_FRACTION:
        report.repaired("polygons in fractions of the image, scaled to pixels", where)
        polygons = [(np.reshape(each, (-1, 2)) * size[::-1]).ravel().tolist() for each in polygons]
    if polygons:
        x, y = min(max(polygons[0][0], 0), size[1]), min(max(polygons[0][1], 0), size[0])
        if max(x1 - x, x - x2, y1 - y, y - y2) > 2 + max(x2 - x1, y2 - y1) / 4:
            report.repaired("polygons that start far from their box, kept", where)
    return Outline(polygons, outline.runs)


def keypoint_column(
    found: Annotations,
    points_of: Callable[[int, int, int], np.ndarray | None],
    least: int,
    locate: Locate,
    report: Report,
) -> Ragged | None:
    """Rows of float32 (N, K, 3), or None if nothing tells K, which is at least ``least``.

    ``points_of(box, height, width)`` gives x, y and visibility in pixels, or raises as above.
    """
    limits = np.repeat(found.sizes[:, ::-1], found.boxes.lengths, axis=0)
    data, counts = bytearray(), np.zeros(len(limits), np.int64)
    for box in range(len(limits)):
        try:
            if (own := points_of(box, limits.item(box, 1), limits.item(box, 0))) is not None:
                require_few_keypoints(len(own))
                data += own.clip(-1e30, 1e30).astype(np.float32).data
                counts[box] = len(own)
        except DataError as error:
            report.error(locate(box), str(error))
    if not (most := max(least, counts.max(initial=0))):
        return None
    points = np.zeros((len(counts), most, 3), np.float32)
    points[np.arange(most) < counts[:, None]] = np.frombuffer(data, np.float32).reshape(-1, 3)
    points[~(points[..., 2] > 0) | np.isnan(points).any(axis=2)] = 0
    _check_points(points, limits[:, None], locate, report)
    if len(bare := np.flatnonzero(counts == 0)):
        report.note("boxes with no keypoints, given unlabelled ones", locate(bare[0]), len(bare))
    return Ragged(points, found.boxes.offsets)


def require_few_keypoints(count: int) -> None:
    if count > MAX_KEYPOINTS:
        raise DataError(f"found {count:,} keypoints, over the limit of {MAX_KEYPOINTS:,}")


def _check_points(points: np.ndarray, limits: np.ndarray, locate: Locate, report: Report) -> None:
    places, marks = points[..., :2], points[..., 2]
    for box in np.flatnonzero((marks > VISIBLE).any(axis=1)):
        report.error(
            locate(box),
            f"a keypoint's visibility is {marks[box].max():g}; write x, y and then 0 for absent, "
            "1 for hidden or 2 for visible",
        )
    if 0 < np.abs(places).max(initial=0) <= LARGEST_FRACTION and (places % 1).any():
        kind = "boxes with keypoints in fractions of the image, scaled to pixels"
        count_boxes(report, kind, np.flatnonzero(marks.any(axis=1)), locate)
        places *= limits
    outside = np.flatnonzero(((places < 0) | (places > limits)).any(axis=(1, 2)))
    count_boxes(report, "boxes with keypoints outside the image, kept", outside, locate)


def mirrored_pairs(names: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """The keypoints whose names differ only in saying left or right."""
    words = [tuple(_WORD.findall(name)) for name in names]
    number_of = {tuple(map(str.lower, each)): number for number, each in enumerate(words)}
    twins = (tuple(_RIGHT.get(word.lower(), word.lower()) for word in each) for each in words)
    pairs = ((left, number_of.get(twin, left)) for left, twin in enumerate(twins))
    return tuple((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
