"""Scores a detector on a dataset of any format."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean
from typing import Any, Literal

import numpy as np

from gluon_reid.core.errors import DataError, Report, printable, require_int
from gluon_reid.core.public import public
from gluon_reid.metrics.average_precision import class_scores
from gluon_reid.metrics.box_tables import by_label, detections_of, truths_of


@public()
@dataclass(frozen=True)
class DetectionScores:
    """Scores from 0 to 1, each a mean over the classes that have a box which counts.

    Attributes:
        mean_ap: COCO's AP, a mean over the IoU thresholds from 0.5 to 0.95.
        ap50: The same at 0.5 alone, and ``ap75`` at 0.75.
        ap_small: COCO's AP for objects of up to 32 x 32 pixels, ``ap_large`` for those from
            96 x 96, and ``ap_medium`` for those between. NaN where there are none.
        mean_recall: COCO's AR.
        voc_ap: Pascal VOC's AP at IoU 0.5, as from 2010. ``voc07_ap`` is 2007's, at 11 points.
        by_class: The same scores for each of those classes, by name.
    """

    mean_ap: float
    ap50: float
    ap75: float
    ap_small: float
    ap_medium: float
    ap_large: float
    mean_recall: float
    voc_ap: float
    voc07_ap: float
    by_class: Mapping[str, DetectionScores] = field(default_factory=dict, repr=False)

    def as_dict(self) -> dict[str, float | None]:
        """The means, ready for JSON: NaN is None."""
        values = {name: getattr(self, name) for name in _MEANS}
        return {name: None if math.isnan(value) else value for name, value in values.items()}

    def table(self) -> str:
        """A line for each class, and one for their mean."""
        rows = [*((printable(name), own) for name, own in self.by_class.items()), ("all", self)]
        width = max(len(name) for name, _ in rows)
        return "\n".join(f"{name:<{width}}  {scores}" for name, scores in rows)

    def __str__(self) -> str:
        coco = f"AP {self.mean_ap:.3f}  AP50 {self.ap50:.3f}  AP75 {self.ap75:.3f}"
        return f"{coco}  VOC AP {self.voc_ap:.3f}"


_MEANS = [each.name for each in fields(DetectionScores) if each.name != "by_class"]


@public()
def evaluate_detections(
    dataset: Any,
    predictions: Iterable[Any],
    *,
    restore: bool = False,
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    max_detections: int = 100,
) -> DetectionScores:
    """Score one ``(boxes, labels, scores)`` for each image of a detection set, in its order.

    Args:
        dataset: Any detection set, or a view or a pack of one.
        predictions: Any framework's arrays, or dicts of them under those three names. Boxes are
            corners in the image's own pixels, and labels are indices into ``dataset.classes``.
            Rows with the label -1 are padding.
        restore: The boxes are on the transformed images instead: map them back first.
        box_format: Corners, a corner and a size, or a centre and a size. By default the boxes are
            corners, and are refused if they look like anything else.
        max_detections: COCO's scores count only so many of a class's best boxes in each image.

    Example::

        val = VocDetection("BCCD", "val", transforms.detection_test())
        scores = evaluate_detections(val, [detect(sample.image) for sample in val], restore=True)
        print(scores.mean_ap, scores.by_class["RBC"].ap50)
    """
    require_int("max_detections", max_detections)
    if not all(hasattr(dataset, name) for name in ("boxes", "labels", "ignore", "classes")):
        raise DataError(
            f"dataset: expected a detection set, found {type(dataset).__name__}; give a "
            "CocoDetection, VocDetection or YoloDetection, or a pack of one, before the predictions"
        )
    truths, report = truths_of(dataset), Report()
    if truths.ignore.all():
        raise DataError("dataset: has no boxes that count, so no score; give an annotated split")
    found = detections_of(dataset, predictions, restore, box_format, report)
    # pycocotools ranks equal scores by their images' ids.
    ids = np.array(list(getattr(dataset, "image_ids", range(len(dataset)))))
    ties, count = np.argsort(np.argsort(ids, kind="stable")), len(dataset.classes)

    by_class: dict[str, DetectionScores] = {}
    classes = zip(dataset.classes, by_label(truths, count), by_label(found, count), strict=True)
    for label, (name, own, theirs) in enumerate(classes):
        if own.ignore.all():
            continue
        if crowded := int(np.sum(np.bincount(own.images[~own.ignore]) > max_detections)):
            kind = f"images with over {max_detections} objects of a class (raise max_detections)"
            report.repaired(kind, repr(name), crowded)
        values = class_scores(own, theirs, ties, max_detections)
        scores: dict[str, Any] = {key: float(value) for key, value in values.items()}
        by_class[f"{name} ({label})" if name in by_class else name] = DetectionScores(**scores)
    report.warn("evaluate_detections")
    means = {key: _mean([getattr(own, key) for own in by_class.values()]) for key in _MEANS}
    return DetectionScores(**means, by_class=by_class)


def _mean(values: Sequence[float]) -> float:
    return fmean([value for value in values if not math.isnan(value)] or [math.nan])
