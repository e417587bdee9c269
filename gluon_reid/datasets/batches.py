"""The fused fetch: a whole batch through the stages, written straight into its array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gluon_reid.backend import allocate
from gluon_reid.batchify import Auto, PadDetections, PadImages, PadTexts
from gluon_reid.batchify.base import Batchify, BatchifyFn, FieldBatchify, Stacked
from gluon_reid.batchify.images import PaddedImages
from gluon_reid.core.declarations import declares, suits_threads
from gluon_reid.core.seeding import BATCH_BITS, KeyArray, key_array
from gluon_reid.datasets.keyed import gives_groups
from gluon_reid.transforms import Compose
from gluon_reid.transforms.engine.groups import Columns, Group
from gluon_reid.transforms.engine.resampled import Resampled
from gluon_reid.transforms.engine.stages import MIX, PYTHON
from gluon_reid.transforms.targets import image_of, image_position, with_image

Fetch = Callable[[Sequence[int]], Any]

# A larger batch has left the CPU's cache by the time it is used, so it is written past it.
_CACHED_BYTES = 4 << 20
# Some stages hold all their samples' pixels at once, so they get only this many at a time.
_HELD_SAMPLES = {PYTHON: 16, MIX: 16}


def fused_fetch(dataset: Any, batchify_fn: BatchifyFn) -> Fetch | None:
    """A quicker `lambda keys: batchify_fn([dataset[key] for key in keys])`, where there is one."""
    if declares(dataset, "_fetches_batches"):
        return dataset._batch_fetch(batchify_fn)
    takes_columns = type(batchify_fn).__call__ is Batchify.__call__ and suits_threads(batchify_fn)
    if not takes_columns or not gives_groups(dataset) or not (chains := dataset._transform_chains):
        return None
    return partial(_fetch, dataset, batchify_fn, _samples_at_once(chains))


def groups_of(dataset: Any, keys: KeyArray) -> Iterator[Group]:
    """The samples in order, in groups as large as the dataset's stages allow."""
    return _groups(dataset, keys, _samples_at_once(dataset._transform_chains) or len(keys))


def _samples_at_once(chains: Sequence[Compose]) -> int | None:
    stages = [stage for chain in chains for stage in chain.stages]
    # Two stages that may draw from a global generator must take turns at it, sample by sample.
    if sum(not suits_threads(*(step for _, step in stage.steps)) for stage in stages) > 1:
        return 1
    return min((_HELD_SAMPLES[s.kind] for s in stages if s.kind in _HELD_SAMPLES), default=None)


def _fetch(dataset: Any, batchify_fn: BatchifyFn, at_once: int | None, keys: Sequence[int]) -> Any:
    arrays = key_array(keys, len(dataset))
    if arrays is None:
        return batchify_fn([dataset[key] for key in keys])
    chains = dataset._transform_chains
    if any(chain.ties_batches for chain in chains) and np.ptp(arrays.seeds & BATCH_BITS):
        at_once = 1
    groups: Iterable[Group] = _groups(dataset, arrays, at_once or len(arrays))
    with chains[-1].telling():
        images = _Images(len(arrays))
        if at_once is None and chains[-1].at_size(0).output_size is None:
            groups = list(groups)  # which tells every size, before any pixel is decoded
            images.make_room(groups, batchify_fn)
        samples = [images.take(group) for group in groups]
        return _batch(batchify_fn, images.result(), samples)


def _groups(dataset: Any, keys: KeyArray, at_once: int) -> Iterator[Group]:
    for start in range(0, len(keys), at_once):
        yield from dataset._staged_groups(keys[start : start + at_once])


