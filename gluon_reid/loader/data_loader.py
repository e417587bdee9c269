"""The DataLoader subclass: its arguments, its epochs and its saved state."""

import math
import multiprocessing.util
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

from gluon_reid import backend
from gluon_reid.backend import gluon_bases
from gluon_reid.backend.contexts import is_one_context
from gluon_reid.backend.registry import open_backends
from gluon_reid.batchify import Auto
from gluon_reid.batchify.base import Batchify, WithArrays
from gluon_reid.core.declarations import suits_threads
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.seeding import fresh_seed
from gluon_reid.loader import state as states
from gluon_reid.loader.fetching import Pipeline
from gluon_reid.loader.order import Order
from gluon_reid.loader.passes import BatchSource, Pass
from gluon_reid.loader.samplers import EpochSampler, IdentitySampler, ShuffleSampler
from gluon_reid.loader.torch_parts import as_view, refuse_stream
from gluon_reid.loader.workers import NoWorkers, ThreadWorkers, Workers


class DataLoader(gluon_bases.DataLoader):
    """Gluon's loader, made reproducible, resumable and safe against faults in its workers.

    It takes all of Gluon's arguments. Two have new defaults: `batchify_fn` is the dataset's own,
    else `Auto()`, and `thread_pool=None` picks threads where every part of the pipeline declares
    `suits_threads`, as this package's do, and processes otherwise. The new arguments are:

    arrays: "mxnet", "numpy" or "torch". None is MXNet where it is installed, else NumPy.
    seed: fixes the shuffling and the augmentation. None draws a fresh one. A gluon_reid sampler's
        own seed wins.
    contexts: a context or a PyTorch device, or a list of them, to prefetch onto. With a list,
        each batch comes as `split_and_load` gives it, with identities kept whole.
    max_corrupt: how many distinct samples may fail to load. Each is reported once, listed in
        `corrupt`, and replaced by another (of the same identity, under `IdentitySampler`).
    restart_workers: replace a worker process that dies, and redo its batches.
    start_method: "fork", "spawn" or "forkserver". None follows `multiprocessing`.

    >>> train = gr.Market1501("market", transform=transforms.reid_train())
    >>> with gr.DataLoader(train, 8, shuffle=True, num_workers=2, seed=0) as loader:
    ...     next(iter(loader)).image.shape
    (8, 3, 256, 128)
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool | None = None,
        timeout: float | None = 120,
        auto_reload: bool = False,
        *,
        seed: int | None = None,
        contexts: Any = None,
        max_corrupt: int = 0,
        restart_workers: bool = False,
        start_method: str | None = None,
        arrays: str | None = None,
    ) -> None:
        # Gluon's __init__ is not called: it would start its own pool, and collect garbage.
        if seed is not None:
            require_int("seed", seed, 0)
        require_int("max_corrupt", max_corrupt, 0)
        if timeout is not None and not timeout > 0:
            raise DataError(f"timeout must be positive, or None for no limit, not {timeout!r}")
        given = sampler if batch_sampler is None else batch_sampler
        base_seed = fresh_seed() if seed is None else int(seed)
        refuse_stream(dataset)
        self._dataset, dataset = dataset, as_view(dataset)
        self._batch_sampler = _choose_batch_sampler(
            dataset, batch_size, shuffle, sampler, last_batch, batch_sampler, base_seed
        )
        self._order = Order(self._batch_sampler, base_seed)
        self._seed_is_open = seed is None and (given is None or not self._order.is_pure)
        self._batchify_fn, arrays = _choose_batchify(dataset, batchify_fn, arrays)
        self.arrays = backend.backend_named(arrays).name
        self._num_workers = max(0, num_workers)
        self._prefetch = max(0, 2 * self._num_workers if prefetch is None else int(prefetch))
        if thread_pool is None:
            thread_pool = start_method is None and suits_threads(dataset, self._batchify_fn)
        self._thread_pool = thread_pool
        self._restart_workers = restart_workers
        self._start_method = start_method
        self.auto_reload = auto_reload

        groups = batch_sampler if isinstance(batch_sampler, IdentitySampler) else None
        is_users = not isinstance(self._batchify_fn, Batchify)
        converts = is_users and arrays is not None
        pipeline = Pipeline(dataset, self._batchify_fn, max_corrupt, groups, self.arrays, converts)
        self._supply = BatchSource(
            pipeline,
            self._order,
            workers=NoWorkers(pipeline),
            prefetch=self._prefetch if self._num_workers else 0,
            timeout=math.inf if timeout is None else timeout,
            place=_placement(
                pin_memory, pin_device_id, contexts, groups, arrays if is_users else self.arrays
            ),
        )
        self._prepared: Pass | None = None  # made ahead, by refresh() or load_state_dict()
        self._position: states.Position | None = None  # of the latest pass, until it ends
        self._hire_workers()
        if auto_reload:
            self.refresh()

    # These two are not properties, since a subclass may assign to the names.
    @cached_property
    def dataset(self) -> Any:
        """The dataset that was given, as in PyTorch's loader."""
        return self._dataset

    @cached_property
    def sampler(self) -> Any:
        """The sampler or batch sampler that was given, or else the one that was made."""
        return self._order.sampler

    @property
    def epoch(self) -> int:
        """The epoch that the next pass will give, counted from 0."""
        return self._order.epoch

    @property
    def seed(self) -> int:
        """The seed in use: the sampler's, the given one or the one that was drawn."""
        return self._order.seed

    @property
    def corrupt(self) -> Mapping[Any, str]:
        """The index of each sample that `max_corrupt` let pass, and what was wrong with it."""
        return MappingProxyType(self._supply.corrupt)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch `epoch`. A position loaded for that epoch is kept."""
        require_int("epoch", epoch, 0)
        self._order.set_epoch(int(epoch))
        self._position = None

    def __iter__(self) -> Iterator[Any]:
        current = self._prepare()
        self._prepared = None
        self._order.epoch += 1
        self._position = current.position
        try:
            while current.has_next():
                yield current.take()
        finally:
            current.close()
        self._order.rolled_over = current.epoch.rolled_out
        if self._position is current.position:
            self._position = None
        if self.auto_reload:
            self.refresh()

    def refresh(self) -> None:
        """Start prefetching the next pass now."""
        self._prepare().prefetch()

    def clean(self) -> None:
        """Drop the pass that `refresh` or `load_state_dict` prepared."""
        if self._prepared is not None:
            self._prepared.close()
            self._prepared = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the caller took, as plain JSON values.

        It is the same on every rank. Once a loop has ended, it is the start of the next epoch.
        """
        position = self._position
        if position is None and self._prepared and self._prepared.epoch.number == self.epoch:
            position = self._prepared.position
        if position is None:
            rolled_over = states.save_keys(self._order.rolled_over)
            position = states.Position(self.epoch, rolled_over=rolled_over)
        return states.write_state(position, self._fingerprint, self._order.settings())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the saved epoch. Refuses a changed dataset or sampler."""
        saved = states.read_state(state)
        settings = self._order.settings()
        if self._seed_is_open and isinstance(saved.sampler.get("seed"), int):
            settings["seed"] = saved.sampler["seed"]
        states.require_unchanged("dataset", saved.dataset, self._fingerprint)
        states.require_unchanged("sampler", saved.sampler, settings)
        self.clean()
        self._order.seed = settings["seed"]
        self._order.rolled_over = states.restore_keys(saved.rolled_over)
        self.set_epoch(saved.epoch)
        resumed = Pass(self._supply)
        resumed.skip_to(saved)
        self._prepared = resumed

    def close(self) -> None:
        """End the workers. Batches stay valid, and another pass starts new workers."""
        if self._pid == os.getpid():
            self._supply.workers.stop()

    def __enter__(self) -> "DataLoader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Nothing: Gluon's ends a pool that does not exist here. See `_hire_workers`."""

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return states.fingerprint(self._dataset)

    def _prepare(self) -> Pass:
        if self._pid != os.getpid():  # A forked copy of a loader cannot use its parent's workers.
            self._hire_workers()
            if self._prepared is not None:
                self._prepared.cancel()
        if self._prepared is None or self._prepared.epoch.number != self.epoch:
            self.clean()
            self._prepared = Pass(self._supply)
        return self._prepared

    def _hire_workers(self) -> None:
        self._pid = os.getpid()
        if not self._num_workers:
            return
        pipeline, count = self._supply.pipeline, self._num_workers
        workers: Workers
        if self._thread_pool:
            workers = ThreadWorkers(pipeline, count)
        elif os.name == "posix":
            from gluon_reid.loader.processes import ProcessWorkers  # Windows cannot import it

            workers = ProcessWorkers(pipeline, count, self._start_method, self._restart_workers)
        else:
            raise DataError(
                "the loader has no worker processes on Windows; pass thread_pool=True if your "
                "dataset and transforms may run in several threads at once, or else num_workers=0"
            )
        self._supply.workers = workers
        # Unlike weakref.finalize, this never runs in a forked child, and at exit it runs before
        # multiprocessing waits for the workers.
        multiprocessing.util.Finalize(self, workers.stop, exitpriority=10)
        workers.start()


