"""A table's rows, and which of its columns has which role: by `columns=`, or by heading."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, shown
from gluon_reid.core.text import name_key
from gluon_reid.formats.common.options import ColumnRoles, columns_remedy
from gluon_reid.formats.common.splits import SPLIT_NAMES
from gluon_reid.formats.tables.cells import are_distinct_integers, are_row_numbers

_INDEX_NAMES = re.compile(r"index|idx|no|nr|row(id|no|number)?|unnamed\d+|level0")
TEXT_HEADINGS = {
    *("text", "txt", "gttxt", "transcription", "transcript"),
    *("word", "words", "caption", "sentence"),
}
CLASS_HEADINGS = {"cls", "cls2", "class", "classid", "classname", "classlabel", "category"}
SUBJECT_HEADINGS = {"person", "vehicle", "individual", "subject"}  # identities, or side notes
LABEL_HEADINGS = {"label", "labels", "target"}  # may head texts, classes or identities
SPLIT_HEADINGS = {"split", "set", "subset", "partition"}


def plain_name(heading: str) -> str:
    """A heading without case, blanks or punctuation: "Person ID" and "person_id" are the same."""
    return re.sub(r"[\W_]", "", name_key(heading).casefold())


def check_roles(columns: ColumnRoles | None, roles: Collection[str], where: object) -> ColumnRoles:
    """The value of `columns=`, or an error if it is no dict or has a role outside `roles`."""
    if columns is not None and not (isinstance(columns, Mapping) and set(columns) <= set(roles)):
        raise DataError(
            f"{where}: columns= must be a dict from the roles {shown(roles)} to a heading or a "
            f"position from 0, not {columns!r}"
        )
    return columns or {}


def given_columns(
    columns: ColumnRoles, header: Sequence[str], width: int, where: object
) -> dict[str, int]:
    """The position of each column that `columns=` names. `header` is empty if there is none."""
    positions: dict[str, int] = {}
    for role, wanted in columns.items():
        if isinstance(wanted, str):
            matches = [n for n, heading in enumerate(header) if heading == wanted] or [
                n for n, heading in enumerate(header) if plain_name(heading) == plain_name(wanted)
            ]
        else:
            matches = [n for n in range(width) if n == wanted]
        if len(matches) != 1 or matches[0] in positions.values():
            headed = f", headed {shown(header, 20)}" if header else " without headings"
            raise DataError(
                f"{where}: expected one column of its own for {role}={wanted!r}, among {width}"
                f"{headed}; give its heading or its position from 0 in columns= (--columns)"
            )
        positions[role] = matches[0]
    return positions


class Row(NamedTuple):
    """The image's absolute path, and the row's cells as typed."""

    line: int
    image: str
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Rows of equal width. `header` is empty where the file has none.

    `given` has the position of each role that the user named in `columns=`.
    """

    path: Path
    header: list[str]
    rows: list[Row]
    path_column: int
    width: int
    given: dict[str, int] = field(default_factory=dict)

    def where(self, row: Row) -> str:
        """The file and line of a row, for a message."""
        return f"{self.path}, line {row.line}"

    def find(self, role: str, *headings: Collection[str]) -> int | None:
        """The column of a role: the one that was given, or else the one with such a heading.

        Each set of `headings` counts only if no column has one of an earlier set.
        """
        if role in self.given:
            return self.given[role]
        for names in headings:
            found = [column for column in self.named(names) if column not in self.given.values()]
            if len(found) > 1:
                raise self.unclear(role, found)
            if found:
                return found[0]
        return None

    def require(self, role: str, *headings: Collection[str]) -> int:
        """The column that `find` gives, or else the only one that has values."""
        if (column := self.find(role, *headings)) is not None:
            return column
        rest = [column for column in self.value_columns() if column not in self.given.values()]
        if len(rest) != 1:
            raise self.unclear(role, rest)
        return rest[0]

    def unclear(self, role: str, candidates: Sequence[int]) -> DataError:
        """The error that asks for `columns=`, with the likeliest candidate as its example."""

        def likelihood(column: int) -> tuple[bool, ...]:
            """Labels differ, recur unless they are texts, and are more often words than numbers."""
            values = set(self.column(column))
            recur = len(values) < len(self.rows) and role != "text"
            return len(values) > 1, recur, any(value[:1].isalpha() for value in values)

        example = self.given | {role: max(candidates, key=likelihood, default=1)}
        return DataError(
            f"{self.path}: cannot tell which column holds the {role} (candidates: "
            f"{self.describe(candidates)}); say which, as in {columns_remedy(example)}"
        )

    def named(self, names: Collection[str]) -> list[int]:
        """The columns, beside the path's, whose heading is among `names` as `plain_name` has it."""
        return [
            column
            for column, heading in enumerate(self.header)
            if column != self.path_column and plain_name(heading) in names
        ]

    def holds_splits(self, column: int) -> bool:
        """Whether most of a column's values name splits."""
        return 2 * sum(cell.lower() in SPLIT_NAMES for cell in self.column(column)) > len(self.rows)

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
