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
    name_batch,
    name_sample,
)
from gluon_reid.loader.fetching import NOTHING, WHOLE_BATCH, Pipeline, Result, Status, Task
from gluon_reid.loader.ipc import read_result
from gluon_reid.loader.pickling import PickledPipeline
from gluon_reid.loader.ring import Borrower
from gluon_reid.loader.workers import COMPILE_SECONDS, Job, Workers, threads_paused

_START_SECONDS = 300
_MESSAGE_SECONDS = 60
_END_SECONDS = 5
# A worker that is told to stop gets this long for its sample, or three times its slowest batch.
_FINISH_SECONDS = 10
_CHECK_SECONDS = 0.25
_ATTEMPTS_PER_BATCH = 3
_DESCRIPTORS_PER_WORKER = 4
_SPARE_DESCRIPTORS = 8


class _Worker:
    """One process, its pipe, its ring, and the jobs that it has yet to answer."""

    ring: Borrower
    _deadline = _stopped_at = _seconds = 0.0

    def __init__(self, context: Any, pipeline: Pipeline, number: int) -> None:
        self.number = number
        self.jobs: deque[Job] = deque()
        self._pickled = None if context.get_start_method() == "fork" else PickledPipeline(pipeline)
        self.pipe, theirs = context.Pipe()
        with theirs:
            try:
                arguments = (theirs, self._pickled or pipeline, numpy_mode(), number)
                self.process = context.Process(target=serve, args=arguments, daemon=True)
                self.process.name = f"gluon_reid {self.process.name}"
                self.process.start()
            except BaseException:
                self.pipe.close()
                raise

    def await_start(self) -> None:
        """Wait until the worker is ready."""
        try:
            if self._pickled is not None:
                self.pipe.send_bytes(self._pickled.data)
                self._pickled = None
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

    @property
    def status(self) -> Status:
        return self.ring.status if hasattr(self, "ring") else Status(NOTHING)

    def ask_to_stop(self, seconds: float) -> None:
        """Have it exit after its current sample. Killed, it might leave a shared lock held."""
        self._stopped_at, self._seconds = time.monotonic(), seconds
        self._deadline = self._stopped_at + seconds
        # Closing would not do, as workers that were forked later have this end of the pipe too.
        view = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=self.pipe.fileno())
        with suppress(OSError):
            view.shutdown(socket.SHUT_RDWR)
        view.detach()
        for job in self.jobs:
            job.cancel()

    def is_finishing(self) -> bool:
        """After `ask_to_stop`: whether it is alive, and still has time left."""
        now = time.monotonic()
        if self.status.compiling and now < self._stopped_at + COMPILE_SECONDS:
            self._deadline = now + self._seconds
        return now < self._deadline and self.process.is_alive()

    def end(self) -> None:
        """Kill it if it still runs, and free all that it has."""
        self.process.kill()
        self.process.join(_END_SECONDS)
        with suppress(ValueError):
            self.process.close()
        self.pipe.close()
        if hasattr(self, "ring"):
            self.ring.close()


