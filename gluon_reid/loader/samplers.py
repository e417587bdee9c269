"""Samplers: pure functions of (seed, epoch, rank) whose keys carry each sample's seed."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.core.columns import frozen, offsets_of
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public
from gluon_reid.core.seeding import KeyArray, SampleKey, derive
from gluon_reid.loader.torch_parts import caller_shards, is_dataset, process_group

_Item = TypeVar("_Item")


class EpochSampler(ABC, Generic[_Item]):
    """Base of the samplers. Each pass is the next epoch, unless `set_epoch` says which.

    Every rank makes the same plan of the epoch and takes its share of it.
    """

    def __init__(self, seed: int, rank: int | None, world_size: int | None) -> None:
        require_int("seed", seed, 0)
        if rank is not None:
            require_int("rank", rank, 0)
        if world_size is not None:
            require_int("world_size", world_size)
        self.seed = int(seed)
        self.epoch = 0
        self._given_ranks = rank, world_size
        self._ranks()

    def _ranks(self) -> tuple[int, int]:
        """The rank and the world size. Lightning starts its process group after we are built."""
        rank, world_size = self._given_ranks
        group = process_group() if rank is None or world_size is None else (0, 1)
        if group[1] > 1 and caller_shards():
            group = 0, 1
        if world_size is None:
            world_size = group[1]
        if rank is None:
            rank = group[0] if world_size == group[1] else 0
        if rank >= world_size:
            raise DataError(f"rank must be from 0 to {world_size - 1} (world_size - 1), not {rank}")
        return int(rank), int(world_size)

    @property
    def rank(self) -> int:
        """The given one, else that of PyTorch's process group, else 0."""
        return self._ranks()[0]

    @property
    def world_size(self) -> int:
        """The given one, else that of PyTorch's process group, else 1."""
        return self._ranks()[1]

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch `epoch`, counted from 0."""
        require_int("epoch", epoch, 0)
        self.epoch = int(epoch)

    def __iter__(self) -> Iterator[_Item]:
        return _EpochIterator(self)

    def draw_key_arrays(self) -> Iterator[KeyArray]:
        """The next epoch's keys as arrays, which the loader reads faster: batches, or long runs."""
        epoch = self.epoch
        self.epoch += 1
        plan = np.random.default_rng(derive(self.seed, epoch))
        return self._draw(plan, derive(self.seed, epoch, self.rank))

    def settings(self) -> dict[str, Any]:
        """All that decides the order but the epoch and the rank: what a resumed run must match."""
        return {"seed": self.seed, "world_size": self.world_size}

    def __repr__(self) -> str:
        settings = {**self.settings(), "rank": self.rank}
        return f"<{type(self).__name__} {' '.join(f'{k}={v}' for k, v in settings.items())}>"

    @abstractmethod
    def __len__(self) -> int: ...

    def _unpack_key_arrays(self, arrays: Iterator[KeyArray]) -> Iterator[Any]:
        yield from map(list, arrays)

    @abstractmethod
    def _draw(self, plan: np.random.Generator, stream: int) -> Iterator[KeyArray]:
        """This rank's share of an epoch. `plan` is the same on all ranks; `stream` seeds keys."""

    def _share(self, order: np.ndarray) -> np.ndarray:
        """This rank's part of `order`, whose start is repeated to make the parts equal."""
        return np.resize(order, len(order) + -len(order) % self.world_size)[
            self.rank :: self.world_size
        ]


class _EpochIterator(Iterator[_Item]):
    """One pass over a sampler, with the two methods by which torchdata saves and resumes it."""

    def __init__(self, sampler: EpochSampler[_Item]) -> None:
        self._sampler = sampler
        self._items: Iterator[_Item] | None = None
        self._epoch = self._taken = 0

    def __next__(self) -> _Item:
        # An epoch is spent only once it is read: PyTorch's loader makes iterators that it drops.
        if self._items is None:
            self._epoch = self._sampler.epoch
            self._items = self._sampler._unpack_key_arrays(self._sampler.draw_key_arrays())
        item = next(self._items)
        self._taken += 1
        return item

    def state_dict(self) -> dict[str, int]:
        epoch = self._sampler.epoch if self._items is None else self._epoch
        return {"epoch": epoch, "taken": self._taken}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self._sampler.set_epoch(state["epoch"])
        self._items, self._taken = None, 0
        for _ in islice(self, state["taken"]):
            pass


