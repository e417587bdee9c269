"""What the detection formats share: their result, and the repairs that every box goes through."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.core.columns import Ragged, Strings, offsets_of, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.datasets.detection import NO_SHAPES, Shapes
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.detection.options import IF_ANY, ReadOptions

MAX_SIDE = 1 << 24  # of a stated image size; float32 holds whole pixels up to here
LARGEST_FRACTION = 1.5  # further out than half the image, a coordinate is no fraction at all

_ROUNDING = 0.01  # pixels: a smaller overhang comes from printing decimals, and is no fault
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_FLAGS = {
    **dict.fromkeys(("", "0", "false", "no", "none", "nan", "unspecified"), False),
    **dict.fromkeys(("1", "true", "yes"), True),
}

Locate = Callable[[int], str]  # says where a box is written, for messages


class Annotations(NamedTuple):
    """A detection set as flat columns, with one row for each image."""

    paths: Strings
    boxes: Ragged
    labels: Ragged
    ignore: Ragged
    sizes: np.ndarray
    classes: tuple[str, ...]
    shapes: Shapes = NO_SHAPES

    def take(self, rows: Sequence[int]) -> "Annotations":
        """The set of only those images, in that order."""

        def taken(column: Any) -> Any:
            return column.take(rows) if isinstance(column, Ragged | Strings) else column

        shapes = Shapes(*map(taken, self.shapes))
        return Annotations(*map(taken, self))._replace(sizes=self.sizes[list(rows)], shapes=shapes)


class GroupedBoxes(NamedTuple):
    """Boxes in the order of their images. Reading shapes may change ``corners`` and ``ignore``."""

    sources: np.ndarray  # each one's place among the `RawBoxes`
    corners: np.ndarray
    ignore: np.ndarray
    offsets: np.ndarray
    sizes: np.ndarray
    locate: Locate


ReadShapes = Callable[[GroupedBoxes, ReadOptions, Report], Shapes]


class RawBoxes(NamedTuple):
    """Boxes as a file gives them, in any order. ``owners`` are their images, or -1 for a fault."""

    owners: ArrayLike
    corners: ArrayLike
    labels: ArrayLike
    ignore: ArrayLike
    locate: Locate
    angles: ArrayLike | None = None  # in radians, by which each box is turned about its centre
    may_be_fractions: bool = False  # converters leave YOLO's fractions in formats made for pixels
    read_shapes: ReadShapes | None = None


def assemble(
    paths: Sequence[str],
    sizes: ArrayLike,
    classes: Iterable[str],
    raw: RawBoxes,
    options: ReadOptions,
    report: Report,
) -> Annotations:
    """Put corners in order, clip them, drop boxes with no area, and group the rest by image."""
    sizes, classes = np.asarray(sizes, np.int64).reshape(-1, 2), tuple(classes)
    owners, labels = np.asarray(raw.owners, np.int64), np.asarray(raw.labels, np.int64)
    given = np.array(raw.corners, np.float64).reshape(-1, 2, 2)
    given[owners < 0] = 0
    limits = np.vstack([sizes, (0, 0)]).astype(np.float32)[owners, ::-1]
    if raw.may_be_fractions:
        given = _in_pixels(given, limits, raw.locate, options, report)
    if raw.angles is not None:
        given = _upright(given, np.asarray(raw.angles, np.float64), raw.locate, report)
    corners, ignore = _clipped(given, limits, raw.locate, report), np.asarray(raw.ignore, bool)

    def objects_of(chosen: np.ndarray) -> GroupedBoxes:
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(owners[rows], kind="stable")]
        offsets = offsets_of(np.bincount(owners[rows], minlength=len(sizes)))
        return GroupedBoxes(
            rows, corners[rows], ignore[rows], offsets, sizes, lambda n: raw.locate(rows[n])
        )

    # An empty box is replaced by that of its shape, whether or not shapes were asked for.
    asking = {"mask": ReadOptions(masks=IF_ANY), "keypoints": ReadOptions(keypoints=IF_ANY)}
    for shape, asked in asking.items():
        if raw.read_shapes and (is_empty := ~has_area(corners) & (owners >= 0)).any():
            empty = objects_of(is_empty)
            with suppress(DataError):
                raw.read_shapes(empty, asked, Report(collect=True))
            corners[empty.sources] = empty.corners
            mended = empty.sources[has_area(empty.corners)]
            count_boxes(report, f"boxes replaced by that of their {shape}", mended, raw.locate)
    kept = has_area(corners)
    _report_left_out(np.flatnonzero(~kept & (owners >= 0)), given, raw.locate, options, report)
    repeats = _repeats(corners, owners, labels)
    count_boxes(report, "boxes that repeat another, kept", repeats[kept[repeats]], raw.locate)

    objects = objects_of(kept)
    shapes = raw.read_shapes(objects, options, report) if raw.read_shapes else NO_SHAPES
    columns = objects.corners, labels[objects.sources], objects.ignore
    if options.classes is None:
        _count_shared_names(classes, columns[1], objects.locate, report)
    boxes, own_labels, flags = (Ragged(column, objects.offsets) for column in columns)
    found = Annotations(path_column(paths), boxes, own_labels, flags, sizes, classes, shapes)
    _check_repeated_images(paths, found, options, report)
    return found


def has_area(corners: np.ndarray) -> np.ndarray:
    """Which rows of corners are boxes that are not empty."""
    return (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])


def _clipped(given: np.ndarray, limits: np.ndarray, locate: Locate, report: Report) -> np.ndarray:
    low, high = np.minimum(given[:, 0], given[:, 1]), np.maximum(given[:, 0], given[:, 1])
    corners = np.hstack([low.clip(0, limits), high.clip(0, limits)]).astype(np.float32)
    corners[~np.isfinite(given).all(axis=(1, 2))] = 0
    kept = has_area(corners)
    for kind, mask in (
        ("boxes with swapped corners, put in order", given[:, 0] > given[:, 1]),
        ("boxes clipped to the image", (low < -_ROUNDING) | (high - limits > _ROUNDING)),
    ):
        count_boxes(report, kind, np.flatnonzero(kept & (mask[:, 0] | mask[:, 1])), locate)
    return corners


def _report_left_out(
    boxes: np.ndarray,
    given: np.ndarray,
    locate: Locate,
    options: ReadOptions,
    report: Report,
) -> None:
    """A box with no area marks nothing, but one outside the image was drawn on another."""
    empty = []
    for box in boxes.tolist():
        if not np.isfinite(given[box]).all():
            report.error(locate(box), "a coordinate is missing or not a finite number; correct it")
        elif np.ptp(given[box], axis=0).min() > _ROUNDING:
            problem = "the box lies outside its image; correct the box or the image's size"
            kind = "boxes outside the image, left out"
            unmatched(report, options.skip_unmatched, locate(box), problem, kind)
        else:
            empty.append(box)
    kind = "boxes with no area, left out"
    if len(empty) > max(2, len(given) / 2):
        problem = "this box and most others have no width or height; export the boxes again"
        unmatched(report, options.skip_unmatched, locate(empty[0]), problem, kind, len(empty))
    else:
        count_boxes(report, kind, np.array(empty), locate)


def look_like_fractions(corners: np.ndarray) -> np.ndarray:
    """Which rows of coordinates are small enough to be fractions, and not all whole."""
    return (np.abs(corners) <= LARGEST_FRACTION).all(axis=-1) & (corners % 1 != 0).any(axis=-1)


def _in_pixels(
    given: np.ndarray,
    limits: np.ndarray,
    locate: Locate,
    options: ReadOptions,
    report: Report,
) -> np.ndarray:
    """Scale the boxes if all are in fractions. Fractions among pixels are an error."""
    small = np.flatnonzero(np.abs(given[:, 1, 0]) <= LARGEST_FRACTION)  # by x2 first, for speed
    small = small[(np.abs(given[small]) <= LARGEST_FRACTION).all(axis=(1, 2))]
    fractions = small[look_like_fractions(given[small].reshape(-1, 4))]
    if len(fractions) and len(small) == len(given):
        for box in np.flatnonzero((given[:, 0] > given[:, 1]).any(axis=1)):
            problem = "the box, in fractions, ends before it starts, so it may be a centre and size"
            report.error(locate(box), f"{problem}; write its corners, in pixels")
        kind = "boxes in fractions of the image, scaled to pixels"
        count_boxes(report, kind, small, locate)
        return given * limits[:, None]
    for box in fractions:
        problem = "the box is in fractions of the image, but others are in pixels; convert it"
        kind = "boxes in fractions among boxes in pixels, left out"
        unmatched(report, options.skip_unmatched, locate(box), problem, kind)
    given[fractions] = 0
    return given


def _upright(given: np.ndarray, angles: np.ndarray, locate: Locate, report: Report) -> np.ndarray:
    """Turned boxes become the upright ones that enclose them."""
    turned = np.flatnonzero(angles)
    if len(turned):
        kind = "rotated boxes, read as the upright box around each"
        report.note(kind, locate(turned[0]), len(turned))
    with np.errstate(all="ignore"):  # what is not finite is refused afterwards
        centres, halves = given[turned].mean(axis=1), np.abs(np.diff(given[turned], axis=1)) / 2
        cos, sin = np.abs([np.cos(angles[turned]), np.sin(angles[turned])])[..., None].round(12)
        reach = halves[:, 0] * cos + halves[:, 0, ::-1] * sin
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


def _check_repeated_images(
    paths: Sequence[str], found: Annotations, options: ReadOptions, report: Report
) -> None:
    """Each copy of an image would have the other's objects as its background."""
    if not count_repeated_images(paths, report):
        return
    firsts: dict[str, int] = {}
    for row, path in enumerate(paths):
        first = firsts.setdefault(path, row)
        if not all(np.array_equal(each[first], each[row]) for each in (found.boxes, found.labels)):
            problem = "is annotated twice, with different boxes; merge the two"
            kind = "images with two different annotations, kept twice"
            unmatched(report, options.skip_unmatched, path, problem, kind)


