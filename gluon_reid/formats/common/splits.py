"""The names of splits, the folders that have them, and links between those."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from gluon_reid.core.errors import DataError, Report, raise_if_exhausted
from gluon_reid.core.files import PathLike, RealPaths, is_litter
from gluon_reid.formats.format import EVERYTHING

_Source = TypeVar("_Source")
_Dataset = TypeVar("_Dataset")

# What people call splits. In re-ID, "test" is divided into queries and a gallery unless queries
# are given.
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "query": "query",
    "probe": "query",
    "gallery": "gallery",
    "test": "test",
    "testing": "test",
}
# `train` and `val` together, as the layumi baseline prepares a set.
WHOLE_TRAIN = ("train_all", "trainval")
_COPIES = (*WHOLE_TRAIN, "multi-query")
SPLITS = ("train", "val", "test", "trainval")  # of a set that is not for re-ID, in their order
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)}|trainval)(?![a-z])", re.IGNORECASE)


def standard_split(name: str) -> str:
    """A split's usual name: "val" for "Validation". Any other name is put in lower case."""
    return SPLIT_NAMES.get(name.lower(), name.lower())


def split_in(name: str) -> str | None:
    """The one split that a longer name mentions: "train" for "train2017" or "training_set"."""
    splits = set(map(standard_split, SPLIT_WORD.findall(name)))
    return splits.pop() if len(splits) == 1 else None


def split_folder(relative_path: str) -> str | None:
    """The innermost folder on a file's path that is named after a split, such as `train2017`."""
    for part in reversed(relative_path.split("/")[:-1]):
        if unnumbered_split(part) in SPLITS:
            return part
    return None


def splits_of_paths(paths: Sequence[str], root: Path) -> list[str]:
    """The folder of a split that each file below `root` lies in, or all "" if any lies in none."""
    start = os.path.join(os.path.normpath(root), "")
    inner = (
        path[len(start) :].split(os.sep)[:-1] if path.startswith(start) else () for path in paths
    )
    found = [next((name for name in names if name.lower() in SPLIT_NAMES), "") for names in inner]
    return found if all(found) else [""] * len(found)


def unnumbered_split(name: str) -> str:
    """`standard_split` of a name such as `val2017`."""
    return standard_split(name.rstrip("0123456789_-"))


def pick_split(split: str, available: Sequence[str], where: object) -> str:
    """The one available split that `split` means: "valid" or "val2017" for "val"."""
    usual = standard_split(str(split))
    for alike in (
        [name for name in available if name == split],
        [name for name in available if standard_split(name) == usual],
        [name for name in available if unnumbered_split(name) == usual],
    ):
        if len(alike) == 1:
            return alike[0]
    found = f"choose from {', '.join(available)}, or" if available else "it has no splits, so"
    raise DataError(f"{where}: there is no split {split!r}; {found} pass split=None for everything")


def by_stem(files: Collection[Path]) -> dict[str, Path]:
    """Files that are each a split, by their stems. Those that share a stem keep their suffix."""
    stems = Counter(file.stem for file in files)
    return {file.stem if stems[file.stem] == 1 else file.name: file for file in files}


def open_each(
    sources: Mapping[str, _Source], opener: Callable[[_Source], _Dataset], report: Report
) -> dict[str, _Dataset]:
    """Open each split. A collecting `report` lists those that fail, and they are left out."""
    splits = {}
    for name, source in sources.items():
        with report.attempt():
            splits[name] = opener(source)
    return splits


def subfolders(folder: Path) -> list[Path]:
    """The sorted folders in `folder`, less hidden ones; none if it cannot be listed."""
    try:
        with os.scandir(folder) as scan:
            return sorted(Path(e.path) for e in scan if not is_litter(e.name) and _is_folder(e))
    except OSError as error:
        raise_if_exhausted(error)
        return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # Unlike the entry's own method, this does not raise for links that lead to each other.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def folders_named(root: Path, names: Iterable[str]) -> dict[str, Path]:
    """Those of `names`, all in lower case, that `root` has a folder for."""
    found = {folder.name.lower(): folder for folder in subfolders(root)}
    return {name: found[name] for name in names if name in found}


def split_folders(root: Path) -> dict[Path, str]:
    """The folders of splits in `root`, each with the split's usual name."""
    folders = subfolders(root)
    found = {f: SPLIT_NAMES[f.name.lower()] for f in folders if f.name.lower() in SPLIT_NAMES}
    whole = [folder for folder in folders if folder.name.lower() in WHOLE_TRAIN]
    if whole and "train" not in found.values():
        return {whole[0]: "train"} | {f: split for f, split in found.items() if split != "val"}
    return found


def repeats_splits(folder: Path) -> bool:
    """Whether a folder beside the splits is known to hold their images again."""
    if standard_split(folder.name) == "val":
        return folder not in split_folders(folder.parent)  # `train_all` stands for it
    return folder.name.lower() in _COPIES


def report_linked(trained: Iterable[PathLike], tested: Iterable[PathLike], report: Report) -> None:
    """Refuse what is tested on under one name and trained on under another.

    The same name in both is no accident: `trainval` holds `train`, and toy sets test on it.
    """
    real, names = RealPaths(), dict.fromkeys(map(str, trained))
    twins = {real(name): name for name in names}
    for name in map(str, tested):
        if name not in names and (twin := twins.get(real(name))):
            report.error(
                name,
                f"is in a test split, but a link makes it the same as {twin} in train; remove it "
                "from one of them, or replace the link by a copy if that is meant",
            )


def report_linked_splits(paths: Mapping[str, Iterable[PathLike]], report: Report) -> None:
    """`report_linked` for the paths of each split of a set, by the split's name."""
    trained = [name for name in paths if "train" in name.lower()]
    if trained and (tested := [name for name in paths if name not in (*trained, EVERYTHING)]):
        report_linked(
            (path for name in trained for path in paths[name]),
            (path for name in tested for path in paths[name]),
            report,
        )
