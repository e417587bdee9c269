"""Reads tables with one row per image, as people type them and spreadsheets save them.

The files on disk settle what would otherwise be a guess: the separator and the path column are
the ones under which the cells name the most images.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, expand, is_litter, open_file
from gluon_reid.core.text import decode_text, read_text
from gluon_reid.formats.common.image_listing import has_image_header
from gluon_reid.formats.common.options import ColumnRoles, unmatched
from gluon_reid.formats.common.paths import MAX_PATH, PathResolver, base_name, is_image, path_parts
from gluon_reid.formats.common.splits import SPLIT_NAMES
from gluon_reid.formats.tables.cells import is_integer, is_spreadsheet_error, without_formula
from gluon_reid.formats.tables.columns import Row, Table, given_columns, plain_name
from gluon_reid.formats.tables.splitting import (
    BLANKS,
    MAX_COLUMNS,
    SAMPLE_LINES,
    WORDS,
    Cells,
    require_narrow,
    sample_rows,
    split_json_lines,
    split_rows,
)

MAX_TABLE_BYTES = 256 << 20
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
# CUB-200 and NABirds number their images in one file, and flag those for training in another.
CUB_IMAGES, CUB_SPLITS = "images.txt", "train_test_split.txt"

PATH_HEADING = re.compile(r"(image|img|file|photo|picture|path|name|id)+")
_ABOUT_FILES = re.compile(  # These name images, and label none.
    r"(?i)readme.*|licen[cs]es?|copying|notice|credits|attributions?|(md5|sha\d+|check)_?(sums?)?"
)
_REMARK = re.compile(r"\s*(#|totals?:?\s*$)", re.IGNORECASE)


def find_tables(folder: PathLike) -> list[Path]:
    """The tables in `folder` that have the path of an image beside other cells."""
    return [
        path
        for path in sorted(expand(folder).glob("*"))
        if path.suffix.lower() in TABLE_SUFFIXES
        and not (is_litter(path.name) or _ABOUT_FILES.fullmatch(path.stem))
        and "submission" not in path.name.lower()  # Kaggle's example, with made-up labels
        and not (path.name == CUB_IMAGES and path.with_name(CUB_SPLITS).is_file())
        and _lists_images(path)
    ]


def _lists_images(path: Path) -> bool:
    # Suffixes and separators are ASCII, so a table is found even if it cannot be decoded, and its
    # reader says why. Without its NULs, UTF-16 looks like any other encoding.
    try:
        with open_file(path) as (file, _):
            glance = decode_text(file.read(1 << 20).replace(b"\0", b""), path, "latin-1")
    except DataError:
        return False
    if path.suffix.lower() == ".jsonl":
        return any(map(is_image, glance.split('"')))
    samples = sample_rows(glance)
    if _layout(samples, _named_image):
        return True
    # Kaggle's tables leave the suffix out, under a heading such as "id" or "image_code".
    resolver = PathResolver(path.parent)
    for rows in samples.values() if path.suffix.lower() != ".txt" else ():
        header, *body = [cells for _, cells in rows if _filled(cells) > 1] or [[]]
        for column, heading in enumerate(header if body else ()):
            names = ("".join(cells[column : column + 1]) for cells in body)
            if PATH_HEADING.match(plain_name(heading)) and all(map(resolver.similar, names)):
                return True
    return False


def read_table(
    path: Path,
    root: Path,
    report: Report,
    encoding: str | None = None,
    limit: int | None = None,
    suffixes: tuple[str, ...] = IMAGE_SUFFIXES,
    *,
    columns: ColumnRoles | None = None,
    skip_unmatched: bool = False,
    split_blanks: bool = False,
) -> Table:
    """Read a CSV, TSV, text or JSON Lines file that has a column of paths.

    Args:
        path: The table.
        root: The folder that holds its images.
        report: Takes the errors of single rows.
        encoding: The table's, if it is not Unicode.
        limit: Read only so many rows.
        suffixes: Those of the files that rows may name.
        columns: The user's `columns=`, which becomes `Table.given`.
        skip_unmatched: Leave out the rows that name no file.
        split_blanks: Read `a.jpg 7 2` as three cells, and not as a path and the text "7 2".
    """
    text = read_text(path, MAX_TABLE_BYTES, encoding)
    resolver = PathResolver(root, path.parent, suffixes)
    objects = split_json_lines(text, path) if path.suffix.lower() == ".jsonl" else []
    samples = {"": objects[:SAMPLE_LINES]} if objects else sample_rows(text)
    tests = (resolver.exact, lambda cell: "".join(resolver.similar(cell)[:1]), resolver.any_file)
    layout = next(filter(None, (_layout(samples, test) for test in (*tests, _named_image))), None)
    if layout is None:
        raise DataError(
            f"{path}: expected a column that names images under {root} and a column of values, "
            f"but the first {SAMPLE_LINES} lines have no such row; check the folder, and separate "
            "the columns by commas, semicolons or tabs"
        )
    separator, candidates = layout
    if objects:
        header, body = objects[0][1], objects[1:limit]
    else:
        rows = split_rows(text, separator, path)[:limit]
        if '="' in text:
            rows = [(line, list(map(without_formula, cells))) for line, cells in rows]
        header, body = _header_and_body(path, rows, candidates[0], resolver, report)
    if split_blanks and separator == BLANKS:
        header, body = _split_at_blanks(header, body, is_asked=len(columns or ()) > 1)

    lengths = Counter(len(cells) for _, cells in body)
    usual = max(sorted(lengths), key=lengths.__getitem__, default=0)
    require_narrow(path, width := max(len(header) or usual, candidates[-1] + 1, 2))
    header = _padded(header, width) if header else []
    given = given_columns(columns or {}, header, width, path)
    column = _path_column(Table(path, header, [], -1, width, given), candidates)
    table = Table(path, header, [], column, width, given)
    for line, cells in body:
        where, padded = f"{path}, line {line}", _padded(cells, width)
        if _names_litter(padded[column]):
            report.note("rows that name an operating system's litter", where)
        elif _filled(cells[width:]):
            report.error(
                where,
                f"expected {width} cells, found {len(cells)}; put double quotes around a value "
                f"that holds {separator!r}",
            )
        elif image := locate_image(padded[column], resolver, where, report, skip_unmatched):
            table.rows.append(Row(line, image, padded))
    return table


def _named_image(cell: str) -> str | None:
    return cell if is_image(cell) else None


def _layout(
    samples: dict[str, list[Cells]], image_of: Callable[[str], str | None]
) -> tuple[str, list[int]] | None:
    """The separator under which a column names the most images, and each column that does."""
    images: dict[tuple[str, int], list[str]] = defaultdict(list)
    for separator, rows in samples.items():
        for _, cells in rows:
            if _filled(cells) > 1:
                for column, cell in enumerate(cells[:MAX_COLUMNS]):
                    if image := image_of(cell):
                        images[separator, column].append(image)
    # Blanks split almost any line, so they count only where no real separator fits.
    votes = {
        key: (key[0] not in (BLANKS, WORDS), len(set(found)), len(found))
        for key, found in images.items()
    }
    if not votes:
        return None
    best = max(votes, key=votes.__getitem__)
    tied = [key for key in votes if key[0] == best[0] and votes[key] == votes[best]]
    return best[0], sorted(key[1] for key in tied if key == best or images[key] != images[best])


def _path_column(table: Table, candidates: list[int]) -> int:
    """The column of paths. Among several that name images, such as masks, the headings decide."""
    if "path" in table.given:
        return table.given["path"]
    candidates = [column for column in candidates if column not in table.given.values()]
    headed = [
        n
        for n in candidates
        if table.header and PATH_HEADING.fullmatch(plain_name(table.header[n]))
    ]
    if len(headed or candidates) != 1:
        raise table.unclear("path", candidates)
    return (headed or candidates)[0]


def _header_and_body(
    path: Path, rows: list[Cells], column: int, resolver: PathResolver, report: Report
) -> tuple[list[str], list[Cells]]:
    start = next((n for n, row in enumerate(rows) if _is_data(row[1], column, resolver)), len(rows))
    # A header has a heading over the paths and over something else.
    above = {n: cells for n, (_, cells) in enumerate(rows[:start]) if _filled(cells) > 1}
    above = {n: cells for n, cells in above.items() if _filled(cells[column : column + 1])}
    headed = [n for n, cells in above.items() if PATH_HEADING.fullmatch(plain_name(cells[column]))]
    top = max(headed or above, default=start)
    header = above.get(top, [])
    start = min((n for n in above if n > top), default=start)  # rows whose image is missing
    if titles := start - bool(header):
        report.note("title rows", path, titles)
    body = [row for row in rows[start:] if not _is_remark(row[1], header, column, resolver)]
    if remarks := len(rows) - start - len(body):
        report.note("comments, totals and repeated headers", path, remarks)
    return header, body


def _is_data(cells: list[str], column: int, resolver: PathResolver) -> bool:
    """Whether a row is meant as data: a first row with a wrong path must not pass for a title."""
    cell = cells[column].strip() if column < len(cells) else ""
    if PATH_HEADING.fullmatch(plain_name(cell)) and not is_image(cell):
        return False
    if is_spreadsheet_error(cell):
        return True
    if _filled(cells) < 2 or cell.startswith("#"):
        return resolver.exact(cell) is not None or (is_image(cell) and " " not in cell)
    looks_like_path = re.fullmatch(r"\S+\.\w{3,4}|[\w/\\-]*\d[\w/\\-]*", cell[:MAX_PATH])
    return is_image(cell) or bool(resolver.similar(cell)) or bool(looks_like_path)


def _is_remark(cells: list[str], header: list[str], column: int, resolver: PathResolver) -> bool:
    if cells == header:
        return True
    if not _REMARK.match(cells[0]) or is_spreadsheet_error(cells[0]) or any(map(is_image, cells)):
        return False
    # "Total" and "#1" are texts too, where they stand before a name without its suffix.
    return not (0 < column < len(cells) and resolver.similar(cells[column]))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _split_at_blanks(
    header: list[str], body: list[Cells], is_asked: bool
) -> tuple[list[str], list[Cells]]:
    """Part the rest of each line at its blanks, unless it is a name such as "Ana Lima"."""
    rows = [(line, [path, *rest.split()]) for line, (path, rest) in body]
    marks = (
        len(cells) > 2 and (any(map(is_integer, cells[1:])) or cells[-1] in SPLIT_NAMES)
        for _, cells in rows
    )
    if is_asked or 2 * sum(marks) > len(rows):
        return " ".join(header).split(), rows
    return header, body


def _padded(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def _names_litter(cell: str) -> bool:
    """Whether `cell` names a file such as Thumbs.db, as a table made from a listing may."""
    *folders, name = path_parts(cell.strip()) or [""]
    # A hidden image that someone listed is meant; macOS's "._" companions are not images.
    is_meant = is_image(name) and not name.startswith("._")
    return "__MACOSX" in folders or (is_litter(name) and not is_meant)


def locate_image(
    cell: str, resolver: PathResolver, where: str, report: Report, skip: bool
) -> str | None:
    """The one image that a cell names, or None once that is reported. `skip` is skip_unmatched."""
    if image := resolver.exact(cell):
        return image
    # "#N/A" is not a.jpg in a folder "#N".
    found = [] if is_spreadsheet_error(cell) else resolver.similar(cell)
    if len(found) == 1:
        report.note("images found by the end of their path", where)
        return found[0]
    if found:
        report.error(
            where,
            f"{cell!r} could be {found[0]} or {found[1]}; write its path from {resolver.root}",
        )
        return None
    if not (file := resolver.any_file(cell)):
        moved = resolver.similar(base_name(cell)) if re.match(r"[/\\]|\w+:", cell) else []
        hint = f" (or, if it means {moved[0]}, move the table there)" if len(moved) == 1 else ""
        problem = (
            f"expected the path of an image under {resolver.root}, found {cell!r}, which names "
            f"none; correct the path{hint} or delete the row"
        )
    elif has_image_header(file):
        return file
    else:
        problem = f"{cell!r} is no image that can be read; convert it to JPEG or PNG"
    unmatched(report, skip, where, problem, "rows without an image, left out")
    return None
