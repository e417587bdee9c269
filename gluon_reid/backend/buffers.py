"""Pools of batch-sized buffers, since touching fresh memory costs more than filling it.

A buffer is handed out again only once no array, view or pending operation holds it. Python's
reference count of the array cannot tell: a slice of an NDArray or a tensor does not raise it.
"""

import ctypes
import mmap
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gluon_reid.backend.base import Backend, Made, Shape
from gluon_reid.core.threads import after_fork

MIN_POOLED_BYTES = 1 << 20
_MAX_BUFFERS = 256
# A buffer that this many requests in a row had no use for goes back to the system.
_MAX_IDLE_REQUESTS = 64
# A forked child must get a copy. Windows has no such flag, and no fork.
_PRIVATE = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}


class Buffer(ABC):
    size: int
    last_request = 0

    @abstractmethod
    def is_free(self) -> bool: ...

    @abstractmethod
    def lend(self, *arguments: Any, **options: Any) -> Any:
        """An array over this buffer, which is not free again until that has gone."""


class _HostBuffer(Buffer):
    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, size, **_PRIVATE)
        with suppress(OSError, AttributeError):  # only an optimisation
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        self.size = size
        self._address = np.frombuffer(self._memory, np.uint8).ctypes.data
        self._in_use = ctypes.c_int64(0)

    def is_free(self) -> bool:
        return not self._in_use.value

    def lend(self, backend: Backend, shape: Shape, dtype: np.dtype) -> Made:
        return backend.wrap(self._address, shape, dtype, ctypes.addressof(self._in_use))


def keep_forever(value: object) -> None:
    """Spare `value` from Python's clean-up at exit, during which arrays may still clear flags."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


_pools: list["Pool"] = []
keep_forever(_pools)


class Pool:
    """Buffers that `make(size)` gives. It lasts as long as the process."""

    def __init__(self, make: Callable[[int], Buffer]) -> None:
        self._make = make
        self._buffers: list[Buffer] = []
        self._claimed: set[Buffer] = set()
        self._requests = 0
        self._new_lock()
        after_fork(self._new_lock)
        _pools.append(self)

    def _new_lock(self) -> None:
        # Re-entrant: the garbage collector may close a loader in the middle of a request.
        self._lock = threading.RLock()

    def lend(self, size: int, *arguments: Any) -> Any:
        """A buffer's `lend(*arguments)`, or None if the user holds all that the pool may have."""
        with self._lock:
            self._requests += 1
            buffer = self._claim(size)
        if buffer is None:
            return None
        try:
            return buffer.lend(*arguments)  # without the lock: the first call may compile
        finally:
            self._claimed.discard(buffer)

    def _is_free(self, buffer: Buffer) -> bool:
        return buffer not in self._claimed and buffer.is_free()

    def _claim(self, size: int) -> Buffer | None:
        # A batch of many arrays makes many requests before the first buffer's turn comes again.
        self.release_idle(self._requests - max(_MAX_IDLE_REQUESTS, 2 * len(self._buffers)))
        fitting = [b for b in self._buffers if size <= b.size <= 2 * size and self._is_free(b)]
        if fitting:
            buffer = max(fitting, key=lambda b: b.last_request)
        elif len(self._buffers) < _MAX_BUFFERS:
            buffer = self._make(size + size // 8)  # padded batches vary; untouched room is free
        else:
            return None
        self._claimed.add(buffer)
        buffer.last_request = self._requests
        if buffer not in self._buffers:
            self._buffers.append(buffer)
        return buffer

    def release_idle(self, since: float = float("inf")) -> None:
        with self._lock:
            self._buffers = [
                b for b in self._buffers if b.last_request > since or not self._is_free(b)
            ]


pool = Pool(_HostBuffer)


def release_idle_buffers() -> None:
    """Give back to the system every pooled buffer that nothing holds."""
    for each in _pools:
        each.release_idle()
