"""What all batchify functions share: their base classes, and the checks on their input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from gluon_reid.backend import MAX_ELEMENTS, backend_named, use_backend
from gluon_reid.backend.arrays import current_backend
from gluon_reid.core.dtypes import as_array, common_dtype, convert, mxnet_dtype
from gluon_reid.core.errors import DataError

BatchifyFn = Callable[[Sequence[Any]], Any]


@dataclass(frozen=True, repr=False)
class Batchify(ABC):
    """A list of samples in, a batch out. Its repr is the code that makes it."""

    def __call__(self, samples: Sequence[Any]) -> Any:
        if not len(samples):
            raise DataError("the batch has no samples; check the sampler and the batch size")
        return self._combine(samples)

    @abstractmethod
    def _combine(self, samples: Sequence[Any]) -> Any: ...

    def to(self, arrays: str | None) -> "Batchify":
        """The same function, giving "mxnet", "numpy" or "torch" arrays: PyTorch's `collate_fn`."""
        return WithArrays(self, backend_named(arrays).name)

    def __repr__(self) -> str:
        given = [(f.name, getattr(self, f.name), f.default) for f in fields(self)]
        arguments = [f"{name}={value!r}" for name, value, default in given if value != default]
        return f"{type(self).__name__}({', '.join(arguments)})"


@dataclass(frozen=True, repr=False)
class WithArrays(Batchify):
    """What `Batchify.to` returns."""

    function: Batchify
    arrays: str

    suits_threads = True

    def _callees(self) -> Sequence[BatchifyFn]:
        return [self.function]

    def _combine(self, samples: Sequence[Any]) -> Any:
        with use_backend(backend_named(self.arrays)):
            return self.function(samples)

    def to(self, arrays: str | None) -> Batchify:
        return self.function.to(arrays)

    def __repr__(self) -> str:
        return f"{self.function!r}.to({self.arrays!r})"


class FieldBatchify(Batchify):
    """For tuple samples, which are combined field by field."""

    def _combine(self, samples: Sequence[Any]) -> Any:
        count = self.field_count_for(samples[0])
        for index, sample in enumerate(samples):
            if not isinstance(sample, tuple | list) or len(sample) != count:
                found = len(sample) if isinstance(sample, tuple | list) else type(sample).__name__
                raise DataError(
                    f"sample {index}: {self!r} takes tuples of {count} fields, found {found}; "
                    "give one batchify function for each field, or use batchify.Auto()"
                )
        return self.from_fields([list(values) for values in zip(*samples, strict=True)], samples[0])

    @abstractmethod
    def field_count(self) -> int: ...

    def field_count_for(self, example: Any) -> int:
        """How many fields it takes of samples like this one."""
        return self.field_count()

    @abstractmethod
    def from_fields(self, columns: Sequence[Any], example: Any) -> Any:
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


def is_stacked(samples: Sequence[Any]) -> TypeGuard[Stacked]:
    """Whether they are a batch already, and of the arrays wanted here, which `to` may change."""
    return isinstance(samples, Stacked) and isinstance(samples.batch, current_backend().array_type)


def in_field(name: object, function: BatchifyFn, values: Sequence[Any]) -> Any:
    """Call `function`, and name the field in its complaints."""
    try:
        return function(values)
    except DataError as error:
        raise DataError(f"field {name!r}: {error}") from error.__cause__


def dtype_name(dtype: DTypeLike) -> str | None:
    """A declared dtype, checked, in a form that prints as code."""
    if dtype is None:
        return None
    mxnet_dtype(dtype)
    return np.dtype(dtype).name


def arrays_of(samples: Sequence[Any], declared: str | None) -> tuple[list[np.ndarray], np.dtype]:
    """The samples as arrays, and the dtype of their batch."""
    arrays = [as_array(sample, f"sample {i}", declared) for i, sample in enumerate(samples)]
    return arrays, common_dtype(arrays)


def write(target: np.ndarray, array: np.ndarray, index: int) -> None:
    if array.dtype != target.dtype:
        array = convert(array, target.dtype, f"sample {index}")
    target[...] = array


def check_batch_size(shape: tuple[int, ...], arrays: Sequence[np.ndarray], first: int = 0) -> None:
    """Refuse a batch that MXNet cannot hold. `first` is the index of the first of `arrays`."""
    if (elements := math.prod(shape)) >= MAX_ELEMENTS:
        largest = max(range(len(arrays)), key=lambda index: arrays[index].size)
        raise DataError(
            f"a batch of shape {shape} has {elements:,} elements, over the limit of 2^31; the "
            f"largest is sample {first + largest}, of shape {arrays[largest].shape}; resize or "
            "remove it, use smaller batches, or group samples of like size with BucketSampler"
        )
