"""Datasets of images with annotations, which decode only what their transform needs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import KeyArray
from gluon_reid.datasets.base import Dataset
from gluon_reid.datasets.keyed import follows_columns
from gluon_reid.images import ImageStore
from gluon_reid.images.bulk import chunks
from gluon_reid.transforms.engine.groups import Group

_BLACK = bytes(1)


class ImageDataset(Dataset):
    """Samples that are an image from `images`, or a tuple that starts with one."""

    columns: tuple[str, ...] = ("images", "paths")

    suits_threads = _follows_columns = True

    def __init__(self, images: ImageStore, transform: Callable[..., Any] | None = None) -> None:
        super().__init__(transform)
        self.images = images

    @property
    def paths(self) -> Strings:
        return self.images.paths

    @property
    def output_size(self) -> tuple[int, int] | None:
        """The height and width that the transform gives every image, if it fixes them."""
        return self._pipeline.output_size if self._pipeline else None

    def __len__(self) -> int:
        return len(self.images)

    def describe(self, index: int) -> str:
        return self.images.name(index)

    def annotate(self, index: int, image: np.ndarray) -> Any:
        """The sample around `image`, of which only the shape may be looked at."""
        return image

    def load(self, index: int) -> Any:
        return self.annotate(index, self.images.read(index))

    def _check_column(self, name: str, column: Any) -> None:
        if len(column) != len(self):
            raise DataError(
                f"{name} has {len(column)} entries for {len(self)} images; give one each"
            )

    def _source_groups(self, keys: KeyArray) -> Iterator[Group]:
        if not follows_columns(self):
            yield from super()._source_groups(keys)
            return
        for chunk in chunks(self.images, keys.indices):
            yield Group(self._annotations(keys.indices[chunk.rows], chunk.sizes), chunk)

    def _annotations(self, indices: np.ndarray, sizes: np.ndarray) -> Sequence[Any]:
        """The samples, around blank images of the right sizes."""
        return [
            self.annotate(index, np.ndarray((*size, 3), np.uint8, _BLACK, strides=(0, 0, 0)))
            for index, size in zip(indices.tolist(), sizes.tolist(), strict=True)
        ]
