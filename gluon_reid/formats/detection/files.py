"""Detection datasets over COCO, Pascal VOC and YOLO files."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gluon_reid.core.columns import Ragged
from gluon_reid.core.errors import DataError, DataWarning, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.datasets.detection import DetectionDataset, Shapes, held_shapes
from gluon_reid.formats.coco.reader import read_coco
from gluon_reid.formats.detection.boxes import Annotations
from gluon_reid.formats.detection.shapes import ShapeOptions
from gluon_reid.formats.voc.reader import read_voc
from gluon_reid.formats.yolo.reader import read_yolo
from gluon_reid.images import ImageFiles


class DetectionFiles(DetectionDataset):
    """A detection set whose images are files. ``report`` counts what was clipped or left out."""

    def __init__(
        self, columns: Annotations, transform: Callable[..., Any] | None, report: Report
    ) -> None:
        paths, boxes, labels, ignore, sizes, classes, shapes = columns
        images = ImageFiles(paths)
        super().__init__(images, boxes, labels, ignore, sizes, classes, transform, shapes)
        self.report = report


class ShapedFiles(DetectionFiles):
    """A set whose files may hold more than boxes. It keeps only what it was asked for."""

    _read: Callable[..., Annotations] | None = None

    def read_again(self, wanted: ShapeOptions) -> Annotations | None:
        """The whole set with other shapes, and no complaints. None if its files have changed."""
        with suppress(DataError):
            again = self._read and self._read(report=Report(collect=True), wanted=wanted)
            if again and all(map(np.array_equal, _placed(again), _placed(self))):
                return again
        return None

    def _require(self, wanted: ShapeOptions, where: PathLike, keypoints_need: str) -> None:
        for option, column, what in (
            ("masks", self.outlines, "an outline"),
            ("keypoints", self.keypoints, f"keypoints ({keypoints_need})"),
        ):
            if getattr(wanted, option) and column is None:
                self.report.error(
                    where, f"none of its boxes has {what}; open it without asking for {option}"
                )


def stored_shapes(dataset: Any) -> Shapes:
    """The masks and keypoints in a set's files, whether or not it was opened with them."""
    again = isinstance(dataset, ShapedFiles) and dataset.read_again(ShapeOptions(True, True))
    return again.shapes if again else held_shapes(dataset)


def _placed(columns: Any) -> tuple[np.ndarray, ...]:
    return columns.boxes.values, columns.boxes.offsets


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


class VocDetection(DetectionFiles):
    """Pascal VOC's tree, or any folders of images and XML files, under ``root``.

    ``split`` names a list such as ``ImageSets/Main/train.txt``, or a folder; None is everything.
    ``ignore`` flags difficult objects. ``classes`` defaults to the sorted names in all the XML
    files, so every split gives a class the same label. ``encoding`` is for files that declare none.

    Example::

        train = VocDetection("VOCdevkit/VOC2012", "train")
    """

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        classes: Sequence[str] | None = None,
        encoding: str | None = None,
        report: Report | None = None,
    ) -> None:
        report = report or Report()
        super().__init__(read_voc(root, split, classes, report, encoding), transform, report)
        report.warn(root)


class YoloDetection(ShapedFiles):
    """A YOLO set, given its folder, ``data.yaml`` or ``obj.data``. ``split=None`` is everything.

    A polygon becomes its bounding box. ``classes`` come from ``data.yaml`` or ``classes.txt``, and
    are called by their numbers where there is neither. ``masks`` draws the polygons, and
    ``keypoints`` reads those after each box, into the fields that `CocoDetection` has.

    Example::

        train = YoloDetection("cells/data.yaml", "train")
    """

    def __init__(
        self,
        root_or_yaml: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        masks: bool = False,
        keypoints: bool = False,
        encoding: str | None = None,
        report: Report | None = None,
    ) -> None:
        report, wanted = report or Report(), ShapeOptions(masks, keypoints)
        self._read = read = partial(read_yolo, expand(root_or_yaml), split, encoding=encoding)
        super().__init__(read(report=report, wanted=wanted), transform, report)
        self._require(wanted, root_or_yaml, "if they have, give kpt_shape in a data.yaml")
        report.warn(root_or_yaml)
