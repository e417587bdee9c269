"""A dataset's boxes and a detector's, checked and laid out as one table each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.mask import iou

from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError, Report, shown

_PARTS = ("boxes", "labels", "scores")
_PADDING = -1
_BOX_FORMATS = {"xyxy": "corners", "xywh": "a corner and a size", "cxcywh": "a centre and a size"}
_MATCH_IOU = 0.5
_TRIED_IMAGES = 50

_Prediction = tuple[np.ndarray, ...]  # one image's boxes, labels and scores


class Truths(NamedTuple):
    """One row for each annotated box. ``boxes`` are x, y, width and height."""

    images: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    ignore: np.ndarray


class Detections(NamedTuple):
    """One row for each predicted box. ``boxes`` are x, y, width and height."""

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
    """The boxes of a detection set."""
    boxes = _sized(dataset.boxes.values)
    areas = boxes[:, 2] * boxes[:, 3]
    if (stated := areas_of(dataset)) is not None:
        areas = np.where(np.isnan(stated.values), areas, stated.values)
    images = np.repeat(_image_numbers(dataset), dataset.boxes.lengths)
    return Truths(images, dataset.labels.values, boxes, areas, dataset.ignore.values)


def detections_of(
    dataset: Any, predictions: Iterable[Any], restore: bool, box_format: str | None, report: Report
) -> Detections:
    """The predictions in the images' own pixels, less those on MOT's distractors."""
    if box_format not in (None, *_BOX_FORMATS):
        raise DataError(f"box_format: found {box_format!r}; choose from {shown(_BOX_FORMATS)}")
    given = list(predictions)
    if len(given) != len(dataset):
        raise DataError(
            f"predictions: expected one (boxes, labels, scores) for each of {len(dataset):,} "
            f"images, found {len(given):,}; give them in the dataset's order, with empty arrays "
            "where nothing was found"
        )
    parts = [_checked(p, len(dataset.classes), f"predictions[{i}]") for i, p in enumerate(given)]
    if 0 < max(np.abs(boxes).max(initial=0) for boxes, _, _ in parts) <= 1.5:
        raise DataError(
            "predictions: all boxes lie in the first pixel, as fractions of the image would; "
            "multiply x by the image's width and y by its height"
        )

    def placed(index: int, boxes: np.ndarray, as_format: str) -> np.ndarray:
        boxes = _corners(boxes, as_format)
        return dataset.restore_boxes(index, boxes) if restore else boxes

    if box_format is None:
        _refuse_other_formats(dataset, parts, placed)
    for index, (boxes, labels, scores) in enumerate(parts):
        if inverted := int(_are_inverted(_corners(boxes, box_format or "xyxy")).sum()):
            kind = "boxes that end before they start, scored as wrong"
            report.repaired(kind, f"predictions[{index}]", inverted)
        parts[index] = placed(index, boxes, box_format or "xyxy"), labels, scores
    if hasattr(dataset, "distractors"):
        counted = np.unique(dataset.labels.values[~dataset.ignore.values])
        parts = [_off_distractors(dataset, i, part, counted) for i, part in enumerate(parts)]
    images = np.repeat(_image_numbers(dataset), [len(boxes) for boxes, _, _ in parts])
    boxes, labels, scores = map(np.concatenate, zip(*parts, strict=True))
    return Detections(images, labels, _sized(boxes), scores)


def _corners(boxes: np.ndarray, box_format: str) -> np.ndarray:
    if box_format == "xyxy":
        return boxes
    low = boxes[:, :2] - (boxes[:, 2:] / 2 if box_format == "cxcywh" else 0)
    return np.hstack([low, low + boxes[:, 2:]])


def _are_inverted(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] < corners[:, :2]).any(axis=1)


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The IoU of each pair of two lists of corners."""
    found = iou(_sized(boxes), _sized(others), [0] * len(others))
    return np.reshape(found, (len(boxes), len(others)))


def _refuse_other_formats(
    dataset: Any, parts: Sequence[_Prediction], placed: Callable[[int, np.ndarray, str], np.ndarray]
) -> None:
    """Sizes that are read as corners often end before they start, and always miss their objects."""
    hits, objects = dict.fromkeys(_BOX_FORMATS, 0), 0
    for index in np.flatnonzero(dataset.boxes.lengths)[:_TRIED_IMAGES].tolist():
        truths, (boxes, _, scores) = dataset.boxes[index], parts[index]
        best = boxes[np.argsort(-scores)[: len(truths)]]
        objects += len(best)
        for name in hits:
            overlaps = _overlaps(placed(index, best, name), truths)
            hits[name] += int((overlaps >= _MATCH_IOU).any(axis=1).sum())
    other = max(("xywh", "cxcywh"), key=hits.__getitem__)
    inverted = _are_inverted(np.concatenate([boxes for boxes, _, _ in parts]))
    if hits[other] > max(2 * hits["xyxy"], objects / 2) or inverted.sum() > len(inverted) / 10:
        raise DataError(
            f"predictions: the boxes look like {_BOX_FORMATS[other]}, and not like the corners x1, "
            f"y1, x2, y2; give box_format={other!r} if they are, or 'xyxy' if they are corners"
        )


def _off_distractors(
    dataset: Any, index: int, prediction: _Prediction, counted: np.ndarray
) -> _Prediction:
    """TrackEval's rule: match predictions to boxes one to one, and drop those on distractors."""
    from scipy.optimize import linear_sum_assignment

    boxes, labels, _ = prediction
    rows = np.flatnonzero(np.isin(labels, counted))
    overlaps = _overlaps(boxes[rows], dataset.boxes[index])
    overlaps[overlaps < _MATCH_IOU - np.finfo(float).eps] = 0
    found, matched = linear_sum_assignment(overlaps, maximize=True)
    is_dropped = (overlaps[found, matched] > 0) & dataset.distractors[index][matched].astype(bool)
    return tuple(np.delete(part, rows[found[is_dropped]], axis=0) for part in prediction)


def _image_numbers(dataset: Any) -> np.ndarray:
    """Each image's place in the order of COCO's ids, by which pycocotools ranks equal scores."""
    ids = getattr(dataset, "image_ids", range(len(dataset)))
    return np.argsort(np.argsort(list(ids), kind="stable"))


def _sized(corners: np.ndarray) -> np.ndarray:
    boxes = corners.astype(np.float64)
    boxes[:, 2:] = np.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    return boxes


def _checked(prediction: Any, class_count: int, where: str) -> _Prediction:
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
