"""Reads the text that each image shows: from a table, from a file beside it, or from its name."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import list_files
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.options import ColumnRoles, unmatched
from gluon_reid.formats.common.paths import is_image
from gluon_reid.formats.tables.cells import is_integer, is_lost
from gluon_reid.formats.tables.columns import LABEL_HEADINGS, TEXT_HEADINGS, Row, Table, check_roles
from gluon_reid.formats.tables.nearby import images_root, is_metadata, refuse_unlisted, tables_near
from gluon_reid.formats.tables.reading import MAX_TABLE_BYTES, read_table

GROUND_TRUTH = ".gt.txt"
MAX_LABEL_BYTES = 1 << 20

_BOX_HEADINGS = {"xmin", "x1", "bbox"}
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*["\']).*[\]}]\s*', re.DOTALL)
_NUMBERS = re.compile(r"\s*-?[\d.]+([ ,\t\n]+-?[\d.]+){3,}\s*")
_SYNTH90K_NAME = re.compile(r"\d+_(.+)_(\d+)\.\w+")
_NO_LABEL = re.compile(r"(?i)(readme|licen[cs]e|notes|classes|lexicon|alphabet|charset)\.txt")
_AS_NAMED = "or pass exact_names=True (--exact-names) if the names are the texts"


@dataclass(frozen=True)
class TextOptions:
    """How to read texts. `TextImages` describes each."""

    columns: ColumnRoles | None = None
    text_column: str | int | None = None
    encoding: str | None = None
    skip_unmatched: bool = False
    exact_names: bool = False


class Label(NamedTuple):
    """An image's absolute path, its text, and where that text was written."""

    path: str
    text: str
    where: str


def labels_from_folder(root: Path, options: TextOptions, report: Report) -> list[Label]:
    """The images under `root`, labelled by a text file beside each, by metadata or by name."""
    has_columns = options.columns or options.text_column is not None
    own = {}
    if not options.exact_names:
        files = list_files(root, ("",), recursive=True, every_name=True)
        own = {} if has_columns else files_beside(root, files, options.encoding)
        if not own and (tables := tables_near(root)):
            if not (all(map(is_metadata, tables)) or (has_columns and len(tables) == 1)):
                names = [os.path.relpath(table, root) for table in tables]
                raise DataError(
                    f"{root}: the texts may be in {shown(names, 5)}; pass table={names[0]!r} "
                    f"(--table), {_AS_NAMED}"
                )
            each = (labels_from_table(images_root(t, root), t, options, report) for t in tables)
            return [label for labels in each for label in labels]
    if has_columns:
        raise DataError(f"{root}: a column was named, which needs a table; pass table= too")
    images = list_photos(root, report, skip_unmatched=options.skip_unmatched)
    if own:
        return _labels_from_files(root, images, own, options, report)
    labels = [Label(f"{root}/{name}", name_key(_stem(name)), f"{root}/{name}") for name in images]
    if not options.exact_names and _are_numbered([label.text for label in labels]):
        raise DataError(
            f"{root}: names such as {labels[0].text!r} and {labels[1].text!r} look numbered, and "
            f"not like texts; list the texts in a table and pass table= (--table), {_AS_NAMED}"
        )
    return labels


def _stem(name: str) -> str:
    stem = name.rpartition("/")[2]
    while is_image(stem):
        stem = stem.rpartition(".")[0]
    return stem


def _are_numbered(texts: list[str]) -> bool:
    """Whether they count, or differ only in a number, or each end in one as `door_17` does."""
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
    is_series = len(starts) == 1 and (is_run or starts != {""})
    return is_series or all(start.endswith("_") for start in starts)


def _keys(image: str) -> list[str]:
    """What an image's text file may be called, less its suffix. Ocropy has `1.bin.png`."""
    stem = image[: image.rfind("/") + 1] + _stem(image)
    return [image, stem, re.sub(r"\.(bin|nrm|raw)$", "", stem)]


def files_beside(root: Path, files: list[str], encoding: str | None) -> dict[str, str]:
    """The text files among `files` by their names less the suffix, if they label the images."""
    for suffix in (GROUND_TRUTH, ".txt"):
        found = {name_key(n[: -len(suffix)]): n for n in files if n.lower().endswith(suffix)}
        if found and suffix == GROUND_TRUTH:
            return found
    paired = [file for name in files if found and is_image(name) and (file := beside(name, found))]
    # Beside images that are named by their text, a .txt file may hold each character's box.
    texts = (read_text(root / name, MAX_LABEL_BYTES, encoding) for name in paired[:20])
    return found if any(text.strip() and not _NUMBERS.fullmatch(text) for text in texts) else {}


