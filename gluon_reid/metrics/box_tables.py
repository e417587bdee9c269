"""A dataset's boxes and a detector's, checked and laid out as one table each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError, Report

_PARTS = ("boxes", "labels", "scores")
_PADDING = -1


class Truths(NamedTuple):
    """One row for each annotated box. ``boxes`` are x, y, width and height."""

    images: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    ignore: np.ndarray


class Detections(NamedTuple):
    """One row for each predicted box, likewise."""

    images: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray


def grouped(table: Any, column: np.ndarray) -> dict[int, Any]:
    """The rows of a table for each value of ``column``, in the order that they had."""
    order = np.argsort(column, kind="stable")
    values, starts = np.unique(column[order], return_index=True)
    return {
        value: table._make(each[rows] for each in table)
        for value, rows in zip(values.tolist(), np.split(order, starts[1:]), strict=False)
    }


def areas_of(dataset: Any) -> Any:
    """The column of the areas that a COCO file states, also in its views and packs, or None."""
    if "areas" in getattr(dataset, "columns", ()):
        return dataset.areas
    return dataset.stated_areas(dataset.image_ids) if hasattr(dataset, "stated_areas") else None


def truths_of(dataset: Any) -> Truths:
    boxes = _sized(dataset.boxes.values)
    areas = boxes[:, 2] * boxes[:, 3]
    if (stated := areas_of(dataset)) is not None:
        areas = np.where(np.isnan(stated.values), areas, stated.values)
    images = np.repeat(_image_numbers(dataset), dataset.boxes.lengths)
    return Truths(images, dataset.labels.values, boxes, areas, dataset.ignore.values)


def detections_of(
    dataset: Any, predictions: Iterable[Any], restore: bool, report: Report
) -> Detections:
    given = list(predictions)
    if len(given) != len(dataset):
        raise DataError(
            f"predictions: expected one (boxes, labels, scores) for each of {len(dataset):,} "
            f"images, found {len(given):,}; give them in the dataset's order, with empty arrays "
            "where nothing was found"
        )
    parts = []
    for index, prediction in enumerate(given):
        where = f"predictions[{index}]"
        boxes, labels, scores = _checked(prediction, len(dataset.classes), where)
        if inverted := int((boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum()):
            kind = "boxes that end before they start, scored as wrong (give x1, y1, x2, y2)"
            report.repaired(kind, where, inverted)
        parts.append((boxes, labels, scores))
    if (largest := max(np.abs(boxes).max(initial=0) for boxes, _, _ in parts)) and largest <= 1.5:
        kind = "boxes that all lie in the first pixel (if they are fractions, give pixels)"
        report.repaired(kind, "predictions", sum(len(boxes) for boxes, _, _ in parts))
    if restore:
        parts = [(dataset.restore_boxes(i, part[0]), *part[1:]) for i, part in enumerate(parts)]
    images = np.repeat(_image_numbers(dataset), [len(boxes) for boxes, _, _ in parts])
    boxes, labels, scores = map(np.concatenate, zip(*parts, strict=True))
    return Detections(images, labels, _sized(boxes), scores)


def _image_numbers(dataset: Any) -> np.ndarray:
    """Each image's place in the order of COCO's ids, by which pycocotools ranks equal scores."""
    ids = getattr(dataset, "image_ids", range(len(dataset)))
    return np.argsort(np.argsort(list(ids), kind="stable"))


def _sized(corners: np.ndarray) -> np.ndarray:
    boxes = corners.astype(np.float64)
    boxes[:, 2:] = np.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    return boxes


def _checked(prediction: Any, class_count: int, where: str) -> tuple[np.ndarray, ...]:
    """One image's boxes, labels and scores, without padding."""
    if isinstance(prediction, Mapping) and all(name in prediction for name in _PARTS):
        prediction = [prediction[name] for name in _PARTS]
    if not isinstance(prediction, tuple | list) or len(prediction) != len(_PARTS):
        raise DataError(
            f"{where}: expected (boxes, labels, scores), or a dict with those keys, found "
            f"{prediction!r:.60}; give three arrays, empty if nothing was found"
        )
    boxes, labels, scores = (
        as_array(value, f"{where}, {name}", np.float64)
        for name, value in zip(_PARTS, prediction, strict=True)
    )
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or not len(boxes) == labels.size == scores.size:
        raise DataError(
            f"{where}: expected boxes of shape (N, 4), N labels and N scores, found "
            f"{boxes.shape}, {labels.shape} and {scores.shape}; give one image's, in that order"
        )
    real = labels.ravel() != _PADDING
    boxes, labels, scores = boxes[real], labels.ravel()[real], scores.ravel()[real]
    if (wrong := labels[(labels < 0) | (labels >= class_count) | (labels.round() != labels)]).size:
        raise DataError(
            f"{where}: expected labels from 0 to {class_count - 1}, found {wrong[0]:g}; give "
            "indices into dataset.classes, not category ids, and put the labels before the scores"
        )
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise DataError(f"{where}: a box or a score is NaN or infinite; check the network's loss")
    return boxes, labels.astype(np.int64), scores
