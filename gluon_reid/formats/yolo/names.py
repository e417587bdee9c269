"""The names of a YOLO set's classes, which its label files call by their numbers."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.paths import names_in
from gluon_reid.formats.yolo.settings import whole_number
from gluon_reid.formats.yolo.tree import YoloTree

MAX_BYTES = 16 << 20
_USUAL_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_RARER_FILES = ("labels.txt", "label_list.txt")

UsedLabels = Callable[[], set[int]]  # those of the whole set, which are slow to collect


class ClassNames(NamedTuple):
    """The set's classes, and the own list of each folder of label files that has one."""

    names: list[str]
    by_folder: dict[str, list[str]]

    def labels_in(self, folder: str) -> list[int] | range:
        """The set's label for each number that the label files in a folder may use."""
        own = self.by_folder.get(folder)
        return range(len(self.names)) if own is None else list(map(self.names.index, own))


def class_names(
    tree: YoloTree, label_files: Callable[[], Iterable[str]], used: UsedLabels
) -> ClassNames | None:
    """The names in data.yaml, or in a file such as classes.txt among or above the label files.

    Splits that were labelled apart have a list each, and their classes are matched by name.
    """
    if "names" in tree.settings.values:
        return ClassNames(_declared_names(tree, used), {})
    every_file = set(label_files())
    read = cache(lambda file: _read_names(file, tree, used))
    folders = {file.rpartition("/")[0] for file in every_file} or {tree.root.as_posix()}
    lists = {
        folder: _longest({file: read(file) for file in _name_files(tree, Path(folder), every_file)})
        for folder in sorted(folders, key=lambda name: ("train" not in name.lower(), name))
    }
    longest = max(lists.values(), key=len)
    if not longest:
        count = tree.settings.class_count()
        return None if count is None else ClassNames(list(map(str, range(count))), {})
    if all(names == longest[: len(names)] for names in lists.values()):
        return ClassNames(longest, {})
    for folder in (folder for folder, names in lists.items() if not names):
        raise DataError(
            f"{folder}: has no classes.txt, and the other folders' lists number the classes "
            "differently; copy the right one here"
        )
    return ClassNames(list(dict.fromkeys(n for names in lists.values() for n in names)), lists)


def _longest(lists: dict[Path, list[str]]) -> list[str]:
    """A labelling tool appends classes as it meets them, so an older list may be shorter."""
    longest = max(lists, key=lambda file: len(lists[file]), default=None)
    for file, names in lists.items():
        if longest and names != lists[longest][: len(names)]:
            raise DataError(f"{file}: names other classes than {longest}; make the two agree")
    return lists[longest] if longest else []


def _name_files(tree: YoloTree, labels: Path, label_files: set[str]) -> list[Path]:
    if (written := tree.darknet.text("names")) and (file := tree.locate_for_darknet(written)):
        return [file]
    folders = {tree.root, labels, *(up for up in labels.parents if tree.root in up.parents)}
    if tree.root.name.lower() in ("images", "labels"):
        folders.add(tree.root.parent)

    usual, rarer = [], []
    for folder in sorted(folders):
        for name in names_in(folder.as_posix()):
            if name.lower() in _USUAL_FILES:
                usual.append(folder / name)
            elif name.lower() in _RARER_FILES or name.lower().endswith(".names"):
                rarer.append(folder / name)
    rarer = [file for file in rarer if file.as_posix() not in label_files and file.name[0] != "."]
    # Darknet's own data/ folder holds the names of several other sets.
    return sorted(filter(Path.is_file, usual or (rarer if len(rarer) == 1 else [])))


def _declared_names(tree: YoloTree, used: UsedLabels) -> list[str]:
    names, where = tree.settings.values["names"], f"{tree.settings.file}, names"
    if isinstance(names, str) and (file := tree.locate(names)):
        names = _read_names(file, tree, used)
    if isinstance(names, dict):
        labels = [whole_number(key, where) for key in names]
        by_label = dict(zip(labels, names.values(), strict=True))
        names = [by_label.get(n, str(n)) for n in range(max(labels, default=-1) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DataError(f"{where}: expected a list such as [cat, dog] or a map such as 0: cat")
    count = tree.settings.class_count()
    if count not in (None, len(names)):
        raise DataError(f"{where}: has {len(names)} classes but nc is {count}; correct one")
    return list(map(name_key, names))


def _read_names(file: Path, tree: YoloTree, used: UsedLabels) -> list[str]:
    text = read_text(file, MAX_BYTES, tree.settings.encoding).rstrip()
    lines = [name_key(line.strip()) for line in text.split("\n")] if text else []
    if all(lines):
        return lines
    names = list(filter(None, lines))
    stated = tree.settings.text("nc") or tree.darknet.text("classes")
    if stated in (str(len(names)), str(len(lines))):
        blanks_count: bool | None = stated == str(len(lines))
    else:
        blanks_count = _blanks_count(lines, used())
    if blanks_count is None:
        raise DataError(
            f"{file}, line {lines.index('') + 1}: is blank, and only some tools give such a line a "
            "class's number; remove the line, or write a name on it"
        )
    if blanks_count is False:
        return names
    return [line or str(label) for label, line in enumerate(lines)]


def _blanks_count(lines: list[str], labels: set[int]) -> bool | None:
    """Whether a blank line takes up a number, if the labels show it: tools differ."""
    if max(labels, default=-1) < lines.index(""):  # no label depends on it
        return False
    name_count = sum(map(bool, lines))
    needs_them = any(label >= name_count for label in labels)
    names_one = any(label < len(lines) and not lines[label] for label in labels)
    return None if needs_them == names_one else needs_them
