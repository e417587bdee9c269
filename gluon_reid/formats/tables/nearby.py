"""Finds the label tables of a folder that has them one level down."""

from contextlib import suppress
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import list_files, list_images
from gluon_reid.formats.common.splits import subfolders
from gluon_reid.formats.tables.reading import TABLE_SUFFIXES, find_tables

_MOST = 20  # more folders are classes or people, and more text files are each an image's own


def tables_near(folder: Path) -> list[Path]:
    """The tables in `folder`, or else in its folders: `labels/`, `train/`, or an archive's own."""
    if tables := find_tables(folder):
        return tables
    inner = subfolders(folder)
    for each in inner if len(inner) <= _MOST else ():
        with suppress(DataError):  # a folder that cannot be listed is for the reader to report
            if len(list_files(each, TABLE_SUFFIXES)) <= _MOST:
                tables += find_tables(each)
    return tables


def images_root(table: Path, folder: Path) -> Path:
    """Where to look for a table's images. `train/` and `val/` may each have their own `1.png`."""
    is_apart = table.parent.parent == folder and list_images(table.parent, True, every_name=True)
    return table.parent if is_apart else folder
