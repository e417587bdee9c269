"""Labels of images, as classes or as texts: read from a table, checked, and numbered.

Text sets, classification sets and shards all share these rules.
"""

import os
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import PathLike, list_files, list_images
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.options import ColumnRoles, unmatched
from gluon_reid.formats.common.splits import split_in, standard_split
from gluon_reid.formats.format import Evidence, Source
from gluon_reid.formats.tables.cells import is_integer, is_spreadsheet_error, whole_numbers
from gluon_reid.formats.tables.columns import (
    CLASS_HEADINGS,
    LABEL_HEADINGS,
    SPLIT_HEADINGS,
    SUBJECT_HEADINGS,
    TEXT_HEADINGS,
    Table,
    check_roles,
    plain_name,
)
from gluon_reid.formats.tables.nearby import is_metadata, peek_table, tables_by_split, tables_of
from gluon_reid.formats.tables.reading import MAX_TABLE_BYTES, read_table

LabelKind = Literal["classes", "text", "none"]

HEADINGS: dict[LabelKind, set[str]] = {"classes": CLASS_HEADINGS, "text": TEXT_HEADINGS}
TINY_IMAGENET_TABLE = "val_annotations.txt"  # no header: a name, a class and a box
ROW_OF_NUMBERS = re.compile(r"\s*-?[\d.]+([ ,\t\n]+-?[\d.]+){3,}\s*")

_ANY_LABEL = LABEL_HEADINGS.union(*HEADINGS.values())
_BOX_HEADINGS = {"xmin", "x1", "bbox"}
_JSON = re.compile(r'\[\]|(\[\s*[\[{"]|\{\s*["\']).*[\]}]|\[\d+(, \d+)+\]', re.DOTALL)
_SYNTH90K_NAME = re.compile(r"\d+_(.+)_(\d+)\.\w+")


@dataclass(frozen=True)
class LabelOptions:
    """How to read labels. `TextImages`, `ClassFolders` and `open_shards` describe each."""

    columns: ColumnRoles | None = None
    encoding: str | None = None
    skip_unmatched: bool = False
    exact_names: bool = False
    table: PathLike | None = None
    classes: Sequence[str] | None = None
    alphabet: Iterable[str] | None = None
    text_column: str | int | None = None
    image_column: str | int | None = None
    label_column: str | int | None = None
    label_kind: LabelKind | None = None


class Label(NamedTuple):
    """An image's absolute path, its class or text, where that was written, and any split."""

    path: str
    value: str
    where: str
    split: str = ""


def table_evidence(source: Source, kind: LabelKind) -> Evidence:
    """What the options, and the headings of the tables near a path, say for a kind of label."""
    if ("text" if kind == "text" else "label") in (source.options.get("columns") or ()):
        return Evidence.MARKED
    if not (tables := tables_of(source)):
        return Evidence.NONE
    table = peek_table(tables[0], source.path, source.encoding)
    if kind == "text":
        is_known = table and any(_synth90k_words(table, table.width - 1))
    else:
        is_known = any(each.name == TINY_IMAGENET_TABLE for each in tables)
    headed = [each for each, names in HEADINGS.items() if table and table.named(names)]
    is_plain = table and headed == [kind] and not table.named(SUBJECT_HEADINGS)
    return Evidence.MARKED if is_known or is_plain else Evidence.FITS


def with_labels(
    tables: list[Path], root: Path, options: LabelOptions, usual: set[str] = _ANY_LABEL
) -> list[Path]:
    """The tables, less a `test.csv` that is the training table without its column of labels."""
    splits = {split_in(name): table for name, table in tables_by_split(tables, root).items()}
    if "train" not in splits or "test" not in splits:
        return tables
    train, test = (peek_table(splits[name], root, options.encoding) for name in ("train", "test"))
    if not (train and test and test.header and set(test.header) < set(train.header)):
        return tables
    by_position = dict[object, str](enumerate(train.header))
    given = {
        plain_name(str(by_position.get(heading, heading)))
        for role, heading in (options.columns or {}).items()
        if role in ("label", "text", "identity")
    }
    headings = given or usual
    is_withheld = train.named(headings) and not test.named(headings)
    return [table for table in tables if not (is_withheld and table == splits["test"])]


