"""MXNet's RecordIO files: where each image record lies, and its label.

A record is one or more parts, each of a magic number, a word with the kind of part and its length,
and data padded to four bytes. The writer cuts a record wherever its data holds the magic number.
The data is a 24-byte header (label count, label, two ids), that many float32 labels, and the image.
"""

import io
import struct
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.columns import Ragged, offsets_of
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.text import read_text
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.formats.common.options import unmatched

_MAGIC = 0xCED7230A
_PART = struct.Struct("<II")
_LENGTH_BITS = 29
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER_BYTES = 24
_REMEDY = "the file is damaged or cut short, so copy or write it again"


@dataclass(frozen=True)
class Records:
    """The image records of one file.

    `starts` and `ends` span each image in the file. A record in several parts has no such span,
    which `split` flags. `face_header` says that InsightFace's header record was found.
    """

    file: MappedFile
    offsets: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    split: np.ndarray
    labels: Ragged
    face_header: bool

    def image(self, index: int) -> bytes:
        """The encoded image of one record."""
        self.file.require_whole()
        if not self.split[index]:
            return self.file.data[self.starts[index] : self.ends[index]].tobytes()
        offset = int(self.offsets[index])
        parts, _ = _parts(self.file.data.data, offset)
        return _join(parts)[self.starts[index] - offset - _PART.size :]


class _Damaged(Exception):
    """A record cannot be read. The caller knows which, and words the error."""


class _Headers(NamedTuple):
    """What the first words of every record say, as if each were in one piece."""

    lengths: np.ndarray
    footprints: np.ndarray  # bytes taken in the file; 0 for a damaged record
    counts: np.ndarray  # of the labels that follow the header
    joined: dict[int, np.ndarray]  # header and labels, as words, of the records that are split


def read_records(path: PathLike, report: Report, skip_unmatched: bool = False) -> Records:
    """Find the images and labels of a `.rec` file, in the order of its `.idx` if it has one."""
    file = MappedFile(path)
    if file.numbers("<u4")[:1].tolist() != [_MAGIC]:
        raise DataError(
            f"{file.path}: expected a RecordIO file, found {file.data[:8].tobytes()!r} at its "
            "start; give the .rec file, and check that its download finished"
        )
    index = file.path.with_suffix(".idx")
    offsets = _read_index(index, report) if index.exists() else np.empty(0, np.int64)
    if indexed := len(offsets) > 0:
        remedy = f"if {index.name} is out of date, delete it; otherwise {_REMEDY}"
    else:
        offsets, remedy = _scan(file, report), _REMEDY
    headers = _read_headers(file, offsets, remedy, report)
    sound = headers.footprints > 0
    if indexed and sound.all() and headers.footprints.sum() < len(file.data):
        problem = f"does not list every record of {file.path.name}; delete it to read them all"
        kind = "files with records that the .idx does not list, left out"
        unmatched(report, skip_unmatched, index, problem, kind)

    starts = offsets + _PART.size + _HEADER_BYTES + 4 * headers.counts
    ends = offsets + _PART.size + headers.lengths
    empty = sound & (starts == ends)
    # InsightFace's header and identity records hold a range of records and no image. The ranges
    # are float32, so past 2**24 images they are rounded: go by the missing image instead.
    ranges = empty & (headers.counts >= 2)
    face_header = any(_id_of(file, offsets, headers, row) == 0 for row in np.flatnonzero(ranges))
    if ranges.any():
        report.note("header and identity records", count=int(ranges.sum()))
    if len(blank := np.flatnonzero(empty & ~ranges)):
        where, kind = f"{file.path}, record {blank[0]}", "records without an image, left out"
        problem = "has a label and no image; write the file again"
        unmatched(report, skip_unmatched, where, problem, kind, len(blank))

    rows = np.flatnonzero(sound & ~empty)
    split = np.isin(rows, list(headers.joined))
    labels = _read_labels(file, offsets, headers, rows, split)
    return Records(file, offsets[rows], starts[rows], ends[rows], split, labels, face_header)


def _read_index(index: Path, report: Report) -> np.ndarray:
    offsets = array("q")
    for number, line in enumerate(io.StringIO(read_text(index)), 1):
        if not (cells := line.split()):
            continue
        if len(cells) >= 2 and cells[-1].isdecimal() and len(cells[-1]) < 19:
            offsets.append(int(cells[-1]))
        else:
            report.error(
                f"{index}:{number}",
                f"expected a key, a tab and a byte offset, found {line.strip()[:60]!r}; "
                "correct the line, or delete the file: the .rec can be read without it",
            )
    return np.array(offsets, np.int64)


