"""The dataset over YOLO's label files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.formats.detection.dataset import ShapedFiles
from gluon_reid.formats.detection.shapes import ShapeOptions
from gluon_reid.formats.yolo.reader import read_yolo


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
