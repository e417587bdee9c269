"""Datasets of images that each have one label, or none."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.batchify import Auto, PadImages
from gluon_reid.core.columns import Strings, frozen, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.core.samples import LabelledSample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.loading import SampleColumns
from gluon_reid.formats.classes.reader import ClassReader
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.options import ColumnRoles
from gluon_reid.formats.tables.labels import LabelOptions
from gluon_reid.images import ImageFiles, ImageStore


class LabelledImages(ImageDataset[LabelledSample]):
    """Yields `LabelledSample(image, label)`. It has `classes` only if the labels have names."""

    columns = (*ImageDataset.columns, "labels")
    labels: np.ndarray
    classes: tuple[str, ...]
    num_classes: int
    report: Report

    def __init__(
        self,
        images: ImageStore,
        labels: ArrayLike,
        classes: Sequence[str] | None,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(images, transform)
        self.labels = frozen(labels, getattr(labels, "dtype", np.int64))
        if classes is not None:
            self.classes, self.num_classes = tuple(classes), len(classes)
        elif self.labels.dtype == np.int64:
            self.num_classes = int(self.labels.max()) + 1

    def sample_columns(self) -> SampleColumns:
        return SampleColumns(LabelledSample, self.labels)

    def __repr__(self) -> str:
        classes = f", {self.num_classes:,} classes" if hasattr(self, "num_classes") else ""
        return f"<{type(self).__name__}: {len(self):,} images{classes}>"


@public()
class ClassFolders(LabelledImages):
    """Images labelled by the folder that they are in, or by a table of files and classes.

    Samples are `LabelledSample(image, label)`. All splits number their classes alike, also when
    `root` is the folder of one of them.

    Args:
        root: Holds `<class>/` or `<split>/<class>/`, or tables such as `train/metadata.csv`.
            Lists such as `meta/train.txt` divide `<class>/` into splits.
        split: Such as "train" or "val". By default, every image is read.
        transform: Applied to each sample.
        table: The table to read, in place of the folders and any other tables. "none" reads the
            folders alone, whatever tables and lists of splits lie beside them.
        columns: The heading or position of "path", "label" and "split", where they are unclear.
        classes: The classes in the order wanted. By default, all that occur, sorted.
        encoding: That of the tables, if they are not Unicode.
        skip_unmatched: Leave out images without a class, and rows without an image.
        exact_names: Classes such as "a" and "A", or "07" and "7", are different.
        report: Takes what the reader finds.

    Attributes:
        classes: The names of the classes.
        labels: Each image's index into `classes`.

    Example::

        train = ClassFolders("~/data/pets", "train")
    """

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        table: PathLike | None = None,
        columns: ColumnRoles | None = None,
        classes: Sequence[str] | None = None,
        encoding: str | None = None,
        skip_unmatched: bool = False,
        exact_names: bool = False,
        report: Report | None = None,
    ) -> None:
        self.report = report or Report()
        options = LabelOptions(columns, encoding, skip_unmatched, exact_names, table, classes)
        reader = ClassReader(expand(root), options, self.report)
        images, labels = reader.read(split)
        if split is None:
            reader.refuse_strays()
        super().__init__(ImageFiles(path_column(images)), labels, reader.classes, transform)
        self.report.warn(reader.root)


class BareImages(ImageDataset[np.ndarray]):
    """Samples that are an image and nothing else."""

    def batchify(self, round_to: int | None = None) -> Auto | PadImages:
        """Gives `ImageBatch(images, sizes)`, or a plain array if the transform fixes the size."""
        return Auto() if self.output_size and round_to is None else PadImages(round_to)


@public()
class ImageFolder(BareImages):
    """Every image under `root` and its subfolders, of any size, in the sorted order of `paths`.

    A sample is the image itself.

    Args:
        root: The folder.
        transform: Applied to each image.
        skip_unmatched: Leave out pictures that cannot be decoded, such as a camera's raw files.
        report: Takes what the reader finds.

    Example::

        photos = ImageFolder("~/photos", transform=transforms.reid_test())
    """

    def __init__(
        self,
        root: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        skip_unmatched: bool = False,
        report: Report | None = None,
    ) -> None:
        folder = expand(root)
        self.report: Report = report or Report()
        names = list_photos(folder, self.report, skip_unmatched=skip_unmatched)
        if not names:
            raise DataError(
                f"{folder}: expected images ({', '.join(IMAGE_SUFFIXES)}), found none; "
                "check the path"
            )
        super().__init__(ImageFiles(Strings(names, prefix=f"{folder}/")), transform)
        self.report.warn(folder)
