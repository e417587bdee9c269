"""The dataset over YOLO's label files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.core.samples import DetectionSample, KeypointSample, MaskKeypointSample, MaskSample
from gluon_reid.datasets.base import Sample
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.formats.detection.dataset import initialise
from gluon_reid.formats.detection.options import CommonKeywords, ReadOptions
from gluon_reid.formats.format import EVERYTHING, Splits
from gluon_reid.formats.yolo.reader import read_yolo, read_yolo_splits

if TYPE_CHECKING:
    from typing_extensions import Unpack


@public()
class YoloDetection(DetectionDataset[Sample]):
    """A YOLO set, as samples of ``(image, boxes, labels, ignore)``.

    A polygon gives its bounding box. ``classes`` come from ``data.yaml`` or ``classes.txt``, and
    are called by their numbers where there is neither.

    Args:
        root_or_yaml: The set's folder, its ``data.yaml`` or Darknet's ``obj.data``.
        split: Such as "train". None is everything.
        transform: Applied to each sample.
        masks: Add uint8 (N, H, W) ``masks``, drawn from the polygons.
        keypoints: Add float32 (N, K, 3) ``keypoints``, from the points after each box.
        encoding: That of text files that are not Unicode, such as "cp1252".
        skip_unmatched: Go on where files or boxes have no partner, which is otherwise an error.
        exact_names: Classes that differ only in case or leading zeros are different.
        report: Takes the repairs and errors. It is kept as ``report``.

    Example::

        train = YoloDetection("cells/data.yaml", "train")
    """

    @overload
    def __init__(
        self: YoloDetection[DetectionSample],
        root_or_yaml: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        masks: Literal[False] = False,
        keypoints: Literal[False] = False,
        **options: Unpack[CommonKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: YoloDetection[MaskSample],
        root_or_yaml: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        masks: Literal[True],
        keypoints: Literal[False] = False,
        **options: Unpack[CommonKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: YoloDetection[KeypointSample],
        root_or_yaml: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        masks: Literal[False] = False,
        keypoints: Literal[True],
        **options: Unpack[CommonKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: YoloDetection[MaskKeypointSample],
        root_or_yaml: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        masks: bool = False,
        keypoints: bool = False,
        **options: Unpack[CommonKeywords],
    ) -> None: ...
    def __init__(
        self,
        root_or_yaml: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        masks: bool = False,
        keypoints: bool = False,
        encoding: str | None = None,
        skip_unmatched: bool = False,
        exact_names: bool = False,
        report: Report | None = None,
    ) -> None:
        report = report or Report()
        options = ReadOptions(
            None,
            bool(masks),
            bool(keypoints),
            encoding=encoding,
            skip_unmatched=skip_unmatched,
            exact_names=exact_names,
        )
        read = partial(read_yolo, expand(root_or_yaml), split)
        reread = partial(read, options.with_any_shapes())
        initialise(self, read(options, report), report, transform, reread)
        report.warn(root_or_yaml)


def open_splits(path: Path, report: Report, **given: Any) -> Splits:
    """Every split of the set, which is parsed once."""
    options, splits = ReadOptions(**given), {}
    for name, found in read_yolo_splits(path, options, report).items():
        split = None if name == EVERYTHING else name
        reread = partial(read_yolo, path, split, options.with_any_shapes())
        splits[name] = initialise(YoloDetection.__new__(YoloDetection), found, report, None, reread)
    return splits
