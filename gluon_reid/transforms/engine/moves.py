"""The interface through which a sample's pixels, boxes, masks and keypoints are moved alike."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gluon_reid.core.columns import frozen
from gluon_reid.transforms.engine.tables import Colour, Pairs, Size
from gluon_reid.transforms.kernels.folding import clip_boxes


class MovedBoxes(NamedTuple):
    """`boxes` are clipped to the canvas. `whole` are the same before that, or None if none was cut.

    `kept` marks those of which enough is left, and is None if all are.
    """

    boxes: np.ndarray
    kept: np.ndarray | None = None
    whole: np.ndarray | None = None


class Move(ABC):
    """From an image of size `source` to one of size `canvas`. Sizes are (height, width)."""

    source: Size
    canvas: Size
    fill: Colour
    min_visible: float
    pairs: Pairs | None = ()  # None leaves them to the dataset
    by_centre = False  # whether an object is dropped with the centre of its box

    @property
    def mirrors(self) -> bool:
        """Whether left and right change places."""
        return False

    @property
    def rotates(self) -> bool:
        """Whether it rotates or shears, after which the box around a moved box is too wide."""
        return False

    @property
    @abstractmethod
    def area_scale(self) -> float:
        """The factor by which areas grow."""

    @abstractmethod
    def move_points(self, points: np.ndarray) -> np.ndarray:
        """Points of shape (..., 2), as x and y from the image's corner."""

    @abstractmethod
    def move_boxes(self, boxes: np.ndarray) -> MovedBoxes:
        """Boxes of shape (N, 4), as corners."""

    @abstractmethod
    def restore_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes on the canvas, of shape (..., 4), as boxes on the source."""

    @abstractmethod
    def move_masks(self, masks: np.ndarray, fill: int) -> np.ndarray:
        """Masks of shape (..., height, width), by the nearest pixel, with `fill` around them."""

    @abstractmethod
    def move_plane(self, plane: np.ndarray, fill: float) -> np.ndarray:
        """One channel, in its own dtype."""

    def move_image(self, image: np.ndarray, channels_first: bool) -> np.ndarray:
        """An image of any number type, with its channels first, last or absent."""
        if image.ndim == 2:
            return self.move_plane(image, self.fill[0])
        axis = 0 if channels_first else 2
        planes = np.moveaxis(image, axis, 0)
        moved = [self.move_plane(plane, self.fill[at % 3]) for at, plane in enumerate(planes)]
        return np.stack(moved, axis)

    def _clipped(self, moved: np.ndarray) -> MovedBoxes:
        boxes, kept = np.array(moved, np.float64, order="C"), np.empty(len(moved), bool)
        is_cut = clip_boxes(boxes, per_corner(self.canvas), float(self.min_visible), kept)
        return MovedBoxes(boxes, kept, moved) if is_cut else MovedBoxes(boxes)


def like(values: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Interpolated `values` in the dtype of `plane`."""
    return (values if plane.dtype.kind == "f" else values.round()).astype(plane.dtype)


@lru_cache(256)
def per_corner(size: Size) -> np.ndarray:
    """A (row, column) pair as (x, y, x, y), to add to boxes or to scale them."""
    return frozen([size[1], size[0], size[1], size[0]], np.float64)
