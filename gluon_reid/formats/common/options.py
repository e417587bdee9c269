"""The options that several formats share, and the error that `skip_unmatched` lifts."""

from collections.abc import Mapping

from gluon_reid.core.errors import DataError, Report
from gluon_reid.formats.format import Option

ColumnRoles = Mapping[str, str | int]  # from a role to a heading, or to a position from 0


def parse_column(text: str) -> str | int:
    """A flag's value as a position, if it is a number, or else as a heading."""
    return int(text) if text.isdecimal() else text


def parse_columns(text: str) -> dict[str, str | int]:
    """The value of `--columns path=0,label=breed` as that of `columns=`."""
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(role.strip() and column.strip() for role, _, column in pairs):
        raise DataError(f"--columns: expected pairs such as path=0,label=breed, found {text!r}")
    return {role.strip(): parse_column(column.strip()) for role, _, column in pairs}


def columns_remedy(columns: ColumnRoles) -> str:
    """How to pass these columns, in Python and as a flag, for an error's message."""
    flag = ",".join(f"{role}={column}" for role, column in columns.items())
    return f"columns={dict(columns)!r} (--columns {flag})"


def unmatched(
    report: Report, skip: bool, where: object, problem: str, kind: str, count: int = 1
) -> None:
    """Report a file or row that has no partner. The caller then leaves it out.

    Args:
        report: Takes the error, or the count.
        skip: The value of `skip_unmatched`.
        where: The file, or the row.
        problem: What is wrong and how to mend it, for the error.
        kind: What such things are counted as when they are skipped.
        count: How many there are.
    """
    if skip:
        report.note(kind, where, count)
    else:
        remedy = "or pass skip_unmatched=True (--skip-unmatched) to go on without"
        report.error(where, f"{problem}, {remedy}")


COLUMNS = Option(
    "columns",
    "what a table's columns hold, by heading or position from 0, such as path=0,label=breed",
    parse_columns,
    "ROLE=COLUMN,...",
)
SKIP_UNMATCHED = Option(
    "skip_unmatched",
    "skip labels with no image, images with no label, and files that do not fit the layout",
    bool,
)
EXACT_NAMES = Option(
    "exact_names",
    "accept names that are spelled almost alike, or look numbered, as different labels",
    bool,
)
