"""Keeps a folder from mixing the packs of two splittings, which would test on training images.

A splitting is one division of a set's images into train, val and test.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.formats.common.splits import SPLIT_NAMES, SPLIT_WORD
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.images import ImageStore
from gluon_reid.packing.dataset import PackedImages
from gluon_reid.packing.header import Header
from gluon_reid.packing.reader import PackFile


class _Pack(NamedTuple):
    name: str
    header: Header
    images: ImageStore | None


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
    paths = getattr(dataset, "paths", ())
    for path in paths if isinstance(paths, Sequence) else ():
        digest.update(ascii(_short_name(str(path))).encode())
    return digest.hexdigest()


def refuse_mixing(target: Path, header: Header, dataset: Sized, kept: Iterable[Path]) -> None:
    """Refuse to write a pack beside `kept` ones of another splitting."""
    images = getattr(dataset, "images", None)
    new = _Pack(target.stem, header, images if isinstance(images, ImageStore) else None)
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


def _short_name(path: str) -> str:
    """A file's name with that of its folder, which is all that a pack is sure to keep."""
    return "/".join(re.split(r"[/\\]", path)[-2:])


def _read(files: Iterable[Path]) -> list[_Pack]:
    packs = []
    for file in files:
        with suppress(DataError):  # opening it as a dataset says what is wrong
            pack = PackFile(MappedFile(file))
            images = PackedImages(pack) if pack.header.images else None
            packs.append(_Pack(file.stem, pack.header, images))
    return packs


def _conflict(first: _Pack, second: _Pack, compare_images: bool) -> bool:
    verdicts = [
        pack.header.other_splits[other.name] == other.header.fingerprint
        for pack, other in ((first, second), (second, first))
        if other.name in pack.header.other_splits and other.header.fingerprint
    ]
    if verdicts:
        return not any(verdicts)
    roles = roles_of(first.name), roles_of(second.name)
    must_be_apart = all(roles) and not roles[0] & roles[1] and "train" in roles[0] | roles[1]
    if not (compare_images and must_be_apart and first.images and second.images):
        return False
    return _share_an_image(first.images, second.images)


def _share_an_image(*stores: ImageStore) -> bool:
    """Whether an image is in both, under one name. Other copies are the source's own fault."""
    names = [list(map(_short_name, store.paths)) for store in stores]
    shared, keys = set(names[0]).intersection(names[1]), []
    for store, own in zip(stores, names, strict=True):
        rows = np.flatnonzero([name in shared for name in own])
        digests = store.digests(rows).tolist()
        keys.append(set(zip((own[row] for row in rows), digests, strict=True)))
    # A decoded pack of version 1 has no digests of its source's files, but has their whole paths.
    paths = set(filter(os.path.isabs, stores[0].paths))
    return bool(keys[0] & keys[1]) or not paths.isdisjoint(stores[1].paths)


def _may_share_identities(first: Header, second: Header) -> bool:
    """Images are slow to compare, and only re-ID sets are split by a draw of ours."""
    names = first.attributes.identity_names, second.attributes.identity_names
    return bool(names[0] and names[1] and set(names[0].values()) & set(names[1].values()))
