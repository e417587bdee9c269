"""A dataset's boxes and a detector's, checked and laid out as one table each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pycocotools.mask import iou

from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError, Report, shown

_PARTS = ("boxes", "labels", "scores")
_PADDING = -1
_BOX_FORMATS = {"xyxy": "corners", "xywh": "a corner and a size", "cxcywh": "a centre and a size"}
_MATCH_IOU = 0.5
_TRIED_IMAGES = 50
_LARGEST_FRACTION = 1.5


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


Table = TypeVar("Table", Truths, Detections)


def by_label(table: Table, class_count: int) -> Iterator[Table]:
    """The rows of each class, in the order that they had."""
    labels = table.labels.astype(np.min_scalar_type(class_count))  # which NumPy sorts by radix
    ends = np.bincount(table.labels, minlength=class_count).cumsum()
    for rows in np.split(np.argsort(labels, kind="stable"), ends[:-1]):
        yield type(table)(*(column.take(rows, axis=0) for column in table))


def areas_of(dataset: Any) -> Any:
    """The column of the areas that a COCO file states, also in its views and packs, or None."""
    return dataset.areas if "areas" in getattr(dataset, "columns", ()) else None


def truths_of(dataset: Any) -> Truths:
    """The boxes of a detection set."""
    boxes = _sized(dataset.boxes.values)
    areas = boxes[:, 2] * boxes[:, 3]
    if (stated := areas_of(dataset)) is not None:
        areas = np.where(np.isnan(stated.values), areas, stated.values)
    images = np.repeat(np.arange(len(dataset)), dataset.boxes.lengths)
    return Truths(images, dataset.labels.values, boxes, areas, dataset.ignore.values.astype(bool))


def detections_of(
    dataset: Any, predictions: Iterable[Any], restore: bool, box_format: str | None, report: Report
) -> Detections:
    """The predictions in the images' own pixels, less those on MOT's distractors."""
    if box_format not in (None, *_BOX_FORMATS):
        raise DataError(f"box_format: found {box_format!r}; choose from {shown(_BOX_FORMATS)}")
    given = _table(list(predictions), len(dataset), len(dataset.classes))
    starts = given.images.searchsorted(np.arange(len(dataset) + 1))
    rows_of = [slice(*pair) for pair in pairwise(starts.tolist())]
    corners = _corners(given.boxes, box_format or "xyxy")
    inverted = given.images[(corners[:, 2] < corners[:, 0]) | (corners[:, 3] < corners[:, 1])]
    if box_format is None:
        _require_corners(dataset, given, rows_of, restore, len(inverted) > 0)
    if len(inverted):
        kind = "boxes that end before they start, scored as wrong"
        report.repaired(kind, f"predictions[{inverted[0]}]", len(inverted))
    for index, rows in enumerate(rows_of if restore else ()):
        corners[rows] = dataset.restore_boxes(index, corners[rows])
    if not hasattr(dataset, "distractors"):
        return given._replace(boxes=_sized(corners))
    # MOT's boxes, and so its detectors', go on past the frame. Ours were clipped to it.
    limits = np.where(dataset.sizes, dataset.sizes, np.inf)[given.images][:, [1, 0, 1, 0]]
    return _off_distractors(dataset, given._replace(boxes=_sized(corners.clip(0, limits))), rows_of)


def _corners(boxes: np.ndarray, box_format: str) -> np.ndarray:
    if box_format == "xyxy":
        return boxes
    low = boxes[:, :2] - (boxes[:, 2:] / 2 if box_format == "cxcywh" else 0)
    return np.hstack([low, low + boxes[:, 2:]])


def _sized(corners: np.ndarray) -> np.ndarray:
    boxes = corners.astype(np.float64)
    for axis in 0, 1:
        boxes[:, axis + 2] = np.maximum(boxes[:, axis + 2] - boxes[:, axis], 0)
    return boxes


def _overlaps(boxes: np.ndarray, dataset: Any, index: int) -> np.ndarray:
    """The IoU of each of the boxes, which have sizes, with each of an image's own."""
    truths = _sized(dataset.boxes[index])
    return np.reshape(iou(boxes, truths, [0] * len(truths)), (len(boxes), len(truths)))


