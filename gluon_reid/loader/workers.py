"""What the loader asks of its workers, and the worker threads."""

import queue
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from numba.core import event

from gluon_reid.backend import release_idle_buffers
from gluon_reid.backend.registry import enter_numpy_mode
from gluon_reid.loader.faults import Failure
from gluon_reid.loader.fetching import WHOLE_BATCH, Fetcher, Pipeline, Result, Status, Task
from gluon_reid.loader.global_random import seed_worker
from gluon_reid.loader.read_ahead import BatchFiles, ReadAhead

# How long `stop` waits for a thread. One that takes longer is left to finish by itself.
_GRACE_SECONDS = 2.0
# Compiling is not counted against a time limit, unless it goes on for this long.
COMPILE_SECONDS = 600.0


class CompilerWatch(event.Listener):
    """Keeps `status.compiling` above 0 while Numba compiles in this process."""

    def __init__(self, status: Status) -> None:
        self.status = status
        self._depth: list[None] = []  # a list for its atomic append and pop
        event.register("numba:compiler_lock", self)

    def on_start(self, _: object) -> None:
        self._depth.append(None)
        self.status.compiling = len(self._depth)

    def on_end(self, _: object) -> None:
        del self._depth[-1:]
        self.status.compiling = len(self._depth)


_compiler = CompilerWatch(Status())


def is_compiling_here() -> bool:
    return bool(_compiler.status.compiling)


class Job:
    """A task that was handed to the workers. Either side may cancel it, up to its end.

    A Future would do, but takes a lock in Python for every look, while the workers want the GIL.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.files: BatchFiles | None = None  # if they are read ahead in this process
        self._end: dict[str, tuple[Result | None]] = {}  # a dict for its atomic setdefault
        self._running = threading.Lock()  # held until the end, which wakes the waiter
        self._running.acquire()

    def finish(self, result: Result | None) -> None:
        """End the job, unless it has ended. None cancels it."""
        end = (result,)
        if self._end.setdefault("end", end) is end:  # the first to come wins
            self.files = None
            self._running.release()

    def cancel(self) -> None:
        self.finish(None)

    def done(self) -> bool:
        return bool(self._end)

    def cancelled(self) -> bool:
        return bool(self._end) and self._end["end"][0] is None

    def result(self) -> Result:
        """Of a job that is done, and was not cancelled."""
        (result,) = self._end["end"]
        assert result is not None
        return result

    def wait(self, seconds: float) -> bool:
        """Whether it ended within that time. Only one thread may wait."""
        return bool(self._end) or self._running.acquire(timeout=seconds)


class Workers(ABC):
    """The threads or processes that make a loader's batches."""

    @abstractmethod
    def start(self) -> None:
        """Start the workers that are not running."""

    @abstractmethod
    def submit(self, task: Task) -> Job: ...

    def wait(self, job: Job, seconds: float) -> bool:
        """Whether `job` was done or cancelled within that time."""
        return job.wait(seconds)

    def is_compiling(self) -> bool:
        """Whether a worker is busy with Numba's compiler."""
        return is_compiling_here()

    @abstractmethod
    def give_up(self, job: Job) -> tuple[Task, int]:
        """Stop after a timeout. Returns the task that `job` waited for, and the stuck index."""

    @abstractmethod
    def stop(self) -> None:
        """End the workers and cancel their jobs. The next `submit` starts new ones."""


class _Thread(threading.Thread):
    """A daemon: ThreadPoolExecutor joins its threads at exit, so a stuck sample would hang it."""

    def __init__(self, fetch: Fetcher, jobs: "queue.SimpleQueue[Job | None]") -> None:
        super().__init__(name="gluon_reid worker", daemon=True)
        self.job: Job | None = None
        self.busy = threading.Lock()
        self.is_stuck = False
        self.fetch = fetch
        self._jobs = jobs

    def run(self) -> None:
        while job := self._jobs.get():
            with self.busy:
                self.job = job
                if not job.cancelled():
                    self._finish(job)
                self.job = job = None  # Hold no batch while idle.

    def _finish(self, job: Job) -> None:
        result = self._make(job.task, job.files)
        # `stop` cannot cancel a job that has left the queue and is not yet `self.job`.
        job.finish(None if self.fetch.is_stopping else result)

    def _make(self, task: Task, files: BatchFiles | None) -> Result:
        try:
            enter_numpy_mode(task.numpy_mode)
            if not self.fetch.suits_threads:
                seed_worker(task.seed, is_process=False)
            return self.fetch(task, files)
        except BaseException as error:
            return Result(None, Failure(error, "a worker thread"), {})


_live_threads: "weakref.WeakSet[_Thread]" = weakref.WeakSet()


@contextmanager
def threads_paused() -> Iterator[None]:
    """Hold all loaders' threads between batches: a fork would copy the locks that they hold."""
    deadline = time.monotonic() + 5 * _GRACE_SECONDS
    with ExitStack() as stack:
        for thread in list(_live_threads):
            if thread.busy.acquire(timeout=max(0, deadline - time.monotonic())):
                stack.callback(thread.busy.release)
        yield


class ThreadWorkers(Workers):
    """Threads that take jobs from one queue."""

    def __init__(self, pipeline: Pipeline, count: int) -> None:
        self._pipeline = pipeline
        self._count = count
        self._reader = ReadAhead(pipeline.dataset, count)
        self._threads: list[_Thread] = []
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()

    def start(self) -> None:
        while len(self._threads) < self._count:
            thread = _Thread(Fetcher(self._pipeline, reader=self._reader), self._jobs)
            thread.start()
            self._threads.append(thread)
            _live_threads.add(thread)

    def submit(self, task: Task) -> Job:
        self.start()
        job = Job(task)
        job.files = self._reader.begin(task.keys)
        self._jobs.put(job)
        return job

    def give_up(self, job: Job) -> tuple[Task, int]:
        running = {held: thread for thread in self._threads if (held := thread.job)}
        held, index = job, WHOLE_BATCH
        if running:
            held = job if job in running else next(iter(running))
            running[held].is_stuck = True
            index = running[held].fetch.status.loading
        self.stop()
        return held.task, index

    def stop(self) -> None:
        threads, jobs = self._threads, self._jobs
        self._threads, self._jobs = [], queue.SimpleQueue()
        with suppress(queue.Empty):
            while job := jobs.get_nowait():
                job.cancel()
        for thread in threads:
            jobs.put(None)
            _live_threads.discard(thread)
            if job := thread.job:
                job.cancel()
            thread.fetch.is_stopping = True
        # A thread that is inside native code when the interpreter ends can crash it.
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            if not thread.is_stuck and thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))
        release_idle_buffers()
