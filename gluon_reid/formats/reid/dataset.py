"""Re-ID datasets over image files: Market-1501 and the other layouts, alone or joined."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.datasets.joined_images import join_images
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.formats.reid.benchmarks import MARKET_STYLE
from gluon_reid.formats.reid.layouts import LAYOUTS
from gluon_reid.formats.reid.reading import read_reid
from gluon_reid.formats.reid.records import (
    SPLITS,
    Layout,
    ReidColumns,
    ReidKeywords,
    ReidOptions,
    Request,
    split_named,
)
from gluon_reid.images import ImageFiles

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ReidFiles(ReidDataset):
    """One split of a re-ID set whose images are files, or boxes in them.

    Attributes:
        layout: The name of the layout that was recognised.
        identity_names: Each pid's identity as its folder, file name or manifest spells it.
        is_drawn: Whether `test_fraction` chose the test identities, and not the files.
        shares_identities: Whether one name in the training and the test split is one person.
        report: The counts of what was left out.
    """

    def __init__(
        self,
        columns: ReidColumns,
        split: str,
        transform: Callable[..., Any] | None,
        report: Report,
    ) -> None:
        super().__init__(
            columns.images,
            columns.pids,
            columns.cameras,
            split=split,
            transform=transform,
            tracklets=columns.tracklets,
            frame_numbers=columns.frame_numbers,
        )
        self.layout: str = columns.layout.name
        self.identity_names: dict[int, str] = columns.names
        self.is_drawn: bool = columns.is_drawn
        self.shares_identities: bool = columns.layout.shares_identities
        self.report: Report = report


@public()
class Market1501(ReidFiles):
    """One split of Market-1501, as `ReidSample(image, label, camera)`.

    `label` is the class index on `train` and the person id elsewhere. Junk images (id -1) are left
    out and counted in `report`. Distractors (id 0000) stay.

    Args:
        root: The version folder, or its parent.
        split: `train`, `query` or `gallery`. `test` means `gallery`.
        transform: Is applied to each image.
        report: Takes what was left out.
        options: The fields of `ReidOptions`, such as `ignore_cameras`.

    Example::

        train = Market1501("~/data/market1501", "train", transform=transforms.reid_train())
    """

    def __init__(
        self,
        root: PathLike,
        split: str = "train",
        transform: Callable[..., Any] | None = None,
        *,
        report: Report | None = None,
        **options: Unpack[ReidKeywords],
    ) -> None:
        split, report = split_named(split), report or Report()
        request = Request([split], ReidOptions.from_keywords(options), report)
        columns = _read_split(root, request, MARKET_STYLE)
        super().__init__(columns, split, transform, report)
        report.warn(root)


def open_reid(
    root: PathLike,
    split: str = "train",
    transform: Callable[..., Any] | None = None,
    *,
    report: Report | None = None,
    trained_identities: Collection[str] = (),
    **options: Unpack[ReidKeywords],
) -> ReidFiles:
    """`gr.open_reid` for a folder or a manifest. No drawn split holds out `trained_identities`."""
    split, report = split_named(split), report or Report()
    request = Request([split], ReidOptions(**options), report, trained_identities)
    dataset = ReidFiles(_read_split(root, request, LAYOUTS), split, transform, report)
    report.warn(root)
    return dataset


def open_reid_splits(
    root: PathLike, *, report: Report | None = None, **options: Unpack[ReidKeywords]
) -> dict[str, ReidFiles]:
    """`open_reid` for every split that has images, in one pass: each problem is found once."""
    report = report or Report()
    found = read_reid(root, Request(SPLITS, ReidOptions(**options), report), LAYOUTS)
    report.warn(root)
    return {split: ReidFiles(columns, split, None, report) for split, columns in found.items()}


def _read_split(root: PathLike, request: Request, layouts: tuple[Layout, ...]) -> ReidColumns:
    (split,) = request.splits
    if not (found := read_reid(root, request, layouts)):
        raise DataError(
            f"{expand(root)}: found no images for the split {split!r}; restore its folder or rows. "
            "A set without splits needs a test_fraction between 0 and 1, and an identity with two "
            "or more images"
        )
    return found[split]


def from_pairs(
    items: Iterable[Any],
    split: str,
    transform: Callable[..., Any] | None,
    *,
    ignore_cameras: bool = False,
    **options: Any,
) -> ReidDataset:
    """One split from `(path, id)` or `(path, id, camera)` items, as GluonCV's `LabelList` has."""
    split, rows = split_named(split), list(items)
    if options:
        raise DataError(
            f"{min(options)}: has no effect on a list of pairs, which is one split; leave it out"
        )
    if not rows:
        raise DataError("the list of (path, id) pairs is empty; check what was to fill it")
    for index, row in enumerate(rows):
        if not (
            isinstance(row, tuple | list)
            and len(row) in (2, 3)
            and len(row) == len(rows[0])
            and isinstance(row[0], str | os.PathLike)
            and all(isinstance(number, Integral) for number in row[1:])
        ):
            raise DataError(
                f"item {index}: found {row!r:.200}; make every item (path, id), or every item "
                "(path, id, camera), with whole numbers"
            )
        if not expand(row[0]).is_file():
            raise DataError(f"item {index}: there is no file {row[0]}; correct or remove the item")
    paths, pids, *cameras = zip(*rows, strict=True)
    images = ImageFiles(Strings([str(expand(path)) for path in paths]))
    known = cameras[0] if cameras and not ignore_cameras else None
    return ReidDataset(images, pids, known, split=split, transform=transform)