def _require_corners(
    dataset: Any, given: Detections, rows_of: Sequence[slice], restore: bool, any_inverted: bool
) -> None:
    """Sizes that are read as corners often end before they start, and always miss their objects."""
    hits, objects = dict.fromkeys(_BOX_FORMATS, 0), 0
    for index in np.flatnonzero(dataset.boxes.lengths)[:_TRIED_IMAGES].tolist():
        rows = rows_of[index]
        best = given.boxes[rows][np.argsort(-given.scores[rows])[: len(dataset.boxes[index])]]
        objects += len(best)
        for name in hits:
            corners = _corners(best, name)
            boxes = _sized(dataset.restore_boxes(index, corners) if restore else corners)
            hits[name] += int((_overlaps(boxes, dataset, index) >= _MATCH_IOU).any(axis=1).sum())
    other = max(("xywh", "cxcywh"), key=hits.__getitem__)
    fits_other = hits[other] > max(2 * hits["xyxy"], objects / 2)
    if fits_other or (any_inverted and hits["xyxy"] <= hits[other]):
        raise DataError(
            f"predictions: the boxes look like {_BOX_FORMATS[other]}, and not like the corners x1, "
            f"y1, x2, y2; give box_format={other!r} if they are, or 'xyxy' if they are corners"
        )


def _off_distractors(dataset: Any, found: Detections, rows_of: Sequence[slice]) -> Detections:
    """TrackEval's rule: match predictions to boxes one to one, and drop those on distractors."""
    from scipy.optimize import linear_sum_assignment

    is_matched = np.isin(found.labels, dataset.labels.values[~dataset.ignore.values])
    is_kept = np.ones(len(found.labels), bool)
    for index, own in enumerate(rows_of):
        rows = own.start + np.flatnonzero(is_matched[own])
        overlaps = _overlaps(found.boxes[rows], dataset, index)
        overlaps[overlaps < _MATCH_IOU - np.finfo(float).eps] = 0
        boxes, truths = linear_sum_assignment(overlaps, maximize=True)
        on_distractor = dataset.distractors[index][truths].astype(bool)
        is_kept[rows[boxes[on_distractor & (overlaps[boxes, truths] > 0)]]] = False
    return Detections._make(column[is_kept] for column in found)


def _table(predictions: Sequence[Any], image_count: int, class_count: int) -> Detections:
    """The predictions without padding, with their boxes as they were given."""
    if len(predictions) != image_count:
        raise DataError(
            f"predictions: expected one (boxes, labels, scores) for each of {image_count:,} "
            f"images, found {len(predictions):,}; give them in the dataset's order, with empty "
            "arrays where nothing was found"
        )
    parts = [_arrays(each, f"predictions[{index}]") for index, each in enumerate(predictions)]
    images = np.repeat(np.arange(image_count), [len(boxes) for boxes, _, _ in parts])
    columns = [images, *(np.concatenate(each, dtype=float) for each in zip(*parts, strict=True))]
    if not (is_real := columns[2] != _PADDING).all():
        columns = [column[is_real] for column in columns]
    images, boxes, labels, scores = columns
    for row in np.flatnonzero((labels < 0) | (labels >= class_count) | (labels.round() != labels)):
        raise DataError(
            f"predictions[{images[row]}]: expected labels from 0 to {class_count - 1}, found "
            f"{labels[row]:g}; give indices into dataset.classes, not category ids, and put the "
            "labels before the scores"
        )
    for row in np.flatnonzero(~np.isfinite(sum(boxes.T) + scores)):
        raise DataError(
            f"predictions[{images[row]}]: a box or a score is NaN or infinite; check the "
            "network's loss"
        )
    if 0 < max(boxes.max(initial=0), -boxes.min(initial=0)) <= _LARGEST_FRACTION:
        raise DataError(
            "predictions: all boxes lie in the first pixel, as fractions of the image would; "
            "multiply x by the image's width and y by its height"
        )
    return Detections(images, labels.astype(np.int64), boxes, scores)


def _arrays(prediction: Any, where: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One image's boxes, labels and scores."""
    if isinstance(prediction, Mapping) and all(name in prediction for name in _PARTS):
        prediction = [prediction[name] for name in _PARTS]
    if not isinstance(prediction, tuple | list) or len(prediction) != len(_PARTS):
        raise DataError(
            f"{where}: expected (boxes, labels, scores), or a dict with those keys, found "
            f"{prediction!r:.60}; give three arrays, empty if nothing was found"
        )
    boxes, labels, scores = (
        as_array(value, f"{where}, {name}", None if hasattr(value, "dtype") else np.float64)
        for name, value in zip(_PARTS, prediction, strict=True)
    )
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,) or not len(boxes) == labels.size == scores.size:
        raise DataError(
            f"{where}: expected boxes of shape (N, 4), N labels and N scores, found "
            f"{boxes.shape}, {labels.shape} and {scores.shape}; give one image's, in that order"
        )
    return boxes, labels.ravel(), scores.ravel()
