"""Masks that stay run lengths while a chain moves them, and are drawn once, at their last size."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gluon_reid.transforms.kernels.objects import paint_runs


@dataclass(frozen=True, eq=False)
class LazyMasks:
    """Stands for uint8 masks of shape (objects, height, width) in a group that has `images`.

    Attributes:
        objects: How many masks there are.
        pieces: Pairs of an object's number and COCO's run lengths, which cover `source`.
        source: The height and width for which the runs were made.
        rows, columns: Those of the source that each of the masks' shows, or -1 in a margin.
    """

    objects: int
    pieces: Sequence[tuple[int, np.ndarray]]
    source: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray
    # Not a `cached_property`: before Python 3.12 its lock is shared, and a fork may inherit it.
    _drawn: list[np.ndarray] = field(default_factory=list, init=False)

    ndim = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.objects, len(self.rows), len(self.columns)

    def __len__(self) -> int:
        return self.objects

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.drawn[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.drawn, dtype) if copy else np.asarray(self.drawn, dtype)

    def resampled(self, rows: np.ndarray, columns: np.ndarray) -> "LazyMasks":
        """The masks that show these rows and columns of this one, or a margin for -1."""
        return replace(
            self, rows=np.append(self.rows, -1)[rows], columns=np.append(self.columns, -1)[columns]
        )

    @property
    def drawn(self) -> np.ndarray:
        if self._drawn:
            return self._drawn[0]
        self._drawn.append(masks := np.zeros(self.shape, np.uint8))
        down, across = _places(self.rows, self.source[0]), _places(self.columns, self.source[1])
        for owner, runs in self.pieces:
            paint_runs(masks[owner], runs, *down, *across)
        return masks


def _places(shown: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `shown`: place `i` of the source is at `order[edges[i] : edges[i + 1]]`."""
    order = shown.argsort(kind="stable")
    return order, shown[order].searchsorted(np.arange(length + 1))


def with_drawn_masks(sample: Any) -> Any:
    """The sample with arrays in place of any `LazyMasks`."""
    masks = getattr(sample, "masks", None) if isinstance(sample, tuple) else None
    return sample._replace(masks=masks.drawn) if isinstance(masks, LazyMasks) else sample