def _choose_batch_sampler(
    dataset: Any,
    batch_size: int | None,
    shuffle: bool,
    sampler: Any,
    last_batch: str | None,
    batch_sampler: Any,
    seed: int,
) -> Any:
    if batch_sampler is not None:
        if batch_size is not None or shuffle or sampler is not None or last_batch is not None:
            raise DataError(
                "batch_size, shuffle, sampler and last_batch must not be specified if "
                "batch_sampler is specified"
            )
        if isinstance(batch_sampler, ShuffleSampler):
            raise DataError(
                "ShuffleSampler gives single keys: pass it as sampler=, with batch_size"
            )
        chosen = batch_sampler
    else:
        if isinstance(sampler, EpochSampler) and not isinstance(sampler, ShuffleSampler):
            name = type(sampler).__name__
            raise DataError(f"{name} gives whole batches: pass it as batch_sampler=")
        if batch_size is None:
            raise DataError("batch_size must be specified unless batch_sampler is specified")
        require_int("batch_size", batch_size)
        if last_batch not in (None, "keep", "discard", "rollover"):
            raise DataError(f"last_batch must be keep, discard or rollover, not {last_batch!r}")
        if sampler is None:
            sampler = ShuffleSampler(len(dataset), seed, shuffle=shuffle)
        elif shuffle:
            raise DataError("shuffle must not be specified if sampler is specified")
        chosen = gluon_bases.BatchSampler(sampler, batch_size, last_batch or "keep")
    # A sampler made for another dataset would mix up identities, or leave samples out, in silence.
    if isinstance(batch_sampler, EpochSampler):
        samples = batch_sampler.settings().get("samples", len(dataset))
        if samples != len(dataset):
            raise DataError(
                f"the sampler was made for {samples} samples, but the dataset has {len(dataset)}; "
                "build it from this dataset's own columns"
            )
    return chosen


