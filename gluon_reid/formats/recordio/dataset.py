"""The dataset over MXNet's `.rec` files, whose float32 labels hold identities or boxes."""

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
from gluon_reid.formats.detection.boxes import Locate, RawBoxes, assemble
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.recordio.reader import Records, read_records
from gluon_reid.images import ImageRefs, ImageStore, encoded_size

MAX_CLASSES = 1 << 20  # of a detection file that does not name them

_OBJECT_WIDTH = 5  # class, xmin, ymin, xmax, ymax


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
        firsts = _first_numbers(stored)
        whole = firsts.dtype == np.int64
        if identities and not whole:
            raise DataError(
                f"{self.path}: identities=True needs labels that start with a whole number, and "
                "these do not; leave it out"
            )
        single = identities or records.has_face_header or bool((stored.lengths == 1).all())
        self.labels = firsts if single else stored
        self.has_boxes = not single and bool(_holds_boxes(stored).all())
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
        difficult: bool = True,
        skip_unmatched: bool = False,
    ) -> DetectionDataset:
        """The same records as a detection set, with boxes in pixels. It reads every image's header.

        Args:
            classes: The names of the classes. By default they are called by their numbers.
            transform: Applied to each sample.
            normalized: Whether the file's corners run from 0 to 1, as im2rec and GluonCV expect.
            difficult: Whether a sixth number of an object may be its difficult flag.
            skip_unmatched: Leave out boxes that are empty or outside their image.
        """
        report, images = Report(self.report.collect), self.images
        names = list(images.paths)
        sizes = [encoded_size(images.encoded(n) or b"", name) for n, name in enumerate(names)]
        table = np.array(sizes, np.int64).reshape(-1, 2)
        raw, classes = _read_boxes(
            self._stored_labels, table, classes, normalized, difficult, names.__getitem__, report
        )
        options = ReadOptions(skip_unmatched=skip_unmatched)
        found = assemble(names, table, classes, raw, options, report)
        _, boxes, labels, ignore, table, classes, _ = found
        dataset: DetectionDataset = DetectionDataset(
            images, boxes, labels, ignore, table, classes, transform
        )
        dataset.report = report
        report.warn(self.path)
        return dataset

    def __repr__(self) -> str:
        return f"<RecordIODataset {self.path}: {len(self):,} images>"


def _first_numbers(labels: Ragged) -> np.ndarray:
    """The first number of each label, as int64 if all of them are whole."""
    firsts = labels.values[labels.offsets[:-1]]
    return frozen(firsts, np.int64 if _is_whole(firsts).all() else np.float32)


def _is_whole(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (np.abs(values) < 2.0**63) & (values == np.rint(values))


def _holds_boxes(labels: Ragged) -> np.ndarray:
    """Which labels have im2rec's detection layout: header length, object length, then objects."""
    lengths = labels.lengths
    header, width = (labels.values.take(labels.offsets[:-1] + n, mode="clip") for n in range(2))
    with np.errstate(invalid="ignore", divide="ignore"):
        fits = (header >= 2) & (header <= lengths) & ((lengths - header) % width == 0)
        return fits & _is_whole(header) & _is_whole(width) & (width >= _OBJECT_WIDTH)


def _read_boxes(
    labels: Ragged,
    sizes: np.ndarray,
    classes: Sequence[str] | None,
    normalized: bool,
    difficult: bool,
    name: Locate,
    report: Report,
) -> tuple[RawBoxes, Sequence[str]]:
    """The objects of all labels, in pixels, and the classes. `name` gives a record's place."""
    count = MAX_CLASSES if classes is None else len(classes)
    owners: list[int] = []
    tables = [np.empty((0, _OBJECT_WIDTH + 1))]
    for index, has_layout in enumerate(_holds_boxes(labels)):
        label = labels[index]
        if not has_layout:
            report.error(
                name(index),
                "expected a detection label (header length, object length, then objects), found "
                f"{label[:8].tolist()}; write the file with im2rec's --pack-label",
            )
            continue
        objects = label[int(label[0]) :].reshape(-1, int(label[1]))
        objects = objects[objects[:, 0] != -1]  # padding
        ids = objects[:, 0]
        if len(unknown := ids[~_is_whole(ids) | (ids < 0) | (ids >= count)]):
            report.error(
                name(index),
                f"expected a class from 0 to {count - 1}, found {unknown[0]:g}; "
                "name every class in classes=, or correct the label",
            )
        elif normalized and (objects[:, 1:_OBJECT_WIDTH] > 2).any():
            report.error(
                name(index),
                f"expected corners from 0 to 1, found {objects[:, 1:_OBJECT_WIDTH].max():g}; "
                "pass normalized=False if they are in pixels",
            )
        else:
            owners += [index] * len(objects)
            tables.append(np.pad(objects, ((0, 0), (0, 1)))[:, : _OBJECT_WIDTH + 1])
    table = np.concatenate(tables)
    corners = table[:, 1:_OBJECT_WIDTH]
    if normalized:
        corners = corners * sizes[owners][:, [1, 0, 1, 0]]
    if classes is None:
        classes = [str(number) for number in range(int(table[:, 0].max(initial=-1)) + 1)]

    def locate(box: int) -> str:
        return name(owners[box])

    ignore = _difficult(table[:, -1], locate, report) if difficult else np.zeros(len(table), bool)
    raw = RawBoxes(owners, corners, table[:, 0], ignore, locate, may_be_fractions=not normalized)
    return raw, classes


def _difficult(sixths: np.ndarray, locate: Locate, report: Report) -> np.ndarray:
    """An object's sixth number flags it as difficult, unless it is a landmark, angle or score."""
    others = np.flatnonzero((sixths != 0) & (sixths != 1))
    if not len(others):
        return sixths == 1
    if _is_whole(sixths).all():  # It may as well be a flag with further values.
        report.error(
            locate(others[0]),
            f"expected 0 or 1 as an object's difficult flag, found {sixths[others[0]]:g}; correct "
            "it, or use as_detection(difficult=False) if its sixth number is something else",
        )
    else:
        kind = "objects whose sixth number is not 0 or 1, so that none is read as difficult"
        report.repaired(kind, locate(others[0]), len(others))
    return np.zeros(len(sixths), bool)
