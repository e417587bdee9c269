"""A loader's workers, and one pass over an epoch: prefetch, deliver in order and count."""

import itertools
import math
import multiprocessing.util
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from gluon_reid.backend.base import Transfer
from gluon_reid.backend.registry import numpy_mode
from gluon_reid.core.declarations import gil_share, suits_threads
from gluon_reid.core.errors import DataError, warn
from gluon_reid.loader.faults import Failure, WorkerTimeout, name_batch, name_sample
from gluon_reid.loader.fetching import NOTHING, WHOLE_BATCH, Fetcher, Keys, Pipeline, Result, Task
from gluon_reid.loader.global_random import borrowed_generators
from gluon_reid.loader.state import Position, extend_checksum
from gluon_reid.loader.warm_up import warm_up
from gluon_reid.loader.workers import (
    COMPILE_SECONDS,
    Job,
    ThreadWorkers,
    Workers,
    is_compiling_here,
)

# Waiting is counted in slices, so that the time a job spends suspended (Ctrl-Z) is not.
_SLICE_SECONDS = 0.1
_PROBE_SECONDS = 1.0
# The least share of its time for which a thread holds the GIL. Threads start to queue for it once
# their shares add up to `_BUSY_GIL`.
_LEAST_GIL_SHARE, _BUSY_GIL = 0.05, 2 / 3


def default_start_method() -> str:
    # get_start_method() would fix the program's choice for good.
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def prefers_threads(count: int, *parts: Any) -> bool:
    """Whether a dataset and a batchify function declare that `count` threads can run them well."""
    if not suits_threads(*parts):
        return False
    # Processes that are not forked would need a script with a `__main__` guard.
    can_fork = default_start_method() == "fork" and not multiprocessing.current_process().daemon
    return (
        count < 2 or not can_fork or count * max(gil_share(*parts), _LEAST_GIL_SHARE) <= _BUSY_GIL
    )


@dataclass
class WorkerPool:
    """The workers that a loader's passes share, if any. They end when this goes."""

    pipeline: Pipeline
    count: int
    prefetch: int
    threads: bool
    timeout: float = math.inf
    start_method: str | None = None
    restart: bool = False
    transfer: Transfer | None = None  # pins a batch, or moves it to its devices

    def __post_init__(self) -> None:
        self.corrupt: dict[Any, str] = {}
        warm_up(self.pipeline.dataset, self.pipeline.arrays)
        self.start()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked copy, which cannot use its parent's workers."""
        return self._pid != os.getpid()

    def start(self) -> None:
        self._pid = os.getpid()
        self.workers: Workers
        if not self.count:
            self._fetch = Fetcher(self.pipeline)
            return
        if self.threads:
            self.workers = ThreadWorkers(self.pipeline, self.count)
        elif os.name == "posix":
            from gluon_reid.loader.processes import ProcessWorkers  # Windows cannot import it

            method = self.start_method or default_start_method()
            self.workers = ProcessWorkers(
                self.pipeline, self.count, method, self.restart, self.timeout
            )
        else:
            raise DataError(
                "the loader has no worker processes on Windows; pass thread_pool=True if your "
                "dataset and transforms may run in several threads at once, or else num_workers=0"
            )
        # Unlike weakref.finalize, this never runs in a forked child, and at exit it runs before
        # multiprocessing waits for the workers.
        multiprocessing.util.Finalize(self, self.workers.stop, exitpriority=10)
        self.workers.start()

    def make_here(self, task: Task) -> Result:
        """Make a batch in the caller's thread, for a pool without workers."""
        if self._fetch.suits_threads or self.pipeline.worker_init:
            return self._fetch(task)
        with borrowed_generators(task.seed):
            return self._fetch(task)

    def close(self) -> None:
        if self.count and not self.is_inherited:
            self.workers.stop()


