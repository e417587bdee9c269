"""Seeds that travel with a sample's key, so that no worker needs random state of its own."""

import operator
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, overload

import numpy as np

# SplitMix64 (Steele, Lea and Flood, 2014): a counter in, a well-mixed number out.
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MIX_FIRST = 0xBF58476D1CE4E5B9
MIX_SECOND = 0x94D049BB133111EB
_MASK = (1 << 64) - 1
# The part of a seed that the keys of a tied batch share.
BATCH_BITS = 0xFFFF

# Set by our loader for each batch: the seeds for keys that have lost their own.
spare_seeds: ContextVar[Iterator[int] | None] = ContextVar("spare_seeds", default=None)


class SampleKey(int):
    """An index that carries the seed for this one draw of the sample."""

    seed: int

    def __new__(cls, index: int, seed: int) -> "SampleKey":
        key = int.__new__(cls, index)
        key.seed = seed
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleKey, (int(self), self.seed)


class KeyArray(Sequence[SampleKey]):
    """Keys as two int64 arrays. A fused fetch reads those, so no object is made for each key."""

    def __init__(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.indices = indices
        self.seeds = seeds

    @classmethod
    def at(cls, indices: np.ndarray, stream: int, start: int = 0) -> "KeyArray":
        """Keys for `indices`, which stand at positions from `start` in an epoch's `stream`."""
        return cls(indices.astype(np.int64, copy=False), _seeds(stream, start, len(indices)))

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, place: int) -> SampleKey: ...
    @overload
    def __getitem__(self, place: slice) -> "KeyArray": ...
    def __getitem__(self, place: int | slice) -> "SampleKey | KeyArray":
        if isinstance(place, slice):
            return KeyArray(self.indices[place], self.seeds[place])
        return SampleKey(self.indices.item(place), self.seeds.item(place))

    def __iter__(self) -> Iterator[SampleKey]:
        return map(SampleKey, self.indices.tolist(), self.seeds.tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_keys, (self.indices.tobytes(), self.seeds.tobytes())  # quicker than arrays


def _unpack_keys(*columns: bytes) -> KeyArray:
    return KeyArray(*(np.frombuffer(column, np.int64).copy() for column in columns))


def _mix(state: Any, counter: Any) -> Any:
    """63 well-mixed bits, from Python ints or from uint64 arrays."""
    bits = (state + (counter + 1) * GOLDEN_GAMMA) & _MASK
    bits = ((bits ^ (bits >> 30)) * MIX_FIRST) & _MASK
    bits = ((bits ^ (bits >> 27)) * MIX_SECOND) & _MASK
    return (bits ^ (bits >> 31)) >> 1


def derive(*numbers: int) -> int:
    """A seed from 0 to 2**63 - 1 that depends on every number, and on their order."""
    state = 0
    for number in numbers:
        state = _mix(state, operator.index(number))
    return state


def child_seed(seed: int, position: int) -> int:
    """The seed at `position` in the stream that `seed` starts."""
    return _mix(seed, position)


def seed_array(seed: int) -> np.ndarray:
    """One seed as kernels take it: its last 64 bits, in an int64 array."""
    return np.array([(int(seed) + (1 << 63) & _MASK) - (1 << 63)], np.int64)


def seeded_keys(indices: Iterable[int], stream: int, start: int = 0) -> list[SampleKey]:
    """Keys for `indices`, which stand at positions from `start` in an epoch's `stream`."""
    plain = indices.tolist() if isinstance(indices, np.ndarray) else list(indices)
    return list(map(SampleKey, plain, _seeds(stream, start, len(plain)).tolist()))


def _seeds(stream: int, start: int, count: int) -> np.ndarray:
    return _mix(np.uint64(stream), np.arange(start, start + count, dtype=np.uint64)).view(np.int64)


def key_array(keys: Sequence[int], length: int) -> KeyArray | None:
    """`keys` as arrays, or None unless all are ints from 0 to below `length`."""
    indices = keys.indices if isinstance(keys, KeyArray) else np.array(keys)
    if indices.dtype.kind != "i" or indices.ndim != 1 or not len(indices):
        return None
    indices = indices.astype(np.int64, copy=False)
    if indices.view(np.uint64).max() >= length:  # a negative one is huge here
        return None
    if isinstance(keys, KeyArray):
        return keys
    return KeyArray(indices, np.array([seed_of(key) for key in keys], np.int64))


def fresh_seed() -> int:
    """A seed from the operating system, which differs between forked workers too."""
    return secrets.randbits(63)


def seed_of(key: object) -> int:
    """The seed that `key` carries. A plain int draws a new one: outside a loader, at random."""
    if isinstance(key, SampleKey):
        return key.seed
    spare = spare_seeds.get()
    return fresh_seed() if spare is None else next(spare)


def rekey(key: object, index: int) -> int:
    """A key for another index, with the seed of `key` if it has one."""
    return SampleKey(index, key.seed) if isinstance(key, SampleKey) else int(index)


def tied(keys: Sequence[Any]) -> Sequence[Any]:
    """The keys with the first one's `BATCH_BITS` in every seed, so that all draw one size."""
    if not len(keys) or not all(isinstance(key, int | np.integer) for key in keys):
        return keys
    seeds = [seed_of(key) for key in keys]
    shared = seeds[0] & BATCH_BITS
    return [
        SampleKey(key, seed & ~BATCH_BITS | shared) for key, seed in zip(keys, seeds, strict=True)
    ]
