"""The ring: shared buffers that a worker process writes its batches into, and reuses.

The first touch of fresh shared memory costs more than making the batch, so each worker keeps
slots in one memory file. It lends a slot with a batch, and the parent gives it back once
no array, view or pending operation holds it. The file's first page holds the worker's status.
"""

import ctypes
import gc
import math
import mmap
import os
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.backend.base import Backend, Made, Shape
from gluon_reid.loader.fetching import Status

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
_MAP_FIXED = 0x10
_ACCESS = mmap.PROT_READ | mmap.PROT_WRITE


def memory_file() -> int | None:
    """A file in memory that has no name and is not bound by /dev/shm's size, if Linux has one."""
    # Some builds of Python lack os.memfd_create.
    create = getattr(_libc, "memfd_create", None)
    descriptor = create(b"gluon_reid", _CLOSE_ON_EXEC) if create else -1
    return descriptor if descriptor >= 0 else None


class _MemoryMap:
    """`size` bytes of a file, shared with other processes, or of private memory.

    Python's mmap keeps a descriptor for each mapping, and unmaps it when the interpreter ends,
    while MXNet may still use the memory. This needs no descriptor, and stays until `unmap`.
    """

    def __init__(self, size: int, descriptor: int | None = None, offset: int = 0) -> None:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANON if descriptor is None else mmap.MAP_SHARED
        file = -1 if descriptor is None else descriptor
        self.address: int = _libc.mmap(None, size, _ACCESS, flags, file, offset)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.size = size
        self.offset = offset
        self.used = 0  # bytes, by the array that lies here
        self.is_shared = descriptor is not None
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self.address))

    def discard(self) -> None:
        """Give the file's pages back to the system, whichever other processes have them mapped."""
        if self.is_shared and hasattr(mmap, "MADV_REMOVE"):
            _libc.madvise(self.address, self.size, mmap.MADV_REMOVE)

    def make_private(self, descriptor: int) -> None:
        """Replace the file's pages by copies at the same address, which no worker can write to."""
        flags = mmap.MAP_PRIVATE | _MAP_FIXED
        if _libc.mmap(self.address, self.size, _ACCESS, flags, descriptor, self.offset) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.is_shared = False
        self.bytes[: self.used : mmap.PAGESIZE] |= 0  # the kernel copies a page when it is written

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
        self.memory = _MemoryMap(_MAX_SLOTS * 8)
        self.values = self.memory.bytes.data.cast("B").cast("q")

    def wrap(
        self, number: int, memory: _MemoryMap, backend: Backend, shape: Shape, dtype: Any
    ) -> Made:
        return backend.wrap(memory.address, shape, dtype, self.memory.address + 8 * number)


@dataclass
class _Buffer:
    slot: Slot
    memory: _MemoryMap
    last_batch: int | None = None  # None while it has no pages
    is_lent: bool = False


class Lender:
    """The worker's side of the ring: it allocates slots, and lends them to the parent."""

    def __init__(self) -> None:
        descriptor = memory_file()
        self._max_slots = 0 if descriptor is None else _MAX_SLOTS
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self.descriptor = descriptor
        self._end = os.write(descriptor, bytes(mmap.PAGESIZE))
        self.status = Status.from_address(_MemoryMap(mmap.PAGESIZE, descriptor).address)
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
        """An array in a free slot, or None if it is too small to share or no slot is left."""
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
                memory = _MemoryMap(size, self.descriptor, self._end)
                self._buffers.append(_Buffer(Slot(len(self._buffers), self._end, size), memory))
                self._end += size
                return self._buffers[-1]
        return None


class Borrower:
    """The parent's side of the ring. What the caller still holds stays valid after `close`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._flags = _InUseFlags()
        self._borrowed: set[int] = set()
        self._mapped: dict[int, _MemoryMap] = {}
        _open.add(self)

    @property
    def status(self) -> Status:
        return Status.from_buffer_copy(os.pread(self._descriptor, ctypes.sizeof(Status), 0))

    def view(self, slot: Slot) -> _MemoryMap:
        if slot.number not in self._mapped:
            self._mapped[slot.number] = _MemoryMap(slot.size, self._descriptor, slot.offset)
        return self._mapped[slot.number]

    def wrap(self, slot: Slot, backend: Backend, shape: Shape, dtype: np.dtype) -> Any:
        with _fork_lock:
            memory = self.view(slot)
            memory.used = math.prod(shape) * dtype.itemsize
            return self._flags.wrap(slot.number, memory, backend, shape, dtype)[0]

    def borrow(self, numbers: list[int]) -> None:
        self._borrowed.update(numbers)

    def give_back(self) -> list[int]:
        """The borrowed slots that nothing holds any more."""
        with _fork_lock:
            numbers = [number for number in self._borrowed if not self._flags.values[number]]
            self._borrowed.difference_update(numbers)
            for number in self._mapped.keys() & numbers:
                if not self._mapped[number].is_shared:
                    self._mapped.pop(number).unmap()
        return numbers

    def _shared_and_held(self) -> list[_MemoryMap]:
        return [m for n, m in list(self._mapped.items()) if m.is_shared and self._flags.values[n]]

    def make_private(self) -> None:
        """Move the batches that the caller holds out of the worker's file."""
        for memory in self._shared_and_held():
            if self in _open:  # The garbage collector may close a loader at any moment.
                memory.make_private(self._descriptor)

    def close(self) -> None:
        """Free all that is not held. Call it once the worker is dead."""
        with _fork_lock, suppress(OSError):
            _open.discard(self)
            for memory in self._shared_and_held():
                in_file = _MemoryMap(memory.size, self._descriptor, memory.offset)
                memory.make_private(self._descriptor)
                in_file.discard()  # at once, or held batches would take twice their memory
                in_file.unmap()
            whole = _MemoryMap(os.fstat(self._descriptor).st_size, self._descriptor)
            whole.discard()
            whole.unmap()
        os.close(self._descriptor)
        _closed.append(self)
        _release_orphans()

    def release_unheld(self) -> bool:
        """Unmap what the caller has let go of, and say whether that was the last."""
        for number in [number for number in self._mapped if not self._flags.values[number]]:
            self._mapped.pop(number).unmap()
        if not self._mapped:
            self._flags.memory.unmap()
        return not self._mapped


_open: set[Borrower] = set()
_closed: list[Borrower] = []
_fork_lock = threading.RLock()


def _before_fork() -> None:
    """A child inherits the batches that its parent holds, and no worker knows when it is done."""
    _fork_lock.acquire()
    for borrower in list(_open):
        borrower.make_private()


def _in_child() -> None:
    _open.clear()
    _fork_lock.release()


def _release_orphans() -> None:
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
        _release_orphans()


gc.callbacks.append(_after_collection)
os.register_at_fork(
    before=_before_fork, after_in_parent=_fork_lock.release, after_in_child=_in_child
)
