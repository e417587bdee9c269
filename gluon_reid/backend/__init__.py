"""Converts NumPy's arrays to MXNet's or PyTorch's, reuses buffers, and moves batches to devices."""

from gluon_reid.backend.arrays import (
    MAX_ELEMENTS,
    allocate,
    to_batch_array,
    to_ndarray,
    to_numpy,
    use_allocator,
    use_backend,
)
from gluon_reid.backend.buffers import release_idle_buffers
from gluon_reid.backend.contexts import parse_contexts, pin, split_and_load, to_context
from gluon_reid.backend.nesting import map_arrays
from gluon_reid.backend.registry import backend_named, import_gluoncv, readable_view

__all__ = [
    "MAX_ELEMENTS",
    "allocate",
    "backend_named",
    "import_gluoncv",
    "map_arrays",
    "parse_contexts",
    "pin",
    "readable_view",
    "release_idle_buffers",
    "split_and_load",
    "to_batch_array",
    "to_context",
    "to_ndarray",
    "to_numpy",
    "use_allocator",
    "use_backend",
]
