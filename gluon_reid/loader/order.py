"""Turns any batch sampler into epochs of seeded keys."""

import array
import copy
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from gluon_reid.backend.gluon_bases import BatchSampler
from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import KeyArray, SampleKey, derive, fresh_seed
from gluon_reid.datasets.base import mixes
from gluon_reid.loader.fetching import Keys, Pipeline, Task
from gluon_reid.loader.global_random import borrowed_generators
from gluon_reid.loader.samplers import EpochSampler, ShuffleSampler
from gluon_reid.loader.torch_parts import (
    inner_sampler,
    is_distributed_sampler,
    is_torchs,
    process_group,
)


class Order:
    """A batch sampler, its epoch and its seed. Our samplers keep both of these themselves.

    `owns_sampler` says that the loader made the sampler, so that its seed is the loader's.
    """

    def __init__(self, batch_sampler: Any, seed: int | None, owns_sampler: bool = False) -> None:
        self.batch_sampler = batch_sampler
        self._is_wrapped = isinstance(batch_sampler, BatchSampler)
        self.sampler = batch_sampler._sampler if self._is_wrapped else batch_sampler
        self.is_ours = isinstance(self.sampler, EpochSampler)
        source = self.source = inner_sampler(self.sampler)
        # Such a sampler keeps the epoch, and its settings and that epoch decide the order.
        self.is_repeatable = isinstance(source, EpochSampler) or is_distributed_sampler(source)
        self._epoch = 0
        self.adopts_saved_seed = seed is None and (owns_sampler or not self.is_ours)
        self._is_seed_drawn = seed is None and owns_sampler
        if seed is None and not owns_sampler and self.is_repeatable:
            seed = int(source.seed)  # which all ranks share
        self._seed = fresh_seed() if seed is None else int(seed)
        if owns_sampler:
            self.sampler.seed = self._seed

    @property
    def seed(self) -> int:
        if self._is_seed_drawn and self.sampler.world_size > 1:
            self.seed = 0  # Ranks must shuffle alike. DistributedSampler has the same default.
        return self.sampler.seed if self.is_ours else self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed, self._is_seed_drawn = seed, False
        if self.is_ours:
            self.sampler.seed = seed

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self.source.epoch if self.is_repeatable else self._epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epoch = epoch
        if self.is_repeatable:
            self.source.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, and tell a user's sampler that wants to know."""
        self.epoch = epoch
        if hasattr(self.source, "set_epoch"):
            self.source.set_epoch(epoch)

    @property
    def rolled_over(self) -> list[Any]:
        """The keys that last_batch="rollover" left for the next epoch."""
        return self.batch_sampler._prev if self._is_wrapped else []

    @rolled_over.setter
    def rolled_over(self, keys: list[Any]) -> None:
        if self._is_wrapped:
            self.batch_sampler._prev = keys

    def settings(self) -> dict[str, Any]:
        """What a resumed run must match."""
        settings: dict[str, Any] = {"type": type(self.sampler).__name__, "seed": self.seed}
        if self.is_ours:
            settings.update(self.sampler.settings())
        else:
            with suppress(TypeError, NotImplementedError):
                settings["length"] = len(self.sampler)
            if self.is_repeatable:
                settings["shuffling"] = self._shuffling()
        if self._is_wrapped:
            settings["batch_size"] = int(self.batch_sampler._batch_size)
            settings["last_batch"] = self.batch_sampler._last_batch
        return settings

    def _shuffling(self) -> dict[str, Any]:
        """The settings of PyTorch's samplers, and of one of ours inside them."""
        names = "seed", "shuffle", "num_replicas", "batch_size", "drop_last"
        parts = self.sampler, self.source
        found = {n: int(getattr(p, n)) for p in parts for n in names if hasattr(p, n)}
        return found | (self.source.settings() if isinstance(self.source, EpochSampler) else {})


class Epoch:
    """The tasks of the order's next epoch. Reading them changes no state."""

    def __init__(self, order: Order, pipeline: Pipeline) -> None:
        self.number = order.epoch
        self._order = order
        self._sampler_epoch = getattr(order.source, "epoch", None)
        self._sampler = order.batch_sampler
        if isinstance(self._sampler, BatchSampler):
            # A copy, so that what rolls over does not depend on how far the prefetch got.
            self._sampler = copy.copy(self._sampler)
            self._sampler._prev = list(order.rolled_over)
        stream = derive(order.seed, self.number)
        # Ranks must shuffle alike, and augment differently.
        rank = rank_of(order.source)
        own = derive(order.seed, self.number, rank) if rank else stream
        if order.is_ours:
            batches = batches_of(self._sampler)
        else:
            batches = with_seeds(_with_seeded_generators(self._sampler, stream), own)
        # Gluon's BatchSampler starts its sampler, which reads the epoch, only when first asked.
        first = list(itertools.islice(batches, 1))
        order.epoch = self.number
        self.tasks = tasks_of(itertools.chain(first, batches), own, order.source, pipeline)

    @property
    def is_next(self) -> bool:
        """Whether neither the loader nor its sampler has been set to another epoch since."""
        now = getattr(self._order.source, "epoch", None)
        return self.number == self._order.epoch and now in (self._sampler_epoch, self.number)

    @property
    def left_over(self) -> list[Any]:
        """What is left for the next epoch, once this one has been read to its end."""
        return self._sampler._prev if isinstance(self._sampler, BatchSampler) else []


