"""A re-ID set from a list of paths and ids, as GluonCV's `LabelList` gives."""

import os
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import expand
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.formats.reid.records import split_named
from gluon_reid.images import ImageFiles


def from_pairs(
    items: Iterable[Any],
    split: str,
    transform: Callable[..., Any] | None,
    *,
    ignore_cameras: bool = False,
    report: Report | None = None,
    **options: Any,
) -> ReidDataset:
    """Every `(path, id)` or `(path, id, camera)` of `items`, in order, as the split `split`."""
    split = split_named(split)
    for name in options:
        raise DataError(
            f"{name}: has no effect on a list of pairs, which is one split; leave it out"
        )
    rows = list(items)
    if not rows:
        raise DataError("the list of (path, id) pairs is empty; check what was to fill it")
    for index, row in enumerate(rows):
        _check(row, index, rows[0])
    paths, pids, *cameras = zip(*rows, strict=True)
    images = ImageFiles(Strings([str(expand(path)) for path in paths]))
    known = cameras[0] if cameras and not ignore_cameras else None
    return ReidDataset(images, pids, known, split=split, transform=transform)


def _check(row: Any, index: int, first: Any) -> None:
    if not (
        isinstance(row, tuple | list)
        and len(row) in (2, 3)
        and len(row) == len(first)
        and isinstance(row[0], str | os.PathLike)
        and all(isinstance(number, Integral) for number in row[1:])
    ):
        raise DataError(
            f"item {index}: found {row!r:.200}; make every item (path, id), or every item "
            "(path, id, camera), with whole numbers"
        )
    if not expand(row[0]).is_file():
        raise DataError(f"item {index}: there is no file {row[0]}; correct or remove the item")
