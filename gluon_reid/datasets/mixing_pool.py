"""Decides which rows mosaic and mixup may draw, so that no held-out row is trained on.

Our loader, samplers and views know the rows that are trained on, and hand them down. A plain int
comes from code that we cannot see into, such as a stock loader's sampler or PyTorch's `Subset`. It
is mixed only with the rows of its own batch.
"""

from collections.abc import Sequence, Sized

import numpy as np

from gluon_reid.batchify.base import open_batch
from gluon_reid.core.seeding import SampleKey, spare_seeds

Pool = np.ndarray | None  # None is every row

_LONGEST_BATCH = 64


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


def pool_of(dataset: Sized, key: int) -> Pool:
    """The rows with which one sample may be mixed. For a plain int, its batch's rows so far."""
    if isinstance(key, SampleKey):
        return getattr(key, "pool", None)
    if open_batch.seeds is not spare_seeds.get():  # our loader has begun another
        open_batch.seeds, open_batch.rows = spare_seeds.get(), {}
    _, rows = open_batch.rows.setdefault(id(dataset), (dataset, []))
    row = int(key) % len(dataset)
    if row in rows or len(rows) == _LONGEST_BATCH:
        rows.clear()
    rows.append(row)
    return np.array(rows, np.int64)


def pool_of_batch(keys: Sequence[int]) -> Pool:
    """The rows with which the samples of a whole batch may be mixed."""
    return getattr(keys[0], "pool", None) if isinstance(keys[0], SampleKey) else np.unique(keys)
