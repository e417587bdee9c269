"""One pass over an epoch: prefetches, delivers in order and counts what the caller took."""

import itertools
import threading
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gluon_reid.backend.registry import numpy_mode
from gluon_reid.core.errors import DataError, DataWarning
from gluon_reid.loader.faults import Failure, WorkerTimeout, name_sample, name_samples
from gluon_reid.loader.fetching import NOTHING, WHOLE_BATCH, Fetcher, Pipeline, Task
from gluon_reid.loader.order import Epoch, Keys, Order
from gluon_reid.loader.state import Position, extend_checksum, save_keys
from gluon_reid.loader.workers import Job, Workers

# Waiting is counted in slices, so that the time a job spends suspended (Ctrl-Z) is not.
_SLICE_SECONDS = 0.1
_PROBE_SECONDS = 1.0


@dataclass
class BatchSource:
    """What the passes of one loader share."""

    pipeline: Pipeline
    order: Order
    workers: Workers
    prefetch: int
    timeout: float
    place: Callable[[Any], Any] | None  # pins a batch, or moves it to its contexts
    corrupt: dict[Any, str] = field(default_factory=dict)


class Pass:
    """The batches of the order's next epoch."""

    def __init__(self, supply: BatchSource) -> None:
        self._supply = supply
        self._jobs: deque[Job] = deque()
        self._placed: dict[Job, Any] = {}
        self.epoch = Epoch(supply.order)
        self.position = Position(self.epoch.number, rolled_over=save_keys(self.epoch.rolled_in))

    def skip_to(self, saved: Position) -> None:
        """Pass over the batches that an earlier run consumed, without loading them."""
        for keys, _ in itertools.islice(self.epoch, saved.batches):
            self._count(keys)
        repeats = self._supply.order.is_known or self.position.checksum == saved.checksum
        if self.position.batches != saved.batches or not repeats:
            raise DataError(
                f"cannot resume, as the sampler does not repeat the first {saved.batches} batches "
                f"of epoch {saved.epoch}. Use a gluon_reid sampler, or give yours a set_epoch() "
                "method that fixes its order"
            )

    def prefetch(self, extra: int = 0) -> None:
        wanted = max(0, self._supply.prefetch + extra - len(self._jobs))
        for keys, seed in itertools.islice(self.epoch, wanted):
            self._jobs.append(self._supply.workers.submit(Task(keys, seed, numpy_mode())))

    def has_next(self) -> bool:
        self.prefetch(extra=1)
        return bool(self._jobs)

    def take(self) -> Any:
        """The next batch, after `has_next`."""
        self._wait()
        job = self._jobs.popleft()
        batch, failure, corrupt = job.result()
        self._report(corrupt)
        if failure is not None:
            raise failure.exception()
        if place := self._supply.place:
            batch = self._placed.pop(job) if job in self._placed else place(batch)
            self._place_ahead(place)
        self._count(job.task.keys)
        return batch

    def cancel(self) -> None:
        """Abandon the prefetched batches. If the pass goes on, they are made again."""
        self._placed.clear()
        for job in self._jobs:
            job.cancel()

    def close(self) -> None:
        self.cancel()
        self._jobs.clear()

    def _count(self, keys: Keys) -> None:
        self.position.batches += 1
        if not self._supply.order.is_known:
            self.position.checksum = extend_checksum(self.position.checksum, keys)

    def _place_ahead(self, place: Callable[[Any], Any]) -> None:
        """Start copying the next batch. MXNet does that while the caller works on this one."""
        for job in itertools.islice(self._jobs, 1):
            if job.done() and not job.cancelled() and job.result().failure is None:
                with suppress(Exception):  # It fails again, and is raised, in its own turn.
                    self._placed[job] = place(job.result().batch)

    def _wait(self) -> None:
        workers, waited = self._supply.workers, 0.0
        while waited < self._supply.timeout:
            for place, job in enumerate(list(self._jobs)):
                if job.cancelled():  # Its worker was stopped.
                    self._jobs[place] = workers.submit(job.task)
                    waited = 0.0
            if not workers.wait(self._jobs[0], _SLICE_SECONDS):
                waited += _SLICE_SECONDS
            elif not self._jobs[0].cancelled():
                return
        self._time_out()

    def _time_out(self) -> NoReturn:
        supply = self._supply
        task, index = supply.workers.holdup(self._jobs[0])
        supply.workers.stop()
        if index in (WHOLE_BATCH, NOTHING):
            index = _find_stuck_sample(supply.pipeline, task.keys)
        dataset = supply.pipeline.dataset
        culprit = (
            f"the batch of {name_samples(dataset, task.keys)}"
            if index == WHOLE_BATCH
            else name_sample(dataset, index)
        )
        raise WorkerTimeout(
            f"timed out after {supply.timeout:g} s: a worker is still loading {culprit}. Look for "
            "a stalled disk, a lock or an endless loop; if loading is just slow, raise `timeout`"
        )

    def _report(self, corrupt: dict[Any, Failure]) -> None:
        known, limit = self._supply.corrupt, self._supply.pipeline.max_corrupt
        for key, failure in corrupt.items():
            if key in known:
                continue
            if len(known) == limit:
                raise DataError(
                    f"{failure}. That is more corrupt samples than max_corrupt={limit} allows "
                    "(loader.corrupt lists the others); repair or remove them, or raise the limit"
                ) from failure.cause
            known[key] = str(failure)
            message = f"{failure}; another sample takes its place ({len(known)} of {limit} allowed)"
            warnings.warn(message, DataWarning, stacklevel=4)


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
        if probe.is_alive():
            return fetcher.in_hand.value
    return WHOLE_BATCH
