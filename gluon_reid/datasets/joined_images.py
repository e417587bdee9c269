"""The images of several stores as one store, which the fused fetch can still read."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from gluon_reid.core.columns import Strings, offsets_of, path_column
from gluon_reid.core.files import PathLike
from gluon_reid.images import ImageFiles, ImageStore, bulk


def join_images(stores: Sequence[ImageStore]) -> ImageStore:
    """The images of `stores`, one store after another."""
    if len(stores) == 1:
        return stores[0]
    joined = _JoinedImages(stores)
    only_files = all(type(store) is ImageFiles for store in stores)
    return ImageFiles(joined.paths) if only_files else joined


class _JoinedImages(ImageStore):
    def __init__(self, stores: Sequence[ImageStore]) -> None:
        self._stores = tuple(stores)
        self._starts = offsets_of([len(store) for store in stores])
        self.has_own_chunks = any(store.has_own_chunks for store in stores)

    @cached_property
    def paths(self) -> Strings:  # type: ignore[override]
        return path_column([path for store in self._stores for path in store.paths])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def name(self, index: int) -> str:
        store, row = self._find(index)
        return store.name(row)

    def _find(self, index: int) -> tuple[ImageStore, int]:
        part = int(self._starts.searchsorted(index, side="right")) - 1
        return self._stores[part], int(index - self._starts[part])

    def read(self, index: int) -> np.ndarray:
        store, row = self._find(index)
        return store.read(row)

    def encoded(self, index: int) -> bytes | None:
        store, row = self._find(index)
        return store.encoded(row)

    def source_files(self) -> Iterable[PathLike]:
        return (file for store in self._stores for file in store.source_files())

    def digests(self, indices: np.ndarray) -> np.ndarray:
        parts, found = (
            self._starts.searchsorted(indices, side="right") - 1,
            indices.astype(np.int64),
        )
        for part, store in enumerate(self._stores):
            found[parts == part] = store.digests(indices[parts == part] - self._starts[part])
        return found

    def chunks(self, indices: np.ndarray) -> Iterator[bulk.Chunk]:
        parts = self._starts.searchsorted(indices, side="right") - 1
        changes = np.flatnonzero(np.diff(parts)) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(indices)]):
            own = indices[start:stop] - self._starts[parts[start]]
            for chunk in bulk.chunks(self._stores[parts[start]], own):
                rows = chunk.rows
                chunk.rows = slice(start + rows.start, start + rows.stop)
                yield chunk
                chunk.rows = rows  # by which `bulk` finds its place
