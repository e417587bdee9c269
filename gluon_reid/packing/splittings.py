"""Keeps a folder from mixing the packs of two splittings, which would test on training images."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.formats.common.splits import SPLIT_NAMES, SPLIT_WORD
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.packing.header import Header
from gluon_reid.packing.reader import PackFile


class _Pack(NamedTuple):
    name: str
    header: Header
    paths: Callable[[], Iterable[str] | None]


def roles_of(split: str) -> set[str]:
    """Which of "train", "val" and "test" a split is for, by its name: `trainval` is for two.

    A query and a gallery are parts of one test, and a benchmark may put an image in both.
    """
    if split == EVERYTHING:
        return {"train", "val", "test"}
    words = SPLIT_WORD.findall(split.lower().replace("trainval", "train val"))
    return {name if name in ("train", "val") else "test" for name in map(SPLIT_NAMES.get, words)}


def fingerprint(dataset: Sized) -> str:
    """A digest of which images a split has. It stays the same when the dataset is moved."""
    digest = hashlib.blake2b(str(len(dataset)).encode(), digest_size=8)
    for path in _paths_of(dataset):
        digest.update(ascii(re.split(r"[/\\]", path)[-2:]).encode())
    return digest.hexdigest()


def refuse_mixing(target: Path, header: Header, dataset: Sized, kept: Iterable[Path]) -> None:
    """Refuse to write a pack beside `kept` ones of another splitting."""
    new = _Pack(target.stem, header, lambda: _paths_of(dataset))
    if stale := [f"{old.name}.arrow" for old in _read(kept) if _conflict(new, old, True)]:
        raise DataError(
            f"the folder already holds {' and '.join(stale)} from another splitting of the "
            "images, so a model could be tested on what it was trained on; pack into a new "
            "folder, remove the earlier packs, or pack all the splits in one go"
        )


def require_one_splitting(files: Mapping[str, Path]) -> None:
    """Refuse a folder whose packs are known to come from two splittings."""
    for first, second in combinations(_read(files.values()) if len(files) > 1 else (), 2):
        if _conflict(first, second, _may_share_identities(first.header, second.header)):
            raise DataError(
                f"{files[first.name]}: this pack and {files[second.name].name} come from two "
                "splittings of the images, so a model could be tested on what it was trained on; "
                "pack the source again, into a new folder"
            )


def _paths_of(dataset: Sized) -> Iterable[str]:
    paths = getattr(dataset, "paths", ())
    return map(str, paths) if isinstance(paths, Sequence) else ()


def _read(files: Iterable[Path]) -> list[_Pack]:
    packs = []
    for file in files:
        with suppress(DataError):  # opening it as a dataset says what is wrong
            pack = PackFile(MappedFile(file))
            packs.append(_Pack(file.stem, pack.header, pack.source_paths))
    return packs


def _conflict(first: _Pack, second: _Pack, compare_paths: bool) -> bool:
    verdicts = [
        pack.header.other_splits[other.name] == other.header.fingerprint
        for pack, other in ((first, second), (second, first))
        if other.name in pack.header.other_splits and other.header.fingerprint
    ]
    if verdicts:
        return not any(verdicts)
    roles = roles_of(first.name), roles_of(second.name)
    are_rivals = all(roles) and not roles[0] & roles[1] and "train" in roles[0] | roles[1]
    if not (compare_paths and are_rivals):
        return False
    own, others = (map(os.path.normpath, pack.paths() or ()) for pack in (first, second))
    return not set(filter(os.path.dirname, own)).isdisjoint(others)  # a bare name proves nothing


def _may_share_identities(first: Header, second: Header) -> bool:
    """Paths are slow to compare, and only re-ID sets are split by a draw of ours."""
    names = first.attributes.identity_names, second.attributes.identity_names
    return bool(names[0] and names[1] and set(names[0].values()) & set(names[1].values()))
