"""Finds the image, boxes, masks and keypoints among the fields of a sample."""

import copy
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gluon_reid.core.errors import DataError
from gluon_reid.images.decoding import rgb_of

MOVING = frozenset({"boxes", "masks", "mask", "keypoints"})
# Fields that describe the whole image, even where their length happens to be the boxes'.
_OF_THE_IMAGE = re.compile(r"^(image|img)|size$|shape$|^scale_factor$")
# Names under which other formats and libraries hold coordinates, in forms of their own.
_COORDINATES = frozenset(
    {
        *("box", "bbox", "bboxes", "bndbox", "bounding_box", "gt_boxes", "gt_bboxes"),
        *("segmentation", "polygon", "polygons", "points", "landmarks", "joints"),
    }
)
# torchvision's `tv_tensors` say what they are, whatever their field is called.
_ROLES_BY_TYPE = {"BoundingBoxes": "boxes", "Mask": "masks", "KeyPoints": "keypoints"}
_SCALARS = (int, float, str, bytes, np.generic, type(None))


class Schema(NamedTuple):
    """What a chain knows of its samples, from `Compose`'s arguments and from the dataset."""

    roles: tuple[tuple[int | str, str | None], ...] | None = None  # by position or by name
    per_box: tuple[str, ...] | None = None
    keypoint_pairs: tuple[tuple[int, int], ...] | None = None
    ignore: int | None = None
    channels_first: bool | None = None

    def with_defaults(self, other: "Schema") -> "Schema":
        """This schema, with `other`'s values where it has none."""
        return Schema._make(b if a is None else a for a, b in zip(self, other, strict=True))


NO_SCHEMA = Schema()
# Set while a chain runs, so that it also reaches a subclass's call of `super().apply_sample`.
current_schema: ContextVar[Schema] = ContextVar("current_schema", default=NO_SCHEMA)


class Target(NamedTuple):
    """One field of a sample. `role` is its name, unless the schema gives it one (`is_named`)."""

    key: Any
    role: str | None
    value: Any
    is_named: bool


def fields_of(sample: Any) -> list[Target]:
    """The fields of a tuple, a dict or a dataclass. A bare image has none."""
    if isinstance(sample, tuple):
        names, values = getattr(sample, "_fields", None) or range(len(sample)), sample
    elif isinstance(sample, Mapping):
        names, values = tuple(sample), tuple(sample.values())
    elif is_keyed(sample):
        names = tuple(field.name for field in dataclasses.fields(sample))
        values = tuple(getattr(sample, name, None) for name in names)
    else:
        return []
    roles, are_named = _roles_of(names, tuple(map(type, values)), current_schema.get().roles)
    return list(map(_as_target, zip(names, roles, values, are_named, strict=True)))


_as_target = partial(tuple.__new__, Target)  # several times quicker than calling the class


@lru_cache(256)
def _roles_of(
    names: Sequence[Any], types: Sequence[type], pairs: Any
) -> tuple[list[str | None], list[bool]]:
    given = dict(pairs or ())
    if 0 in given and len(given) != len(names):
        given = {}  # they are for another kind of sample, as before a step that adds a field
    roles = []
    for name, kind in zip(names, types, strict=True):
        role = name if isinstance(name, str) else None
        if role not in MOVING and is_tv_tensor(kind):
            role = _ROLES_BY_TYPE.get(kind.__name__, role)
        roles.append(given.get(name, role))
    return roles, [name in given for name in names]


def is_tv_tensor(kind: type) -> bool:
    """Whether it is one of torchvision's tensors that say what they hold."""
    return kind.__module__.startswith("torchvision.tv_tensors")


def rebuilt(sample: Any, values: Sequence[Any]) -> Any:
    """A sample of the same kind with other values."""
    if isinstance(sample, tuple):
        return sample._make(values) if hasattr(sample, "_make") else tuple(values)
    if isinstance(sample, dict):
        fresh = copy.copy(sample)
        fresh.update(zip(sample, values, strict=True))
        return fresh
    if isinstance(sample, Mapping):
        return dict(zip(sample, values, strict=True))
    fresh = copy.copy(sample)
    for field, value in zip(dataclasses.fields(sample), values, strict=True):
        object.__setattr__(fresh, field.name, value)  # it may be frozen
    return fresh


def image_position(sample: Any) -> int:
    """Which field of a sample is the image."""
    if isinstance(sample, tuple) and not current_schema.get().roles:
        names: tuple[str, ...] = getattr(sample, "_fields", ())
        return names.index("image") if "image" in names else 0
    roles = [field.role for field in fields_of(sample)]
    if "image" not in roles and is_keyed(sample):
        raise DataError(
            f"a {type(sample).__name__} sample needs the key 'image', but has "
            f"{[field.key for field in fields_of(sample)]}; rename it, or name it as in "
            "transforms.Compose(steps, fields={'img': 'image'})"
        )
    return roles.index("image") if "image" in roles else 0


def image_of(sample: Any) -> Any:
    """The image of a sample. Anything without fields is taken for an image itself."""
    if isinstance(sample, tuple):
        return sample[image_position(sample)]
    return _values_of(sample)[image_position(sample)] if is_keyed(sample) else sample


