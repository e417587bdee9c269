"""What all batchify functions share: their base classes, and the checks on their input."""

import math
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gluon_reid.backend import MAX_ELEMENTS, backend_named, use_backend
from gluon_reid.backend.arrays import chosen_backend, current_backend
from gluon_reid.backend.base import Arrays
from gluon_reid.backend.nesting import children
from gluon_reid.core.declarations import Component
from gluon_reid.core.dtypes import as_array, common_dtype, convert, mxnet_dtype
from gluon_reid.core.errors import DataError

BatchifyFn = Callable[[Sequence[Any]], Any]
Batch = TypeVar("Batch", covariant=True)


class _OpenBatch(threading.local):
    """The rows that were indexed one by one since the last batch: see `datasets.mixing_pool`."""

    def __init__(self) -> None:
        self.seeds: object = None
        self.rows: dict[int, tuple[object, list[int]]] = {}  # by the dataset's id


open_batch = _OpenBatch()


@dataclass(frozen=True, repr=False)
class Batchify(Component, ABC, Generic[Batch]):
    """The base of batchify functions: a list of samples in, a `Batch` out."""

    suits_threads = True
    # The kind of arrays that it gives if nobody has chosen one. None is the package's default.
    default_arrays: ClassVar[Arrays | None] = None

    def __call__(self, samples: Sequence[Any]) -> Batch:
        open_batch.rows.clear()
        if not len(samples):
            raise DataError("the batch has no samples; check the sampler and the batch size")
        if self.default_arrays and chosen_backend.get() is None:
            return self.to(self.default_arrays)(samples)
        return self._combine(samples)

    @abstractmethod
    def _combine(self, samples: Sequence[Any]) -> Batch: ...

    def to(self, arrays: Arrays | None) -> "Batchify[Batch]":
        """The same function, giving that kind of arrays. With "torch" it is a `collate_fn`."""
        return WithArrays(self, backend_named(arrays).name)

    def __repr__(self) -> str:
        given = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        arguments = [f"{name}={value!r}" for name, value, default in given if value != default]
        return f"{type(self).__name__}({', '.join(arguments)})"


@dataclass(frozen=True, repr=False)
class WithArrays(Batchify[Batch]):
    """What `Batchify.to` returns."""

    function: Batchify[Batch]
    arrays: str

    def _callees(self) -> Sequence[BatchifyFn]:
        return [self.function]

    def _combine(self, samples: Sequence[Any]) -> Batch:
        with use_backend(backend_named(self.arrays)):
            return self.function(samples)

    def to(self, arrays: Arrays | None) -> Batchify[Batch]:
        return self.function.to(arrays)

    def __repr__(self) -> str:
        return f"{self.function!r}.to({self.arrays!r})"


class FieldBatchify(Batchify[Batch]):
    """For tuple samples, which are combined field by field."""

    def _combine(self, samples: Sequence[Any]) -> Batch:
        count = self.field_count(samples[0])
        for index, sample in enumerate(samples):
            if not isinstance(sample, tuple | list) or len(sample) != count:
                found = len(sample) if isinstance(sample, tuple | list) else type(sample).__name__
                raise DataError(
                    f"sample {index}: {self!r} takes tuples of {count} fields, found {found}; "
                    "give one batchify function for each field, or use batchify.Auto()"
                )
        return self.from_fields([list(values) for values in zip(*samples, strict=True)], samples[0])

    @abstractmethod
    def field_count(self, example: Any) -> int:
        """How many fields it takes of samples like this one."""

    @abstractmethod
    def from_fields(self, columns: Sequence[Any], example: Any) -> Batch:
        """The batch from each field's values. `example` is a sample, and gives the container."""