def _choose_batchify(
    dataset: Any, function: Callable[[Any], Any] | None, arrays: str | None
) -> tuple[Callable[[Any], Any], str | None]:
    """The batchify function, and the arrays that it or the caller asks for."""
    if function is None:
        function = dataset.batchify() if callable(getattr(dataset, "batchify", None)) else Auto()
    if not isinstance(function, WithArrays):
        return function, arrays
    if arrays not in (None, function.arrays):
        raise DataError(f"arrays={arrays!r} contradicts {function!r}; give only one of them")
    return function.function, function.arrays


def _placement(
    pin_memory: bool,
    pin_device_id: int,
    contexts: Any,
    groups: IdentitySampler | None,
    arrays: str | None,
) -> Callable[[Any], Any] | None:
    """What puts a finished batch where the caller wants it. That pins it, on its way to a GPU.

    With no `arrays`, a batch is pinned by the framework that made it.
    """
    chosen = backend.backend_named(arrays)
    if contexts is not None:
        arrays = chosen.name
        targets = backend.parse_contexts(contexts, arrays)
        if is_one_context(contexts):
            return partial(backend.to_context, context=targets[0], arrays=arrays)
        group = 1 if groups is None else groups.instances
        return partial(backend.split_and_load, contexts=targets, group=group, arrays=arrays)
    if not pin_memory:
        return None
    if not any(
        each.can_pin() for each in ([chosen] if arrays else open_backends())
    ):  # as PyTorch's loader does
        message = f"pin_memory=True has no effect, since {chosen.name} has no GPU to copy to here"
        warnings.warn(message, stacklevel=3)
        return None
    return partial(backend.pin, device_id=pin_device_id, arrays=arrays)
