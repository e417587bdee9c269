"""Finds, by their content, the images that two splits or two labels share."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, raise_if_exhausted
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.images import ImageFiles, ImageStore
from gluon_reid.inspection.figures import labels_of
from gluon_reid.packing.splittings import roles_of

_HASHED_ROWS = 16
_TAIL_BYTES = 1024
_ROLES = ("train", "val", "test")

_Image = tuple[str, int]  # a split, and an index into it
_Key = Callable[[ImageStore, int], Hashable]


class Duplicate(NamedTuple):
    """The `image` of `split` is the same as `other` of `other_split`."""

    split: str
    image: str
    other_split: str
    other: str


class Copy(NamedTuple):
    """One of several equal images that have different labels."""

    images: ImageStore
    row: int
    label: str


def quick_hash(image: np.ndarray) -> int:
    """A number that equal images share, from a few of their rows."""
    return zlib.crc32(image[:: len(image) // _HASHED_ROWS + 1].tobytes())


def find_duplicates(
    datasets: Mapping[str, Any], hashes: Mapping[str, Sequence[int | None]] | None = None
) -> tuple[list[Duplicate], list[list[Copy]]]:
    """Each image that is also in an earlier split, and each that has several labels.

    Training splits count as the earliest. With each image's `quick_hash` (None if it is
    damaged), pixels are compared, and without them the files' bytes. Each test is made only on the
    images that passed the cheaper ones.
    """
    stores = {
        name: dataset.images
        for name, dataset in sorted(datasets.items(), key=lambda item: _order(item[0]))
        if isinstance(getattr(dataset, "images", None), ImageStore)
    }
    labels = {  # Folders of classes may be people. A large store of classes is spared the reading.
        name: own
        for name, store in stores.items()
        if isinstance(store, ImageFiles) or hasattr(datasets[name], "pids")
        if (own := labels_of(datasets[name]))
    }
    pairs = combinations([name for name in stores if name != EVERYTHING], 2)
    split_pairs = [(a, b) for a, b in pairs if not roles_of(a) & roles_of(b)]
    names = [name for name in stores if name in labels or any(name in pair for pair in split_pairs)]

    def by_label(group: list[_Image]) -> dict[str, _Image]:
        return {labels[name][index]: (name, index) for name, index in group if name in labels}

    def alike(images: Iterable[_Image], keys: Iterable[Hashable]) -> Iterator[list[_Image]]:
        groups = defaultdict(list)
        for image, key in zip(images, keys, strict=True):
            if key is not None:
                groups[key].append(image)
        for group in groups.values():
            splits = {name for name, _ in group}
            if group[1:] and (any(map(splits.issuperset, split_pairs)) or len(by_label(group)) > 1):
                yield group

    groups = [[(name, index) for name in names for index in range(len(stores[name]))]]
    tests: list[_Key] = [_pixels]
    if hashes is not None:
        groups = list(alike(groups[0], (hashes[name][index] for name, index in groups[0])))
    elif all(isinstance(stores[name], ImageFiles) for name in names):
        tests = [_length, _tail, _bytes]
    else:
        tests = [_bytes]
    for test in tests:
        groups = [
            part
            for group in groups
            for part in alike(group, (_try(test, stores[name], index) for name, index in group))
        ]
    copies = [
        [Copy(stores[name], index, label) for label, (name, index) in by_label(group).items()]
        for group in groups
    ]
    return _pairs(groups, stores, split_pairs), [each for each in copies if each[1:]]


def _order(split: str) -> tuple[int, int]:
    roles = roles_of(split)
    return len(roles) > 1, min(map(_ROLES.index, roles), default=len(_ROLES))


def _pairs(
    groups: list[list[_Image]], stores: dict[str, ImageStore], split_pairs: list[tuple[str, str]]
) -> list[Duplicate]:
    found: dict[frozenset[str], Duplicate] = {}  # `trainval` would repeat what `train` has shown
    for first, second in split_pairs:
        for group in groups:
            twin = next((stores[first].name(index) for name, index in group if name == first), None)
            for name, index in group:
                if twin and name == second:
                    image = stores[name].name(index)
                    found.setdefault(frozenset([image, twin]), Duplicate(name, image, first, twin))
    return sorted(found.values())


def _try(test: _Key, store: ImageStore, index: int) -> Hashable:
    try:
        return test(store, index)
    except (DataError, OSError, ValueError) as error:  # reading the image is what reports it
        raise_if_exhausted(error)
        return None


def _length(store: ImageStore, index: int) -> Hashable:
    path = store.paths[index]
    return os.path.getsize(path) or None if os.path.isfile(path) else None


def _tail(store: ImageStore, index: int) -> Hashable:
    """The files of one camera start alike."""
    with open(store.paths[index], "rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return zlib.crc32(file.read())


def _bytes(store: ImageStore, index: int) -> Hashable:
    data = store.encoded(index)
    return _pixels(store, index) if data is None else hashlib.sha256(data).digest()


def _pixels(store: ImageStore, index: int) -> Hashable:
    image = store.read(index)
    return image.shape, hashlib.sha256(image.tobytes()).digest()
