"""Makes a pack's rows in parallel, in order, and with a bounded number of bytes in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from operator import itemgetter

from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import fresh_seed
from gluon_reid.loader.faults import WorkerError
from gluon_reid.loader.fetching import Pipeline, Task
from gluon_reid.loader.passes import WorkerPool
from gluon_reid.loader.workers import Job, Workers
from gluon_reid.packing.writer import Row

TASK_BYTES = 8 << 20
TASK_ROWS = 256

RowMaker = Callable[[int], Row]


def ordered_rows(make_row: RowMaker, length: int, num_workers: int) -> Generator[Row, None, None]:
    """`make_row(0)` to `make_row(length - 1)`, made by the loader's worker processes.

    Threads would not do: checking holds the GIL, and users' datasets may share a file offset.
    """
    if num_workers == 0 or os.name != "posix":
        yield from map(make_row, range(length))
        return
    pool = WorkerPool(Pipeline(_Rows(make_row), itemgetter(0), "numpy"), num_workers, 0, False)

    def submit(indices: range) -> Job:
        return pool.workers.submit(Task([indices], fresh_seed()))

    pending: deque[Job] = deque()
    unsent, step = range(length), 1
    try:
        while unsent or pending:
            while unsent and len(pending) < 2 * num_workers:
                pending.append(submit(unsent[:step]))
                unsent = unsent[step:]
            (indices,) = pending[0].task.keys
            # A row that failed in its worker is made here, where it raises its own error.
            rows = _rows_of(pending.popleft(), pool.workers) or [make_row(indices.start)]
            if rest := indices[len(rows) :]:
                pending.appendleft(submit(rest))
            # Aim at half the limit, so that few tasks stop short and hold up the others.
            fitting = len(rows) * TASK_BYTES // (2 * sum(map(_size, rows)) + 1)
            step = max(1, min(fitting, 2 * step, TASK_ROWS))
            yield from rows
    finally:
        pool.close()


def _rows_of(job: Job, workers: Workers) -> list[Row]:
    try:
        while not workers.wait(job, 0.1):
            pass
    except WorkerError as error:
        raise DataError(
            f"a worker died while packing, at or after sample {job.task.keys[0].start}: it "
            "crashed, or was killed for its memory; pack with num_workers=0 to find the cause"
        ) from error
    return [] if job.cancelled() else job.result().batch or []


def _size(row: Row) -> int:
    return sum(map(len, row))


class _Rows:
    """A dataset whose key is a range. It gives the rows up to the limit of bytes or an error."""

    def __init__(self, make_row: RowMaker) -> None:
        self._make_row = make_row

    def __getitem__(self, indices: range) -> list[Row]:
        rows, size = [], 0
        with suppress(Exception):
            for index in indices:
                rows.append(self._make_row(index))
                if (size := size + _size(rows[-1])) >= TASK_BYTES:
                    break
        return rows
