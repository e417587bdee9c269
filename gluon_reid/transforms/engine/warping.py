"""Affine warps, bilinear, with the edges blended into the fill: `Warps`, and `Warp` for one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32

from gluon_reid.images import bulk
from gluon_reid.images.bulk import Patches
from gluon_reid.transforms.engine.moves import ImageMove, MovedBoxes, like, per_corner
from gluon_reid.transforms.engine.pixels import ArrayImages, Computed, Images, Render, whole
from gluon_reid.transforms.engine.resampled import Form
from gluon_reid.transforms.engine.tables import Colour, Needs, Size, Sizes, Spans
from gluon_reid.transforms.kernels.warp import warp

_REACH = np.array([-1, -1, 2, 2])


def inverse(matrices: np.ndarray) -> np.ndarray:
    """The inverses of matrices of shape (..., 2, 3), which take (x, y, 1) to the new x and y."""
    a, b, x, c, d, y = matrices.reshape(-1, 6).T
    undone = np.array([d, -b, b * y - d * x, -c, a, c * x - a * y]) / (a * d - b * c)
    return undone.T.copy().reshape(matrices.shape)


def _hulls(boxes: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """The upright boxes around moved ones. The matrices are one for all, or one for each."""
    across = matrices[..., 0, None] * boxes[..., None, 0::2]
    down = matrices[..., 1, None] * boxes[..., None, 1::2]
    low = np.minimum(across[..., 0], across[..., 1]) + np.minimum(down[..., 0], down[..., 1])
    high = np.maximum(across[..., 0], across[..., 1]) + np.maximum(down[..., 0], down[..., 1])
    return np.concatenate([low + matrices[..., 2], high + matrices[..., 2]], axis=-1)


class Warp(ImageMove):
    """One row of `Warps`. `matrix` takes (x, y, 1) on the source to x and y on the canvas."""

    def __init__(self, params: "Warps", row: int, source: Size) -> None:
        matrices, canvases, self.fill, self.min_visible = params
        self.source, self.canvas, self.matrix = source, tuple(canvases[row].tolist()), matrices[row]

    @property
    def linear(self) -> np.ndarray:
        return self.matrix[:, :2]

    def move_points(self, points: np.ndarray) -> np.ndarray:
        across, down, shift = self.matrix.T
        return points[..., :1] * across + points[..., 1:] * down + shift

    def move_boxes(self, boxes: np.ndarray) -> MovedBoxes:
        return self._clipped(_hulls(boxes, self.matrix))

    def restore_boxes(self, boxes: np.ndarray) -> np.ndarray:
        return _hulls(boxes, inverse(self.matrix)).clip(0, per_corner(self.source))

    def move_image(self, image: np.ndarray, channels_first: bool) -> np.ndarray:
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or channels_first:
            return super().move_image(image, channels_first)
        warped = Warped(ArrayImages([image]), self.matrix[None], np.array([self.canvas]), self.fill)
        return next(warped.patches(whole(warped.sizes))).image(0).copy()

    def move_masks(self, masks: np.ndarray, fill: int) -> np.ndarray:
        (height, width), (x, y) = self.source, np.floor(self._origins()).astype(np.int64)
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        flat = masks.reshape(*masks.shape[:-2], height * width)
        moved = flat.take((y * width + x) * inside, axis=-1)
        np.copyto(moved, np.array(fill, masks.dtype), where=~inside)
        return moved

    def move_plane(self, plane: np.ndarray, fill: float) -> np.ndarray:
        framed = np.pad(plane.astype(np.float64), (1, 2), constant_values=fill)
        x, y = (self._origins() + 0.5).clip(0, np.add(self.source[::-1], 1)[:, None, None])
        left, top = x.astype(np.int64), y.astype(np.int64)
        upper, lower = (
            framed[row, left] + (framed[row, left + 1] - framed[row, left]) * (x - left)
            for row in (top, top + 1)
        )
        return like(upper + (lower - upper) * (y - top), plane)

    def _origins(self) -> np.ndarray:
        """The x and the y on the source of the centre of each pixel of the canvas."""
        across, down, shift = inverse(self.matrix).T[..., None, None]
        rows, columns = (np.arange(length) + 0.5 for length in self.canvas)
        return across * columns + (down * rows[:, None] + shift)


class Warped(Computed):
    """Each image of `source` by its matrix, on a canvas of its size in `sizes`."""

    def __init__(
        self, source: Images, matrices: np.ndarray, sizes: Sizes, fill: Sequence[int]
    ) -> None:
        super().__init__(source, sizes)
        self._inverses, self._fill = inverse(matrices), np.array(fill, float32)

    def prepare(self, spans: Spans) -> tuple[Needs, Render]:
        corners = spans[:, [bulk.LEFT, bulk.TOP]]
        windows = np.hstack([corners, corners + spans[:, [bulk.WIDTH, bulk.HEIGHT]]])
        needs = np.zeros((len(spans), 6), np.int64)
        needs[:, [1, 0, 3, 2]] = np.floor(_hulls(windows, self._inverses)) + _REACH
        return needs, self._render

    def _render(self, run: Patches, pixels: np.ndarray, own: Spans) -> None:
        warp(run.pixels, run.spans, self._inverses[run.rows], self._fill, pixels, own)


class Warps(NamedTuple):
    """The parameters of a step that warps: matrices of shape (n, 2, 3), and the results' sizes."""

    matrices: np.ndarray
    canvases: Sizes
    fill: Colour = (0, 0, 0)
    min_visible: float = 0.0

    def move(self, row: int, size: Size) -> Warp:
        """What happens to the sample in this row, whose image has this size."""
        return Warp(self, row, size)

    def move_images(self, images: Images, form: Form) -> Images:
        return Warped(images, self.matrices, self.canvases, form.colour(self.fill))


def about(linear: np.ndarray, origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Matrices that apply `linear`, (images, 2, 2), and take each origin (x, y) to its target."""
    shifts = targets - linear[..., 0] * origins[:, :1] - linear[..., 1] * origins[:, 1:]
    return np.concatenate([linear, shifts[..., None]], axis=2)
