"""What spreadsheets and data frames make of the values that pass through them."""

import re
from collections.abc import Sequence

_FAILURES = {
    *("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
    *("#ERROR!", "#NV", "#BEZUG!", "#WERT!", "#N/D", "#N/B", "#Н/Д", "<NA>"),  # noqa: RUF001
}
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_KEPT_DIGITS = re.compile(r'="(\d+)"', re.ASCII)
_WHOLE = re.compile(r"(-?\d{1,18})[.,]0+", re.ASCII)
_FRACTION = re.compile(r"-?\d+[.,]0*[1-9]\d*", re.ASCII)
_INTEGER = re.compile(r"\d{1,18}", re.ASCII)


def is_spreadsheet_error(cell: str) -> bool:
    """Whether a failed formula, or rounding as in `1.23E+11`, has replaced the value."""
    cell = cell.strip()
    return cell in _FAILURES or bool(_ROUNDED.fullmatch(cell))


def without_formula(cell: str) -> str:
    """`="007"` as `007`: exports write that formula so that a spreadsheet keeps the zeros."""
    return match[1] if (match := _KEPT_DIGITS.fullmatch(cell)) else cell


def whole_numbers(cells: Sequence[str]) -> list[str]:
    """`7.0` as `7`: one empty cell makes a data frame write a column of ids as floats."""
    distinct = set(cells)
    if any(map(_FRACTION.fullmatch, distinct)):  # Beside "1.1", "1.0" is a name.
        return list(cells)
    # "1,000" is a thousand.
    whole = {c: m[1] for c in distinct if (m := _WHOLE.fullmatch(c)) and not c.endswith(",000")}
    return [whole.get(cell, cell) for cell in cells]


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell.strip()))


def are_distinct_integers(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(map(is_integer, cells)) and len(set(cells)) == len(cells)


def are_row_numbers(cells: Sequence[str]) -> bool:
    """Whether they count the rows from 0 or 1, in any order."""
    if not are_distinct_integers(cells):
        return False
    numbers = [int(cell) for cell in cells]
    return min(numbers) <= 1 and max(numbers) - min(numbers) == len(numbers) - 1
