"""Tables with one row per image, as people type them and spreadsheets save them.

The files on disk settle what would otherwise be a guess: the separator and the path column are
the ones under which the most cells name an image.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, Report, raise_if_exhausted
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, expand, is_litter
from gluon_reid.core.text import decode_text, name_key, read_text
from gluon_reid.formats.common.paths import MAX_PATH, ImageFinder, has_image_suffix, names_litter
from gluon_reid.formats.tables.cells import (
    are_distinct_integers,
    are_row_numbers,
    as_shown,
    is_lost,
)
from gluon_reid.formats.tables.splitting import (
    MAX_COLUMNS,
    SAMPLE_LINES,
    Record,
    best_layout,
    split_records,
)

MAX_TABLE_BYTES = 256 << 20
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

_PATH_NAMES = re.compile(r"(image|img|file|photo|picture|path|name|id)+")
_REMARK = re.compile(r"\s*(#|totals?:?\s*$)", re.IGNORECASE)
_INDEX_NAMES = re.compile(r"index|idx|no|nr|row(id|no|number)?|unnamed\d+|level0")


class Row(NamedTuple):
    """The image's absolute path, and the row's cells as typed."""

    line: int
    image: str
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Rows of equal width. `header` is empty where the file has none."""

    path: Path
    header: list[str]
    rows: list[Row]
    path_column: int
    width: int

    def where(self, row: Row) -> str:
        return f"{self.path}, line {row.line}"

    def named(self, names: Collection[str]) -> list[int]:
        """The columns, beside the path's, whose heading is among `names` as `plain_name` has it."""
        return [
            column
            for column, heading in enumerate(self.header)
            if column != self.path_column and plain_name(heading) in names
        ]

    def column(self, index: int) -> list[str]:
        """A column's cells, without the blanks around them."""
        return [row.cells[index].strip() for row in self.rows]

    def value_columns(self) -> list[int]:
        """The columns beside the path's, less empty ones and row numbers."""
        filled = [
            column
            for column in range(self.width)
            if column != self.path_column and any(row.cells[column].strip() for row in self.rows)
        ]
        return [column for column in filled if not self._is_index(column)] or filled

    def _is_index(self, column: int) -> bool:
        if self.header:
            name = plain_name(self.header[column])
            if _INDEX_NAMES.fullmatch(name):
                return are_distinct_integers(self.column(column))
            return not name and column < self.path_column
        if column != 0:
            return False
        # im2rec shuffles its numbered rows into several lists, and writes labels as floats.
        is_im2rec = self.path_column == 2 and re.fullmatch(r"-?\d+\.0+", self.rows[0].cells[1])
        return (are_distinct_integers if is_im2rec else are_row_numbers)(self.column(0))

    def describe(self, columns: Collection[int]) -> str:
        """Columns by index and heading, or by their first value, for a message."""
        cells = self.header or (self.rows[0].cells if self.rows else [""] * self.width)
        return ", ".join(f"{column} ({cells[column].strip()!r})" for column in columns) or "none"


def plain_name(heading: str) -> str:
    """A heading without case, blanks or punctuation: "Person ID" and "person_id" are the same."""
    return re.sub(r"[\W_]", "", name_key(heading).casefold())


def find_tables(folder: PathLike) -> list[Path]:
    """The CSV, TSV and text files in `folder` that have a path of an image beside other cells."""
    return [
        path
        for path in sorted(expand(folder).glob("*"))
        if path.suffix.lower() in TABLE_SUFFIXES
        and not is_litter(path.name)
        and path.is_file()
        and _lists_images(path)
    ]


