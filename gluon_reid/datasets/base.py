"""`Dataset`, the base of all datasets, and the views that its methods return."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, cast

import numpy as np

from gluon_reid.backend import gluon_bases, map_arrays
from gluon_reid.batchify import Auto
from gluon_reid.batchify.base import Batchify, OversizedDataError
from gluon_reid.core.columns import frozen
from gluon_reid.core.declarations import Component, declares, inherits, suits_threads
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.seeding import (
    BATCH_BITS,
    KeyArray,
    SampleKey,
    derive,
    key_array,
    rekey,
    seed_array,
    seed_of,
    tied,
)
from gluon_reid.datasets.loading import before_load, decoded, load_groups
from gluon_reid.datasets.mixing_pool import Pool, PoolKey, pool_of, pool_of_batch
from gluon_reid.datasets.shadowing import GuardedTransform, check_transform_name
from gluon_reid.datasets.steps import OnNDArray, as_gluon_input, pipeline_of, refuse_stranding_boxes
from gluon_reid.datasets.writer import BatchWriter
from gluon_reid.transforms import Compose, Transform
from gluon_reid.transforms.engine.groups import Group, Partners
from gluon_reid.transforms.engine.stages import MIX, PYTHON
from gluon_reid.transforms.libraries import library_step

if TYPE_CHECKING:
    from typing_extensions import Self

    # MXNet has no types, and a base without them allows any attribute.
    class _GluonDataset: ...
else:
    _GluonDataset = gluon_bases.Dataset

Sample = TypeVar("Sample", covariant=True)

# Some stages hold all their samples' pixels at once, so they get only this many at a time. A stage
# that mixes gets up to four times as many small images, since each group costs time with the GIL.
_HELD_SAMPLES, _HELD_PIXELS = 16, 4 << 20
# Samplers are built from these, so a view re-indexes them even where `columns` leaves them out.
_USUAL_COLUMNS = frozenset({"labels", "targets", "pids", "cameras", "paths", "sizes"})


@public()
class Dataset(_GluonDataset, Component, Generic[Sample]):
    """A Gluon and PyTorch dataset whose samples stay in NumPy, generic in their type.

    A subclass writes `__len__` and `load`, and passes `transform` on to this constructor. It may
    also write `describe`, `batchify` and `source_files`, and set the attributes below.

    Args:
        transform: Applied to each sample, with the seed that the sample's key carries.

    Attributes:
        columns: The names of the attributes with one entry for each sample, which views re-index.
        suits_threads: Whether threads may call `load` at once, and it uses no global generator.
        loose_boxes: "pixels" or "fractions", if a label array holds boxes that no step can move.

    >>> class Squares(gr.Dataset):
    ...     def __len__(self):
    ...         return 3
    ...     def load(self, index):
    ...         return gr.LabelledSample(np.zeros((8, 8, 3), np.uint8), index)
    >>> Squares(transform=transforms.Resize(height=4))[2].image.shape
    (4, 4, 3)
    """

    columns: tuple[str, ...] = ()
    loose_boxes: str | None = None

    _pipeline: Compose | None = None

    def __init__(self, transform: Callable[..., Any] | None = None) -> None:
        self._pipeline = pipeline_of(transform)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_transform_name(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for name in self.columns:  # NumPy forgets the read-only flag in a pickle
            if isinstance(state.get(name), np.ndarray):
                self.__dict__[name] = frozen(state[name])

    # What a subclass writes.

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__()")

    def load(self, index: int) -> Any:
        """The sample before any transform. Its image is pixels, or a `LazyImage`."""
        raise NotImplementedError(f"{type(self).__name__} must define load(index)")

    def load_batch(self, keys: KeyArray) -> Iterator[Group]:
        """What `load` gives for these keys, in groups whose images may be decoded later."""
        return load_groups(self.load, keys)

    def describe(self, index: int) -> str:
        """Where a sample comes from, for messages."""
        paths = getattr(self, "paths", None)
        return f"sample {index}" if paths is None else str(paths[index])

    def batchify(self) -> Batchify[Any]:
        """The batchify function that suits this dataset and its transform."""
        return Auto()

    def source_files(self) -> Iterable[PathLike]:
        """The files that it reads, which no output may replace. By default, its `paths`."""
        return getattr(self, "paths", ()) if "paths" in self.columns else ()

    # Finished samples.

    if TYPE_CHECKING:  # Python iterates by `__getitem__`, which type checkers do not know.

        def __iter__(self) -> Iterator[Sample]: ...

    def __getitem__(self, key: int) -> Sample:
        index = self._index(key)
        if self._decodes_in_part:
            return self._one_sample(key, self._groups_of_one)
        return self.apply_transform(self.load(index), key)

    def __getitems__(self, keys: Sequence[int]) -> list[Sample]:
        """The samples for these keys, made together. PyTorch's loader calls this."""
        arrays = key_array(keys, len(self))
        if arrays is None:
            return [self[key] for key in keys]
        pool = pool_of_batch(keys) if self._mixes else None
        if ties_batches(self) and not isinstance(keys[0], SampleKey):
            arrays = KeyArray(
                arrays.indices, np.array([key.seed for key in tied(arrays)], np.int64)
            )
        failure = None
        if self._is_batched and self._chains:
            try:
                with self._chains[-1].using_schema():
                    order, groups = self._batch_groups(arrays, pool)
                    return BatchWriter.for_samples(groups, order)
            except OversizedDataError:
                raise
            except DataError as error:
                failure = error  # One by one, the error names its sample.
        if self._mixes or self._is_batched:
            keys = [PoolKey.of(key, key.seed, pool) for key in arrays]
        samples, hook = [], before_load.get() if self._is_batched else None
        for key in keys:
            if hook and isinstance(key, SampleKey):
                hook(key)
            samples.append(self[key])
        if failure is not None:
            raise failure
        return samples

    def apply_transform(self, sample: Any, key: int) -> Any:
        """Apply `transform=` with the key's seed: for a subclass that writes `__getitem__`."""
        group = Group([decoded(sample)])
        if self._pipeline is None:
            return group.samples[0]
        return self._one_sample(key, lambda keys, pool: [self._run_chain(group, keys.seeds, pool)])

    @property
    def is_transformed(self) -> bool:
        """Whether `dataset[i]` may differ from `dataset.load(i)`."""
        return self._layers > 0

    @property
    def follows_columns(self) -> bool:
        """Whether its `images` and columns tell all that `load` gives, to read them instead."""
        return False

    # Views. One forwards its dataset's attributes, so it has that dataset's type.

    @GuardedTransform
    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Mapped[Any]:
        """A view in which `fn(*sample)` replaces each sample. `fn` gets the image as an NDArray."""
        return Mapped(self, fn, first_only=False, lazy=lazy)

    def transform_first(self, fn: Callable[..., Any], lazy: bool = True) -> Mapped[Any]:
        """A view in which `fn(image)` replaces each image. `fn` gets it as an NDArray."""
        return Mapped(self, fn, first_only=True, lazy=lazy)

    def sample(self, sampler: Iterable[int]) -> Self:
        """A view of the samples at these indices: a Gluon sampler, a list, an array or a mask."""
        return cast("Self", Subset(self, sampler))

    def filter(self, fn: Callable[[Sample], object]) -> Self:
        """A view of the samples that `fn` accepts. It loads them all, which `sample` does not."""
        return self.sample([index for index in range(len(self)) if fn(self[index])])

    def take(self, count: int | None) -> Self:
        """A view of at most the first `count` samples."""
        if count is not None:
            require_int("count", count, minimum=0)
        return self.sample(np.arange(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> Self:
        """A view of the part at `index` among `num_shards` consecutive parts."""
        require_int("num_shards", num_shards)
        if index not in range(num_shards):
            raise DataError(f"index must be from 0 to {num_shards - 1}, not {index!r}")
        return self.sample(np.array_split(np.arange(len(self)), num_shards)[index])

    # The batch path. Only views override these.

    @cached_property
    def _chain(self) -> Compose | None:
        """Its own transform, made on first use, when a subclass has set its attributes."""
        return self._pipeline.for_dataset(self) if self._pipeline else None

    @property
    def _chains(self) -> list[Compose]:
        """The chains that a sample goes through, in order."""
        return [self._chain] if self._chain else []

    @property
    def _layers(self) -> int:
        """How many transforms of any kind lie between `load` and `dataset[i]`."""
        return int(self._pipeline is not None)

    @property
    def _is_batched(self) -> bool:
        """Whether `_groups` gives what `dataset[key]` does."""
        return inherits(self, Dataset.__getitem__, Dataset.apply_transform)

    @property
    def _sources(self) -> list[Dataset[Any]]:
        """The datasets whose `load` makes the samples."""
        return [self]

    def _callees(self) -> list[Any]:
        return [self._pipeline] if self._pipeline else []

    def _source_of(self, indices: np.ndarray) -> np.ndarray | None:
        """Which dataset of a concatenation each sample comes from."""
        return None

    def _untransformed(self, keys: KeyArray, pool: Pool) -> Iterator[Group]:
        return self.load_batch(keys)

    def _own_seeds(self, seeds: np.ndarray) -> np.ndarray:
        return seeds

    def _groups(self, keys: KeyArray, pool: Pool) -> Iterator[Group]:
        """The finished samples, in order, perhaps with their pixels still to be made."""
        seeds, groups = self._own_seeds(keys.seeds), self._untransformed(keys, pool)
        while len(seeds):
            with self._chain.using_schema() if self._chain else nullcontext():
                group = next(groups)
            yield self._run_chain(group, seeds[: len(group)], pool)
            seeds = seeds[len(group) :]

    def _groups_of_one(self, keys: KeyArray, pool: Pool) -> list[Group]:
        """`_groups` for one key, without the generators, whose cost a batch would share."""
        group = next(self._untransformed(keys, pool))
        return [self._run_chain(group, self._own_seeds(keys.seeds), pool)]

    def _batch_groups(self, keys: KeyArray, pool: Pool) -> tuple[np.ndarray, Iterator[Group]]:
        """A batch's rows in the order that is quickest to make, and their groups."""
        sources = self._source_of(keys.indices)
        order = np.arange(len(keys)) if sources is None else sources.argsort(kind="stable")
        if sources is not None:
            keys = KeyArray(keys.indices[order], keys.seeds[order])
        step = self._samples_at_once or len(keys)
        if ties_batches(self) and np.ptp(keys.seeds & BATCH_BITS):
            step = 1  # each has a size of its own
        parts = (keys[start : start + step] for start in range(0, len(keys), step))
        return order, (group for part in parts for group in self._groups(part, pool))

    @cached_property
    def _samples_at_once(self) -> int | None:
        stages = [stage for chain in self._chains for stage in chain.stages]
        # Code that may draw from a global generator must take turns at it, sample by sample.
        users = sum(not suits_threads(*(step for _, step in stage.steps)) for stage in stages)
        if users + any(not declares(source, "suits_threads") for source in self._sources) > 1:
            return 1
        kinds = {stage.kind for stage in stages}
        if PYTHON in kinds or MIX not in kinds:
            return _HELD_SAMPLES if PYTHON in kinds else None
        sizes = [chain.at_size(0).output_size for chain in self._chains]
        pixels = max(size[0] * size[1] if size else _HELD_PIXELS for size in sizes)
        return min(max(_HELD_PIXELS // pixels, _HELD_SAMPLES), 4 * _HELD_SAMPLES)

    @cached_property
    def _mixes(self) -> bool:
        return any(chain.mixes for chain in self._chains)

    @cached_property
    def _decodes_in_part(self) -> bool:
        """Whether the first stage tells the decoder what it needs, as it does in a batch."""
        stages = self._chain.stages if self._chain else None
        return bool(stages and stages[0].kind != PYTHON) and self._is_batched

    def _one_sample(self, key: int, groups: Callable[[KeyArray, Pool], Iterable[Group]]) -> Any:
        """What `groups` makes for one key. An error names the sample."""
        assert self._chain is not None
        index = operator.index(key)
        keys = KeyArray(
            np.array([index if index >= 0 else index + len(self)], np.int64),
            seed_array(seed_of(key)),
        )
        try:
            with self._chain.using_schema():
                (group,) = groups(keys, pool_of(self, key) if self._mixes else None)
                return group.finished()[0]
        except DataError as error:
            if str(error).startswith(f"{(name := self.describe(index))}:"):
                raise
            raise type(error)(f"{name}: {error}") from error

    def _run_chain(self, group: Group, seeds: np.ndarray, pool: Pool) -> Group:
        if (chain := self._chain) is None:
            return group

        def fetch(numbers: np.ndarray, seeds: np.ndarray) -> Group:
            keys = KeyArray(numbers if pool is None else pool[numbers], seeds)
            return Group.joined(list(self._untransformed(keys, pool)))

        partners = Partners(len(self if pool is None else pool), fetch) if chain.mixes else None
        with chain.using_schema():
            return chain.run(group, seeds, partners)

    def _index(self, key: int) -> int:
        index, length = operator.index(key), len(self)
        if not -length <= index < length:
            raise IndexError(f"index {index} is outside a dataset of {length} samples")
        return index % length


class View(Dataset[Sample]):
    """The base of views: forwards samples, columns and public attributes to an inner dataset."""

    suits_threads = True

    def __init__(self, inner: Dataset[Any]) -> None:
        self._inner = inner
        self.columns = inner.columns
        self.loose_boxes = self.loose_boxes or inner.loose_boxes

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # also stops the recursion while unpickling
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._inner, name)

    def __len__(self) -> int:
        return len(self._inner)

    def __getitem__(self, key: int) -> Sample:
        return self._inner[self._inner_key(key)]

    def load(self, index: int) -> Any:
        return self._inner.load(self._inner_index(index))

    def describe(self, index: int) -> str:
        return self._inner.describe(self._inner_index(index))

    def batchify(self, *arguments: Any, **options: Any) -> Batchify[Any]:
        return self._inner.batchify(*arguments, **options)

    def source_files(self) -> Iterable[PathLike]:
        return self._inner.source_files()

    def restore_boxes(self, key: int, boxes: Any) -> np.ndarray:
        """See `DetectionDataset.restore_boxes`."""
        inner: Any = self._inner
        return inner.restore_boxes(rekey(key, self._inner_index(key)), boxes)

    @property
    def follows_columns(self) -> bool:
        return inherits(self, View.__getitem__, View.load) and self._inner.follows_columns

    def _inner_indices(self, indices: Any) -> Any:
        return indices

    def _inner_pool(self, pool: Pool) -> Pool:
        return pool

    def _inner_index(self, key: int) -> int:
        return int(self._inner_indices(self._index(key)))

    def _inner_key(self, key: int) -> int:
        index = self._inner_index(key)
        if not self._mixes:
            return rekey(key, index)
        return PoolKey.of(index, seed_of(key), self._inner_pool(pool_of(self, key)))

    @property
    def _chains(self) -> list[Compose]:
        return self._inner._chains + super()._chains

    @property
    def _layers(self) -> int:
        return self._inner._layers

    @property
    def _is_batched(self) -> bool:
        return inherits(self, View.__getitem__) and self._inner._is_batched

    @property
    def _sources(self) -> list[Dataset[Any]]:
        return self._inner._sources

    def _callees(self) -> list[Any]:
        return [self._inner]

    def _source_of(self, indices: np.ndarray) -> np.ndarray | None:
        return self._inner._source_of(self._inner_indices(indices))

    def _untransformed(self, keys: KeyArray, pool: Pool) -> Iterator[Group]:
        own = KeyArray(self._inner_indices(keys.indices), keys.seeds)
        own_pool = self._inner_pool(pool) if self._mixes else None
        if self._inner._is_batched:
            return self._inner._groups(own, own_pool)
        return iter([Group([self._inner[PoolKey.of(key, key.seed, own_pool)] for key in own])])


class Subset(View[Sample]):
    """Some samples of a dataset. Labels and classes keep their meaning in the whole."""

    def __init__(self, inner: Dataset[Sample], indices: Iterable[int]) -> None:
        super().__init__(inner)
        chosen = np.asarray(indices if isinstance(indices, np.ndarray) else list(indices))
        try:
            rows = np.arange(len(inner), dtype=np.int64)
            self._indices = rows[chosen if chosen.size else []].reshape(-1)
        except IndexError as error:
            raise DataError(f"cannot choose from {len(inner)} samples: {error}") from error
        for name in self.columns:
            self.__dict__[name] = _take(getattr(inner, name), self._indices)

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        if name in _USUAL_COLUMNS and isinstance(value, Sized) and len(value) == len(self._inner):
            value = self.__dict__[name] = _take(value, self._indices)
        return value

    def __len__(self) -> int:
        return len(self._indices)

    def as_detection(self, *arguments: Any, **options: Any) -> Any:
        """See `RecordIODataset.as_detection`."""
        inner: Any = self._inner
        return inner.as_detection(*arguments, **options).sample(self._indices)

    def _inner_indices(self, indices: Any) -> Any:
        return self._indices[indices]

    def _inner_pool(self, pool: Pool) -> Pool:
        return self._indices if pool is None else self._indices[pool]


def _take(column: Any, indices: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return frozen(column[indices])
    if hasattr(column, "take") and not hasattr(column, "shape"):  # a tensor's `take` flattens
        return column.take(indices)
    if hasattr(column, "iloc"):
        return column.iloc[indices]
    return tuple(column[index] for index in indices.tolist())


class Mapped(View[Sample]):
    """The view that Gluon's `transform` and `transform_first` return."""

    suits_threads = True

    def __init__(
        self, inner: Dataset[Any], function: Callable[..., Any], first_only: bool, lazy: bool
    ) -> None:
        super().__init__(inner)
        if not callable(function):
            raise DataError(f"expected a function, found {type(function).__name__} data")
        self._function = function
        if isinstance(function, Transform) or (not first_only and library_step(function)):
            self._pipeline = pipeline_of(function)
        elif first_only:
            self._pipeline = pipeline_of(OnNDArray(function, back_to_numpy=False))
        refuse_stranding_boxes(inner, self._pipeline)
        self._samples: list[Any] | None = None
        if not lazy:
            if self._mixes:
                raise DataError(
                    "lazy=False would fix each mosaic or mixup for good, with rows that a later "
                    "split may hold out; leave lazy= out"
                )
            self._samples = [self[index] for index in range(len(self))]

    def __getitem__(self, key: int) -> Any:
        if self._samples is not None:
            return map_arrays(_copy_of, self._samples[key])
        if self._decodes_in_part:
            self._index(key)
            return self._one_sample(key, self._groups_of_one)
        inner_key = self._inner_key(key)
        sample = self._inner[inner_key]
        if self._pipeline is None:
            first, *rest = sample if isinstance(sample, tuple) else (sample,)
            return self._function(as_gluon_input(first), *rest)
        seed, pool = self._own_seed(seed_of(inner_key)), getattr(inner_key, "pool", None)
        return self.apply_transform(sample, PoolKey.of(inner_key, seed, pool))

    def sample(self, sampler: Iterable[int]) -> Self:
        if self._samples is not None:
            return super().sample(sampler)
        # Chosen underneath, so that whatever the inner dataset offers describes only these.
        view = copy.copy(self)
        view._inner = self._inner.sample(sampler)
        return view

    def batchify(self, *arguments: Any, **options: Any) -> Batchify[Any]:
        return Auto() if self._pipeline is None else super().batchify(*arguments, **options)

    def restore_boxes(self, key: int, boxes: Any) -> NoReturn:
        raise DataError(
            "boxes cannot be mapped back through transform() or transform_first(); "
            "pass the transform as transform= instead"
        )

    def _own_seeds(self, seeds: np.ndarray) -> np.ndarray:
        if not self._inner._layers:
            return seeds
        return np.array([self._own_seed(seed) for seed in seeds.tolist()], np.int64)

    def _own_seed(self, seed: int) -> int:
        # With the inner dataset's seed, a second flip would always undo the first.
        below = self._inner._layers
        kept = BATCH_BITS if self._pipeline and self._pipeline.ties_batches else 0
        return derive(seed, below) & ~kept | seed & kept if below else seed

    @property
    def _is_batched(self) -> bool:
        return self._samples is None and self._pipeline is not None and self._inner._is_batched

    @property
    def _layers(self) -> int:
        return super()._layers + 1

    def _callees(self) -> list[Any]:
        return [self._inner, self._function]


def _copy_of(array: Any) -> Any:
    return array.clone() if hasattr(array, "clone") else array.copy()


class _MixingAmong(View[Sample]):
    def __init__(self, inner: Dataset[Sample], rows: np.ndarray) -> None:
        super().__init__(inner)
        self._rows = rows

    def _inner_pool(self, pool: Pool) -> Pool:
        return self._rows


def mixes(dataset: object) -> bool:
    """Whether its transform joins each sample with others, as mosaic and mixup do."""
    return isinstance(dataset, Dataset) and dataset._mixes


def mixing_among(dataset: Any, rows: Iterable[int]) -> Any:
    """The dataset with the same indices, whose mosaic and mixup draw only from `rows`."""
    return _MixingAmong(dataset, np.fromiter(rows, np.int64)) if mixes(dataset) else dataset


def ties_batches(dataset: object) -> bool:
    """Whether its transform draws one size for a batch, whose keys must then be `tied`."""
    return isinstance(dataset, Dataset) and any(chain.ties_batches for chain in dataset._chains)


def follows_columns(dataset: object) -> bool:
    """`Dataset.follows_columns`, for any object."""
    return isinstance(dataset, Dataset) and dataset.follows_columns