@public()
class ShuffleSampler(EpochSampler[SampleKey]):
    """Every index below `length` once an epoch. Give it as `sampler=`, with a `batch_size`.

    Args:
        length: The dataset's length.
        seed: Fixes the order and the augmentation. All ranks need the same.
        rank: This process's number. None is that of PyTorch's process group, or 0 without one.
        world_size: The number of processes, found in the same way.
        shuffle: If true, ranks get equally many samples, so fewer than `world_size` may come
            twice. If false, the order is kept and each sample comes exactly once.

    >>> len(gr.ShuffleSampler(10, rank=0, world_size=2))
    5
    """

    def __init__(
        self,
        length: int,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        shuffle: bool = True,
    ) -> None:
        super().__init__(seed, rank, world_size)
        require_int("length", length, 0)
        self.length = int(length)
        self.shuffle = bool(shuffle)

    def __len__(self) -> int:
        rank, world_size = self._ranks()
        return len(range(0 if self.shuffle else rank, self.length, world_size))

    def settings(self) -> dict[str, Any]:
        return {"samples": self.length, "shuffle": self.shuffle, **super().settings()}

    def _unpack_key_arrays(self, arrays: Iterator[KeyArray]) -> Iterator[SampleKey]:
        yield from chain.from_iterable(arrays)

    def _draw(self, plan: np.random.Generator, stream: int) -> Iterator[KeyArray]:
        if self.shuffle:
            order = self._share(plan.permutation(self.length))
        else:
            order = np.arange(self.rank, self.length, self.world_size)
        step = 4096  # Seeds are made as they are needed.
        for start in range(0, len(order), step):
            yield KeyArray.at(order[start : start + step], stream, start)


