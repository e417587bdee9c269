"""What the detection formats share: their result, and the repairs that every box goes through."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.core.columns import Ragged, Strings, offsets_of, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.datasets.detection import NO_SHAPES, Shapes

MAX_SIDE = 1 << 24  # of a stated image size; float32 holds whole pixels up to here
LARGEST_FRACTION = 1.5  # further out than half the image, a coordinate is no fraction at all
SPLITS = ("train", "val", "test", "trainval")

_ROUNDING = 0.01  # pixels: a smaller overhang comes from printing decimals, and is no fault
_SAME_SPLIT = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
_FLAGS = {
    **dict.fromkeys(("", "0", "false", "no", "none", "nan", "unspecified"), False),
    **dict.fromkeys(("1", "true", "yes"), True),
}


class Annotations(NamedTuple):
    """A detection set as flat columns, with one row for each image."""

    paths: Strings
    boxes: Ragged
    labels: Ragged
    ignore: Ragged
    sizes: np.ndarray
    classes: tuple[str, ...]
    shapes: Shapes = NO_SHAPES


class RawBoxes(NamedTuple):
    """Boxes as a file gives them, in any order. ``owners`` are the indices of their images."""

    owners: ArrayLike
    corners: ArrayLike
    labels: ArrayLike
    ignore: ArrayLike
    locate: Callable[[int], str]  # where box i is written, for messages
    angles: ArrayLike | None = None  # in radians, by which each box is turned about its centre
    may_be_fractions: bool = False  # converters leave YOLO's fractions in formats made for pixels
    # Given which of these boxes are kept, in their new order, and their columns.
    read_shapes: Callable[[np.ndarray, Annotations], Shapes] | None = None

    def select(self, mask: np.ndarray) -> RawBoxes:
        """Only some of the boxes, each with the place where it is written."""
        if mask.all():
            return self
        chosen = np.flatnonzero(mask)
        owners, corners, labels, ignore = (np.asarray(column)[chosen] for column in self[:4])
        read_shapes = self.read_shapes
        return RawBoxes(
            owners,
            corners,
            labels,
            ignore,
            lambda box: self.locate(chosen[box]),
            None if self.angles is None else np.asarray(self.angles)[chosen],
            self.may_be_fractions,
            read_shapes and (lambda kept, found: read_shapes(chosen[kept], found)),
        )


def assemble(
    paths: Sequence[str], sizes: ArrayLike, classes: Iterable[str], raw: RawBoxes, report: Report
) -> Annotations:
    """Put corners in order, clip them, drop boxes with no area, and group the rest by image."""
    sizes = np.asarray(sizes, np.int64).reshape(-1, 2)
    owners = np.asarray(raw.owners, np.int64)
    labels, classes = np.asarray(raw.labels, np.int64), tuple(classes)
    given = np.asarray(raw.corners, np.float64).reshape(-1, 2, 2)
    limits = sizes.astype(np.float32)[owners, ::-1]
    if raw.may_be_fractions:
        given = _in_pixels(given, limits, raw.locate, report)
    if raw.angles is not None:
        given = _upright(given, np.asarray(raw.angles, np.float64), raw.locate, report)

    finite = np.isfinite(given).all(axis=(1, 2))
    for box in np.flatnonzero(~finite):
        report.error(raw.locate(box), "a coordinate is not a finite number; correct the box")
    low, high = np.minimum(given[:, 0], given[:, 1]), np.maximum(given[:, 0], given[:, 1])
    swapped = (given[:, 0] > given[:, 1]).any(axis=1)
    overhang = ((low < -_ROUNDING) | (high - limits > _ROUNDING)).any(axis=1)
    corners = np.hstack([low.clip(0, limits), high.clip(0, limits)]).astype(np.float32)
    kept = finite & (corners[:, 2:] > corners[:, :2]).all(axis=1)

    for kind, mask in (
        ("boxes with swapped corners, put in order", kept & swapped),
        ("boxes clipped to the image", kept & overhang),
        ("boxes with no area inside the image, left out", finite & ~kept),
    ):
        count_boxes(report, kind, np.flatnonzero(mask), raw.locate)
    repeats = _repeats(corners, owners, labels)
    count_boxes(report, "boxes that repeat another, kept", repeats[kept[repeats]], raw.locate)
    _count_namesakes(paths, classes, labels, raw.locate, report)

    order = np.flatnonzero(kept)
    order = order[np.argsort(owners[order], kind="stable")]
    offsets = offsets_of(np.bincount(owners[order], minlength=len(sizes)))
    found = Annotations(
        path_column(paths),
        Ragged(corners[order], offsets),
        Ragged(labels[order], offsets),
        Ragged(np.asarray(raw.ignore, bool)[order], offsets),
        sizes,
        classes,
    )
    return found._replace(shapes=raw.read_shapes(order, found)) if raw.read_shapes else found


def look_like_fractions(corners: np.ndarray) -> np.ndarray:
    """Which rows of coordinates are small enough to be fractions, and not all whole."""
    return (np.abs(corners) <= LARGEST_FRACTION).all(axis=-1) & (corners % 1 != 0).any(axis=-1)


def _in_pixels(
    given: np.ndarray, limits: np.ndarray, locate: Callable[[int], str], report: Report
) -> np.ndarray:
    small = np.flatnonzero(np.abs(given[:, 1, 0]) <= LARGEST_FRACTION)
    small = small[(np.abs(given[small]) <= LARGEST_FRACTION).all(axis=(1, 2))]
    fractions = small[look_like_fractions(given[small].reshape(-1, 4))]
    if len(fractions) and len(small) == len(given):
        kind = "boxes in fractions of the image, scaled to pixels (check that x, y is a corner)"
        count_boxes(report, kind, small, locate)
        return given * limits[:, None]
    kind = "boxes inside the image's first pixel, kept (convert them if they are fractions)"
    count_boxes(report, kind, fractions, locate)
    return given


def _upright(
    given: np.ndarray, angles: np.ndarray, locate: Callable[[int], str], report: Report
) -> np.ndarray:
    """Turned boxes become the upright ones that enclose them."""
    turned = np.flatnonzero(angles)
    if not len(turned):
        return given
    report.note(
        "rotated boxes, read as the upright box around each", locate(turned[0]), len(turned)
    )
    with np.errstate(all="ignore"):  # what is not finite is refused afterwards
        centres, halves = given[turned].mean(axis=1), np.abs(np.diff(given[turned], axis=1)) / 2
        cos, sin = np.abs([np.cos(angles[turned]), np.sin(angles[turned])])[..., None].round(12)
        reach = halves[:, 0] * cos + halves[:, 0, ::-1] * sin
        given = given.copy()
        given[turned] = np.stack([centres - reach, centres + reach], axis=1)
    return given


def _repeats(corners: np.ndarray, owners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The boxes that equal an earlier one. Sorting by a digest first is ten times as quick."""
    columns = (*corners.view(np.int64).T, owners, labels)
    digests = np.zeros(len(owners), np.int64)
    for column in columns:
        digests *= 0x5851F42D4C957F2D
        digests += column
    ordered = np.sort(digests)
    suspects = np.flatnonzero(np.isin(digests, ordered[1:][ordered[1:] == ordered[:-1]]))
    rows = np.column_stack([column[suspects] for column in columns])
    return np.delete(suspects, np.unique(rows, axis=0, return_index=True)[1])


