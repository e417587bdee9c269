"""YOLO's label files: a row for each box or polygon, in fractions of the image's size."""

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
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.yolo.settings import MAX_CLASSES, Settings

MAX_BYTES = 64 << 20

_SAMPLED_ROWS = 200
_MOST_KEYPOINTS = 200
_ROW = "write 'class x_centre y_centre width height', or a class and a polygon's x y pairs"
_KEYPOINTS = "if keypoints follow the box, give their kpt_shape in a data.yaml"


class Row(NamedTuple):
    """One object. ``points`` are its polygon or its keypoints, if those are needed."""

    line: int
    label: int
    corners: tuple[float, float, float, float]
    points: Sequence[float]
    is_pose: bool


class RowReader:
    """Reads the label ``files`` of one set, which together show what a long row means."""

    def __init__(self, files: Iterable[str], settings: Settings, options: ReadOptions) -> None:
        self._files, self._options = list(files), options
        self._shape = settings.keypoint_shape()
        self._task = settings.text("task")

    def read(self, file: str, class_count: int | None, report: Report) -> list[Row]:
        rows: list[Row] = []
        seen = set()
        with report.attempt():
            for number, fields in self._lines(file):
                where = f"{file}, line {number}"
                try:
                    label, values = _label(fields[0], class_count), _numbers(fields[1:])
                    is_pose = len(values) > 4 and self._is_pose(values)
                    corners = _corners(values[:4] if is_pose else values)
                except DataError as error:
                    report.error(where, str(error))
                    continue
                if (label, values) in seen:
                    report.repaired("rows that repeat another, left out", where)
                    continue
                seen.add((label, values))
                is_asked = self._options.keypoints if is_pose else self._options.masks
                points: Sequence[float] = ()
                if len(values) > 4 and (is_asked or (is_pose and 0 in values[2:4])):
                    points = array("d", values[4:] if is_pose else values)
                rows.append(Row(number, label, corners, points, is_pose))
        return rows

    def labels_in(self, files: Iterable[str]) -> set[int]:
        """The labels that files use. Their faults are for `read` to report."""
        return {row.label for file in files for row in self.read(file, None, Report(collect=True))}

    def _lines(self, file: str) -> Iterator[tuple[int, list[str]]]:
        lines = read_text(file, MAX_BYTES, self._options.encoding).split("\n")
        return ((n, fields) for n, line in enumerate(lines, 1) if (fields := _fields(line)))

    def _is_pose(self, values: tuple[float, ...]) -> bool:
        """Whether a long row is a box and keypoints, and not a polygon."""
        if self._shape:
            if len(values) != 4 + math.prod(self._shape):
                raise DataError(
                    f"found {len(values) - 4} numbers after the box, where kpt_shape is "
                    f"{list(self._shape)}; correct the row, or data.yaml"
                )
            return True
        if self._task in ("pose", "segment", "obb"):
            return self._task == "pose"
        if _cannot_be_polygon(values):
            return True
        if (self._options.masks is True) != (self._options.keypoints is True):
            return self._options.keypoints is True
        if len(values) not in self._pose_lengths and self._may_be_poses:
            raise DataError(
                "the row may be a polygon, or a box and keypoints; give keypoints=True "
                "(--keypoints) or masks=True (--masks), or write kpt_shape or 'task: segment' in "
                "a data.yaml"
            )
        return len(values) in self._pose_lengths

    @cached_property
    def _first_rows(self) -> list[tuple[float, ...]]:
        return list(islice(self._long_rows(), _SAMPLED_ROWS))

    @cached_property
    def _pose_lengths(self) -> set[int]:
        """The lengths of the rows that are surely keypoints. All such rows of a set have one."""
        return {len(row) for row in self._first_rows if _cannot_be_polygon(row)}

    @cached_property
    def _may_be_poses(self) -> bool:
        """A few polygons look like a box and keypoints, but not most of a set's."""
        return 2 * sum(map(_fits_pose, self._first_rows)) > len(self._first_rows)

    def _long_rows(self) -> Iterator[tuple[float, ...]]:
        for file in self._files:
            with suppress(DataError):
                lines = self._lines(file)
                yield from (_numbers(fields[1:]) for _, fields in lines if len(fields) > 6)


def has_visibilities(points: Sequence[float]) -> bool:
    """Whether the numbers after a box are triples that end in 0, 1 or 2."""
    return len(points) % 3 == 0 and {0, 1, 2}.issuperset(points[2::3])


def _cannot_be_polygon(values: tuple[float, ...]) -> bool:
    """Whether a row has what no polygon can: a visibility, or -1 -1 for an absent landmark."""
    if has_visibilities(values[4:]) and (2 in values[6::3] or len(values) % 2):
        return True
    return len(values) % 2 == 0 and (-1, -1) in zip(values[4::2], values[5::2], strict=True)


def _fits_pose(values: tuple[float, ...]) -> bool:
    """Whether the points lie in the box before them, and the whole would make an odd polygon."""
    step = 3 if has_visibilities(values[4:]) else 2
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
    """A row's fields. A comma is a decimal mark where something else separates them."""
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
