"""Pads ragged samples to a common shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gluon_reid.backend import allocate, to_batch_array
from gluon_reid.backend.contexts import shard_bounds
from gluon_reid.batchify.base import Batchify, arrays_of, check_batch_size, dtype_name, write
from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public

# Below this, filling the whole batch first is quicker than filling each sample's margins.
_SMALL_BATCH_BYTES = 1 << 18


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class Pad(Batchify[Any]):
    """Pads samples at the end of one or several axes, and stacks them.

    Args:
        axis: an axis of the samples, or a tuple of them. Negative axes count from the last.
        pad_val: the value to pad with. It must fit the batch's dtype.
        num_shards: above 1, return a list of shards, each padded on its own. A batch with
            fewer samples than that gives one shard for each sample.
        ret_length: return `(batch, lengths)`, with int32 lengths of shape (N,) for one axis and
            (N, axes) for a tuple of axes.
        dtype: the batch's dtype, instead of the samples' own.
        round_to: round padded lengths up to a multiple of this.
        max_length: pad to this length, or these lengths, instead of to the longest sample.
            A longer sample is an error: nothing is cut off.

    A padded axis has at least length 1, since most MXNet operators refuse empty arrays.

    >>> batchify.Pad(pad_val=-1).to("numpy")([[1, 2], [3]]).tolist()
    [[1, 2], [3, -1]]
    """

    axis: int | tuple[int, ...] = 0
    pad_val: float = 0
    num_shards: int = 1
    ret_length: bool = False
    dtype: Any = None
    round_to: int | None = None
    max_length: int | tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        for name in ("axis", "max_length"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "dtype", dtype_name(self.dtype))
        if not self._axes or not all(isinstance(axis, int | np.integer) for axis in self._axes):
            raise DataError(f"axis must be a whole number or a tuple of them, not {self.axis!r}")
        require_int("num_shards", self.num_shards)
        if self.round_to is not None:
            require_int("round_to", self.round_to)
        if self.max_length is not None:
            if len(self._limits) != len(self._axes):
                raise DataError(f"max_length {self.max_length} needs one length for each axis")
            for limit in self._limits:
                require_int("max_length", limit)
        if as_array(self.pad_val, "pad_val", self.dtype).ndim:
            raise DataError(f"pad_val must be one number, not {self.pad_val!r}")

    @property
    def _axes(self) -> tuple[int, ...]:
        return self.axis if isinstance(self.axis, tuple) else (self.axis,)

    @property
    def _limits(self) -> tuple[Any, ...]:
        limit = self.max_length
        return limit if isinstance(limit, tuple) else (limit,) * len(self._axes)

    def _combine(self, samples: Sequence[Any]) -> Any:
        arrays, dtype = arrays_of(samples, self.dtype)
        filler = as_array(self.pad_val, "pad_val", dtype)
        arrays, axes = self._aligned(arrays)
        lengths = np.array([array.shape for array in arrays], np.int64)[:, axes]
        shards = [slice(*ends) for ends in pairwise(shard_bounds(len(arrays), self.num_shards))]
        shapes = [self._shape(arrays, axes, lengths, shard) for shard in shards]
        # Each shard has memory of its own: Gluon sends slices of one array as its first slice.
        batches = [
            _padded(arrays[shard], shape, filler, shard.start)
            for shard, shape in zip(shards, shapes, strict=True)
        ]
        if not self.ret_length:
            return batches if self.num_shards > 1 else batches[0]
        lengths = (lengths if isinstance(self.axis, tuple) else lengths[:, 0]).astype(np.int32)
        counts = [to_batch_array(lengths[shard]) for shard in shards]
        return (batches, counts) if self.num_shards > 1 else (batches[0], counts[0])

    def _aligned(self, arrays: list[np.ndarray]) -> tuple[list[np.ndarray], list[int]]:
        """The samples, checked to differ only along the padded axes, and those axes from 0."""
        model = next((i for i, array in enumerate(arrays) if array.shape != (0,)), 0)
        shape = arrays[model].shape
        axes = [axis % len(shape) for axis in self._axes if -len(shape) <= axis < len(shape)]
        if len(set(axes)) != len(self._axes):
            raise DataError(
                f"sample {model} has shape {shape}, which axis={self.axis} does not suit; name "
                "distinct axes of the sample, or use batchify.Stack() for single numbers"
            )
        fixed = [axis for axis in range(len(shape)) if axis not in axes]
        nothing = [0 if axis in axes else length for axis, length in enumerate(shape)]
        # An empty list stands for no rows, of whatever width.
        arrays = [array.reshape(nothing) if array.shape == (0,) else array for array in arrays]
        for index, array in enumerate(arrays):
            if array.ndim != len(shape) or (
                fixed and any(array.shape[a] != shape[a] for a in fixed)
            ):
                raise DataError(
                    f"sample {index} has shape {array.shape} but sample {model} has {shape}, and "
                    f"only axis={self.axis} is padded; give samples the same number of axes, and "
                    "name every axis that varies, as in batchify.Pad(axis=(0, 1))"
                )
        return arrays, axes

    def _shape(
        self, arrays: list[np.ndarray], axes: list[int], lengths: np.ndarray, shard: slice
    ) -> tuple[int, ...]:
        shape = list(arrays[0].shape)
        for axis, limit, column in zip(axes, self._limits, lengths[shard].T, strict=True):
            longest = int(column.max())
            if limit is not None and longest > limit:
                raise DataError(
                    f"sample {shard.start + column.argmax()} has length {longest} on axis {axis}, "
                    f"over max_length={limit}; raise max_length, or shorten the sample"
                )
            multiple = self.round_to or 1
            shape[axis] = -(-int(limit or max(longest, 1)) // multiple) * multiple
        batch_shape = (shard.stop - shard.start, *shape)
        check_batch_size(batch_shape, (array.shape for array in arrays[shard]), shard.start)
        return batch_shape


def _padded(
    arrays: list[np.ndarray], shape: tuple[int, ...], filler: np.ndarray, first: int
) -> Any:
    batch, view = allocate(shape, filler.dtype)
    small = view.nbytes < _SMALL_BATCH_BYTES
    if small:
        view[...] = filler
        if view.ndim == 2 and all(array.dtype == view.dtype for array in arrays):
            lengths = np.fromiter(map(len, arrays), np.int64)
            view[np.arange(shape[1]) < lengths[:, None]] = np.concatenate(arrays)
            return batch
    for index, (row, array) in enumerate(zip(view, arrays, strict=True), first):
        inside = tuple(map(slice, array.shape))
        write(row[inside], array, index)
        if not small:
            for axis, length in enumerate(array.shape):
                row[(*inside[:axis], slice(length, None))] = filler
    return batch
