"""Masks and keypoints as columns, with the checks that they go through in any format."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from gluon_reid.core.columns import Ragged, offsets_of
from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import Shapes
from gluon_reid.datasets.outlines import MAX_REACH, Outline, encode_outlines, outline_box
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION, GroupedBoxes, count_boxes, has_area
from gluon_reid.formats.detection.options import IF_ANY, ReadOptions

MAX_KEYPOINTS = 10_000
VISIBLE = 2

Pairs = tuple[tuple[int, int], ...]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]")
_NO_SWAP: Pairs = ((0, 0),)  # no pairs at all would mean that they are unknown


def outline_column(
    objects: GroupedBoxes,
    outline_of: Callable[[int, int, int], Outline],
    options: ReadOptions,
    report: Report,
) -> Ragged | None:
    """The rows of `encode_outlines`, or None if no object has an outline.

    An object whose box does not fit its outline is given the outline's box.
    ``outline_of(object, height, width)`` may raise a `DataError`.
    """
    data, lengths, missing = bytearray(), [], []
    for image, size in enumerate(objects.sizes.tolist()):
        outlines = []
        for number in range(*objects.offsets[image : image + 2]):
            box, outline = objects.corners[number].tolist(), Outline()
            try:
                outline = _checked_outline(outline_of(number, *size), box, size)
                if not (around := outline_box(outline, *size)):
                    missing.append(number)
                elif not _fits(box, around) and (options.masks != IF_ANY or not _has_area(box)):
                    objects.corners[number] = around
                    report.repaired("boxes replaced by that of their mask", objects.locate(number))
            except DataError as error:
                report.error(objects.locate(number), f"{error}; or give masks=False (--no-masks)")
            outlines.append(outline)
        row = encode_outlines(outlines)
        data += row.data
        lengths.append(len(row))
    if len(missing) == len(objects.sources) and (options.masks == IF_ANY or missing):
        return None
    # An empty mask would teach that nothing is there.
    for number in missing if options.masks != IF_ANY else ():
        if not objects.ignore[number]:
            problem = "the box has no outline, though others have; draw it, leave out masks=True"
            kind = "boxes with no outline, flagged as ignored"
            unmatched(report, options.skip_unmatched, objects.locate(number), problem, kind)
            objects.ignore[number] = True
    return Ragged(np.frombuffer(data, np.int32), offsets_of(lengths))


def _checked_outline(outline: Outline, box: Sequence[float], size: Sequence[int]) -> Outline:
    """The outline in pixels, less the polygons of one or two points, which cover nothing."""
    polygons, reach = [], 0.0
    for polygon in outline.polygons:
        if len(polygon) % 2:
            raise DataError(f"a polygon has {len(polygon)} numbers; write an x and a y for each")
        if len(polygon) >= 6:
            polygons.append(polygon)
            reach = max(reach, max(polygon), -min(polygon))
    if reach > MAX_REACH * max(size):
        raise DataError(
            f"a polygon reaches to {reach:g}, far outside the image of {size[1]} x {size[0]} "
            "pixels; correct it"
        )
    is_tiny = _has_area(box) and max(box[2:]) <= 2 * LARGEST_FRACTION
    if reach <= LARGEST_FRACTION and not is_tiny:  # fractions of the image
        polygons = [(np.reshape(each, (-1, 2)) * size[::-1]).ravel().tolist() for each in polygons]
    return Outline(polygons, outline.runs)


def _has_area(box: Sequence[float]) -> bool:
    return box[2] > box[0] and box[3] > box[1]


def _fits(box: Sequence[float], around: Sequence[float]) -> bool:
    """Whether a box is the one around its mask, give or take 2 pixels and a tenth of its size."""
    if not _has_area(box):
        return False
    x1, y1, x2, y2 = box
    if max(x1 - around[2], y1 - around[3], around[0] - x2, around[1] - y2) > 2:
        raise DataError(
            f"the box {np.round(box, 1).tolist()} and its outline, within "
            f"{np.round(around, 1).tolist()}, do not meet; correct one of them"
        )
    slack = 2 + max(x2 - x1, y2 - y1) / 10
    return all(abs(own - other) <= slack for own, other in zip(box, around, strict=True))


def keypoint_column(
    objects: GroupedBoxes,
    points_of: Callable[[int, int, int], np.ndarray | None],
    least: int,
    options: ReadOptions,
    report: Report,
) -> Ragged | None:
    """Float32 (N, K, 3) for each image, or None if nothing tells K, which is at least ``least``.

    An object with an empty box is given the box around its keypoints.
    ``points_of(object, height, width)`` gives x, y and visibility, or raises a `DataError`.
    """
    limits = np.repeat(objects.sizes[:, ::-1], np.diff(objects.offsets), axis=0)
    data, counts = bytearray(), np.zeros(len(limits), np.int64)
    for number in range(len(limits)):
        try:
            own = points_of(number, limits.item(number, 1), limits.item(number, 0))
            if own is None:
                continue
            if len(own) > MAX_KEYPOINTS:
                raise DataError(
                    f"found {len(own):,} keypoints, over the limit of {MAX_KEYPOINTS:,}"
                )
            data += own.clip(-1e30, 1e30).astype(np.float32).data
            counts[number] = len(own)
        except DataError as error:
            report.error(objects.locate(number), str(error))
    most = max(least, counts.max(initial=0))
    points = np.zeros((len(counts), most, 3), np.float32)
    points[np.arange(most) < counts[:, None]] = np.frombuffer(data, np.float32).reshape(-1, 3)
    points[~(points[..., 2] > 0) | np.isnan(points).any(axis=2)] = 0
    if not most or (options.keypoints == IF_ANY and not points.any()):
        return None
    _check_points(points, limits[:, None], objects.locate, report)
    for number in np.flatnonzero(~has_area(objects.corners) & points.any(axis=(1, 2))):
        places = points[number, points[number, :, 2] > 0, :2]
        around = np.stack([places.min(axis=0) - 0.5, places.max(axis=0) + 0.5])
        objects.corners[number] = around.clip(0, limits[number]).ravel()
    return Ragged(points, objects.offsets)


def require_shapes(shapes: Shapes, options: ReadOptions, where: object, report: Report) -> Shapes:
    """Refuse a set that lacks the masks or keypoints that were asked for."""
    for name, column in ("masks", shapes.outlines), ("keypoints", shapes.keypoints):
        if getattr(options, name) is True and column is None:
            hint = " (COCO's are in person_keypoints_*.json)" * (name == "keypoints")
            report.error(
                where, f"none of its boxes has {name}{hint}; open it without asking for {name}"
            )
    return shapes


def _check_points(
    points: np.ndarray, limits: np.ndarray, locate: Callable[[int], str], report: Report
) -> None:
    places, marks = points[..., :2], points[..., 2]
    for box in np.flatnonzero((marks > VISIBLE).any(axis=1)):
        report.error(
            locate(box),
            f"a keypoint's visibility is {marks[box].max():g}; write x, y and then 0 for absent, "
            "1 for hidden or 2 for visible",
        )
    if 0 < np.abs(places).max(initial=0) <= LARGEST_FRACTION and (places % 1).any():
        kind = "boxes with keypoints in fractions of the image, scaled to pixels"
        count_boxes(report, kind, np.flatnonzero(marks.any(axis=1)), locate)
        places *= limits
    outside = np.flatnonzero(((places < 0) | (places > limits)).any(axis=(1, 2)))
    count_boxes(report, "boxes with keypoints outside the image, kept", outside, locate)


def mirrored_pairs(names: Sequence[str]) -> Pairs:
    """The keypoints whose names differ only in saying left or right, or l or r."""
    spaced = [" ".join(_WORD.findall(name)).lower() for name in names]
    number_of = {name: number for number, name in enumerate(spaced)}

    def pairs_by(left: str, right: str) -> set[tuple[int, int]]:
        twins = (number_of.get(re.sub(left, right, name), n) for n, name in enumerate(spaced))
        return {(min(pair), max(pair)) for pair in enumerate(twins) if pair[0] != pair[1]}

    pairs = pairs_by("left", "right") | pairs_by(r"\bl\b", "r")
    joined = pairs_by(r"^l\B", "r")  # lhip and rhip; but a lone pair may be lip and rip
    return tuple(sorted(pairs | joined if len(joined) > 1 else pairs))


def pairs_in_flip_idx(written: object, count: int, where: str) -> Pairs:
    """The pairs in Ultralytics' ``flip_idx``, which lists each keypoint's twin."""
    if not count or not written:
        return ()
    number_of = {str(number): number for number in range(count)}
    twins = [number_of.get(str(each), -1) for each in written] if isinstance(written, list) else []
    if len(twins) != count or any(twin < 0 or twins[twin] != n for n, twin in enumerate(twins)):
        raise DataError(
            f"{where}, flip_idx: found {written!r:.60}; for each of the {count} keypoints, "
            "list the number from 0 of the one that a flip swaps it with, or its own"
        )
    return tuple((n, twin) for n, twin in enumerate(twins) if n < twin) or _NO_SWAP


def flip_idx_of(pairs: Pairs, count: int) -> list[int]:
    """The inverse of `pairs_in_flip_idx`."""
    twins = dict(pairs) | {right: left for left, right in pairs}
    return [twins.get(number, number) for number in range(count)]
