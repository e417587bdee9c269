"""Compiles kernels with Numba: they release the GIL and are cached on disk."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import register_jitable


def cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Compile with a disk cache beside the source or in the user's cache folder, if possible."""
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # Numba found no folder that it can write to
        return compiler(cache=False)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Decorator. Division does not check for zero, which would stop loops from vectorising."""
    return cached(partial(numba.njit, nogil=True, error_model="numpy"), function)


def inner_kernel(function: Callable[..., Any]) -> Any:
    """Decorator for code that only kernels call. It counts no references, so cannot allocate."""
    return register_jitable(error_model="numpy", forceinline=True, _nrt=False)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Decorator for code that writes LLVM. Kernels call it without its first argument."""
    return numba_intrinsic(function)