def read_labels(
    path: Path, root: Path, kind: LabelKind, options: LabelOptions, report: Report
) -> list[Label]:
    """The classes or texts in the table at `path`, in its order. The images are under `root`."""
    roles = ("path", "text" if kind == "text" else "label", "split")
    columns = dict(check_roles(options.columns, roles, path))
    if options.text_column is not None:
        columns["text"] = options.text_column
    if kind == "classes" and path.name == TINY_IMAGENET_TABLE:
        columns.setdefault("label", 1)
    table = read_table(
        path,
        root,
        report,
        options.encoding,
        columns=columns,
        skip_unmatched=options.skip_unmatched,
        split_blanks=kind == "classes",
    )
    if not table.rows:
        return []
    _refuse_unlisted(table, report, options.skip_unmatched)
    for column in table.named(SPLIT_HEADINGS):
        if any(map(split_in, set(table.column(column)))):  # A "set" may be one of playing cards.
            table.given.setdefault("split", column)
    rest, labelling = table.value_columns(), table.named(_ANY_LABEL)
    for column in filter(table.holds_splits, rest if len(rest) > 1 else ()):
        if column not in (*labelling, *table.given.values()) and len(set(table.column(column))) > 1:
            table.given.setdefault("split", column)
    split_column = table.given.get("split")
    values = _texts(table, options) if kind == "text" else _classes(table)
    what, labels = "text" if kind == "text" else "class", dict[str, Label]()
    for row, value in zip(table.rows, map(name_key, values), strict=True):
        typed = "" if split_column is None else row.cells[split_column]
        split = standard_split(unicodedata.normalize("NFKC", typed).strip().rstrip("."))
        label = Label(row.image, value, table.where(row), split)
        if not value or (split_column is not None and not split):
            empty = "split" if value else what
            report.error(label.where, f"the {empty} is empty; fill it in or delete the row")
        elif (first := labels.setdefault(row.image, label)) is label:
            continue
        elif (first.value, first.split) == (value, split):
            report.repaired("repeated rows skipped", label.where)
        else:
            line, other = first.where.rpartition(", ")[2], what if first.value != value else "split"
            report.error(label.where, f"{line} gives this image another {other}; delete one row")
    return list(labels.values())


def _refuse_unlisted(table: Table, report: Report, skip_unmatched: bool) -> None:
    """Refuse images that Hugging Face's metadata lacks, as it labels its whole folder."""
    if is_metadata(table.path):
        # As paths, which on Windows compare without case.
        folder, listed = table.path.parent, {Path(os.path.normpath(r.image)) for r in table.rows}
        names = list_images(folder, True, every_name=True)
        if lacking := [n for n in names if Path(os.path.normpath(folder / n)) not in listed]:
            problem = f"has no row in {table.path.name} ({len(lacking):,} in all); add one"
            kind = "images without a row, left out"
            unmatched(report, skip_unmatched, folder / lacking[0], problem, kind, len(lacking))


def _classes(table: Table) -> list[str]:
    has_label = table.find("label", LABEL_HEADINGS, HEADINGS["classes"]) is not None
    if not has_label and (hot := _one_hot(table)):
        return hot
    column = table.require("label", LABEL_HEADINGS, HEADINGS["classes"])
    accept = f", or pass columns={{'label': {column}}} (--columns label={column}) for classes alone"
    _refuse_other_values(table, column, accept, is_named="label" in table.given)
    return whole_numbers(["" if cell == "NaN" else cell for cell in table.column(column)])


def _one_hot(table: Table) -> list[str]:
    """Each row's class, if the headings are classes and each row has a 1 under just one."""
    columns = [column for column in table.value_columns() if column not in table.given.values()]
    if not table.header or len(columns) < 2:
        return []
    rows = list(zip(*(whole_numbers(table.column(column)) for column in columns), strict=True))
    is_hot = all(row.count("1") == 1 == len(row) - row.count("0") for row in rows)
    return [table.header[columns[row.index("1")]].strip() for row in rows] if is_hot else []


