"""What a geometric step does to one sample, said once for pixels, boxes, masks and keypoints."""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from gluon_reid.core.columns import frozen
from gluon_reid.core.jit import brief_kernel
from gluon_reid.core.samples import spatial_axes

Size = tuple[int, int]


class Move(ABC):
    """From an image of size `source` to one of size `canvas`. Sizes are (height, width)."""

    source: Size
    canvas: Size
    fill: tuple[int, ...]
    min_visible: float

    @abstractmethod
    def move_points(self, points: np.ndarray) -> np.ndarray:
        """Points of shape (..., 2), as x and y from the image's corner."""

    @abstractmethod
    def move_boxes(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The boxes, clipped to the canvas, and which of them are kept, unless all are."""

    @abstractmethod
    def restore_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes on the canvas, of shape (..., 4), as boxes on the source."""

    @abstractmethod
    def move_masks(self, masks: np.ndarray) -> np.ndarray:
        """Masks of shape (..., height, width), by the nearest pixel, with 0 around them."""

    @abstractmethod
    def move_plane(self, plane: np.ndarray, fill: float) -> np.ndarray:
        """One channel, in its own dtype."""

    @property
    def swapped_keypoints(self) -> tuple[tuple[int, int], ...]:
        return ()

    def move_image(self, image: np.ndarray) -> np.ndarray:
        """An image of any number type, with its channels first, last or absent."""
        if image.ndim == 2:
            return self.move_plane(image, self.fill[0])
        axis = 0 if spatial_axes(image) == (1, 2) else 2
        planes = np.moveaxis(image, axis, 0)
        moved = [self.move_plane(plane, self.fill[at % 3]) for at, plane in enumerate(planes)]
        return np.stack(moved, axis)

    def _clipped(self, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        boxes, kept = np.array(moved, np.float64, order="C"), np.empty(len(moved), bool)
        is_cut = _clip(boxes, per_corner(self.canvas), float(self.min_visible), kept)
        return boxes, kept if is_cut else None


@brief_kernel
def _clip(boxes: np.ndarray, limits: np.ndarray, min_visible: float, kept: np.ndarray) -> bool:
    """Clip the boxes in place, mark those that are kept, and say if any was cut."""
    any_cut = False
    for row in range(len(boxes)):
        box, is_cut = boxes[row], False
        whole = (box[2] - box[0]) * (box[3] - box[1])
        for at in range(4):
            if not 0 <= box[at] <= limits[at]:
                is_cut = any_cut = True
                box[at] = 0 if box[at] < 0 else limits[at] if box[at] > 0 else np.nan
        area = (box[2] - box[0]) * (box[3] - box[1])
        kept[row] = not is_cut or (area > 0 and area >= min_visible * whole)
    return any_cut


def like(values: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Interpolated `values` in the dtype of `plane`."""
    return (values if plane.dtype.kind == "f" else values.round()).astype(plane.dtype)


@lru_cache(256)
def per_corner(size: Size) -> np.ndarray:
    return frozen([size[1], size[0], size[1], size[0]], np.float64)