def beside(image: str, files: dict[str, str]) -> str | None:
    """An image's own file among those that `files_beside` gives."""
    return next((files[key] for key in _keys(name_key(image)) if key in files), None)


def _labels_from_files(
    root: Path, images: list[str], files: dict[str, str], options: TextOptions, report: Report
) -> list[Label]:
    labels, unused, skip = [], set(files.values()), options.skip_unmatched
    example = min(unused)
    for image in images:
        if (file := beside(image, files)) is None:
            problem = f"expected its text in a file beside it, like {example}; write one"
            unmatched(report, skip, root / image, problem, "images without a text, left out")
            continue
        unused.discard(file)
        with report.attempt():
            text = read_text(root / file, MAX_LABEL_BYTES, options.encoding).strip()
            if not text:
                raise DataError(f"{root / file}: the text is empty; fill it in or remove the image")
            labels.append(Label(f"{root}/{image}", name_key(text), f"{root}/{file}"))
    for file in sorted(unused):
        if not _NO_LABEL.fullmatch(os.path.basename(file)):
            problem = "expected an image of this name beside it, found none; restore the image"
            unmatched(report, skip, root / file, problem, "text files without an image")
    return labels


def labels_from_table(root: Path, path: Path, options: TextOptions, report: Report) -> list[Label]:
    """The rows of the table at `path`, in its order. Their images are under `root`."""
    columns = dict(check_roles(options.columns, ("path", "text"), path))
    if options.text_column is not None:
        columns["text"] = options.text_column
    skip = options.skip_unmatched
    table = read_table(path, root, report, options.encoding, columns=columns, skip_unmatched=skip)
    if not table.rows:
        return []
    refuse_unlisted(table, report, skip)
    column = table.require("text", TEXT_HEADINGS, LABEL_HEADINGS)
    if options.text_column is None:
        texts = _checked_texts(table, column, options.encoding)
    else:
        texts = [row.cells[column] for row in table.rows]
    labelled = table.labelled(texts, "text", report)
    return [Label(row.image, text, table.where(row)) for row, text in labelled]


def _checked_texts(table: Table, column: int, encoding: str | None) -> list[str]:
    """The column's texts. An error if it shows that it holds something else."""
    # No picture shows a blank at the end of its text, or that a space is a no-break one.
    cells = [cell.replace("\N{NO-BREAK SPACE}", " ") for cell in table.column(column)]

    def refusal(row: int, found: str, remedy: str) -> DataError:
        return DataError(
            f"{table.where(table.rows[row])}: expected a text, found {found} "
            f"({cells[row][:30]!r}); {remedy}, or pass text_column={column} (--text-column "
            f"{column}) to read the column as it is typed"
        )

    if all(cell == "[]" or _JSON.fullmatch(cell) for cell in cells):
        raise refusal(0, "JSON, as in labels for text detection", "crop each box and list its text")
    if table.named(_BOX_HEADINGS) or all(map(_NUMBERS.fullmatch, cells)):
        raise refusal(0, "rows of boxes or indices", "list one text for each cropped image")
    for row, cell in enumerate(cells):
        if is_lost(cell):
            raise refusal(row, "what a spreadsheet leaves of a lost value", "type the text again")
    if all(map(is_integer, cells)):
        words = _lexicon(table.path.parent, encoding)
        if all(spelled := synth90k_words(table.rows, cells, bool(words))):
            return spelled
        if words and not set(words).issuperset(cells) and max(map(int, cells)) <= len(words):
            raise refusal(0, "a number that may be a line of lexicon.txt", "list the words instead")
    return cells


def _lexicon(folder: Path, encoding: str | None) -> list[str]:
    files = [name for name in list_files(folder, (".txt",)) if name.lower() == "lexicon.txt"]
    return read_text(folder / files[0], MAX_TABLE_BYTES, encoding).splitlines() if files else []


def synth90k_words(rows: list[Row], numbers: Iterable[str], has_lexicon: bool = False) -> list[str]:
    """The word in each name such as `1/2/3_Door_407.jpg` that is listed with 407, or else ""."""
    words = []
    for row, number in zip(rows, numbers, strict=True):
        match = _SYNTH90K_NAME.fullmatch(os.path.basename(row.image))
        # In a lone "12_scan_407.png" with the text 407, the number is the text and the rest is not.
        is_marked = match and (has_lexicon or all(map(str.isdecimal, Path(row.image).parts[-3:-1])))
        words.append(match[1] if match and is_marked and match[2] == number else "")
    return words
