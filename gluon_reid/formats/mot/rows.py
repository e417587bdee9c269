"""The rows of a MOTChallenge `gt.txt`: frame, track, box, and perhaps flag, class, visibility."""

import io
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.text import decode_text, read_utf8
from gluon_reid.formats.mot.box_options import UNKNOWN
from gluon_reid.formats.tables.box_columns import (
    FRAME_HEADINGS,
    NUMBER,
    TRACK_HEADINGS,
    VISIBILITY_HEADINGS,
    find_box_columns,
    number_in,
)
from gluon_reid.formats.tables.columns import plain_name
from gluon_reid.formats.tables.splitting import split_table

MAX_ROWS_BYTES = 1 << 30

_FRAME, _TRACK, _LEFT, _TOP, _WIDTH, _HEIGHT, _FLAG, _CLASS, _VISIBILITY = range(9)
_NAMES = ("frame", "track id", "left", "top", "width", "height", "flag", "class", "visibility")
_DEFAULTS = (1, UNKNOWN, UNKNOWN)  # of the last three
_TRACK_HEADINGS = {*TRACK_HEADINGS, "id", "objectid", "targetid", "personid", "identity", "pid"}
_OPTIONAL_HEADINGS = (
    {"flag", "conf", "confidence", "score", "mark", "consider", "active", "notignored"},
    {"class", "classid", "cls", "category", "categoryid", "label", "type"},
    VISIBILITY_HEADINGS,
)
_LARGEST = (1 << 31) - 1
_REMARK = re.compile(r"\s*(#|totals?\b)", re.IGNORECASE)


class MotRows(NamedTuple):
    """Sound rows. `corners` count from 0; a class or visibility that is not given is `UNKNOWN`."""

    lines: np.ndarray
    frames: np.ndarray
    tracks: np.ndarray
    corners: np.ndarray
    is_flagged: np.ndarray  # with 0, as not to be counted
    classes: np.ndarray
    visibility: np.ndarray

    def select(self, chosen: np.ndarray) -> "MotRows":
        if chosen.dtype == bool and chosen.all():
            return self
        return MotRows(*(column[chosen] for column in self))


def read_rows(
    path: Path | None, origin: int, has_labels: bool, report: Report, encoding: str | None
) -> MotRows:
    """Read a sequence's ground truth, in which `origin` is the first pixel's coordinate.

    `has_labels` says that the eighth column is a class. Without a `path` there are no rows.
    """
    data = read_utf8(path, MAX_ROWS_BYTES, encoding) if path else b""
    values, lines = _parse_plain_csv(data) or _parse_table(data, path, report)
    del data
    if values.shape[1] > len(_NAMES) and not has_labels and not _has_classes(values, path):
        values = values[:, :_CLASS]  # MOT15 has a place in the world there
    columns = [*values.T[: len(_NAMES)]]
    columns += [np.broadcast_to(float(v), len(lines)) for v in _DEFAULTS[len(columns) - _FLAG :]]
    sound = np.ones(len(lines), bool)
    for column, expected, is_right in _checks(columns):
        for row in np.flatnonzero(sound & ~is_right).tolist():
            found = f"expected {expected} as the {_NAMES[column]}, found {columns[column][row]:g}"
            report.error(f"{path}, line {lines[row]}", f"{found}; correct the row, or delete it")
        sound &= is_right
    if not sound.all():
        columns, lines = [column[sound] for column in columns], lines[sound]
    corners = np.empty((len(lines), 4), np.float32)
    for axis in range(2):
        corners[:, axis] = columns[_LEFT + axis] - origin
        corners[:, axis + 2] = columns[_LEFT + axis] - origin + columns[_WIDTH + axis]
    frames, tracks, classes = (columns[c].astype(np.int32) for c in (_FRAME, _TRACK, _CLASS))
    visibility = columns[_VISIBILITY].astype(np.float32)
    return MotRows(lines, frames, tracks, corners, columns[_FLAG] == 0, classes, visibility)


def _checks(columns: list[np.ndarray]) -> Iterator[tuple[int, str, np.ndarray]]:
    for column, values in enumerate(columns):
        yield column, "a finite number of ordinary size", np.abs(values) <= _LARGEST
    for column, least in ((_FRAME, 0), (_TRACK, UNKNOWN), (_CLASS, UNKNOWN)):
        is_whole = columns[column] == columns[column].round()
        yield column, f"a whole number from {least} on", is_whole & (columns[column] >= least)
    for column in (_WIDTH, _HEIGHT):
        yield column, "0 or more pixels", columns[column] >= 0


def _has_classes(values: np.ndarray, path: Path | None) -> bool:
    """Whether the eighth of ten columns is MOT16's class, and not MOT15's place in the world."""
    last = values[:, _CLASS : _CLASS + 3]
    classes = last[:, 0]
    if not ((classes >= 0) & (classes == classes.round()) & (np.abs(last[:, 1]) <= 2)).all():
        return False
    if np.isin(last[:, 1:], (0, 1, 2)).all() and classes.any() and (classes != 1).any():
        raise DataError(
            f"{path}: its ten columns may be VisDrone's, whose classes are not MOTChallenge's; lay "
            "the set out as VisDrone does, with annotations/NAME.txt beside sequences/NAME, or "
            "delete the tenth column if the classes are MOTChallenge's"
        )
    return bool(classes.all())


