"""Warnings of what makes a score misleading: shared images, missing classes, missing labels."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Problem, shown
from gluon_reid.inspection.duplicates import Copy, Duplicate
from gluon_reid.packing.splittings import roles_of

Figures = Mapping[str, Mapping[str, Any]]  # by split

_LISTED = 10  # duplicates for each two splits, and classes in a message
_LEAST_UNLABELLED = 3  # Fewer say nothing about a small split.


def shared_images(path: Path, duplicates: Sequence[Duplicate]) -> Iterator[Problem]:
    """A warning for each of the first images that two splits share, and one for the rest."""

    def splits(each: Duplicate) -> tuple[str, str]:
        return each.split, each.other_split

    unreported = sorted((each for each in duplicates if not _is_link_to_train(each)), key=splits)
    for (split, other_split), group in groupby(unreported, splits):
        shared = list(group)
        for _, image, _, other in shared[:_LISTED]:
            twin = "" if other == image else f", as {other}"
            yield Problem(
                "warning",
                image,
                f"duplicate: the same image is in {split} and in {other_split}{twin}, which "
                "flatters a score; remove it from one",
            )
        if shared[_LISTED:]:
            yield Problem(
                "warning",
                f"{path}, {split}",
                f"{len(shared):,} images in all are in {other_split} too; --json lists them as "
                "'duplicates'",
            )


def labelled_twice(conflicts: Sequence[Sequence[Copy]]) -> Iterator[Problem]:
    """A warning for each image that has several labels."""
    for first, second, *_ in conflicts:
        yield Problem(
            "warning",
            first.images.name(first.row),
            f"duplicate: the same image is under {first.label!r} and under {second.label!r}, as "
            f"{second.images.name(second.row)}; remove the one that is wrong",
        )


def _is_link_to_train(pair: Duplicate) -> bool:
    """Opening the set has reported those."""
    is_one_file = os.path.realpath(pair.image) == os.path.realpath(pair.other)
    return is_one_file and pair.image != pair.other and "train" in roles_of(pair.other_split)


def lacking_classes(path: Path, splits: Figures) -> Iterator[Problem]:
    """A warning for each split with no example of a class that another split has."""
    present = {
        name: [each for each, count in figures.get("classes", {}).items() if count]
        for name, figures in splits.items()
    }
    used = dict.fromkeys(each for classes in present.values() for each in classes)
    for name, classes in present.items():
        own = set(classes)
        if own and (lacking := [each for each in used if each not in own]):
            harm = "cannot be learnt" if "train" in roles_of(name) else "is not scored there"
            yield Problem(
                "warning",
                f"{path}, {name}",
                f"lacks {len(lacking):,} of the {len(used):,} classes in use "
                f"({shown(lacking, _LISTED)}), and such a class {harm}; move some examples to it",
            )


def unlabelled_images(where: str, unlabelled: int, images: int) -> Iterator[Problem]:
    """A warning if too many images have no labels to pass for backgrounds."""
    if 2 * unlabelled > images or (unlabelled >= _LEAST_UNLABELLED and 4 * unlabelled >= images):
        yield Problem(
            "warning",
            where,
            f"{unlabelled:,} of {images:,} images ({unlabelled / images:.0%}) have no labels; "
            "unless that is meant, restore their labels or remove them",
        )
