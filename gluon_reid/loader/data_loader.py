"""The DataLoader subclass: its arguments, its epochs and its saved state."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from msgspec.structs import asdict

from gluon_reid import backend
from gluon_reid.backend import gluon_bases
from gluon_reid.backend.base import Transfer
from gluon_reid.backend.contexts import is_one_context
from gluon_reid.backend.registry import open_backends
from gluon_reid.batchify import Auto
from gluon_reid.batchify.base import Batchify, BatchifyFn, WithArrays
from gluon_reid.core.errors import DataError, require_int, warn
from gluon_reid.core.public import public
from gluon_reid.datasets.adapters import as_dataset
from gluon_reid.loader import state as states
from gluon_reid.loader.fetching import Pipeline
from gluon_reid.loader.order import Epoch, Order
from gluon_reid.loader.passes import Pass, WorkerPool, prefers_threads
from gluon_reid.loader.samplers import EpochSampler, IdentitySampler, ShuffleSampler
from gluon_reid.loader.torch_parts import lightning_loop, refuse_stream, withheld_state

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gluon_reid.batchify.images import DetectionBatch
    from gluon_reid.core.samples import DetectionSample, LabelledSample, ReidSample
    from gluon_reid.loader import hints

_Batch = TypeVar("_Batch")


@public()
class DataLoader(gluon_bases.DataLoader, Generic[_Batch]):
    """Loads batches as Gluon's loader does, but reproducibly, resumably and without hanging.

    Args:
        dataset: Anything with a length that can be indexed.
        batch_size: Samples in a batch.
        shuffle: Shuffle each epoch. Under PyTorch's process group, each rank gets its share.
        sampler: Gives the keys, in place of `shuffle`.
        last_batch: "keep" a short last batch (the default), "discard" it, or "rollover".
        batch_sampler: Gives each batch's keys, in place of the four arguments above.
        batchify_fn: Makes a batch from a list of samples. None is the dataset's own, or `Auto()`.
        num_workers: Threads or processes. 0 loads in the caller's thread.
        pin_memory: Put batches in pinned memory, from which a GPU copies fastest.
        pin_device_id: The GPU to pin for. None is 0 in MXNet, and the current one in PyTorch.
        prefetch: Batches that are made ahead. None is twice `num_workers`.
        thread_pool: Use threads, or else processes. None uses threads if all parts declare
            `suits_threads`, as this package's do, and the GIL leaves room for that many.
        timeout: Seconds to wait for a batch, not counting compilation. None is no limit.
        auto_reload: Start prefetching the next epoch when one ends.
        seed: Fixes the shuffling and the augmentation. None draws a fresh one, unless ranks must
            agree. A gluon_reid sampler's own seed wins.
        contexts: A context or a PyTorch device to prefetch onto. With a list of them, each batch
            comes as `split_and_load` gives it, with identities kept whole.
        max_corrupt: How many distinct samples may fail to load. Each is reported once, listed in
            `corrupt`, and replaced by another (of the same identity, under `IdentitySampler`).
        restart_workers: Replace a worker process that dies, and redo its batches.
        start_method: "fork", "spawn" or "forkserver". None follows `multiprocessing`.
        arrays: "mxnet", "numpy" or "torch". None is MXNet where it is installed, else NumPy.

    >>> train = gr.Market1501("market", transform=transforms.reid_train())
    >>> with gr.DataLoader(train, 8, shuffle=True, num_workers=2, seed=0) as loader:
    ...     next(iter(loader)).image.shape
    (8, 3, 256, 128)
    """

    # Overloads for a dataset's own batches, for those of a batchify function, and for the rest.
    @overload
    def __init__(
        self: "DataLoader[Any]",
        dataset: "hints.Source[hints.Untyped]",
        batch_size: int | None = None,
        **options: "Unpack[hints.Options]",
    ) -> None: ...
    @overload
    def __init__(
        self: "DataLoader[hints.ReidBatch]",
        dataset: "hints.Source[ReidSample]",
        batch_size: int | None = None,
        **options: "Unpack[hints.Options]",
    ) -> None: ...
    @overload
    def __init__(
        self: "DataLoader[hints.LabelledBatch]",
        dataset: "hints.Source[LabelledSample]",
        batch_size: int | None = None,
        **options: "Unpack[hints.Options]",
    ) -> None: ...
    @overload
    def __init__(
        self: "DataLoader[DetectionBatch]",
        dataset: "hints.Source[DetectionSample]",
        batch_size: int | None = None,
        **options: "Unpack[hints.Options]",
    ) -> None: ...
    @overload
    def __init__(
        self,
        dataset: "hints.Source[Any]",
        batch_size: int | None = None,
        *,
        batchify_fn: Callable[[list[Any]], _Batch],
        **options: "Unpack[hints.OptionsButArrays]",
    ) -> None: ...
    @overload
    def __init__(
        self: "DataLoader[Any]",
        dataset: "hints.Source[Any]",
        batch_size: int | None = None,
        *gluons: Any,
        batchify_fn: Callable[[Any], Any] | None = None,
        contexts: object = None,
        **options: "Unpack[hints.Options]",
    ) -> None: ...
    def __init__(  # type: ignore[misc]  # the last overload's `*gluons` stands for twelve of these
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
        pin_device_id: int | None = None,
        prefetch: int | None = None,
        thread_pool: bool | None = None,
        timeout: float | None = 120,
        auto_reload: bool = False,
        *,
        seed: int | None = None,
        contexts: object = None,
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
        refuse_stream(dataset)
        self._dataset, dataset = dataset, as_dataset(dataset)
        self._batch_sampler = _choose_batch_sampler(
            dataset, batch_size, shuffle, sampler, last_batch, batch_sampler
        )
        self._order = Order(self._batch_sampler, seed, sampler is None and batch_sampler is None)
        self._batchify_fn, arrays = _choose_batchify(dataset, batchify_fn, arrays)
        self.arrays = backend.backend_named(arrays).name
        num_workers = max(0, num_workers)
        if thread_pool is None:
            thread_pool = not start_method and prefers_threads(
                num_workers, dataset, self._batchify_fn
            )
        self.auto_reload = auto_reload

        groups = batch_sampler if isinstance(batch_sampler, IdentitySampler) else None
        is_users = not isinstance(self._batchify_fn, Batchify)
        transfer, pinned_for = _choose_transfer(
            pin_memory, pin_device_id, contexts, groups, arrays if is_users else self.arrays
        )
        converts = is_users and arrays is not None
        self._pool = WorkerPool(
            Pipeline(
                dataset, self._batchify_fn, self.arrays, converts, max_corrupt, groups, pinned_for
            ),
            num_workers,
            prefetch=max(0, 2 * num_workers if prefetch is None else int(prefetch)),
            threads=thread_pool,
            timeout=math.inf if timeout is None else timeout,
            start_method=start_method,
            restart=restart_workers,
            transfer=transfer,
        )
        self._prepared: tuple[Epoch, Pass] | None = None  # by refresh() or load_state_dict()
        self._position: states.Position | None = None  # of the latest pass, until it ends
        self._reload()

    # These are not properties, since a subclass may assign to the names.
    @cached_property
    def dataset(self) -> Any:
        """The dataset that was given, as in PyTorch's loader."""
        return self._dataset

    @cached_property
    def sampler(self) -> Any:
        """The sampler or batch sampler that was given, or else the one that was made."""
        return self._order.sampler

    @cached_property
    def batch_sampler(self) -> Any:
        """The batch sampler that was given or made. Lightning looks for it."""
        return self._batch_sampler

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
        return MappingProxyType(self._pool.corrupt)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch `epoch`. A position loaded for that epoch is kept."""
        require_int("epoch", epoch, 0)
        self._order.set_epoch(int(epoch))
        self._position = None

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[_Batch]:
        self._follow_lightning()
        epoch, current = self._prepare()
        self._prepared = None
        self._order.epoch += 1
        self._position = current.position
        try:
            yield from current
        finally:
            current.close()
        self._order.rolled_over = epoch.left_over
        if self._position is current.position:
            self._position = None
        self._reload()

    def refresh(self) -> None:
        """Start prefetching the next pass now."""
        self._prepare()[1].prefetch()

    def clean(self) -> None:
        """Drop the pass that `refresh` or `load_state_dict` prepared."""
        if self._prepared is not None:
            self._prepared[1].close()
            self._prepared = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the caller took, as plain JSON values.

        It is the same on every rank. Once a loop has ended, it is the start of the next epoch.
        """
        position = self._position
        if position is None and self._prepared and self._prepared[0].is_next:
            position = self._prepared[1].position
        position = position or self._start_of_epoch()
        dataset, sampler = self._fingerprint, self._order.settings()
        state = states.State(
            **asdict(position), version=states.VERSION, dataset=dataset, sampler=sampler
        )
        return states.write_state(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the saved epoch. Refuses a changed dataset or sampler."""
        saved = states.read_state(state, states.State, "version", states.VERSION)
        settings = self._order.settings()
        if self._order.adopts_saved_seed and isinstance(saved.sampler.get("seed"), int):
            settings["seed"] = saved.sampler["seed"]
        states.require_unchanged("dataset", saved.dataset, self._fingerprint)
        states.require_unchanged("sampler", saved.sampler, settings)
        self.clean()
        self._order.seed = settings["seed"]
        self._order.rolled_over = states.restore_keys(saved.rolled_over)
        self.set_epoch(saved.epoch)
        epoch, resumed = self._new_pass()
        resumed.skip_to(saved, may_end_early=settings.get("world_size", 1) > 1)
        self._prepared = epoch, resumed

    def close(self) -> None:
        """End the workers, each after its current sample. Another pass starts new ones."""
        self._pool.close()

    def __enter__(self) -> "DataLoader[_Batch]":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Nothing: Gluon's ends a pool that does not exist here, and ours ends by itself."""

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return states.fingerprint(self._dataset)

    def _follow_lightning(self) -> None:
        """After a checkpoint from an epoch's end, Lightning expects the next epoch."""
        if state := withheld_state(self):
            with suppress(DataError):  # It may go on with other data, as for fine-tuning.
                self.load_state_dict(state)
                self.set_epoch(state["epoch"] + bool(state["batches"]))
        elif self._prepared and self._prepared[0].is_next and lightning_loop():
            resumed = self._prepared[1]
            if resumed.position.batches and resumed.is_finished():
                self.set_epoch(self.epoch + 1)

    def _reload(self) -> None:
        # A user's sampler has no order yet, if the user is still to call its set_epoch().
        must_wait = hasattr(self._order.source, "set_epoch") and not self._order.is_repeatable
        if self.auto_reload and not must_wait:
            self.refresh()

    def _prepare(self) -> tuple[Epoch, Pass]:
        if self._pool.is_inherited:
            self._pool.start()
            if self._prepared is not None:
                self._prepared[1].cancel()
        if self._prepared is None or not self._prepared[0].is_next:
            self.clean()
            self._prepared = self._new_pass()
        return self._prepared

    def _start_of_epoch(self) -> states.Position:
        return states.Position(self.epoch, rolled_over=states.save_keys(self._order.rolled_over))

    def _new_pass(self) -> tuple[Epoch, Pass]:
        start, epoch = self._start_of_epoch(), Epoch(self._order, self._pool.pipeline)
        return epoch, Pass(self._pool, epoch.tasks, start, checks=not self._order.is_repeatable)


def _choose_batch_sampler(
    dataset: Any,
    batch_size: int | None,
    shuffle: bool,
    sampler: Any,
    last_batch: str | None,
    batch_sampler: Any,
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
            # A pass in order is not sharded: validation often runs on one rank alone.
            sampler = ShuffleSampler(len(dataset), 0, None, None if shuffle else 1, shuffle=shuffle)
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
    dataset: Any, function: BatchifyFn | None, arrays: str | None
) -> tuple[BatchifyFn, str | None]:
    """The batchify function, and the arrays that it or the caller asks for."""
    if function is None:
        function = dataset.batchify() if callable(getattr(dataset, "batchify", None)) else Auto()
    if not isinstance(function, WithArrays):
        return function, arrays or getattr(function, "default_arrays", None)
    if arrays not in (None, function.arrays):
        raise DataError(f"arrays={arrays!r} contradicts {function!r}; give only one of them")
    return function.function, function.arrays


def _choose_transfer(
    pin_memory: bool,
    pin_device_id: int | None,
    contexts: object,
    groups: IdentitySampler | None,
    arrays: str | None,
) -> tuple[Transfer | None, int | None]:
    """What puts a finished batch where the caller wants it, and the GPU to pin its memory for.

    With no `arrays`, a batch is pinned by the framework that made it.
    """
    chosen = backend.backend_named(arrays)
    if contexts is not None:
        arrays = chosen.name
        targets = backend.parse_contexts(contexts, arrays)
        group = 1 if groups is None else groups.instances
        place: Callable[[Any], Any]
        if is_one_context(contexts):
            place = partial(backend.to_context, context=targets[0], arrays=arrays)
        else:
            place = partial(backend.split_and_load, contexts=targets, group=group, arrays=arrays)
        return chosen.transfer(place, targets), chosen.current_gpu(targets[0])
    if not pin_memory:
        return None, None
    if not any(each.can_pin() for each in ([chosen] if arrays else open_backends())):
        warn(f"pin_memory=True has no effect, since {chosen.name} has no GPU to copy to here")
        return None, None
    gpu = chosen.current_gpu() if pin_device_id is None else pin_device_id
    return chosen.transfer(partial(backend.pin, device_id=gpu or 0, arrays=arrays), []), gpu
