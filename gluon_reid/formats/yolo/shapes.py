"""The polygons and keypoints in YOLO's rows, as columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import Shapes
from gluon_reid.datasets.outlines import Outline
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION, Candidates
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.detection.shapes import (
    VISIBLE,
    keypoint_column,
    mirrored_pairs,
    outline_column,
    pairs_in_flip_idx,
    require_shapes,
)
from gluon_reid.formats.yolo.rows import Row, in_threes
from gluon_reid.formats.yolo.settings import Settings
from gluon_reid.formats.yolo.tree import YoloTree

_DECLARE = "as in 'kpt_shape: [17, 3]' in data.yaml"


def read_shapes(
    rows: Sequence[Row], tree: YoloTree, objects: Candidates, options: ReadOptions, report: Report
) -> Shapes:
    """The outlines and keypoints that ``options`` ask for."""
    own, settings = [rows[source] for source in objects.sources], tree.settings

    def outline_of(number: int, height: int, width: int) -> Outline:
        if (row := own[number]).is_pose or not row.points:
            return Outline()
        return Outline([(np.reshape(row.points, (-1, 2)) * (width, height)).ravel().tolist()])

    shapes = Shapes(outline_column(objects, outline_of, options, report) if options.masks else None)
    if options.keypoints:
        poses = [row.points if row.is_pose else () for row in own]
        shape = settings.keypoint_shape() or _shape_of([pose for pose in poses if pose])
        points = keypoint_column(
            objects, lambda n, *size: _points(poses[n], shape, *size), shape[0], options, report
        )
        if points is not None:
            names = _names(settings, shape[0])
            pairs = pairs_in_flip_idx(settings.values.get("flip_idx"), shape[0], str(settings.file))
            shapes = Shapes(shapes.outlines, points, names, pairs or mirrored_pairs(names))
    return require_shapes(shapes, options, tree.root, report)


def _shape_of(poses: Sequence[Sequence[float]]) -> tuple[int, int]:
    """The shape of most rows, so that the errors name the others."""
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
