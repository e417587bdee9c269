"""Makes detection datasets of what the COCO, Pascal VOC and YOLO readers give."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import DetectionDataset, Shapes, held_shapes
from gluon_reid.formats.common.splits import report_linked_splits
from gluon_reid.formats.detection.boxes import Annotations, count_repeated_images
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.images import ImageFiles

Detections = TypeVar("Detections", bound="DetectionDataset[Any]")


def initialise(
    dataset: Detections,
    found: Annotations,
    report: Report,
    transform: Callable[..., Any] | None = None,
    reread: Callable[[Report], Annotations] | None = None,
) -> Detections:
    """Give a new dataset its columns. `open_any` parses a set once, and does so for each split.

    `reread` parses the files again with their masks and keypoints, for `stored_shapes`.
    """
    paths, boxes, labels, ignore, sizes, classes, shapes = found
    DetectionDataset.__init__(
        dataset, ImageFiles(paths), boxes, labels, ignore, sizes, classes, transform, shapes
    )
    vars(dataset).update(report=report, _reread=reread)
    return dataset


def stored_shapes(dataset: Any) -> Shapes:
    """The masks and keypoints in a set's files, whether or not it was opened with them."""
    if reread := getattr(dataset, "_reread", None):
        with suppress(DataError):
            again = reread(Report(collect=True))
            if np.array_equal(again.labels.offsets, dataset.labels.offsets):
                return again.shapes
    return held_shapes(dataset)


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
