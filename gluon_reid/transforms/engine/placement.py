"""Resizes, flips, pads and crops: `Placements` for a group, and `Placement` for one sample."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gluon_reid.transforms.engine.moves import Move, MovedBoxes, like, per_corner
from gluon_reid.transforms.engine.pixels import Images
from gluon_reid.transforms.engine.resampled import Form, Resampled
from gluon_reid.transforms.engine.tables import Colour, Pairs, PlacementTable, Size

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
    fill: Colour = (0, 0, 0)
    min_visible: float = 0.0
    _: KW_ONLY
    window: tuple[Size, Size] | None = None
    upended: bool = False
    pairs: Pairs | None = ()
    by_centre: bool = False

    @property
    def mirrors(self) -> bool:
        return self.mirrored != self.upended

    @property
    def area_scale(self) -> float:
        return float(self._scale[:2].prod())

    def move_image(self, image: np.ndarray, channels_first: bool) -> np.ndarray:
        if image.dtype == np.uint8 and image.shape[2:] == (3,) and not channels_first:
            return self._on_canvas(self._resized(image), self.fill)
        return super().move_image(image, channels_first)

    def move_plane(self, plane: np.ndarray, fill: float) -> np.ndarray:
        if self.scaled == self._window[1]:
            return self._on_canvas(self._resized(plane), fill)
        return self._on_canvas(like(self._resized(plane.astype(np.float32)), plane), fill)

    def move_masks(self, masks: np.ndarray, fill: int) -> np.ndarray:
        for axis, start, length, scaled in zip((-2, -1), *self._window, self.scaled, strict=True):
            if (length, scaled) != (masks.shape[axis],) * 2:
                nearest = start + (2 * np.arange(scaled) + 1) * length // (2 * scaled)
                masks = masks.take(nearest, axis)
        canvas = np.zeros((*masks.shape[:-2], *self.canvas), masks.dtype)
        if fill:
            canvas[...] = fill
        self._paste(np.moveaxis(masks, (-2, -1), (0, 1)), np.moveaxis(canvas, (-2, -1), (0, 1)))
        return canvas

    def move_points(self, points: np.ndarray) -> np.ndarray:
        scale, origin = self._scale[:2], per_corner(self._window[0])[:2]
        scaled = (points - origin) * scale
        flipped = np.where((self.mirrored, self.upended), self.scaled[::-1] - scaled, scaled)
        return flipped + self.corner[::-1]

    def move_boxes(self, boxes: np.ndarray) -> MovedBoxes:
        if not len(boxes):
            return MovedBoxes(boxes)
        if self.window:
            boxes = boxes - per_corner(self.window[0])
        scaled = boxes.astype(np.float64) if self.scaled == self._window[1] else boxes * self._scale
        moved = self._mirror(scaled) + per_corner(self.corner)
        ends = zip(self.corner, self.scaled, self.canvas, strict=True)
        if not self.window and all(at >= 0 and at + length <= room for at, length, room in ends):
            return MovedBoxes(np.minimum(np.maximum(moved, 0), per_corner(self.canvas)))
        return self._clipped(moved)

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


class Placements(NamedTuple):
    """The parameters of a step that resizes, flips, pads or crops. See `Placement` for the rest."""

    table: PlacementTable
    fill: Colour = (0, 0, 0)
    min_visible: float = 0.0
    pairs: Pairs | None = ()
    by_centre: bool = False

    def move(self, row: int, size: Size) -> Placement:
        """What happens to the sample in this row, whose image has this size."""
        start, length, scaled, corner, flips, canvas = map(tuple, self.table[row].T.tolist())
        return Placement(
            size,
            scaled,
            canvas,
            corner,
            bool(flips[1]),
            self.fill,
            self.min_visible,
            window=None if length == size else (start, length),
            upended=bool(flips[0]),
            pairs=self.pairs,
            by_centre=self.by_centre,
        )

    def move_images(self, images: Images, form: Form) -> Images:
        resampled = Resampled.of(images)
        resampled.place(self.table, self.fill)
        return resampled