def with_image(sample: Any, image: Any) -> Any:
    """A copy of `sample` with another image."""
    if not has_fields(sample):
        return image
    values = _values_of(sample)
    values[image_position(sample)] = image
    return rebuilt(sample, values)


def _values_of(sample: Any) -> list[Any]:
    if isinstance(sample, tuple | dict):
        return list(sample if isinstance(sample, tuple) else sample.values())
    return [field.value for field in fields_of(sample)]


def is_keyed(value: Any) -> bool:
    """Whether it is a dict or a dataclass, other than one that stands for an array."""
    if type(value) is np.ndarray:  # the other tests are slow
        return False
    is_dataclass = hasattr(type(value), "__dataclass_fields__") and not hasattr(value, "__array__")
    return is_dataclass or isinstance(value, Mapping)


def has_fields(sample: Any) -> bool:
    """Whether it is more than a bare image."""
    return isinstance(sample, tuple) or is_keyed(sample)


def is_record(value: Any) -> bool:
    """Whether a field has named fields of its own, as the second of `(image, target)` has."""
    return is_keyed(value) or (isinstance(value, tuple) and hasattr(value, "_fields"))


def is_annotated(sample: Any) -> bool:
    """A quick test of whether a sample may hold more than an image, numbers and text."""
    if not isinstance(sample, tuple):
        return is_keyed(sample)
    return not all(map(isinstance, sample[1:], repeat(_SCALARS)))


def annotations_of(sample: Any, nested: bool = False) -> Iterator[Target]:
    """The fields beside the image, with those of records among them."""
    fields = fields_of(sample)
    if fields and not nested:
        del fields[image_position(sample)]
    for field in fields:
        if is_record(field.value) and not _has_coordinates(field):
            yield from annotations_of(field.value, nested=True)
        elif field.value is not None:
            yield field


def has_moving_fields(sample: Any) -> bool:
    """Whether it has fields that are known to be boxes, masks or keypoints."""
    return is_annotated(sample) and any(field.role in MOVING for field in annotations_of(sample))


def must_move(sample: Any, size: tuple[int, ...], step: str, only_scales: bool = False) -> bool:
    """Whether a sample has boxes, masks or keypoints. What only looks like them is refused.

    Args:
        sample: The sample.
        size: The height and width of its image.
        step: The name of the step that would move the image.
        only_scales: Whether that step leaves fractions of the image's size as they are.
    """
    if not is_annotated(sample):
        return False
    fields = list(annotations_of(sample))
    roles = {field.role for field in fields}
    for field in fields:
        key, role, value, is_named = field
        if role in MOVING or is_named or isinstance(value, _SCALARS):
            continue
        if type(value) is np.ndarray and value.ndim < 2 and role not in _COORDINATES:
            continue
        table = _as_table(value) if getattr(value, "ndim", 2) > 1 else None
        kind = None if table is None else _looks_like(table, size)
        if table is not None and kind != "masks":
            if only_scales and (table[..., -4:] <= 1).all():  # fractions survive scaling
                continue
            if not roles.isdisjoint(("boxes", "keypoints")) and role not in _COORDINATES:
                continue  # it may be a fact about each object
        if kind:
            raise DataError(
                f"{step} may move the image and leave field {key!r} behind, which looks like "
                f"{kind}; name the fields, as in transforms.Compose(steps, fields="
                f"{_example(sample, key, kind)}), with None for one that must stay as it is"
            )
        if _has_coordinates(field) or (table is None and _holds_coordinates(value)):
            raise DataError(
                f"{step} may move the image and leave the coordinates in field {key!r} behind, "
                "as records such as COCO's are not moved; read the files with gr.CocoDetection or "
                "gr.VocDetection, or give fields named boxes (x1, y1, x2, y2), masks or keypoints. "
                f"If it must stay as it is, pass fields={_example(sample, key, None)} to Compose"
            )
    return not roles.isdisjoint(MOVING)


def _has_coordinates(field: Target) -> bool:
    """Whether its name says so, as with `{"bbox": [x, y, width, height]}`."""
    return field.role in _COORDINATES and not field.is_named


def _holds_coordinates(value: Any) -> bool:
    """Whether it is a list of records with coordinates, or an object with such attributes."""
    if is_record(value):
        return any(
            field.role in MOVING or _has_coordinates(field) or _holds_coordinates(field.value)
            for field in annotations_of(value, nested=True)
        )
    if isinstance(value, list | tuple):
        return any(map(_holds_coordinates, value))
    return any(name in MOVING or name in _COORDINATES for name in getattr(value, "__dict__", ()))


def _example(sample: Any, key: Any, kind: str | None) -> Any:
    if isinstance(key, str):
        return {key: kind}
    return ("image", *(kind if at == key else f"field_{at}" for at in range(1, len(sample))))


