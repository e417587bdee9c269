"""The outlines, keypoints and areas of COCO's annotations."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gluon_reid.core.columns import Ragged
from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import Shapes
from gluon_reid.datasets.outlines import Outline, covers, runs_of_text
from gluon_reid.formats.coco.records import Category
from gluon_reid.formats.detection.boxes import GroupedBoxes
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.detection.shapes import (
    MAX_KEYPOINTS,
    keypoint_column,
    mirrored_pairs,
    outline_column,
    pairs_in_flip_idx,
    require_shapes,
)


class _Rle(msgspec.Struct, gc=False):
    size: tuple[int, int]
    counts: list[int] | str


_USUAL = msgspec.json.Decoder(list[list[float]] | _Rle | None, strict=False)
_OTHER_FORMS: list[Any] = [
    msgspec.json.Decoder(form, strict=False)
    for form in (list[float], list[list[tuple[float, float]]], list[_Rle])
]
_POINTS = [
    msgspec.json.Decoder(list[item] | None, strict=False)  # type: ignore[valid-type]
    for item in (float | None, tuple[float | None, float | None, float | None])
]


def read_shapes(
    file: Path,
    records: Sequence[Any],
    categories: Sequence[Category],
    objects: GroupedBoxes,
    options: ReadOptions,
    report: Report,
) -> Shapes:
    """The objects' areas, and the outlines and keypoints that ``options`` ask for."""
    own = [records[source] for source in objects.sources.tolist()]
    outlines = points = None
    names, pairs = set(), set()
    if options.masks:
        outlines = outline_column(
            objects, lambda n, *size: _outline(own[n].segmentation, *size), options, report
        )
    if options.keypoints:
        names_of = _keypoint_names(categories, own)
        least = max(map(len, names_of.values()), default=0)
        points = keypoint_column(
            objects, lambda n, *_: _points(own[n], names_of), least, options, report
        )
        count = 0 if points is None else points.values.shape[1]
        names = set(filter(None, names_of.values()))
        pairs = {pairs_in_flip_idx(each.flip_idx, count, str(file)) for each in categories} - {()}
        pairs = pairs or set(map(mirrored_pairs, names))
    # A dataset has one list of names and one of pairs, so classes that disagree give none.
    all_names = names.pop() if len(names) == 1 else ()
    all_pairs = pairs.pop() if len(pairs) == 1 else ()
    areas = np.fromiter((_area(record.area) for record in own), np.float64, len(own))
    shapes = Shapes(outlines, points, all_names, all_pairs, Ragged(areas, objects.offsets))
    return require_shapes(shapes, options, file, report)


def _outline(written: msgspec.Raw, height: int, width: int) -> Outline:
    try:
        parts = _USUAL.decode(written) or []
    except msgspec.ValidationError as error:
        parts = _unusual_parts(written, error)
    if isinstance(parts, _Rle):
        parts = [parts]
    if parts and isinstance(parts[0], _Rle):
        return Outline(runs=[_runs(part, height, width) for part in parts])
    if parts and len(parts[0]) == 2 and all(len(part) == 2 for part in parts):
        return Outline([[number for point in parts for number in point]])
    return Outline(parts)


def _unusual_parts(written: msgspec.Raw, complaint: Exception) -> list[Any]:
    """Converters leave out the outer list, keep points as pairs, or put run lengths in a list."""
    for decoder in _OTHER_FORMS:
        with suppress(msgspec.ValidationError):
            parts = decoder.decode(written)
            if isinstance(parts[0], list):
                return [[number for point in part for number in point] for part in parts]
            return parts if isinstance(parts[0], _Rle) else [parts]
    raise DataError(
        f"segmentation: {complaint}; write polygons as [[x, y, x, y, ...]], or run lengths as "
        '{"size": [height, width], "counts": ...}'
    )


def _runs(rle: _Rle, height: int, width: int) -> np.ndarray:
    if rle.size != (height, width):
        raise DataError(
            f"segmentation: its size is {list(rle.size)}, but the image's height and width are "
            f"[{height}, {width}]; encode the mask at the image's size"
        )
    if isinstance(rle.counts, str):
        runs = runs_of_text(rle.counts.encode())
    else:
        runs = np.array(rle.counts, object).clip(-1, 1 << 40).astype(np.int64)
    if not covers(runs, height, width):
        raise DataError(
            f"segmentation: its counts, {rle.counts[:12]!r}..., are not run lengths for {width} x "
            f"{height} pixels; write what pycocotools.mask.encode gives, decoded as ASCII"
        )
    return runs


def _keypoint_names(
    categories: Sequence[Category], records: Sequence[Any]
) -> dict[str, tuple[str, ...]]:
    """Each category's names, by its id. They are cut short if all its records have fewer points."""
    counts = defaultdict(set)
    for record in records:
        if commas := bytes(record.keypoints).count(b","):  # quicker than parsing
            counts[str(record.category_id)].add((commas + 1) // 3)
    names_of = {}
    for category in categories:
        names = category.keypoints if isinstance(category.keypoints, list) else []
        found = counts[str(category.id)]
        count = min(found) if len(found) == 1 else MAX_KEYPOINTS
        names_of[str(category.id)] = tuple(map(str, names[: min(count, MAX_KEYPOINTS)]))
    return names_of


def _points(record: Any, names_of: dict[str, tuple[str, ...]]) -> np.ndarray | None:
    for decoder in _POINTS:
        with suppress(msgspec.ValidationError):
            values = np.array(decoder.decode(record.keypoints) or (), np.float64)
            break
    else:
        raise DataError("keypoints: expected a list of numbers; write x, y, visibility, x, y, ...")
    count = len(names_of[str(record.category_id)])
    if values.size % 3 or (count and values.size not in (0, 3 * count)):
        named = f"each of the {count} keypoints that its category names" if count else "each point"
        raise DataError(
            f"keypoints: found {values.size} numbers; write x, y and visibility for {named}"
        )
    return values.reshape(-1, 3) if values.size else None


def _area(written: Any) -> float:
    """NaN where the file gives none, or a placeholder."""
    try:
        return area if (area := float(written)) >= 0 else np.nan
    except (TypeError, ValueError, OverflowError):
        return np.nan
