"""The main loop of a worker process."""

import faulthandler
import fcntl
import gc
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle

from gluon_reid.backend.registry import enter_numpy_mode, open_backends
from gluon_reid.loader.faults import Failure, name_batch
from gluon_reid.loader.fetching import NOTHING, Fetcher, Pipeline, Result, Task
from gluon_reid.loader.global_random import seed_worker
from gluon_reid.loader.ipc import write_result
from gluon_reid.loader.pickling import load_pipeline
from gluon_reid.loader.read_ahead import BatchFiles
from gluon_reid.loader.ring import Lender
from gluon_reid.loader.workers import CompilerWatch

# A task, the slots that the parent gives back with it, and its files if they are read ahead.
_Request = tuple[Task, list[int], BatchFiles | None]


def serve(
    pipe: Connection, pipeline: Pipeline | None, mode: tuple[bool, bool], number: int
) -> None:
    """Answer each task on `pipe` until it closes. With no `pipeline`, a pickled one comes first."""
    gc.freeze()  # What a fork inherited is the parent's to finalise; GPU arrays may be among it.
    _set_signals()
    _die_with_parent()
    _give_way_to_parent()
    with suppress(EOFError, ConnectionError):
        try:
            enter_numpy_mode(mode)
            parent_ids: dict[type, int] = {}
            if pipeline is None:
                pipeline, parent_ids = load_pipeline(pipe.recv_bytes())
            for each in open_backends():
                each.enter_worker_process()
            if pipeline.worker_init is not None:
                pipeline.worker_init(number)
            ring = Lender()
            fetch = Fetcher(pipeline, ring.status, ring.allocate)
        except Exception as error:
            pipe.send(str(Failure(error, "while it set up the dataset and batchify function")))
            return
        status = CompilerWatch(ring.status).status
        pipe.send(None)
        send_handle(pipe, ring.descriptor, os.getppid())

        # Tasks are read even while a sample is stuck, so the parent never blocks in sending one.
        requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        threading.Thread(target=_receive, args=(pipe, requests, fetch), daemon=True).start()
        while (request := requests.get()) and not fetch.is_stopping:
            task, returned, files = request
            ring.begin_batch(returned)
            started = time.monotonic()
            answer = _answer(task, files, pipeline, fetch, ring, parent_ids)
            status.slowest_batch = max(status.slowest_batch, time.monotonic() - started)
            pipe.send_bytes(answer)
            status.loading = NOTHING


def _answer(
    task: Task,
    files: BatchFiles | None,
    pipeline: Pipeline,
    fetch: Fetcher,
    ring: Lender,
    parent_ids: dict[type, int],
) -> bytes:
    enter_numpy_mode(task.numpy_mode)
    try:
        if not fetch.suits_threads:
            seed_worker(task.seed, is_process=True)
        return write_result(fetch(task, files), ring, parent_ids)
    except BaseException as error:  # It cannot be pickled, or one of its operations has failed.
        where = f"sending {name_batch(pipeline.dataset, task.keys)} from its worker"
        return write_result(Result(None, Failure(error, where), {}), ring, parent_ids)
    finally:
        for stream in sys.stdout, sys.stderr:  # A killed process flushes nothing.
            with suppress(Exception):
                stream.flush()


def _receive(
    pipe: Connection, requests: "queue.SimpleQueue[_Request | None]", fetch: Fetcher
) -> None:
    try:
        with suppress(EOFError, OSError):
            while True:
                task, returned = pipe.recv()
                requests.put((task, returned, fetch.reader.begin(task.keys)))
    finally:
        fetch.is_stopping = True
        requests.put(None)


def _set_signals() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    # Drop the parent's handlers, and MXNet's, which hide the signal from the exit status.
    faulthandler.disable()
    for number in signal.SIGTERM, signal.SIGIO, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE:
        signal.signal(number, signal.SIG_DFL)
    with suppress(Exception):
        faulthandler.enable(all_threads=False)  # A crash then shows its line of Python.


def _give_way_to_parent() -> None:
    """Keep a task's arrival from pushing the parent, which sent it, off its core."""
    with suppress(OSError, AttributeError):  # only an optimisation
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _die_with_parent() -> None:
    """Have the kernel send SIGIO, which is fatal, when the parent's end of a pipe closes.

    That works when a stuck sample holds the GIL, and under every start method.
    """
    parent = multiprocessing.parent_process()
    assert parent is not None
    flags = fcntl.fcntl(parent.sentinel, fcntl.F_GETFL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, flags | os.O_ASYNC)
    if not parent.is_alive():
        os._exit(0)
