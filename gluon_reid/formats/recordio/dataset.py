"""Datasets over MXNet's `.rec` files."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gluon_reid.core.columns import Ragged, Strings, frozen
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import LabelledSample
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.steps import refuse_stranding_boxes
from gluon_reid.formats.detection.boxes import assemble
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.recordio.labels import first_numbers, holds_boxes, read_boxes
from gluon_reid.formats.recordio.reader import Records, read_records
from gluon_reid.images import ImageRefs, ImageStore, encoded_size


class RecordImages(ImageStore):
    """The images of a `.rec` file, named `FILE#POSITION`."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._prefix = f"{records.file.path}#"

    def __len__(self) -> int:
        return len(self._records.spans)

    @cached_property
    def paths(self) -> Strings:  # type: ignore[override]
        return Strings(map(str, range(len(self))), self._prefix)

    def name(self, index: int) -> str:
        return f"{self._prefix}{index}"

    def source_files(self) -> Iterable[PathLike]:
        return [self._records.file.path]

    def encoded(self, index: int) -> bytes:
        return self._records.image(index)

    def refs(self, indices: np.ndarray) -> ImageRefs | None:
        records = self._records
        records.file.require_whole()
        if not records.joined.keys().isdisjoint(indices.tolist()):
            return None
        spans = np.zeros((len(indices), 4), np.int64)
        spans[:, :2] = records.spans[indices]
        return ImageRefs(ImageRefs.ENCODED, records.file.data, spans)


@public()
class RecordIODataset(ImageDataset[LabelledSample]):
    """The images of a `.rec` file, with or without its `.idx`, as `LabelledSample(image, label)`.

    A label of one number is an int if all are whole, else a float. A longer label is a float32
    array, as stored; `as_detection` reads those that hold boxes. In an InsightFace file, or with
    `identities=True`, the label is its first number alone. Any number of threads and processes
    may read at once.

    Args:
        path: The `.rec` file.
        transform: Applied to each sample.
        identities: Keep only the first number of each label.
        skip_unmatched: Leave out records that have no image, or that the `.idx` does not list.
        report: Takes what the reader finds.

    Example::

        faces = RecordIODataset("faces/train.rec", transform=transforms.reid_train())
        sampler = IdentitySampler(faces.pids, identities=16, instances=4)
    """

    columns = (*ImageDataset.columns, "labels")
    labels: np.ndarray | Ragged
    pids: np.ndarray
    has_boxes: bool
    path: Path
    report: Report

    def __init__(
        self,
        path: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        identities: bool = False,
        skip_unmatched: bool = False,
        report: Report | None = None,
    ) -> None:
        self.report = report or Report()
        records = read_records(path, self.report, skip_unmatched)
        super().__init__(RecordImages(records), transform)
        self.path = records.file.path
        self._stored_labels = stored = records.labels
        firsts = first_numbers(stored)
        whole = firsts.dtype == np.int64
        if identities and not whole:
            raise DataError(
                f"{self.path}: identities=True needs labels that start with a whole number, and "
                "these do not; leave it out"
            )
        single = identities or records.has_face_header or bool((stored.lengths == 1).all())
        self.labels = firsts if single else stored
        self.has_boxes = not single and bool(holds_boxes(stored).all())
        self.loose_boxes = "fractions" if self.has_boxes else None
        refuse_stranding_boxes(self, self._pipeline)
        if whole and not self.has_boxes:
            self.pids = frozen(firsts)
            self.columns = (*self.columns, "pids")
        self.report.warn(self.path)

    if not TYPE_CHECKING:  # or checkers would accept any attribute

        def __getattr__(self, name: str) -> Any:
            reason = ", since its labels are not identities" if name == "pids" else ""
            raise AttributeError(f"this RecordIODataset has no attribute {name!r}{reason}")

    def annotate(self, index: int, image: np.ndarray) -> LabelledSample:
        label = self.labels[index]
        return LabelledSample(image, label.copy() if label.ndim else label.item())

    def as_detection(
        self,
        classes: Sequence[str] | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        normalized: bool = True,
        skip_unmatched: bool = False,
    ) -> DetectionDataset:
        """The same records as a detection set, with boxes in pixels. It reads every image's header.

        Args:
            classes: The names of the classes. By default they are called by their numbers.
            transform: Applied to each sample.
            normalized: Whether the file's corners run from 0 to 1, as im2rec and GluonCV expect.
            skip_unmatched: Leave out boxes that are empty or outside their image.
        """
        report, images = Report(self.report.collect), self.images
        names = list(images.paths)
        sizes = [encoded_size(images.encoded(n) or b"", name) for n, name in enumerate(names)]
        table = np.array(sizes, np.int64).reshape(-1, 2)
        raw, classes = read_boxes(
            self._stored_labels, table, classes, normalized, names.__getitem__, report
        )
        options = ReadOptions(skip_unmatched=skip_unmatched)
        found = assemble(names, table, classes, raw, report, options=options)
        _, boxes, labels, ignore, table, classes, _ = found
        dataset: DetectionDataset = DetectionDataset(
            images, boxes, labels, ignore, table, classes, transform
        )
        dataset.report = report
        report.warn(self.path)
        return dataset

    def __repr__(self) -> str:
        return f"<RecordIODataset {self.path}: {len(self):,} images>"
