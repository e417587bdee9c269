"""The dataset over Pascal VOC's XML files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike
from gluon_reid.formats.detection.dataset import DetectionFiles
from gluon_reid.formats.voc.reader import read_voc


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
