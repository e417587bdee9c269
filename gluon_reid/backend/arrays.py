"""Allocates a batch's arrays, and converts between NumPy and the frameworks."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gluon_reid.backend.base import Backend, Made, Shape
from gluon_reid.backend.buffers import MIN_POOLED_BYTES, pool
from gluon_reid.backend.registry import array_types, backend_named, readable_view
from gluon_reid.core.dtypes import as_array, convert, mxnet_dtype
from gluon_reid.core.errors import DataError

# MXNet's released builds index with 32 bits, and refuse this many. The others share the limit.
MAX_ELEMENTS = (1 << 31) - 1

Allocator = Callable[[Backend, Shape, np.dtype], Made | None]

chosen_backend: ContextVar[Backend | None] = ContextVar("backend", default=None)
chosen_allocator: ContextVar[Allocator | None] = ContextVar("allocator", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def use_backend(backend: Backend) -> AbstractContextManager[None]:
    """Have this thread build its batches from the arrays of `backend`."""
    return _setting(chosen_backend, backend)


def current_backend() -> Backend:
    return chosen_backend.get() or backend_named(None)


def use_allocator(allocator: Allocator | None) -> AbstractContextManager[None]:
    """Offer this thread's non-empty allocations to `allocator`, which may decline with None."""
    return _setting(chosen_allocator, allocator)


def allocate(shape: Shape, dtype: DTypeLike) -> Made:
    """An uninitialised CPU array and a NumPy view to fill it through, before any other use.

    It is in shared memory inside a loader's worker process, and pinned if the loader pins.
    """
    return _allocate(current_backend(), shape, mxnet_dtype(dtype), for_batch=True)


def _allocate(backend: Backend, shape: Shape, dtype: np.dtype, for_batch: bool) -> Made:
    shape = shape or backend.shape_of_number()
    elements = math.prod(shape)
    if elements >= MAX_ELEMENTS:
        raise DataError(
            f"an array of shape {shape} has {elements:,} elements, and must have fewer than "
            f"{MAX_ELEMENTS:,}; use smaller batches or smaller samples"
        )
    made = None
    if for_batch:
        allocator = chosen_allocator.get()
        made = allocator(backend, shape, dtype) if allocator and elements else None
        made = made or backend.new_for_stock_worker(shape, dtype)
    size = elements * dtype.itemsize
    if made is None and size >= MIN_POOLED_BYTES:
        made = pool.lend(size, backend, shape, dtype)
    return made or backend.new(shape, dtype, for_batch)


def copy_through(
    backend: Backend, value: Any, where: str = "array", for_batch: bool = False
) -> Any:
    """Copy `value` exactly into a new CPU array of `backend`."""
    source = as_array(value, where)
    dtype = mxnet_dtype(source.dtype)
    array, view = _allocate(backend, source.shape, dtype, for_batch)
    view[...] = convert(source, dtype, where)
    return array


def to_batch_array(value: Any, where: str = "array") -> Any:
    """Copy `value` into an array from `allocate`."""
    return copy_through(current_backend(), value, where, for_batch=True)


def to_ndarray(value: Any, where: str = "array") -> Any:
    """Copy `value` into an NDArray."""
    return copy_through(backend_named("mxnet"), value, where)


def to_numpy(value: Any) -> Any:
    """An NDArray or a tensor as a NumPy array of its own. Anything else is returned as it is."""
    if isinstance(value, np.ndarray) or not isinstance(value, array_types()):
        return value
    return np.array(readable_view(value))


def adopt(backend: Backend, array: Any) -> Any:
    """Convert any framework's array to `backend`. Arrays of names or objects stay as they are."""
    if isinstance(array, backend.array_type):
        return array
    values = readable_view(array)
    return array if values.dtype.kind in "OSU" else copy_through(backend, values)
