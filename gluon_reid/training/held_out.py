"""Keeps the images that a model was trained on, and copies of the queries, out of its test set.

Images are identified by their digests, so a renamed, copied or packed one is still known.
"""

import os
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gluon_reid.core.columns import Strings, frozen
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.images import ImageFiles, ImageStore
from gluon_reid.metrics.protocol import copies_of_queries
from gluon_reid.metrics.single_shot import trials_for
from gluon_reid.opening.open import open_reid
from gluon_reid.packing import pack_splits

NO_DIGESTS = frozen(np.empty(0, np.int64))

_SIDES = ("query", "gallery")
_digests: WeakKeyDictionary[ImageStore, np.ndarray] = WeakKeyDictionary()


class HeldOutSet(NamedTuple):
    """A query set and a gallery that hold no training image.

    Attributes:
        closed_set: Whether the model was trained on other photos of some of these people.
        notes: What was left out, and why.
    """

    query: ReidDataset
    gallery: ReidDataset
    closed_set: bool = False
    notes: tuple[str, ...] = ()


def digests_of(dataset: Any) -> np.ndarray:
    """Each image's digest. A user's own dataset has them if it names its files in `paths`."""
    images = getattr(dataset, "images", None)
    if not isinstance(images, ImageStore):
        paths = Strings(map(str, getattr(dataset, "paths", ())))
        images = ImageFiles(paths if all(map(os.path.isfile, paths)) else paths[:0])
    if images not in _digests:
        _digests[images] = images.digests(np.arange(len(images)))
    return _digests[images]


def trained_rows(dataset: Any, trained_on: np.ndarray) -> np.ndarray:
    """The rows of `dataset` whose images have one of these digests."""
    return np.flatnonzero(np.isin(digests_of(dataset), trained_on))


def refuse_trained_images(dataset: Any, trained_on: np.ndarray) -> None:
    """Refuse a query set or a gallery that holds a training image."""
    if len(rows := trained_rows(dataset, trained_on)):
        raise DataError(
            f"{dataset.paths[int(rows[0])]}: is in the test set, but the same image, or a copy, is "
            f"among the model's training images ({len(rows):,} in all), so the score would be too "
            "high; remove such images from the test set, or give a set of other photos"
        )


def open_held_out(
    root: PathLike, trained_on: np.ndarray, transform: Any = None, **options: Any
) -> HeldOutSet:
    """Open the test set at `root` for a model that was trained on these digests.

    If a drawn split has identities that were trained on, all those that were not take its place.
    A stated split that holds a training image is refused. `options` are those of `open_reid`.
    """
    query, gallery = (open_reid(root, split, transform, **options) for split in _SIDES)
    is_drawn, notes = getattr(query, "is_drawn", False), []
    if is_drawn and any(len(trained_rows(side, trained_on)) for side in (query, gallery)):
        sides = [query, gallery]
        if not pack_splits(root):  # Packs were drawn when they were written.
            everybody: dict[str, Any] = dict(options, test_fraction=1, report=Report(collect=True))
            sides = [open_reid(root, split, transform, **everybody) for split in _SIDES]
        seen = np.union1d(*(side.pids[trained_rows(side, trained_on)] for side in sides))
        query, gallery = (side.sample(np.flatnonzero(~np.isin(side.pids, seen))) for side in sides)
        if not len(query) or len(np.unique(gallery.pids)) < 2:  # One alone would score 100%.
            raise DataError(
                f"{root}: {len(seen):,} of its identities have training images of the model, or "
                "copies of them, and too few others can be tested; add other people, give another "
                "set, or leave out a joined set that repeats this one"
            )
        notes.append(f"left out {len(seen):,} identities that the model was trained on")
    for side in query, gallery:
        refuse_trained_images(side, trained_on)
    closed_set = not is_drawn and _is_closed_set(root, query, trained_on, options)
    return without_copies(HeldOutSet(query, gallery, closed_set, tuple(notes)))


def without_copies(tested: HeldOutSet) -> HeldOutSet:
    """Leave out the gallery images in which a query would find a copy of itself."""
    query, gallery = tested.query, tested.gallery
    keys = [np.stack([side.pids, digests_of(side)], axis=1) for side in (query, gallery)]
    if trials_for(query):  # Its galleries are drawn from both sides, so each image counts once.
        firsts = np.sort(np.unique(np.concatenate(keys[::-1]), axis=0, return_index=True)[1])
        name, kept = "query", firsts[firsts >= len(gallery)] - len(gallery)
    else:
        has_cameras = query.has_cameras and gallery.has_cameras
        cameras = (query.cameras, gallery.cameras) if has_cameras else ()
        name, kept = "gallery", np.flatnonzero(~copies_of_queries(*keys, *cameras))
    side = getattr(tested, name)
    if not (count := len(side) - len(kept)):
        return tested
    notes = (*tested.notes, f"left out {count:,} copies of queries")
    return tested._replace(**{name: side.sample(kept)}, notes=notes)


def _is_closed_set(
    root: PathLike, query: ReidDataset, trained_on: np.ndarray, options: dict[str, Any]
) -> bool:
    """Whether the set's own training split has a query's identity, in images that were used."""
    if not len(trained_on) or not getattr(query, "shares_identities", True):
        return False
    try:
        train = open_reid(root, "train", report=Report(collect=True), **options)
    except DataError:  # a set for testing alone
        return False
    shared = train.sample(np.flatnonzero(np.isin(_names(train), _names(query))))
    return bool(len(shared) and len(trained_rows(shared, trained_on)))


def _names(dataset: ReidDataset) -> list[str]:
    names = getattr(dataset, "identity_names", None) or {}
    return [names.get(pid, str(pid)) for pid in dataset.pids.tolist()]
