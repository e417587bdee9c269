"""Makes one batch. The same code runs in the caller, in a thread and in a worker process."""

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.backend import backend_named, map_arrays
from gluon_reid.backend.arrays import Allocator, adopt, chosen_allocator, chosen_backend
from gluon_reid.batchify.base import Batchify, BatchifyFn, OversizedDataError, check_room
from gluon_reid.core.declarations import suits_threads
from gluon_reid.core.dtypes import refuse_datasets
from gluon_reid.core.errors import is_exhaustion
from gluon_reid.core.seeding import SampleKey, derive, rekey, spare_seeds, tied
from gluon_reid.datasets.base import Dataset, mixes, mixing_among, ties_batches
from gluon_reid.datasets.batches import fused_fetch
from gluon_reid.datasets.loading import before_load
from gluon_reid.images.bulk import batch_files
from gluon_reid.loader.faults import Failure, name_batch, name_sample
from gluon_reid.loader.read_ahead import BatchFiles, ReadAhead
from gluon_reid.loader.samplers import IdentitySampler
from gluon_reid.transforms.generators import kept_generators, reseed, sample_seeds

Keys = Sequence[Any]

# What `Status.loading` holds when it is not one sample's index.
WHOLE_BATCH = -1
NOTHING = -2


class Status(ctypes.Structure):
    """What a worker is doing. A worker process keeps it in memory that its parent can read."""

    _fields_ = (
        ("loading", ctypes.c_int64),
        ("compiling", ctypes.c_int64),
        ("slowest_batch", ctypes.c_double),  # in seconds
    )


class Task(NamedTuple):
    """One batch to make."""

    keys: Keys
    seed: int
    number: int = 0  # in its epoch
    # The rows that the sampler draws from, as packed bits. None is all, and empty is unknown.
    rows: bytes | None = None
    numpy_mode: tuple[bool, bool] = (False, False)


class Result(NamedTuple):
    """A batch or a failure, and the corrupt samples that were met on the way."""

    batch: Any
    failure: Failure | None
    corrupt: dict[Any, Failure]


class Pipeline(NamedTuple):
    """All that a worker needs."""

    dataset: Any
    batchify_fn: BatchifyFn
    arrays: str
    converts: bool = False  # whether a user's batchify function must give those arrays too
    max_corrupt: int = 0
    groups: IdentitySampler | None = None
    pin_device_id: int | None = None  # the GPU for which threads write into pinned memory
    # Set by PyTorch's loader, and called with each worker process's number. As there, workers
    # then take turns, any `__getitems__` is used, and the caller's generators are left to run on.
    worker_init: Callable[[int], None] | None = None


