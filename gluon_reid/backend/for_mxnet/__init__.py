"""MXNet's backend."""

from functools import cache, partial
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_reid.backend.base import Backend, Made, Shape, split_device
from gluon_reid.backend.buffers import Buffer, Pool
from gluon_reid.backend.for_mxnet import c_api, stock_workers
from gluon_reid.backend.for_numpy import view_of
from gluon_reid.core.errors import DataError

_CPU = mx.cpu(0)
_LEAST_ELEMENTS = 1024
_MOST_ELEMENTS = 1 << 30  # with its room to spare, a buffer stays below MXNet's limit


class MxnetBackend(Backend):
    name = "mxnet"
    array_type = NDArray
    context_type = mx.Context
    numpy_mode = staticmethod(c_api.numpy_mode)

    def new(self, shape: Shape, dtype: np.dtype, for_batch: bool) -> Made:
        if 0 in shape:
            return c_api.empty(shape, dtype, _CPU), np.empty(shape, dtype)
        if for_batch:
            return c_api.on_heap(shape, dtype)
        array = c_api.empty(shape, dtype, _CPU)
        return array, view_of(array, c_api.address_of(array), shape, dtype)

    def wrap(self, address: int, shape: Shape, dtype: np.dtype, in_use_address: int) -> Made:
        array = c_api.wrap_memory(address, shape, dtype, in_use_address)
        return array, view_of(array, address, shape, dtype)

    def new_for_stock_worker(self, shape: Shape, dtype: np.dtype) -> Made | None:
        if stock_workers.prepare_if_inside() and 0 not in shape:
            return stock_workers.allocate_shared(shape, dtype)
        return None

    def from_bytes(self, data: bytes, shape: Shape, dtype: np.dtype) -> NDArray:
        return c_api.from_bytes(data, shape, dtype) if data else c_api.empty(shape, dtype, _CPU)

    def shape_of_number(self) -> Shape:
        return () if mx.is_np_shape() else (1,)

    def read(self, array: NDArray) -> np.ndarray:
        is_mappable = array.size and array.ctx.device_type != "gpu" and array.stype == "default"
        return c_api.readable_view(array) if is_mappable else array.asnumpy()

    def plain_types(self) -> tuple[type, ...]:
        return NDArray, mx.np.ndarray

    def take_apart(self, array: NDArray) -> tuple[np.ndarray, bool]:
        return self.read(array), isinstance(array, mx.np.ndarray)

    def with_kind(self, array: NDArray, kind: bool) -> NDArray:
        return c_api.of_kind(array, is_numpy=kind)

    def parse_context(self, name: Any) -> mx.Context:
        kind, index = split_device(name)
        if isinstance(name, mx.Context):
            context = name
        elif kind in ("cpu", "gpu") and isinstance(name, str):
            context = mx.Context(kind, index or 0)
        else:
            raise DataError(
                f"{name!r:.60} is not a context; write cpu(0), gpu(0), gpu(1) and so on. For "
                'PyTorch\'s devices, pass arrays="torch"'
            )
        if context.device_type == "gpu" and context.device_id >= (count := _gpu_count()):
            raise DataError(
                f"{context} was asked for, but MXNet finds {count} GPUs; use cpu(0), or install a "
                "CUDA build of MXNet (`gluon-reid doctor` shows what is installed)"
            )
        return context

    def move(self, array: NDArray, context: mx.Context) -> NDArray:
        source = array.ctx
        if source == context:
            return array
        if 0 in array.shape:  # classic MXNet reads a length of 0 as unknown, and cannot copy it
            return c_api.empty(array.shape, np.dtype(array.dtype), context)
        if context.device_type == "cpu_pinned":
            return _pinned_copy(array, context.device_id)
        if context.device_type == "gpu" and source.device_type in ("cpu", "cpu_shared"):
            array = _pinned_copy(array, context.device_id)
        return array.copyto(context)

    def can_pin(self) -> bool:
        return True  # a CPU build gives ordinary memory under that name

    def pin(self, array: NDArray, device_id: int) -> NDArray:
        return self.move(array, mx.cpu_pinned(device_id))

    def scale(self, array: NDArray, gain: np.ndarray, bias: np.ndarray) -> NDArray:
        make = mx.np.array if isinstance(array, mx.np.ndarray) else mx.nd.array
        return array.astype(np.float32) * make(gain, ctx=array.ctx) + make(bias, ctx=array.ctx)

    def seed_worker(self, seed: int, is_process: bool) -> None:
        # Seeding is queued, and takes milliseconds. Waiting for the last one keeps the queue short.
        mx.nd.random.uniform(shape=(1,), ctx=_CPU).wait_to_read()
        mx.random.seed(seed % 2**31, ctx=_CPU)

    def before_fork(self) -> None:
        mx.nd.waitall()


def _gpu_count() -> int:
    try:
        return mx.context.num_gpus()
    except mx.MXNetError:  # a CUDA build without a driver
        return 0


class _PinnedBuffer(Buffer):
    """MXNet does not pool pinned memory, and CUDA stalls the GPU to allocate or free it."""

    def __init__(self, device_id: int, dtype: np.dtype, size: int) -> None:
        self.size = size
        self._whole = c_api.empty((size,), dtype, mx.cpu_pinned(device_id))

    def is_free(self) -> bool:
        return c_api.holders_of(self._whole) == 1

    def lend(self, shape: tuple[int, ...]) -> NDArray:
        return c_api.start_of(self._whole, shape)


@cache
def _pool(device_id: int, dtype: np.dtype) -> Pool:
    return Pool(partial(_PinnedBuffer, device_id, dtype))


@cache
def _holders_can_be_counted() -> bool:
    whole = c_api.empty((2,), np.dtype("uint8"), mx.cpu())
    alone, part = c_api.holders_of(whole), c_api.start_of(whole, (1,))
    return (alone, c_api.holders_of(part)) == (1, 2)


def _pinned_copy(array: NDArray, device_id: int) -> NDArray:
    """A copy of an array that is not empty, in a buffer that no array, view or operation holds."""
    target = None
    if array.shape and array.size <= _MOST_ELEMENTS and _holders_can_be_counted():
        pool = _pool(device_id, np.dtype(array.dtype))
        target = pool.lend(max(array.size, _LEAST_ELEMENTS), array.shape)
    if target is None:
        return array.copyto(mx.cpu_pinned(device_id))
    return array.copyto(c_api.of_kind(target, isinstance(array, mx.np.ndarray)))


BACKEND = MxnetBackend()
