"""The figures of a split, worked out from whichever columns it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.backend.nesting import children
from gluon_reid.core.errors import Report
from gluon_reid.core.samples import LabelledSample

Size = tuple[int, ...]

_BLANK = np.zeros((1, 1, 3), np.uint8)  # a label does not depend on the image


def image_of(sample: Any) -> np.ndarray | None:
    """The sample's first RGB or grey uint8 image, if it has one."""
    for value in children(sample) or [sample]:
        is_bytes = isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.size
        if is_bytes and value.ndim >= 2 and value.shape[2:] in ((), (3,)):
            return value
    return None


def has_boxes(dataset: Any) -> bool:
    """Whether it is a detection set. A pack is one by its columns, not by its class."""
    return hasattr(dataset, "boxes")


def has_classes(dataset: Any) -> bool:
    """Whether each image has one named class."""
    return hasattr(dataset, "classes") and hasattr(dataset, "labels") and not has_boxes(dataset)


def labels_of(dataset: Any) -> list[str]:
    """Each image's identity or class, as the set spells it. Other sets have none."""
    if (pids := getattr(dataset, "pids", None)) is not None:
        names = getattr(dataset, "identity_names", None) or {}
        return [names.get(pid, str(pid)) for pid in pids.tolist()]
    return [dataset.classes[label] for label in dataset.labels] if has_classes(dataset) else []


def figures_of(dataset: Any, sizes: Sequence[Size]) -> dict[str, Any]:
    """Counts for one split. ``sizes`` are those of its decoded images, if any were decoded."""
    figures: dict[str, Any] = {"images": len(dataset)}
    if has_boxes(dataset):
        figures |= _box_figures([(dataset, np.arange(len(dataset)))])
        sizes = sizes or dataset.sizes.tolist()
        if (keypoints := getattr(dataset, "keypoints", None)) is not None:
            figures["labelled_keypoints"] = int(np.count_nonzero(keypoints.values[..., 2]))
    elif has_classes(dataset):
        figures["classes"] = _per_class([(dataset, dataset.labels)])
    elif hasattr(dataset, "texts"):
        figures["symbols"] = len(dataset.alphabet)
        figures["text_length"] = _spread([len(text) for text in dataset.texts])
        figures["alphabet"] = dataset.alphabet
    elif (pids := getattr(dataset, "pids", None)) is not None:
        per_identity = np.unique(pids, return_counts=True)[1]
        figures["identities"] = len(per_identity)
        if getattr(dataset, "has_cameras", False):
            figures["cameras"] = len(np.unique(dataset.cameras))
        figures["images_per_identity"] = _spread(per_identity)
        if (tracklets := getattr(dataset, "tracklets", None)) is not None:
            per_tracklet = np.unique(tracklets, return_counts=True)[1]
            figures["tracklets"] = len(per_tracklet)
            figures["images_per_tracklet"] = _spread(per_tracklet)
    if sizes:
        figures["height"], figures["width"] = map(_spread, np.transpose(sizes))
    return figures


def totals_of(datasets: Sequence[Any]) -> dict[str, Any]:
    """The whole set's counts. Splits overlap (``trainval``), but no image counts twice."""
    if datasets and all(map(has_classes, datasets)):
        classes = _per_class((dataset, dataset.labels) for dataset in datasets)
        return {"images": sum(map(len, datasets)), "classes": classes}
    if not datasets or not all(map(has_boxes, datasets)):
        return {"images": sum(map(len, datasets))}
    seen: set[str] = set()
    parts = []
    for dataset in datasets:
        fresh = {path: index for index, path in enumerate(dataset.paths) if path not in seen}
        parts.append((dataset, np.fromiter(fresh.values(), np.int64)))
        seen.update(fresh)
    return {"images": len(seen)} | _box_figures(parts)


def count_labels(dataset: Any, report: Report) -> dict[str, int]:
    """The images of each label, where labels are bare numbers as in an LMDB. Otherwise empty."""
    described = any(hasattr(dataset, column) for column in ("classes", "pids", "texts", "ignore"))
    if described or not hasattr(dataset, "annotate"):
        return {}
    counts: Counter[str] = Counter()
    for index in range(len(dataset)):
        with report.attempt():
            sample = dataset.annotate(index, _BLANK)
            if not (isinstance(sample, LabelledSample) and isinstance(sample.label, Integral)):
                return {}
            counts[str(sample.label)] += 1
    return sum_labels([counts])


def sum_labels(parts: Iterable[dict[str, int]]) -> dict[str, int]:
    """The counts of several splits together, in the order of the numbers."""
    total: Counter[str] = sum(map(Counter, parts), Counter())
    return {label: total[label] for label in sorted(total, key=int)}


def _per_class(parts: Iterable[tuple[Any, np.ndarray]]) -> dict[str, int]:
    """How often each class is among the labels, given as (dataset, labels)."""
    total: Counter[str] = Counter()
    for dataset, labels in parts:
        counts = np.bincount(labels, minlength=len(dataset.classes)).tolist()
        for name, count in zip(dataset.classes, counts, strict=False):
            total[name] += count
    return dict(total)


def _box_figures(parts: Sequence[tuple[Any, np.ndarray]]) -> dict[str, Any]:
    labels = [(dataset, dataset.labels.take(rows)) for dataset, rows in parts]
    classes = _per_class((dataset, own.values) for dataset, own in labels)
    return {
        "boxes": sum(classes.values()),
        "ignored_boxes": sum(int(each.ignore.take(rows).values.sum()) for each, rows in parts),
        "images_without_boxes": sum(int((own.lengths == 0).sum()) for _, own in labels),
        "classes": classes,
    }


def _spread(values: ArrayLike) -> dict[str, int] | None:
    ordered = np.sort(values).tolist()
    if not ordered:
        return None
    return {"min": ordered[0], "median": ordered[len(ordered) // 2], "max": ordered[-1]}
