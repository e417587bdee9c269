"""The dataset over Pascal VOC's XML files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import DetectionSample
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.formats.detection.dataset import initialise
from gluon_reid.formats.detection.options import AngleUnit, ReadOptions
from gluon_reid.formats.format import Splits
from gluon_reid.formats.voc.reader import read_voc, read_voc_splits


@public()
class VocDetection(DetectionDataset[DetectionSample]):
    """A Pascal VOC set, as samples of ``(image, boxes, labels, ignore)``.

    ``ignore`` flags difficult objects.

    Args:
        root: The folder of VOC's tree, or of any folders of images and XML files.
        split: Names a list such as ``ImageSets/Main/train.txt``, or a folder. None is everything.
        transform: Applied to each sample.
        classes: The names in the order wanted. By default they are those in ``labels.txt``, or
            the sorted names in all the XML files, so that every split has the same labels.
        angle_unit: That of a box's ``angle`` or ``rotation``: "degrees", "radians" or "ignore".
        encoding: That of text files that are not Unicode, such as "cp1252".
        skip_unmatched: Go on where files or boxes have no partner, which is otherwise an error.
        exact_names: Classes that differ only in case or leading zeros are different.
        report: Takes the repairs and errors. It is kept as ``report``.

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
        angle_unit: AngleUnit | None = None,
        encoding: str | None = None,
        skip_unmatched: bool = False,
        exact_names: bool = False,
        report: Report | None = None,
    ) -> None:
        report = report or Report()
        options = ReadOptions(
            classes,
            angle_unit=angle_unit,
            encoding=encoding,
            skip_unmatched=skip_unmatched,
            exact_names=exact_names,
        )
        initialise(self, read_voc(root, split, report, options), report, transform)
        report.warn(root)


def open_splits(path: Path, report: Report, **options: Any) -> Splits:
    """Every split of the set, which is parsed once."""
    return {
        name: initialise(VocDetection.__new__(VocDetection), found, report)
        for name, found in read_voc_splits(path, report, ReadOptions(**options)).items()
    }
