"""MXNet's RecordIO files: where each image record lies, and its label.

A record is one or more parts, each of a magic number, a word with the kind of part and its length,
and data padded to four bytes. The writer cuts a record wherever its data holds the magic number.
The data is a 24-byte header (label count, label, two ids), that many float32 labels, and the image.
"""

import io
import struct
from array import array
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


class Records(NamedTuple):
    """The image records of one file."""

    file: MappedFile
    spans: np.ndarray  # the start and end of each image in the file
    joined: dict[int, bytes]  # the rare images that lie in several parts, and so have no span
    labels: Ragged
    has_face_header: bool  # whether it has InsightFace's header record

    def image(self, index: int) -> bytes:
        """The encoded image of one record."""
        self.file.require_whole()
        index = range(len(self.spans))[index]
        return self.joined.get(index) or self.file.data[slice(*self.spans[index])].tobytes()


class _Damaged(Exception):
    """A record cannot be read. The caller knows which, and words the error."""


def read_records(path: PathLike, report: Report, skip_unmatched: bool = False) -> Records:
    """Find the images and labels of a `.rec` file, in the order of its `.idx` if it has one."""
    file = MappedFile(path)
    words = file.numbers("<u4")
    if words[:1].tolist() != [_MAGIC]:
        raise DataError(
            f"{file.path}: expected a RecordIO file, found {file.data[:8].tobytes()!r} at its "
            "start; give the .rec file, and check that its download finished"
        )
    index = file.path.with_suffix(".idx")
    offsets = _read_index(index, report) if index.exists() else np.empty(0, np.int64)
    if is_indexed := len(offsets) > 0:
        remedy = f"if {index.name} is out of date, delete it; otherwise {_REMEDY}"
    else:
        offsets, remedy = _scan(file, report), _REMEDY

    # Valid records in one part are read all at once, and the few others one by one.
    magic, lengths, counts, ids = (
        words.take(offsets // 4 + step, mode="clip").astype(np.int64) for step in (0, 1, 2, 4)
    )
    valid = (offsets % 4 == 0) & (magic == _MAGIC) & (lengths <= _LENGTH_MASK)
    valid &= offsets + _PART.size + lengths <= len(file.data)
    valid &= _HEADER_BYTES + 4 * counts <= lengths
    covered, joined = int((_PART.size + (lengths[valid] + 3) // 4 * 4).sum()), {}
    for row in np.flatnonzero(~valid).tolist():
        try:
            record, following = _joined_record(file, int(offsets[row]))
        except _Damaged as damage:
            report.error(_place(file, row, offsets[row]), f"{damage}; {remedy}")
            continue
        counts[row], _, ids[row] = np.frombuffer(record[:12], "<u4")
        valid[row], lengths[row], joined[row] = True, len(record), record
        covered += following - offsets[row]
    if is_indexed and valid.all() and covered < len(file.data):
        problem = f"does not list every record of {file.path.name}; delete it to read them all"
        kind = "files with records that the .idx does not list, left out"
        unmatched(report, skip_unmatched, index, problem, kind)

    skipped = _HEADER_BYTES + 4 * counts
    empty = valid & (skipped == lengths)
    # InsightFace's header and identity records hold a range of records and no image. The ranges
    # are float32, so past 2**24 images they are rounded: go by the missing image instead.
    if (ranges := empty & (counts >= 2)).any():
        report.note("header and identity records", count=int(ranges.sum()))
    if len(blank := np.flatnonzero(empty & ~ranges)):
        where, kind = f"{file.path}, record {blank[0]}", "records without an image, left out"
        problem = "has a label and no image; write the file again"
        unmatched(report, skip_unmatched, where, problem, kind, len(blank))

    rows = np.flatnonzero(valid & ~empty)
    starts = offsets[rows] + _PART.size
    records = {n: joined[rows[n]] for n in np.flatnonzero(np.isin(rows, list(joined))).tolist()}
    return Records(
        file,
        np.stack([starts + skipped[rows], starts + lengths[rows]], axis=1),
        {n: record[skipped[rows[n]] :] for n, record in records.items()},
        _read_labels(words, starts // 4, counts[rows], records),
        bool((ids[ranges] == 0).any()),
    )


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


def _joined_record(file: MappedFile, offset: int) -> tuple[bytes, int]:
    """The data of the record at `offset`, and where the next record starts."""
    parts, following = _parts(file.data.data, offset)
    record = _MAGIC.to_bytes(4, "little").join(parts)
    if _HEADER_BYTES + 4 * (count := int.from_bytes(record[:4], "little")) > len(record):
        raise _Damaged(
            f"expected the header that mx.recordio.pack writes, found one that claims {count} "
            f"labels in a record of {len(record)} bytes"
        )
    return record, following


def _read_labels(
    words: np.ndarray, starts: np.ndarray, counts: np.ndarray, joined: dict[int, bytes]
) -> Ragged:
    """The labels of the records whose data starts at these words, or is in `joined`."""
    # With a count of 0 the one label is the header's second word.
    firsts, lengths = np.where(counts > 0, _HEADER_BYTES // 4, 1), np.maximum(counts, 1)
    bounds = offsets_of(lengths)
    positions = np.arange(bounds[-1]) + np.repeat(starts + firsts - bounds[:-1], lengths)
    values = words.take(positions, mode="clip")
    for n, record in joined.items():
        values[bounds[n] : bounds[n + 1]] = np.frombuffer(record, "<u4", lengths[n], 4 * firsts[n])
    return Ragged(values.view("<f4"), bounds)