class _Images:
    """Writes images into one batch array, for as long as they fit the first."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._batch: Stacked | PaddedImages | None = None
        self._taken = 0
        self._loose: dict[int, Any] = {}

    def make_room(self, groups: Sequence[Group], batchify_fn: BatchifyFn) -> None:
        """Allocate the padded batch that `batchify_fn` would make of the images, if it pads."""
        sizes = [group.images.sizes for group in groups if group.images is not None]
        if len(sizes) < len(groups) or len({group.form[:3] for group in groups}) > 1:
            return
        pad = _for_sample(batchify_fn, groups[0].samples[0])
        if isinstance(pad, PadDetections | PadTexts) or (
            isinstance(pad, PadImages) and not pad.pad_val
        ):
            form, unit, each = groups[0].form, pad.round_to or 1, np.concatenate(sizes)
            shape = form.shape(*(-(-each.max(axis=0) // unit) * unit).tolist())
            batch, view = allocate((self._count, *shape), form.dtype)
            self._batch = PaddedImages(batch, view, each, form.channels_first)

    def take(self, group: Group) -> Sequence[Any]:
        """Take a group's images, and give back its samples."""
        first, self._taken = self._taken, self._taken + len(group)
        if group.images is not None and self._has_room_for(group, group.images.sizes):
            assert self._batch is not None
            view, form = self._batch.view, group.form
            room = np.array(view.shape[2:] if form.channels_first else view.shape[1:3])
            targets = form.targets(np.arange(first, self._taken) * view[0].size, room)
            past_cache = view.nbytes > _CACHED_BYTES
            Resampled.of(group.images).write(view.reshape(-1), targets, form, past_cache=past_cache)
            return group.with_arrays([]) if isinstance(group.samples, Columns) else group.samples
        samples = group.finished()
        is_table = isinstance(samples, Columns)
        images = Group(samples).arrays() if is_table else map(_image_in, samples)
        for row, image in enumerate(images, first):
            is_array = type(image) is np.ndarray and image.dtype in (np.uint8, np.float32)
            if is_array and image.ndim == 3 and self._fits(image.shape, image.dtype):
                assert self._batch is not None
                self._batch.view[row] = image
            else:
                self._loose[row] = image
        # Without their images, whose memory the next samples can then use.
        if is_table:
            return group.with_arrays([])
        return [with_image(s, None) if isinstance(s, tuple) and s else None for s in samples]

    def _has_room_for(self, group: Group, sizes: np.ndarray) -> bool:
        if isinstance(self._batch, PaddedImages):
            return True
        shape = group.form.shape(*sizes[0].tolist())
        return bool((sizes == sizes[0]).all()) and self._fits(shape, group.form.dtype)

    def _fits(self, shape: tuple[int, ...], dtype: Any) -> bool:
        if self._batch is None and not self._loose:
            self._batch = Stacked(*allocate((self._count, *shape), dtype))
        view = None if self._batch is None else self._batch.view
        return view is not None and (view.shape[1:], view.dtype) == (shape, dtype)

    def result(self) -> Sequence[Any]:
        batch: Any = self._batch
        if not self._loose:
            return batch
        return [
            self._loose[row] if row in self._loose else batch[row] for row in range(self._count)
        ]


def _image_in(sample: Any) -> Any:
    """The image of a tuple. Anything else that a user's step has made is taken whole."""
    return image_of(sample) if isinstance(sample, tuple) and sample else sample


def _for_sample(batchify_fn: BatchifyFn, sample: Any) -> BatchifyFn:
    is_tuple = isinstance(sample, tuple) and len(sample) > 0
    return (
        batchify_fn.for_tuple(sample) if is_tuple and isinstance(batchify_fn, Auto) else batchify_fn
    )


def _batch(batchify_fn: BatchifyFn, images: Sequence[Any], parts: list[Sequence[Any]]) -> Any:
    example = parts[0][0]
    by_field = _for_sample(batchify_fn, example)
    count = by_field.field_count_for(example) if isinstance(by_field, FieldBatchify) else None
    tables = [part.columns for part in parts if isinstance(part, Columns)]
    if len(tables) == len(parts) and count == len(example):
        assert isinstance(by_field, FieldBatchify)
        return by_field.from_fields(
            [images, *map(np.concatenate, zip(*tables, strict=True))], example
        )
    samples = [sample for part in parts for sample in part]
    if not any(isinstance(sample, tuple) for sample in samples):
        return batchify_fn(images)
    if all(type(sample) is type(example) and len(sample) == count for sample in samples):
        assert isinstance(by_field, FieldBatchify)
        columns: list[Any] = list(zip(*samples, strict=True))
        columns[image_position(example)] = images
        return by_field.from_fields(columns, example)
    pairs = zip(samples, images, strict=True)
    return batchify_fn([with_image(s, i) if isinstance(s, tuple) and s else i for s, i in pairs])
