"""The polygons and keypoints in YOLO's rows, as columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import Shapes
from gluon_reid.datasets.outlines import Outline
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION, Annotations
from gluon_reid.formats.detection.shapes import (
    MAX_KEYPOINTS,
    VISIBLE,
    Locate,
    ShapeOptions,
    keypoint_column,
    mirrored_pairs,
    outline_column,
)
from gluon_reid.formats.yolo.rows import Row, ShapedRow, in_threes
from gluon_reid.formats.yolo.settings import Settings

_DECLARE = "as in 'kpt_shape: [17, 3]' in data.yaml"


def read_shapes(
    rows: Sequence[Row | ShapedRow],
    settings: Settings,
    wanted: ShapeOptions,
    locate: Locate,
    report: Report,
    sources: np.ndarray,
    found: Annotations,
) -> Shapes:
    """The shapes of the boxes in ``found``, which came from the rows at ``sources``."""
    own = [rows[source] for source in sources]

    def place(box: int) -> str:
        return locate(sources[box])

    def outline_of(box: int, height: int, width: int) -> Outline:
        if not isinstance(row := own[box], ShapedRow) or row.is_pose:
            return Outline()
        return Outline([(np.reshape(row.points, (-1, 2)) * (width, height)).ravel().tolist()])

    outlines = outline_column(found, outline_of, place, report) if wanted.masks else None
    if not wanted.keypoints:
        return Shapes(outlines)
    poses = [row.points if isinstance(row, ShapedRow) and row.is_pose else () for row in own]
    shape = _declared_shape(settings) or _shape_of([pose for pose in poses if pose])
    points = keypoint_column(
        found, lambda box, *size: _points(poses[box], shape, *size), shape[0], place, report
    )
    names = _names(settings, shape[0])
    return Shapes(outlines, points, names, _pairs(settings, shape[0]) or mirrored_pairs(names))


def _declared_shape(settings: Settings) -> tuple[int, int] | None:
    if "kpt_shape" not in settings.values:
        return None
    sides = settings.pose_shape()
    if len(sides) != 2 or sides[1] not in (2, 3) or not 0 < sides[0] <= MAX_KEYPOINTS:
        raise DataError(
            f"{settings.file}, kpt_shape: found {settings.values['kpt_shape']!r:.60}; write the "
            f"number of keypoints, up to {MAX_KEYPOINTS:,}, and then 2 or 3, {_DECLARE}"
        )
    return sides[0], sides[1]


def _shape_of(poses: Sequence[Sequence[float]]) -> tuple[int, int]:
    """That of most rows."""
    shapes = Counter(
        (len(pose) // 3, 3) if in_threes((0, 0, 0, 0, *pose)) else (len(pose) // 2, 2)
        for pose in poses
    )
    return shapes.most_common(1)[0][0] if shapes else (0, 3)


def _points(
    written: Sequence[float], shape: tuple[int, int], height: int, width: int
) -> np.ndarray | None:
    if not written:
        return None
    if len(written) != shape[0] * shape[1]:
        raise DataError(
            f"found {len(written)} numbers after the box, where the set has {shape[0]} keypoints "
            f"of {shape[1]} numbers; correct the row, or give their shape, {_DECLARE}"
        )
    points = np.full((shape[0], 3), float(VISIBLE))
    points[:, : shape[1]] = np.reshape(written, shape)
    if shape[1] == 2:  # an absent point is written as 0 0, or as -1 -1
        points[(points[:, :2] < 0).any(axis=1) | ~points[:, :2].any(axis=1)] = 0
    points[points[:, 2] <= 0] = 0
    if (largest := np.abs(points[:, :2]).max()) > LARGEST_FRACTION:
        raise DataError(
            f"the keypoint's coordinate {largest:g} looks like pixels, not a fraction; divide x "
            "by the image's width and y by its height, and check kpt_shape"
        )
    points[:, :2] *= width, height
    return points


def _names(settings: Settings, count: int) -> tuple[str, ...]:
    """Those of ``kpt_names``, if all classes have the same."""
    written = settings.values.get("kpt_names")
    lists: list[Any] = list(written.values()) if isinstance(written, dict) else [written]
    agree = lists and all(isinstance(each, list) and each == lists[0] for each in lists)
    return tuple(map(str, lists[0])) if agree and len(lists[0]) == count else ()


def _pairs(settings: Settings, count: int) -> tuple[tuple[int, int], ...]:
    if not count or not (written := settings.values.get("flip_idx")):
        return ()
    number_of = {str(number): number for number in range(count)}
    twins = [number_of.get(str(each), -1) for each in written]
    if len(twins) != count or any(twin < 0 or twins[twin] != n for n, twin in enumerate(twins)):
        raise DataError(
            f"{settings.file}, flip_idx: found {written!r:.60}; for each of the {count} keypoints, "
            "list the number from 0 of the one that a flip swaps it with, or its own"
        )
    return tuple((n, twin) for n, twin in enumerate(twins) if n < twin)
