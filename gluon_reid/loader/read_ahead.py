"""Reads image files ahead, many at once, from storage that makes each one wait.

A batch reads its files one by one, which is quickest on a local disk, and says how long that took.
Only once it has had to wait do threads take over.
"""

import os
import stat
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.seeding import KeyArray

_THREADS_PER_WORKER, _MOST_THREADS, _IDLE_SECONDS = 64, 256, 2.0
# One batch holds this much at most. Its further files are read in their turn.
BATCH_BYTES = 64 << 20
_RUN_BYTES = 2 << 20  # handed on at a time, to be decoded while they are in the CPU's cache
# Storage is slow once reading has taken `_PATIENCE_SECONDS` longer than this for each file.
_QUICK_SECONDS, _PATIENCE_SECONDS = 0.0003, 0.1
# It then counts as slow for this many times the delay, so that trying it again costs little.
_RETRY_FACTOR, _MOST_SECONDS = 100, 120.0
# A named pipe must not block, and Windows must not change line ends.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class ReadAhead:
    """Knows whether a dataset's storage is slow, and has the threads that then read from it."""

    def __init__(self, dataset: Any, workers: int = 1) -> None:
        self._dataset = dataset
        self._most_threads = min(_THREADS_PER_WORKER * workers, _MOST_THREADS)
        self._threads: set[threading.Thread] = set()
        self._requests: SimpleQueue[tuple[BatchFiles, str]] = SimpleQueue()
        self._lock = threading.Lock()
        self._delay = self._slow_until = 0.0

    @property
    def is_slow(self) -> bool:
        return time.monotonic() < self._slow_until

    def begin(self, keys: Sequence[Any]) -> "BatchFiles | None":
        """Start to read a batch's files, if the storage is slow and the dataset lists them."""
        if not self.is_slow:
            return None
        files = BatchFiles(self)
        with suppress(Exception):  # A bad key is reported when its sample is loaded.
            if "paths" in self._dataset.columns:
                rows = keys.indices if isinstance(keys, KeyArray) else np.array(keys)
                files.request(_paths_at(self._dataset.paths, rows))
        return files

    def record(self, count: int, seconds: float) -> None:
        """Learn that `count` files, read one by one, took that long."""
        # Beside a busy Python thread, the reader also waited for the GIL.
        expected = count * _QUICK_SECONDS + 2 * sys.getswitchinterval()
        self._delay = delay = max(0.0, self._delay + seconds - expected)
        if delay > _PATIENCE_SECONDS:
            self._slow_until = time.monotonic() + min(_RETRY_FACTOR * delay, _MOST_SECONDS)
            self._delay = 0.0

    def submit(self, files: "BatchFiles", paths: list[str]) -> None:
        with self._lock:
            with suppress(RuntimeError):  # The system may allow no more threads.
                for _ in range(min(len(paths), self._most_threads - len(self._threads))):
                    thread = threading.Thread(None, self._serve, "gluon_reid reader", daemon=True)
                    thread.start()
                    self._threads.add(thread)
            for path in paths:
                self._requests.put((files, path)) if self._threads else files.read(path)

    def _serve(self) -> None:
        while True:
            try:
                BatchFiles.read(*self._requests.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._requests.empty():
                        return self._threads.remove(threading.current_thread())


class BatchFiles:
    """The files of one batch. `images.bulk` calls `take`, and `record` for those it reads."""

    def __init__(self, reader: ReadAhead) -> None:
        self._reader, self.record = reader, reader.record
        self._room = BATCH_BYTES
        self._requested: set[str] = set()
        self._contents: dict[str, bytes] = {}
        # One signal for all files: waking a worker for each would cost as much as reading it.
        self._all_read: SimpleQueue[None] = SimpleQueue()

    def request(self, paths: Iterable[str]) -> None:
        if new := [path for path in dict.fromkeys(paths) if path not in self._requested]:
            self._requested.update(new)
            self._reader.submit(self, new)

    def take(self, paths: Sequence[str], indices: np.ndarray) -> list[bytes]:
        """The bytes of the first few of these files. With none, the caller reads as usual."""
        if not (self._requested or self._reader.is_slow):
            return []
        self.request(wanted := _paths_at(paths, indices))
        while len(self._contents) < len(self._requested):
            self._all_read.get()
        files, size = [], 0
        for path in wanted:
            if size >= _RUN_BYTES or not (content := self._contents[path]):
                break
            files.append(content)
            size += len(content)
        return files

    def read(self, path: str) -> None:
        """Runs in a thread. A file that fails is left to the usual reader, which says why."""
        content = b""
        with suppress(OSError, ValueError, MemoryError):
            descriptor = os.open(path, _FLAGS)
            try:
                status = os.fstat(descriptor)
                if stat.S_ISREG(status.st_mode) and status.st_size <= self._room:
                    self._room -= status.st_size
                    found = os.read(descriptor, status.st_size + 1)
                    content = found if len(found) == status.st_size else b""
            finally:
                os.close(descriptor)
        self._contents[path] = content
        if len(self._contents) == len(self._requested):
            self._all_read.put(None)


def _paths_at(paths: Sequence[Any], rows: np.ndarray) -> list[str]:
    if isinstance(paths, Strings):
        return list(paths.take(rows))  # far quicker than one by one
    return [os.fspath(paths[row]) for row in rows.tolist()]