def _parse_plain_csv(data: bytes) -> tuple[np.ndarray, np.ndarray] | None:
    """The values and line numbers of a file of numbers and commas alone, by NumPy's parser."""
    if data[:1].isdigit() and not data.startswith(b"0,1,2,3,4,5"):
        with suppress(ValueError):
            values = np.loadtxt(io.BytesIO(data), delimiter=",", comments=None, ndmin=2)
            count = data.count(b"\n") + (not data.endswith(b"\n"))
            if len(values) == count and values.shape[1] > _HEIGHT:
                return values, np.arange(1, count + 1, dtype=np.int32)
    return None


def _parse_table(data: bytes, path: Path | None, report: Report) -> tuple[np.ndarray, np.ndarray]:
    """The same for a file with titles, headings, other separators, decimal commas or faults."""
    values, lines = array("d"), array("i")
    header: list[str] = []
    order: list[int | None] = []
    box, width = None, 0
    for line, cells in split_table(decode_text(data, path), path, _has_box):
        where = f"{path}, line {line}"
        if _REMARK.match(cells[0]) or cells == header:
            report.note("comments, totals and repeated headers", where)
            continue
        if not width:
            if not _is_data(cells):
                header = cells if len(cells) > _HEIGHT else header
                report.note("title rows and headers", where)
                continue
            box = find_box_columns(header, path)
            order = _named_order(header, box.columns, path) if box else []
            width = len(order or cells)
        if order:
            cells = _in_order(cells, order)
        try:
            if len(cells) != width or width <= _HEIGHT:
                expected = f"{width} values, as in the first row" if width > _HEIGHT else "6 values"
                raise ValueError(
                    f"expected {expected} ({', '.join(_NAMES[:width])}), found {len(cells)}"
                )
            values.extend(_numbers(cells))
            lines.append(line)
        except ValueError as error:
            report.error(where, f"{error}; correct the row, or delete it")
            width = width if lines else 0
    if data.strip() and not lines and not header and not report.problems:
        raise DataError(
            f"{path}: expected rows of {', '.join(_NAMES[:_FLAG])}, found none; check that it is "
            "the ground truth, in MOTChallenge's format"
        )
    table = np.frombuffer(values).reshape(-1, width or len(_NAMES))
    if box:
        corners = box.corners(table[:, _LEFT:_FLAG])
        table[:, _LEFT:_FLAG] = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return table, np.frombuffer(lines, np.intc)


def _has_box(cells: list[str]) -> bool:
    return sum(bool(NUMBER.fullmatch(cell.strip())) for cell in cells) > _HEIGHT


def _is_data(cells: list[str]) -> bool:
    """Whether a row is meant as data: a first row with a slip must not pass for a title."""
    plain = [cell.strip() for cell in cells if cell.strip()]
    if len(plain) > _HEIGHT and plain == list(map(str, range(len(plain)))):  # a data frame's header
        return False
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in plain) > len(plain) > 1


def _named_order(header: list[str], box: list[int], path: Path | None) -> list[int | None]:
    """The column of each of the nine values. It is empty if they stand in the usual order."""
    names = list(map(plain_name, header))
    frame, track, *optional = (
        next((column for column, name in enumerate(names) if name in headings), None)
        for headings in (FRAME_HEADINGS, _TRACK_HEADINGS, *_OPTIONAL_HEADINGS)
    )
    order = [frame, track, *box, *optional]
    is_usual = all(column in (place, None) for place, column in enumerate(order[:_FLAG]))
    if frame is None or track is None:
        if is_usual:
            return []
        raise DataError(f"{path}: cannot tell the frames and tracks; head them frame and id")
    if is_usual and optional[0] is None and len(names) > _FLAG and _FLAG not in optional:
        order[_FLAG] = _FLAG  # the flag has no settled name
    return order


def _in_order(cells: list[str], order: list[int | None]) -> list[str]:
    found = ("" if column is None else "".join(cells[column : column + 1]) for column in order)
    fallbacks = [""] * _FLAG + list(map(str, _DEFAULTS))
    return [cell.strip() or fallback for cell, fallback in zip(found, fallbacks, strict=True)]


def _numbers(cells: list[str]) -> list[float]:
    with suppress(ValueError):
        return list(map(float, cells))
    numbers = []
    for column, cell in enumerate(cells):
        if (number := number_in(cell, cells)) is None:
            name = _NAMES[column] if column < len(_NAMES) else f"value {column + 1}"
            raise ValueError(f"expected a number such as 1234.5 as the {name}, found {cell!r}")
        numbers.append(number)
    return numbers
