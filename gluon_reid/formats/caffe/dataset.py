"""A dataset over an LMDB database of Caffe Datums."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.declarations import inherits
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import LabelledSample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.caffe.datum import (
    check_channel_order,
    datum_to_array,
    parse_datum,
    swap_red_and_blue,
)
from gluon_reid.formats.caffe.reader import LmdbReader
from gluon_reid.images import ImageStore


class DatumImages(ImageStore):
    """The Datums of a database, named `FOLDER#KEY`."""

    def __init__(self, reader: LmdbReader, channel_order: str) -> None:
        check_channel_order(channel_order)
        self._reader = reader
        self._channel_order = channel_order
        self.paths = Strings(reader.keys.encoded, f"{reader.path}#")

    def source_files(self) -> Iterable[PathLike]:
        return [self._reader.data_file]

    def datum(self, index: int) -> Any:
        return parse_datum(self._reader[index], self.paths[index])

    def sample(self, index: int) -> LabelledSample:
        datum = self.datum(index)
        image = datum_to_array(datum, where=self.paths[index]).transpose(1, 2, 0)
        if not image.size:  # another kind of message parses as a Datum with nothing in it
            raise DataError(
                f"{self.paths[index]}: expected a Datum with pixels or floats, found neither; "
                "databases of other messages, such as SSD's AnnotatedDatum, are not supported"
            )
        if image.dtype == np.uint8 and image.shape[2] == 1:
            image = image.repeat(3, axis=2)
        elif not datum.encoded:
            image = swap_red_and_blue(image, self._channel_order)
        return LabelledSample(np.ascontiguousarray(image), datum.label)

    def read(self, index: int) -> np.ndarray:
        image = self.sample(index).image
        if image.dtype != np.uint8 or image.shape[2] != 3:
            raise DataError(
                f"{self.paths[index]}: expected an image, found {image.dtype} values of shape "
                f"{image.shape}; keep images and other arrays in separate databases"
            )
        return image

    def encoded(self, index: int) -> bytes | None:
        datum = self.datum(index)
        return datum.data if datum.encoded else None


@public()
class CaffeLmdbDataset(ImageDataset[LabelledSample]):
    """The Datums of an LMDB folder, in the order of their keys, as `LabelledSample(image, label)`.

    Encoded Datums, and raw ones of one or three channels, give RGB uint8. Others give height x
    width x channels, of uint8 or float32. Any number of threads and processes may read at once.

    Args:
        path: The database's folder, which may be read-only.
        transform: Applied to each sample.
        channel_order: How raw Datums of three channels are stored: Caffe's "bgr", or "rgb".
        report: Takes what the reader finds.

    Example::

        train = CaffeLmdbDataset("train_lmdb", transform=transforms.reid_train())
    """

    images: DatumImages
    path: Path
    report: Report

    def __init__(
        self,
        path: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        channel_order: str = "bgr",
        report: Report | None = None,
    ) -> None:
        reader = LmdbReader(path)
        super().__init__(DatumImages(reader, channel_order), transform)
        self.path = reader.path
        self.report = report or Report()

    def load(self, index: int) -> LabelledSample:
        return self.images.sample(index)

    def annotate(self, index: int, image: np.ndarray) -> LabelledSample:
        return LabelledSample(image, self.images.datum(index).label)

    @property
    def follows_columns(self) -> bool:
        own = (CaffeLmdbDataset.load, CaffeLmdbDataset.annotate)
        return self._is_batched and all(inherits(self, each) for each in own) and self._has_images

    @cached_property
    def _has_images(self) -> bool:
        try:
            self.images.read(0)
        except (DataError, IndexError):  # not a set of images: go sample by sample
            return False
        return True

    def __repr__(self) -> str:
        return f"<CaffeLmdbDataset {self.path}: {len(self):,} Datums>"
