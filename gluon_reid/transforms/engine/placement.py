"""Resizes, flips, pads and crops: `Placements` for a group, and `Placement` for one sample."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gluon_reid.transforms.engine.moves import ImageMove, MovedBoxes, like, per_corner
from gluon_reid.transforms.engine.pixels import Images
from gluon_reid.transforms.engine.resampled import Form, Resampled
from gluon_reid.transforms.engine.tables import Colour, Pairs, PlacementTable, Size
from gluon_reid.transforms.kernels.objects import gather_masks

# The orders of a box's numbers after a flip.
_LEFT_RIGHT, _TOP_BOTTOM = np.array([(2, 1, 0, 3), (0, 3, 2, 1)])


class Placement(ImageMove):
    """One row of `Placements`, for an image of size `source`.

    A `window` of it (a corner and a size) is scaled, perhaps mirrored or upended, and put on the
    canvas at `corner`, which is (top, left), and is negative where the image is cut.
    """

    rotates = False

    def __init__(self, params: "Placements", row: int, source: Size) -> None:
        table, self.fill, self.min_visible, self.pairs, self.by_centre = params
        start, length, self.scaled, self.corner, flips, self.canvas = zip(
            *table[row].tolist(), strict=True
        )
        self.source, self.window = source, (start, length)
        self.upended, self.mirrored = map(bool, flips)

    @property
    def linear(self) -> np.ndarray:
        return np.diag(self._scale[:2] * (1 - 2 * self.mirrored, 1 - 2 * self.upended))

    def move_image(self, image: np.ndarray, channels_first: bool) -> np.ndarray:
        if image.dtype == np.uint8 and image.shape[2:] == (3,) and not channels_first:
            return self._on_canvas(self._resized(image), self.fill)
        return super().move_image(image, channels_first)

    def move_plane(self, plane: np.ndarray, fill: float) -> np.ndarray:
        if self.scaled == self.window[1]:
            return self._on_canvas(self._resized(plane), fill)
        return self._on_canvas(like(self._resized(plane.astype(np.float32)), plane), fill)

    def move_masks(self, masks: np.ndarray, fill: int) -> np.ndarray:
        is_in_place = self.corner == (0, 0) and not (self.mirrored or self.upended)
        if is_in_place and self.source == self.window[1] == self.scaled == self.canvas:
            return masks
        rows, columns = self.nearest()
        canvas = np.zeros((*masks.shape[:-2], *self.canvas), masks.dtype)
        if fill:
            canvas[..., rows < 0, :] = canvas[..., columns < 0] = fill
        bits = f"u{masks.itemsize}"
        planes = np.ascontiguousarray(masks).view(bits).reshape(-1, *self.source)
        gather_masks(planes, rows, columns, canvas.view(bits).reshape(-1, *self.canvas))
        return canvas

    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """The source's row for each of the canvas's, or -1 in the margins, and so for columns."""
        return self._nearest(0, self.upended), self._nearest(1, self.mirrored)

    def _nearest(self, axis: int, is_flipped: bool) -> np.ndarray:
        (start, length), scaled = (pair[axis] for pair in self.window), self.scaled[axis]
        places = np.arange(self.canvas[axis], dtype=np.int64) - self.corner[axis]
        places = scaled - 1 - places if is_flipped else places
        nearest = start + (2 * places + 1) * length // (2 * scaled)
        return np.where((places >= 0) & (places < scaled), nearest, -1)

    def move_points(self, points: np.ndarray) -> np.ndarray:
        scale, origin = self._scale[:2], per_corner(self.window[0])[:2]
        scaled = (points - origin) * scale
        flipped = np.where((self.mirrored, self.upended), self.scaled[::-1] - scaled, scaled)
        return flipped + self.corner[::-1]

    def move_boxes(self, boxes: np.ndarray) -> MovedBoxes:
        if not len(boxes):
            return MovedBoxes(boxes)
        is_whole = self.window[1] == self.source
        if not is_whole:
            boxes = boxes - per_corner(self.window[0])
        scaled = boxes.astype(np.float64) if self.scaled == self.window[1] else boxes * self._scale
        moved = self._mirror(scaled) + per_corner(self.corner)
        ends = zip(self.corner, self.scaled, self.canvas, strict=True)
        if is_whole and all(at >= 0 and at + length <= room for at, length, room in ends):
            return MovedBoxes(np.minimum(np.maximum(moved, 0), per_corner(self.canvas)))
        result = self._clipped(moved)
        if self.by_centre and result.kept is not None:
            centres = (moved[:, :2] + moved[:, 2:]) / 2
            is_lost = ~((centres > 0) & (centres < self.canvas[::-1])).all(axis=1)
            result.boxes[is_lost], result.kept[is_lost] = 0, False
        return result

    def restore_boxes(self, boxes: np.ndarray) -> np.ndarray:
        unscaled = self._mirror(boxes - per_corner(self.corner)) / self._scale
        return (unscaled + per_corner(self.window[0])).clip(0, per_corner(self.source))

    @property
    def _scale(self) -> np.ndarray:
        return per_corner(self.scaled) / per_corner(self.window[1])

    def _mirror(self, boxes: np.ndarray) -> np.ndarray:
        height, width = self.scaled
        if self.mirrored:
            boxes = per_corner((0, width)) + boxes.take(_LEFT_RIGHT, -1) * per_corner((1, -1))
        if self.upended:
            boxes = per_corner((height, 0)) + boxes.take(_TOP_BOTTOM, -1) * per_corner((-1, 1))
        return boxes

    def _resized(self, image: np.ndarray) -> np.ndarray:
        (top, left), (height, width) = self.window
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
        image = image[:: -1 if self.upended else 1, :: -1 if self.mirrored else 1]
        (top, left), (height, width) = self.corner, self.scaled
        there = canvas[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        there[...] = image[max(-top, 0) :, max(-left, 0) :][: there.shape[0], : there.shape[1]]
        return canvas


class Placements(NamedTuple):
    """The parameters of a step that resizes, flips, pads or crops."""

    table: PlacementTable
    fill: Colour = (0, 0, 0)
    min_visible: float = 0.0
    pairs: Pairs | None = ()
    by_centre: bool = False  # whether an object is dropped with the centre of its box

    def move(self, row: int, size: Size) -> Placement:
        """What happens to the sample in this row, whose image has this size."""
        return Placement(self, row, size)

    def move_images(self, images: Images, form: Form) -> Images:
        resampled = Resampled.of(images)
        resampled.place(self.table, self.fill)
        return resampled
