"""The calls into MXNet's C API, which let NumPy and an NDArray share memory."""

import ctypes
import math
import os
import struct
from array import array as int_array
from functools import cache
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, NDArrayHandle, check_call
from mxnet.ndarray import NDArray
from mxnet.ndarray.ndarray import DLManagedTensor, _new_alloc_handle, _new_from_shared_mem

from gluon_reid.backend.buffers import keep_forever
from gluon_reid.backend.for_numpy import view_of

_ALIGNMENT = 64
_WORD = ctypes.sizeof(ctypes.c_void_p)
# DLPack's data, device and its number, axes, dtype (3), shape, strides, offset, manager, deleter.
_MANAGED_TENSOR = struct.Struct("PiiiBBHPPQPP")
_DLPACK_KINDS = {"i": 0, "u": 1, "b": 1, "f": 2}
_LIBC = ctypes.CDLL(None)
_FREE = ctypes.cast(_LIBC.free, ctypes.c_void_p).value or 0

# These calls are so short that they keep the GIL: getting it back would cost more.
_malloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", _LIBC))
_copy = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t)(
    ("memcpy", _LIBC)
)
_get_data = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("MXNDArrayGetData", _LIB)
)
_is_numpy_shape = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("MXIsNumpyShape", _LIB))
_from_managed_tensor = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p
)(("MXNDArrayFromDLPackEx", _LIB))


def numpy_mode() -> tuple[bool, bool]:
    """The switches of `npx.set_np()`, which MXNet keeps for each thread."""
    shapes = ctypes.c_int()
    _is_numpy_shape(ctypes.byref(shapes))
    return shapes.value != 0, mx.is_np_array()


def _from_handle(handle: NDArrayHandle) -> NDArray:
    return mx.np.ndarray(handle) if mx.is_np_array() else NDArray(handle)


def empty(shape: tuple[int, ...], dtype: np.dtype, context: mx.Context) -> NDArray:
    """An uninitialised array of the kind that MXNet's current mode uses."""
    return _from_handle(_new_alloc_handle(shape, context, False, dtype))


def from_descriptor(descriptor: int, shape: tuple[int, ...], dtype: np.dtype) -> NDArray:
    """An array over a file of MXNet's shared memory. MXNet closes the descriptor in the end."""
    return _from_handle(_new_from_shared_mem(os.getpid(), descriptor, shape, dtype))


def address_of(array: NDArray) -> int:
    """Where a CPU array's values are, once pending operations on it have ended."""
    # Without the wait, an operation on recycled memory may still be writing there.
    check_call(_LIB.MXNDArrayWaitToWrite(array.handle))
    return _address(array)


def _address(array: NDArray) -> int:
    pointer = ctypes.c_void_p()
    check_call(_get_data(array.handle, ctypes.byref(pointer)))
    return pointer.value or 0


def writable_view(array: NDArray) -> np.ndarray:
    """A NumPy view of a CPU array that is not empty."""
    return view_of(array, address_of(array), array.shape, np.dtype(array.dtype))


def readable_view(array: NDArray) -> np.ndarray:
    """A read-only NumPy view. It does not queue behind MXNet's work on other arrays."""
    array.wait_to_read()
    view = view_of(array, _address(array), array.shape, np.dtype(array.dtype))
    view.flags.writeable = False
    return view


def wrap_memory(
    address: int, shape: tuple[int, ...], dtype: np.dtype, in_use_address: int
) -> NDArray:
    """An NDArray over the caller's memory, as `Backend.wrap` describes."""
    lengths = int_array("q", shape)
    managed = _managed_tensor(address, lengths, np.dtype(dtype), in_use_address, _deleter())
    ctypes.c_int64.from_address(in_use_address).value = 1
    return _from_dlpack(managed, is_transient=True)


