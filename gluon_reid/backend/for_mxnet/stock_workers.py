"""Shared arrays for a worker process of Gluon's own DataLoader, reused when that is safe.

Fresh shared memory costs more than making the batch, and the stock loader has no way to hand a
buffer back. So the kernel keeps count: each use gets a newly opened descriptor with a shared lock.
Gluon passes that descriptor to the parent, and MXNet closes it after the last view and operation.
The lock is therefore gone exactly when no process holds the array any more.
"""

import ctypes
import fcntl
import math
import mmap
import os
from contextlib import suppress
from functools import cache
from multiprocessing.reduction import ForkingPickler
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon.data import dataloader
from mxnet.ndarray import NDArray

from gluon_reid.backend.buffers import MIN_POOLED_BYTES
from gluon_reid.backend.for_mxnet import c_api

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SHARED = mx.Context("cpu_shared", 0)
_MAX_BUFFERS = 6
_MADV_POPULATE_WRITE = 23  # Linux 5.14


def prepare_if_inside() -> bool:
    """Whether this process is such a worker. If so, empty arrays become safe to send."""
    if dataloader._worker_dataset is None:
        return False
    _register_reducers()
    _keep_freed_memory()
    return True


@cache
def _register_reducers() -> None:
    ForkingPickler.register(NDArray, _reduce)
    ForkingPickler.register(mx.np.ndarray, _reduce)


@cache
def _keep_freed_memory() -> None:
    # glibc would return each batch's samples to the system, and fault the pages in again.
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def _reduce(array: NDArray) -> tuple[Any, ...]:
    if 0 in array.shape:  # in shared memory it would crash the worker, so the parent makes it
        return c_api.empty, (array.shape, np.dtype(array.dtype), mx.cpu(0))
    if isinstance(array, mx.np.ndarray):
        return dataloader.reduce_np_ndarray(array)
    return dataloader.reduce_ndarray(array)


class _Buffer:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, size: int) -> None:
        self.size = size
        self._owner = c_api.empty(shape, dtype, _SHARED)
        self._descriptor = self._owner._to_shared_mem()[1]

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return True

    def lend(self, shape: tuple[int, ...], dtype: np.dtype) -> NDArray:
        descriptor = os.open(f"/proc/self/fd/{self._descriptor}", os.O_RDWR)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        except OSError:
            os.close(descriptor)
            raise
        self._owner._to_shared_mem()  # raises MXNet's own count, which the new array will lower
        return c_api.from_descriptor(descriptor, shape, dtype)


_buffers: list[_Buffer] = []  # the most recently used is last
os.register_at_fork(after_in_child=_buffers.clear)


def _reused(shape: tuple[int, ...], dtype: np.dtype, size: int) -> NDArray:
    fitting = (each for each in _buffers[::-1] if size <= each.size <= 2 * size and each.is_free())
    buffer = next(fitting, None) or _Buffer(shape, dtype, size)
    _buffers[:] = [*(each for each in _buffers if each is not buffer), buffer][-_MAX_BUFFERS:]
    return buffer.lend(shape, dtype)


def allocate_shared(shape: tuple[int, ...], dtype: np.dtype) -> tuple[NDArray, np.ndarray]:
    """An array that Gluon sends without a copy, and its NumPy view."""
    size = math.prod(shape) * dtype.itemsize
    if size >= MIN_POOLED_BYTES:
        with suppress(OSError):  # without /proc or locks, memory is just not reused
            array = _reused(shape, dtype, size)
            view = c_api.writable_view(array)
            # One call maps all pages, instead of a fault for each. An older kernel declines.
            margin = view.ctypes.data % mmap.PAGESIZE
            start, length = (
                ctypes.c_void_p(view.ctypes.data - margin),
                ctypes.c_size_t(size + margin),
            )
            _LIBC.madvise(start, length, _MADV_POPULATE_WRITE)
            return array, view
    array = c_api.empty(shape, dtype, _SHARED)
    return array, c_api.writable_view(array)
