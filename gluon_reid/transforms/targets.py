"""Finds the image, boxes, masks and keypoints among a sample's fields, and moves them together."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.transforms.lookalikes import is_in_fractions, looks_like

if TYPE_CHECKING:
    from gluon_reid.transforms.engine.moves import Move

MOVING = frozenset({"boxes", "masks", "mask", "keypoints"})
# Fields that describe the whole image, even where their length happens to be the boxes'.
_OF_THE_IMAGE = re.compile(r"^(image|img)|size$|shape$|^(label|scale_factor)$")
_SCALARS = (int, float, str, bytes, np.generic, type(None))


class Told(NamedTuple):
    """What a chain was told of its samples: a role by position or by name, and what is per box."""

    roles: tuple[tuple[int | str, str | None], ...] = ()
    per_box: tuple[str, ...] | None = None


# Set while a chain runs, so that it also reaches a subclass's call of `super().apply_sample`.
told: ContextVar[Told] = ContextVar("told", default=Told())  # noqa: B039 (it is immutable)


class Field(NamedTuple):
    """`key` is where it is in its sample. `role` is its name, or what the chain was told."""

    key: Any
    role: str | None
    value: Any
    is_told: bool


def fields_of(sample: Any) -> list[Field]:
    """The fields of a tuple or a dict. A bare image has none."""
    if isinstance(sample, tuple):
        names, values = getattr(sample, "_fields", None) or range(len(sample)), sample
    elif isinstance(sample, Mapping):
        names, values = tuple(sample), tuple(sample.values())
    else:
        return []
    roles, are_told = _roles_of(names, told.get().roles)
    return list(map(_as_field, zip(names, roles, values, are_told, strict=True)))


_as_field = partial(tuple.__new__, Field)  # several times quicker than calling the class


@lru_cache(256)
def _roles_of(names: Sequence[Any], pairs: Any) -> tuple[list[str | None], list[bool]]:
    given = dict(pairs)
    if 0 in given and len(given) != len(names):
        given = {}  # they are for another kind of sample, as before a step that adds a field
    roles = [given.get(name, name if isinstance(name, str) else None) for name in names]
    return roles, [name in given for name in names]


def rebuilt(sample: Any, values: Sequence[Any]) -> Any:
    """A sample of the same kind with other values."""
    if isinstance(sample, tuple):
        return sample._make(values) if hasattr(sample, "_make") else tuple(values)
    if isinstance(sample, dict):
        fresh = copy.copy(sample)
        fresh.update(zip(sample, values, strict=True))
        return fresh
    return dict(zip(sample, values, strict=True))


def image_position(sample: Any) -> int:
    """Which field of a tuple or a dict is the image."""
    if isinstance(sample, tuple) and not told.get().roles:
        names: tuple[str, ...] = getattr(sample, "_fields", ())
        return names.index("image") if "image" in names else 0
    roles = [field.role for field in fields_of(sample)]
    if "image" not in roles and isinstance(sample, Mapping):
        raise DataError(
            f"a dict sample needs the key 'image', but has {list(sample)}; rename it, or name it "
            "as in transforms.Compose(steps, fields={'img': 'image'})"
        )
    return roles.index("image") if "image" in roles else 0


def image_of(sample: Any) -> Any:
    if isinstance(sample, tuple):
        return sample[image_position(sample)]
    return list(sample.values())[image_position(sample)] if isinstance(sample, Mapping) else sample


def with_image(sample: Any, image: Any) -> Any:
    if not isinstance(sample, tuple | Mapping):
        return image
    values = list(sample if isinstance(sample, tuple) else sample.values())
    values[image_position(sample)] = image
    return rebuilt(sample, values)


def _is_record(value: Any) -> bool:
    return type(value) is not np.ndarray and (
        isinstance(value, Mapping) or hasattr(value, "_fields")
    )


def annotations_of(sample: Any, nested: bool = False) -> Iterator[Field]:
    """The fields beside the image, with those of records among them, as in `(image, target)`."""
    fields = fields_of(sample)
    if fields and not nested:
        del fields[image_position(sample)]
    for field in fields:
        if _is_record(field.value):
            yield from annotations_of(field.value, nested=True)
        elif field.value is not None:
            yield field


def boxes_of(sample: Any) -> np.ndarray | None:
    found = (field.value for field in annotations_of(sample) if field.role == "boxes")
    return next((_as_boxes(value)[:, :4] for value in found), None)


def has_moving_fields(sample: Any) -> bool:
    return any(field.role in MOVING for field in annotations_of(sample))


def must_move(sample: Any, size: tuple[int, int], step: str, only_scales: bool = False) -> bool:
    """Whether it has boxes, masks or keypoints. What only looks like them is refused."""
    fields = list(annotations_of(sample))
    moves = any(field.role in MOVING for field in fields)
    for key, role, value, is_told in fields:
        if role in MOVING or is_told or isinstance(value, _SCALARS):
            continue
        kind = looks_like(value, size) if getattr(value, "ndim", 2) > 1 else None
        # Beside boxes, any table may be a fact about each. Fractions of the size survive scaling.
        if kind == "masks" or (kind and not moves and not (only_scales and is_in_fractions(value))):
            raise DataError(
                f"{step} would move the image and leave field {key!r} behind, which looks like "
                f"{kind}; name the fields, as in transforms.Compose(steps, fields="
                f"{_example(sample, key, kind)}), with None for one that must stay as it is"
            )
    return moves


def _example(sample: Any, key: Any, kind: str) -> Any:
    if isinstance(key, str):
        return {key: kind}
    return ("image", *(kind if at == key else f"field_{at}" for at in range(1, len(sample))))


def moved(sample: Any, move: "Move", nested: bool = False) -> Any:
    """`sample` with all but its image moved. A box that is dropped takes its rows along."""
    fields = fields_of(sample)
    values = [field.value for field in fields]
    image = -1 if nested else image_position(sample)
    rows, count = None, 0
    for at, field in enumerate(fields):
        if field.role == "boxes" and field.value is not None:
            boxes = _as_boxes(field.value)
            corners, kept = move.move_boxes(boxes[:, :4])
            rows, count = None if kept is None or kept.all() else kept.nonzero()[0], len(boxes)
            values[at] = boxes.astype(np.float32)
            values[at][:, :4] = corners
    for at, field in enumerate(fields):
        value = values[at]
        if at == image or value is None:
            continue
        if rows is not None and (field.role == "boxes" or _is_per_box(field, count)):
            value = [value[row] for row in rows] if isinstance(value, list | tuple) else value[rows]
        if field.role in ("masks", "mask"):
            value = _moved_masks(value, move, field.key)
        elif field.role == "keypoints":
            value = _moved_keypoints(value, move, field.key)
        elif _is_record(value):
            value = moved(value, move, nested=True)
        values[at] = value
    return rebuilt(sample, values)


def _is_per_box(field: Field, count: int) -> bool:
    value, named = field.value, told.get().per_box
    if field.role in ("labels", "ignore"):
        return hasattr(value, "__len__") and len(value) == count
    if not (isinstance(value, list) or getattr(value, "ndim", 0) > 0) or len(value) != count:
        return False
    if field.role in MOVING:
        return field.role != "mask" and _as_array(value).ndim == 3
    if named is not None:
        return field.role in named or field.key in named
    return field.role is not None and not _OF_THE_IMAGE.search(field.role)


def _as_array(value: Any) -> np.ndarray:
    return value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)


def _as_boxes(value: Any) -> np.ndarray:
    boxes = _as_array(value)
    if boxes.shape in ((0,), (4,)):
        return boxes.reshape(-1, 4)
    if boxes.ndim != 2 or boxes.shape[1] < 4 or boxes.dtype.kind not in "iuf":
        raise DataError(
            f"boxes must be numbers of shape (N, 4), not {boxes.dtype} of shape {boxes.shape}; "
            "give each as (x1, y1, x2, y2) in pixels"
        )
    return boxes


def _moved_masks(value: Any, move: "Move", key: Any) -> np.ndarray:
    masks = _as_array(value)
    if masks.shape == (0,):
        return masks.reshape(0, *move.canvas)
    if masks.shape[-2:] == move.source:
        return move.move_masks(masks)
    if masks.ndim == 3 and masks.shape[:2] == move.source:
        return np.ascontiguousarray(move.move_masks(masks.transpose(2, 0, 1)).transpose(1, 2, 0))
    raise DataError(
        f"field {key!r} has shape {masks.shape}, but masks for this image must end in its height "
        f"and width, {move.source}; resize them, or pass fields={{{key!r}: None}} to Compose"
    )


def _moved_keypoints(value: Any, move: "Move", key: Any) -> np.ndarray:
    points = _as_array(value).astype(np.float32)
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
        points[labelled & ((places < 0) | (places > move.canvas[::-1])).any(axis=-1)] = 0
    for left, right in move.swapped_keypoints:
        if max(left, right) >= points.shape[-2]:
            raise DataError(
                f"pairs names keypoint {max(left, right)}, but field {key!r} has only "
                f"{points.shape[-2]}; count them from 0"
            )
        points[..., [left, right], :] = points[..., [right, left], :]
    return points


def joined(
    samples: Sequence[Any], merge: Callable[[Field, list[Any]], Any], nested: bool = False
) -> Any:
    """The first sample, with the boxes of all and their rows. `merge` gives each other field."""
    columns = list(zip(*map(fields_of, samples), strict=True))
    if not columns:
        return samples[0]
    counts = [len(_as_boxes(f.value)) for column in columns for f in column if f.role == "boxes"]
    image = -1 if nested else image_position(samples[0])
    results = []
    for at, column in enumerate(columns):
        first, values = column[0], [field.value for field in column]
        if at == image or first.value is None:
            results.append(first.value)
        elif _is_record(first.value):
            results.append(joined(values, merge, nested=True))
        elif first.role == "boxes":
            results.append(np.concatenate([_as_boxes(value) for value in values]))
        elif _are_instances(column) or (counts and all(map(_is_per_box, column, counts))):
            results.append(_concatenated(values))
        else:
            results.append(merge(first, values))
    return rebuilt(samples[0], results)


def _are_instances(column: Sequence[Field]) -> bool:
    return column[0].role in ("masks", "keypoints") and any(np.ndim(f.value) == 3 for f in column)


def _concatenated(values: list[Any]) -> Any:
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    return np.concatenate([_as_array(value) for value in values if len(value)] or values[:1])
