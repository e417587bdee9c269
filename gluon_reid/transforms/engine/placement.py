"""One description of any resize, flip, pad or crop."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from PIL import Image

from gluon_reid.transforms.engine.moves import Move, Size, like, per_corner

# The orders of a box's numbers after a flip.
_LEFT_RIGHT, _TOP_BOTTOM = np.array([(2, 1, 0, 3), (0, 3, 2, 1)])


@dataclass(frozen=True)
class Placement(Move):
    """An image of size `source` is scaled, perhaps mirrored, and put on a `canvas` at `corner`.

    The corner is (top, left), and is negative where the image is cut. With a `window`, a corner
    and a size, only that part of the image is taken. `upended` mirrors top and bottom. `by_centre`
    drops the boxes whose centres are cut away.
    """

    source: Size
    scaled: Size
    canvas: Size
    corner: Size = (0, 0)
    mirrored: bool = False
    fill: tuple[int, ...] = (0, 0, 0)
    min_visible: float = 0.0
    _: KW_ONLY
    window: tuple[Size, Size] | None = None
    upended: bool = False
    pairs: tuple[tuple[int, int], ...] = ()
    by_centre: bool = False

    @classmethod
    def from_row(cls, source: Size, row: np.ndarray, **options: Any) -> "Placement":
        """From one image's part of a table of `layout.placements`."""
        start, length, scaled, corner, flips, canvas = map(tuple, row.T.tolist())
        window = None if length == source else (start, length)
        upended, mirrored = map(bool, flips)
        return cls(
            source, scaled, canvas, corner, mirrored, window=window, upended=upended, **options
        )

    @property
    def swapped_keypoints(self) -> tuple[tuple[int, int], ...]:
        return self.pairs if self.mirrored != self.upended else ()

    def move_image(self, image: np.ndarray) -> np.ndarray:
        if image.dtype == np.uint8 and image.shape[2:] == (3,):
            return self._on_canvas(self._resized(image), self.fill)
        return super().move_image(image)

    def move_plane(self, plane: np.ndarray, fill: float) -> np.ndarray:
        if self.scaled == self._window[1]:
            return self._on_canvas(self._resized(plane), fill)
        return self._on_canvas(like(self._resized(plane.astype(np.float32)), plane), fill)

    def move_masks(self, masks: np.ndarray) -> np.ndarray:
        for axis, start, length, scaled in zip((-2, -1), *self._window, self.scaled, strict=True):
            if (length, scaled) != (masks.shape[axis],) * 2:
                nearest = start + (2 * np.arange(scaled) + 1) * length // (2 * scaled)
                masks = masks.take(nearest, axis)
        canvas = np.zeros((*masks.shape[:-2], *self.canvas), masks.dtype)
        self._paste(np.moveaxis(masks, (-2, -1), (0, 1)), np.moveaxis(canvas, (-2, -1), (0, 1)))
        return canvas

    def move_points(self, points: np.ndarray) -> np.ndarray:
        scale, origin = self._scale[:2], per_corner(self._window[0])[:2]
        scaled = (points - origin) * scale
        flipped = np.where((self.mirrored, self.upended), self.scaled[::-1] - scaled, scaled)
        return flipped + self.corner[::-1]

    def move_boxes(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if not len(boxes):
            return boxes, None
        if self.window:
            boxes = boxes - per_corner(self.window[0])
        scaled = boxes.astype(np.float64) if self.scaled == self._window[1] else boxes * self._scale
        moved = self._mirror(scaled) + per_corner(self.corner)
        ends = zip(self.corner, self.scaled, self.canvas, strict=True)
        if not self.window and all(at >= 0 and at + length <= room for at, length, room in ends):
            return np.minimum(np.maximum(moved, 0), per_corner(self.canvas)), None
        boxes, kept = self._clipped(moved)
        if self.by_centre and kept is not None:
            centres = (moved[:, :2] + moved[:, 2:]) / 2
            kept &= ((centres > 0) & (centres < self.canvas[::-1])).all(axis=1)
        return boxes, kept

    def restore_boxes(self, boxes: np.ndarray) -> np.ndarray:
        unscaled = self._mirror(boxes - per_corner(self.corner)) / self._scale
        return (unscaled + per_corner(self._window[0])).clip(0, per_corner(self.source))

    @property
    def _window(self) -> tuple[Size, Size]:
        return self.window or ((0, 0), self.source)

    @property
    def _scale(self) -> np.ndarray:
        return per_corner(self.scaled) / per_corner(self._window[1])

    def _mirror(self, boxes: np.ndarray) -> np.ndarray:
        height, width = self.scaled
        if self.mirrored:
            boxes = per_corner((0, width)) + boxes.take(_LEFT_RIGHT, -1) * per_corner((1, -1))
        if self.upended:
            boxes = per_corner((height, 0)) + boxes.take(_TOP_BOTTOM, -1) * per_corner((-1, 1))
        return boxes

    def _resized(self, image: np.ndarray) -> np.ndarray:
        (top, left), (height, width) = self._window
        image = image[top : top + height, left : left + width]
        if self.scaled == (height, width):
            return image
        # Pillow widens the filter when it shrinks, so the result is antialiased.
        return np.asarray(
            Image.fromarray(image).resize(self.scaled[::-1], Image.Resampling.BILINEAR)
        )

    def _on_canvas(self, image: np.ndarray, fill: Any) -> np.ndarray:
        canvas = np.empty((*self.canvas, *image.shape[2:]), image.dtype)
        if self.canvas != self.scaled or self.corner != (0, 0):
            canvas[:] = np.full(canvas.shape[1:], fill, image.dtype)  # quicker by rows
        self._paste(image, canvas)
        return canvas

    def _paste(self, image: np.ndarray, canvas: np.ndarray) -> None:
        image = image[:: -1 if self.upended else 1, :: -1 if self.mirrored else 1]
        (top, left), (height, width) = self.corner, self.scaled
        there = canvas[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        there[...] = image[max(-top, 0) :, max(-left, 0) :][: there.shape[0], : there.shape[1]]
