"""The fused fetch: makes a whole batch at once, with no array for each sample on the way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gluon_reid.batchify import Auto, PadDetections, PadImages, PadSegmentations, PadTexts
from gluon_reid.batchify.base import Batchify, BatchifyFn, FieldBatchify
from gluon_reid.core.declarations import suits_threads
from gluon_reid.core.seeding import KeyArray, key_array
from gluon_reid.datasets.adapters import ColumnDataset
from gluon_reid.datasets.base import Dataset
from gluon_reid.datasets.clips import Clips
from gluon_reid.datasets.loading import SampleColumns
from gluon_reid.datasets.mixing_pool import pool_of
from gluon_reid.datasets.writer import BatchWriter, by_row
from gluon_reid.transforms.engine.groups import Columns, Group
from gluon_reid.transforms.targets import image_position

Fetch = Callable[[Sequence[int]], Any]


def fused_fetch(dataset: Any, batchify_fn: BatchifyFn) -> Fetch | None:
    """A quicker `lambda keys: batchify_fn([dataset[key] for key in keys])`, where there is one."""
    if isinstance(dataset, Clips):
        return dataset.fused_fetch(batchify_fn)
    is_ours = type(batchify_fn).__call__ is Batchify.__call__ and suits_threads(batchify_fn)
    if not is_ours or not isinstance(dataset, Dataset) or not dataset._is_batched:
        return None
    if dataset._chains:
        return partial(_fetch, _write_images, dataset, batchify_fn)
    gathers = all(isinstance(source, ColumnDataset) for source in dataset._sources)
    return partial(_fetch, _gather, dataset, batchify_fn) if gathers else None


def _fetch(
    make: Callable[..., Any], dataset: Dataset[Any], batchify_fn: BatchifyFn, keys: Sequence[int]
) -> Any:
    arrays: KeyArray | None = key_array(keys, len(dataset))
    if arrays is None:
        return batchify_fn([dataset[key] for key in keys])
    rows, groups = dataset._batch_groups(arrays, pool_of(dataset, keys) if dataset._mixes else None)
    return make(dataset, batchify_fn, rows, groups)


def _gather(_: Any, batchify_fn: BatchifyFn, rows: np.ndarray, groups: Iterable[Group]) -> Any:
    """The batch from columns that were each fetched at once."""
    parts = [group.samples for group in groups]
    if len(parts) == 1 and isinstance(table := parts[0], SampleColumns):
        example = table[0]
        if (by_field := _by_field(batchify_fn, example)) and len(example) == len(table.columns):
            return by_field.from_fields(table.columns, example)
        if len(table.columns) == 1 and isinstance(example, np.ndarray | np.generic | int):
            return batchify_fn(table.columns[0])
    return batchify_fn(by_row(parts, rows))


def _write_images(
    dataset: Dataset[Any], batchify_fn: BatchifyFn, rows: np.ndarray, groups: Iterable[Group]
) -> Any:
    """The batch around images that are computed straight into their array."""
    chain, writer = dataset._chains[-1], BatchWriter(len(rows))
    with chain.telling():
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
        if not any(isinstance(sample, tuple | Mapping) for part in parts for sample in part):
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
        return function if function.field_count_for(sample) == len(sample) else None
    return None


def _columns_of(parts: list[Sequence[Any]], rows: np.ndarray, example: Any) -> list[Any] | None:
    """Each field's values in the batch's order, if all samples have the fields of `example`."""
    tables = [part.columns for part in parts if isinstance(part, Columns)]
    dtypes = {tuple(column.dtype for column in table) for table in tables}
    if len(tables) == len(parts) and len(dtypes) == 1:
        order = rows.argsort()
        return [None, *(np.concatenate(pieces)[order] for pieces in zip(*tables, strict=True))]
    samples = by_row(parts, rows)
    if all(type(sample) is type(example) and len(sample) == len(example) for sample in samples):
        return list(zip(*samples, strict=True))
    return None
