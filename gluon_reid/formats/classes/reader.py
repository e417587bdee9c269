"""A folder per class, directly under the root or under a folder per split."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import MAX_DEPTH, list_images
from gluon_reid.core.text import name_key
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.links import report_linked
from gluon_reid.formats.common.splits import SPLIT_NAMES, split_folders, subfolders

# Alone in a split's folder, such a folder only holds it together, as in Tiny ImageNet's val/images.
_NO_CLASS = ("images", "imgs", "data", "all", "unknown", "unlabeled", "unlabelled")
_OUTSIDE = "images outside the classes' folders, left out"


class ClassedImages(NamedTuple):
    """Absolute paths, and for each an index into `classes`."""

    paths: list[str]
    labels: list[int]
    classes: tuple[str, ...]


def class_root(folder: Path) -> Path:
    """`folder`, or the set inside it: an archive unpacks into a folder of its own."""
    for _ in range(MAX_DEPTH):
        inner = subfolders(folder)
        if len(inner) != 1 or class_splits(folder) or _siblings(folder):
            break
        if not subfolders(inner[0]) or list_images(inner[0]):
            break
        folder = inner[0]
    return folder


def class_splits(root: Path) -> dict[Path, str]:
    """The folders of splits that hold folders of classes, each with the split's usual name."""
    named = split_folders(root) or _loosely_named(root)
    inside = {folder: class_names(folder) for folder in named}
    trained = {name for folder in named if named[folder] == "train" for name in inside[folder]}

    def has_classes(folder: Path) -> bool:
        names = inside[folder]
        return len(names) > 1 or any(n in trained or not _is_wrapper(n, folder) for n in names)

    return {folder: split for folder, split in named.items() if has_classes(folder)}


def class_names(split: Path) -> set[str]:
    """The classes in a split's folder."""
    return {name_key(folder.name) for folder in subfolders(_holder(split))}


def read_class_folders(root: Path, split: str | None, report: Report) -> ClassedImages:
    """One split, or with None all of them. The classes are those of the whole set."""
    if not os.path.isdir(root):
        raise DataError(f"{root}: there is no such folder; check the path")
    splits = class_splits(root)
    parents = list(splits) or [root]
    chosen = parents if split is None else _folders_of(split, splits, root)
    classes = sorted(set().union(*map(class_names, list(splits) or _siblings(root) or [root])))
    if len(classes) > 1 and all(name.lower() in SPLIT_NAMES for name in classes):
        raise DataError(
            f"{root}: expected a folder for each class inside {' and '.join(classes)}, found "
            "none; sort the images into such folders"
        )
    _count_case_clashes(root, classes, report)
    indices = {name: index for index, name in enumerate(classes)}
    found = ClassedImages([], [], tuple(classes))
    report_linked((folder for folder in splits if splits[folder] == "train"), chosen, report)
    for parent in chosen:
        holder = _holder(parent)
        for name in list_photos(parent, report, recursive=False) if holder != parent else ():
            report.repaired(_OUTSIDE, parent / name)
        for name in list_photos(holder, report):
            folder, _, file = name.partition("/")
            if file:
                found.paths.append(f"{holder}/{name}")
                found.labels.append(indices[name_key(folder)])
            else:
                report.repaired(_OUTSIDE, holder / name)
    if not found.paths:
        raise DataError(
            f"{root}: expected a folder of images for each class, found none; check the path"
        )
    return found


def report_outside_splits(root: Path, report: Report) -> None:
    """Count the images of a set with splits that are in none, such as an unlabelled `test`."""
    if splits := class_splits(root):
        strays = [root / name for name in list_photos(root, report, recursive=False)]
        for folder in subfolders(root):
            if folder not in splits:
                strays += [folder / name for name in list_photos(folder, report)]
        if strays:
            report.repaired(_OUTSIDE, strays[0], len(strays))


def _loosely_named(root: Path) -> dict[Path, str]:
    """Splits such as `training_set` and `test_set`, if they share a class."""
    found = {}
    for folder in subfolders(root):
        words = re.findall("[a-z]+", folder.name.lower())
        if len(usual := {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}) == 1:
            found[folder] = usual.pop()
    trained = [class_names(folder) for folder in found if found[folder] == "train"]
    tested = [class_names(folder) for folder in found if found[folder] != "train"]
    return found if set().union(*trained) & set().union(*tested) else {}


def _siblings(folder: Path) -> list[Path]:
    """All the splits, if `folder` is one: `pets/val` must have the labels of `pets/train`."""
    if not re.search("(?i)train|val|test", folder.name):
        return []
    splits, own = class_splits(folder.parent), class_names(folder)
    shares = any(own & class_names(other) for other in splits if other != folder)
    return list(splits) if folder in splits and shares else []


def _is_wrapper(name: str, split: Path) -> bool:
    return name.lower() in (*_NO_CLASS, split.name.lower())


def _holder(split: Path) -> Path:
    """The folder in which a split's classes are. Archives often give `train/train/`."""
    inner = subfolders(split)
    is_wrapped = len(inner) == 1 and _is_wrapper(inner[0].name, split) and subfolders(inner[0])
    return inner[0] if is_wrapped else split


def _count_case_clashes(root: Path, classes: Iterable[str], report: Report) -> None:
    firsts: dict[str, str] = {}
    for name in classes:
        if (first := firsts.setdefault(name.casefold().strip(), name)) != name:
            kind = "classes spelled almost alike, kept apart (rename one, if they are the same)"
            report.repaired(kind, f"{root}, {first!r} and {name!r}")


def _folders_of(split: str, splits: dict[Path, str], root: Path) -> list[Path]:
    named = [folder for folder in splits if folder.name == split]
    usual = SPLIT_NAMES.get(split.lower())
    if chosen := named or [folder for folder in splits if splits[folder] == usual]:
        return chosen
    for folder, name in split_folders(root).items():
        if name == usual:  # as ImageNet's own val is
            raise DataError(
                f"{folder}: expected a folder for each class, found none; sort the images into "
                "such folders, or read them without labels with ImageFolder"
            )
    remedy = f"choose from {[folder.name for folder in splits]}" if splits else "leave split= out"
    raise DataError(f"{root}: has no split {split!r}; {remedy}")
