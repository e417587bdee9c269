"""What the fields of many samples hold, and the batchify function that follows from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gluon_reid import batchify
from gluon_reid.backend.nesting import children
from gluon_reid.batchify.auto import shape_of
from gluon_reid.batchify.base import BatchifyFn
from gluon_reid.core.dtypes import INHERITED_TRANSFORM, MAX_NESTING, as_array, mxnet_dtype
from gluon_reid.core.errors import DataError, Problem

A_DATASET = "a dataset"
_MOST_SHOWN = 4


class SampleField:
    """One field, or the whole sample. Each tally maps what was seen to the first sample with it."""

    def __init__(self, name: str = "", depth: int = 0) -> None:
        self.name = name
        self.depth = depth
        self.kinds: dict[str, int] = {}
        self.dtypes: dict[np.dtype, int] = {}
        self.shapes: dict[tuple[int, ...], int] = {}
        self.faults: dict[str, int] = {}
        self.parts: dict[Any, SampleField] = {}
        self._is_mapping = False

    @property
    def where(self) -> str:
        return f"field {self.name}" if self.name else "the sample"

    def add(self, value: Any, index: int) -> None:
        """Record this field's value in sample ``index``."""
        self.kinds.setdefault(self._note(value, index), index)

    def _note(self, value: Any, index: int) -> str:
        if hasattr(type(value), "transform_first"):
            self.faults.setdefault(f"is a dataset: {INHERITED_TRANSFORM}", index)
            return A_DATASET
        if value is None:
            self.faults.setdefault("is None; return a value for every sample", index)
        if _is_on_a_gpu(value):
            self.faults.setdefault("is on a GPU, which workers cannot use; return NumPy", index)
        if getattr(value, "requires_grad", False) is True:
            self.faults.setdefault("requires a gradient, which no batch keeps; detach it", index)
        if not isinstance(value, tuple) and not _holds_fields(value):
            with suppress(DataError):
                self._note_array(as_array(value, self.where), index)
                return "numbers"
        is_container = isinstance(value, tuple | Mapping) or _holds_fields(value)
        if not is_container or not value or self.depth >= MAX_NESTING:
            return type(value).__name__
        self._is_mapping = isinstance(value, Mapping)
        keys = list(value) if self._is_mapping else list(range(len(value)))
        for key, name, part in zip(
            keys, getattr(value, "_fields", keys), children(value) or [], strict=True
        ):
            name = f"{self.name}[{name!r}]" if self.name else repr(name)
            self.parts.setdefault(key, SampleField(name, self.depth + 1)).add(part, index)
        if self._is_mapping:
            return f"a dict of {', '.join(sorted(map(repr, keys)))}"
        return f"{len(keys)} fields"

    def _note_array(self, array: np.ndarray, index: int) -> None:
        self.shapes.setdefault(array.shape, index)
        if array.size:  # an empty list has no dtype of its own
            self.dtypes.setdefault(array.dtype, index)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            self.faults.setdefault("holds NaN or infinity; correct or leave out the sample", index)

    def leaves(self) -> Iterator[SampleField]:
        """The fields that hold values, or that cannot be taken apart since their kind varies."""
        if len(self.kinds) == 1 and self.parts:
            for part in self.parts.values():
                yield from part.leaves()
        else:
            yield self

    @property
    def varied_samples(self) -> set[int]:
        """Samples that between them show each kind and dtype, and the first shapes."""
        shapes = list(self.shapes.values())[:_MOST_SHOWN]
        return {*self.kinds.values(), *self.dtypes.values(), *shapes}

    @property
    def _full_shapes(self) -> list[tuple[int, ...]]:
        """The shapes, less that of ``[]``, which stands for no rows of any width."""
        return [shape for shape in self.shapes if shape != (0,)] or list(self.shapes)

    @property
    def _ragged_axes(self) -> tuple[int, ...] | None:
        """The axes whose length varies, or None if their very number does."""
        shapes = self._full_shapes
        has_empty_list = len(shapes) < len(self.shapes)
        if len(set(map(len, shapes))) > 1 or (has_empty_list and shapes == [()]):
            return None
        lengths = enumerate(zip(*shapes, strict=True))
        varying = tuple(axis for axis, seen in lengths if len(set(seen)) > 1)
        return varying or ((0,) if has_empty_list else ())

    def describe(self) -> str:
        """Such as ``float32 (0 to 9, 4)``."""
        if list(self.kinds) != ["numbers"]:
            return " or ".join(list(self.kinds)[:_MOST_SHOWN])
        dtypes = " or ".join(dtype.name for dtype in self.dtypes) or "empty"
        if self._ragged_axes is None:
            return f"{dtypes}, with a varying number of axes"
        spans = [(min(seen), max(seen)) for seen in zip(*self._full_shapes, strict=True)]
        axes = [str(low) if low == high else f"{low} to {high}" for low, high in spans]
        return f"{dtypes} ({', '.join(axes)})" if axes else dtypes

    def problems(self) -> Iterator[Problem]:
        """What keeps this field from being stacked as it is."""
        for fault, index in self.faults.items():
            yield Problem("error", f"{self.where}, sample {index}", fault)
        if len(self.kinds) > 1:
            message = f"varies in kind: {_seen(self.kinds)}; return the same kind for every sample"
            yield Problem("error", self.where, message)
            return
        if len(self.dtypes) > 1:
            message = f"varies in dtype: {_seen(self.dtypes)}; convert it to one in __getitem__"
            yield Problem("warning", self.where, message)
        if self._ragged_axes is None:
            by_rank = {len(shape): (shape, i) for shape, i in reversed(self.shapes.items())}
            seen = _seen(dict(reversed(by_rank.values())))
            message = f"varies in its number of axes: {seen}; reshape it, or make grey images RGB"
            yield Problem("error", self.where, message)
        elif self._ragged_axes:
            message = f"varies in shape: {_seen(self.shapes)}; it needs Pad, not Stack"
            yield Problem("warning", self.where, message)

    def batchify_fn(self) -> BatchifyFn:
        """A function that takes everything that was seen."""
        if len(self.kinds) == 1 and self.parts:
            functions = {key: part.batchify_fn() for key, part in self.parts.items()}
            if self._is_mapping:
                return batchify.Dict(functions)
            return batchify.Tuple(list(functions.values()))
        if list(self.kinds) != ["numbers"]:
            return batchify.List()
        axes = self._ragged_axes
        if axes is None:
            return batchify.Append()
        dtype = self._fixed_dtype()
        if not axes:
            return batchify.Stack(dtype=dtype)
        # With the lengths, no pad value has to be told from real data.
        return batchify.Pad(axes if len(axes) > 1 else axes[0], ret_length=True, dtype=dtype)

    def _fixed_dtype(self) -> str | None:
        """Where dtypes vary, one for every batch, whichever samples meet in it."""
        if len(self.dtypes) < 2:
            return None
        floats = [dtype for dtype in self.dtypes if dtype.kind == "f"]
        return mxnet_dtype(np.result_type(*([*floats, "float32"] if floats else self.dtypes))).name


def _is_on_a_gpu(value: Any) -> bool:
    context = getattr(value, "context", None)
    return getattr(context, "device_type", None) == "gpu" or getattr(value, "is_cuda", False)


def _holds_fields(value: Any) -> bool:
    """Whether a list stands for a tuple, as ``[image, label]`` does and ``[3, 1, 4]`` does not."""
    return isinstance(value, list) and len({len(shape_of(v)) for v in value}) > 1


def _seen(tally: Mapping[Any, int]) -> str:
    items = [f"{what} in sample {index}" for what, index in tally.items()]
    return ", ".join(items[:_MOST_SHOWN]) + (", ..." if items[_MOST_SHOWN:] else "")
