"""Decides which rows mosaic and mixup may draw, so that no held-out row is trained on.

Views and our loader know the rows, and hand them down. A plain int comes from code that we cannot
see into, such as a stock loader's sampler or PyTorch's `Subset`. Then the only rows known to be
trained on are those that the same caller has asked for.
"""

import inspect
import threading
from collections import deque
from collections.abc import Sequence, Sized

import numpy as np

from gluon_reid.core.seeding import SampleKey, spare_seeds

Pool = np.ndarray | None  # None is every row

_RECENT_ROWS = 1000


class PoolKey(SampleKey):
    """A key that also carries the rows with which its sample may be mixed."""

    pool: Pool

    @classmethod
    def of(cls, index: int, seed: int, pool: Pool) -> SampleKey:
        if pool is None:
            return SampleKey(index, seed)
        key = int.__new__(cls, index)
        key.seed, key.pool = seed, pool
        return key


class _Requests(threading.local):
    """The rows that this thread's latest caller has asked of each dataset."""

    def __init__(self) -> None:
        self.caller: object = None
        self.batch: object = None
        self.rows: dict[int, tuple[Sized, deque[int]]] = {}


_requests = _Requests()


def pool_of(dataset: Sized, keys: Sequence[int]) -> Pool:
    """The rows of `dataset` with which the samples for these keys may be mixed."""
    if isinstance(keys[0], SampleKey):
        return keys[0].pool if isinstance(keys[0], PoolKey) else None
    # In our loader each batch starts afresh, so that it does not depend on the worker's others.
    caller, batch = _caller(dataset), spare_seeds.get()
    if caller is not _requests.caller or batch is not _requests.batch:
        _requests.caller, _requests.batch, _requests.rows = caller, batch, {}
    _, rows = _requests.rows.setdefault(id(dataset), (dataset, deque(maxlen=_RECENT_ROWS)))
    rows.extend(int(key) % len(dataset) for key in keys)
    return np.unique(np.array(rows, np.int64))


def _caller(dataset: Sized) -> object:
    """The loader, wrapper or function that is indexing `dataset`.

    A training and a validation loader may share one dataset, and only the stack tells them apart.
    """
    frame = inspect.currentframe()
    while frame and (frame.f_globals is globals() or frame.f_locals.get("self") is dataset):
        frame = frame.f_back
    return frame and frame.f_locals.get("self", frame.f_code)
