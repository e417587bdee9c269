"""YOLO's label files: a row for each box or polygon, in fractions of the image's size."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.text import read_text
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION
from gluon_reid.formats.detection.shapes import BOXES_ONLY, ShapeOptions
from gluon_reid.formats.yolo.settings import MAX_CLASSES, Settings

MAX_BYTES = 64 << 20

_SAMPLED_ROWS = 200
_MOST_KEYPOINTS = 200
_ROW = "write 'class x_centre y_centre width height', or a class and a polygon's x y pairs"
_KEYPOINTS = "if keypoints follow the box, give their kpt_shape in a data.yaml"


class Row(NamedTuple):
    line: int
    label: int
    corners: tuple[float, float, float, float]


class ShapedRow(NamedTuple):
    """A row that has kept its polygon, or the keypoints after its box."""

    line: int
    label: int
    corners: tuple[float, float, float, float]
    points: Sequence[float]
    is_pose: bool


class RowReader:
    """Reads the label ``files`` of one set, which together show what a long row means."""

    def __init__(
        self, files: Iterable[str], settings: Settings, wanted: ShapeOptions = BOXES_ONLY
    ) -> None:
        self._wanted = wanted
        self._files = list(files)
        self._encoding = settings.encoding
        self._pose_length = settings.pose_length()
        self._task = settings.text("task")

    def read(self, file: str, class_count: int | None, report: Report) -> list[Row | ShapedRow]:
        rows: list[Row | ShapedRow] = []
        seen = set()
        with report.attempt():
            for number, fields in self._lines(file, report):
                where = f"{file}, line {number}"
                try:
                    label, values = _label(fields[0], class_count), _numbers(fields[1:])
                    is_pose = len(values) > 4 and self._is_pose(values, where, report)
                    corners = _corners(values[:4] if is_pose else values)
                except DataError as error:
                    report.error(where, str(error))
                    continue
                if (label, values) in seen:
                    report.repaired("rows that repeat another, left out", where)
                    continue
                seen.add((label, values))
                if len(values) > 4 and (self._wanted.keypoints if is_pose else self._wanted.masks):
                    points = array("d", values[4:] if is_pose else values)
                    rows.append(ShapedRow(number, label, corners, points, is_pose))
                else:
                    rows.append(Row(number, label, corners))
        return rows

    def labels_in(self, files: Iterable[str]) -> set[int]:
        """The labels that files use. Their faults are for `read` to report."""
        return {row.label for file in files for row in self.read(file, None, Report(collect=True))}

    def _lines(self, file: str, report: Report) -> Iterator[tuple[int, list[str]]]:
        lines = read_text(file, MAX_BYTES, self._encoding).split("\n")
        return ((n, fields) for n, line in enumerate(lines, 1) if (fields := _fields(line)))

    def _is_pose(self, values: tuple[float, ...], where: str, report: Report) -> bool:
        if self._pose_length is not None:
            if len(values) != self._pose_length and not self._wanted.keypoints:
                report.repaired("rows that do not fit kpt_shape, read as a box and more", where)
            return True
        if self._task in ("pose", "segment", "obb"):
            return self._task == "pose"
        if _has_marks(values):
            if not self._wanted.keypoints:
                report.note("rows with keypoints, which are skipped", where)
            return True
        if self._pose_lengths and (len(values) in self._pose_lengths or _fits_pose(values)):
            report.repaired(
                "rows taken for a box and keypoints (say kpt_shape in a data.yaml, or "
                "'task: segment' if they are polygons)",
                where,
            )
            return True
        return False

    @cached_property
    def _pose_lengths(self) -> set[int]:
        """A few polygons pass for a box and keypoints, so the first long rows vote."""
        rows = list(islice(self._long_rows(), _SAMPLED_ROWS))
        poses = [len(row) for row in rows if _has_marks(row) or _fits_pose(row)]
        return set(poses) if 2 * len(poses) > len(rows) else set()

    def _long_rows(self) -> Iterator[tuple[float, ...]]:
        for file in self._files:
            with suppress(DataError):
                lines = self._lines(file, Report(collect=True))
                yield from (_numbers(fields[1:]) for _, fields in lines if len(fields) > 6)


def in_threes(values: tuple[float, ...]) -> bool:
    """Whether each point after the box has a visibility of 0, 1 or 2."""
    return len(values) % 3 == 1 and {0, 1, 2}.issuperset(values[6::3])


def _has_marks(values: tuple[float, ...]) -> bool:
    """Whether a row has what no polygon can: a visibility, or -1 -1 for an absent landmark."""
    if in_threes(values) and (2 in values[6::3] or len(values) % 2):
        return True
    return len(values) % 2 == 0 and (-1, -1) in zip(values[4::2], values[5::2], strict=True)


def _fits_pose(values: tuple[float, ...]) -> bool:
    """Whether the points lie in the box before them, and the whole would make an odd polygon."""
    step = 3 if in_threes(values) else 2
    if (len(values) - 4) % step or len(values) > 4 + step * _MOST_KEYPOINTS:
        return False
    centre, size = np.array(values[:2]), np.array(values[2:4])
    points = np.reshape(values[4:], (-1, step))[:, :2]
    present = points[points.any(axis=1)]
    if (np.abs(present - centre) > 0.6 * size).any():
        return False
    # As a polygon's second corner, the size would lie far from the rest, or make edges cross.
    is_spike = (np.abs(size - centre) > 0.6 * size).any()
    return step == 3 or is_spike or (len(points) > 3 and _crosses_itself(values))


def _crosses_itself(polygon: tuple[float, ...]) -> bool:
    starts = np.array(polygon).view(complex)
    ends = np.roll(starts, -1)
    sides = [((to[:, None] - starts).conj() * (ends - starts)).imag for to in (starts, ends)]
    straddles = sides[0] * sides[1] < -1e-12
    return bool((straddles & straddles.T).any())


def _fields(line: str) -> list[str]:
    """A row's numbers. A comma is a decimal mark where something else parts them."""
    line = line.partition("#")[0]
    fields = line.replace(";", " ").split()
    if "," not in line:
        return fields
    if len(fields) >= 5 and not re.search(r",(?!\d)", line):
        return [field.replace(",", ".") for field in fields]
    return line.replace(",", " ").split()


def _numbers(fields: list[str]) -> tuple[float, ...]:
    try:
        if math.isfinite(sum(values := tuple(map(float, fields)))):
            return values
    except ValueError:
        pass
    return tuple(map(_number, fields))  # slowly, to name the one at fault


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise DataError(f"{text[:40]!r} is not a number; {_ROW}")


def _label(text: str, class_count: int | None) -> int:
    label, count = _number(text), MAX_CLASSES if class_count is None else class_count
    if not label.is_integer() or not 0 <= label < count:
        more = "" if class_count is None else ", or add the class to the names"
        raise DataError(
            f"class {text[:40]} is not a whole number from 0 to {count - 1}; correct the row{more}"
        )
    return int(label)


def _corners(values: tuple[float, ...]) -> tuple[float, float, float, float]:
    hint = f"; {_KEYPOINTS}" if len(values) > 5 else ""
    if len(values) < 4 or len(values) % 2:
        extra = " (remove the confidence, if that is the last)" if len(values) == 5 else ""
        raise DataError(f"found {len(values)} numbers after the class{extra}; {_ROW}{hint}")
    if min(values) < 1 - LARGEST_FRACTION or max(values) > LARGEST_FRACTION:
        raise DataError(
            f"the coordinate {max(values, key=abs):g} looks like pixels, not a fraction; "
            f"divide x and width by the image's width, and y and height by its height{hint}"
        )
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