def _lists_images(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(1 << 20)
    except OSError as error:
        raise_if_exhausted(error)
        return False
    # Suffixes and separators are ASCII, so a table is found even if it cannot be decoded, and its
    # reader says why. Without its NULs, UTF-16 looks like any other encoding.
    glance = decode_text(start.replace(b"\0", b""), path, "latin-1")
    return best_layout(glance, has_image_suffix) is not None


def read_table(
    path: Path,
    root: Path,
    report: Report,
    encoding: str | None = None,
    limit: int | None = None,
    suffixes: tuple[str, ...] = IMAGE_SUFFIXES,
) -> Table:
    """Read the table at `path`, or its first `limit` rows. Its images are under `root`."""
    text = read_text(path, MAX_TABLE_BYTES, encoding)
    if "\0" in text:
        raise DataError(f"{path}: expected text, found binary data; save the table as UTF-8 CSV")
    finder = ImageFinder(root, path, suffixes)
    tests: list[Callable[[str], object]] = [finder.exact, finder.similar, has_image_suffix]
    layout = next(filter(None, (best_layout(text, test) for test in tests)), None)
    if layout is None:
        raise DataError(
            f"{path}: expected a column that names images under {root} and a column of values, "
            f"but the first {SAMPLE_LINES} lines have no such row; check the folder, and separate "
            "the columns by commas, semicolons or tabs"
        )
    separator, column = layout
    records = split_records(path, text, separator, report)[:limit]
    if '="' in text:
        records = [(line, list(map(as_shown, cells))) for line, cells in records]
    start = next(
        (i for i, (_, cells) in enumerate(records) if _is_data(cells, column, finder)), len(records)
    )
    header = _header(records[:start], column)
    if titles := start - bool(header):
        report.note("title rows", path, titles)
    body = [
        record for record in records[start:] if not _is_remark(record[1], header, column, finder)
    ]
    if remarks := len(records) - start - len(body):
        report.note("comments, totals and repeated headers", path, remarks)
    width = _width(path, header, body, column)
    table = Table(path, _padded(header, width) if header else [], [], column, width)
    for line, cells in body:
        where = f"{path}, line {line}"
        if column < len(cells) and names_litter(cells[column]):
            report.note("rows that name an operating system's litter", where)
        elif any(cell.strip() for cell in cells[width:]):
            report.error(
                where,
                f"expected {width} cells, found {len(cells)}; put double quotes around a value "
                f"that holds {separator!r}",
            )
        elif image := _locate((cells := _padded(cells, width))[column], finder, where, report):
            table.rows.append(Row(line, image, cells))
    return table


def _is_data(cells: list[str], column: int, finder: ImageFinder) -> bool:
    """Whether a row is meant as data: a first row with a wrong path must not pass for a title."""
    cell = cells[column].strip() if column < len(cells) else ""
    if _PATH_NAMES.fullmatch(plain_name(cell)) and not has_image_suffix(cell):
        return False
    if is_lost(cell):
        return True
    if sum(bool(other.strip()) for other in cells) < 2 or cell.startswith("#"):
        return finder.exact(cell) is not None or (has_image_suffix(cell) and " " not in cell)
    looks_like_path = re.fullmatch(r"\S+\.\w{3,4}|[\w/\\-]*\d[\w/\\-]*", cell[:MAX_PATH])
    return has_image_suffix(cell) or bool(finder.similar(cell)) or bool(looks_like_path)


def _is_remark(cells: list[str], header: list[str], column: int, finder: ImageFinder) -> bool:
    if cells == header:
        return True
    if not _REMARK.match(cells[0]) or is_lost(cells[0]) or any(map(has_image_suffix, cells)):
        return False
    # "Total" and "#1" are texts too, where they stand before a name without its suffix.
    return not (0 < column < len(cells) and finder.similar(cells[column]))


def _header(preamble: list[Record], column: int) -> list[str]:
    """The last row above the data that has a heading over the paths and over something else."""
    for _, cells in reversed(preamble):
        filled = [index for index, cell in enumerate(cells) if cell.strip()]
        if column in filled and len(filled) > 1:
            return cells
    return []


def _width(path: Path, header: list[str], body: list[Record], column: int) -> int:
    lengths = Counter(len(cells) for _, cells in body)
    usual = max(sorted(lengths), key=lengths.__getitem__, default=0)
    width = max(len(header) or usual, column + 1, 2)
    if width > MAX_COLUMNS:
        raise DataError(
            f"{path}: found {width:,} columns, over the limit of {MAX_COLUMNS:,}; "
            "keep only the columns that are needed"
        )
    return width


def _padded(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def _locate(cell: str, finder: ImageFinder, where: str, report: Report) -> str | None:
    if image := finder.exact(cell):
        return image
    found = [] if is_lost(cell) else finder.similar(cell)  # "#N/A" is not a.jpg in a folder "#N"
    if len(found) == 1:
        report.note("images found by the end of their path", where)
        return found[0]
    if found:
        report.error(
            where, f"{cell!r} could be {found[0]} or {found[1]}; write its path from {finder.root}"
        )
    elif finder.has_file(cell):
        report.error(
            where,
            f"{cell!r} does not end as an image that can be read does; convert it to JPEG or PNG, "
            "or delete the row",
        )
    else:
        report.error(
            where,
            f"expected the path of an image under {finder.root}, found {cell!r}, which names none; "
            "correct the path or delete the row",
        )
    return None
