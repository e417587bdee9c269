"""NumPy's backend."""

import ctypes
from typing import Any

import numpy as np

from gluon_reid.backend.base import Backend, Made, Shape, split_device
from gluon_reid.core.errors import DataError


class _Memory:
    """Shows NumPy some memory, and keeps its `owner` alive for as long as any view."""

    def __init__(self, owner: object, address: int, shape: Shape, dtype: np.dtype) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "data": (address, False),
            "shape": shape,
            "typestr": dtype.str,
            "version": 3,
        }


def view_of(owner: object, address: int, shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.asarray(_Memory(owner, address, shape, dtype))


class _Lease:
    """Holds a flag at 1 while it lives."""

    def __init__(self, address: int) -> None:
        self._in_use = ctypes.c_int64.from_address(address)
        self._in_use.value = 1

    def __del__(self) -> None:
        self._in_use.value = 0


class NumpyBackend(Backend):
    name = "numpy"
    array_type = np.ndarray

    def new(self, shape: Shape, dtype: np.dtype, for_batch: bool) -> Made:
        array = np.empty(shape, dtype)
        return array, array

    def wrap(self, address: int, shape: Shape, dtype: np.dtype, in_use_address: int) -> Made:
        array = view_of(_Lease(in_use_address), address, shape, dtype)
        return array, array

    def read(self, array: np.ndarray) -> np.ndarray:
        return array

    def take_apart(self, array: np.ndarray) -> tuple[np.ndarray, None] | None:
        return (array, None) if array.flags.c_contiguous and array.dtype.kind in "biuf" else None

    def parse_context(self, name: Any) -> str:
        if split_device(name)[0] != "cpu":
            raise DataError(
                f"NumPy's arrays cannot go to {name!r:.60}, as they stay on the CPU; write cpu, or "
                'pass arrays="torch" or arrays="mxnet"'
            )
        return "cpu"

    def move(self, array: np.ndarray, context: str) -> np.ndarray:
        return array

    def can_pin(self) -> bool:
        return False

    def scale(self, array: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
        result = array * gain
        result += bias
        return result


BACKEND = NumpyBackend()
