"""Datasets of images with annotations, which decode only what their transform needs."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import cached_property
from typing import Any

import numpy as np

from gluon_reid.backend import to_numpy
from gluon_reid.core.columns import Ragged, Strings, frozen
from gluon_reid.core.declarations import inherits
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import LabelledSample
from gluon_reid.core.seeding import KeyArray
from gluon_reid.datasets.base import Dataset, Sample
from gluon_reid.datasets.loading import SampleColumns, blank_image, plain_tuple
from gluon_reid.images import ImageStore
from gluon_reid.images.bulk import chunks
from gluon_reid.images.sources import store_of
from gluon_reid.transforms.engine.groups import Group

_PILLOWS_SUFFIXES = (".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pbm", ".pnm")
_BARE = SampleColumns(lambda image: image)


class ImageDataset(Dataset[Sample]):
    """Samples that are an image from a store, or a tuple that starts with one.

    A subclass writes `sample_columns` if its other fields are stored as they are, else `annotate`.

    Args:
        images: Where the images are.
        transform: Applied to each sample.
    """

    columns: tuple[str, ...] = ("images", "paths")
    suits_threads = True

    def __init__(self, images: ImageStore, transform: Callable[..., Any] | None = None) -> None:
        super().__init__(transform)
        self.images = images

    def sample_columns(self) -> SampleColumns:
        """The sample's type, and a column for each field after the image."""
        return _BARE

    def annotate(self, index: int, image: np.ndarray) -> Sample:
        """The sample around `image`, of which only the shape may be looked at."""
        table = self.sample_columns()
        return table.make(image, *table.fields(index))

    @property
    def paths(self) -> Strings:
        return self.images.paths

    @property
    def output_size(self) -> tuple[int, int] | None:
        """The height and width that the transform gives every image, if it fixes them."""
        return self._pipeline.output_size if self._pipeline else None

    @property
    def gil_share(self) -> float:  # type: ignore[override]
        """Higher where Python annotates each sample, or by the first file's suffix decodes it."""
        by_pillow = len(self) and self.images.name(0).lower().endswith(_PILLOWS_SUFFIXES)
        return 0.3 if by_pillow or not inherits(self, ImageDataset.annotate) else 0.0

    @property
    def follows_columns(self) -> bool:
        makers = type(self).annotate, type(self).sample_columns
        is_ours = all(maker.__module__.startswith("gluon_reid.") for maker in makers)
        return is_ours and self._is_batched and inherits(self, ImageDataset.load)

    def __len__(self) -> int:
        return len(self.images)

    def load(self, index: int) -> Sample:
        return self.annotate(index, self.images.read(index))

    def load_batch(self, keys: KeyArray) -> Iterator[Group]:
        return self.stored_groups(keys) if self._reads_columns else super().load_batch(keys)

    @cached_property
    def _reads_columns(self) -> bool:
        return self.follows_columns

    def stored_groups(self, keys: KeyArray) -> Iterator[Group]:
        """The samples straight from `images` and the columns, with no call of `load`."""
        table = self.sample_columns() if inherits(self, ImageDataset.annotate) else _BARE
        for chunk in chunks(self.images, keys.indices):
            indices = keys.indices[chunk.rows]
            samples = table.beside_images(indices) or self._annotated(indices, chunk.sizes)
            yield Group(samples, chunk)

    def _annotated(self, indices: np.ndarray, sizes: np.ndarray) -> Sequence[Any]:
        """What `annotate` gives, around placeholders for images of these sizes."""
        pairs = zip(indices.tolist(), sizes.tolist(), strict=True)
        return [self.annotate(index, blank_image(*size)) for index, size in pairs]

    def describe(self, index: int) -> str:
        return self.images.name(index)

    def source_files(self) -> Iterable[PathLike]:
        return self.images.source_files()

    def _check_column(self, name: str, column: Sized) -> None:
        if len(column) != len(self):
            raise DataError(
                f"{name} has {len(column)} entries for {len(self)} images; give one each"
            )


@public()
class ImageList(ImageDataset[Any]):
    """A dataset of images that you list, with any further columns.

    A sample is the image alone, `LabelledSample(image, label)` with one column, or a plain tuple.

    Args:
        images: Paths, files' bytes, Pillow images or uint8 arrays, or one uint8 array of
            N x height x width x channels, which is read in place. Grey becomes RGB.
        fields: Columns with one entry for each image: numbers, arrays, text or anything else.
        transform: Applied to each sample.

    >>> gr.ImageList(np.zeros((5, 32, 32, 3), np.uint8), [0, 1, 0, 1, 2])[4].label
    2
    """

    def __init__(
        self,
        images: Iterable[Any],
        *fields: Iterable[Any],
        transform: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(store_of(images), transform)
        self._fields = [_column(field, number) for number, field in enumerate(fields, 1)]
        for number, column in enumerate(self._fields, 1):
            self._check_column(f"field {number}", column)

    def sample_columns(self) -> SampleColumns:
        make = LabelledSample if len(self._fields) == 1 else plain_tuple
        return SampleColumns(make, *self._fields) if self._fields else _BARE

    def __repr__(self) -> str:
        return f"<ImageList: {len(self):,} images, {len(self._fields)} further fields>"


def _column(values: Any, number: int) -> Any:
    """The values in a form that is indexed by position, and that workers share if they can."""
    if isinstance(values, Ragged | Strings):
        return values
    values = values.to_numpy() if hasattr(values, "to_numpy") else to_numpy(values)
    if isinstance(values, str | bytes | dict | set) or not np.iterable(values):
        remedy = "pass it as transform=" if callable(values) else "give a list or an array"
        raise DataError(
            f"field {number}: expected one value for each image, found {type(values).__name__}; "
            + remedy
        )
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return frozen(values)
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    kinds = set(map(type, items))
    if kinds == {str}:
        return Strings(items)
    if len(kinds) == 1 and issubclass(kinds.pop(), int | np.number):
        array = np.array(items)
        if array.dtype.kind in "biuf" and array.tolist() == items:
            return frozen(
                array, np.int64 if type(items[0]) is int and array.dtype.kind == "i" else None
            )
    return items
