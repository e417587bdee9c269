"""Sends a worker's result to the parent, as a pickle whose large arrays stay in the ring."""

import functools
import io
import pickle
import sys
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from gluon_reid.backend.base import Shape
from gluon_reid.backend.registry import backend_named, open_backends
from gluon_reid.loader.fetching import Result
from gluon_reid.loader.ring import Borrower, Lender, Slot


def write_result(result: Result, ring: Lender, parent_ids: dict[type, int]) -> bytes:
    """The message for `read_result`. `parent_ids` is for classes that came here as copies."""
    file = io.BytesIO()
    _Writer(file, ring, parent_ids).dump(result)
    body = file.getvalue()
    # A long message would block the worker until the parent reads it, and so stop the prefetch.
    slot = ring.lend(np.frombuffer(body, np.uint8))
    return pickle.dumps((ring.end_batch(), body if slot is None else slot, len(body)))


def read_result(message: bytes, ring: Borrower, wanted: bool) -> Result | None:
    """The result in `message`. One that is not `wanted` only has its slots taken over."""
    lent, body, length = pickle.loads(message)
    ring.borrow(lent)
    if not wanted:
        return None
    if isinstance(body, Slot):
        body = ring.view(body).bytes[:length].tobytes()
    return _Reader(io.BytesIO(body), ring).load()


class _Writer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, ring: Lender, parent_ids: dict[type, int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._ring = ring
        self._parent_ids = parent_ids
        self._backends = {
            kind: backend for backend in open_backends() for kind in backend.plain_types()
        }

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, type) and not is_importable(value):
            address = self._parent_ids.get(value, id(value))
            return "class", address, value.__name__, _class_by_value(value)
        backend = self._backends.get(type(value))
        if backend is None or (parts := backend.take_apart(value)) is None:
            return None
        array, kind = parts
        slot = self._ring.lend(array)
        data = array.tobytes() if slot is None else slot
        return "array", backend.name, data, array.shape, array.dtype.str, kind


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, ring: Borrower) -> None:
        super().__init__(file)
        self._ring = ring

    def persistent_load(self, reference: Any) -> Any:
        kind, *details = reference
        return _find_class(*details) if kind == "class" else self._array(*details)

    def _array(self, name: str, data: bytes | Slot, shape: Shape, dtype: str, kind: Any) -> Any:
        backend = backend_named(name)
        if isinstance(data, Slot):
            return backend.with_kind(self._ring.wrap(data, backend, shape, np.dtype(dtype)), kind)
        return backend.with_kind(backend.from_bytes(data, shape, np.dtype(dtype)), kind)


def is_importable(kind: type) -> bool:
    """Whether another process would find this class by its name."""
    found: Any = None if kind.__module__ == "__main__" else sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind


@functools.lru_cache(maxsize=256)
def _class_by_value(kind: type) -> bytes:
    with suppress(Exception):
        return cloudpickle.dumps(kind)
    return b""  # The parent has the class itself, unless the worker made it.


@functools.lru_cache(maxsize=256)
def _find_class(address: int, name: str, by_value: bytes) -> type:
    """The parent's own class, since `except` and `isinstance` would not accept a copy."""
    seen, queue = set(), [object]
    while queue:
        kind = queue.pop()
        if id(kind) == address and kind.__name__ == name:
            return kind
        if id(kind) not in seen:
            seen.add(id(kind))
            queue += type.__subclasses__(kind)
    return pickle.loads(by_value)
