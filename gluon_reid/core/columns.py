"""Read-only columns in flat arrays: forked workers share them, and they pickle compactly."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

# Keeps file names that are not valid UTF-8, the way the os module does.
_TEXT_ERRORS = "surrogateescape"


def frozen(values: ArrayLike, dtype: DTypeLike = None) -> np.ndarray:
    """A read-only view of `values`."""
    array = np.asarray(values, dtype).view()
    array.setflags(write=False)
    return array


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """Where each of several rows starts when they are laid end to end, and where the last ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


class Ragged:
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, values: np.ndarray, offsets: ArrayLike) -> None:
        self.values = frozen(values)
        self.offsets = frozen(offsets, np.int64)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        row = range(len(self))[operator.index(index)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def take(self, indices: ArrayLike) -> "Ragged":
        rows = np.asarray(indices, np.int64)
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        offsets = offsets_of(lengths)
        positions = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        return Ragged(self.values[positions], offsets)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ragged, (self.values, self.offsets)


class Strings(Sequence[str]):
    """A sequence of str, held as UTF-8 in `encoded`, less a `prefix` that all items share."""

    def __init__(self, items: Iterable[str] | Ragged, prefix: str = "") -> None:
        if not isinstance(items, Ragged):
            parts = [item.encode("utf-8", _TEXT_ERRORS) for item in items]
            lengths = np.fromiter(map(len, parts), np.int64, len(parts))
            items = Ragged(np.frombuffer(b"".join(parts), np.uint8), offsets_of(lengths))
        self.encoded = items
        self.prefix = prefix

    def __len__(self) -> int:
        return len(self.encoded)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int]) -> "Strings": ...
    def __getitem__(self, index: Any) -> "str | Strings":
        if isinstance(index, slice | np.ndarray | list):
            return self.take(np.arange(len(self))[index])
        return self.prefix + self.encoded[index].tobytes().decode("utf-8", _TEXT_ERRORS)

    def __iter__(self) -> Iterator[str]:
        data = self.encoded.values.data
        for start, end in pairwise(self.encoded.offsets.tolist()):
            yield self.prefix + str(data[start:end], "utf-8", _TEXT_ERRORS)

    def take(self, indices: ArrayLike) -> "Strings":
        return Strings(self.encoded.take(indices), self.prefix)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Strings | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        shown = ", ".join(repr(self[index]) for index in range(min(len(self), 3)))
        return f"Strings([{shown}{f', ... {len(self):,} in all' if len(self) > 3 else ''}])"


def path_column(paths: Sequence[str]) -> Strings:
    """Paths as a column that stores their common folder once."""
    prefix = _folder_of(paths[0]) if paths else ""
    for path in paths:
        while not path.startswith(prefix):
            prefix = _folder_of(prefix[:-1])
    return Strings((path[len(prefix) :] for path in paths), prefix)


def with_separator(paths: Strings, separator: str = os.sep) -> Strings:
    """The paths with one kind of separator. Windows has two; elsewhere nothing changes."""
    if not os.altsep:
        return paths
    other = os.altsep if separator == os.sep else os.sep
    text = paths.encoded.values.copy()
    text[text == ord(other)] = ord(separator)
    return Strings(Ragged(text, paths.encoded.offsets), paths.prefix.replace(other, separator))


def _folder_of(path: str) -> str:
    """Up to and with the last separator, of which Windows has two kinds."""
    return path.removesuffix(os.path.basename(path))