@public()
class IdentitySampler(EpochSampler[list[SampleKey]]):
    """Batches of `identities` distinct identities, with `instances` adjacent images of each.

    An epoch has as many whole batches as the images would fill (at least one for each rank).
    Identities are drawn in proportion to their images, but at most once a batch. An identity's
    images are dealt like cards: none comes again until all have come.

    Args:
        pids: Each image's identity, as a number or a name.
        identities: Identities in a batch (P).
        instances: Images of each (K).
        seed: Fixes the order and the augmentation. All ranks need the same.
        rank: This process's number. None is that of PyTorch's process group, or 0 without one.
        world_size: The number of processes, found in the same way.

    >>> sampler = gr.IdentitySampler([7, 7, 8, 8, 9, 9, 5, 5], identities=2, instances=2)
    >>> [len(batch) for batch in sampler]
    [4, 4]
    """

    def __init__(
        self,
        pids: ArrayLike,
        identities: int,
        instances: int,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(seed, rank, world_size)
        require_int("identities", identities)
        require_int("instances", instances)
        self.identities = int(identities)
        self.instances = int(instances)
        self.batch_size = self.identities * self.instances
        self._owners = frozen(_number_identities(pids))
        self._counts = frozen(np.bincount(self._owners))
        if len(self._counts) < identities:
            raise DataError(
                f"a batch needs {identities} distinct identities, but pids holds only "
                f"{len(self._counts)}; lower `identities`"
            )

    def __len__(self) -> int:
        return max(1, len(self._owners) // (self.batch_size * self.world_size))

    def settings(self) -> dict[str, Any]:
        return {
            "samples": len(self._owners),
            "pids": _checksum(self._owners),
            "identities": self.identities,
            "instances": self.instances,
            **super().settings(),
        }

    def images_of(self, index: int) -> np.ndarray:
        """The indices of all images of the identity that image `index` shows."""
        return np.flatnonzero(self._owners == self._owners[index])

    def _draw(self, plan: np.random.Generator, stream: int) -> Iterator[KeyArray]:
        batches = len(self) * self.world_size
        order = plan.permutation(len(self._counts))
        quotas = _apportion(self._counts[order], batches * self.identities, batches, plan)
        owners = np.repeat(order, quotas)
        turns = np.arange(len(owners)) - np.repeat(offsets_of(quotas)[:-1], quotas)

        shuffled = plan.permutation(len(self._owners))
        decks = shuffled[np.argsort(self._owners[shuffled], kind="stable")]
        cards = turns[:, None] * self.instances + np.arange(self.instances)
        groups = decks[offsets_of(self._counts)[owners, None] + cards % self._counts[owners, None]]

        places = _spread_over_rows(owners, batches, plan)[self.rank :: self.world_size]
        for number, row in enumerate(groups[places].reshape(len(self), -1)):
            yield KeyArray.at(row, stream, number * len(row))


@public()
class BucketSampler(EpochSampler[list[SampleKey]]):
    """Batches of samples of like shape, which need less padding. Every sample comes once an epoch.

    One batch may be short. Where `world_size` does not divide the samples, fewer than `world_size`
    of them come twice.

    Args:
        sizes: A length or an aspect ratio for each sample, or its (height, width), which groups
            by aspect ratio.
        batch_size: Samples in a batch.
        seed: Fixes the order and the augmentation. All ranks need the same.
        rank: This process's number. None is that of PyTorch's process group, or 0 without one.
        world_size: The number of processes, found in the same way.
        pool: The shuffled samples are sorted in pools of this many batches, and the batches are
            then shuffled. A larger pool pads less and mixes less.

    >>> sorted(sorted(map(int, batch)) for batch in gr.BucketSampler([3, 90, 4, 95], batch_size=2))
    [[0, 2], [1, 3]]
    """

    def __init__(
        self,
        sizes: ArrayLike,
        batch_size: int,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        pool: int = 32,
    ) -> None:
        super().__init__(seed, rank, world_size)
        require_int("batch_size", batch_size)
        require_int("pool", pool)
        self.batch_size = int(batch_size)
        self.pool = int(pool)
        self._measures = frozen(_measure(sizes))

    def __len__(self) -> int:
        return -(-len(self._measures) // (self.batch_size * self.world_size))

    def settings(self) -> dict[str, Any]:
        return {
            "samples": len(self._measures),
            "sizes": _checksum(self._measures),
            "batch_size": self.batch_size,
            "pool": self.pool,
            **super().settings(),
        }

    def _draw(self, plan: np.random.Generator, stream: int) -> Iterator[KeyArray]:
        order = self._share(plan.permutation(len(self._measures)))
        pools = np.arange(len(order)) // (self.pool * self.batch_size)
        order = order[np.lexsort((self._measures[order], pools))]
        # Ranks shuffle alike, so in each step they work on batches of like cost.
        for start in (plan.permutation(len(self)) * self.batch_size).tolist():
            yield KeyArray.at(order[start : start + self.batch_size], stream, start)


def _checksum(values: np.ndarray) -> str:
    return f"crc32:{zlib.crc32(values.tobytes()):08x}"


def _number_identities(pids: ArrayLike) -> np.ndarray:
    """Each image's identity as a number from 0."""
    values = np.asarray(pids) if isinstance(pids, np.ndarray | list | tuple) else _column(pids)
    if values.ndim != 1 or values.dtype.kind not in "iubfUS":
        raise DataError(
            f"pids must hold one number or name for each image, but is {values.dtype} of shape "
            f"{values.shape}; pass dataset.pids"
        )
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise DataError(f"pids: image {np.isnan(values).argmax()} has NaN; give it an identity")
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def _column(values: Any) -> np.ndarray:
    """An NDArray, a range or a table's column as an array. A dataset is refused unread."""
    if hasattr(values, "asnumpy"):
        return values.asnumpy()
    if is_dataset(values):
        raise DataError("pids must hold each image's identity, but is a dataset; pass dataset.pids")
    array = np.asarray(values)
    is_text = array.dtype == object and all(isinstance(value, str) for value in array.flat)
    return array.astype(str) if is_text else array


def _measure(sizes: ArrayLike) -> np.ndarray:
    """The one number for each sample that buckets are sorted by."""
    expected = "sizes must hold a number, or a (height, width), for each sample"
    if is_dataset(sizes):
        raise DataError(f"{expected}, but is a dataset; pass dataset.sizes")
    try:
        values = np.asarray(sizes).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise DataError(f"{expected} ({error}); for texts, pass their lengths") from None
    if values.ndim == 2 and values.shape[1] == 2:
        unknown = np.flatnonzero(~(values > 0).all(axis=1))
        if len(unknown):
            raise DataError(
                f"sizes: sample {unknown[0]} has height and width {values[unknown[0]].tolist()}; "
                "read the sizes that the annotations lack with gluon_reid.images.image_size"
            )
        values = values[:, 1] / values[:, 0]
    if values.ndim != 1:
        raise DataError(f"{expected}, but has shape {values.shape}")
    if np.isnan(values).any():
        raise DataError(f"{expected}, but sample {np.isnan(values).argmax()} has NaN")
    return values


def _apportion(weights: np.ndarray, total: int, cap: int, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers up to `cap` that sum to `total`, on average in proportion to `weights`."""
    full = np.zeros(len(weights), bool)
    while not full.all():
        open_weights = np.where(full, 0, weights)
        left, whole = total - cap * full.sum(), open_weights.sum()
        over = open_weights * left > cap * whole
        if not over.any():
            # One random offset rounds every share up or down, and keeps the sum.
            edges = (offsets_of(open_weights) * left + rng.integers(whole)) // whole
            return np.where(full, cap, np.diff(edges))
        full |= over
    return np.full(len(weights), cap)


def _spread_over_rows(owners: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Positions in `owners` (runs of at most `rows`), in rows that hold no owner twice.

    Each stretch of `rows` positions fills one column in random order. Only the run that crosses
    into the next column could meet itself, so there it takes rows that it has not yet had.
    """
    places = np.empty((rows, len(owners) // rows), np.int64)
    for column, stretch in enumerate(np.arange(len(owners)).reshape(-1, rows)):
        order = rng.permutation(rows)
        if column:
            crossing = owners[stretch[0]]
            order = order[np.argsort(owners[places[order, column - 1]] == crossing, kind="stable")]
            rng.shuffle(order[np.count_nonzero(owners[stretch] == crossing) :])
        places[order, column] = stretch
    return rng.permuted(places, axis=1)
