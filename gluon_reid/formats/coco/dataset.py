"""The dataset over a COCO file."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from gluon_reid.core.columns import Ragged
from gluon_reid.core.errors import DataWarning, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.formats.coco.reader import read_coco
from gluon_reid.formats.detection.boxes import Annotations
from gluon_reid.formats.detection.dataset import ShapedFiles
from gluon_reid.formats.detection.shapes import ShapeOptions


def _coco_annotations(*arguments: Any, **options: Any) -> Annotations:
    return read_coco(*arguments, **options).annotations


class CocoDetection(ShapedFiles):
    """The COCO file ``annotations``, whose images are in the folder ``images``.

    Samples are ``DetectionSample(image, boxes, labels, ignore)``, in the file's order; ``ignore``
    flags crowds. ``classes`` defaults to the order of their ids; give another split's where the
    files number them differently. ``image_ids`` and ``category_ids`` give the file's own id of each
    sample and label (None for a class that it lacks), for writing results.

    With ``masks``, samples also have uint8 (N, H, W) ``masks``, as pycocotools draws them. With
    ``keypoints``, they have float32 (N, K, 3) ``keypoints``: x, y and visibility.

    Example::

        val = CocoDetection("coco/annotations/instances_val2017.json", "coco/val2017")
    """

    columns = (*DetectionDataset.columns, "image_ids")

    def __init__(
        self,
        annotations: PathLike,
        images: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        classes: Sequence[str] | None = None,
        masks: bool = False,
        keypoints: bool = False,
        encoding: str | None = None,
        report: Report | None = None,
    ) -> None:
        report, wanted = report or Report(), ShapeOptions(masks, keypoints)
        file, folder = expand(annotations), expand(images)
        columns, image_ids, category_ids = read_coco(
            file, folder, report, classes, encoding, wanted
        )
        super().__init__(columns, transform, report)
        self.image_ids = image_ids
        self.category_ids = category_ids
        given = None if classes is None else self.classes
        self._read = partial(_coco_annotations, file, folder, classes=given, encoding=encoding)
        self._require(wanted, file, "COCO keeps them in person_keypoints_*.json")
        report.warn(annotations)

    def stated_areas(self, image_ids: Iterable[int | str]) -> Ragged | None:
        """The ``area`` of each box of those images, or NaN. It is read only when scores ask."""
        if (
            again := self.read_again(ShapeOptions(areas=True))
        ) is None or again.shapes.areas is None:
            warnings.warn(
                "the COCO file has changed or gone since it was opened, so small, medium and "
                "large objects go by the area of their box; open it again",
                DataWarning,
                stacklevel=2,
            )
            return None
        row_of = {image_id: row for row, image_id in enumerate(self.image_ids)}
        return again.shapes.areas.take([row_of[image_id] for image_id in image_ids])
