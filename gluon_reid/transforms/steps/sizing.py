"""A size that changes from batch to batch."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.core.seeding import BATCH_BITS, tied
from gluon_reid.transforms.base import RandomSource, Transform

_MAX_SIZES = 256


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomSize(Transform):
    """Runs a step at one of several sizes, the same for a whole batch: multi-scale training.

    The choice comes from the part of the seed that `TiedBatches` gives all keys of a batch, as
    `gr.DataLoader` does by itself.

    Args:
        step: One with a `height` and a `width`, such as `Letterbox`, or a `ResizeShort`.
        sizes: Each a number or (height, width). For `ResizeShort`, the short side.

    >>> step = transforms.RandomSize(transforms.Letterbox(height=64, width=64), [32, 64])
    >>> step(image, rng=0).shape in [(32, 32, 3), (64, 64, 3)]
    True
    """

    step: Transform
    sizes: Sequence[int | tuple[int, int]]

    suits_threads = is_random = True

    def __post_init__(self) -> None:
        if not hasattr(self.sizes, "__len__") or not 0 < len(self.sizes) <= _MAX_SIZES:
            raise DataError(f"sizes must list from 1 to {_MAX_SIZES} sizes, not {self.sizes!r:.60}")
        sizes = tuple(tuple(np.ravel(s).tolist()) if np.ndim(s) else s for s in self.sizes)
        object.__setattr__(self, "sizes", sizes)
        for size in sizes:
            self._at(size)

    def _callees(self) -> tuple[Any, ...]:
        return (self.step,)

    def _at(self, size: Any) -> Any:
        step: Any = self.step
        names = {f.name for f in dataclasses.fields(step)} if dataclasses.is_dataclass(step) else ()
        if "short" in names:
            return dataclasses.replace(step, short=size)
        if "height" not in names or "width" not in names or np.shape(size) not in ((), (2,)):
            raise DataError(
                f"RandomSize needs a step with a height and a width, and sizes such as 320 or "
                f"(256, 320); found {step!r:.60} and {size!r}"
            )
        height, width = size if np.ndim(size) else (size, size)
        return dataclasses.replace(step, height=height, width=width)

    def choice(self, seed: int) -> int:
        return (seed & BATCH_BITS) * len(self.sizes) // (BATCH_BITS + 1)

    def chosen(self, seed: int) -> Transform:
        return self._at(self.sizes[self.choice(seed)])

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return self.chosen(source.seed).apply_sample(sample, source)


@public("gluon_reid.transforms")
class TiedBatches:
    """Wraps a batch sampler for other loaders, so that each batch agrees on a `RandomSize`.

    Args:
        batch_sampler: Gives the keys of each batch.

    Example::

        batches = TiedBatches(BucketSampler(train.sizes, batch_size=8))
        loader = torch.utils.data.DataLoader(train, batch_sampler=batches)
    """

    def __init__(self, batch_sampler: Any) -> None:
        self.batch_sampler = batch_sampler

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Sequence[Any]]:
        return (tied(list(keys)) for keys in self.batch_sampler)
