"""A table of path and identity, and optionally camera, split, frame and box."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.core.text import name_key
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.paths import report_unlisted
from gluon_reid.formats.common.splits import SPLIT_NAMES
from gluon_reid.formats.reid.manifest_boxes import TRACK_HEADINGS, split_in_time, with_crops
from gluon_reid.formats.reid.records import JUNK, Layout, Record, Request
from gluon_reid.formats.tables.box_columns import find_box_columns
from gluon_reid.formats.tables.cells import (
    are_distinct_integers,
    is_integer,
    is_lost,
    whole_numbers,
)
from gluon_reid.formats.tables.reading import TABLE_SUFFIXES, Row, Table, find_tables, read_table
from gluon_reid.images.video import VIDEO_SUFFIXES

_MANIFEST_NAMES = {"manifest" + suffix for suffix in TABLE_SUFFIXES}
_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
# From the most telling headings to the least: "id" beside "person" is a row number.
_IDENTITY = (
    {"identity", "identityid"},
    {"pid", "personid", "vehicleid", "individualid", "subjectid"},
    {"person", "vehicle", "individual", "subject"},
    {"id", "name", "label", "class"},
)
_CAMERA = ({"camera"}, {"cam", "camid", "cameraid", "cameraname", "cameranumber"})
_SPLIT = ({"split"}, {"set", "subset", "partition"})
_NO_CAMERA = {"", "-1", "nan", "n/a", "#n/a", "none", "null", "na", "<na>"}
# Among names, "NA" and "Nan" are people.
_NO_IDENTITY = re.compile(r"nan|NaN|None|(?i:n/a|null|unknown)|[?-]+")
_MANY_CAMERAS = 20
_SPELLED_CAMERA = re.compile(r"cam(era)?[ _-]?\d+", re.IGNORECASE)
_NUMBERED_CAMERA = re.compile(r"(?:c|cam|camera)?[ _-]?0*(\d{1,9})(?:[.,]0+)?", re.ASCII)


def _manifests(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root] if root.suffix.lower() in TABLE_SUFFIXES and root.is_file() else []
    named = [path for path in root.glob("*") if path.name.lower() in _MANIFEST_NAMES]
    return sorted(named) or [path for path in find_tables(root) if path.suffix.lower() != ".txt"]


def is_surely_manifest(root: Path, encoding: str | None = None) -> bool:
    """Whether name or headings tell the table at `root` from one of texts or of classes."""
    for path in _manifests(root):
        if path.name.lower() in _MANIFEST_NAMES:
            return True
        try:
            table = read_table(path, path.parent, Report(collect=True), encoding, 1000, _SUFFIXES)
            if table.named({"id", *TRACK_HEADINGS}) and find_box_columns(table.header, path):
                return True
        except DataError:
            continue
        if any(table.named(names) for names in (*_IDENTITY[:-1], *_CAMERA)) or (
            table.rows and table.named({"id", "name"}) == table.value_columns()
        ):
            return True
    return False


def _parse(root: Path, request: Request) -> Iterator[Record]:
    path, *others = _manifests(root)
    if others:
        raise DataError(
            f"{root}: both {path.name} and {others[0].name} list images; give the path of the "
            "manifest itself, or call it manifest.csv"
        )
    table = read_table(path, path.parent, request.report, request.options.encoding, None, _SUFFIXES)
    report_unlisted([row.image for row in table.rows], request.report)
    table, moments = with_crops(table, request, any(map(table.named, _IDENTITY[:-1])))
    photos = without_repeats(table, _photos(table, request) if table.rows else (), request.report)
    yield from split_in_time(photos, moments, request) if moments else photos


def without_repeats(
    table: Table, rows: Iterable[tuple[Row, Record]], report: Report
) -> Iterator[Record]:
    """Each image once, unless it is both a query and in the gallery."""
    seen: dict[str, list[tuple[int, Record]]] = {}
    for row, photo in rows:
        earlier = seen.setdefault(photo.path, [])
        if any(photo == other for _, other in earlier):
            report.repaired("repeated rows skipped", table.where(row))
        elif all(_is_query_in_gallery(other, photo) for _, other in earlier):
            earlier.append((row.line, photo))
            yield photo
        else:
            message = f"line {earlier[0][0]} gives this image other values; delete one row"
            report.error(table.where(row), message)


def _photos(table: Table, request: Request) -> Iterator[tuple[Row, Record]]:
    identities, cameras, splits = (
        [_cell(row, column) for row in table.rows] for column in _columns(table, request.report)
    )
    identities = [JUNK if each == "\N{MINUS SIGN}1" else each for each in whole_numbers(identities)]
    cameras = whole_numbers(cameras)
    missing = _missing_identities(identities, table, request.report)
    numbers = _camera_numbers(cameras)
    if request.options.ignore_cameras and not numbers.keys() >= set(cameras):
        numbers = {}
    has_splits = any(splits)
    for row, identity, camera, split in zip(table.rows, identities, cameras, splits, strict=True):
        if not identity:
            problem = "the identity is empty; fill it in, or write -1 to leave the image out"
        elif identity in missing:
            problem = (
                f"expected an identity, found {identity!r}, which stands for a lost or missing "
                "value; fill it in, or write -1 to leave the image out"
            )
        elif numbers and camera not in numbers:
            problem = (
                f"expected a camera like the other rows' ({min(numbers)!r}), found {camera!r}; "
                "correct it, or pass ignore_cameras=True"
            )
        elif has_splits and split.lower() not in SPLIT_NAMES:
            problem = (
                f"expected the split train, val, query, gallery or test, found {split!r}; "
                "correct it"
            )
        else:
            split = SPLIT_NAMES.get(split.lower(), "")
            yield row, Record(row.image, identity, numbers.get(camera, NO_CAMERA), split)
            continue
        request.report.error(table.where(row), problem)


def _missing_identities(identities: list[str], table: Table, report: Report) -> set[str]:
    """The values that name nobody. They would make one person of all the unlabelled images."""
    distinct = set(identities) - {"", JUNK}
    missing = set(filter(is_lost, distinct))
    marks = set(filter(_NO_IDENTITY.fullmatch, distinct))
    named = distinct - missing - marks - {"NA"}
    if named and all(map(is_integer, named)):
        return distinct - named
    if 2 * sum(map(is_integer, identities)) > len(identities):
        marks = {name for name in distinct - missing if not is_integer(name)}
    for row, identity in zip(table.rows, identities, strict=True):
        if identity in marks:
            kind = "rows kept whose identity may be a slip, or mean none (-1 leaves a row out)"
            report.repaired(kind, f"{table.where(row)}, {identity!r}")
    return missing


def _is_query_in_gallery(first: Record, second: Record) -> bool:
    splits = {first.split, second.split}
    return first[:3] == second[:3] and splits in ({"query", "gallery"}, {"query", "test"})


def _cell(row: Row, column: int | None) -> str:
    return "" if column is None else name_key(row.cells[column].strip())


def _columns(table: Table, report: Report) -> tuple[int, int | None, int | None]:
    """The columns of identity, camera and split: by heading, or else in that order."""
    values = _without_row_ids(table, table.value_columns())
    identity, camera, split = (_named(table, values, n) for n in (_IDENTITY, _CAMERA, _SPLIT))
    if identity is None:  # An empty column of identities must not make the next one the identity.
        identity = _named(table, list(range(table.width)), _IDENTITY[:-1])
    if split is None:
        candidates = [column for column in values if column not in (identity, camera)]
        split = next((column for column in candidates if _holds_splits(table, column)), None)
    rest = [column for column in values if column not in (identity, camera, split)]
    if identity is None and 1 <= len(rest) <= (1 if table.header else 2):
        identity = rest.pop(0)
        camera = rest.pop() if rest else camera
        if not table.header and camera is not None:
            identity, camera = _ordered(table, identity, camera, report)
    if identity is None:
        raise DataError(
            f"{table.path}: cannot tell which column is the identity (candidates: "
            f"{table.describe(rest)}); head the columns path, identity, camera and split"
        )
    if rest and camera is None:
        where = f"{table.path}, column {table.describe(rest)}"
        report.repaired("unused columns (head one 'camera' if it holds cameras)", where, len(rest))
    is_stated = any(identity in table.named(names) for names in _IDENTITY[:-1])
    if not is_stated and len(table.rows) > 3 and are_distinct_integers(table.column(identity)):
        report.repaired(
            "columns read as the identity, though none repeats (head the right one 'identity')",
            f"{table.path}, column {table.describe([identity])}",
        )
    return identity, camera, split


def _without_row_ids(table: Table, values: list[int]) -> list[int]:
    """An "id" that never repeats numbers the rows, if a column that does repeat can be people."""
    ids = [c for c in table.named({"id"}) if are_distinct_integers(table.column(c))]
    taken = {*ids, *(c for names in (*_CAMERA, *_SPLIT) for c in table.named(names))}
    others = [c for c in values if c not in taken and not _holds_splits(table, c)]
    if ids and any(len(set(table.column(column))) < len(table.rows) for column in others):
        return [column for column in values if column not in ids]
    return values


def _ordered(table: Table, first: int, second: int, report: Report) -> tuple[int, int]:
    """The identity and the camera among two columns without headings."""
    firsts, seconds = (set(table.column(column)) for column in (first, second))
    if all(map(_SPELLED_CAMERA.fullmatch, firsts)) and not any(map(_SPELLED_CAMERA.match, seconds)):
        return second, first
    if len(seconds) > max(len(firsts), _MANY_CAMERAS):
        report.repaired(
            "columns read as cameras, though they outnumber the identities (head the columns "
            "path, identity and camera)",
            f"{table.path}, column {table.describe([second])}",
        )
    return first, second


def _named(table: Table, among: list[int], headings: tuple[set[str], ...]) -> int | None:
    for names in headings:
        columns = [column for column in table.named(names) if column in among]
        if len(columns) > 1:
            raise DataError(
                f"{table.path}: columns {table.describe(columns)} could mean the same; head just "
                f"the right one {min(headings[0])!r}"
            )
        if columns:
            return columns[0]
    return None


def _holds_splits(table: Table, column: int) -> bool:
    known = sum(_cell(row, column).lower() in SPLIT_NAMES for row in table.rows)
    return known * 2 > len(table.rows)


def _camera_numbers(cells: list[str]) -> dict[str, int]:
    """Cameras keep their numbers ("2", "c002"). Names ("door") are numbered from 1, in order."""
    plain = {
        cell: name
        for cell in set(cells)
        if not is_lost(cell)
        and (name := unicodedata.normalize("NFKC", cell).casefold().rstrip(".")) not in _NO_CAMERA
    }
    matches = {cell: _NUMBERED_CAMERA.fullmatch(name) for cell, name in plain.items()}
    numbers = {cell: int(match[1]) for cell, match in matches.items() if match}
    # A stray word among numbers is a slip, and must not become one more camera.
    if sum(cell in numbers for cell in cells) * 2 > len(cells):
        return numbers
    ranks = {name: rank for rank, name in enumerate(sorted(set(plain.values())), 1)}
    return {cell: ranks[name] for cell, name in plain.items()}


MANIFEST = Layout("manifest", lambda root: bool(_manifests(root)), _parse)
