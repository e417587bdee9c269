"""The text that each image shows, from its name, from a file beside it or from a table."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand, list_files
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.paths import is_image, report_unlisted
from gluon_reid.formats.tables.cells import is_integer, is_lost
from gluon_reid.formats.tables.reading import MAX_TABLE_BYTES, Row, Table, plain_name, read_table

GROUND_TRUTH = ".gt.txt"
MAX_LABEL_BYTES = 1 << 20
# "label" may head classes or identities too.
SURE_TEXT_HEADINGS = {"text", "transcription", "transcript", "word", "words", "caption"}

_TEXT_HEADINGS = {*SURE_TEXT_HEADINGS, "label"}
_BOX_HEADINGS = {"xmin", "x1", "bbox"}
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*["\']).*[\]}]\s*', re.DOTALL)
_NUMBERS = re.compile(r"\s*-?[\d.]+([ ,\t\n]+-?[\d.]+){3,}\s*")
_SYNTH90K_NAME = re.compile(r"\d+_(.+)_(\d+)\.\w+")
_AS_TYPED = "pass text_column= if they are the texts"


class Label(NamedTuple):
    """An image's absolute path, its text, and where that text was written."""

    path: str
    text: str
    where: str


def labels_from_folder(root: Path, report: Report, encoding: str | None = None) -> list[Label]:
    """The images under `root`, labelled by a text file beside each, or else by their names."""
    names = list_photos(root, report)
    files = list_files(root, (".txt",), recursive=True, every_name=True)
    if beside := _files_beside(root, names, files, encoding):
        return _labels_from_files(root, names, beside, report, encoding)
    labels = [Label(f"{root}/{name}", name_key(_stem(name)), f"{root}/{name}") for name in names]
    if _are_serial([label.text for label in labels]):
        kind = "names taken as texts, though they look numbered (list the texts in a table)"
        report.repaired(kind, labels[0].where, len(labels))
    return labels


def _stem(name: str) -> str:
    stem = name.rpartition("/")[2]
    while is_image(stem):
        stem = stem.rpartition(".")[0]
    return stem


def _are_serial(texts: list[str]) -> bool:
    """Whether they run as `img_1`, `img_2` do, or each end in a count as in `door_17`."""
    if len(texts) < 3:
        return False
    numbers = []
    for text in texts:
        start = text.rstrip("0123456789")
        if not is_integer(text[len(start) :]):
            return False
        numbers.append((start, int(text[len(start) :])))
    starts, counts = ({*column} for column in zip(*numbers, strict=True))
    is_run = max(counts) - min(counts) < 1.25 * len(counts) and len(counts) >= 3
    return (len(starts) == 1 and is_run) or all(start.endswith("_") for start in starts)


def _keys(image: str) -> list[str]:
    """What an image's text file may be called, less its suffix. Ocropy has `1.bin.png`."""
    stem = image[: image.rfind("/") + 1] + _stem(image)
    return [image, stem, re.sub(r"\.(bin|nrm|raw)$", "", stem)]


def _files_beside(
    root: Path, images: list[str], files: list[str], encoding: str | None
) -> dict[str, str]:
    """The text files by their names less the suffix, if they are what labels `images`."""
    for suffix in (GROUND_TRUTH, ".txt"):
        found = {name_key(n[: -len(suffix)]): n for n in files if n.lower().endswith(suffix)}
        if found and suffix == GROUND_TRUTH:
            return found
    paired = [file for image in images if found and (file := _beside(image, found))]
    if 2 * len(paired) <= len(images):
        return {}
    # Beside images that are named by their text, a .txt file may hold each character's box.
    texts = [read_text(root / name, MAX_LABEL_BYTES, encoding) for name in paired[:20]]
    lines = sum(bool(text.strip()) and not _NUMBERS.fullmatch(text) for text in texts)
    return found if 2 * lines > len(texts) else {}


def _beside(image: str, files: dict[str, str]) -> str | None:
    return next((files[key] for key in _keys(name_key(image)) if key in files), None)


def _labels_from_files(
    root: Path, images: list[str], files: dict[str, str], report: Report, encoding: str | None
) -> list[Label]:
    labels, unused = [], set(files.values())
    for image in images:
        if (file := _beside(image, files)) is None:
            report.error(
                root / image,
                f"expected its text in a file beside it, like {min(files.values())}, found none; "
                "write one, or move the image away",
            )
            continue
        unused.discard(file)
        with report.attempt():
            text = read_text(root / file, MAX_LABEL_BYTES, encoding).strip()
            if not text:
                raise DataError(f"{root / file}: the text is empty; fill it in or remove the image")
            labels.append(Label(f"{root}/{image}", name_key(text), f"{root}/{file}"))
    for file in sorted(unused):
        report.repaired("text files without an image", root / file)
    return labels


