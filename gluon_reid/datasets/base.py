"""The base of all datasets, and the views that its methods give: in part, or through a function."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gluon_reid.backend import map_arrays
from gluon_reid.batchify import Auto
from gluon_reid.batchify.base import BatchifyFn
from gluon_reid.core.columns import frozen
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.seeding import BATCH_BITS, KeyArray, SampleKey, derive, rekey, seed_of
from gluon_reid.datasets.keyed import KeyedSamples, follows_columns, gives_groups
from gluon_reid.datasets.shadowing import GuardedTransform
from gluon_reid.datasets.steps import OnNDArray, as_gluon_input, pipeline_of, refuse_stranding_boxes
from gluon_reid.transforms import Compose, Transform
from gluon_reid.transforms.engine.groups import Group


class Dataset(KeyedSamples):
    """A Gluon dataset whose samples stay in NumPy, and whose randomness comes with each key.

    A subclass writes `__len__` and `load`, and passes `transform` on to this constructor.
    `columns` names its attributes that have one entry for each sample, which views re-index.

    >>> class Squares(gr.Dataset):
    ...     def __len__(self):
    ...         return 3
    ...     def load(self, index):
    ...         return gr.LabelledSample(np.zeros((8, 8, 3), np.uint8), index)
    >>> Squares(transform=transforms.Resize(height=4))[2].image.shape
    (4, 4, 3)
    """

    @GuardedTransform
    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """A view in which `fn(*sample)` replaces each sample. `fn` gets the image as an NDArray."""
        return Mapped(self, fn, first_only=False, lazy=lazy)

    def transform_first(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """A view in which `fn(image)` replaces each image. `fn` gets it as an NDArray."""
        return Mapped(self, fn, first_only=True, lazy=lazy)

    def sample(self, sampler: Iterable[int]) -> "Dataset":
        """A view of the samples at these indices: a Gluon sampler, a list or an array."""
        return Subset(self, sampler)

    def filter(self, fn: Callable[[Any], bool]) -> "Dataset":
        """A view of the samples that `fn` accepts. It loads them all, which `sample` does not."""
        return self.sample([index for index in range(len(self)) if fn(self[index])])

    def take(self, count: int | None) -> "Dataset":
        """A view of at most the first `count` samples."""
        if count is not None:
            require_int("count", count, minimum=0)
        return self.sample(np.arange(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """A view of one of `num_shards` consecutive parts."""
        require_int("num_shards", num_shards)
        if index not in range(num_shards):
            raise DataError(f"index must be from 0 to {num_shards - 1}, not {index!r}")
        return self.sample(np.array_split(np.arange(len(self)), num_shards)[index])


class Delegate(Dataset):
    """Forwards samples, columns and other public attributes to an inner dataset."""

    suits_threads = True

    def __init__(self, inner: Dataset) -> None:
        self._inner = inner
        self.columns = inner.columns

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # also stops the recursion while unpickling
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._inner, name)

    def _inner_key(self, key: int) -> int:
        return key

    def __len__(self) -> int:
        return len(self._inner)

    def __getitem__(self, key: int) -> Any:
        return self._inner[self._inner_key(key)]

    def load(self, index: int) -> Any:
        return self._inner.load(self._inner_key(index))

    def describe(self, index: int) -> str:
        return self._inner.describe(self._inner_key(index))

    def restore_boxes(self, key: int, boxes: Any) -> np.ndarray:
        """See `DetectionDataset.restore_boxes`."""
        return self._inner.restore_boxes(self._inner_key(key), boxes)

    @property
    def _transform_layers(self) -> int:
        return self._inner._transform_layers

    def batchify(self, *arguments: Any, **options: Any) -> BatchifyFn:
        return self._inner.batchify(*arguments, **options)

    def _source_groups(self, keys: KeyArray) -> Iterator[Group]:
        return self._inner._staged_groups(keys)

    def _mixing_among(self, indices: np.ndarray) -> Any:
        view = super()._mixing_among(indices)
        view._inner = self._inner._mixing_among(self._inner_indices(indices))
        return view

    def _inner_indices(self, indices: np.ndarray) -> np.ndarray:
        return indices

    @property
    def _transform_chains(self) -> list[Compose]:
        return self._inner._transform_chains + super()._transform_chains

    @property
    def _follows_columns(self) -> bool:
        return follows_columns(self._inner)

    def _callees(self) -> list[Any]:
        return [self._inner]


class Subset(Delegate):
    """Some samples of a dataset. Labels and classes keep their meaning in the whole."""

    def __init__(self, inner: Dataset, indices: Iterable[int]) -> None:
        super().__init__(inner)
        chosen = np.asarray(indices if isinstance(indices, np.ndarray) else list(indices))
        try:
            self._indices = np.arange(len(inner))[chosen if chosen.size else []].reshape(-1)
        except IndexError as error:
            raise DataError(f"cannot choose from {len(inner)} samples: {error}") from error
        for name in self.columns:
            self.__dict__[name] = _take(getattr(inner, name), self._indices)
        if any(chain.mixes for chain in inner._transform_chains):
            self._inner = inner._mixing_among(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def _inner_key(self, key: int) -> int:
        return rekey(key, int(self._indices[self._index(key)]))

    def as_detection(self, *arguments: Any, **options: Any) -> Dataset:
        """See `RecordIODataset.as_detection`."""
        return self._inner.as_detection(*arguments, **options).sample(self._indices)

    def _source_groups(self, keys: KeyArray) -> Iterator[Group]:
        return self._inner._staged_groups(KeyArray(self._indices[keys.indices], keys.seeds))

    def _inner_indices(self, indices: np.ndarray) -> np.ndarray:
        return self._indices[indices]


def _take(column: Any, indices: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return frozen(column[indices])
    if hasattr(column, "take"):
        return column.take(indices)
    return tuple(column[index] for index in indices.tolist())


def _copy_of(array: Any) -> Any:
    return array.clone() if hasattr(array, "clone") else array.copy()


class Mapped(Delegate):
    """The result of Gluon's `transform` or `transform_first`."""

    suits_threads = True

    def __init__(
        self, inner: Dataset, function: Callable[..., Any], first_only: bool, lazy: bool
    ) -> None:
        super().__init__(inner)
        if not callable(function):
            raise DataError(f"expected a function, found {type(function).__name__} data")
        self._function = function
        if isinstance(function, Transform):
            self._pipeline = pipeline_of(function)
        elif first_only:
            self._pipeline = pipeline_of(OnNDArray(function, back_to_numpy=False))
        refuse_stranding_boxes(inner, self._pipeline)
        self._samples: list[Any] | None = None
        if not lazy:
            self._samples = [self[index] for index in range(len(self))]

    def __getitem__(self, key: int) -> Any:
        if self._samples is not None:
            return map_arrays(_copy_of, self._samples[key])
        if self._decodes_in_part:
            return self._from_group(self._index(key), key)
        sample = self._inner[key]
        if self._pipeline is not None:
            return self.apply_transform(sample, self._own_key(key))
        first, *rest = sample if isinstance(sample, tuple) else (sample,)
        return self._function(as_gluon_input(first), *rest)

    def _own_key(self, key: int) -> int:
        return SampleKey(key, self._own_seed(seed_of(key)))

    def _own_seeds(self, seeds: np.ndarray) -> np.ndarray:
        return np.array([self._own_seed(seed) for seed in seeds.tolist()], np.int64)

    def _own_seed(self, seed: int) -> int:
        # With the inner dataset's seed, a second flip would always undo the first.
        below = self._inner._transform_layers
        kept = BATCH_BITS if self._pipeline and self._pipeline.ties_batches else 0
        return derive(seed, below) & ~kept | seed & kept if below else seed

    def _source_groups(self, keys: KeyArray) -> Iterator[Group]:
        if gives_groups(self._inner):
            return self._inner._staged_groups(keys)
        return iter([Group([self._inner[key] for key in keys])])

    @property
    def _gives_groups(self) -> bool:
        return self._samples is None and self._pipeline is not None and gives_groups(self._inner)

    def sample(self, sampler: Iterable[int]) -> Dataset:
        if self._samples is not None:
            return super().sample(sampler)
        # Chosen underneath, so that whatever the inner dataset offers describes only these.
        view = copy.copy(self)
        view._inner = self._inner.sample(sampler)
        return view

    def restore_boxes(self, key: int, boxes: Any) -> np.ndarray:
        raise DataError(
            "boxes cannot be mapped back through transform() or transform_first(); "
            "pass the transform as transform= instead"
        )

    @property
    def _transform_layers(self) -> int:
        return super()._transform_layers + 1

    def batchify(self, *arguments: Any, **options: Any) -> BatchifyFn:
        return Auto() if self._pipeline is None else super().batchify(*arguments, **options)

    def _callees(self) -> list[Any]:
        return [self._inner, self._function]
