"""Compiles kernels with Numba: they release the GIL and are cached on disk."""

import gc
import io
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import IndexDataCacheFile
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.sigutils import normalize_signature
from numba.core.types import unliteral
from numba.extending import intrinsic as numba_intrinsic

# Division does not check for zero, which would stop loops from vectorising. Numba would compile
# each function a second time for callers in C, and there are none.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_BARE: dict[str, Any] = {"_nrt": False, **_OPTIONS}  # without reference counts


@cache
def _sources_checksum() -> str:
    """Of all modules with kernels, and of the one whose constants they compile in."""
    checksum = 0
    for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")):
        source = path.read_bytes()
        if b"gluon_reid.core.jit" in source or path.name == "seeding.py":
            checksum = zlib.crc32(source, checksum)
    return f"{checksum:08x}"


class _CheckedFiles(IndexDataCacheFile):
    """Numba's cache files, each ending in a checksum. A damaged one counts as absent.

    Numba trusts its files, and would run whatever machine code a power cut has left in them.
    """

    def load(self, key: object) -> Any:
        # Two processes that compile at once can give two signatures the same file.
        saved = super().load(key)
        return saved[1] if saved and saved[0] == key else None

    def save(self, key: object, data: object) -> None:
        with suppress(OSError):  # on a full disk, the next run compiles again
            super().save(key, (key, data))

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if _is_sound(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_sound(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(filepath) as file:  # Pickle ignores what follows its end.
            file.write(content.getvalue() + _checksum(content.getvalue()))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")


def _is_sound(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return any(content) and content[-4:] == _checksum(content[:-4])


@contextmanager
def _compiling() -> Iterator[None]:
    """Pause the garbage collector, which would take a tenth of Numba's time."""
    with global_compiler_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def _hold_compiler() -> None:
    """Wait until no other thread compiles: a forked child would find the lock held for ever."""
    while not global_compiler_lock._lock.acquire(blocking=False):
        with global_compiler_lock:
            pass
        time.sleep(0.2)  # That thread may be inside an import, or about to compile more.


if hasattr(os, "register_at_fork"):
    _release = global_compiler_lock._lock.release
    os.register_at_fork(before=_hold_compiler, after_in_parent=_release, after_in_child=_release)


def _cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`compiler(function)`, with a cache beside the source or in the user's cache folder."""
    # Numba watches only a kernel's own file, so it would keep old code from the files that one
    # calls into. It names the cache after the function.
    function.__qualname__ = f"{function.__name__}_{_sources_checksum()}"
    compiled = compiler(function)
    with suppress(RuntimeError):  # Numba found no folder that it can write to
        compiled.enable_caching()
        compiled._cache._cache_file.__class__ = _CheckedFiles
    compiled.compile = _compiling()(compiled.compile)  # a kernel compiles on its first call
    return compiled


def callback(signature: Any, function: Callable[..., Any]) -> Any:
    """Compile `function` now, for C code to call at its `.address`."""
    types, options = normalize_signature(signature), {"error_model": "numpy"}
    compiled = _cached(partial(CFunc, sig=types, locals={}, options=options), function)
    compiled.compile()
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Decorator for code that Python calls."""
    return _cached(numba.njit(nogil=True, **_OPTIONS), function)


def bare_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that cannot allocate. It counts no references, so compiles and starts sooner."""
    return _cached(numba.njit(nogil=True, **_BARE), function)


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A `bare_kernel` of microseconds. It keeps the GIL, which can take far longer to regain."""
    return _cached(numba.njit(**_BARE), function)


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
