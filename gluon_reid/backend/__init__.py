"""MXNet's quirks: NumPy to NDArray and back, reusable buffers, contexts and GluonCV's import."""

from gluon_reid.backend.arrays import (
    MAX_ELEMENTS,
    allocate,
    to_ndarray,
    to_numpy,
    use_allocator,
)
from gluon_reid.backend.buffers import release_idle_buffers
from gluon_reid.backend.c_api import address_of, readable_view, wrap_memory, writable_view
from gluon_reid.backend.contexts import parse_contexts, pin, split_and_load, to_context
from gluon_reid.backend.gluoncv_import import import_gluoncv
from gluon_reid.backend.nesting import map_arrays

__all__ = [
    "MAX_ELEMENTS",
    "address_of",
    "allocate",
    "import_gluoncv",
    "map_arrays",
    "parse_contexts",
    "pin",
    "readable_view",
    "release_idle_buffers",
    "split_and_load",
    "to_context",
    "to_ndarray",
    "to_numpy",
    "use_allocator",
    "wrap_memory",
    "writable_view",
]
