"""The dataset over a COCO file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.core.samples import DetectionSample, KeypointSample, MaskKeypointSample, MaskSample
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.datasets.base import Sample
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.formats.coco.layout import coco_files
from gluon_reid.formats.coco.reader import CocoFile, read_coco
from gluon_reid.formats.common.splits import open_each, report_linked_splits
from gluon_reid.formats.detection.boxes import Annotations
from gluon_reid.formats.detection.dataset import initialise
from gluon_reid.formats.detection.options import (
    AngleUnit,
    BoxFormat,
    CommonKeywords,
    Crowds,
    ReadOptions,
)
from gluon_reid.formats.format import Splits

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Keywords(CommonKeywords, total=False):
    classes: Sequence[str] | None
    box_format: BoxFormat | None
    angle_unit: AngleUnit | None
    crowds: Crowds | None


@public()
class CocoDetection(DetectionDataset[Sample]):
    """A COCO file, as samples of ``(image, boxes, labels, ignore)`` in the file's order.

    ``ignore`` flags crowds. ``image_ids`` and ``category_ids`` give the file's own id of each
    sample and label (None for a class that it lacks), for writing results. ``areas`` has
    the file's ``area`` of each box, or NaN.

    Args:
        annotations: The JSON file.
        images: The folder of its images.
        transform: Applied to each sample.
        classes: The names in the order wanted. By default they are in the order of their ids.
        masks: Add uint8 (N, H, W) ``masks``, as pycocotools draws them.
        keypoints: Add float32 (N, K, 3) ``keypoints``: x, y and visibility.
        box_format: What a ``bbox`` holds: COCO's "xywh", "xyxy" or "cxcywh".
        angle_unit: That of a box's ``angle`` or ``rotation``: "degrees", "radians" or "ignore".
        crowds: Whether ``iscrowd`` marks crowds to "ignore", or painted masks of single "objects".
        encoding: That of text files that are not Unicode, such as "cp1252".
        skip_unmatched: Go on where files or boxes have no partner, which is otherwise an error.
        exact_names: Classes that differ only in case or leading zeros are different.
        report: Takes the repairs and errors. It is kept as ``report``.

    Example::

        val = CocoDetection("coco/annotations/instances_val2017.json", "coco/val2017")
    """

    columns = (*DetectionDataset.columns, "image_ids", "areas")

    image_ids: np.ndarray | Strings
    category_ids: tuple[int | str | None, ...]

    @overload
    def __init__(
        self: CocoDetection[DetectionSample],
        annotations: PathLike,
        images: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        masks: Literal[False] = False,
        keypoints: Literal[False] = False,
        **options: Unpack[_Keywords],
    ) -> None: ...
    @overload
    def __init__(
        self: CocoDetection[MaskSample],
        annotations: PathLike,
        images: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        masks: Literal[True],
        keypoints: Literal[False] = False,
        **options: Unpack[_Keywords],
    ) -> None: ...
    @overload
    def __init__(
        self: CocoDetection[KeypointSample],
        annotations: PathLike,
        images: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        masks: Literal[False] = False,
        keypoints: Literal[True],
        **options: Unpack[_Keywords],
    ) -> None: ...
    @overload
    def __init__(
        self: CocoDetection[MaskKeypointSample],
        annotations: PathLike,
        images: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        masks: bool = False,
        keypoints: bool = False,
        **options: Unpack[_Keywords],
    ) -> None: ...
    def __init__(
        self,
        annotations: PathLike,
        images: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        classes: Sequence[str] | None = None,
        masks: bool = False,
        keypoints: bool = False,
        box_format: BoxFormat | None = None,
        angle_unit: AngleUnit | None = None,
        crowds: Crowds | None = None,
        encoding: str | None = None,
        skip_unmatched: bool = False,
        exact_names: bool = False,
        report: Report | None = None,
    ) -> None:
        report = report or Report()
        options = ReadOptions(
            classes,
            bool(masks),
            bool(keypoints),
            box_format=box_format,
            angle_unit=angle_unit,
            crowds=crowds,
            encoding=encoding,
            skip_unmatched=skip_unmatched,
            exact_names=exact_names,
        )
        found = read_coco(annotations, expand(images), options, report)
        self._initialise(found, options, report, transform)
        report.warn(annotations)

    def _initialise(
        self, found: CocoFile, options: ReadOptions, report: Report, transform: Any = None
    ) -> None:
        reread = partial(_annotations, found.file, found.folder, options.with_any_shapes())
        initialise(self, found.annotations, report, transform, reread)
        self.image_ids, self.category_ids = found.image_ids, found.category_ids
        self.areas = found.annotations.shapes.areas


def _annotations(file: Path, folder: Path, options: ReadOptions, report: Report) -> Annotations:
    return read_coco(file, folder, options, report).annotations


def open_splits(path: Path, report: Report, images: PathLike | None = None, **given: Any) -> Splits:
    """The COCO file at ``path``, or those under it, with one order of classes for all."""
    options = ReadOptions(**given)
    read = partial(read_coco, images=images, options=options, report=report)
    found = open_each(coco_files(path, report), read, report)
    if len({each.annotations.classes for each in found.values()}) > 1:
        names = sorted(found, key=lambda name: "train" not in name.lower())
        classes = tuple(dict.fromkeys(c for name in names for c in found[name].annotations.classes))
        report.note("sets whose files number their classes differently, matched by name", path)
        found = {name: each.with_classes(classes) for name, each in found.items()}
    if len(found) > 1:
        used = (name for each in found.values() for name in each.used_classes())
        refuse_alike(used, "classes", path, report, options.exact_names)
    report_linked_splits({name: each.annotations.paths for name, each in found.items()}, report)
    splits: Splits = {name: CocoDetection.__new__(CocoDetection) for name in found}
    for name, dataset in splits.items():
        dataset._initialise(found[name], options, report)
    return splits