def _scan(file: MappedFile, report: Report) -> np.ndarray:
    data, offsets, offset = file.data.data, array("q"), 0
    try:
        while offset < len(data):
            _, following = _parts(data, offset)
            offsets.append(offset)
            offset = following
    except _Damaged as damage:
        report.error(_place(file, len(offsets), offset), f"{damage}; {_REMEDY}")
    return np.array(offsets, np.int64)


def _place(file: MappedFile, row: int, offset: int) -> str:
    return f"{file.path}: record {row} at byte {offset}"


def _parts(data: memoryview, offset: int) -> tuple[list[memoryview], int]:
    """The parts of the record at `offset`, and where the next record starts."""
    parts: list[memoryview] = []
    while True:
        start = offset + _PART.size
        if start > len(data):
            raise _Damaged(f"expected a record, but the file ends at byte {len(data)}")
        magic, word = _PART.unpack_from(data, offset)
        kind, length = word >> _LENGTH_BITS, word & _LENGTH_MASK
        expected = (_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)
        if offset % 4 or magic != _MAGIC or kind not in expected:
            raise _Damaged(f"expected RecordIO's marker, found {data[offset:start].hex(' ')}")
        if start + length > len(data):
            raise _Damaged(f"expected {length} bytes, found {len(data) - start}")
        parts.append(data[start : start + length])
        offset = start + (length + 3) // 4 * 4
        if kind in (_WHOLE, _LAST):
            return parts, offset


def _join(parts: list[memoryview]) -> bytes:
    return _MAGIC.to_bytes(4, "little").join(parts)


def _read_headers(file: MappedFile, offsets: np.ndarray, remedy: str, report: Report) -> _Headers:
    """Sound, whole records are read all at once, and the few others one by one."""
    words = file.numbers("<u4")
    magic, lengths, counts = (
        words.take(offsets // 4 + step, mode="clip").astype(np.int64) for step in range(3)
    )
    ordinary = (
        (offsets % 4 == 0)
        & (magic == _MAGIC)
        & (lengths <= _LENGTH_MASK)
        & (offsets + _PART.size + lengths <= len(file.data))
        & (_HEADER_BYTES + 4 * counts <= lengths)
    )
    footprints = np.where(ordinary, _PART.size + (lengths + 3) // 4 * 4, 0)
    headers = _Headers(lengths, footprints, counts, {})
    for row in np.flatnonzero(~ordinary).tolist():
        offset = int(offsets[row])
        try:
            parts, following = _parts(file.data.data, offset)
            record = _join(parts)
            count = int.from_bytes(record[:4], "little")
            if _HEADER_BYTES + 4 * count > len(record):
                raise _Damaged(
                    f"expected the header that mx.recordio.pack writes, found one that claims "
                    f"{count} labels in a record of {len(record)} bytes"
                )
        except _Damaged as damage:
            report.error(_place(file, row, offset), f"{damage}; {remedy}")
            continue
        lengths[row], footprints[row], counts[row] = len(record), following - offset, count
        headers.joined[row] = np.frombuffer(record[: _HEADER_BYTES + 4 * count], "<u4")
    return headers


def _id_of(file: MappedFile, offsets: np.ndarray, headers: _Headers, row: int) -> int:
    words = headers.joined.get(row, file.numbers("<u4")[(offsets[row] + _PART.size) // 4 :])
    return int(words[2])


def _read_labels(
    file: MappedFile, offsets: np.ndarray, headers: _Headers, rows: np.ndarray, split: np.ndarray
) -> Ragged:
    counts = headers.counts[rows]
    # With a count of 0 the one label is the header's second word.
    firsts = np.where(counts > 0, _HEADER_BYTES // 4, 1)
    lengths = np.maximum(counts, 1)
    bounds = offsets_of(lengths)
    places = (offsets[rows] + _PART.size) // 4 + firsts
    positions = np.arange(bounds[-1]) + np.repeat(places - bounds[:-1], lengths)
    values = file.numbers("<u4").take(positions, mode="clip")
    for kept in np.flatnonzero(split):
        words = headers.joined[rows[kept]][firsts[kept] :]
        values[bounds[kept] : bounds[kept + 1]] = words[: lengths[kept]]
    return Ragged(values.view("<f4"), bounds)
