"""The parts of C that kernels need in order to work with a C library. None checks anything."""

import ctypes
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gluon_reid.core.jit import intrinsic

ADDRESS, INT = types.intp, types.intc

long_jump: Any = types.ExternalFunction("_longjmp", types.void(ADDRESS, INT))
move_bytes: Any = types.ExternalFunction("memmove", ADDRESS(ADDRESS, ADDRESS, types.intp))
compare_bytes: Any = types.ExternalFunction("memcmp", INT(ADDRESS, ADDRESS, types.intp))
find_byte: Any = types.ExternalFunction("memchr", ADDRESS(ADDRESS, INT, types.intp))
fill_bytes: Any = types.ExternalFunction("memset", ADDRESS(ADDRESS, INT, types.intp))


class Library:
    """Functions of a C library that an extension module holds, or is linked to."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def declare(self, name: str, signature: Any) -> Any:
        """The function for kernels to call, once `load` has succeeded."""
        self._names.append(name)
        return types.ExternalFunction(f"gluon_reid_{name}", signature)  # MXNet has a libjpeg too

    def load(self, module_path: str | None) -> bool:
        """Find all declared functions, and say whether that worked."""
        try:
            library = ctypes.CDLL(module_path)
            for name in self._names:
                address = ctypes.cast(library[name], ctypes.c_void_p).value
                llvmlite.binding.add_symbol(f"gluon_reid_{name}", address)
        except (OSError, AttributeError):
            return False
        return True


def viewer(dtype: Any) -> Any:
    """A function from an address to the record there, or to a pointer to the numbers there."""
    kind: Any = numba.from_dtype(np.dtype(dtype))
    kind = kind if isinstance(kind, types.Record) else types.CPointer(kind)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return intrinsic(lambda _, address: (kind(ADDRESS), generate))


@intrinsic
def pointer_to(_: Any, values: Any, index: Any) -> Any:
    """Where `values[index]` starts, in a C-contiguous array or from a pointer.

    A pointer is indexed like a flat array, and takes Numba far less time to compile than a view.
    """
    is_pointer = isinstance(values, types.CPointer)
    if not is_pointer and values.layout != "C":
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start, offset = arguments
        if not is_pointer:
            array = context.make_array(values)(context, builder, start)
            start = array.data
            for length in cgutils.unpack_tuple(builder, array.shape)[1:]:
                offset = builder.mul(offset, length)
        return builder.gep(start, [offset])

    return types.CPointer(values.dtype)(values, types.intp), generate


@intrinsic
def set_jump(_: Any, buffer: Any) -> Any:
    """C's setjmp."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(INT), [arguments[0].type])
        function = cgutils.get_or_insert_function(builder.module, kind, "_setjmp")
        function.attributes.add("returns_twice")
        return builder.call(function, arguments)

    return INT(ADDRESS), generate


@intrinsic
def copy_four_bytes(_: Any, source: Any, target: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        old, new = (builder.inttoptr(at, ir.IntType(32).as_pointer()) for at in arguments)
        builder.store(builder.load(old, align=1), new, align=1)

    return types.void(ADDRESS, ADDRESS), generate


def _reader(bits: int, result: Any) -> Any:
    """A function from an address, and whether it holds the highest byte first, to a number."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        address, big_endian = arguments
        found = builder.load(builder.inttoptr(address, ir.IntType(bits).as_pointer()), align=1)
        # Numba runs on little-endian machines only.
        return builder.zext(builder.select(big_endian, builder.bswap(found), found), ir.IntType(64))

    return intrinsic(lambda _, address, big_endian: (result(ADDRESS, types.boolean), generate))


read_16, read_32 = _reader(16, types.int64), _reader(32, types.int64)
read_64 = _reader(64, types.uint64)
