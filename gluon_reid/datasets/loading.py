"""Turns what a dataset's `load` returns, or its columns, into groups for the batch path."""

import copy
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gluon_reid.backend.nesting import children, like
from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import KeyArray, SampleKey
from gluon_reid.images.bulk import chunks
from gluon_reid.images.sources import LazyImage, store_of
from gluon_reid.transforms.engine.groups import Columns, Group
from gluon_reid.transforms.targets import (
    fields_of,
    image_of,
    image_position,
    is_keyed,
    rebuilt,
    with_image,
)

# The loader's hook, called with each key before a user's `load` runs on the batch path.
before_load: ContextVar[Callable[[SampleKey], None] | None] = ContextVar("hook", default=None)

# Loaded pixels are handed on once there are this many bytes, while they are in the CPU's cache.
_GROUP_BYTES = 1 << 20
_MAX_DEPTH = 8  # of the containers in a sample that are searched for a LazyImage
_BLACK = bytes(1)


def blank_image(height: int, width: int) -> np.ndarray:
    """An image that takes no memory, to stand for one that is not decoded yet."""
    return np.ndarray((height, width, 3), np.uint8, _BLACK, strides=(0, 0, 0))


def plain_tuple(*fields: Any) -> tuple[Any, ...]:
    return fields


class SampleColumns(Sequence[Any]):
    """Samples that are stored as one column for each field.

    Args:
        make: Builds a sample from its fields, as a named tuple's class does.
        columns: Arrays whose first axis runs over the samples, or any other sequences.
        rows: Which of the columns' rows are meant. By default, all.
    """

    def __init__(
        self, make: Callable[..., Any], *columns: Any, rows: np.ndarray | None = None
    ) -> None:
        self.make, self.columns, self.rows = make, columns, rows

    def __len__(self) -> int:
        return len(self.columns[0] if self.rows is None else self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.make(*self.fields(index))

    def fields(self, index: int) -> list[Any]:
        """Copies of one sample's values."""
        row = index if self.rows is None else self.rows.item(index)
        return [_own_copy(column[row]) for column in self.columns]

    def gathered(self) -> Sequence[Any]:
        """The columns at `rows`, with one gather for each array."""
        rows = self.rows
        return self.columns if rows is None else [_gather(column, rows) for column in self.columns]

    def beside_images(self, indices: np.ndarray) -> Columns | None:
        """The fields that follow an image, if all are single numbers, which no step looks at."""
        dtypes = tuple(c.dtype if _is_flat_array(c) else None for c in self.columns)
        make = _maker_from_numbers(self.make, dtypes)
        return make and Columns(make, *(column[indices] for column in self.columns))


def _gather(column: Any, indices: np.ndarray) -> Any:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column[indices]
    return [_own_copy(column[index]) for index in indices.tolist()]


def _is_flat_array(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 1


@lru_cache(64)
def _maker_from_numbers(make: Callable[..., Any], dtypes: tuple[Any, ...]) -> Any:
    if not dtypes or any(dtype is None or dtype.kind not in "biuf" for dtype in dtypes):
        return None
    types: list[type] = [type(_own_copy(dtype.type())) for dtype in dtypes]
    return _typed(make, *types)


def _own_copy(value: Any) -> Any:
    if isinstance(value, np.int64 | np.bool_):  # Python's have the same dtype in a batch
        return value.item()
    if isinstance(value, np.ndarray):
        return np.array(value)
    return copy.deepcopy(value) if isinstance(value, dict | list | tuple) else value


@lru_cache(64)  # so that the columns of one dataset have one `kind`
def _typed(make: Callable[..., Any], *types: type) -> Callable[..., Any]:
    """`Columns` gives Python numbers, so a NumPy number has to get its dtype back."""
    return make if {int, bool}.issuperset(types) else partial(_make_typed, make, types)


def _make_typed(make: Callable[..., Any], types: Sequence[type], image: Any, *values: Any) -> Any:
    pairs = zip(types, values, strict=True)
    return make(image, *(v if isinstance(v, np.ndarray) else kind(v) for kind, v in pairs))


def decoded(sample: Any, depth: int = 0) -> Any:
    """The sample with pixels in place of each `LazyImage`."""
    if isinstance(sample, LazyImage):
        return sample.read()
    items, remake = children(sample), like
    if items is None and is_keyed(sample):  # a dataclass
        items, remake = [field.value for field in fields_of(sample)], rebuilt  # type: ignore[assignment]
    if not items or depth == _MAX_DEPTH or not any(map(_may_be_lazy, set(map(type, items)))):
        return sample
    values = [decoded(item, depth + 1) for item in items]
    return sample if all(map(operator.is_, values, items)) else remake(sample, values)


@lru_cache(256)
def _may_be_lazy(kind: type) -> bool:
    return issubclass(kind, LazyImage | tuple | list | Mapping) or is_dataclass(kind)


def load_groups(load: Callable[[int], Any], keys: KeyArray) -> Iterator[Group]:
    """Call `load` for each key, and group neighbours that are all lazy or all decoded."""
    samples: list[Any] = []
    images: list[Any] = []
    held, hook = 0, before_load.get()
    for row, index in enumerate(keys.indices.tolist()):
        if hook is not None:
            hook(keys[row])
        image = _image_in(sample := load(index))
        if images and (held >= _GROUP_BYTES or type(image) is not type(images[0])):
            if type(image) is np.ndarray:  # what runs meanwhile may call `load` again
                sample = with_image(sample, image := image.copy())
            yield from _groups(samples, images)
            samples, images, held = [], [], 0
        elif type(image) is np.ndarray and row + 1 < len(keys):  # `load` may reuse its buffer
            sample = with_image(sample, image := image.copy())
        if not isinstance(image, LazyImage):
            held += getattr(image, "nbytes", _GROUP_BYTES // 16)
        samples.append(sample)
        images.append(image)
    yield from _groups(samples, images)


def _image_in(sample: Any) -> Any:
    try:
        return image_of(sample)
    except (DataError, IndexError):  # it has none, which a user's step may not mind
        return None


def _groups(samples: list[Any], images: list[Any]) -> Iterator[Group]:
    is_lazy = isinstance(images[0], LazyImage)
    numbers = _numbers_of(samples) if is_lazy or type(images[0]) is np.ndarray else None
    if not is_lazy:
        if numbers is None:
            yield Group(list(map(decoded, samples)))
        else:
            yield Group(Columns(numbers.kind, *numbers.columns, images=images))
        return
    for chunk in chunks(store_of([image.source for image in images]), np.arange(len(images))):
        if numbers is None:
            pairs = zip(samples[chunk.rows], chunk.sizes.tolist(), strict=True)
            yield Group([decoded(with_image(s, blank_image(*size))) for s, size in pairs], chunk)
        else:
            yield Group(Columns(numbers.kind, *(c[chunk.rows] for c in numbers.columns)), chunk)


def _numbers_of(samples: list[Any]) -> Columns | None:
    """The other fields, if the samples are tuples of an image and then single numbers."""
    first = samples[0]
    if not isinstance(first, tuple) or len(first) < 2 or image_position(first):
        return None
    types = list(map(type, first[1:]))
    # A Python float is float32 in a batch, so no array can stand for it.
    if not all(kind in (int, bool) or issubclass(kind, np.integer | np.floating) for kind in types):
        return None
    if any(type(s) is not type(first) or list(map(type, s[1:])) != types for s in samples):
        return None
    _, *fields = zip(*samples, strict=True)
    try:
        columns: list[np.ndarray] = [
            np.array(values, np.int64 if kind is int else kind)
            for kind, values in zip(types, fields, strict=True)
        ]
    except OverflowError:
        return None
    make = type(first) if hasattr(first, "_make") else plain_tuple
    return Columns(_typed(make, *types), *columns)
