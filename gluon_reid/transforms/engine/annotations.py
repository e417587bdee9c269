"""Moves a sample's boxes, masks and keypoints with its image, and joins those of several."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.samples import SegmentationSample
from gluon_reid.transforms.engine.moves import Move
from gluon_reid.transforms.targets import (
    MOVING,
    Target,
    as_corners,
    as_numpy,
    current_schema,
    fields_of,
    image_position,
    is_per_box,
    is_record,
    like_original,
    rebuilt,
)

MAX_MASK_BYTES = (1 << 31) - 1  # of one image's masks together


def moved(sample: Any, move: Move, nested: bool = False) -> Any:
    """`sample` with all but its image moved. A dropped object takes its row of every field."""
    fields = fields_of(sample)
    values = [field.value for field in fields]
    image = -1 if nested else image_position(sample)
    done: dict[int, np.ndarray] = {}
    rows, count = None, 0
    for at, field in enumerate(fields):
        if field.role == "boxes" and field.value is not None:
            if done:
                raise DataError(f"field {field.key!r} is a second set of boxes; join the two")
            boxes = as_corners(field.value)
            count = len(boxes)
            rows, done = _moved_objects(fields, at, boxes, move)
    for at, field in enumerate(fields):
        value = field.value
        if at == image or value is None:
            continue
        if at in done:
            value = done[at]
        elif rows is not None and is_per_box(field, count):
            value = take_rows(value, rows)
        if field.role in MOVING:
            value = value if at in done else _moved_shapes(field, value, move, sample)
            value = like_original(field.value, value, move.canvas)
        elif is_record(value):
            value = moved(value, move, nested=True)
        values[at] = value
    return rebuilt(sample, values)


def take_rows(value: Any, rows: np.ndarray) -> Any:
    return [value[row] for row in rows] if isinstance(value, list | tuple) else value[rows]


def _moved_objects(
    fields: Sequence[Target], place: int, given: np.ndarray, move: Move
) -> tuple[np.ndarray | None, dict[int, np.ndarray]]:
    """The rows that are kept (None for all), and by position the fields that had to be moved.

    A box is exact under scaling and flips. Where it is cut or rotated, the object's mask says what
    is left of it, or else its keypoints do.
    """
    corners, kept, whole = move.move_boxes(given[:, :4])
    boxes = given.astype(np.float32)
    boxes[:, :4] = corners
    if whole is None and not (move.rotates and len(boxes)):
        return None, {place: boxes}
    shapes = {
        at: as_numpy(field.value)
        for role in ("keypoints", "masks")  # in this order, so that a mask has the last word
        for at, field in enumerate(fields)
        if field.role == role and is_per_box(field, len(boxes))
    }
    kept = np.ones(len(boxes), bool) if kept is None else kept
    is_centred: Any = True
    if move.by_centre and whole is not None:
        centres = (whole[:, :2] + whole[:, 2:]) / 2
        is_centred = ((centres > 0) & (centres < move.canvas[::-1])).all(axis=1)
    if not shapes:
        rows = np.flatnonzero(kept & is_centred)
        return (None, {place: boxes}) if len(rows) == len(boxes) else (rows, {place: boxes[rows]})
    is_cut = np.zeros(len(boxes), bool) if whole is None else (whole != corners).any(axis=1)
    rows = np.flatnonzero((kept | (corners[:, 2:] > corners[:, :2]).all(axis=1)) & is_centred)
    done, kept, is_cut = {place: boxes[rows]}, kept[rows], is_cut[rows]
    for at, shape in shapes.items():
        before = shape if len(rows) == len(shape) else shape[rows]
        done[at] = after = _moved_shapes(fields[at], before, move, None)
        if fields[at].role == "keypoints":
            had, has = _visible_keypoints(before, after, move)
            judged = is_cut & (had > 0)
            kept[judged] = ((has > 0) & (has >= move.min_visible * had))[judged]
        elif before.shape[1:] == move.source:
            for row in np.flatnonzero(is_cut | move.rotates):
                if (box := _box_around(after[row])) is not None:
                    done[place][row, :4] = box
                    kept[row] = not is_cut[row] or _shows_enough(before[row], after[row], move)
                elif is_cut[row] and before[row].any():
                    kept[row] = False
    if not kept.all():
        rows, done = rows[kept], {at: value[kept] for at, value in done.items()}
    return None if len(rows) == len(boxes) else rows, done


def _box_around(mask: np.ndarray) -> tuple[int, int, int, int] | None:
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return None
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def _shows_enough(before: np.ndarray, after: np.ndarray, move: Move) -> bool:
    """Whether `min_visible` of a mask is left."""
    if not move.min_visible:
        return True
    return np.count_nonzero(after) >= move.min_visible * move.area_scale * np.count_nonzero(before)


def _visible_keypoints(
    before: np.ndarray, after: np.ndarray, move: Move
) -> tuple[np.ndarray, np.ndarray]:
    """How many labelled keypoints each object had, and how many are on the canvas."""
    if before.shape[-1] == 3:
        return (before[..., 2] > 0).sum(axis=1), (after[..., 2] > 0).sum(axis=1)
    return np.full(len(before), before.shape[1]), (~_outside(after, move)).sum(axis=1)


def _outside(points: np.ndarray, move: Move) -> np.ndarray:
    return ((points < 0) | (points > move.canvas[::-1])).any(axis=-1)


def _moved_shapes(field: Target, value: Any, move: Move, sample: Any) -> np.ndarray:
    if field.role == "keypoints":
        return _moved_keypoints(as_numpy(value), move, field.key)
    masks = as_numpy(value)
    return _moved_masks(masks, move, field.key, margin_of(field, masks, sample))


def margin_of(field: Target, masks: np.ndarray, sample: Any) -> int:
    """What a mask holds where the image has margins: `ignore` for a semantic one, or else 0."""
    ignore = current_schema.get().ignore
    if ignore is None and isinstance(sample, SegmentationSample):
        ignore = 255
    if field.role != "mask" or ignore is None:
        return 0
    if np.array(ignore).astype(masks.dtype) != ignore:
        raise DataError(
            f"field {field.key!r} is {masks.dtype}, which cannot hold ignore={ignore}; "
            "give the mask as int64, or choose another ignore="
        )
    return ignore


def _moved_masks(masks: np.ndarray, move: Move, key: Any, fill: int) -> np.ndarray:
    if masks.shape == (0,):
        return masks.reshape(0, *move.canvas)
    if masks.shape[-2:] == move.source:
        _require_room(key, (*masks.shape[:-2], *move.canvas), masks.itemsize)
        return move.move_masks(masks, fill)
    if masks.ndim == 3 and masks.shape[:2] == move.source:
        planes = _moved_masks(masks.transpose(2, 0, 1), move, key, fill)
        return np.ascontiguousarray(planes.transpose(1, 2, 0))
    raise DataError(
        f"field {key!r} has shape {masks.shape}, but masks for this image must end in its height "
        f"and width, {move.source}; resize them, or pass fields={{{key!r}: None}} to Compose"
    )


def _require_room(key: Any, shape: tuple[int, ...], itemsize: int) -> None:
    if (length := math.prod(shape) * itemsize) > MAX_MASK_BYTES:
        raise DataError(
            f"field {key!r} would get masks of shape {shape}, which is {length / 2**30:.1f} GiB, "
            "and the limit is 2; choose a smaller height= and width=, or leave the masks out"
        )


def _moved_keypoints(given: np.ndarray, move: Move, key: Any) -> np.ndarray:
    points = given.astype(np.float32)
    if not points.size:
        return points
    if points.ndim < 2 or points.shape[-1] not in (2, 3):
        raise DataError(
            f"field {key!r} has shape {points.shape}, but keypoints must have (N, K, 3) or "
            "(K, 3), each as x, y and visibility, or the same without visibility"
        )
    places = move.move_points(points[..., :2])
    if points.shape[-1] == 2:
        points[...] = places
    else:
        labelled = points[..., 2] > 0
        points[labelled, :2] = places[labelled]
        points[labelled & _outside(places, move)] = 0
    pairs, count = move.pairs, points.shape[-2]
    if pairs is None and (pairs := current_schema.get().keypoint_pairs) is None and count > 1:
        usual = "transforms.COCO_KEYPOINT_PAIRS" if count == 17 else "((0, 1),)"
        raise DataError(
            f"a flip must swap the left and right keypoints of field {key!r}, but nothing says "
            f"which of the {count} they are; give the flip or the preset pairs={usual} or the "
            "like, or pairs=() if none has a mirror image"
        )
    for left, right in pairs if pairs and move.mirrors else ():
        if max(left, right) >= count:
            raise DataError(
                f"pairs names keypoint {max(left, right)}, but field {key!r} has only {count}; "
                "count them from 0"
            )
        points[..., [left, right], :] = points[..., [right, left], :]
    return points


def joined(
    samples: Sequence[Any], merge: Callable[[Target, list[Any]], Any], nested: bool = False
) -> Any:
    """The first sample, with the objects of all. `merge` gives each field that is not per box."""
    columns = list(zip(*map(fields_of, samples), strict=True))
    if not columns:
        return samples[0]
    counts = [len(as_corners(f.value)) for column in columns for f in column if f.role == "boxes"]
    image = -1 if nested else image_position(samples[0])
    results = []
    for at, column in enumerate(columns):
        first, values = column[0], [field.value for field in column]
        if at == image or first.value is None:
            results.append(first.value)
        elif is_record(first.value):
            results.append(joined(values, merge, nested=True))
        elif first.role == "boxes" or _are_instances(column):
            parts = list(map(as_corners, values)) if first.role == "boxes" else values
            canvas = getattr(first.value, "canvas_size", ())
            results.append(like_original(first.value, _concatenated(first, parts), canvas))
        elif counts and all(map(is_per_box, column, counts)):
            results.append(_concatenated(first, values))
        else:
            results.append(merge(first, values))
    return rebuilt(samples[0], results)


def _are_instances(column: Sequence[Target]) -> bool:
    return column[0].role in ("masks", "keypoints") and any(np.ndim(f.value) == 3 for f in column)


def _concatenated(field: Target, values: list[Any]) -> Any:
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    arrays = [as_numpy(value) for value in values if len(value) or field.role == "boxes"]
    if arrays and field.role == "masks":
        _require_room(field.key, (sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].itemsize)
    return np.concatenate(arrays or values[:1])
