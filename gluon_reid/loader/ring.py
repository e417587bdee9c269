"""The shared buffers that a worker process writes its batches into, and reuses.

The first touch of fresh shared memory costs more than making the batch, so each worker keeps
slots in one memory file. It lends a slot with a batch, and the parent gives it back once
no array, view or pending operation holds it. The file's first page holds the
index of the sample in hand.
"""

import ctypes
import gc
import math
import mmap
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.backend.base import Backend, Made, Shape

# Smaller arrays go through the pipe, as do all once the caller holds every slot.
SMALLEST_SHARED_BYTES = 32 * 1024
_MAX_SLOTS = 1024
_BATCHES_BEFORE_TRIM = 32


_libc = ctypes.CDLL(None, use_errno=True)
_RANGE: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [*_RANGE, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = _RANGE
_libc.madvise.argtypes = [*_RANGE, ctypes.c_int]
_CLOSE_ON_EXEC = 1


def memory_file() -> int | None:
    """A file in memory that has no name and is not bound by /dev/shm's size, if Linux has one."""
    # Some builds of Python lack os.memfd_create.
    create = getattr(_libc, "memfd_create", None)
    descriptor = create(b"gluon_reid", _CLOSE_ON_EXEC) if create else -1
    return descriptor if descriptor >= 0 else None


class Mapping:
    """`size` bytes of a file, shared with other processes, or of private memory.

    Python's mmap keeps a descriptor for each mapping, and unmaps it when the interpreter ends,
    while MXNet may still use the memory. This needs no descriptor, and stays until `unmap`.
    """

    def __init__(self, size: int, descriptor: int | None = None, offset: int = 0) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANON if descriptor is None else mmap.MAP_SHARED
        access = mmap.PROT_READ | mmap.PROT_WRITE
        file = -1 if descriptor is None else descriptor
        self.address: int = _libc.mmap(None, size, access, flags, file, offset)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.size = size
        self.offset = offset
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self.address))

    def discard(self, start: int = 0, end: int | None = None) -> None:
        """Give these pages back to the system, whichever other processes have them mapped."""
        if hasattr(mmap, "MADV_REMOVE"):
            length = (self.size if end is None else end) - start
            _libc.madvise(self.address + start, length, mmap.MADV_REMOVE)

    def unmap(self) -> None:
        del self.bytes
        _libc.munmap(self.address, self.size)


class Slot(NamedTuple):
    """A stretch of a worker's file."""

    number: int
    offset: int
    size: int


class _InUseFlags:
    """Each slot's in-use flag. They are private: a forked child must not clear its parent's."""

    def __init__(self) -> None:
        self.memory = Mapping(_MAX_SLOTS * 8)
        self.values = self.memory.bytes.data.cast("B").cast("q")

    def wrap(
        self, number: int, memory: Mapping, backend: Backend, shape: Shape, dtype: Any
    ) -> Made:
        return backend.wrap(memory.address, shape, dtype, self.memory.address + 8 * number)


@dataclass
class _Buffer:
    slot: Slot
    memory: Mapping
    last_batch: int | None = None  # None while it has no pages
    is_lent: bool = False