def labels_from_table(
    root: Path,
    table: PathLike,
    text_column: str | int | None,
    report: Report,
    encoding: str | None = None,
) -> list[Label]:
    """The rows of `table`, in its order. A relative `table` is looked for under `root` first.

    A `text_column` that is given is taken at its word, whatever its cells look like.
    """
    path = root / table if (root / table).is_file() else expand(table)
    parsed = read_table(path, root, report, encoding)
    if not parsed.rows:
        return []
    if text_column is None:
        column = _guess_column(parsed)
        texts = _checked_texts(parsed, column, report, encoding)
    else:
        column = _find_column(parsed, text_column)
        texts = [row.cells[column] for row in parsed.rows]
    labels = []
    seen: dict[str, tuple[int, str]] = {}
    for row, text in zip(parsed.rows, map(name_key, texts), strict=True):
        if not text:
            report.error(parsed.where(row), "the text is empty; fill it in or delete the row")
            continue
        line, first = seen.setdefault(row.image, (row.line, text))
        if line == row.line:
            labels.append(Label(row.image, text, parsed.where(row)))
        elif text == first:
            report.repaired("repeated rows skipped", parsed.where(row))
        else:
            message = f"line {line} gives this image another text; delete one row"
            report.error(parsed.where(row), message)
    report_unlisted([row.image for row in parsed.rows], report)
    return labels


def _checked_texts(table: Table, column: int, report: Report, encoding: str | None) -> list[str]:
    """The column's texts, unless it shows that it holds something else."""
    cells = [row.cells[column] for row in table.rows]
    first = table.where(table.rows[0])
    if 2 * sum(cell == "[]" or bool(_JSON.fullmatch(cell)) for cell in cells) > len(cells):
        raise DataError(
            f"{first}: expected a text, found JSON ({cells[0][:30]!r}), as in labels for "
            f"text detection; crop each box and list its text, or {_AS_TYPED}"
        )
    if all(map(is_integer, cells)):
        return _from_lexicon(table, cells, report, encoding) or cells
    if table.named(_BOX_HEADINGS) or all(map(_NUMBERS.fullmatch, cells)):
        kind = f"rows read as texts, though they look like boxes or indices ({_AS_TYPED})"
        report.repaired(kind, first, len(cells))
    for row, cell in zip(table.rows, cells, strict=True):
        if is_lost(cell):
            kind = f"texts kept, though a spreadsheet seems to have replaced them ({_AS_TYPED})"
            report.repaired(kind, f"{table.where(row)}, {cell!r}")
        elif cell != cell.strip():
            kind = f"texts kept with the blanks at their ends ({_AS_TYPED})"
            report.repaired(kind, f"{table.where(row)}, {cell!r}")
    return cells


def _from_lexicon(
    table: Table, numbers: list[str], report: Report, encoding: str | None
) -> list[str]:
    """Synth90k lists each word's line in `lexicon.txt`. Only the image's name has its capitals."""
    spelled = [_spelled_in_name(row, n) for row, n in zip(table.rows, numbers, strict=True)]
    if all(spelled):
        report.note("texts read from file names, as in Synth90k", table.path, len(spelled))
        return spelled
    folder = table.path.parent
    file = next((n for n in list_files(folder, (".txt",)) if n.lower() == "lexicon.txt"), None)
    if file is None:
        return []
    words = read_text(folder / file, MAX_TABLE_BYTES, encoding).rstrip("\n").split("\n")
    if set(words).issuperset(numbers) or max(map(int, numbers)) >= len(words):
        return []
    kind = f"numbers read as lines of {file}, from 0 ({_AS_TYPED})"
    report.repaired(kind, table.where(table.rows[0]), len(numbers))
    return [word or words[int(n)] for word, n in zip(spelled, numbers, strict=True)]


def _spelled_in_name(row: Row, number: str) -> str:
    match = _SYNTH90K_NAME.fullmatch(os.path.basename(row.image))
    # In "12_scan_407.png" with the text 407, the number is the text and the rest is not.
    is_nested = match and all(part.isdecimal() for part in Path(row.image).parent.parts[-2:])
    return match[1] if match and is_nested and match[2] == number.strip() else ""


def _guess_column(table: Table) -> int:
    candidates = table.value_columns()
    named = [column for column in table.named(_TEXT_HEADINGS) if column in candidates]
    # An empty column of texts must not make the next one the text.
    named = named or table.named(SURE_TEXT_HEADINGS)
    if len(named or candidates) != 1:
        raise DataError(
            f"{table.path}: cannot tell which column holds the text (candidates: "
            f"{table.describe(named or candidates)}); pass text_column= with its name or index"
        )
    return (named or candidates)[0]


def _find_column(table: Table, wanted: str | int) -> int:
    others = [column for column in range(table.width) if column != table.path_column]
    if isinstance(wanted, str):
        exact = [column for column in others if table.header[column : column + 1] == [wanted]]
        matches = exact or table.named({plain_name(wanted)})
    else:
        matches = [column for column in others if column == wanted]
    if len(matches) != 1:
        raise DataError(
            f"{table.path}: text_column={wanted!r} names {len(matches)} of the columns beside the "
            f"paths, {table.describe(others)}; give the index of one"
        )
    return matches[0]
