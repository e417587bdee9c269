"""Compiles kernels with Numba: they release the GIL and are cached on disk."""

import gc
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.types import unliteral
from numba.extending import intrinsic as numba_intrinsic

# Division does not check for zero, which would stop loops from vectorising. Numba would compile
# each function a second time for callers in C, and there are none.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _sources_checksum() -> str:
    """Of all modules with kernels, and of the one whose constants they compile in."""
    checksum = 0
    for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")):
        source = path.read_bytes()
        if b"gluon_reid.core.jit" in source or path.name == "seeding.py":
            checksum = zlib.crc32(source, checksum)
    return f"{checksum:08x}"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that collecting them would take a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Compile with a disk cache beside the source or in the user's cache folder, if possible."""
    # Numba watches only a kernel's own file, so it would keep old code from the files that one
    # calls into. It names the cache after the function.
    function.__qualname__ = f"{function.__name__}_{_sources_checksum()}"
    try:
        compiled = compiler(cache=True)(function)
    except RuntimeError:  # Numba found no folder that it can write to
        compiled = compiler(cache=False)(function)
    compiled.compile = _collector_paused()(compiled.compile)  # a kernel compiles on its first call
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Decorator for code that Python calls."""
    return cached(partial(numba.njit, nogil=True, **_OPTIONS), function)


def bare_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that cannot allocate. It counts no references, so compiles and starts sooner."""
    return cached(partial(numba.njit, nogil=True, _nrt=False, **_OPTIONS), function)


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A `bare_kernel` of microseconds. It keeps the GIL, which can take far longer to regain."""
    return cached(partial(numba.njit, _nrt=False, **_OPTIONS), function)


def inner_kernel(function: Callable[..., Any]) -> Any:
    """Decorator for code that only kernels call. It counts no references, so cannot allocate."""
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True, **_OPTIONS}
    dispatcher: Any = numba.njit(**options)(function)
    # Or Numba would compile it anew for each constant that it is called with.
    typed = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: typed(list(map(unliteral, given)), named)
    return dispatcher


def intrinsic(function: Callable[..., Any]) -> Any:
    """Decorator for code that writes LLVM. Kernels call it without its first argument."""
    return numba_intrinsic(function)
