"""A file mapped into memory, which threads and forked workers read with no shared offset."""

import mmap
import platform
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand, open_file

_STAMP_BYTES = 4 << 20  # of the file's end, where a pack has the checksum of all the rest


class MappedFile:
    """The bytes of a file as the read-only array `data`. It pickles as its path.

    Unpickling refuses a file that was replaced. One that `ends_in_checksum` may be an equal copy.
    """

    def __init__(self, path: PathLike, *, ends_in_checksum: bool = False) -> None:
        self.path = expand(path)
        self._ends_in_checksum = ends_in_checksum
        with open_file(self.path) as (file, status):
            self._inode, self._map = status.st_ino, None
            if status.st_size:  # An empty file cannot be mapped.
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.data = np.frombuffer(self._map or b"", np.uint8)

    def numbers(self, dtype: Any) -> np.ndarray:
        """The same bytes as numbers of `dtype`, less any that are left over at the end."""
        size = np.dtype(dtype).itemsize
        return self.data[: len(self.data) // size * size].view(dtype)

    def require_whole(self) -> None:
        """Call this before reading: past the end of a file that was cut, a read is a bus error."""
        if self._map is not None and (size := self._map.size()) < len(self.data):
            raise DataError(
                f"{self.path}: the file was cut from {len(self.data):,} to {size:,} bytes while "
                "it was open; restore it, and open the dataset again"
            )

    def expect_scattered_reads(self) -> None:
        """Keep the system from reading ahead."""
        if self._map is not None and hasattr(mmap, "MADV_RANDOM"):
            self._map.madvise(mmap.MADV_RANDOM)

    def __reduce__(self) -> tuple[Any, ...]:
        is_summed = self._ends_in_checksum or len(self.data) <= _STAMP_BYTES
        origin = None if is_summed else (platform.node(), self._inode)
        return _reopen, (self.path, _stamp(self), origin, self._ends_in_checksum)


def _stamp(file: MappedFile) -> tuple[int, int]:
    # Not the time or the inode: a copy at the same path of another machine is as good.
    file.require_whole()
    return len(file.data), zlib.crc32(file.data[-_STAMP_BYTES:].data)


def _reopen(
    path: Path, stamp: tuple[int, int], origin: tuple[str, int] | None, ends_in_checksum: bool
) -> MappedFile:
    file = MappedFile(path, ends_in_checksum=ends_in_checksum)
    # The stamp misses a change far from the end, but on the same machine the inode shows it.
    is_another = origin is not None and origin[0] == platform.node() and origin[1] != file._inode
    if is_another or _stamp(file) != stamp:
        raise DataError(f"{path}: the file changed after it was opened; open the dataset again")
    return file
