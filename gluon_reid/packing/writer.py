"""Writes checked values to an Arrow IPC file, a chunk at a time."""

import os
import zlib
from array import array
from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa

from gluon_reid.core.dtypes import Field
from gluon_reid.core.errors import DataError
from gluon_reid.packing.header import (
    BLANK_CHECKSUM,
    CHECKSUMS_KEY,
    FILE_CHECKSUM,
    ColumnType,
    Header,
    checksum,
)

# A chunk bounds the writer's memory, and costs the reader a little on opening.
CHUNK_BYTES = 64 << 20
CHUNK_ROWS = 1 << 16

Row = list[bytes]  # one sample: its bytes in each column


def cells_of(field: Field, value: Any, where: str) -> Row:
    """Check a value against its field, and give its bytes in each of the field's columns."""
    value = field.check(value, where)
    if field.dtype is bytes:
        return [value]
    if field.dtype is str:
        try:
            return [value.encode("utf-8", "surrogateescape")]
        except UnicodeError as error:
            raise DataError(f"{where}: not valid Unicode ({error}); store it as bytes") from None
    return [value.tobytes()] + [
        found.to_bytes(8, "little")
        for found, declared in zip(value.shape, field.shape, strict=True)
        if declared is None
    ]


def write_rows(file: BinaryIO, header: Header, rows: Iterable[Row]) -> None:
    """Write a whole pack. If `rows` raises, the file has no footer, and so cannot be opened."""
    sink = _Sink(file)
    schema = header.arrow_schema()
    # Explicit, since pyarrow otherwise takes older formats from the environment.
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    writer = pa.ipc.new_file(
        sink, schema, options=options, metadata={CHECKSUMS_KEY: BLANK_CHECKSUM}
    )
    columns = [_Column(column) for column in header.column_types()]
    count = size = 0
    for row in rows:
        for column, cell in zip(columns, row, strict=True):
            column.append(cell)
            size += len(cell)
        count += 1
        if size >= CHUNK_BYTES or count >= CHUNK_ROWS:
            _write_chunk(writer, schema, columns)
            count = size = 0
    if count:
        _write_chunk(writer, schema, columns)
    sink.finish(writer)


class _Column:
    """One column of the chunk in hand."""

    def __init__(self, column_type: ColumnType) -> None:
        self._type = column_type
        self._clear()

    def _clear(self) -> None:
        self._values, self._offsets = bytearray(), array("q", [0])

    def append(self, cell: bytes) -> None:
        self._values += cell
        self._offsets.append(len(self._values) // self._type.item.itemsize)

    def drain(self) -> tuple[pa.Array, bytes]:
        """The Arrow array of all that was appended, and its checksum."""
        arrow, count, items = self._type.arrow, len(self._offsets) - 1, self._offsets[-1]
        parts = [self._offsets, self._values] if self._type.is_run else [self._values]
        self._clear()
        buffers, children = [None, *map(pa.py_buffer, parts)], None
        if pa.types.is_large_list(arrow):
            children = [pa.Array.from_buffers(arrow.value_type, items, [None, buffers.pop()])]
        return pa.Array.from_buffers(arrow, count, buffers, children=children), checksum(parts)


def _write_chunk(writer: Any, schema: pa.Schema, columns: list[_Column]) -> None:
    arrays, checksums = zip(*(column.drain() for column in columns), strict=True)
    batch = pa.RecordBatch.from_arrays(list(arrays), schema=schema)
    writer.write_batch(batch, custom_metadata={CHECKSUMS_KEY: b" ".join(checksums)})


class _Sink:
    """Passes pyarrow's output on, and puts the checksum of all of it into the footer."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._crc = 0
        self._footer: bytearray | None = None

    def write(self, data: Any) -> None:
        self._crc = zlib.crc32(data, self._crc)
        if self._footer is None:
            self._file.write(data)
        else:
            self._footer += memoryview(data)

    def finish(self, writer: Any) -> None:
        # The long wait for the disk comes before the footer, so a kill in it leaves no whole pack.
        self._file.flush()
        os.fsync(self._file.fileno())
        self._footer = bytearray()
        writer.close()
        before, _, after = self._footer.rpartition(BLANK_CHECKSUM)
        self._file.write(before + FILE_CHECKSUM % (b"%08x" % self._crc) + after)