def count_repeated_images(paths: Sequence[str], report: Report) -> bool:
    """Report the paths that are listed more than once, and say whether there are any."""
    if len(set(paths)) == len(paths):
        return False
    for path, count in Counter(paths).items():
        if count > 1:
            report.repaired("images that are listed more than once, kept", path)
    return True


def _count_shared_names(
    classes: Sequence[str], labels: np.ndarray, locate: Locate, report: Report
) -> None:
    if len(set(classes)) < len(classes):
        # Roboflow's first category has no boxes, and may be called like a real one.
        first_label: dict[str, int] = {}
        for label, box in zip(*np.unique(labels, return_index=True), strict=True):
            if first_label.setdefault(classes[label], label) != label:
                where = f"{locate(box)}, {classes[label]!r}"
                report.repaired("classes that share a name, kept apart", where)


def count_boxes(report: Report, kind: str, boxes: np.ndarray, locate: Locate) -> None:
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


def flag_value(written: object) -> bool | None:
    """A flag such as ``iscrowd``, however a tool or a data frame spelled it. None if it is none."""
    return _FLAGS.get(str(written).strip().lower().removesuffix(".0"))


def angle_in_radians(written: Iterable[object], options: ReadOptions) -> float:
    """A box's bare ``angle``. Tools differ on its unit, and on whether it turns the box."""
    texts = (str(each).strip() for each in written)
    angles = [float(text) for text in texts if re.fullmatch(_NUMBER, text) and float(text)]
    if not angles or options.angle_unit == "ignore":
        return 0.0
    if options.angle_unit is None:
        unit = "degrees" if abs(angles[0]) > math.tau or angles[0].is_integer() else "radians"
        raise DataError(
            f"the box has the angle {angles[0]:g}, in no stated unit; give angle_unit={unit!r} "
            f"(--angle-unit {unit}) to turn it about its centre, or 'ignore' if it is upright"
        )
    return math.radians(angles[0]) if options.angle_unit == "degrees" else angles[0]
