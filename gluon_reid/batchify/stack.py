"""Batches without padding: one stacked array, or a list of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluon_reid.backend import allocate, to_batch_array
from gluon_reid.backend.nesting import PerSample
from gluon_reid.batchify.base import (
    Batchify,
    arrays_of,
    check_batch_size,
    dtype_name,
    stacked_batch,
    write,
)
from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class Stack(Batchify[Any]):
    """Stacks samples of one shape along a new first axis.

    Args:
        dtype: The batch's dtype, instead of the samples' own.

    >>> batchify.Stack().to("numpy")([[1, 2], [3, 4]]).tolist()
    [[1, 2], [3, 4]]
    """

    dtype: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtype_name(self.dtype))

    def _combine(self, samples: Sequence[Any]) -> Any:
        if self.dtype is None and (batch := stacked_batch(samples)) is not None:
            return batch
        if isinstance(samples, np.ndarray) and samples.dtype.kind in "biuf":
            return to_batch_array(as_array(samples, "batch", self.dtype))
        arrays, dtype = arrays_of(samples, self.dtype)
        shape = arrays[0].shape
        for index, array in enumerate(arrays):
            if array.shape != shape:
                raise DataError(
                    f"sample {index} has shape {array.shape} but sample 0 has {shape}; "
                    "use batchify.Pad() for ragged data, or transforms.Resize for images"
                )
        check_batch_size((len(arrays), *shape))
        batch, view = allocate((len(arrays), *shape), dtype)
        for index, array in enumerate(arrays):
            write(view[index, ...], array, index)
        return batch


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class Append(Batchify[list[Any]]):
    """A list with one array for each sample.

    Args:
        expand: Whether each array gets a new axis of length 1.
        batch_axis: Where that axis goes.

    >>> [array.shape for array in batchify.Append()([[1, 2], [3]])]
    [(1, 2), (1, 1)]
    """

    expand: bool = True
    batch_axis: int = 0

    def _combine(self, samples: Sequence[Any]) -> list[Any]:
        arrays, dtype = arrays_of(samples, None)
        batch = PerSample()
        for index, array in enumerate(arrays):
            if self.expand:
                if not -array.ndim - 1 <= self.batch_axis <= array.ndim:
                    raise DataError(
                        f"sample {index} has shape {array.shape}, with no place for batch_axis="
                        f"{self.batch_axis}; choose an axis from 0 to {array.ndim}"
                    )
                array = np.expand_dims(array, self.batch_axis)
            check_batch_size(array.shape, [array.shape], index)
            item, view = allocate(array.shape, dtype)
            write(view, array, index)
            batch.append(item)
        return batch
