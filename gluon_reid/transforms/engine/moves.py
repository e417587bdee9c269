"""The interface through which a sample's pixels, boxes, masks and keypoints are moved alike."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gluon_reid.core.columns import frozen
from gluon_reid.transforms.engine.tables import Colour, Pairs, Size
from gluon_reid.transforms.kernels.objects import clip_boxes


class MovedBoxes(NamedTuple):
    """Boxes clipped to the canvas. If any was `cut`, `kept` marks those of which enough is left."""

    boxes: np.ndarray
    kept: np.ndarray | None = None
    cut: np.ndarray | None = None


class Move(ABC):
    """Takes boxes, masks and keypoints from an image of size `source` to one of size `canvas`."""

    source: Size
    canvas: Size
    min_visible: float = 0.0
    pairs: Pairs | None = ()  # None leaves them to the chain or the dataset

    @property
    @abstractmethod
    def linear(self) -> np.ndarray:
        """The 2 x 2 matrix by which a step in x and y changes."""

    @property
    def area_scale(self) -> float:
        """The factor by which areas grow. It is negative if left and right change places."""
        (a, b), (c, d) = self.linear.tolist()
        return a * d - b * c

    @property
    def rotates(self) -> bool:
        """Whether it rotates or shears, after which the box around a moved box is too wide."""
        return bool(self.linear[0, 1] or self.linear[1, 0])

    def for_field(self, key: object, rows: np.ndarray | slice) -> "Move":
        """The move for these rows of one field of masks or keypoints."""
        return self

    @abstractmethod
    def move_points(self, points: np.ndarray) -> np.ndarray:
        """Points of shape (..., 2), as x and y from the image's corner."""

    @abstractmethod
    def move_boxes(self, boxes: np.ndarray) -> MovedBoxes:
        """Boxes of shape (N, 4), as corners."""

    @abstractmethod
    def move_masks(self, masks: np.ndarray, fill: int) -> np.ndarray:
        """Masks of shape (..., height, width), by the nearest pixel, with `fill` around them."""


class ImageMove(Move):
    """A move of our own steps, which can also be undone, and applied to any image."""

    fill: Colour

    @abstractmethod
    def restore_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes on the canvas, of shape (..., 4), as boxes on the source."""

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
        boxes, marks = np.array(moved, np.float64, order="C"), np.empty((2, len(moved)), bool)
        is_cut = clip_boxes(boxes, per_corner(self.canvas), float(self.min_visible), marks)
        return MovedBoxes(boxes, *marks) if is_cut else MovedBoxes(boxes)


def like(values: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Interpolated `values` in the dtype of `plane`."""
    return (values if plane.dtype.kind == "f" else values.round()).astype(plane.dtype)


@lru_cache(256)
def per_corner(size: Size) -> np.ndarray:
    """A (row, column) pair as (x, y, x, y), to add to boxes or to scale them."""
    return frozen([size[1], size[0], size[1], size[0]], np.float64)
