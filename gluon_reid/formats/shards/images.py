"""Images that lie inside shards, and are read from their places in them."""

import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gluon_reid.core.columns import Ragged, Strings, offsets_of, path_column
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import open_file
from gluon_reid.images import ImageRefs, ImageStore

NOWHERE = -1  # the start of an image whose bytes have no known place in the file

_POINTER = b"version https://git-lfs"


class ShardFile:
    """A file that is open only while it is read, as a set may have more than a process may open."""

    def __init__(self, path: Path) -> None:
        self.path, self._machine = path, platform.node()
        with open_file(path) as (file, status):
            self.size, self._written = status.st_size, status.st_mtime_ns
            if file.read(len(_POINTER)) == _POINTER:
                raise DataError(f"{path}: is a Git LFS pointer, not the data; run `git lfs pull`")

    @contextmanager
    def open(self, buffering: int = -1) -> Iterator[BinaryIO]:
        with open_file(self.path, buffering) as (file, _):
            status = os.fstat(file.fileno())
            # A copy at the same path of another machine is as good.
            is_newer = status.st_mtime_ns != self._written and platform.node() == self._machine
            if is_newer or status.st_size != self.size:
                raise DataError(
                    f"{self.path}: the file changed after it was opened; open the dataset again"
                )
            yield file


class Shard(NamedTuple):
    """What one file holds. `index` says where its images are: in it, or as `Strings` of paths."""

    file: ShardFile
    names: Strings
    index: Any
    columns: list[str]  # those beside the image's
    label_column: str | None
    labels: list[Any]  # numbers or text, and None for a sample without one
    classes: tuple[str, ...] | None = None


class ShardImages(ImageStore):
    """The images inside shards. `paths` are `SHARD#POSITION`, and `names` those they once had."""

    def __init__(self, shards: Sequence[Shard], spans: np.ndarray) -> None:
        self.files = [shard.file for shard in shards]
        parts = [shard.names.encoded for shard in shards]
        lengths = np.concatenate([part.lengths for part in parts])
        self.names = Strings(Ragged(np.concatenate([p.values for p in parts]), offsets_of(lengths)))
        self._firsts = offsets_of(list(map(len, parts)))
        self._spans = spans  # each image's start and length in its file

    def __len__(self) -> int:
        return len(self._spans)

    @cached_property
    def paths(self) -> Strings:  # type: ignore[override]
        shards = path_column([str(file.path) for file in self.files])
        ends = zip(Strings(shards.encoded), np.diff(self._firsts).tolist(), strict=True)
        names = (f"{end}#{row}" for end, count in ends for row in range(count))
        return Strings(names, shards.prefix)

    def name(self, index: int) -> str:
        shard, own = self._shard_of(index), self.names[index]
        place = f"{self.files[shard].path}#{index - self._firsts[shard]}"
        return f"{place} ({own})" if own else place

    def source_files(self) -> Iterable[Path]:
        return [file.path for file in self.files]

    def encoded(self, index: int) -> bytes:
        index = range(len(self))[index]
        return self._fetch(np.array([index]))[index]

    def refs(self, indices: np.ndarray) -> ImageRefs:
        found = self._fetch(np.unique(indices))
        return ImageRefs.of_bytes([found[index] for index in indices.tolist()])

    def _shard_of(self, indices: Any) -> Any:
        return self._firsts.searchsorted(indices, side="right") - 1

    def _fetch(self, indices: np.ndarray) -> dict[int, bytes]:
        """The bytes of these images, which are in ascending order. Each shard is opened once."""
        found = {}
        columns = (self._shard_of(indices), indices, *self._spans[indices].T)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for shard, own in groupby(rows, lambda row: row[0]):
            with self.files[shard].open(buffering=0) as file:
                for _, index, start, length in own:
                    file.seek(start)
                    found[index] = file.read(length)
        return found
