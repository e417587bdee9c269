"""The names of a YOLO set's classes, which its label files call by their numbers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.finding import names_in
from gluon_reid.formats.detection.boxes import split_folder
from gluon_reid.formats.yolo.settings import whole_number
from gluon_reid.formats.yolo.tree import YoloTree

MAX_BYTES = 16 << 20
NAME_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
RARER_NAME_FILES = ("labels.txt", "label_list.txt")

UsedLabels = Callable[[], set[int]]  # those of the whole set, which are slow to collect


def class_names(
    tree: YoloTree, label_files: set[str], used: UsedLabels, report: Report
) -> list[str] | None:
    """The names in data.yaml, or in a file such as classes.txt among or above the label files."""
    if "names" in tree.settings.values:
        return _declared_names(tree, used, report)
    files = _name_files(tree, label_files)
    lists = {file: _read_names(file, tree, used, report) for file in files}
    if not any(lists.values()):
        for file in files:
            report.repaired("empty lists of classes, replaced by numbers", file)
        count = tree.settings.class_count()
        return None if count is None else [str(label) for label in range(count)]
    # A labelling tool appends classes as it meets them, so an older list may be shorter.
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise DataError(f"{file}: names other classes than {longest}; make the two agree")
    _count_other_numberings(tree, longest, lists[longest], report)
    return lists[longest]


def _count_other_numberings(tree: YoloTree, own: Path, names: list[str], report: Report) -> None:
    """Splits that were labelled apart have a list each."""
    for name in tree.files:
        if name.endswith(own.name) and split_folder(name) and (file := tree.root / name) != own:
            with suppress(DataError):  # its faults are its own split's to report
                theirs = _read_names(file, tree, set, Report())
                if any(a != b for a, b in zip(names, theirs, strict=False) if a in theirs):
                    kind = "splits that number their classes differently (make the lists agree)"
                    report.repaired(kind, f"{own} and {file}")


def _name_files(tree: YoloTree, label_files: set[str]) -> list[Path]:
    if (written := tree.darknet.text("names")) and (file := tree.locate_for_darknet(written)):
        return [file]
    folders = {tree.root}
    for folder in map(Path, {file.rpartition("/")[0] for file in label_files}):
        folders.update([folder], (up for up in folder.parents if tree.root in up.parents))
    if tree.root.name.lower() in ("images", "labels"):
        folders.add(tree.root.parent)

    usual, rarer = [], []
    for folder in sorted(folders):
        for name in names_in(folder.as_posix()):
            if name.lower() in NAME_FILES:
                usual.append(folder / name)
            elif name.lower() in RARER_NAME_FILES or name.lower().endswith(".names"):
                rarer.append(folder / name)
    rarer = [file for file in rarer if file.as_posix() not in label_files and file.name[0] != "."]
    # Darknet's own data/ folder holds the names of several other sets.
    return sorted(filter(Path.is_file, usual or (rarer if len(rarer) == 1 else [])))


def _declared_names(tree: YoloTree, used: UsedLabels, report: Report) -> list[str]:
    names, where = tree.settings.values["names"], f"{tree.settings.file}, names"
    if isinstance(names, str) and (file := tree.locate(names)):
        names = _read_names(file, tree, used, report)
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


def _read_names(file: Path, tree: YoloTree, used: UsedLabels, report: Report) -> list[str]:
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
        report.repaired(
            "blank lines among the class names, each read as a class, as Darknet does "
            "(remove the line, or write a name on it)",
            f"{file}, line {lines.index('') + 1}",
        )
    if blanks_count is False:
        return names
    return [line or str(label) for label, line in enumerate(lines)]


def _blanks_count(lines: list[str], labels: set[int]) -> bool | None:
    """Whether a blank line takes up a number, if the labels show it: tools differ."""
    name_count = sum(map(bool, lines))
    needs_them = any(label >= name_count for label in labels)
    names_one = any(label < len(lines) and not lines[label] for label in labels)
    return None if needs_them == names_one else needs_them