def _count_namesakes(
    paths: Sequence[str],
    classes: Sequence[str],
    labels: np.ndarray,
    locate: Callable[[int], str],
    report: Report,
) -> None:
    if len(set(paths)) < len(paths):
        for path, count in Counter(paths).items():
            if count > 1:
                report.repaired("images that are listed more than once, kept", path)
    if len(set(classes)) < len(classes):
        # Roboflow's first category has no boxes, and may be called like a real one.
        first_label: dict[str, int] = {}
        for label, box in zip(*np.unique(labels, return_index=True), strict=True):
            if first_label.setdefault(classes[label], label) != label:
                where = f"{locate(box)}, {classes[label]!r}"
                report.repaired("classes that share a name, kept apart", where)


def count_boxes(report: Report, kind: str, boxes: np.ndarray, locate: Callable[[int], str]) -> None:
    """Report a repair that was made to each of ``boxes``."""
    if report.collect:
        for box in boxes:
            report.repaired(kind, locate(box))
    elif len(boxes):
        report.repaired(kind, locate(boxes[0]), len(boxes))


def existing_folder(path: PathLike, content: str) -> Path:
    """The absolute path of a folder that has to be there."""
    folder = expand(path)
    if not folder.is_dir():
        raise DataError(f"{folder}: no such folder; give the folder that holds {content}")
    return folder


def standard_split(name: str) -> str:
    """One spelling for each split: ``Valid`` and ``validation`` are ``val``."""
    return _SAME_SPLIT.get(name.lower(), name.lower())


def split_folder(relative_path: str) -> str | None:
    """The innermost folder on a file's path that is named after a split, such as ``train2017``."""
    for part in reversed(relative_path.split("/")[:-1]):
        if standard_split(part.rstrip("0123456789_-")) in SPLITS:
            return part
    return None


def pick_split(split: str, available: Sequence[str], where: object) -> str:
    """The available split that ``split`` means."""
    if split in available:
        return split
    for name in available:
        if standard_split(name) == standard_split(str(split)):
            return name
    found = f"choose from {', '.join(available)}, or" if available else "it has no splits, so"
    raise DataError(f"{where}: there is no split {split!r}; {found} pass split=None for everything")


def flag_value(written: object) -> bool | None:
    """A flag such as ``iscrowd``, however a tool or a data frame spelled it. None if it is none."""
    return _FLAGS.get(str(written).strip().lower().removesuffix(".0"))


def count_other_angle(written: Iterable[object], where: str, report: Report) -> None:
    """Tools differ on whether a bare ``angle`` is in degrees, and on whether the box has it."""
    texts = (str(each).strip() for each in written)
    if any(re.fullmatch(r"-?[\d.]+", text) and text.strip("-0.") for text in texts):
        report.repaired("boxes with an angle in an unknown unit, read as upright", where)
