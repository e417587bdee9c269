"""A subclass of PyTorch's DataLoader, with its arguments and behaviour, on our workers."""

import base64
import math
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np
import torch
from torch.utils import data
from torch.utils.data import _utils

from gluon_reid.backend import MAX_ELEMENTS, allocate, backend_named
from gluon_reid.batchify.base import WithArrays
from gluon_reid.core.errors import DataError, warn
from gluon_reid.core.seeding import KeyArray, derive
from gluon_reid.datasets.adapters import as_dataset
from gluon_reid.loader import state as states
from gluon_reid.loader.fetching import Pipeline
from gluon_reid.loader.global_random import seed_worker
from gluon_reid.loader.order import batches_of, rank_of, tasks_of, with_seeds
from gluon_reid.loader.passes import Pass, WorkerPool, prefers_threads
from gluon_reid.loader.samplers import EpochSampler
from gluon_reid.loader.torch_parts import inner_sampler, process_group, withheld_state

__all__ = ["DataLoader"]

_STATE_VERSION = 1
_Sample_co = TypeVar("_Sample_co", covariant=True)


class _Generators(msgspec.Struct):
    """The states of the global generators, and of those given to the loader and its sampler."""

    python: tuple[int, tuple[int, ...], float | None]
    numpy: tuple[str, list[int], int, int, float]
    torch: list[str]

    @classmethod
    def of(cls, generators: Sequence[Any]) -> "_Generators":
        name, words, *rest = np.random.get_state()
        encoded = [base64.b64encode(each.get_state().numpy()).decode() for each in generators]
        return cls(random.getstate(), (name, np.asarray(words).tolist(), *rest), encoded)  # type: ignore[arg-type]

    def restore(self, generators: Sequence[Any]) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)  # type: ignore[arg-type]
        for each, state in zip(generators, self.torch, strict=False):
            each.set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))


class _Start(msgspec.Struct):
    """What decided a pass's order and draws."""

    seed: int
    sampler_epoch: int | None
    generators: _Generators  # before the sampler drew


class _State(msgspec.Struct):
    """What `DataLoader.state_dict` holds. Between two passes it has no `start`."""

    torch_loader_version: int
    dataset: dict[str, Any]
    position: states.Position
    start: _Start | None
    seed: int | None  # of the latest pass
    sampler_epoch: int | None
    generators: _Generators
    rank: int
    initial_seed: str  # It may have 64 bits, which not every format takes as a number.


