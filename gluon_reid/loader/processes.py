"""Worker processes, seen from the parent.

ProcessPoolExecutor would not serve: it cannot tell which worker died or what that held, one death
ends all its workers, and it waits for a stuck one at exit. The parent needs no thread here.
"""

import errno
import multiprocessing
import os
import pickle
import resource
import select
import signal
import socket
import struct
import threading
import time
import warnings
from collections import Counter, deque
from contextlib import ExitStack, suppress
from multiprocessing.reduction import recv_handle
from typing import Any

from gluon_reid.backend.registry import numpy_mode, open_backends
from gluon_reid.core.errors import DataError
from gluon_reid.loader.child import serve
from gluon_reid.loader.faults import (
    Failure,
    WorkerError,
    death_hint,
    describe_exit,
    name_sample,
    name_samples,
)
from gluon_reid.loader.fetching import NOTHING, WHOLE_BATCH, Pipeline, Result, Task
from gluon_reid.loader.ipc import read_reply
from gluon_reid.loader.pickling import Parcel
from gluon_reid.loader.ring import Borrower
from gluon_reid.loader.workers import Job, threads_paused

_START_SECONDS = 300
_MESSAGE_SECONDS = 60
_END_SECONDS = 5
_ROLL_CALL_SECONDS = 0.25
_ATTEMPTS_PER_BATCH = 3
_DESCRIPTORS_PER_WORKER = 4
_SPARE_DESCRIPTORS = 8


class _Worker:
    """One process, its pipe, its ring, and the jobs that it has yet to answer."""

    ring: Borrower

    def __init__(self, context: Any, pipeline: Pipeline) -> None:
        self.jobs: deque[Job] = deque()
        self._parcel = None if context.get_start_method() == "fork" else Parcel(pipeline)
        self.pipe, theirs = context.Pipe()
        with theirs:
            try:
                arguments = (theirs, self._parcel or pipeline, numpy_mode())
                self.process = context.Process(target=serve, args=arguments, daemon=True)
                self.process.name = f"gluon_reid {self.process.name}"
                self.process.start()
            except BaseException:
                self.pipe.close()
                raise

    def greet(self) -> None:
        """Wait until the worker is ready."""
        try:
            if self._parcel is not None:
                self.pipe.send_bytes(self._parcel.data)
                self._parcel = None
            if not self.pipe.poll(_START_SECONDS):
                raise WorkerError(f"a worker process did not start within {_START_SECONDS} s")
            if complaint := self.pipe.recv():
                raise WorkerError(f"a worker process failed {complaint}")
            self.ring = Borrower(recv_handle(self.pipe))
        except (EOFError, ConnectionError):
            self.process.join(_END_SECONDS)
            raise WorkerError(
                f"a worker process {describe_exit(self.process.exitcode)} while starting; its own "
                "message is above. Under spawn and forkserver, a script must build its loader "
                'inside `if __name__ == "__main__":`'
            ) from None
        # A worker that is frozen in the middle of a message must not hang the parent.
        with socket.fromfd(self.pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as view:
            view.setblocking(True)
            for option in socket.SO_SNDTIMEO, socket.SO_RCVTIMEO:
                view.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _MESSAGE_SECONDS, 0))

    def end(self) -> None:
        """Free all that it has. It must have been killed."""
        self.process.join(_END_SECONDS)
        with suppress(ValueError):
            self.process.close()
        self.pipe.close()
        if hasattr(self, "ring"):
            self.ring.close()
        for job in self.jobs:
            job.cancel()