class Lender:
    """The worker's side."""

    def __init__(self) -> None:
        descriptor = memory_file()
        self._max_slots = 0 if descriptor is None else _MAX_SLOTS
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self.descriptor = descriptor
        self._end = os.write(descriptor, bytes(mmap.PAGESIZE))
        self.in_hand = ctypes.c_int64.from_address(Mapping(mmap.PAGESIZE, descriptor).address)
        self._flags = _InUseFlags()
        self._buffers: list[_Buffer] = []
        self._batch = 0
        self._newly_lent: list[int] = []

    def begin_batch(self, returned: list[int]) -> None:
        """Take slots back, and free the pages of those that have long been idle."""
        self._batch += 1
        for number in returned:
            self._buffers[number].is_lent = False
            self._buffers[number].last_batch = self._batch
        for buffer in self._buffers:
            idle = 0 if buffer.last_batch is None else self._batch - buffer.last_batch
            if idle > _BATCHES_BEFORE_TRIM and self._is_free(buffer):
                buffer.memory.discard()
                buffer.last_batch = None

    def end_batch(self) -> list[int]:
        """The numbers of the slots that go out with this batch."""
        lent, self._newly_lent = self._newly_lent, []
        return lent

    def allocate(self, backend: Backend, shape: Shape, dtype: np.dtype) -> Made | None:
        """For `backend.use_allocator`: an array in a free slot, if it is worth one."""
        size = math.prod(shape) * dtype.itemsize
        buffer = self._free_buffer(size)
        if buffer is None:
            return None
        return self._flags.wrap(buffer.slot.number, buffer.memory, backend, shape, dtype)

    def lend(self, array: np.ndarray) -> Slot | None:
        """The slot that a contiguous `array` starts, else one with a copy of it, else None."""
        if array.nbytes < SMALLEST_SHARED_BYTES:
            return None
        address = array.ctypes.data
        own = (b for b in self._buffers if b.memory.address == address and not b.is_lent)
        buffer = next(own, None)
        if buffer is None:
            buffer = self._free_buffer(array.nbytes)
            if buffer is None:
                return None
            buffer.memory.bytes[: array.nbytes] = array.reshape(-1).view(np.uint8)
        buffer.is_lent = True
        self._newly_lent.append(buffer.slot.number)
        return buffer.slot

    def _is_free(self, buffer: _Buffer) -> bool:
        return not buffer.is_lent and not self._flags.values[buffer.slot.number]

    def _free_buffer(self, size: int) -> _Buffer | None:
        if size < SMALLEST_SHARED_BYTES:
            return None
        # Powers of two let padded batches share slots. Pages that are never touched cost nothing.
        size = max(1 << (size - 1).bit_length(), mmap.PAGESIZE)
        fitting = (b for b in self._buffers if b.slot.size == size and self._is_free(b))
        buffer = max(fitting, key=lambda b: b.last_batch or 0, default=None) or self._grow(size)
        if buffer is not None:
            buffer.last_batch = self._batch
        return buffer

    def _grow(self, size: int) -> _Buffer | None:
        if len(self._buffers) < self._max_slots:
            with suppress(OSError):  # under a limit on file size or address space
                os.ftruncate(self.descriptor, self._end + size)
                memory = Mapping(size, self.descriptor, self._end)
                self._buffers.append(_Buffer(Slot(len(self._buffers), self._end, size), memory))
                self._end += size
                return self._buffers[-1]
        return None


class Borrower:
    """The parent's side. What the caller still holds stays mapped after `close`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pid = os.getpid()
        self._flags = _InUseFlags()
        self._borrowed: set[int] = set()
        self._mapped: dict[int, Mapping] = {}

    @property
    def in_hand(self) -> int:
        return ctypes.c_int64.from_buffer_copy(os.pread(self._descriptor, 8, 0)).value

    def view(self, slot: Slot) -> Mapping:
        if slot.number not in self._mapped:
            self._mapped[slot.number] = Mapping(slot.size, self._descriptor, slot.offset)
        return self._mapped[slot.number]

    def wrap(self, slot: Slot, backend: Backend, shape: Shape, dtype: np.dtype) -> Any:
        return self._flags.wrap(slot.number, self.view(slot), backend, shape, dtype)[0]

    def borrow(self, numbers: list[int]) -> None:
        self._borrowed.update(numbers)

    def give_back(self) -> list[int]:
        """The borrowed slots that nothing holds any more."""
        numbers = [number for number in self._borrowed if not self._flags.values[number]]
        self._borrowed.difference_update(numbers)
        return numbers

    def close(self) -> None:
        """Free all that is not held. Call it once the worker is dead."""
        held = [memory for number, memory in self._mapped.items() if self._flags.values[number]]
        with suppress(OSError):
            whole, start = Mapping(os.fstat(self._descriptor).st_size, self._descriptor), 0
            for memory in sorted(held, key=lambda memory: memory.offset):
                whole.discard(start, memory.offset)
                start = memory.offset + memory.size
            whole.discard(start)
            whole.unmap()
        os.close(self._descriptor)
        _closed.append(self)
        release_orphans()

    def release_unheld(self) -> bool:
        """Unmap what the caller has let go of, and say whether that was the last."""
        if self._pid != os.getpid():  # The pages are the parent's.
            return True
        for number in [number for number in self._mapped if not self._flags.values[number]]:
            memory = self._mapped.pop(number)
            memory.discard()
            memory.unmap()
        if not self._mapped:
            self._flags.memory.unmap()
        return not self._mapped


_closed: list[Borrower] = []


def release_orphans() -> None:
    """Free the batches of ended workers that the caller has dropped since."""
    # Each is off the list while it is worked on: the collector may call this at any moment.
    for _ in range(len(_closed)):
        with suppress(IndexError):
            borrower = _closed.pop(0)
            if not borrower.release_unheld():
                _closed.append(borrower)


def _after_collection(phase: str, info: dict[str, int], closed: list[Borrower] = _closed) -> None:
    # MXNet's deleter runs no Python, so nothing tells us when such a batch goes.
    if closed and phase == "stop" and info["generation"] > 0:
        release_orphans()


gc.callbacks.append(_after_collection)