def on_heap(shape: tuple[int, ...], dtype: np.dtype) -> tuple[NDArray, np.ndarray]:
    """An array from malloc, and its view.

    The view of an array that MXNet made needs a turn in its engine's queue, behind the training.
    """
    array, address = _on_heap(shape, dtype, math.prod(shape) * dtype.itemsize)
    return array, view_of(array, address, shape, dtype)


def from_bytes(data: bytes, shape: tuple[int, ...], dtype: np.dtype) -> NDArray:
    """An array from malloc that holds `data`, which is not empty."""
    array, address = _on_heap(shape, dtype, len(data))
    _copy(address, data, len(data))
    return array


def _on_heap(shape: tuple[int, ...], dtype: np.dtype, size: int) -> tuple[NDArray, int]:
    block = _malloc(_MANAGED_TENSOR.size + _ALIGNMENT + size)
    if not block:
        raise MemoryError(f"no memory is left for an array of shape {shape}")
    address = block + _MANAGED_TENSOR.size
    address += -address % _ALIGNMENT
    # The deleter is handed the description. That starts the block, so C's free can be the deleter.
    lengths = int_array("q", shape)
    _copy(block, _managed_tensor(address, lengths, dtype, 0, _FREE), _MANAGED_TENSOR.size)
    return _from_dlpack(block, is_transient=False), address


def _managed_tensor(
    address: int, lengths: "int_array[int]", dtype: np.dtype, manager: int, deleter: int
) -> bytes:
    """DLPack's description of an array. It points to `lengths`, which the caller keeps alive."""
    kind = _DLPACK_KINDS[dtype.kind], 1 if dtype.kind == "b" else 8 * dtype.itemsize, 1
    layout = lengths.buffer_info()[0], 0, 0
    return _MANAGED_TENSOR.pack(address, 1, 0, len(lengths), *kind, *layout, manager, deleter)


def _from_dlpack(managed: bytes | int, is_transient: bool) -> NDArray:
    handle = NDArrayHandle()
    check_call(_from_managed_tensor(managed, is_transient, ctypes.byref(handle)))
    return _from_handle(handle)


def start_of(flat: NDArray, shape: tuple[int, ...]) -> NDArray:
    """A view of the first elements of an array with one axis, in another shape."""
    part, shaped = NDArrayHandle(), NDArrayHandle()
    check_call(_LIB.MXNDArraySlice(flat.handle, 0, math.prod(shape), ctypes.byref(part)))
    try:
        lengths = (ctypes.c_int64 * len(shape))(*shape)
        check_call(_LIB.MXNDArrayReshape64(part, len(shape), lengths, False, ctypes.byref(shaped)))
    finally:
        _LIB.MXNDArrayFree(part)
    return _from_handle(shaped)


def of_kind(array: NDArray, is_numpy: bool) -> NDArray:
    """`array` as an `mx.np.ndarray`, or as a classic one."""
    if isinstance(array, mx.np.ndarray) == is_numpy:
        return array
    return array.as_np_ndarray() if is_numpy else array.as_nd_ndarray()


def holders_of(array: NDArray) -> int:
    """How many arrays, views and pending operations share this array's memory.

    The C API does not tell. But the C++ object starts with a shared_ptr to that memory, whose
    second word leads to the count. Memory that MXNet allocates has no deleter that we could set.
    """
    counts = ctypes.c_void_p.from_address(array.handle.value + _WORD).value or 0
    return ctypes.c_int32.from_address(counts + _WORD).value


_MANAGER_SLOT = DLManagedTensor.manager_ctx.offset // _WORD


def _mark_free(managed: Any) -> None:
    managed[_MANAGER_SLOT][0] = 0


@cache
def _deleter() -> int:
    # Native code: MXNet calls it from its own threads, and taking the GIL there deadlocks fork.
    import numba

    from gluon_reid.core.jit import callback

    signature = numba.void(numba.types.CPointer(numba.types.CPointer(numba.int64)))
    compiled = callback(signature, _mark_free)
    keep_forever(compiled)
    return compiled.address