class DataLoader(data.DataLoader[_Sample_co]):
    """PyTorch's DataLoader, made faster, resumable and safe against faults in its workers.

    It takes PyTorch's arguments, and gives the same order and collation under `manual_seed`. With
    an `IterableDataset`, with `batch_size=None` and for worker processes on Windows, PyTorch's own
    code runs.

    Example::

        from gluon_reid.torch import DataLoader

        loader = DataLoader(dataset, batch_size=64, shuffle=True, num_workers=4)
    """

    # There is no __init__, since Lightning rebuilds a loader from that method's signature.
    _kept_pool: WorkerPool | None = None
    _running: tuple[states.Position, _Start] | None = None
    _loaded: _State | None = None
    _seed: int | None = None
    _passes = 0

    @property
    def sampler(self) -> Any:
        """PyTorch's attribute. Beside one of our batch samplers, it stands for that one."""
        if isinstance(self.batch_sampler, EpochSampler):
            return _ShardsItself(self.batch_sampler)
        return self.__dict__["sampler"]

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        self.__dict__["sampler"] = sampler

    def __iter__(self) -> Any:
        return super().__iter__() if self._is_left_to_pytorch else _Iterator(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept_pool": None}

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch taken, and the generators' states, as JSON values.

        After an epoch's last batch, it is the start of the next epoch.
        """
        if self._is_left_to_pytorch:
            return {}
        position, start = self._running or (None, None)
        if position is None or position.batches == self._length():
            position, start = states.Position(self._passes), None
        state = self._loaded or _State(
            _STATE_VERSION,
            self._fingerprint,
            position,
            start,
            self._seed,
            self._sampler_epoch(),
            _Generators.of(self._generators()),
            process_group()[0],
            str(torch.initial_seed()),
        )
        return states.write_state(state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`. When it starts, it restores the CPU generators."""
        if not state:
            return
        saved = states.read_state(state, _State, "torch_loader_version", _STATE_VERSION)
        states.require_unchanged("dataset", saved.dataset, self._fingerprint)
        epoch = saved.start.sampler_epoch if saved.start else saved.sampler_epoch
        if epoch is not None and self._sampler_epoch() is not None:
            self._source.set_epoch(epoch)
        self._loaded, self._running, self._passes = saved, None, saved.position.epoch
        self._seed = saved.seed

    @property
    def _is_left_to_pytorch(self) -> bool:
        lacks_processes = self.num_workers > 0 and os.name != "posix"
        is_stream = isinstance(self.dataset, data.IterableDataset)
        return is_stream or self.batch_sampler is None or lacks_processes

    @property
    def _source(self) -> Any:
        return inner_sampler(self.batch_sampler)

    @property
    def _fingerprint(self) -> dict[str, Any]:
        # Only the length: PyTorch's loader lets a dataset change between epochs.
        return {"length": len(self.dataset)} if hasattr(self.dataset, "__len__") else {}

    def _length(self) -> int | None:
        try:
            return len(self)
        except (TypeError, NotImplementedError):
            return None

    def _sampler_epoch(self) -> int | None:
        epoch = getattr(self._source, "epoch", None)
        return epoch if isinstance(epoch, int) and hasattr(self._source, "set_epoch") else None

    def _generators(self) -> list[Any]:
        found = torch.default_generator, self.generator, getattr(self._source, "generator", None)
        return [each for each in found if isinstance(each, torch.Generator)]

    def _next_pass(self) -> Pass:
        if state := withheld_state(self):
            with suppress(DataError):  # Lightning may go on with other data, as for fine-tuning.
                self.load_state_dict(state)
            if self._loaded and self._loaded.start:  # `limit_train_batches` ended that epoch early
                self._loaded.start, self._passes = None, self._passes + 1
                if (epoch := self._loaded.sampler_epoch) is not None:
                    self._source.set_epoch(epoch)
        saved, self._loaded = self._loaded, None
        return self._resume(saved) if saved else self._begin(self._next_seed())

    def _next_seed(self) -> int:
        """Draws when and what PyTorch's loader draws, so that the sampler gives the same order."""
        if self.persistent_workers and self._seed is not None:
            return derive(self._seed)
        drawn = torch.empty((), dtype=torch.int64, device="cpu")
        return int(drawn.random_(generator=self.generator))

    def _begin(self, seed: int, checks: bool = True) -> Pass:
        pool = self._kept_pool or self._new_pool(seed)
        self._kept_pool = pool if self.persistent_workers else None
        if pool.is_inherited:
            pool.start()
        position = states.Position(self._passes)
        start = _Start(seed, self._sampler_epoch(), _Generators.of(self._generators()))
        self._running, self._seed, self._passes = (position, start), seed, self._passes + 1
        stream = derive(seed, rank_of(self._source))
        batches = with_seeds(batches_of(self.batch_sampler), stream)
        tasks = tasks_of(batches, stream, self._source, pool.pipeline)
        return Pass(pool, tasks, position, checks)

    def _resume(self, saved: _State) -> Pass:
        is_saver = saved.rank == process_group()[0]

        def restore(earlier: _Generators) -> None:
            # Ranks that were seeded differently must not all take on the generators of the first.
            if is_saver or saved.initial_seed == str(torch.initial_seed()):
                earlier.restore(self._generators())

        if saved.start is None or saved.start.sampler_epoch != self._sampler_epoch():
            restore(saved.generators)
            return self._begin(self._next_seed())
        restore(saved.start.generators)
        resumed = self._begin(saved.start.seed, checks=is_saver)
        resumed.skip_to(saved.position, may_end_early=not is_saver)
        restore(saved.generators)
        return resumed

    def _new_pool(self, seed: int) -> WorkerPool:
        dataset = as_dataset(self.dataset)
        collate: Any = self.collate_fn
        arrays = "torch"
        if isinstance(collate, WithArrays):
            arrays, collate = collate.arrays, collate.function
        elif collate is data.default_collate and type(self.dataset) is data.TensorDataset:
            dataset, collate = _TensorRows(self.dataset), list
        elif collate is data.default_collate:
            collate = _collate
        backend, transfer, gpu = backend_named("torch"), None, None
        if self.pin_memory and backend.can_pin():
            gpu = backend.current_gpu()
            transfer = backend.transfer(partial(_pin, gpu or 0), [])
        elif self.pin_memory:
            warn("pin_memory=True has no effect, since there is no GPU")
        context = self.multiprocessing_context
        init = partial(_init_worker, self.dataset, self.num_workers, seed, self.worker_init_fn)
        # Lightning's worker_init_fn only seeds global generators, which threads do not use.
        function = getattr(self.worker_init_fn, "func", self.worker_init_fn)
        only_seeds = getattr(function, "__name__", "") == "pl_worker_init_function"
        wants_processes = context is not None or not (function is None or only_seeds)
        return WorkerPool(
            Pipeline(dataset, collate, arrays, pin_device_id=gpu, worker_init=init),
            self.num_workers,
            prefetch=self.num_workers * (self.prefetch_factor or 0),
            threads=not wants_processes and prefers_threads(self.num_workers, dataset, collate),
            timeout=self.timeout or math.inf,
            start_method=context and context.get_start_method(),
            transfer=transfer,
        )


class _Iterator(Iterator[Any]):
    """One pass. As in PyTorch, the caller may catch a batch's error and go on to the next."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._pass: Pass | None = None

    def __next__(self) -> Any:
        loader = self._loader
        if self._pass is None:  # Only now, as Lightning makes iterators that it drops.
            self._pass = loader._next_pass()
        try:
            return next(self._pass)
        except StopIteration:
            self._close()
            if loader._running and loader._running[0] is self._pass.position:
                loader._running = None
            raise

    def __len__(self) -> int:
        return len(self._loader)

    def _close(self) -> None:
        if self._pass is not None:
            self._pass.close()
            if self._pass.pool is not self._loader._kept_pool:
                self._pass.pool.close()

    __del__ = _close


class _ShardsItself(data.DistributedSampler[int]):
    """Tells Lightning that a batch sampler needs no sharding, and passes the epoch on to it."""

    def __init__(self, batch_sampler: EpochSampler[Any]) -> None:
        self._batch_sampler = batch_sampler
        self.num_replicas, self.rank = batch_sampler.world_size, batch_sampler.rank
        self.num_samples = batch_sampler.settings()["samples"] // self.num_replicas

    def __iter__(self) -> Iterator[int]:
        return (key for batch in self._batch_sampler for key in batch)

    def set_epoch(self, epoch: int) -> None:
        self._batch_sampler.set_epoch(epoch)


class _TensorRows:
    """A `TensorDataset` whose `__getitems__` gives what `default_collate` would make of rows."""

    takes_key_arrays = True

    def __init__(self, dataset: data.TensorDataset) -> None:
        self._dataset = dataset

    def __getitem__(self, key: int) -> Any:
        return self._dataset[key]

    def __getitems__(self, keys: Sequence[int]) -> list[torch.Tensor]:
        rows = torch.from_numpy(keys.indices if isinstance(keys, KeyArray) else np.array(keys))
        try:
            return [tensor.index_select(0, rows).contiguous() for tensor in self._dataset.tensors]
        except (IndexError, RuntimeError):  # a negative index, or a tensor on another device
            return [tensor[rows].contiguous() for tensor in self._dataset.tensors]


def _collate(samples: Sequence[Any]) -> Any:
    """`default_collate`, but it stacks images straight into the loader's reused memory."""
    functions = {**_utils.collate.default_collate_fn_map, torch.Tensor: _stack}
    return _utils.collate.collate(samples, collate_fn_map=functions)


_collate.suits_threads = True  # type: ignore[attr-defined]


def _stack(tensors: Sequence[torch.Tensor], **options: Any) -> torch.Tensor:
    first = tensors[0]
    dtype = {torch.float32: np.float32, torch.uint8: np.uint8}.get(first.dtype)
    if first.layout != torch.strided or first.is_nested:
        return _utils.collate.collate_tensor_fn(tensors, **options)  # which refuses them
    is_plain = all(t.dtype == first.dtype and t.is_cpu and not t.requires_grad for t in tensors)
    if dtype is None or not is_plain or not 0 < len(tensors) * first.numel() < MAX_ELEMENTS:
        return torch.stack(list(tensors))
    return torch.stack(list(tensors), out=allocate((len(tensors), *first.shape), dtype)[0])


def _init_worker(
    dataset: Any, count: int, seed: int, function: Callable[[int], None] | None, number: int
) -> None:
    seed_worker(derive(seed, number), is_process=True)
    torch.default_generator.manual_seed(seed + number)
    _utils.worker._worker_info = _utils.worker.WorkerInfo(
        id=number, num_workers=count, seed=seed + number, dataset=dataset
    )
    if function is not None:
        function(number)


def _pin(device_id: int, batch: Any) -> Any:
    with torch.cuda.device(device_id if torch.cuda.is_available() else -1):
        return _utils.pin_memory.pin_memory(batch)  # which also calls a batch's own pin_memory()
