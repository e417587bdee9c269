"""Moves a sample's boxes, masks and keypoints with its image, and joins those of several."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.samples import SegmentationSample
from gluon_reid.transforms import targets
from gluon_reid.transforms.engine.masks import LazyMasks
from gluon_reid.transforms.engine.moves import Move
from gluon_reid.transforms.engine.placement import Placement
from gluon_reid.transforms.engine.tables import Size
from gluon_reid.transforms.targets import Target, as_corners, as_numpy, current_schema, is_per_box

MAX_MASK_BYTES = (1 << 31) - 1  # of one image's masks together
_LEAST_SIDE = 16  # of an image whose boxes cannot all lie within its first pixel
_ALL = slice(None)
_OUTWARDS = np.array([-1, -1, 1, 1])  # for the corners of a box


def moved(sample: Any, move: Move, nested: bool = False) -> Any:
    """`sample` with all but its image moved. A dropped object takes its row of every field."""
    fields = targets.fields_of(sample)
    values = [field.value for field in fields]
    image = -1 if nested else targets.image_position(sample)
    done: dict[int, np.ndarray] = {}
    rows, count = None, 0
    for at, field in enumerate(fields):
        if field.role == "boxes" and field.value is not None:
            if done:
                raise DataError(f"field {field.key!r} is a second set of boxes; join the two")
            count = len(boxes := as_corners(field.value))
            rows, done = _moved_objects(fields, at, boxes, move)
    for at, field in enumerate(fields):
        if at == image or field.value is None:
            continue
        taken = rows if rows is not None and is_per_box(field, count) else _ALL
        if field.role in targets.MOVING:
            value = done[at] if at in done else _moved_shapes(field, taken, move, sample)
            values[at] = targets.like_original(field.value, value, move.canvas)
        elif isinstance(taken, np.ndarray):
            values[at] = take_rows(field.value, taken)
        elif targets.is_record(field.value):
            values[at] = moved(field.value, move, nested=True)
    return targets.rebuilt(sample, values)


def take_rows(value: Any, rows: np.ndarray) -> Any:
    return [value[row] for row in rows] if isinstance(value, list | tuple) else value[rows]


def _moved_objects(
    fields: Sequence[Target], place: int, given: np.ndarray, move: Move
) -> tuple[np.ndarray | None, dict[int, np.ndarray]]:
    """The rows that are kept (None for all), and by position the fields that had to be moved.

    A box is exact under scaling and flips. Where it is cut or rotated, the object's mask says what
    is left of it, or else its keypoints do.
    """
    _require_corners(fields[place].key, given[:, :4].tolist(), move.source)
    corners, kept, cut = move.move_boxes(given[:, :4])
    boxes = given.astype(np.float32)
    boxes[:, :4] = corners
    if cut is None and not (move.rotates and len(boxes)):
        return None, {place: boxes}
    if kept is None or cut is None:
        kept, cut = np.ones(len(boxes), bool), np.zeros(len(boxes), bool)
    rows = np.flatnonzero(kept | (corners[:, 2:] > corners[:, :2]).all(axis=1))
    done, kept, cut = {place: boxes[rows]}, kept[rows], cut[rows]
    for role in ("keypoints", "masks"):  # in this order, so that a mask has the last word
        for at, field in enumerate(fields):
            if field.role == role and is_per_box(field, len(boxes)):
                done[at] = after = _moved_shapes(field, rows, move, None)
                objects = _Objects(done[place][:, :4], kept, cut, move)
                if role == "keypoints":
                    objects.follow_keypoints(given[rows, :4], as_numpy(field.value)[rows], after)
                elif np.shape(field.value)[1:] == move.source:
                    objects.follow_masks(as_numpy(field.value), rows, after)
    if not kept.all():
        rows, done = rows[kept], {at: value[kept] for at, value in done.items()}
    return None if len(rows) == len(boxes) else rows, done


def _require_corners(key: Any, boxes: list[list[float]], size: Size) -> None:
    """Refuse boxes that are plainly in another form, such as COCO's or YOLO's."""
    wrong = [box for box in boxes if box[2] < box[0] or box[3] < box[1]]
    if min(size) >= _LEAST_SIDE and all(box[2] <= 1 and box[3] <= 1 for box in boxes):
        wrong += [box for box in boxes if box[0] > 0 and box[1] > 0]
    if wrong:
        raise DataError(
            f"field {key!r} has the box {np.round(wrong[0], 3).tolist()}, but boxes must be "
            "(x1, y1, x2, y2) in pixels; convert those that hold a size, a centre or fractions"
        )


class _Objects(NamedTuple):
    """Moved boxes, and which of them are kept. Both are corrected in place."""

    boxes: np.ndarray
    kept: np.ndarray
    cut: np.ndarray
    move: Move

    def follow_masks(self, before: np.ndarray, rows: np.ndarray, after: np.ndarray) -> None:
        boxes, kept, cut, move = self
        least = move.min_visible * abs(move.area_scale)
        for row in np.flatnonzero(cut | move.rotates):
            if (box := _box_around(after[row])) is not None:
                wanted = least * np.count_nonzero(before[rows[row]]) if least and cut[row] else 0
                boxes[row], kept[row] = box, not wanted or np.count_nonzero(after[row]) >= wanted
            elif cut[row] and before[rows[row]].any():
                kept[row] = False

    def follow_keypoints(self, given: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        """A box shrinks to the keypoints that are left, and the margins that it had around all."""
        boxes, kept, cut, move = self
        had, has = _labelled(before), _labelled(after) & ~_outside(after[..., :2], move)
        count, left = had.sum(axis=1), has.sum(axis=1)
        judged = cut & (count > 0)
        kept[judged] = ((left > 0) & (left >= move.min_visible * count))[judged]
        for row in np.flatnonzero((cut | move.rotates) & (left > 0)):
            margins = np.maximum((given[row] - _hull(before[row, had[row]])) * _OUTWARDS, 0)
            # Each margin is an arrow along x or y. They turn, and span an oval around a keypoint.
            arrows = np.vstack([-move.linear.T, move.linear.T]) * margins[:, None]
            reach = np.linalg.norm(np.maximum(np.hstack([-arrows, arrows]), 0), axis=0)
            fitted = _hull(after[row, has[row]]) * _OUTWARDS + reach
            fitted = np.minimum(fitted, boxes[row] * _OUTWARDS) * _OUTWARDS
            # The object goes on where the canvas has cut it.
            may_shrink = (boxes[row] != (0, 0, *move.canvas[::-1])) | (left[row] == count[row])
            box = np.where(may_shrink, fitted, boxes[row])
            if (box[2:] > box[:2]).all():
                boxes[row] = box


def _hull(points: np.ndarray) -> np.ndarray:
    return np.append(points[:, :2].min(axis=0), points[:, :2].max(axis=0))


def _labelled(points: np.ndarray) -> np.ndarray:
    return points[..., 2] > 0 if points.shape[-1] == 3 else np.ones(points.shape[:-1], bool)


def _box_around(mask: np.ndarray) -> tuple[int, int, int, int] | None:
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return None
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def _outside(points: np.ndarray, move: Move) -> np.ndarray:
    return ((points < 0) | (points > move.canvas[::-1])).any(axis=-1)


def _moved_shapes(field: Target, rows: np.ndarray | slice, move: Move, sample: Any) -> Any:
    is_lazy = isinstance(field.value, LazyMasks) and field.role == "masks" and rows is _ALL
    if is_lazy and isinstance(move, Placement) and field.value.shape[1:] == move.source:
        _require_room(field.key, (len(field.value), *move.canvas), 1)
        return field.value.resampled(*move.nearest())
    given, move = as_numpy(field.value), move.for_field(field.key, rows)
    if isinstance(rows, np.ndarray) and len(rows) < len(given):
        given = given[rows]
    if field.role == "keypoints":
        return _moved_keypoints(given, move, field.key)
    return _moved_masks(given, move, field.key, margin_of(field, given, sample))


def margin_of(field: Target, masks: np.ndarray, sample: Any) -> int:
    """What a mask holds where the image has margins: `ignore` for a semantic one, or else 0."""
    ignore = current_schema.get().ignore
    if ignore is None and isinstance(sample, SegmentationSample):
        ignore = 255
    if ignore is None or not targets.is_semantic(field):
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
            f"which of the {count} they are; give the flip, the preset or Compose pairs={usual} "
            "or the like, or pairs=() if none has a mirror image"
        )
    for left, right in pairs if pairs and move.area_scale < 0 else ():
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
    columns = list(zip(*map(targets.fields_of, samples), strict=True))
    if not columns:
        return samples[0]
    counts = [len(as_corners(f.value)) for column in columns for f in column if f.role == "boxes"]
    if not counts:
        counts = [len(field.value) for field in next(filter(_are_instances, columns), ())]
    image = -1 if nested else targets.image_position(samples[0])
    results = []
    for at, column in enumerate(columns):
        first, values = column[0], [field.value for field in column]
        if at == image or first.value is None:
            results.append(first.value)
        elif targets.is_record(first.value):
            results.append(joined(values, merge, nested=True))
        elif first.role == "boxes" or _are_instances(column):
            parts = list(map(as_corners, values)) if first.role == "boxes" else values
            canvas = getattr(first.value, "canvas_size", ())
            results.append(targets.like_original(first.value, _concatenated(first, parts), canvas))
        elif counts and all(map(is_per_box, column, counts)):
            results.append(_concatenated(first, values))
        else:
            results.append(merge(first, values))
    return targets.rebuilt(samples[0], results)


def _are_instances(column: Sequence[Target]) -> bool:
    return column[0].role in ("masks", "keypoints") and any(np.ndim(f.value) == 3 for f in column)


def _concatenated(field: Target, values: list[Any]) -> Any:
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    arrays = [as_numpy(value) for value in values if len(value) or field.role == "boxes"]
    if arrays and field.role == "masks":
        _require_room(field.key, (sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].itemsize)
    return np.concatenate(arrays or values[:1])