class Fetcher:
    """Runs tasks, one at a time, and keeps `status` up to date for others to read."""

    def __init__(
        self,
        pipeline: Pipeline,
        status: Status | None = None,
        allocator: Allocator | None = None,
        reader: ReadAhead | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._batchify = pipeline.batchify_fn
        self._backend = backend_named(pipeline.arrays)
        if allocator is None and pipeline.pin_device_id is not None:
            allocator = partial(self._backend.new_pinned, device_id=pipeline.pin_device_id)
        self._allocator = allocator
        self.reader = reader or ReadAhead(pipeline.dataset)
        self._use(pipeline.dataset)
        self._rows: bytes | None = None  # as in `Task`
        self._ties, self._mixes = ties_batches(self._dataset), mixes(self._dataset)
        self._generators: list[Any] | None = None
        self._keys: Keys = ()
        self._indices_by_seed: dict[int, int] = {}
        self._batch_seed = self._samples_begun = 0
        self.suits_threads = suits_threads(self._dataset, self._batchify)
        self.status = Status() if status is None else status
        self.status.loading = NOTHING
        self.is_stopping = False  # Another thread sets it, to end the batch after this sample.

    def _use(self, dataset: Any) -> None:
        self._dataset = dataset
        if getattr(type(dataset), "__getitems__", None) is Dataset.__getitems__:
            has_batches = dataset._is_batched
        else:
            has_batches = self._pipeline.worker_init and getattr(dataset, "__getitems__", None)
        fetch_items = partial(_fetch_items, self._pipeline, dataset) if has_batches else None
        self._fetch_whole = fused_fetch(dataset, self._batchify) or fetch_items

    def __call__(self, task: Task, files: BatchFiles | None = None) -> Result:
        """Make a batch. `files` is what `reader.begin` gave when the task arrived."""
        return copy_context().run(self._fetch, task, files)

    def _fetch(self, task: Task, files: BatchFiles | None) -> Result:
        if self._mixes:
            self._limit_mixing(task)
        if self._generators is None or task.number == 0:
            self._generators = kept_generators((self._pipeline.dataset, self._batchify))
        chosen_backend.set(self._backend)
        chosen_allocator.set(self._allocator)
        before_load.set(self._begin_load)
        batch_files.set(files or self.reader.begin(task.keys) or BatchFiles(self.reader))
        # A user's wrapper may drop a key's own seed.
        spare_seeds.set(derive(number, task.seed) for number in itertools.count())
        self._seed(task.seed)
        self._keys = tied(task.keys) if self._ties else task.keys
        self._rows, self._batch_seed, self._samples_begun = task.rows, task.seed, 0
        self._indices_by_seed = {}
        corrupt: dict[Any, Failure] = {}
        try:
            return Result(self._make(corrupt), None, corrupt)
        except KeyboardInterrupt:
            raise
        except _SampleFailed as failed:
            return Result(None, failed.args[0], corrupt)
        except BaseException as error:  # A user's step may even call sys.exit.
            return Result(None, Failure(error, name_batch(self._dataset, self._keys)), corrupt)

    def _limit_mixing(self, task: Task) -> None:
        """Have mosaic and mixup draw only from rows that are trained on: at least this batch's."""
        whole = self._pipeline.dataset
        if task.rows == b"":
            self._use(mixing_among(whole, np.unique(list(map(int, task.keys)))))
        elif task.rows != self._rows:
            self._use(whole if task.rows is None else mixing_among(whole, _unpacked(task.rows)))

    def _begin_load(self, key: SampleKey) -> None:
        """Runs before a user's `load` in a batch fetch. A view has changed the key's index."""
        if not self._indices_by_seed and not getattr(self._dataset, "is_transformed", True):
            seeded = (each for each in self._keys if isinstance(each, SampleKey))
            self._indices_by_seed = {each.seed: int(each) for each in seeded}
        self.status.loading = self._indices_by_seed.get(key.seed, self.status.loading)
        self._begin_sample(key)

    def _begin_sample(self, key: Any) -> None:
        if self.is_stopping:
            raise SystemExit("the loader was closed")
        self._samples_begun += 1
        has_seed = isinstance(key, SampleKey)
        self._seed(key.seed if has_seed else derive(self._batch_seed, self._samples_begun))

    def _seed(self, seed: int) -> None:
        """Seed the generators that the user's code keeps, and our chains that it calls."""
        sample_seeds.set(itertools.count(seed))
        if self._generators:
            reseed(self._generators, seed)

    def _make(self, corrupt: dict[Any, Failure]) -> Any:
        self.status.loading = WHOLE_BATCH
        if self._fetch_whole is None:
            return _batch_of(self._pipeline, self._load_each(corrupt))
        try:
            return self._fetch_whole(self._keys)
        except (KeyboardInterrupt, OversizedDataError):
            raise
        except BaseException as error:
            batch_error = error
        self._load_each(corrupt)  # which finds the sample at fault, or replaces it
        if not corrupt:
            raise batch_error
        return self._fetch_whole(self._keys)  # so that sound samples come out as they always do

    def load(self, key: Any) -> Any:
        """Load one sample."""
        self.status.loading = key if isinstance(key, int) and key >= 0 else WHOLE_BATCH
        try:
            self._begin_sample(key)
            return self._dataset[key]
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise _SampleFailed(Failure(error, name_sample(self._dataset, key))) from None

    def _load_each(self, corrupt: dict[Any, Failure]) -> list[Any]:
        """The batch's samples. The key of a corrupt one is replaced by that of its stand-in."""
        keys = self._keys = list(self._keys)
        samples, limit = [], self._pipeline.max_corrupt
        for place in range(len(keys)):
            for key in self._candidates(keys, place):
                if corrupt and key in corrupt:
                    continue
                try:
                    samples.append(self.load(key))
                except _SampleFailed as failed:
                    failure = failed.args[0]
                    is_exit = not issubclass(failure.kind, Exception)
                    if not limit or is_exit or is_exhaustion(failure.cause):
                        raise
                    corrupt[int(key) if isinstance(key, int) else key] = failure
                    if len(corrupt) > limit:
                        raise
                else:
                    keys[place] = key
                    break
            else:
                raise _SampleFailed(corrupt[keys[place]])
            if place == 0 and isinstance(self._batchify, Batchify):
                check_room(samples[0], len(keys))
        self.status.loading = WHOLE_BATCH
        return samples

    def _candidates(self, keys: list[Any], place: int) -> Iterator[Any]:
        """The key at `place`, then its stand-ins, the best first. They depend only on the batch."""
        key = keys[place]
        yield key
        if not isinstance(key, int):
            yield from keys
            return
        rng = np.random.default_rng(getattr(key, "seed", abs(key)))
        groups = self._pipeline.groups
        if groups is None:
            # One of the same batch has a like shape, if the batch comes from a bucket.
            yield from (rekey(key, index) for index in rng.permutation(keys))
            rows = _unpacked(self._rows) if self._rows else np.arange(len(self._dataset))
            yield from (rekey(key, index) for index in rng.permutation(rows))
            return
        first = place - place % groups.instances
        same = rng.permutation(groups.images_of(keys[first]))
        yield from (rekey(key, index) for index in sorted(same, key=keys.__contains__))
        if place != first:
            return
        # The identity has no sound image, so its whole group goes to one that the batch lacks.
        present = {index for other in keys for index in groups.images_of(other)}
        for index in rng.permutation(len(self._dataset)):
            if index not in present:
                images = np.resize(groups.images_of(index), groups.instances)
                group = slice(first, first + len(images))
                keys[group] = map(rekey, keys[group], images)
                yield rekey(key, index)


def _fetch_items(pipeline: Pipeline, dataset: Any, keys: Keys) -> Any:
    takes_arrays = getattr(dataset, "takes_key_arrays", False)
    return _batch_of(pipeline, dataset.__getitems__(keys if takes_arrays else list(keys)))


def _batch_of(pipeline: Pipeline, samples: Sequence[Any]) -> Any:
    if not isinstance(pipeline.batchify_fn, Batchify) and pipeline.worker_init is None:
        refuse_datasets(samples, "a sample")  # Our batchify functions look for themselves.
    batch = pipeline.batchify_fn(samples)
    if pipeline.converts:
        return map_arrays(partial(adopt, backend_named(pipeline.arrays)), batch)
    return batch


def _unpacked(rows: bytes) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(np.frombuffer(rows, np.uint8)))


class _SampleFailed(Exception):
    """Carries a Failure up to `Fetcher._fetch`."""
