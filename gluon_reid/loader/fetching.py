"""Makes one batch. The same code runs in the caller, in a thread and in a worker process."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.backend import backend_named, map_arrays, use_backend
from gluon_reid.backend.arrays import adopt
from gluon_reid.batchify.base import Batchify
from gluon_reid.core.declarations import suits_threads
from gluon_reid.core.dtypes import refuse_datasets
from gluon_reid.core.errors import is_exhaustion
from gluon_reid.core.seeding import KeyArray, SampleKey, rekey, seeding_plain_keys, tied
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.datasets.keyed import ties_batches
from gluon_reid.loader.faults import Failure, name_sample, name_samples
from gluon_reid.loader.order import Keys
from gluon_reid.loader.samplers import IdentitySampler

# What is in hand, when it is not one sample's index.
WHOLE_BATCH = -1
NOTHING = -2


class Task(NamedTuple):
    keys: Keys
    seed: int
    numpy_mode: tuple[bool, bool]

    def __reduce__(self) -> tuple[Any, ...]:
        # Two lists of ints pickle several times faster than a list of keys does.
        if isinstance(self.keys, KeyArray) or set(map(type, self.keys)) != {SampleKey}:
            return Task, tuple(self)
        return _unpack_task, (list(map(int, self.keys)), [key.seed for key in self.keys], *self[1:])


def _unpack_task(indices: list[int], seeds: list[int], *rest: Any) -> Task:
    return Task(list(map(SampleKey, indices, seeds)), *rest)


class Result(NamedTuple):
    """A batch or a failure, and the corrupt samples that were met on the way."""

    batch: Any
    failure: Failure | None
    corrupt: dict[Any, Failure]


class Pipeline(NamedTuple):
    """All that a worker needs."""

    dataset: Any
    batchify_fn: Callable[[Any], Any]
    max_corrupt: int
    groups: IdentitySampler | None
    arrays: str
    converts: bool  # whether the batchify function is the user's, and may give other arrays


class Fetcher:
    """Runs tasks, one at a time. `in_hand` holds the index being loaded, for others to read."""

    def __init__(self, pipeline: Pipeline, in_hand: ctypes.c_int64 | None = None) -> None:
        self._dataset, self._batchify, self._max_corrupt, self._groups = pipeline[:4]
        self._backend, self._converts = backend_named(pipeline.arrays), pipeline.converts
        self._fused = fused_fetch(self._dataset, self._batchify)
        self._ties = ties_batches(self._dataset)
        self.suits_threads = suits_threads(self._dataset, self._batchify)
        self.in_hand = ctypes.c_int64() if in_hand is None else in_hand
        self.in_hand.value = NOTHING

    def __call__(self, task: Task) -> Result:
        with use_backend(self._backend), seeding_plain_keys(task.seed):
            return self._make(task._replace(keys=tied(task.keys)) if self._ties else task)

    def _make(self, task: Task) -> Result:
        self.in_hand.value = WHOLE_BATCH
        fused_error = None
        if self._fused is not None:
            try:
                return Result(self._fused(task.keys), None, {})
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # a user's step may even call sys.exit
                fused_error = error  # Go on sample by sample, to find the culprit.
        corrupt: dict[Any, Failure] = {}
        try:
            keys, samples = self._load_all(task.keys, corrupt)
            batch = self._combine(keys, samples, bool(corrupt))
            if fused_error is not None and not corrupt:
                raise _Failed(self._blame_batch(fused_error, keys))
        except _Failed as failed:
            return Result(None, failed.args[0], corrupt)
        finally:
            self.in_hand.value = WHOLE_BATCH
        return Result(batch, None, corrupt)

    def load(self, key: Any) -> Any:
        """One sample."""
        self.in_hand.value = key if isinstance(key, int) and key >= 0 else WHOLE_BATCH
        try:
            return self._dataset[key]
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise _Failed(Failure(error, name_sample(self._dataset, key))) from None

    def _load_all(self, keys: Keys, corrupt: dict[Any, Failure]) -> tuple[Keys, list[Any]]:
        """The samples, with stand-ins for the corrupt ones, and the keys that gave them."""
        keys, samples = list(keys), []
        for place in range(len(keys)):
            for key in self._candidates(keys, place):
                if corrupt and key in corrupt:
                    continue
                try:
                    samples.append(self.load(key))
                except _Failed as failed:
                    failure = failed.args[0]
                    is_exit = not issubclass(failure.kind, Exception)
                    if not self._max_corrupt or is_exit or is_exhaustion(failure.cause):
                        raise
                    corrupt[int(key) if isinstance(key, int) else key] = failure
                    if len(corrupt) > self._max_corrupt:
                        raise
                else:
                    keys[place] = key
                    break
            else:
                raise _Failed(corrupt[keys[place]])
        return keys, samples

    def _candidates(self, keys: list[Any], place: int) -> Iterator[Any]:
        """The key at `place`, then its stand-ins, the best first. They depend only on the batch."""
        key = keys[place]
        yield key
        if not isinstance(key, int):
            yield from keys
            return
        rng = np.random.default_rng(getattr(key, "seed", abs(key)))
        if self._groups is None:
            # One of the same batch has a like shape, if the batch comes from a bucket.
            yield from (rekey(key, index) for index in rng.permutation(keys))
            yield from (rekey(key, index) for index in rng.permutation(len(self._dataset)))
            return
        first = place - place % self._groups.instances
        same = rng.permutation(self._groups.images_of(keys[first]))
        yield from (rekey(key, index) for index in sorted(same, key=keys.__contains__))
        if place != first:
            return
        # The identity has no sound image, so its whole group goes to one that the batch lacks.
        present = {index for other in keys for index in self._groups.images_of(other)}
        for index in rng.permutation(len(self._dataset)):
            if index not in present:
                images = np.resize(self._groups.images_of(index), self._groups.instances)
                group = slice(first, first + len(images))
                keys[group] = map(rekey, keys[group], images)
                yield rekey(key, index)

    def _combine(self, keys: Keys, samples: list[Any], has_stand_ins: bool) -> Any:
        self.in_hand.value = WHOLE_BATCH
        try:
            if self._fused is not None and has_stand_ins:
                return self._fused(keys)  # so that sound samples come out as they always do
            if not isinstance(self._batchify, Batchify):  # ours look for themselves
                refuse_datasets(samples, "a sample")
            batch = self._batchify(samples)
            return map_arrays(partial(adopt, self._backend), batch) if self._converts else batch
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise _Failed(self._blame_batch(error, keys)) from None

    def _blame_batch(self, error: BaseException, keys: Keys) -> Failure:
        return Failure(error, f"the batch of {name_samples(self._dataset, keys)}")


class _Failed(Exception):
    """Carries a Failure up to `Fetcher.__call__`."""
