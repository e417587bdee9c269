"""The outlines, keypoints and areas of COCO's annotations, which are parsed only on request."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from gluon_reid.core.columns import Ragged
from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import Shapes
from gluon_reid.datasets.outlines import Outline, covers, runs_of_text
from gluon_reid.formats.coco.records import Category
from gluon_reid.formats.detection.boxes import Annotations
from gluon_reid.formats.detection.shapes import (
    MAX_KEYPOINTS,
    Locate,
    ShapeOptions,
    keypoint_column,
    mirrored_pairs,
    outline_column,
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
_AREA = msgspec.json.Decoder(float, strict=False)


def read_shapes(
    records: Sequence[Any],
    categories: Sequence[Category],
    wanted: ShapeOptions,
    locate: Locate,
    report: Report,
    sources: np.ndarray,
    found: Annotations,
) -> Shapes:
    """The shapes of the boxes in ``found``, which came from the records at ``sources``."""
    own = [records[source] for source in sources]

    def place(box: int) -> str:
        return locate(sources[box])

    shapes = Shapes()
    if wanted.masks:
        outlines = outline_column(
            found, lambda box, *size: _outline(own[box].segmentation, *size), place, report
        )
        shapes = shapes._replace(outlines=outlines)
    if wanted.keypoints:
        names_of = {str(category.id): _keypoint_names(category) for category in categories}
        kinds = set(filter(None, names_of.values()))
        counts = {key: len(names) for key, names in names_of.items()}
        least = max(counts.values(), default=0)
        points = keypoint_column(
            found, lambda box, *_: _points(own[box], counts), least, place, report
        )
        names = kinds.pop() if len(kinds) == 1 else ()
        shapes = shapes._replace(
            keypoints=points, keypoint_names=names, keypoint_pairs=mirrored_pairs(names)
        )
    if wanted.areas:
        areas = np.array([_area(record.area) for record in own], np.float64)
        shapes = shapes._replace(areas=Ragged(areas, found.boxes.offsets))
    return shapes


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


def _keypoint_names(category: Category) -> tuple[str, ...]:
    names = category.keypoints
    return tuple(map(str, names[:MAX_KEYPOINTS])) if isinstance(names, list) else ()


def _points(record: Any, counts: dict[str, int]) -> np.ndarray | None:
    for decoder in _POINTS:
        with suppress(msgspec.ValidationError):
            values = np.array(decoder.decode(record.keypoints) or (), np.float64)
            break
    else:
        raise DataError("keypoints: expected a list of numbers; write x, y, visibility, x, y, ...")
    count = counts[str(record.category_id)]
    if values.size % 3 or (count and values.size not in (0, 3 * count)):
        named = f"each of the {count} keypoints that its category names" if count else "each point"
        raise DataError(
            f"keypoints: found {values.size} numbers; write x, y and visibility for {named}"
        )
    return values.reshape(-1, 3) if values.size else None


def _area(written: msgspec.Raw) -> float:
    """NaN where the file gives none, or a placeholder."""
    with suppress(msgspec.ValidationError):
        if (area := _AREA.decode(written)) >= 0:
            return area
    return np.nan
