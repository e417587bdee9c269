"""Makes a pack's rows with bounded memory: in worker processes, or in one pass over videos."""

import marshal
import os
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import fresh_seed
from gluon_reid.images.crops import ImageCrops
from gluon_reid.images.video import VideoFrames
from gluon_reid.loader.faults import WorkerError
from gluon_reid.loader.fetching import Pipeline, Task
from gluon_reid.loader.passes import WorkerPool
from gluon_reid.loader.workers import Job, Workers
from gluon_reid.packing.plan import Plan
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


def _video_frames(store: Any) -> tuple[VideoFrames, np.ndarray] | None:
    """If the images of `store` come from videos: the frames, and which one each image is in."""
    if isinstance(store, ImageCrops) and isinstance(store.frames, VideoFrames):
        return store.frames, store.owners
    return (store, np.arange(len(store))) if isinstance(store, VideoFrames) else None


@contextmanager
def rows_in_one_pass(
    plans: Mapping[Path, Plan], quiet: bool | None
) -> Iterator[dict[Path, RowMaker]]:
    """Make the rows of all packs whose images come from videos, in one pass over each video.

    Yields a function for each such pack that gives its rows. They wait in temporary files beside
    the packs, since a pack is written from start to end.
    """
    sources = {path: plan for path, plan in plans.items() if _video_frames(plan.typed_store)}
    with ExitStack() as files:
        spools = [files.enter_context(tempfile.TemporaryFile(dir=path.parent)) for path in sources]
        makers = [plan.row for plan in sources.values()]
        places = [np.empty(plan.length, np.int64) for plan in sources.values()]
        if sources:
            order = _in_order_of_time([plan.typed_store for plan in sources.values()])
            for part, index in tqdm(order, "decoding", unit=" samples", disable=quiet):
                places[part][index] = spools[part].tell()
                marshal.dump(makers[part](int(index)), spools[part])
        yield {path: partial(_spooled_row, spools[n], places[n]) for n, path in enumerate(sources)}


def _in_order_of_time(stores: list[Any]) -> np.ndarray:
    """Pairs of a store's number and an index into it."""
    found = list(filter(None, map(_video_frames, stores)))
    names = sorted({name for frames, _ in found for name in frames.paths}, key=_by_number)
    ranks = {name: rank for rank, name in enumerate(names)}
    times = [np.array([ranks[name] for name in frames.paths])[owners] for frames, owners in found]
    pairs = [np.c_[np.full(len(own), part), np.arange(len(own))] for part, own in enumerate(times)]
    return np.concatenate(pairs)[np.argsort(np.concatenate(times), kind="stable")]


def _by_number(name: str) -> tuple[str, int, str]:
    video, _, number = name.rpartition("=")
    return video, len(number), number


def _spooled_row(spool: IO[bytes], places: np.ndarray, index: int) -> Row:
    spool.seek(places[index])
    return marshal.load(spool)
