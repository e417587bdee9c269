"""Finds the folders of classes: directly under the root, or under a folder for each split."""

from itertools import islice
from pathlib import Path

from gluon_reid.core.files import MAX_DEPTH, list_images
from gluon_reid.core.text import name_key
from gluon_reid.formats.common.splits import split_folders, split_in, subfolders
from gluon_reid.formats.tables.nearby import tables_near
from gluon_reid.formats.tables.reading import find_tables

# Alone in a split's folder, such a folder only holds it together, as in Tiny ImageNet's val/images.
_NO_CLASS = ("images", "imgs", "data", "all", "unknown", "unlabeled", "unlabelled")
_BESIDE_IMAGES = ("labels", "masks", "annotations", "gt")


def class_root(folder: Path, stop_at_tables: bool = True) -> Path:
    """`folder`, or the set inside it: an archive unpacks into a folder of its own."""
    for _ in range(MAX_DEPTH):
        if class_splits(folder) or sibling_splits(folder):
            break
        # A folder without images, such as `meta` beside `images`, is no class.
        every = subfolders(folder)
        inner = list(islice((f for f in every if list_images(f, True, every_name=True)), 2))
        if len(inner) != 1 or not subfolders(inner[0]) or list_images(inner[0]):
            break
        if stop_at_tables and (tables_near if len(every) > 1 else find_tables)(folder):
            break
        folder = inner[0]
    return folder


def class_splits(root: Path) -> dict[Path, str]:
    """The folders of splits that hold folders of classes, each with the split's usual name."""
    named = split_folders(root) or _loosely_named(root)
    inside = {folder: class_names(folder) for folder in named}
    trained = {n for f in named if named[f] == "train" and len(inside[f]) > 1 for n in inside[f]}

    def has_classes(folder: Path) -> bool:
        names = inside[folder]
        return len(names) > 1 or any(n in trained or not _is_wrapper(n, folder) for n in names)

    return {folder: split for folder, split in named.items() if has_classes(folder)}


def class_names(split: Path) -> set[str]:
    """The classes in a split's folder."""
    return {name_key(folder.name) for folder in subfolders(class_parent(split))}


def likely_classes(split: Path) -> set[str]:
    """`class_names`, less those such as `images` and `labels` that any kind of set may have."""
    return {name for name in class_names(split) if name.lower() not in _NO_CLASS + _BESIDE_IMAGES}


def _loosely_named(root: Path) -> dict[Path, str]:
    """Splits such as `training_set` and `test_set`, if they share a class."""
    found = {folder: split for folder in subfolders(root) if (split := split_in(folder.name))}
    trained = [class_names(folder) for folder in found if found[folder] == "train"]
    tested = [class_names(folder) for folder in found if found[folder] != "train"]
    return found if set().union(*trained) & set().union(*tested) else {}


def sibling_splits(folder: Path) -> list[Path]:
    """All the splits, if `folder` is one: `pets/val` must have the labels of `pets/train`."""
    if not split_in(folder.name):
        return []
    splits, own = class_splits(folder.parent), likely_classes(folder)
    shares = any(own & class_names(other) for other in splits if other != folder)
    return list(splits) if folder in splits and shares else []


def _is_wrapper(name: str, split: Path) -> bool:
    """Whether a folder in `split` has a name such as `images`, which is no class."""
    return name.lower() in (*_NO_CLASS, split.name.lower())


def class_parent(split: Path) -> Path:
    """The folder in which a split's classes are. Archives often give `train/train/`."""
    inner = subfolders(split)
    is_wrapped = len(inner) == 1 and _is_wrapper(inner[0].name, split) and subfolders(inner[0])
    return inner[0] if is_wrapped else split
