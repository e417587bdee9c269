"""Reads each image's class, from the folder that it is in or from a table."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import SECOND_NAMES, RealPaths, list_images
from gluon_reid.core.text import name_key
from gluon_reid.formats.classes import folders as layout
from gluon_reid.formats.classes.split_lists import SplitLists
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.splits import (
    SPLIT_NAMES,
    pick_split,
    repeats_splits,
    report_linked,
    split_folders,
    split_in,
    splits_of_paths,
    standard_split,
    subfolders,
)
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.formats.tables.cells import is_integer
from gluon_reid.formats.tables.columns import LABEL_HEADINGS, Table, plain_name
from gluon_reid.formats.tables.labels import (
    HEADINGS,
    TINY_IMAGENET_TABLE,
    Label,
    LabelOptions,
    class_list,
    read_labels,
    with_labels,
)
from gluon_reid.formats.tables.nearby import (
    FOLDERS_ALONE,
    NO_TABLE,
    images_root,
    is_metadata,
    peek_table,
    tables_by_split,
    tables_near,
)
from gluon_reid.formats.tables.reading import find_tables

# What tables of credits and of files' properties say, which is no class.
_FILE_FACT = re.compile(
    "width|height|size|bytes|format|mime|date|time|author|artist|photographer|credit|licen[cs]e"
    "|copyright|source|url|hash|md5|sha\\d|crc|checksum"
)
_CHECKSUM = re.compile("[0-9a-fA-F]{32,}")


class ClassReader:
    """The splits of a classification set, which all number their classes alike.

    Attributes:
        splits: The names of the splits that have labels.
        classes: The classes of the whole set.
    """

    def __init__(self, path: Path, options: LabelOptions, report: Report) -> None:
        if not os.path.exists(path):
            raise DataError(f"{path}: there is no such folder; check the path")
        self._options, self._report = options, report
        root, table = (path, options.table) if path.is_dir() else (path.parent, path)
        by_folders = table in (None, NO_TABLE)
        self.root = root = layout.class_root(root, table is None) if by_folders else root
        self._folders: dict[str, Path] = {}
        if by_folders:
            self._folders = {folder.name: folder for folder in layout.class_splits(root)}
            tables = {} if table else self._tables()
        else:
            tables = tables_by_split(tables_near(root, table), root)
        self._tabled: dict[str, list[Label]] = {}
        self._tabled_folders: set[str] = set()  # those in the root that hold the tables' images
        for name in sorted(tables, key=lambda name: split_in(name) != "train"):  # its errors first
            self._add_table(name, tables[name])
        self._table_files = list(tables.values())
        self._folders = {n: f for n, f in self._folders.items() if not self._has_table(f)}
        if not self._folders and not tables:
            self._folders = {EVERYTHING: root}
        self.splits = sorted([*self._folders, *self._tabled])
        self.classes = self._classes()
        if table is None and self._folders == {EVERYTHING: root}:
            self._divide(SplitLists(path, root, options, report).read())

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
        return [row.path for row in rows], [indices[row.value] for row in rows]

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

    def _divide(self, stated: dict[str, str]) -> None:
        """Put each image of the folders in the split that is stated for its path from the root."""
        if not stated:
            return
        for label in self._list(EVERYTHING):
            split = stated.get(label.path.removeprefix(f"{self.root}/"), "")
            self._tabled.setdefault(split, []).append(label)
        if rest := self._tabled.pop("", []):
            problem = f"is in no split's list ({len(rest):,} in all); add it, {FOLDERS_ALONE}"
            kind, skip = "images in no split, left out", self._options.skip_unmatched
            unmatched(self._report, skip, rest[0].path, problem, kind, len(rest))
        self.splits = sorted(self._tabled)

    def _other_folders(self) -> list[Path]:
        if EVERYTHING in self._folders:
            return []
        others = [f for f in subfolders(self.root) if f.name not in self._folders]
        return [f for f in others if not (self._has_table(f) or repeats_splits(f))]

    def _has_table(self, folder: Path) -> bool:
        usual = split_in(folder.name) or folder.name
        return folder.name in self._tabled_folders or usual in map(standard_split, self._tabled)

    def _add_table(self, name: str, file: Path) -> None:
        """A row's split is in a column, or else is the table's, or else that of its folder."""
        images, start = images_root(file, self.root), os.path.normpath(self.root) + os.sep
        labels = read_labels(file, images, "classes", self._options, self._report)
        paths = [label.path for label in labels]
        self._tabled_folders.update(path.removeprefix(start).partition(os.sep)[0] for path in paths)
        for label, folder in zip(labels, splits_of_paths(paths, self.root), strict=True):
            split = label.split or (folder if folder and not split_in(name) else name)
            self._tabled.setdefault(split, []).append(label)

    def _tables(self) -> dict[str, Path]:
        """The tables that label images which folders of classes do not."""
        root, tables = self.root, tables_near(self.root)
        inner = [name for name in layout.likely_classes(root) if not split_in(name)]
        has_folders = bool(self._folders) or len(inner) > 1
        if has_folders and not self._options.columns:
            tables = [table for table in tables if self._adds_labels(table)]
        if self._options.columns and not tables:
            raise DataError(f"{root}: a column was named, which needs a table; pass table= too")
        return tables_by_split(with_labels(tables, root, self._options), root)

    def _adds_labels(self, path: Path) -> bool:
        """Whether a table labels a split without classes, or tells apart one folder's images."""
        split = split_in(path.stem if path.parent == self.root else path.parent.name)
        is_bare = self._folders and split and split not in map(split_in, self._folders)
        table = peek_table(path, self.root, self._options.encoding, rows=None)
        if table is None:
            return bool(is_bare) or is_metadata(path)
        if not (named := table.named(HEADINGS["classes"] | LABEL_HEADINGS)):
            if not self._folders:
                self._refuse_other_classes(table)
            is_list = not table.header and (table.width == 2 or path.name == TINY_IMAGENET_TABLE)
            return bool(is_bare) and is_list
        depth = len(self.root.parts) + (2 if self._folders else 1)  # that of the classes' folders
        pairs = {(Path(row.image).parts[:depth], row.cells[named[0]]) for row in table.rows}
        return bool(is_bare) or is_metadata(path) or len(pairs) > len(dict(pairs))

    def _refuse_other_classes(self, table: Table) -> None:
        """Refuse a table that sorts most images into other groups than their folders do."""
        folders = [Path(row.image).parts[: len(self.root.parts) + 1] for row in table.rows]
        rivals = {}
        for column in table.value_columns():
            cells = table.column(column)
            count, heading = len(set(cells)), "".join(table.header[column : column + 1])
            if len(set(zip(folders, cells, strict=True))) == count == len(set(folders)):
                return  # The table says what the folders say.
            is_fact = _FILE_FACT.search(plain_name(heading)) or _CHECKSUM.fullmatch(cells[0])
            if 1 < count <= 0.8 * len(cells) and not (is_fact or table.holds_splits(column)):
                rivals[column] = 2 * count > len(cells)  # such as a patient's id: offered last
        if rivals and 2 * len(folders) > len(list_images(self.root, True, every_name=True)):
            doubt = table.unclear("label", sorted(rivals, key=rivals.__getitem__))
            raise DataError(f"{doubt}, or {FOLDERS_ALONE}")

    def _classes(self) -> tuple[str, ...]:
        folders = list(self._folders.values())
        if folders == [self.root]:
            folders = layout.sibling_splits(self.root) or folders
        tabled = [label for labels in self._tabled.values() for label in labels]
        siblings = _sibling_tables(self._table_files) if self._options.classes is None else []
        whole = with_labels([*self._table_files, *siblings], self.root, self._options)
        for other in set(siblings).intersection(whole):
            images = images_root(other, other.parent if split_in(other.parent.name) else self.root)
            try:
                tabled += read_labels(other, images, "classes", self._options, Report(collect=True))
            except DataError:
                # A test set may have no labels, but without train's they would be numbered wrongly.
                if "train" in (split_in(other.stem), split_in(other.parent.name)):
                    raise
        names = {label.value for label in tabled}.union(*map(layout.class_names, folders))
        are_splits = all(name.lower().rstrip("0123456789") in SPLIT_NAMES for name in names)
        if not tabled and len(names) > 1 and are_splits:
            raise DataError(
                f"{self.root}: expected a folder for each class inside "
                f"{' and '.join(sorted(names))}, found none; sort the images into such folders"
            )
        are_numbers = not folders and all(map(is_integer, names))
        order = sorted(sorted(names), key=int) if are_numbers else sorted(names)
        return class_list(order, self._options, self.root, self._report)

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

    def _list(self, split: str) -> list[Label]:
        folder = self._folders[split]
        parent = layout.class_parent(folder)
        if parent != folder:
            self._strays(folder, self._photos(folder, recursive=False))
        links = self._report.counts[SECOND_NAMES]
        names = self._photos(parent)
        if self._report.counts[SECOND_NAMES] > links:
            self._refuse_two_classes(parent)
        if folder != self.root or any("/" in name for name in names):
            self._strays(parent, [name for name in names if "/" not in name])
        return [
            Label(f"{parent}/{n}", name_key(n.partition("/")[0]), "") for n in names if "/" in n
        ]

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
