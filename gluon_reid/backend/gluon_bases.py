"""Gluon's classes that ours extend or recognise, or plain stand-ins where MXNet cannot be had."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from gluon_reid.core.frameworks import mxnet_works

__all__ = ["BatchSampler", "Block", "DataLoader", "Dataset"]

if TYPE_CHECKING or mxnet_works():
    from mxnet.gluon import Block
    from mxnet.gluon.data import BatchSampler, DataLoader, Dataset
else:

    class Block:
        """Only for `isinstance`, which is then always false."""

    class Dataset:
        """Ours write all of Gluon's methods anew."""

    class DataLoader:
        """Ours writes all of Gluon's methods anew."""

    class BatchSampler:
        """Groups a sampler's keys. The attributes are Gluon's, which the loader reads."""

        def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
            self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
            self._prev: list[Any] = []

        def __iter__(self) -> Iterator[list[Any]]:
            carried, self._prev = self._prev, []
            keys = chain(carried, self._sampler)
            batch: list[Any] = []
            for key in keys:
                batch.append(key)
                if len(batch) == self._batch_size:
                    full, batch = batch, []
                    yield full
            if self._last_batch == "rollover":
                self._prev = batch
            elif self._last_batch == "keep" and batch:
                yield batch

        def __len__(self) -> int:
            whole, rest = divmod(len(self._prev) + len(self._sampler), self._batch_size)
            return whole + (rest > 0 and self._last_batch == "keep")
