"""Makes detection datasets of what the COCO, Pascal VOC and YOLO readers give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import DetectionDataset, Shapes, held_shapes
from gluon_reid.formats.common.links import report_linked_splits
from gluon_reid.formats.detection.boxes import Annotations, count_repeated_images
from gluon_reid.formats.detection.options import IF_ANY, ReadOptions
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.images import ImageFiles

Detections = TypeVar("Detections", bound="DetectionDataset[Any]")


class Rereader(NamedTuple):
    """Reads a dataset's files again, for what it was not asked to keep."""

    read: Callable[[Report, ReadOptions], Annotations]
    options: ReadOptions

    def shapes(self, dataset: DetectionDataset[Any], **changes: Any) -> Shapes | None:
        """The shapes that other options give, or None if the files now hold other objects."""
        with suppress(DataError):
            again = self.read(Report(collect=True), replace(self.options, **changes))
            same_counts = np.array_equal(again.labels.offsets, dataset.labels.offsets)
            if same_counts and np.array_equal(again.labels.values, dataset.labels.values):
                return again.shapes
        return None


def initialise(
    dataset: Detections,
    found: Annotations,
    report: Report,
    transform: Callable[..., Any] | None = None,
) -> Detections:
    """Give a new dataset its columns. `open_any` parses a set once, and does so for each split."""
    paths, boxes, labels, ignore, sizes, classes, shapes = found
    DetectionDataset.__init__(
        dataset, ImageFiles(paths), boxes, labels, ignore, sizes, classes, transform, shapes
    )
    dataset.report = report
    return dataset


def stored_shapes(dataset: Any) -> Shapes:
    """The masks and keypoints in a set's files, whether or not it was opened with them."""
    rereader = vars(dataset).get("rereader")
    stored = rereader and rereader.shapes(dataset, masks=IF_ANY, keypoints=IF_ANY)
    return stored or held_shapes(dataset)


def divide(
    whole: Annotations, keys: Sequence[str], splits: Mapping[str, Sequence[str]], report: Report
) -> dict[str, Annotations]:
    """The splits of a parsed set, and the whole set too if they leave some of it out.

    Args:
        whole: The set.
        keys: What each of its rows is called.
        splits: The keys of each split's rows. Those of rows that could not be read are passed over.
        report: Takes what only the splits show.
    """
    row_of = {key: row for row, key in enumerate(keys)}
    parts = {
        name: whole.take([row_of[key] for key in own if key in row_of])
        for name, own in splits.items()
    }
    for part in parts.values():
        count_repeated_images(list(part.paths), report)
    report_linked_splits({name: part.paths for name, part in parts.items()}, report)
    if row_of.keys() - set().union(*splits.values()):
        parts[EVERYTHING] = whole
    return parts