def rank_of(sampler: Any) -> int:
    """The rank that seeds the augmentation, where the sampler's keys carry no seeds."""
    if isinstance(sampler, EpochSampler):
        return 0
    return getattr(sampler, "rank", 0) if hasattr(sampler, "num_replicas") else process_group()[0]


def tasks_of(
    batches: Iterable[Keys], stream: int, sampler: Any, pipeline: Pipeline
) -> Iterator[Task]:
    """A task for each batch, with a seed from its first key, or else from `stream`."""
    rows = None
    if mixes(pipeline.dataset) or (pipeline.max_corrupt and hasattr(pipeline.dataset, "__len__")):
        rows = _packed_rows(sampler, len(pipeline.dataset))
    for number, keys in enumerate(batches):
        if isinstance(keys, KeyArray):
            seed = keys.seeds.item(0) if len(keys.seeds) else stream
        else:
            seed = keys[0].seed if keys and isinstance(keys[0], SampleKey) else stream
        yield Task(keys, derive(seed, number), number, rows)


def _packed_rows(sampler: Any, length: int) -> bytes | None:
    """`Task.rows`: the rows that the sampler may give, on any rank and in any epoch."""
    rows = _rows_of(sampler, length)
    if rows is None or rows.dtype.kind not in "iu":
        return b""
    is_drawn = np.zeros(length, bool)
    is_drawn[rows[rows < length]] = True
    return None if is_drawn.all() else np.packbits(is_drawn).tobytes()


def _rows_of(sampler: Any, length: int) -> np.ndarray | None:
    """None for a sampler that would have to be run to tell, which may change it or never end."""
    kind = f"{type(sampler).__module__}.{type(sampler).__name__}"
    if getattr(type(sampler), "__iter__", None) is EpochSampler.__iter__:
        return np.arange(getattr(sampler, "length", length))
    if is_distributed_sampler(sampler):
        return np.arange(len(sampler.dataset))
    if is_torchs(sampler, "RandomSampler") or is_torchs(sampler, "SequentialSampler"):
        return np.arange(len(sampler.data_source))
    if is_torchs(sampler, "SubsetRandomSampler"):
        return np.asarray(sampler.indices)
    if is_torchs(sampler, "WeightedRandomSampler"):
        return np.flatnonzero(np.asarray(sampler.weights))
    if kind == "mxnet.gluon.data.sampler.RandomSampler":
        return np.arange(len(sampler))
    if kind.startswith("mxnet.gluon.data.sampler."):  # The others are not random.
        return np.asarray(list(sampler))
    if type(sampler) in (list, tuple, range) or hasattr(sampler, "__array__"):
        is_nested = len(sampler) and np.ndim(sampler[0])
        return np.concatenate(list(sampler)) if is_nested else np.asarray(sampler)
    return None


def batches_of(batch_sampler: Any) -> Iterator[Keys]:
    """A sampler's batches: as arrays if it is ours, unless a subclass may give others."""
    is_wrapped = type(batch_sampler) is BatchSampler
    sampler = batch_sampler._sampler if is_wrapped else batch_sampler
    if getattr(type(sampler), "__iter__", None) is not EpochSampler.__iter__:
        return iter(batch_sampler)
    if not is_wrapped:
        return sampler.draw_key_arrays()
    size, last = batch_sampler._batch_size, batch_sampler._last_batch
    is_plain = isinstance(size, int | np.integer) and size > 0 and last in ("keep", "discard")
    if is_plain and isinstance(sampler, ShuffleSampler):
        return _regrouped(sampler.draw_key_arrays(), int(size), last == "keep")
    return iter(batch_sampler)


def _regrouped(blocks: Iterator[KeyArray], size: int, keep_last: bool) -> Iterator[KeyArray]:
    rest = KeyArray(np.empty(0, np.int64), np.empty(0, np.int64))
    for keys in blocks:
        keys = KeyArray(np.append(rest.indices, keys.indices), np.append(rest.seeds, keys.seeds))
        whole = len(keys) - len(keys) % size
        for start in range(0, whole, size):
            yield keys[start : start + size]
        rest = keys[whole:]
    if rest and keep_last:
        yield rest


def _with_seeded_generators(batch_sampler: Any, stream: int) -> Iterator[Keys]:
    """Another library's batches, each drawn while the global generators follow `stream`."""
    with borrowed_generators(stream):
        batches = iter(batch_sampler)
    for number in itertools.count():
        with borrowed_generators(derive(stream, number)):
            batch = next(batches, None)
            if batch is None:
                return
            if isinstance(batch, int | np.integer):
                raise DataError(
                    f"{type(batch_sampler).__name__} gives single keys: pass it as sampler=, "
                    "with batch_size"
                )
            keys = list(batch)
        yield keys


def with_seeds(batches: Iterable[Keys], stream: int) -> Iterator[Keys]:
    """The batches, with seeds on those keys that are plain ints."""
    position, seeds = 0, np.empty(0, np.int64)
    for keys in batches:
        if not isinstance(keys, KeyArray):
            keys = list(keys)
            if all(kind is int or issubclass(kind, np.integer) for kind in set(map(type, keys))):
                if len(seeds) < len(keys):  # They cost far less when made for many batches.
                    seeds = KeyArray.at(np.arange(len(keys) + 4096), stream, position).seeds
                with suppress(OverflowError):  # such as a hash
                    keys = KeyArray(np.array(array.array("q", keys), np.int64), seeds[: len(keys)])
        count = len(keys)
        position, seeds = position + count, seeds[count:]
        yield keys
