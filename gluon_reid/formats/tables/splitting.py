"""Splits a table's text into cells: finds its separator, and what its quotes mean."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.formats.common.paths import is_image

MAX_COLUMNS = 1000
SAMPLE_LINES = 100
BLANKS = " "  # after a path, which may hold blanks too, as may the rest of its line
WORDS = "  "  # between any two words

_SEPARATORS = ("\t", ";", "|", ",", BLANKS)  # In a tie, commas are decimal.
_ANY_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_PATH_THEN_REST = re.compile(rf"(.+?(?:{_ANY_SUFFIX})|\S+)(?:\s+(.*))?$", re.IGNORECASE)
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"')

Cells = tuple[int, list[str]]  # a row's cells, after the line that it starts on


def split_table(text: str, where: object, is_data: Callable[[list[str]], bool]) -> Iterator[Cells]:
    """The rows of a table of plain values, less blank rows and empty cells at a row's end.

    Args:
        text: The table, separated by tabs, semicolons, bars, commas or runs of blanks.
        where: Its file, for errors.
        is_data: Whether a row's cells look right. The separator is the one with most such rows.
    """
    samples = sample_rows(text) | {WORDS: list(islice(_words(text), SAMPLE_LINES))}
    del samples[BLANKS]
    votes = {each: sum(is_data(cells) for _, cells in rows) for each, rows in samples.items()}
    separator = max(votes, key=votes.__getitem__) if any(votes.values()) else ","
    try:
        for line, cells in _split(text, separator, skipinitialspace=True):
            while not cells[-1].strip():
                cells.pop()
            yield line, cells
    except csv.Error as error:
        raise DataError(f"{where}, {error}; correct the row") from error


def sample_rows(text: str) -> dict[str, list[Cells]]:
    """The first rows under each separator. Blanks part only a path from the rest of its line."""
    sample = "".join(islice(io.StringIO(text[: 1 << 20]), SAMPLE_LINES))
    samples: dict[str, list[Cells]] = {separator: [] for separator in _SEPARATORS}
    for separator, rows in samples.items():
        with suppress(csv.Error):
            rows.extend(_split(sample, separator, skipinitialspace=True))
    words = list(_words(sample))  # A path in another place is told by a heading for each word.
    if len({len(cells) for _, cells in words}) == 1 and not any(map(is_image, words[0][1])):
        samples[WORDS] = words
    return samples


def split_json_lines(text: str, where: object) -> list[Cells]:
    """JSON objects, one to a line, as a row of their keys and then rows of their values as text."""
    objects = []
    for line, written in enumerate(text.split("\n"), 1):
        try:
            if written.strip():
                objects.append((line, {**json.loads(written)}))
        except (ValueError, TypeError, RecursionError) as error:
            raise DataError(
                f"{where}, line {line}: expected a JSON object ({error}); correct the line"
            ) from None
    keys = list(dict.fromkeys(key for _, values in objects for key in values))
    require_narrow(where, len(keys))
    rows = [(line, [_as_cell(values.get(key)) for key in keys]) for line, values in objects]
    return [(0, keys), *rows]


def _as_cell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def require_narrow(where: object, width: int) -> None:
    """Refuse a table of more than `MAX_COLUMNS` columns."""
    if width > MAX_COLUMNS:
        raise DataError(
            f"{where}: found {width:,} columns, over the limit of {MAX_COLUMNS:,}; "
            "keep only the columns that are needed"
        )


def split_rows(text: str, separator: str, where: object) -> list[Cells]:
    """The rows of a table of images, in which spaces and quotes may belong to a value."""
    spaced = _is_spaced(text, separator)
    try:
        rows = list(_split(text, separator, strict=True, skipinitialspace=spaced))
        for line, cells in rows:
            if any("\n" in cell and _mentions_image(cell, separator) for cell in cells):
                raise csv.Error(f"line {line}: a quoted value runs on into the rows below")
    except csv.Error as error:
        if separator == "\t" and "limit" not in str(error):
            # Programs that write tabs seldom quote, so these quotes belong to the text.
            return _split_at_tabs(text)
        with suppress(csv.Error):  # ICDAR writes a quote inside a value as \".
            dialect = {"escapechar": "\\", "strict": True, "skipinitialspace": spaced}
            if '\\"' in text:
                return list(_split(text, separator, **dialect))
        raise DataError(
            f"{where}, {error}; close the quotes, and write a quote inside a value twice"
        ) from error
    if separator == "\t" and '"' in text and _quotes_are_text(rows, plain := _split_at_tabs(text)):
        return plain
    return rows


def _quotes_are_text(parsed: list[Cells], plain: list[Cells]) -> bool:
    """Whether a table of tabs has quotes that no CSV writer would have set."""
    if [(n, len(cells)) for n, cells in parsed] != [(n, len(cells)) for n, cells in plain]:
        return False  # Quotes hold a tab or a line end.
    rows = [cells for _, cells in plain if _mentions_image("\t".join(cells), "\t")]
    rows = rows or [cells for _, cells in plain]
    quoted: dict[int, list[str]] = {}
    has_bare_quotes = False
    for cells in rows:
        for column, cell in enumerate(cells):
            if match := _QUOTED.fullmatch(cell):
                quoted.setdefault(column, []).append(match[1])
            else:
                has_bare_quotes |= '"' in cell
    if any(is_image(value) for values in quoted.values() for value in values):
        return False
    # A writer quotes a whole column, or just the values that need it, and leaves no quote bare.
    partly = [value for values in quoted.values() if len(values) < len(rows) for value in values]
    return any(has_bare_quotes or (value and not re.search('[",;]', value)) for value in partly)


def _split(text: str, separator: str, **dialect: Any) -> Iterator[Cells]:
    lines = io.StringIO(text)
    if separator == WORDS:
        yield from _words(text)
        return
    if separator == BLANKS:
        # No quoting here: a path, and then the rest of the line as one value.
        for number, line in enumerate(lines, 1):
            if match := _PATH_THEN_REST.match(line.lstrip().removesuffix("\n")):
                yield number, [match[1], match[2] or ""]
        return
    reader = csv.reader(lines, delimiter=separator, **dialect)
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: {error}") from error


def _words(text: str) -> Iterator[Cells]:
    rows = enumerate((line.replace('"', " ").split() for line in io.StringIO(text)), 1)
    return ((number, words) for number, words in rows if words)


def _split_at_tabs(text: str) -> list[Cells]:
    rows = enumerate((line.split("\t") for line in text.split("\n")), 1)
    return [(number, cells) for number, cells in rows if any(cell.strip() for cell in cells)]


def _is_spaced(text: str, separator: str) -> bool:
    """Whether a space follows the separator on every row, and so is no part of the values."""
    if f"{separator} " not in text:
        return False
    lines = [line for line in text.split("\n") if separator in line]
    rows = [line for line in lines if _mentions_image(line, separator)] or lines
    following = {row.partition(separator)[2][:1] for row in rows}
    return " " in following and following <= {" ", '"', ""}


def _mentions_image(text: str, separator: str) -> bool:
    pieces = text.replace("\n", separator).split(separator)
    return any(is_image(piece.strip('" ')) for piece in pieces)
