"""Sends the dataset and the batchify function to a worker that was not forked."""

import io
import itertools
import pickle
from collections import ChainMap
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle

from gluon_reid.backend.nesting import parts_of
from gluon_reid.backend.registry import array_types
from gluon_reid.core.errors import DataError
from gluon_reid.loader.fetching import Pipeline
from gluon_reid.loader.ipc import is_importable

_DEEPEST_PART = 12
_PARTS_TRIED = 100


class PickledPipeline:
    """A Process argument that arrives as None, and leaves the pickled pipeline in `data`.

    multiprocessing's locks and shared values pickle only while a process starts. But a large
    argument would hang `start` if the child died early, so the bytes follow on our own pipe.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.data = b""

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.data = _dumps(self._pipeline)
        except Exception as error:
            part = _unpicklable_part(self._pipeline, "").lstrip(".")
            raise DataError(
                f"{part} cannot be sent to a worker process ({error}). Create it on first use "
                'inside the worker, or pass thread_pool=True or start_method="fork"'
            ) from error
        return type(None), ()


def load_pipeline(data: bytes) -> tuple[Pipeline, dict[type, int]]:
    """The pipeline, and the parent's id of each class that came as a copy."""
    reader = pickle.Unpickler(io.BytesIO(data))
    return reader.load(), reader.load()


def _dumps(value: Any) -> bytes:
    try:
        return _Writer(copy_code=True).write(value)
    except Exception:
        # The script's classes may use a global that cannot be copied. A child makes its own.
        return _Writer(copy_code=False).write(value)


class _Writer(cloudpickle.Pickler):
    """With `copy_code`, lambdas, local classes and the script's own go by value."""

    def __init__(self, copy_code: bool) -> None:
        # The frameworks' entries would put each array into /dev/shm, at the cost of a descriptor.
        reducers = {
            kind: reduce
            for kind, reduce in ForkingPickler._extra_reducers.items()  # type: ignore[attr-defined]
            if not issubclass(kind, array_types()) and not kind.__name__.endswith("Storage")
        }
        self.dispatch_table = ChainMap(*cloudpickle.Pickler.dispatch_table.maps, reducers)
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._copy_code = copy_code
        self._copied: dict[type, int] = {}

    def reducer_override(self, value: Any) -> Any:
        is_local = "<" in getattr(value, "__qualname__", "") if callable(value) else False
        if not self._copy_code and not is_local:
            return NotImplemented
        if isinstance(value, type) and not is_importable(value):
            self._copied[value] = id(value)
        return super().reducer_override(value)

    def write(self, value: Any) -> bytes:
        self.dump(value)
        self.dump(dict(self._copied))
        return self._file.getvalue()


def _unpicklable_part(value: Any, path: str, depth: int = _DEEPEST_PART) -> str:
    """The innermost part of `value` that fails to pickle, as an expression."""
    for step, part in itertools.islice(parts_of(value), _PARTS_TRIED if depth else 0):
        try:
            _dumps(part)
        except Exception:
            return _unpicklable_part(part, path + step, depth - 1)
    return f"{path} ({getattr(value, '__qualname__', type(value).__name__)})"