def _texts(table: Table, options: LabelOptions) -> list[str]:
    column = table.require("text", HEADINGS["text"], LABEL_HEADINGS)
    if options.text_column is not None:
        return [row.cells[column] for row in table.rows]
    accept = f", or pass text_column={column} (--text-column {column}) to read it as it is typed"
    _refuse_other_values(table, column, accept, lost_accept=accept)
    # No picture shows a blank at the end of its text, or that a space is a no-break one.
    cells = [cell.replace("\N{NO-BREAK SPACE}", " ") for cell in table.column(column)]
    if all(map(is_integer, cells)):
        folder = table.path.parent
        files = [name for name in list_files(folder, (".txt",)) if name.lower() == "lexicon.txt"]
        if all(spelled := _synth90k_words(table, column, has_lexicon=bool(files))):
            return spelled
        for name in files:
            words = read_text(folder / name, MAX_TABLE_BYTES, options.encoding).splitlines()
            if not set(words).issuperset(cells) and max(map(int, cells)) <= len(words):
                raise DataError(
                    f"{table.where(table.rows[0])}: expected a text, found {cells[0]}, which may "
                    f"be a line of lexicon.txt; list the words instead{accept}"
                )
    return cells


def _refuse_other_values(
    table: Table, column: int, accept: str, lost_accept: str = "", is_named: bool = False
) -> None:
    """Refuse a column that does not hold one label for each image. `accept` ends the message."""
    cells = table.column(column)
    if not is_named:
        is_json = all(map(_JSON.fullmatch, cells))
        if is_json or table.named(_BOX_HEADINGS) or all(map(ROW_OF_NUMBERS.fullmatch, cells)):
            raise DataError(
                f"{table.where(table.rows[0])}: expected one label for the whole image, found "
                f"{'JSON' if is_json else 'rows of boxes or indices'} ({cells[0][:30]!r}); crop "
                f"each object and list its label{accept}"
            )
    for row, cell in zip(table.rows, cells, strict=True):
        if is_spreadsheet_error(cell):
            raise DataError(
                f"{table.where(row)}: expected a label, found {cell!r}, which a spreadsheet leaves "
                f"of a lost value; type it again{lost_accept}"
            )


def _synth90k_words(table: Table, column: int, has_lexicon: bool = False) -> list[str]:
    """The word in each name such as `1/2/3_Door_407.jpg` that is listed with 407, or else ""."""
    words = []
    for row, number in zip(table.rows, table.column(column), strict=True):
        match = _SYNTH90K_NAME.fullmatch(os.path.basename(row.image))
        # In a lone "12_scan_407.png" with the text 407, the number is the text and the rest is not.
        is_marked = match and (has_lexicon or all(map(str.isdecimal, Path(row.image).parts[-3:-1])))
        words.append(match[1] if match and is_marked and match[2] == number else "")
    return words


def class_list(
    names: Sequence[str], options: LabelOptions, where: object, report: Report
) -> tuple[str, ...]:
    """The value of `classes=`, which must have all of `names`, or else `names` themselves."""
    if (given := options.classes) is None:
        refuse_alike(names, "classes", where, report, options.exact_names)
        return tuple(names)
    known = () if isinstance(given, str) else {name_key(str(name)) for name in given}
    if (lacking := [name for name in names if name_key(name) not in known]) or not known:
        raise DataError(
            f"{where}: classes= must be a list of names, with all that occur; add "
            f"{shown(lacking, 10) or 'them'} to it"
        )
    return tuple(map(str, given))


def alphabet_of(texts: Iterable[str], alphabet: Iterable[str] | None = None) -> str:
    """The symbols of `alphabet=` as a str, or else all that the texts have, sorted."""
    used = set[str]().union(*texts)
    if alphabet is None:
        return "".join(sorted(used))
    # A str is composed only at need: an accent in it may be a symbol of its own.
    if isinstance(alphabet, str):
        is_sound = used.issubset(alphabet) and len(set(alphabet)) == len(alphabet)
        symbols = list(alphabet if is_sound else name_key(alphabet))
    else:
        symbols = [name_key(each) if isinstance(each, str) else each for each in alphabet]
    seen = set()
    for symbol in symbols:
        if not isinstance(symbol, str) or len(symbol) != 1 or symbol in seen:
            raise DataError(
                f"alphabet: expected single characters, each once, found {symbol!r}; remove it "
                "(the blank needs no symbol)"
            )
        seen.add(symbol)
    return "".join(symbols)


def in_alphabet(text: str, symbols: Container[str], where: object, report: Report) -> bool:
    """Whether `symbols` can spell a text. If not, that is reported as an error."""
    if lacking := next((each for each in text if each not in symbols), None):
        report.error(
            where,
            f"the character {lacking!r} (U+{ord(lacking):04X}) is not in the alphabet; add it to "
            "alphabet=, or correct the text",
        )
    return not lacking
