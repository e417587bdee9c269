"""A detection set in the form that GluonCV's presets and metrics take."""

from __future__ import annotations

import contextlib
import copy
import io
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gluon_reid.batchify import Pad, Tuple
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.public import public
from gluon_reid.datasets.base import Dataset, View
from gluon_reid.datasets.steps import as_gluon_input

# GluonCV's target generators fail on an empty array, and skip a row of class -1. YOLO's tells such
# a row by its negative corners, so these have to stay negative when a preset shifts them.
# SSD's takes the logarithm of the sides, so without an area the loss would be NaN.
_NO_BOX = (-2e5, -2e5, -1e5, -1e5, -1, 0)
_THIN = "boxes no more than a pixel wide or high, left out as GluonCV does"


def _is_thin(boxes: np.ndarray) -> np.ndarray:
    """Which boxes have no area in GluonCV's corners, where SSD's targets would be infinite."""
    return (boxes[:, 2:] - 1 <= boxes[:, :2]).any(axis=1)


@public()
class GluonCVView(View[tuple[Any, np.ndarray]]):
    """Yields ``(image, label)``: an NDArray, and float32 rows of ``x1, y1, x2, y2, class``.

    As in GluonCV's datasets, ``x2, y2`` is the last pixel inside the box, and a box no more than a
    pixel wide or high is left out, and counted in ``report``. Boxes flagged ``ignore`` are left out
    too; with ``difficult=True`` they stay, and a sixth column holds the flag. An image with no
    boxes has one row of class -1.

    Args:
        dataset: A detection set, a view or a pack of one.
        difficult: Whether to keep the boxes that are flagged ``ignore``.

    Example::

        train = GluonCVView(VocDetection("BCCD", "train"))
        train = train.transform(SSDDefaultTrainTransform(300, 300, anchors))
    """

    loose_boxes = "pixels"

    suits_threads = True

    def __init__(self, dataset: Dataset[Any], *, difficult: bool = False) -> None:
        if not isinstance(dataset, Dataset) or not hasattr(dataset, "boxes"):
            raise DataError(
                f"GluonCVView: expected a detection set, found {type(dataset).__name__}; give a "
                "CocoDetection, VocDetection or YoloDetection, or a pack of one"
            )
        super().__init__(dataset)
        self.difficult = difficult

    @cached_property
    def report(self) -> Report:
        """What the dataset's reader counted, and the thin boxes that the view leaves out."""
        report = copy.deepcopy(getattr(self._inner, "report", None) or Report())
        thin = np.flatnonzero(_is_thin(self.boxes.values) & (self.difficult | ~self.ignore.values))
        if len(thin):
            first = int(np.searchsorted(np.cumsum(self.boxes.lengths), thin[0], "right"))
            report.note(_THIN, self.describe(first), len(thin))
        return report

    def __getitem__(self, key: int) -> tuple[Any, np.ndarray]:
        image, boxes, labels, ignore = self._inner[self._inner_key(key)][:4]
        rows = np.column_stack([boxes, labels, ignore]).astype(np.float32)
        rows[:, 2:4] -= 1
        rows = rows[~_is_thin(boxes) & (self.difficult | ~ignore)]
        if not len(rows):
            rows = np.array([_NO_BOX], np.float32)
        return as_gluon_input(image), rows if self.difficult else rows[:, :5].copy()

    def sample(self, sampler: Iterable[int]) -> GluonCVView:
        """A view of the samples at these indices, whose `coco` holds only them."""
        return GluonCVView(self._inner.sample(sampler), difficult=self.difficult)

    @property
    def num_class(self) -> int:
        return len(self.classes)

    def get_im_aspect_ratio(self) -> list[float]:
        """Each original image's width over its height, for ``SplitSortedBucketSampler``."""
        return [width / height for height, width in self._original_sizes()]

    def _original_sizes(self) -> list[Sequence[int]]:
        return [
            size if all(size) else self.load(index)[0].shape[:2]
            for index, size in enumerate(self.sizes.tolist())
        ]

    @property
    def _layers(self) -> int:
        return super()._layers + 1

    def batchify(self, **options: Any) -> Tuple:
        """Pads images with 0 and labels with -1. ``options`` are for the labels' `Pad`."""
        return Tuple(Pad(axis=(0, 1, 2)), Pad(pad_val=-1, **options))

    @cached_property
    def contiguous_id_to_json(self) -> dict[int, int]:
        """For ``COCODetectionMetric``: the id of each class in `coco`."""
        return {label: label for label in range(len(self.classes))}

    @cached_property
    def coco(self) -> Any:
        """For ``COCODetectionMetric``: the boxes as pycocotools' index. Image ids are positions."""
        from pycocotools.coco import COCO

        owners = np.repeat(np.arange(len(self)), self.boxes.lengths)
        unscored = self.ignore.values | _is_thin(self.boxes.values)
        boxes = self.boxes.values.astype(np.float64)
        boxes[:, 2:] -= boxes[:, :2]
        columns = (owners, boxes, self.labels.values, unscored)
        index = COCO()
        index.dataset = {
            "info": {},
            "images": [
                {"id": position, "height": height, "width": width}
                for position, (height, width) in enumerate(self._original_sizes())
            ],
            "categories": [{"id": label, "name": name} for label, name in enumerate(self.classes)],
            "annotations": [
                {
                    "id": number,
                    "image_id": owner,
                    "category_id": label,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": int(ignored),
                }
                for number, (owner, box, label, ignored) in enumerate(
                    zip(*(column.tolist() for column in columns), strict=True), 1
                )
            ],
        }
        with contextlib.redirect_stdout(io.StringIO()):
            index.createIndex()
        return index
