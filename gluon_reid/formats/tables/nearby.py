"""Finds the label tables of a folder, and names the split that each one is."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand, list_files, list_images
from gluon_reid.formats.common.splits import by_stem, split_in, standard_split, subfolders
from gluon_reid.formats.format import EVERYTHING, Option, Source
from gluon_reid.formats.tables.columns import Table
from gluon_reid.formats.tables.reading import TABLE_SUFFIXES, find_tables, read_table

TABLE = Option(
    "table",
    "the table of paths and labels, if the folder has several; none for the folders alone",
    metavar="FILE",
)
NO_TABLE = "none"
FOLDERS_ALONE = f"pass table={NO_TABLE!r} (--table {NO_TABLE}) to read the folders of classes alone"

_MOST = 20  # more folders are classes or people, and more text files are each an image's own


def tables_near(path: Path, table: PathLike | None = None) -> list[Path]:
    """The `table=` that was given, or the table at `path`, or those in it or in its folders."""
    if table == NO_TABLE:
        return []
    if table is not None:
        return [path / table if (path / table).is_file() else expand(table)]
    if not path.is_dir():
        return [path] if path.suffix.lower() in TABLE_SUFFIXES else []
    if tables := find_tables(path):
        return tables
    inner = subfolders(path)
    for each in inner if len(inner) <= _MOST else ():
        with suppress(DataError):  # a folder that cannot be listed is for the reader to report
            if len(list_files(each, TABLE_SUFFIXES)) <= _MOST:
                tables += find_tables(each)
    if not tables and len(inner) == 1 and not inner[0].is_symlink():  # as archives unpack
        return tables_near(inner[0])
    return tables


def tables_of(source: Source) -> list[Path]:
    """`tables_near` for a path that is being recognised."""
    return tables_near(source.path, source.options.get("table"))


def is_metadata(table: Path) -> bool:
    """Whether it has the name by which Hugging Face finds the labels of an image folder."""
    return table.name.lower() in ("metadata.csv", "metadata.jsonl")


def tables_by_split(tables: Collection[Path], root: Path) -> dict[str, Path]:
    """Each table by its split's name: its stem, or its folder's name if that is a split's."""
    parents = {table.parent for table in tables}
    if len(parents) == len(tables):
        if all(split_in(parent.name) and parent != root for parent in parents):
            return {table.parent.name: table for table in tables}
        if len(tables) == 1 and all(map(is_metadata, tables)):
            return dict.fromkeys([EVERYTHING], *tables)
    if len(named := by_stem(tables)) == len(tables):
        return named
    is_alone = len(parents) == len(tables)
    return {each.parent.name + ("" if is_alone else f"-{each.name}"): each for each in tables}


def images_root(table: Path, folder: Path) -> Path:
    """Where to look for a table's images. `train/` and `val/` may each have their own `1.png`."""
    if folder in table.parent.parents:
        return table.parent if list_images(table.parent, True, every_name=True) else folder
    split = split_in(re.sub("(?<=[a-z])(?=[A-Z])", " ", table.stem))  # also of `trainLabels`
    own = [f for f in subfolders(folder) if f.name == table.stem or standard_split(f.name) == split]
    return own[0] if split and own and list_images(own[0], True, every_name=True) else folder


def peek_table(
    table: Path, folder: Path, encoding: str | None, rows: int | None = 200
) -> Table | None:
    """A table's first rows, if it can be read. If not, opening it will say why."""
    root = images_root(table, folder) if folder.is_dir() else table.parent
    for codec in (encoding, "latin-1"):  # Headings are ASCII. Opening it will ask for encoding=.
        with suppress(DataError):
            return read_table(table, root, Report(collect=True), codec, rows)
    return None
