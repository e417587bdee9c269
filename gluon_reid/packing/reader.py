"""A pack's values, read straight from its memory map.

pyarrow finds where each column of each chunk lies. Everything after that is NumPy, with every
offset held to the bounds of its buffer, so that damage gives an error and never a crash.
"""

import math
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from gluon_reid.core.columns import Ragged, Strings, frozen, offsets_of, with_separator
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.stored_paths import absolute_path
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.packing.header import (
    BLANK_CHECKSUM,
    CHECKSUMS_KEY,
    FILE_CHECKSUM,
    MAGIC,
    PATHS,
    ColumnType,
    Entry,
    checksum,
    damage_message,
    damaged,
    read_header,
)

# Columns that are this small for each sample, or in all, are checked when a pack opens.
_LABEL_BYTES = 64
_SMALL_COLUMN_BYTES = 4 << 20
_MISMATCH = "a checksum does not match"


class _Place(NamedTuple):
    """Where one column of one chunk lies in the file, in bytes."""

    offsets: int
    values: int
    end: int


class PackFile:
    """An open pack. Opening reads the footer and each chunk's header, and none of the samples."""

    def __init__(self, file: MappedFile) -> None:
        self.file = file
        self.path = file.path
        if file.data[: len(MAGIC)].tobytes() != MAGIC:
            raise DataError(
                f"{self.path}: expected a pack, found {file.data[:8].tobytes()!r} at the start of "
                "the file; make one with gluon_reid.pack or `gluon-reid pack`"
            )
        if file.data[-len(MAGIC) :].tobytes() != MAGIC:
            raise damaged(
                self.path, f"it is truncated: its {len(file.data):,} bytes lack the footer"
            )
        with self.arrow_errors():
            self.arrow = pa.ipc.open_file(pa.py_buffer(file.data))
            self.header = read_header(self.arrow.schema, self.path)
            read = self.arrow.get_batch_with_custom_metadata
            batches = [read(number) for number in range(self.arrow.num_record_batches)]
            chunks = [batch for batch, _ in batches]
            stated = [(metadata or {}).get(CHECKSUMS_KEY, b"") for _, metadata in batches]
            lengths = [chunk.num_rows for chunk in chunks]
            if sum(lengths) != self.header.length or min(lengths, default=1) < 1:
                raise damaged(self.path, f"expected {len(self)} samples, found {sum(lengths)}")
            bounds = offsets_of(lengths)
            self.columns = {
                column.name: Column(
                    file,
                    column,
                    bounds,
                    [chunk.column(n) for chunk in chunks],
                    [each[9 * n : 9 * n + 8] for each in stated],
                )
                for n, column in enumerate(self.header.column_types())
            }
        entries = self.header.fields + self.header.columns
        self._values = {entry.name: Values(entry, self.columns) for entry in entries}

    @contextmanager
    def arrow_errors(self) -> Iterator[None]:
        """Turn pyarrow's errors on damaged metadata into a `DataError`."""
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError, MemoryError) as error:
            raise damaged(self.path, f"Arrow cannot read it: {error}") from error

    def check_labels(self) -> None:
        """Check the fields that are read sample by sample, unless they are images or as large.

        The other columns are checked whenever they are read whole.
        """
        limit = max(_LABEL_BYTES * len(self), _SMALL_COLUMN_BYTES)
        for entry in self.header.fields:
            for column in (self.columns[each.name] for each in entry.column_types()):
                if column.type.name != self.header.image_field and column.size <= limit:
                    column.check()

    def is_intact(self) -> bool:
        """Whether the whole file has the checksum that its footer states."""
        data = self.file.data
        with self.arrow_errors():
            stated = (self.arrow.metadata or {}).get(CHECKSUMS_KEY, b"")
        # An Arrow file ends with its footer, the footer's length, and the magic.
        footer = max(0, len(data) - 10 - int.from_bytes(data[-10:-6].tobytes(), "little"))
        start = footer + data[footer:].tobytes().rfind(stated)
        actual = checksum([data[:start], BLANK_CHECKSUM, data[start + len(stated) :]])
        return stated == FILE_CHECKSUM % actual

    def source_paths(self) -> Strings | None:
        """Where the images came from, if the dataset had `paths`."""
        if PATHS not in self:
            return None
        prefix = self.header.path_prefix
        if self.header.source_folder:
            prefix = os.path.join(absolute_path(self.header.source_folder, self.path), prefix)
        paths = self[PATHS].whole(prefix)
        return with_separator(paths) if self.header.source_folder else paths

    def __len__(self) -> int:
        return self.header.length

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, name: str) -> "Values":
        if name not in self:
            raise damaged(self.path, f"it lacks the field {name!r}")
        return self._values[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return PackFile, (self.file,)


@public()
def verify_pack(path: PathLike, report: Report | None = None) -> None:
    """Check every byte of a pack against its checksums.

    Damage is a `DataError` that names the field and the samples.

    Args:
        path: The pack. A file that cannot be opened at all always raises.
        report: If it collects, it gets every damaged chunk, and nothing is raised.

    >>> gr.verify_pack(gr.pack(gr.Market1501("market"), "train.arrow"))
    """
    report = report or Report()
    pack = PackFile(MappedFile(path))
    if pack.is_intact():
        return
    known = len(report.problems)
    for column in pack.columns.values():
        column.check(report)
    if len(report.problems) == known:
        report.error(f"{pack.path}: outside the samples", damage_message(_MISMATCH))


class Column:
    """One Arrow column, across all chunks."""

    def __init__(
        self,
        file: MappedFile,
        column_type: ColumnType,
        bounds: np.ndarray,
        chunks: list[pa.Array],
        checksums: list[bytes],
    ) -> None:
        self.type = column_type
        self.bounds = bounds  # the first sample of each chunk, then the count of all
        self.file = file
        self._unchecked = dict(enumerate(checksums))  # by chunk
        self._words = file.numbers("<i8")
        self._firsts: list[int] = bounds.tolist()
        base = file.data.ctypes.data
        self._places = [self._locate(n, chunk, base) for n, chunk in enumerate(chunks)]
        self._table = np.array(self._places, np.int64).reshape(-1, 3)
        self.size = sum(place.end - place.values for place in self._places)

    def check(self, report: Report | None = None) -> None:
        """Compare each chunk with its checksum, unless that has been done."""
        self.file.require_whole()
        for number, stated in list(self._unchecked.items()):
            with suppress(DataError):
                if checksum(self.chunk(number)) == stated:
                    self._unchecked.pop(number, None)
                    continue
            first, end = self._firsts[number : number + 2]
            where = f"{self.file.path}: field {self.type.name!r}, samples {first} to {end - 1}"
            (report or Report()).error(where, damage_message(_MISMATCH))

    def damaged(self, index: int, finding: str) -> DataError:
        return damaged(f"{self.file.path}: field {self.type.name!r}, sample {index}", finding)

    def _locate(self, number: int, chunk: pa.Array, base: int) -> _Place:
        first, rows = self._firsts[number], self._firsts[number + 1] - self._firsts[number]

        def span(buffer: pa.Buffer | None, least: int) -> tuple[int, int]:
            start, size = (buffer.address - base, buffer.size) if buffer else (0, 0)
            if size < least or start % 8 or not 0 <= start <= len(self.file.data) - size:
                raise self.damaged(first, "its chunk is short, or was compressed by another tool")
            return start, start + size

        buffers = chunk.buffers()
        if self.type.is_run:
            return _Place(span(buffers[1], 8 * (rows + 1))[0], *span(buffers[-1], 0))
        return _Place(0, *span(buffers[-1], rows * self.type.item.itemsize))

    def __getitem__(self, index: int) -> np.ndarray:
        """One sample's items: a flat, read-only view of the file."""
        self.file.require_whole()
        chunk = bisect_right(self._firsts, index) - 1
        place, row = self._places[chunk], index - self._firsts[chunk]
        first, last = row, row + 1
        if self.type.is_run:
            first, last = self._words[place.offsets // 8 + row :][:2].tolist()
        size = self.type.item.itemsize
        start, end = place.values + first * size, place.values + last * size
        if not place.values <= start <= end <= place.end:
            raise self.damaged(index, "its offsets point outside its chunk")
        return self.file.data[start:end].view(self.type.item)

    def spans(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the bytes of several samples start and end in the file."""
        self.file.require_whole()
        chunks = np.searchsorted(self.bounds, indices, side="right") - 1
        offsets, values, ends = self._table[chunks].T
        rows, size = indices - self.bounds[chunks], self.type.item.itemsize
        first, last = rows, rows + 1
        if self.type.is_run:
            words = offsets // 8 + rows
            first, last = self._words[words], self._words[words + 1]
            wrong = (first < 0) | (first > last) | (last > (ends - values) // size)
            if wrong.any():
                raise self.damaged(indices[wrong.argmax()], "its offsets point outside its chunk")
        return values + first * size, values + last * size

    def numbers(self, indices: np.ndarray) -> np.ndarray:
        """The values of several samples, in a column that holds one number for each."""
        starts, _ = self.spans(indices)
        return self.file.numbers(self.type.item)[starts // self.type.item.itemsize]

    def chunk(self, number: int) -> list[np.ndarray]:
        """A chunk's offsets, if the column has any, and its items."""
        self.file.require_whole()
        place, first = self._places[number], self._firsts[number]
        count = self._firsts[number + 1] - first
        size, parts = self.type.item.itemsize, []
        if self.type.is_run:
            offsets = self._words[place.offsets // 8 :][: count + 1]
            count, parts = int(offsets[-1]), [offsets]
            falling = (offsets[1:] < offsets[:-1]).any()
            if offsets[0] or falling or place.values + count * size > place.end:
                raise self.damaged(first, "the offsets of its chunk are out of order")
        return [*parts, self.file.data[place.values :][: count * size].view(self.type.item)]

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """A checked copy of all items, and for runs the count of each sample's."""
        self.check()
        chunks = [self.chunk(number) for number in range(len(self._places))]
        items = np.concatenate([np.empty(0, self.type.item), *(parts[-1] for parts in chunks)])
        counts = [np.diff(parts[0]) for parts in chunks if self.type.is_run]
        return items, np.concatenate([np.empty(0, np.int64), *counts])


class Values:
    """One field of every sample."""

    def __init__(self, entry: Entry, columns: dict[str, Column]) -> None:
        self.field = entry.field()
        self.column, *self.axes = (columns[column.name] for column in entry.column_types())

    def __getitem__(self, index: int) -> Any:
        """One sample's value, as a copy that the caller may change."""
        items = self.column[index]
        if self.field.dtype is bytes:
            return items.tobytes()
        if self.field.dtype is str:
            return items.tobytes().decode("utf-8", "surrogateescape")
        if not self.field.shape:
            return items[0]
        varying = (int(axis[index][0]) for axis in self.axes)
        shape = [next(varying) if length is None else length for length in self.field.shape]
        # Beside a length of 0 the others could be anything, and NumPy refuses the absurd.
        absurd = min(shape) < 0 or math.prod(filter(None, shape)) >= 1 << 60
        if absurd or math.prod(shape) != len(items):
            raise self.column.damaged(index, f"{len(items)} values cannot have the shape {shape}")
        return items.reshape(shape).copy()

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The values of several samples, in a numeric field of one shape."""
        shape, item = cast("tuple[int, ...]", self.field.shape), self.column.type.item
        starts, ends = self.column.spans(indices)
        if (wrong := ends - starts != math.prod(shape) * item.itemsize).any():
            raise self.column.damaged(indices[wrong.argmax()], "its values do not fill its shape")
        windows = sliding_window_view(self.column.file.numbers(item), math.prod(shape))
        return windows[starts // item.itemsize].reshape(len(indices), *shape)

    def whole(self, prefix: str = "") -> Any:
        """Every sample's value, as `Strings`, an array, or `Ragged` if the first axis varies."""
        items, counts = self.column.whole()
        if not self.field.is_numeric:
            return Strings(Ragged(items, offsets_of(counts)), prefix)
        if not self.field.shape:
            return frozen(items)
        first, tail = self.field.shape[0], [length or 1 for length in self.field.shape[1:]]
        rows = self.axes[0].whole()[0] if first is None else np.full(len(counts), first)
        if (wrong := (rows * math.prod(tail) != counts) | (rows > counts) | (rows < 0)).any():
            raise self.column.damaged(wrong.argmax(), "its values do not fill its shape")
        if first is None:
            return Ragged(items.reshape(-1, *tail), offsets_of(rows))
        return frozen(items.reshape(len(counts), first, *tail))
