"""What the datasets over COCO, Pascal VOC and YOLO files share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.datasets.detection import DetectionDataset, Shapes, held_shapes
from gluon_reid.formats.detection.boxes import Annotations
from gluon_reid.formats.detection.shapes import ShapeOptions
from gluon_reid.formats.format import EVERYTHING, Splits
from gluon_reid.images import ImageFiles


class DetectionFiles(DetectionDataset):
    """A detection set whose images are files. ``report`` counts what was clipped or left out."""

    def __init__(
        self, columns: Annotations, transform: Callable[..., Any] | None, report: Report
    ) -> None:
        paths, boxes, labels, ignore, sizes, classes, shapes = columns
        images = ImageFiles(paths)
        super().__init__(images, boxes, labels, ignore, sizes, classes, transform, shapes)
        self.report = report


class ShapedFiles(DetectionFiles):
    """A set whose files may hold more than boxes. It keeps only what it was asked for."""

    _read: Callable[..., Annotations] | None = None

    def read_again(self, wanted: ShapeOptions) -> Annotations | None:
        """The whole set with other shapes, and no complaints. None if its files have changed."""
        with suppress(DataError):
            again = self._read and self._read(report=Report(collect=True), wanted=wanted)
            if again and all(map(np.array_equal, _placed(again), _placed(self))):
                return again
        return None

    def _require(self, wanted: ShapeOptions, where: PathLike, keypoints_need: str) -> None:
        for option, column, what in (
            ("masks", self.outlines, "an outline"),
            ("keypoints", self.keypoints, f"keypoints ({keypoints_need})"),
        ):
            if getattr(wanted, option) and column is None:
                self.report.error(
                    where, f"none of its boxes has {what}; open it without asking for {option}"
                )


def stored_shapes(dataset: Any) -> Shapes:
    """The masks and keypoints in a set's files, whether or not it was opened with them."""
    again = isinstance(dataset, ShapedFiles) and dataset.read_again(ShapeOptions(True, True))
    return again.shapes if again else held_shapes(dataset)


def _placed(columns: Any) -> tuple[np.ndarray, ...]:
    return columns.boxes.values, columns.boxes.offsets


def splits_and_whole(
    whole: Any, names: list[str], opener: Callable[..., Any], report: Report
) -> Splits:
    """The splits, and the whole set too if they leave some of it out. Each problem counts once."""
    splits, own = {}, Report(collect=True)
    for name in names:
        with own.attempt():
            splits[name] = opener(name, report=own)
    known, counted = set(report.problems), set(report.counts)
    for problem in dict.fromkeys(own.problems):
        if problem.severity == "error" and problem not in known:
            report.error(problem.where, problem.message)
        elif problem.severity == "warning" and problem.message not in counted:
            report.repaired(problem.message, problem.where)  # the lists' own, such as a repeat
    if set(whole.paths).difference(*(split.paths for split in splits.values())):
        splits[EVERYTHING] = whole
    return splits