@public()
def join_reid(datasets: Iterable[Any], transform: Callable[..., Any] | None = None) -> ReidDataset:
    """Join re-ID sets into one training set.

    Identities and cameras are numbered afresh from 1, set after set, so that no two sets share
    one. If any set has no cameras, the result has none. Beside a set with tracklets, each image of
    a set without them is a tracklet of its own.

    Args:
        datasets: Folders, packs or views of them.
        transform: Replaces the sets' own.

    >>> gr.join_reid([gr.open_reid("market"), gr.open_reid("market", "query")]).num_classes
    6
    """
    parts = list(datasets)
    if not parts:
        raise DataError("join_reid: expected re-ID datasets, found none; pass a list of them")
    for position, part in enumerate(parts):
        if not (hasattr(part, "pids") and hasattr(part, "images")):
            raise DataError(
                f"join_reid: item {position} is a {type(part).__name__}; pass a list of datasets "
                "from open_reid"
            )
        if transform is None and part.is_transformed:
            raise DataError(
                f"join_reid: dataset {position} has a transform, which joining would drop; pass "
                "it as join_reid(datasets, transform=...)"
            )
    has_cameras = all(part.has_cameras for part in parts)
    return ReidDataset(
        join_images([part.images for part in parts]),
        _numbered_apart([part.pids for part in parts]),
        _numbered_apart([part.cameras for part in parts]) if has_cameras else None,
        transform=transform,
        tracklets=_joined_tracklets(parts),
    )


def _joined_tracklets(parts: list[Any]) -> np.ndarray | None:
    columns = [getattr(part, "tracklets", None) for part in parts]
    if all(column is None for column in columns):
        return None
    pairs = zip(parts, columns, strict=True)
    return _numbered_apart([np.arange(len(part)) if own is None else own for part, own in pairs])


def _numbered_apart(columns: list[np.ndarray]) -> np.ndarray:
    numbered, first = [], 1
    for column in columns:
        values, ranks = np.unique(column, return_inverse=True)
        numbered.append(first + ranks)
        first += len(values)
    return np.concatenate(numbered)


def check_protocol(query: ReidDataset, gallery: ReidDataset) -> None:
    """Refuse a test set in which no query can be scored. Call it before training, not after."""
    where = query.describe(0) if len(query) else "query"
    if not np.isin(query.pids, gallery.pids).any():
        raise DataError(
            f"{where}: neither this query's identity nor any other's is in the gallery; put more "
            "images of the same identities there"
        )
    if not (query.has_cameras and gallery.has_cameras):
        if getattr(query, "tracklets", None) is not None and query.paths[0] in gallery.paths:
            raise DataError(
                f"{where}: is a query and in the gallery too, so without cameras it would match "
                "itself; keep the cameras, or pack the set again with ignore_cameras=True"
            )
        return
    seen_by: dict[int, set[int]] = {}
    for pid, camera in zip(gallery.pids.tolist(), gallery.cameras.tolist(), strict=True):
        seen_by.setdefault(pid, set()).add(camera)
    pairs = zip(query.pids.tolist(), query.cameras.tolist(), strict=True)
    if not any(seen_by.get(pid, set()) - {camera} for pid, camera in pairs):
        raise DataError(
            f"{where}: this and every other test identity was seen by one camera only, and matches "
            "from the query's own camera do not count; set ignore_cameras=True to score without "
            "cameras"
        )