class ProcessWorkers(Workers):
    """Processes that each answer their own queue of tasks."""

    def __init__(
        self, pipeline: Pipeline, count: int, method: str, restart: bool, timeout: float
    ) -> None:
        if method not in (methods := multiprocessing.get_all_start_methods()):
            raise DataError(f"start_method must be one of {', '.join(methods)}, not {method!r}")
        self._context = multiprocessing.get_context(method)
        self._pipeline = pipeline
        self._count = count
        self._restart = restart
        self._timeout = timeout
        self._workers: list[_Worker] = []
        self._stopping: list[_Worker] = []
        self._deaths: Counter[int] = Counter()  # by the seed of the current task
        self._next_check = 0.0
        self._lock = threading.RLock()

    def start(self) -> None:
        with self._lock:
            running = len(self._workers)
            if running == self._count:
                return
            try:
                self._launch()
                for worker in self._workers[running:]:
                    worker.await_start()
            except BaseException as error:
                self.stop()
                if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                    raise self._out_of_descriptors() from error
                raise

    def submit(self, task: Task) -> Job:
        with self._lock:
            self.start()
            if self._pipeline.worker_init is None:
                worker = min(self._workers, key=lambda worker: len(worker.jobs))
            else:
                worker = next(w for w in self._workers if w.number == task.number % self._count)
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

    def is_compiling(self) -> bool:
        with self._lock:
            return any(worker.status.compiling for worker in self._workers)

    def give_up(self, job: Job) -> tuple[Task, int]:
        with self._lock:
            found = job.task, WHOLE_BATCH
            for worker in self._workers:
                if job in worker.jobs:
                    found = worker.jobs[0].task, worker.status.loading
                    worker.process.kill()
            self._dismiss(list(self._workers))
        return found

    def stop(self) -> None:
        with self._lock:
            try:
                self._dismiss(list(self._workers))
                for worker in list(self._stopping):
                    while worker in self._stopping and worker.is_finishing():
                        worker.process.join(_CHECK_SECONDS)
            finally:  # Ctrl-C ends the wait.
                while self._stopping:
                    self._stopping.pop().end()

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
            for number in sorted(set(range(self._count)) - {w.number for w in self._workers}):
                self._workers.append(_Worker(self._context, self._pipeline, number))

    def _dismiss(self, workers: list[_Worker]) -> None:
        """Ask them to stop, and cancel their jobs. It does not wait, so errors come at once."""
        slowest = max((worker.status.slowest_batch for worker in self._workers), default=0)
        for worker in workers:
            self._workers.remove(worker)
            self._stopping.append(worker)
            worker.ask_to_stop(min(self._timeout, max(_FINISH_SECONDS, 3 * slowest)))
        self._end_stopped()

    def _end_stopped(self) -> None:
        for worker in [worker for worker in self._stopping if not worker.is_finishing()]:
            self._stopping.remove(worker)
            worker.end()

    def _receive(self, seconds: float) -> None:
        """Read the results that come within `seconds`, and deal with dead workers."""
        pipes = select.poll()
        by_descriptor = {worker.pipe.fileno(): worker for worker in self._workers}
        for descriptor in by_descriptor:
            pipes.register(descriptor, select.POLLIN)
        ready = pipes.poll(1000 * seconds)
        while ready:
            for descriptor, _ in ready:
                if not self._read(by_descriptor[descriptor]):
                    pipes.unregister(descriptor)
                    self._handle_death(by_descriptor[descriptor])
            ready = pipes.poll(0)
        # A dead worker's pipe stays open if a child of its own still has it.
        if time.monotonic() > self._next_check:
            self._next_check = time.monotonic() + _CHECK_SECONDS
            self._end_stopped()
            for worker in list(self._workers):
                if not worker.process.is_alive():
                    self._handle_death(worker)

    def _read(self, worker: _Worker) -> bool:
        """Read one result. False if the pipe has closed."""
        try:
            message = worker.pipe.recv_bytes()
            job = worker.jobs[0]
            try:
                result = read_result(message, worker.ring, wanted=not job.cancelled())
            except Exception as error:
                batch = name_batch(self._pipeline.dataset, job.task.keys)
                result = Result(None, Failure(error, f"receiving {batch}"), {})
            job.finish(result)
            worker.jobs.popleft()
        except (EOFError, OSError):
            return False
        except BaseException:  # Ctrl-C may have left half a message in the pipe.
            self._dismiss([worker])
            raise
        self._deaths.pop(job.task.seed, None)
        return True

    def _handle_death(self, worker: _Worker) -> None:
        worker.process.join(1)
        status = worker.process.exitcode
        news = (
            f"worker process {worker.process.pid} {describe_exit(status)} {self._activity(worker)}."
        )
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
        self._dismiss(list(self._workers))  # The others may be about to die as well.
        self._deaths.clear()
        advice = (
            f"That batch has now ended {attempts} workers."
            if self._restart
            else "restart_workers=True replaces a dead worker and redoes its batch."
        )
        raise WorkerError(f"{news} {death_hint(status)} {advice}")

    def _activity(self, worker: _Worker) -> str:
        if not worker.jobs:
            return "while idle"
        dataset, index = self._pipeline.dataset, worker.status.loading
        batch = name_batch(dataset, worker.jobs[0].task.keys)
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