class ProcessWorkers:
    """Processes that each answer their own queue of tasks."""

    def __init__(
        self, pipeline: Pipeline, count: int, start_method: str | None, restart: bool
    ) -> None:
        # get_context(None) would fix the program's start method for good.
        methods = multiprocessing.get_all_start_methods()
        method = start_method or multiprocessing.get_start_method(allow_none=True) or methods[0]
        if method not in methods:
            raise DataError(f"start_method must be one of {', '.join(methods)}, not {method!r}")
        self._context = multiprocessing.get_context(method)
        self._pipeline = pipeline
        self._count = count
        self._restart = restart
        self._workers: list[_Worker] = []
        self._deaths: Counter[int] = Counter()  # by the seed of the task in hand
        self._next_roll_call = 0.0
        self._lock = threading.RLock()

    def start(self) -> None:
        with self._lock:
            running = len(self._workers)
            if running == self._count:
                return
            try:
                self._launch()
                for worker in self._workers[running:]:
                    worker.greet()
            except BaseException as error:
                self.stop()
                if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                    raise self._out_of_descriptors() from error
                raise

    def submit(self, task: Task) -> Job:
        with self._lock:
            self.start()
            worker = min(self._workers, key=lambda worker: len(worker.jobs))
            job = Job(task)
            message = pickle.dumps((task, worker.ring.give_back()), pickle.HIGHEST_PROTOCOL)
            try:
                worker.jobs.append(job)
                with suppress(OSError):  # It is dead or frozen, which `wait` will report.
                    worker.pipe.send_bytes(message)
            except BaseException:  # Ctrl-C may have left half a message in the pipe.
                self._dismiss([worker])
                raise
            return job

    def wait(self, job: Job, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        with self._lock:
            # Look even if the job is done: a death must show at once, not after the prefetch.
            self._receive(0 if job.done() else seconds)
            while not job.done() and (left := deadline - time.monotonic()) > 0:
                self._receive(left)
        return job.done()

    def holdup(self, job: Job) -> tuple[Task, int]:
        with self._lock:
            for worker in self._workers:
                if job in worker.jobs:
                    return worker.jobs[0].task, worker.ring.in_hand
        return job.task, WHOLE_BATCH

    def stop(self) -> None:
        with self._lock:
            self._dismiss(list(self._workers))

    def _launch(self) -> None:
        if multiprocessing.current_process().daemon:
            raise WorkerError(
                "a daemonic process, such as a worker of multiprocessing.Pool, cannot start "
                "worker processes; pass thread_pool=True or num_workers=0"
            )
        # Run out here, rather than half-way through a start, where the error would be obscure.
        needed = _DESCRIPTORS_PER_WORKER * (self._count - len(self._workers)) + _SPARE_DESCRIPTORS
        with ExitStack() as stack:
            for _ in range(needed):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        with threads_paused(), warnings.catch_warnings():
            # Python 3.12 warns of MXNet's threads, which MXNet itself stops around a fork.
            warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
            for backend in open_backends():
                backend.before_fork()
            while len(self._workers) < self._count:
                self._workers.append(_Worker(self._context, self._pipeline))

    def _dismiss(self, workers: list[_Worker]) -> None:
        for worker in workers:
            self._workers.remove(worker)
            worker.process.kill()
        for worker in workers:
            worker.end()

    def _receive(self, seconds: float) -> None:
        """Read the replies that come within `seconds`, and deal with dead workers."""
        pipes = select.poll()
        by_descriptor = {worker.pipe.fileno(): worker for worker in self._workers}
        for descriptor in by_descriptor:
            pipes.register(descriptor, select.POLLIN)
        ready = pipes.poll(1000 * seconds)
        while ready:
            for descriptor, _ in ready:
                if not self._read(by_descriptor[descriptor]):
                    pipes.unregister(descriptor)
                    self._bury(by_descriptor[descriptor])
            ready = pipes.poll(0)
        # A dead worker's pipe stays open if a child of its own still has it.
        if time.monotonic() > self._next_roll_call:
            self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            for worker in list(self._workers):
                if not worker.process.is_alive():
                    self._bury(worker)

    def _read(self, worker: _Worker) -> bool:
        """Read one reply. False if the pipe has closed."""
        try:
            message = worker.pipe.recv_bytes()
            job = worker.jobs[0]
            try:
                result = read_reply(message, worker.ring, wanted=not job.cancelled())
            except Exception as error:
                samples = name_samples(self._pipeline.dataset, job.task.keys)
                result = Result(None, Failure(error, f"receiving the batch of {samples}"), {})
            if result is not None:
                job.finish(result)
            worker.jobs.popleft()
        except (EOFError, OSError):
            return False
        except BaseException:  # Ctrl-C may have left half a message in the pipe.
            self._dismiss([worker])
            raise
        self._deaths.pop(job.task.seed, None)
        return True

    def _bury(self, worker: _Worker) -> None:
        worker.process.join(1)
        status = worker.process.exitcode
        news = f"worker process {worker.process.pid} {describe_exit(status)} {self._held(worker)}."
        # Schedulers send SIGTERM to the whole group. A parent that handles it wants to go on.
        is_expected = status == -signal.SIGTERM and callable(signal.getsignal(signal.SIGTERM))
        attempts = 0
        if worker.jobs:
            self._deaths[worker.jobs[0].task.seed] += 1
            attempts = self._deaths[worker.jobs[0].task.seed]
        if (self._restart or is_expected) and attempts < _ATTEMPTS_PER_BATCH:
            self._dismiss([worker])
            if not is_expected:
                warnings.warn(f"{news} It is restarted.", RuntimeWarning, stacklevel=2)
            return
        self.stop()  # The others may be about to die as well; the next epoch starts afresh.
        self._deaths.clear()
        advice = (
            f"That batch has now ended {attempts} workers."
            if self._restart
            else "restart_workers=True replaces a dead worker and redoes its batch."
        )
        raise WorkerError(f"{news} {death_hint(status)} {advice}")

    def _held(self, worker: _Worker) -> str:
        if not worker.jobs:
            return "while idle"
        dataset, index = self._pipeline.dataset, worker.ring.in_hand
        batch = f"the batch of {name_samples(dataset, worker.jobs[0].task.keys)}"
        if index == NOTHING:
            return f"while idle, before {batch}"
        sample = "" if index == WHOLE_BATCH else f"{name_sample(dataset, index)}, in "
        return f"while loading {sample}{batch}"

    def _out_of_descriptors(self) -> WorkerError:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return WorkerError(
            f"too many open files to start {self._count} worker processes: each needs "
            f"{_DESCRIPTORS_PER_WORKER} descriptors, and the limit is {limit} in all. Raise it "
            "with `ulimit -n 4096`, lower num_workers, or pass thread_pool=True"
        )
