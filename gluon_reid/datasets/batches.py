"""The fused fetch: makes a whole batch at once, with no array for each sample on the way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gluon_reid.backend import allocate, to_batch_array
from gluon_reid.batchify import (
    Auto,
    PadDetections,
    PadImages,
    PadSegmentations,
    PadTexts,
    Stack,
    Tuple,
)
from gluon_reid.batchify.base import Batchify, BatchifyFn, FieldBatchify, check_batch_size
from gluon_reid.core.declarations import inherits, suits_threads
from gluon_reid.core.dtypes import mxnet_dtype
from gluon_reid.core.seeding import KeyArray, key_array
from gluon_reid.datasets.base import Dataset, View
from gluon_reid.datasets.clips import Clips
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.loading import SampleColumns
from gluon_reid.datasets.mixing_pool import pool_of_batch
from gluon_reid.datasets.writer import BatchWriter
from gluon_reid.transforms.engine.groups import Columns, Group, concatenated
from gluon_reid.transforms.targets import has_fields, image_position

Fetch = Callable[[Sequence[int]], Any]


def fused_fetch(dataset: Any, batchify_fn: BatchifyFn) -> Fetch | None:
    """A quicker `lambda keys: batchify_fn([dataset[key] for key in keys])`, where there is one."""
    if isinstance(dataset, Clips):
        return dataset.fused_fetch(batchify_fn)
    is_ours = type(batchify_fn).__call__ is Batchify.__call__ and suits_threads(batchify_fn)
    if not is_ours or not isinstance(dataset, Dataset) or not dataset._is_batched:
        return None
    if dataset._chains:
        return partial(_fetch, partial(_write_images, dataset, batchify_fn), dataset, batchify_fn)
    views, source = [], dataset
    while isinstance(source, View):
        views.append(source)
        source = source._inner
    if isinstance(source, ImageDataset) or inherits(source, Dataset.load_batch):
        return None  # with no chain, their samples gain nothing from being made together
    return partial(_fetch, _Gather(views, source, batchify_fn), dataset, batchify_fn)


def _fetch(
    make: Callable[[KeyArray, Sequence[int]], Any],
    dataset: Dataset[Any],
    batchify_fn: BatchifyFn,
    keys: Sequence[int],
) -> Any:
    arrays = key_array(keys, len(dataset))
    return batchify_fn([dataset[key] for key in keys]) if arrays is None else make(arrays, keys)


class _Gather:
    """Makes batches of a dataset under `views` whose `load_batch` gives `SampleColumns`."""

    def __init__(
        self, views: list[View[Any]], source: Dataset[Any], batchify_fn: BatchifyFn
    ) -> None:
        self._views, self._source, self._batchify = views, source, batchify_fn
        self._only_stacks: bool | None = None  # decided by the first batch

    def __call__(self, keys: KeyArray, _: Sequence[int]) -> Any:
        for view in self._views:
            keys = KeyArray(view._inner_indices(keys.indices), keys.seeds)
        parts = [group.finished() for group in self._source.load_batch(keys)]
        if len(parts) > 1 or not isinstance(table := parts[0], SampleColumns):
            return self._batchify([sample for part in parts for sample in part])
        if self._only_stacks is None:
            keeps_dtypes = all(map(_keeps_its_dtype, table.columns))
            self._only_stacks = keeps_dtypes and _only_stacks(self._batchify, table[0])
        if self._only_stacks:
            return table.make(*[_stacked(column, table.rows) for column in table.columns])
        by_field = _by_field(self._batchify, example := table[0])
        if by_field and len(example) == len(table.columns):
            return by_field.from_fields(table.gathered(), example)
        return self._batchify([table[row] for row in range(len(table))])


def _keeps_its_dtype(column: Any) -> bool:
    is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "biuf"
    return is_numeric and column.dtype == mxnet_dtype(column.dtype)


def _only_stacks(batchify_fn: BatchifyFn, sample: Any) -> bool:
    """Whether the function just stacks each array or number in samples like this one."""
    function = _for_sample(batchify_fn, sample)
    if type(function) is Tuple:
        fits = isinstance(sample, tuple) and len(sample) == len(function.functions)
        return fits and all(map(_only_stacks, function.functions, sample))
    if isinstance(sample, Mapping):
        return type(function) is Auto and all(_only_stacks(function, v) for v in sample.values())
    return function in (Auto(), Stack()) and isinstance(sample, np.ndarray | np.generic | int)


def _stacked(column: np.ndarray, rows: np.ndarray | None) -> Any:
    if rows is None:
        return to_batch_array(column)
    check_batch_size(shape := (len(rows), *column.shape[1:]))
    batch, view = allocate(shape, column.dtype)
    if column.flags.c_contiguous and column.flags.aligned:  # or `take` would copy all of it
        column.take(rows, 0, view, "clip")
    else:
        view[...] = column[rows]
    return batch


def _write_images(
    dataset: Dataset[Any], batchify_fn: BatchifyFn, arrays: KeyArray, keys: Sequence[int]
) -> Any:
    """The batch around images that are computed straight into their array."""
    groups: Iterable[Group]
    rows, groups = dataset._batch_groups(arrays, pool_of_batch(keys) if dataset._mixes else None)
    chain, writer = dataset._chains[-1], BatchWriter(len(rows))
    with chain.using_schema():
        if dataset._samples_at_once is None and chain.at_size(0).output_size is None:
            groups = list(groups)  # which tells every size, before any pixel is decoded
            pad = _for_sample(batchify_fn, groups[0].samples[0])
            if isinstance(pad, PadDetections | PadSegmentations | PadTexts) or (
                isinstance(pad, PadImages) and not pad.pad_val
            ):
                writer.pad_for(groups, rows, pad.round_to)
        parts = writer.take_all(groups, rows)
        example = parts[0][0]
        by_field = _by_field(batchify_fn, example)
        if by_field and (columns := _columns_of(parts, rows, example)):
            columns[image_position(example)] = writer.images()
            return by_field.from_fields(columns, example)
        if not any(has_fields(sample) for part in parts for sample in part):
            return batchify_fn(writer.images())
        return batchify_fn(writer.samples(parts, rows))


def _for_sample(batchify_fn: BatchifyFn, sample: Any) -> BatchifyFn:
    if isinstance(batchify_fn, Auto) and isinstance(sample, tuple) and sample:
        return batchify_fn.for_tuple(sample)
    return batchify_fn


def _by_field(batchify_fn: BatchifyFn, sample: Any) -> FieldBatchify[Any] | None:
    """The function as one that takes columns, if it does so for tuples like this one."""
    function = _for_sample(batchify_fn, sample)
    if isinstance(function, FieldBatchify) and isinstance(sample, tuple):
        return function if function.field_count(sample) == len(sample) else None
    return None


def _columns_of(parts: list[Sequence[Any]], rows: np.ndarray, example: Any) -> list[Any] | None:
    """Each field's values in the batch's order, if all samples have the fields of `example`."""
    samples = concatenated(parts, rows.argsort())
    if isinstance(samples, Columns):
        return [None, *(list(c) if c.dtype == object else c for c in samples.columns)]
    if all(type(sample) is type(example) and len(sample) == len(example) for sample in samples):
        return list(zip(*samples, strict=True))
    return None
