"""The average precision of one class's boxes, by COCO's rules and by Pascal VOC's."""

from __future__ import annotations

import numpy as np

from gluon_reid.core.jit import inner_kernel, kernel
from gluon_reid.metrics.box_tables import Detections, Truths

# Made as pycocotools makes them, since a tie depends on their last bits.
_COCO_IOUS = np.linspace(0.5, 0.95, 10)
_COCO_RECALLS = np.linspace(0, 1, 101)
_AT_50, _AT_75 = 0, 5
_AREAS = np.array([(0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)])  # all, small to large
_VOC_IOU = 0.5
_VOC07_RECALLS = np.arange(11) * 0.1


def class_scores(
    truths: Truths, found: Detections, ties: np.ndarray, max_detections: int
) -> dict[str, float]:
    """The fields of `DetectionScores`, with NaN where no box counts.

    Both tables are in the order of their images. Of equal scores, COCO ranks first the one whose
    image has the lowest number in ``ties``.
    """
    # The rows of the truths in each box's image.
    starts, ends = (truths.images.searchsorted(found.images, side) for side in ("left", "right"))
    spans, ranked = np.column_stack([starts, ends]), np.argsort(-found.scores, kind="stable")
    voc = np.zeros(np.count_nonzero(~truths.ignore))
    _match_voc(found.boxes[ranked], spans[ranked], truths.boxes, truths.ignore, voc)

    ranks = np.arange(len(ranked)) - found.images.searchsorted(found.images)
    best = ranked[np.argsort(found.images[ranked], kind="stable")][ranks < max_detections]
    best = best[np.lexsort((ties[found.images[best]], -found.scores[best]))]
    is_ignored = truths.ignore | (truths.areas < _AREAS[:, :1]) | (truths.areas > _AREAS[:, 1:])
    counts = (~is_ignored).sum(axis=1)
    precision = np.zeros((len(_AREAS), len(_COCO_IOUS), counts.max()))
    _match_coco(found.boxes[best], spans[best], truths.boxes, truths.ignore, is_ignored, precision)
    overall, small, medium, large = (
        _at_recalls(own[:, :count], _COCO_RECALLS) if count else np.full(len(own), np.nan)
        for own, count in zip(precision, counts, strict=True)
    )
    return {
        "mean_ap": overall.mean(),
        "ap50": overall[_AT_50].mean(),
        "ap75": overall[_AT_75].mean(),
        "ap_small": small.mean(),
        "ap_medium": medium.mean(),
        "ap_large": large.mean(),
        "mean_recall": (precision[0, :, : counts[0]] > 0).mean(),
        "voc_ap": _interpolated(voc).mean(),
        "voc07_ap": _at_recalls(voc, _VOC07_RECALLS).mean(),
    }


def _interpolated(precision: np.ndarray) -> np.ndarray:
    """The best precision at each recall or any higher one."""
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]


def _at_recalls(precision: np.ndarray, recalls: np.ndarray) -> np.ndarray:
    """The interpolated precision at these recalls, from that at each object's hit."""
    count = precision.shape[-1]
    return _interpolated(precision)[..., np.searchsorted(np.arange(1, count + 1) / count, recalls)]


@inner_kernel
def _iou(box: np.ndarray, truth: np.ndarray, is_crowd: bool) -> float:
    """As pycocotools computes it. With a crowd, it is the share of the box that lies inside."""
    width = min(box[0] + box[2], truth[0] + truth[2]) - max(box[0], truth[0])
    height = min(box[1] + box[3], truth[1] + truth[3]) - max(box[1], truth[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared, own = width * height, box[2] * box[3]
    return shared / (own if is_crowd else own + truth[2] * truth[3] - shared)


@kernel
def _match_coco(
    boxes: np.ndarray,
    spans: np.ndarray,
    truths: np.ndarray,
    is_crowd: np.ndarray,
    is_ignored: np.ndarray,
    precision: np.ndarray,
) -> None:
    """Match ranked boxes, and write the precision at each hit, by range of areas and threshold.

    A box takes the free truth that it overlaps most, and an ignored one only if there is no other.
    """
    ranges, thresholds, _ = precision.shape
    is_taken = np.zeros((len(truths), ranges, thresholds), np.bool_)
    hits = np.zeros((ranges, thresholds), np.int64)
    counted = np.zeros((ranges, thresholds), np.int64)
    near, overlaps = np.zeros(len(truths), np.int64), np.zeros(len(truths))
    for row in range(len(boxes)):
        count, area = 0, boxes[row, 2] * boxes[row, 3]
        for truth in range(spans[row, 0], spans[row, 1]):
            near[count], overlaps[count] = truth, _iou(boxes[row], truths[truth], is_crowd[truth])
            count += overlaps[count] >= _COCO_IOUS[0]
        for size in range(ranges):
            for level in range(thresholds):
                match, best = -1, (False, 0.0)
                for at in range(count):
                    truth, merit = near[at], (not is_ignored[size, near[at]], overlaps[at])
                    is_free = is_crowd[truth] or not is_taken[truth, size, level]
                    if is_free and overlaps[at] >= _COCO_IOUS[level] and merit >= best:
                        match, best = truth, merit
                if match < 0:
                    counted[size, level] += _AREAS[size, 0] <= area <= _AREAS[size, 1]
                    continue
                is_taken[match, size, level] = True
                if not is_ignored[size, match]:
                    hit = hits[size, level]
                    hits[size, level] += 1
                    counted[size, level] += 1
                    precision[size, level, hit] = (hit + 1) / counted[size, level]


@kernel
def _match_voc(
    boxes: np.ndarray,
    spans: np.ndarray,
    truths: np.ndarray,
    is_difficult: np.ndarray,
    precision: np.ndarray,
) -> None:
    """Match ranked boxes, and write the precision at each hit.

    A box goes to the truth that it overlaps most, and is a miss if that one is taken.
    """
    is_taken, hits, counted = np.zeros(len(truths), np.bool_), 0, 0
    for row in range(len(boxes)):
        match, best = -1, 0.0
        for truth in range(spans[row, 0], spans[row, 1]):
            overlap = _iou(boxes[row], truths[truth], False)
            if overlap >= _VOC_IOU and overlap > best:
                match, best = truth, overlap
        if match >= 0 and is_difficult[match]:
            continue
        counted += 1
        if match >= 0 and not is_taken[match]:
            is_taken[match] = True
            precision[hits] = (hits + 1) / counted
            hits += 1
