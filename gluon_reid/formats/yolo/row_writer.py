"""The rows of YOLO's label files: boxes, polygons, or boxes with keypoints, but one kind a set."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gluon_reid.core.errors import Report
from gluon_reid.datasets.outlines import Outline
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION
from gluon_reid.formats.detection.contents import Contents, Picture, Split
from gluon_reid.formats.yolo.polygons import one_polygon, snapped

_DECIMALS = 4  # of a pixel


def rows_of(
    contents: Contents, split: Split, index: int, picture: Picture, report: Report
) -> list[str]:
    objects, where = split.objects(index), split.dataset.describe(index)
    sides = picture.width, picture.height
    decimals = _DECIMALS + len(str(max(sides)))

    def text(numbers: Iterable[float]) -> str:
        return " ".join(f"{number:.{decimals}f}" for number in numbers)

    low, high = objects.boxes[:, :2] / sides, objects.boxes[:, 2:] / sides
    rows = list(map(text, np.hstack([(low + high) / 2, (high - low).clip(10**-decimals)]).tolist()))
    if contents.keypoint_count:
        points = split.keypoints(index, objects.rows, contents.keypoint_count) / (*sides, 1)
        if (far := (np.abs(points[..., :2]) > LARGEST_FRACTION).any(axis=2)).any():
            report.repaired("keypoints far outside the image, left out", where, int(far.sum()))
            points[far] = 0
        rows = [
            " ".join([row, *(f"{text((x, y))} {mark:g}" for x, y, mark in own)])
            for row, own in zip(rows, points.tolist(), strict=True)
        ]
    elif contents.has_masks:
        pairs = zip(split.outlines(index, objects.rows, picture), objects.boxes, strict=True)
        rows = [text((_polygon(*pair, picture, where, report) / sides).flat) for pair in pairs]
    return [f"{label} {row}" for label, row in zip(objects.labels, rows, strict=True)]


def _polygon(
    outline: Outline, box: np.ndarray, picture: Picture, where: str, report: Report
) -> np.ndarray:
    polygon = one_polygon(outline, picture.size)
    if polygon is None:  # Ultralytics drops every polygon of a set that also has boxes
        report.repaired("boxes with no mask, written as a rectangular one", where)
        return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    if outline.runs or len(outline.polygons) > 1:
        report.note("masks of several parts or of run lengths, made one polygon", where)
    if (fitting := snapped(polygon, box)) is None:
        report.repaired("boxes that become the one around their polygon", where)
    return polygon if fitting is None else fitting
