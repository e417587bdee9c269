"""How a sample is loaded and transformed, and what the loader may ask of any dataset."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gluon_reid.backend import gluon_bases
from gluon_reid.batchify import Auto
from gluon_reid.batchify.base import BatchifyFn
from gluon_reid.core.columns import frozen
from gluon_reid.core.declarations import declares
from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import KeyArray, seed_array, seed_of
from gluon_reid.datasets.shadowing import check_transform_name
from gluon_reid.datasets.steps import pipeline_of
from gluon_reid.transforms import Compose
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.stages import PYTHON, Partners


class KeyedSamples(gluon_bases.Dataset):
    """Samples by key. `Dataset` adds Gluon's methods, whose views are built on this."""

    columns: tuple[str, ...] = ()
    _pipeline: Compose | None = None
    _mixing_pool: np.ndarray | None = None  # the indices that mosaic and mixup may draw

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

    def load(self, index: int) -> Any:
        """The sample before any transform. The caller may change its arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define load(index)")

    def __getitem__(self, key: int) -> Any:
        index = self._index(key)
        if self._decodes_in_part:
            return self._from_group(index, key)
        return self.apply_transform(self.load(index), key)

    def apply_transform(self, sample: Any, key: int) -> Any:
        """Apply `transform=` with the key's seed: for a subclass that writes `__getitem__`."""
        if self._pipeline is None:
            return sample
        return self._only_sample(key, lambda seeds: [self._run_chain(Group([sample]), seeds)])

    @property
    def _decodes_in_part(self) -> bool:
        """Whether the first stage tells the decoder what it needs, as it does in a batch."""
        stages = self._pipeline.stages if self._pipeline else None
        return bool(stages and stages[0].kind != PYTHON) and gives_groups(self)

    def _from_group(self, index: int, key: int) -> Any:
        indices = np.array([index], np.int64)
        return self._only_sample(key, lambda seeds: self._staged_groups(KeyArray(indices, seeds)))

    def _only_sample(self, key: int, groups: Callable[[np.ndarray], Iterable[Group]]) -> Any:
        """What `groups` makes with the key's seed. An error names the sample."""
        assert self._pipeline is not None
        try:
            with self._pipeline.telling():
                (group,) = groups(seed_array(seed_of(key)))
                return group.finished()[0]
        except DataError as error:
            if str(error).startswith(f"{(name := self.describe(int(key)))}:"):
                raise
            raise type(error)(f"{name}: {error}") from error

    def _source_groups(self, keys: KeyArray) -> Iterator[Group]:
        """The samples before this dataset's own transform, in order."""
        yield Group([self.load(index) for index in keys.indices.tolist()])

    def _staged_groups(self, keys: KeyArray) -> Iterator[Group]:
        """The finished samples, in order, perhaps with their pixels still to be made."""
        seeds = self._own_seeds(keys.seeds)
        for group in self._source_groups(keys):
            yield self._run_chain(group, seeds[: len(group)])
            seeds = seeds[len(group) :]

    def _own_seeds(self, seeds: np.ndarray) -> np.ndarray:
        return seeds

    def _run_chain(self, group: Group, seeds: np.ndarray) -> Group:
        if self._pipeline is None:
            return group
        with self._pipeline.telling():
            return self._pipeline.run(
                group, seeds, self._mixing_partners() if self._pipeline.mixes else None
            )

    def _mixing_partners(self) -> Partners:
        pool = self._mixing_pool

        def fetch(numbers: np.ndarray, seeds: np.ndarray) -> Group:
            keys = KeyArray(numbers if pool is None else pool[numbers], seeds)
            return Group.joined(list(self._source_groups(keys)))

        return Partners(len(self if pool is None else pool), fetch)

    def _mixing_among(self, indices: np.ndarray) -> Any:
        """A copy that mixes in only these samples, so that none leaks in from outside a view."""
        view = copy.copy(self)
        view._mixing_pool = indices
        return view

    @property
    def _transform_chains(self) -> list[Compose]:
        """Those that a sample goes through, in order."""
        return [self._pipeline] if self._pipeline else []

    def _index(self, key: int) -> int:
        index, length = operator.index(key), len(self)
        if not -length <= index < length:
            raise IndexError(f"index {index} is outside a dataset of {length} samples")
        return index % length

    @property
    def is_transformed(self) -> bool:
        """Whether `dataset[i]` may differ from `dataset.load(i)`."""
        return self._transform_layers > 0

    @property
    def _transform_layers(self) -> int:
        return int(self._pipeline is not None)

    def describe(self, index: int) -> str:
        """Where a sample comes from, for messages."""
        paths = getattr(self, "paths", None)
        return f"sample {index}" if paths is None else str(paths[index])

    def batchify(self) -> BatchifyFn:
        """The batchify function that suits this dataset and its transform."""
        return Auto()

    def _callees(self) -> list[Any]:
        return [self._pipeline] if self._pipeline else []


def follows_columns(dataset: Any) -> bool:
    """Whether its images and columns tell what `load` gives, so that `load` may be bypassed."""
    return declares(dataset, "_follows_columns")


def gives_groups(dataset: Any) -> bool:
    """Whether `_staged_groups` gives what `dataset[key]` does."""
    return follows_columns(dataset) or declares(dataset, "_gives_groups")


def ties_batches(dataset: Any) -> bool:
    """Whether its transform draws one size for a batch, whose keys must then be `tied`."""
    return isinstance(dataset, KeyedSamples) and any(
        c.ties_batches for c in dataset._transform_chains
    )