class Pass(Iterator[Any]):
    """The batches of one epoch. `position` counts those that the caller has got past.

    With `checks`, it also keeps a checksum of their keys, for a sampler that may not repeat itself.
    """

    def __init__(
        self, pool: WorkerPool, tasks: Iterator[Task], position: Position, checks: bool
    ) -> None:
        self.pool = pool
        self._tasks = tasks
        self._checks = checks
        self._jobs: deque[Job] = deque()
        self._transfers: dict[Job | None, Callable[[], Any]] = {}
        self._failed: Task | None = None
        self.position = position

    def __next__(self) -> Any:
        if self._failed:  # It counts only now, so that a state saved after the error repeats it.
            self._count(self._failed.keys)
            self._failed = None
        pool, job = self.pool, None
        if pool.count:
            job = self._next_job()
            task, result = job.task, job.result()
        else:
            result = pool.make_here(task := next(self._tasks))
        self._failed = task
        if result.corrupt:
            self._report(result.corrupt)
        if result.failure is not None:
            raise result.failure.exception()
        batch = result.batch
        if pool.transfer:
            finish = self._transfers.pop(job, None) or pool.transfer(batch)
            self._transfer_ahead(pool.transfer)
            batch = finish()
        self._failed = None
        self._count(task.keys)
        return batch

    def skip_to(self, saved: Position, may_end_early: bool = False) -> None:
        """Pass over the batches that an earlier run consumed, without loading them.

        `may_end_early` is for a rank that has one batch less than the one that saved.
        """
        for task in itertools.islice(self._tasks, saved.batches):
            self._count(task.keys)
        repeats = not self._checks or self.position.checksum == saved.checksum
        if self.position.batches + may_end_early < saved.batches or not repeats:
            raise DataError(
                f"cannot resume, as the sampler does not repeat the first {saved.batches} batches "
                f"of epoch {saved.epoch}. Use a gluon_reid sampler, or give yours a set_epoch() "
                "method that fixes its order"
            )

    def prefetch(self, extra: int = 0) -> None:
        pool = self.pool
        wanted = pool.prefetch + extra - len(self._jobs) if pool.count else 0
        for task in itertools.islice(self._tasks, max(0, wanted)):
            self._jobs.append(pool.workers.submit(task._replace(numpy_mode=numpy_mode())))

    def is_finished(self) -> bool:
        upcoming = list(itertools.islice(self._tasks, 1))
        self._tasks = itertools.chain(upcoming, self._tasks)
        return not upcoming and not self._jobs

    def cancel(self) -> None:
        """Abandon the prefetched batches. If the pass goes on, they are made again."""
        self._transfers.clear()
        for job in self._jobs:
            job.cancel()

    def close(self) -> None:
        self.cancel()
        self._jobs.clear()

    def _count(self, keys: Keys) -> None:
        self.position.batches += 1
        if self._checks:
            self.position.checksum = extend_checksum(self.position.checksum, keys)

    def _transfer_ahead(self, transfer: Transfer) -> None:
        """Start copying the next batch, which goes on while the caller works on this one."""
        for job in itertools.islice(self._jobs, 1):
            if job.done() and not job.cancelled() and job.result().failure is None:
                with suppress(Exception):  # It fails again, and is raised, in its own turn.
                    self._transfers[job] = transfer(job.result().batch)

    def _next_job(self) -> Job:
        """Wait for the next job's result."""
        self.prefetch(extra=1)
        if not self._jobs:
            raise StopIteration
        workers, waited, compiling = self.pool.workers, 0.0, 0.0
        while waited < self.pool.timeout:
            for place, job in enumerate(list(self._jobs)):
                if job.cancelled():  # Its worker was stopped.
                    self._jobs[place] = workers.submit(job.task)
                    waited = 0.0
            if workers.wait(self._jobs[0], _SLICE_SECONDS):
                if not self._jobs[0].cancelled():
                    return self._jobs.popleft()
            elif workers.is_compiling() and compiling < COMPILE_SECONDS:
                waited, compiling = 0.0, compiling + _SLICE_SECONDS
            else:
                waited += _SLICE_SECONDS
        self._time_out()

    def _time_out(self) -> NoReturn:
        pool = self.pool
        task, index = pool.workers.give_up(self._jobs[0])
        if index in (WHOLE_BATCH, NOTHING):
            index = _find_stuck_sample(pool.pipeline, task.keys)
        dataset = pool.pipeline.dataset
        is_known = index != WHOLE_BATCH
        culprit = name_sample(dataset, index) if is_known else name_batch(dataset, task.keys)
        raise WorkerTimeout(
            f"timed out after {pool.timeout:g} s: a worker is still loading {culprit}. Look for "
            "a stalled disk, a lock or an endless loop; if loading is just slow, raise `timeout`"
        )

    def _report(self, corrupt: dict[Any, Failure]) -> None:
        known, limit = self.pool.corrupt, self.pool.pipeline.max_corrupt
        for key, failure in corrupt.items():
            if key in known:
                continue
            if len(known) == limit:
                raise DataError(
                    f"{failure}. That is more corrupt samples than max_corrupt={limit} allows "
                    "(loader.corrupt lists the others); repair or remove them, or raise the limit"
                ) from failure.cause
            known[key] = str(failure)
            warn(f"{failure}; another sample takes its place ({len(known)} of {limit} allowed)")


def _find_stuck_sample(pipeline: Pipeline, keys: Keys) -> int:
    """A fused fetch does not tell which sample it is on, so load them again, one by one."""
    fetcher = Fetcher(pipeline)
    if not fetcher.suits_threads:  # Users' code may not be safe to run here.
        return WHOLE_BATCH

    def load(key: Any) -> None:
        with suppress(Exception):
            fetcher.load(key)

    for key in keys:
        probe = threading.Thread(target=load, args=(key,), daemon=True)
        probe.start()
        probe.join(_PROBE_SECONDS)
        while probe.is_alive() and is_compiling_here():
            probe.join(_PROBE_SECONDS)
        probe.join(_PROBE_SECONDS)
        if probe.is_alive():
            return fetcher.status.loading
    return WHOLE_BATCH