class Stacked(Sequence[np.ndarray]):
    """Samples that were written straight into `batch`, so that stacking them is free."""

    def __init__(self, batch: Any, view: np.ndarray) -> None:
        self.batch = batch
        self.view = view

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, index: Any) -> Any:
        return self.view[index]

    def rows(self) -> list["BatchRow"]:
        """The samples as arrays that remember their place, so that they stay free to stack."""
        # PyTorch's table of types is the way that it offers to extend `default_collate`.
        if collation := sys.modules.get("torch.utils.data._utils.collate"):
            collation.default_collate_fn_map.setdefault(BatchRow, _collate_rows)
        rows = list(self.view.view(BatchRow))
        for number, row in enumerate(rows):
            row.place = self, number
        return rows


class BatchRow(np.ndarray):
    """A row of a `Stacked` batch. An array that is made from it has no `place`."""

    place: tuple[Stacked, int] | None = None


def stacked_batch(samples: Sequence[Any]) -> Any | None:
    """The batch that these samples already are, in order, if it is of the arrays wanted here."""
    if isinstance(first := samples[0], BatchRow) and first.place:
        whole, places = first.place[0], [getattr(row, "place", None) for row in samples]
        if places == [(whole, number) for number in range(len(whole))]:
            samples = whole
    if not isinstance(samples, Stacked):
        return None
    backend = current_backend()
    if backend.name == "torch" and isinstance(samples.batch, np.ndarray):
        return sys.modules["torch"].from_numpy(samples.batch)
    return samples.batch if isinstance(samples.batch, backend.array_type) else None


def _collate_rows(rows: Sequence[Any], *, collate_fn_map: Any) -> Any:
    with use_backend(backend_named("torch")):
        batch = stacked_batch(rows)
    if batch is None:
        return collate_fn_map[np.ndarray](rows, collate_fn_map=collate_fn_map)
    return batch


def in_field(name: object, function: BatchifyFn, values: Sequence[Any]) -> Any:
    """Call `function`, and name the field in its complaints."""
    try:
        return function(values)
    except DataError as error:
        kind = OversizedDataError if isinstance(error, OversizedDataError) else DataError
        raise kind(f"field {name!r}: {error}") from error.__cause__


def dtype_name(dtype: DTypeLike) -> str | None:
    """A declared dtype, checked, in a form that prints as code."""
    if dtype is None:
        return None
    mxnet_dtype(dtype)
    return np.dtype(dtype).name


def arrays_of(samples: Sequence[Any], declared: str | None) -> tuple[list[np.ndarray], np.dtype]:
    """The samples as arrays, and the dtype of their batch."""
    first = as_array(samples[0], "sample 0", declared)
    if first is samples[0] and all(
        type(s) is np.ndarray and s.dtype == first.dtype for s in samples
    ):
        return list(samples), common_dtype([first])
    arrays = [as_array(sample, f"sample {i}", declared) for i, sample in enumerate(samples)]
    return arrays, common_dtype(arrays)


def write(target: np.ndarray, array: np.ndarray, index: int) -> None:
    if array.dtype != target.dtype:
        array = convert(array, target.dtype, f"sample {index}")
    target[...] = array


class OversizedDataError(DataError):
    """A batch would have more elements than an array may. No one sample is at fault."""


def check_batch_size(
    shape: tuple[int, ...], samples: Iterable[tuple[int, ...]] = (), first: int = 0
) -> None:
    """Refuse a batch that MXNet cannot hold. `samples` are its samples' shapes, from `first` on."""
    if (elements := math.prod(shape)) < MAX_ELEMENTS:
        return
    largest = max(enumerate(samples, first), key=lambda pair: math.prod(pair[1]), default=None)
    culprit = "the largest is sample {}, of shape {}; ".format(*largest) if largest else ""
    raise OversizedDataError(
        f"a batch of shape {shape} has {elements:,} elements, over the limit of 2^31; {culprit}"
        "use smaller batches, resize the samples, or group those of like size with BucketSampler"
    )


def check_room(sample: Any, count: int) -> None:
    """Refuse a batch of `count` samples as large as this one, before the others are loaded."""
    for field in children(sample) or [sample]:
        if isinstance(shape := getattr(field, "shape", None), tuple):
            check_batch_size((count, *shape))