def _looks_like(table: np.ndarray, size: tuple[int, ...]) -> str | None:
    """One of "boxes", "masks" and "keypoints", or None for an ordinary label."""
    if size in (table.shape[:2], table.shape[-2:]):
        return "masks"
    if table.size and ((table == 0) | (table == 1)).all():  # one-hot rows, or attributes
        return None
    if table.ndim == 2 and table.shape[1] in (4, 5, 6):  # GluonCV adds a class and a flag
        return "boxes"
    is_picture = table.ndim == 3 and table.dtype == np.uint8
    return "keypoints" if table.ndim < 4 and table.shape[-1] in (2, 3) and not is_picture else None


def _as_table(value: Any) -> np.ndarray | None:
    """`value` as numbers on two or more axes, if it is that. Of several such, the first."""
    if isinstance(value, list | tuple):
        value = next((item for item in value if getattr(item, "ndim", 0) > 1), value)
    try:
        array = as_numpy(_if_even(value))
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.ndim > 1 and array.dtype.kind in "biuf" else None


def _if_even(value: Any) -> Any:
    """Of ragged rows, such as polygons, only the first: NumPy 1 would warn of them."""
    if isinstance(value, list | tuple):
        rows = [_if_even(row) for row in value]
        return rows if len({np.shape(row) for row in rows}) < 2 else rows[:1]
    return value


def is_per_box(field: Target, count: int) -> bool:
    """Whether a field has a row for each of `count` boxes."""
    value, named = field.value, current_schema.get().per_box
    if field.role in ("labels", "ignore"):
        return hasattr(value, "__len__") and len(value) == count
    sequences = list if named is None else (list, tuple)
    if not (isinstance(value, sequences) or getattr(value, "ndim", 0) > 0) or len(value) != count:
        return False
    if field.role in MOVING:
        return field.role != "mask" and np.ndim(value) == 3
    if named is not None:
        return field.role in named or field.key in named
    if field.role == "label":
        raise DataError(
            f"field {field.key!r} has as many entries as there are boxes, so it may tell of each "
            f"or of the image; pass Compose fields={{{field.key!r}: 'labels'}} for the former, "
            f"or fields={{{field.key!r}: None}}"
        )
    return not field.is_named if field.role is None else not _OF_THE_IMAGE.search(field.role)


def is_semantic(field: Target) -> bool:
    """Whether it is a mask of classes. torchvision has one type for those and for instances."""
    is_theirs = field.role == "masks" != field.key and is_tv_tensor(type(field.value))
    return field.role == "mask" or (is_theirs and field.value.shape[:-2] in ((), (1,)))


def as_numpy(value: Any) -> np.ndarray:
    return value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)


def as_pixels(image: Any) -> np.ndarray:
    """`as_numpy`, but a Pillow image's palette, inks or alpha become RGB, as a file's do."""
    if type(image) is np.ndarray:
        return image
    if isinstance(image, Image.Image) and image.mode != "L" and image.mode[0] not in "IF":
        return rgb_of(image)
    if isinstance(image, list) and image and np.ndim(image[0]) > 1 and type(image[0]) is not list:
        raise DataError("a sample is a list that starts with an image; give it as a tuple")
    return as_numpy(image)


def boxes_of(sample: Any) -> np.ndarray | None:
    """The corners of a sample's boxes, if it has such a field."""
    found = (field.value for field in annotations_of(sample) if field.role == "boxes")
    return next((as_corners(value)[:, :4] for value in found), None)


def as_corners(value: Any) -> np.ndarray:
    """Boxes as (x1, y1, x2, y2) and any further columns, also from a torchvision format."""
    boxes, form = as_numpy(value), _format_of(value)
    if boxes.shape in ((0,), (4,)):
        boxes = boxes.reshape(-1, 4)
    if boxes.ndim != 2 or boxes.shape[1] < 4 or boxes.dtype.kind not in "iuf":
        raise DataError(
            f"boxes must be numbers of shape (N, 4), not {boxes.dtype} of shape {boxes.shape}; "
            "give each as (x1, y1, x2, y2) in pixels"
        )
    if form == "XYXY":
        return boxes
    if form not in ("XYWH", "CXCYWH"):
        raise DataError(f"boxes of format {form} cannot be moved; use XYXY, XYWH or CXCYWH")
    low = boxes[:, :2] - (boxes[:, 2:] / 2 if form == "CXCYWH" else 0)
    return np.hstack([low, low + boxes[:, 2:]])


def _format_of(boxes: Any) -> str:
    return boxes.format.name if is_tv_tensor(type(boxes)) and hasattr(boxes, "format") else "XYXY"


def like_original(original: Any, array: np.ndarray, canvas: tuple[int, ...]) -> Any:
    """`array` as the same kind of `tv_tensor`, in the same format, if `original` is one."""
    if not is_tv_tensor(kind := type(original)):
        return array
    if (form := _format_of(original)) != "XYXY":
        sides = array[:, 2:] - array[:, :2]
        array = np.hstack([array[:, :2] + (sides / 2 if form == "CXCYWH" else 0), sides])
    options = {n: getattr(original, n) for n in ("format", "clamping_mode") if hasattr(original, n)}
    if hasattr(original, "canvas_size"):
        options["canvas_size"] = canvas
    return kind(array, **options)
