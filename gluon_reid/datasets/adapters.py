"""Makes Gluon's and PyTorch's datasets of arrays, subsets and concatenations into ours."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import pairwise
from typing import Any

import numpy as np

from gluon_reid.backend import readable_view
from gluon_reid.backend.registry import array_types
from gluon_reid.core.columns import offsets_of
from gluon_reid.core.declarations import inherits
from gluon_reid.core.files import PathLike
from gluon_reid.core.seeding import KeyArray, rekey, seed_of
from gluon_reid.datasets.base import Dataset, Sample
from gluon_reid.datasets.loading import SampleColumns, plain_tuple
from gluon_reid.datasets.mixing_pool import Pool, PoolKey, pool_of
from gluon_reid.images import ImageStore
from gluon_reid.transforms import Compose
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.targets import NO_SCHEMA, current_schema

_MOST_PARTS = 1000  # a longer list holds samples, not datasets


def as_dataset(dataset: Any) -> Any:
    """The same samples as a `Dataset`, which loads whole batches. Anything else stays as it is.

    It sees through PyTorch's `Subset`, `ConcatDataset` and `TensorDataset`, and Gluon's
    `ArrayDataset`, but not through their subclasses, which may work otherwise.
    """
    if _is(dataset, "torch.utils.data", "Subset"):
        inner = as_dataset(dataset.dataset)
        return inner.sample(dataset.indices) if isinstance(inner, Dataset) else dataset
    if _is(dataset, "torch.utils.data", "ConcatDataset"):
        parts = [as_dataset(part) for part in dataset.datasets]
        return Concatenated(parts) if all(isinstance(p, Dataset) for p in parts) else dataset
    if _is(dataset, "torch.utils.data", "TensorDataset"):
        return _Arrays.of(dataset, plain_tuple, dataset.tensors)
    if _is(dataset, "mxnet.gluon.data", "ArrayDataset"):
        columns = dataset._data
        return _Arrays.of(dataset, plain_tuple if len(columns) > 1 else _itself, columns)
    return dataset


def _is(value: object, module: str, name: str) -> bool:
    return type(value) is getattr(sys.modules.get(module), name, None)


def _itself(value: Any) -> Any:
    return value


class _Arrays(Dataset[Any]):
    """A framework's dataset of arrays. A single sample stays as that gives it."""

    suits_threads = True

    def __init__(self, source: Any, make: Callable[..., Any], columns: Sequence[Any]) -> None:
        self._source, self._make, self._columns, self._length = source, make, columns, len(source)

    @classmethod
    def of(cls, source: Any, make: Callable[..., Any], columns: Sequence[Any]) -> Any:
        if not columns or not all(isinstance(c, (list, tuple, *array_types())) for c in columns):
            return source
        try:
            if all(map(_is_on_cpu, columns)):
                _readable(columns)
                return cls(source, make, columns)
        except (TypeError, ValueError, RuntimeError):  # NumPy lacks its dtype or its layout
            pass
        return source

    def __len__(self) -> int:
        return self._length

    def load(self, index: int) -> Any:
        return self._source[index]

    def load_batch(self, keys: KeyArray) -> Iterator[Group]:
        # Read anew each time: an NDArray may have writes pending, and a tensor's memory may move.
        yield Group(SampleColumns(self._make, *_readable(self._columns), rows=keys.indices))


def _is_on_cpu(column: Any) -> bool:
    """Also dense and without a gradient: any other array would be copied whole for each batch."""
    place = getattr(column, "context", None) or getattr(column, "device", "cpu")
    is_dense = getattr(column, "stype", "default") == "default"
    return str(place).startswith("cpu") and is_dense and not getattr(column, "requires_grad", False)


def _readable(columns: Sequence[Any]) -> list[Any]:
    return [
        c.numpy() if hasattr(c, "numpy") else c if isinstance(c, list | tuple) else readable_view(c)
        for c in columns
    ]


class Concatenated(Dataset[Sample]):
    """Several datasets, one after another, each with its own transform and labels."""

    suits_threads = True

    def __init__(self, parts: Sequence[Dataset[Sample]]) -> None:
        self._parts = list(parts)
        self._starts = offsets_of([len(part) for part in parts])

    def __len__(self) -> int:
        return self._starts.item(-1)

    def __getitem__(self, key: int) -> Sample:
        number, index = self._find(key)
        if not self._mixes:
            return self._parts[number][rekey(key, index)]
        pool = self._part_pool(number, pool_of(self, key))
        return self._parts[number][PoolKey.of(index, seed_of(key), pool)]

    def load(self, index: int) -> Any:
        number, own = self._find(index)
        return self._parts[number].load(own)

    def describe(self, index: int) -> str:
        number, own = self._find(index)
        return self._parts[number].describe(own)

    def source_files(self) -> Iterable[PathLike]:
        return source_files(*self._parts)

    def _find(self, key: int) -> tuple[int, int]:
        number = int(self._source_of(index := self._index(key)))
        return number, index - self._starts.item(number)

    def _source_of(self, indices: Any) -> np.ndarray:
        return self._starts.searchsorted(indices, side="right") - 1

    def _part_pool(self, number: int, pool: Pool) -> Pool:
        if pool is None:
            return None
        return pool[self._source_of(pool) == number] - self._starts[number]

    def _untransformed(self, keys: KeyArray, pool: Pool) -> Iterator[Group]:
        numbers = self._source_of(keys.indices)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(keys)]):
            number, run = numbers.item(start), keys[start:stop]
            own = KeyArray(run.indices - self._starts[number], run.seeds)
            groups = self._parts[number]._groups(own, self._part_pool(number, pool))
            while (group := _next_by_its_own_schema(groups)) is not None:
                yield group

    @property
    def _chains(self) -> list[Compose]:
        return [chain for part in self._parts for chain in part._chains]

    @property
    def _layers(self) -> int:
        return max(part._layers for part in self._parts)

    @property
    def _is_batched(self) -> bool:
        return all(part._is_batched for part in self._parts)

    @property
    def _sources(self) -> list[Dataset[Any]]:
        return [source for part in self._parts for source in part._sources]

    def _callees(self) -> list[Any]:
        return self._parts


def _next_by_its_own_schema(groups: Iterator[Group]) -> Group | None:
    """A batch is made under the last part's chain, whose `pairs` or `ignore` may not suit this."""
    token = current_schema.set(NO_SCHEMA)
    try:
        return next(groups, None)
    finally:
        current_schema.reset(token)


def source_files(*datasets: Any) -> Iterator[PathLike]:
    """The files that these datasets read, through views, joins and users' wrappers."""
    pending, seen = list(datasets), set()
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, Dataset | ImageStore):
            yield from part.source_files()
        if isinstance(part, list | tuple):
            pending += part if len(part) <= _MOST_PARTS else ()
        elif isinstance(part, Sized) and not _tells_its_files(part):
            pending += getattr(part, "__dict__", {}).values()


def _tells_its_files(part: object) -> bool:
    if isinstance(part, Dataset):
        return not any(inherits(source, Dataset.source_files) for source in part._sources)
    return isinstance(part, ImageStore)
