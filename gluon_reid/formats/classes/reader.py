"""Reads each image's class, from the folder that it is in or from a table."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import SECOND_NAMES, PathLike, RealPaths, list_images
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.core.text import name_key
from gluon_reid.formats.classes.folders import (
    class_names,
    class_parent,
    class_root,
    class_splits,
    likely_classes,
    sibling_splits,
)
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.links import report_linked
from gluon_reid.formats.common.options import ColumnRoles, unmatched
from gluon_reid.formats.common.splits import (
    SPLIT_NAMES,
    pick_split,
    repeats_splits,
    split_folders,
    split_in,
    standard_split,
    subfolders,
)
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.formats.tables.cells import is_integer, is_lost, whole_numbers
from gluon_reid.formats.tables.columns import (
    CLASS_HEADINGS,
    LABEL_HEADINGS,
    SPLIT_HEADINGS,
    check_roles,
)
from gluon_reid.formats.tables.nearby import (
    glance_at,
    images_root,
    is_metadata,
    locate_table,
    refuse_unlisted,
    tables_by_split,
    tables_near,
)
from gluon_reid.formats.tables.reading import find_tables, read_table

TINY_IMAGENET_TABLE = "val_annotations.txt"  # no header: a name, a class and a box

Labelled = list[tuple[str, str]]  # each image's absolute path, and the name of its class


@dataclass(frozen=True)
class ClassOptions:
    """How to read classes. `ClassFolders` describes each."""

    table: PathLike | None = None
    columns: ColumnRoles | None = None
    classes: Sequence[str] | None = None
    encoding: str | None = None
    skip_unmatched: bool = False
    exact_names: bool = False


class ClassReader:
    """The splits of a classification set, which all number their classes alike.

    Attributes:
        splits: The names of the splits that have labels.
        classes: The classes of the whole set.
    """

    def __init__(self, path: Path, options: ClassOptions, report: Report) -> None:
        if not os.path.exists(path):
            raise DataError(f"{path}: there is no such folder; check the path")
        self._options, self._report = options, report
        root, table = (path, options.table) if path.is_dir() else (path.parent, path)
        self.root = root = class_root(root) if table is None else root
        self._folders: dict[str, Path] = {}
        if table is None:
            self._folders = {folder.name: folder for folder in class_splits(root)}
            tables = self._tables()
        else:
            tables = tables_by_split([locate_table(root, table)], root)
        self._tabled: dict[str, Labelled] = {}
        for name, file in tables.items():
            for split, rows in self._read(name, file, images_root(file, root), report).items():
                self._tabled.setdefault(split, []).extend(rows)
        self._table_files = list(tables.values())
        self._folders = {n: f for n, f in self._folders.items() if not self._has_table(f)}
        if not self._folders and not tables:
            self._folders = {EVERYTHING: root}
        self.splits = sorted([*self._folders, *self._tabled])
        self.classes = self._classes()

    def read(self, split: str | None) -> tuple[list[str], list[int]]:
        """The paths of a split's images, or with None of all, and their indices into `classes`."""
        names = self.splits if split is None else self._named(split)
        trained = [folder for name, folder in self._folders.items() if split_in(name) == "train"]
        report_linked(
            trained, (self._folders[n] for n in names if n in self._folders), self._report
        )
        rows = [row for name in names for row in self._tabled.get(name) or self._list(name)]
        if not rows:
            raise DataError(
                f"{self.root}: expected a folder of images for each class, or a table of files "
                "and classes, found none; check the path"
            )
        indices = {name_key(name): index for index, name in enumerate(self.classes)}
        return [path for path, _ in rows], [indices[name] for _, name in rows]

    def unlabelled(self) -> list[Path]:
        """The folders of splits that have images and no labels, as a withheld `test` has."""
        others = [f for f in self._other_folders() if split_in(f.name)]
        return [folder for folder in others if list_images(folder, True, every_name=True)]

    def refuse_strays(self, but: Sequence[Path] = ()) -> None:
        """Refuse images that lie beside the folders of splits, but for those in these folders."""
        if self._folders and EVERYTHING not in self._folders:
            self._strays(self.root, self._photos(self.root, recursive=False))
            for folder in self._other_folders():
                if folder not in but:
                    self._strays(folder, self._photos(folder))

    def _other_folders(self) -> list[Path]:
        if not self._folders or EVERYTHING in self._folders:
            return []
        others = [f for f in subfolders(self.root) if f.name not in self._folders]
        return [f for f in others if not (self._has_table(f) or repeats_splits(f))]

    def _has_table(self, folder: Path) -> bool:
        usual = split_in(folder.name) or folder.name
        is_inside = any(table.parent == folder for table in self._table_files)
        return is_inside or usual in map(standard_split, self._tabled)

    def _tables(self) -> dict[str, Path]:
        """The tables that label images which folders of classes do not."""
        root = self.root
        tables = [each for each in tables_near(root) if "submission" not in each.name.lower()]
        inner = [name for name in likely_classes(root) if not split_in(name)]
        has_folders = bool(self._folders) or len(inner) > 1
        if has_folders and not self._options.columns:
            tables = [table for table in tables if self._tells_more(table)]
        if self._options.columns and not tables:
            raise DataError(f"{root}: a column was named, which needs a table; pass table= too")
        return tables_by_split(tables, root)

    def _tells_more(self, path: Path) -> bool:
        """Whether a table labels a split without classes, or tells apart one folder's images."""
        split = split_in(path.stem if path.parent == self.root else path.parent.name)
        is_bare = self._folders and split and split not in map(split_in, self._folders)
        table = glance_at(path, self.root, self._options.encoding, rows=None)
        if table is None:
            return bool(is_bare) or is_metadata(path)
        if not (named := table.named(CLASS_HEADINGS | LABEL_HEADINGS)):
            is_list = not table.header and (table.width == 2 or path.name == TINY_IMAGENET_TABLE)
            return bool(is_bare) and is_list
        depth = len(self.root.parts) + (2 if self._folders else 1)  # that of the classes' folders
        pairs = {(Path(row.image).parts[:depth], row.cells[named[0]]) for row in table.rows}
        return bool(is_bare) or is_metadata(path) or len(pairs) > len(dict(pairs))

    def _read(self, name: str, path: Path, images: Path, report: Report) -> dict[str, Labelled]:
        """A table's rows by split, which is `name` unless a column gives it."""
        options = self._options
        columns = check_roles(options.columns, ("path", "label", "split"), path)
        table = read_table(
            path,
            images,
            report,
            options.encoding,
            columns={"label": 1} if path.name == TINY_IMAGENET_TABLE and not columns else columns,
            skip_unmatched=options.skip_unmatched,
            split_blanks=True,
        )
        if not table.rows:
            return {}
        refuse_unlisted(table, report, options.skip_unmatched)
        if (split_column := table.find("split", SPLIT_HEADINGS)) is not None:
            table.given["split"] = split_column
        labels = whole_numbers(table.column(table.require("label", LABEL_HEADINGS, CLASS_HEADINGS)))
        splits: dict[str, Labelled] = defaultdict(list)
        for row, label in table.labelled(labels, "class", report):
            split = (
                name if split_column is None else standard_split(row.cells[split_column].strip())
            )
            if is_lost(label) or not split:
                found = f"{label!r}, which a spreadsheet left" if split else "no split"
                report.error(
                    table.where(row), f"expected a class and a split, found {found}; correct it"
                )
            else:
                splits[split].append((row.image, label))
        return splits

    def _classes(self) -> tuple[str, ...]:
        folders = list(self._folders.values())
        if folders == [self.root]:
            folders = sibling_splits(self.root) or folders
        tabled = list(self._tabled.values())
        for other in _sibling_tables(self._table_files):
            images = other.parent if split_in(other.parent.name) else self.root
            with (quiet := Report(collect=True)).attempt():
                tabled += self._read(EVERYTHING, other, images_root(other, images), quiet).values()
        names = {name for rows in tabled for _, name in rows}.union(*map(class_names, folders))
        if not tabled and len(names) > 1 and all(name.lower() in SPLIT_NAMES for name in names):
            raise DataError(
                f"{self.root}: expected a folder for each class inside "
                f"{' and '.join(sorted(names))}, found none; sort the images into such folders"
            )
        if (given := self._options.classes) is None:
            refuse_alike(names, "classes", self.root, self._report, self._options.exact_names)
            are_numbers = not folders and all(map(is_integer, names))
            return tuple(sorted(sorted(names), key=int) if are_numbers else sorted(names))
        if isinstance(given, str) or (lacking := names.difference(map(name_key, map(str, given)))):
            raise DataError(
                f"{self.root}: classes= must be a list that has all of "
                f"{shown(sorted(names if isinstance(given, str) else lacking), 10)}; add them"
            )
        return tuple(map(str, given))

    def _named(self, split: str) -> list[str]:
        if split in self.splits:
            return [split]
        usual = standard_split(split)
        alike = [name for name in self.splits if (split_in(name) or name) == usual]
        for folder in subfolders(self.root) if not alike and self._folders else ():
            if standard_split(folder.name) == usual:  # as ImageNet's own val is
                raise DataError(
                    f"{folder}: expected a folder for each class, found none; sort the images "
                    "into such folders, or read them without labels with ImageFolder"
                )
        named = [name for name in self.splits if name != EVERYTHING]
        return alike or [pick_split(split, named, self.root)]

    def _list(self, split: str) -> Labelled:
        folder = self._folders[split]
        parent = class_parent(folder)
        if parent != folder:
            self._strays(folder, self._photos(folder, recursive=False))
        links = self._report.counts[SECOND_NAMES]
        names = self._photos(parent)
        if self._report.counts[SECOND_NAMES] > links:
            self._refuse_two_classes(parent)
        if folder != self.root or any("/" in name for name in names):
            self._strays(parent, [name for name in names if "/" not in name])
        return [(f"{parent}/{n}", name_key(n.partition("/")[0])) for n in names if "/" in n]

    def _refuse_two_classes(self, parent: Path) -> None:
        real, firsts = RealPaths(), dict[str, str]()
        for name in list_images(parent, True, every_name=True):
            first = firsts.setdefault(real(f"{parent}/{name}"), name)
            if first.partition("/")[0] != name.partition("/")[0]:
                problem = f"a link puts this image in two classes, as it is also {first}"
                self._report.error(parent / name, f"{problem}; remove one of the names")

    def _photos(self, folder: Path, recursive: bool = True) -> list[str]:
        skip = self._options.skip_unmatched
        return list_photos(folder, self._report, recursive, skip_unmatched=skip)

    def _strays(self, folder: Path, names: list[str]) -> None:
        if names:
            problem = f"has no class ({len(names):,} in all); move it to a class's folder"
            kind = "images outside the classes' folders, left out"
            skip = self._options.skip_unmatched
            unmatched(self._report, skip, folder / names[0], problem, kind, len(names))


def _sibling_tables(tables: list[Path]) -> list[Path]:
    """The tables of the other splits: a lone `val.csv` must have the labels of `train.csv`."""
    if len(tables) != 1:
        return []
    (table,) = tables
    if split_in(table.stem):
        return [each for each in tables_near(table.parent) if each != table and split_in(each.stem)]
    folders = split_folders(table.parent.parent) if split_in(table.parent.name) else {}
    others = [each for folder in folders if folder != table.parent for each in find_tables(folder)]
    return [each for each in others if each.stem == table.stem]
