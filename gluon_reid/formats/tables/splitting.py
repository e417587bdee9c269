"""Splits a table's text into cells: which separator it has, and what its quotes mean."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.formats.common.paths import has_image_suffix

MAX_COLUMNS = 1000
SAMPLE_LINES = 100

_BLANKS = " "
_SEPARATORS = ("\t", ",", ";", "|", _BLANKS)
_ANY_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PATH_THEN_REST = re.compile(rf"(.+?(?:{_ANY_SUFFIX})|\S+)(?:\s+(.*))?$", re.IGNORECASE)
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"')

Record = tuple[int, list[str]]


def best_layout(text: str, names_image: Callable[[str], object]) -> tuple[str, int] | None:
    """The separator and the column under which the most cells pass `names_image`."""
    sample = "".join(islice(io.StringIO(text[: 1 << 20]), SAMPLE_LINES))
    votes: Counter[tuple[str, int]] = Counter()
    for separator in _SEPARATORS:
        try:
            for _, cells in _split(sample, separator, skipinitialspace=True):
                if sum(bool(cell.strip()) for cell in cells) > 1:
                    named = enumerate(cells[:MAX_COLUMNS])
                    votes.update((separator, i) for i, cell in named if names_image(cell))
        except csv.Error:
            continue
    # Blanks split almost any line, so they count only where no real separator fits.
    return max(votes, key=lambda layout: (layout[0] != _BLANKS, votes[layout]), default=None)


def split_records(path: Path, text: str, separator: str, report: Report) -> list[Record]:
    """The rows that are not blank, each with the line that it starts on."""
    spaced = _is_spaced(text, separator)
    try:
        records = list(_split(text, separator, strict=True, skipinitialspace=spaced))
        for line, cells in records:
            if any("\n" in cell and _mentions_image(cell, separator) for cell in cells):
                raise csv.Error(f"line {line}: a quoted value runs on into the rows below")
    except csv.Error as error:
        if separator == "\t" and "limit" not in str(error):
            # Programs that write tabs seldom quote, so these quotes belong to the text.
            return _split_unquoted(text, separator)
        raise DataError(
            f"{path}, {error}; close the quotes, and write a quote inside a value twice"
        ) from error
    if separator == _BLANKS or '"' not in text:
        return records
    return _settle_quotes(path, records, _split_unquoted(text, separator), separator, report)


def _settle_quotes(
    path: Path, parsed: list[Record], plain: list[Record], separator: str, report: Report
) -> list[Record]:
    """Is `"Stop"` quoted, or a text with quotes? The other rows tell how the file was written."""
    if [(n, len(cells)) for n, cells in parsed] != [(n, len(cells)) for n, cells in plain]:
        return parsed  # Quotes hold a separator or a line end, as only a CSV writer's do.
    rows = [row for row in plain if _mentions_image(separator.join(row[1]), separator)] or plain
    quoted: dict[int, list[tuple[int, str]]] = {}
    has_bare_quotes = False
    for line, cells in rows:
        for column, cell in enumerate(cells):
            if match := _QUOTED.fullmatch(cell):
                quoted.setdefault(column, []).append((line, match[1]))
            else:
                has_bare_quotes |= '"' in cell
    # A writer quotes a whole column, or just the values that need it, and leaves no quote bare.
    partly = [cell for cells in quoted.values() if len(cells) < len(rows) for cell in cells]
    needless = [line for line, value in partly if value and not re.search('[",;]', value)]
    has_quoted_paths = any(has_image_suffix(v) for cells in quoted.values() for _, v in cells)
    if has_quoted_paths or not (needless or (has_bare_quotes and partly)):
        return parsed
    where = f"{path}, line {(needless or [partly[0][0]])[0]}"
    if separator != "\t":
        if has_bare_quotes and needless:
            kind = 'quotes removed from around a value (write """a""" to keep them)'
            report.repaired(kind, where, len(needless))
        return parsed
    if not has_bare_quotes:
        kind = "quotes kept as part of a value, since the other rows have none"
        report.repaired(kind, where, len(needless))
    return plain


def _split(text: str, separator: str, **dialect: int) -> Iterator[Record]:
    lines = io.StringIO(text)
    if separator == _BLANKS:
        # No quoting here: a path, and then the rest of the line as one value.
        for number, line in enumerate(lines, 1):
            if match := _PATH_THEN_REST.match(line.lstrip().removesuffix("\n")):
                yield number, [match[1], match[2] or ""]
        return
    reader = csv.reader(lines, delimiter=separator, **dialect)  # type: ignore[arg-type]
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: {error}") from error


def _split_unquoted(text: str, separator: str) -> list[Record]:
    rows = enumerate((line.split(separator) for line in text.split("\n")), 1)
    return [(number, cells) for number, cells in rows if any(cell.strip() for cell in cells)]


def _is_spaced(text: str, separator: str) -> bool:
    """`a.png, hello` on every row is a style of separator; on some rows, it is part of the text."""
    if f"{separator} " not in text:
        return False
    lines = [line for line in text.split("\n") if separator in line]
    rows = [line for line in lines if _mentions_image(line, separator)] or lines
    following = {row.partition(separator)[2][:1] for row in rows}
    return " " in following and following <= {" ", '"', ""}


def _mentions_image(text: str, separator: str) -> bool:
    pieces = text.replace("\n", separator).split(separator)
    return any(has_image_suffix(piece.strip('" ')) for piece in pieces)
