"""Steps that resize, crop, pad and flip, and move boxes, masks and keypoints with the pixels."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms.arguments import Fill, checked_colour, require_length
from gluon_reid.transforms.engine.placement import Placements
from gluon_reid.transforms.engine.random_params import Rule
from gluon_reid.transforms.engine.step import Effect, Geometric, Inputs, follow
from gluon_reid.transforms.engine.tables import Pairs, Size, Sizes, placement_table
from gluon_reid.transforms.kernels.randomness import CROP, FLIP, PAD, SCALE, SHIFT

# Left and right: eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
COCO_KEYPOINT_PAIRS = tuple((left, left + 1) for left in range(1, 17, 2))


def _scaled(sizes: Sizes, scales: np.ndarray) -> np.ndarray:
    return np.maximum(np.rint(sizes * scales[:, None]), 1)


def fitted(sizes: Sizes, height: int, width: int) -> np.ndarray:
    """The largest sizes of the same aspect ratios within `height` x `width`."""
    scales = np.minimum(height / sizes[:, 0], width / sizes[:, 1])
    return np.maximum((sizes * scales[:, None] + 0.5).astype(np.int64), 1)


@public("gluon_reid.transforms")
@dataclass(frozen=True, kw_only=True)
class Resize(Geometric):
    """Resizes, bilinear and antialiased.

    Args:
        height, width: The size of the result. With only one, the aspect ratio is kept.

    >>> transforms.Resize(height=60)(image).shape
    (60, 80, 3)
    """

    height: int | None = None
    width: int | None = None

    effect = Effect.STRETCH
    is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.height is None and self.width is None:
            raise DataError("Resize needs height=, width= or both")

    def output_size(self, size: Size | None) -> Size | None:
        if self.height and self.width:
            return self.height, self.width
        return super().output_size(size)

    @property
    def rule(self) -> Rule | None:
        return Rule(SCALE, (self.height, self.width)) if self.height and self.width else None

    def make_params(self, inputs: Inputs) -> Placements:
        sizes = inputs.sizes
        if self.rule:
            return follow(self.rule, inputs)
        scales = self.height / sizes[:, 0] if self.height else (self.width or 0) / sizes[:, 1]
        return Placements(placement_table(sizes, scaled=_scaled(sizes, scales)))


@public("gluon_reid.transforms")
@dataclass(frozen=True, kw_only=True)
class ResizeShort(Geometric):
    """Resizes so that the short side has a given length, and keeps the aspect ratio.

    Args:
        short: The length of the short side.
        max_size: The most for the long side. The short one then gets less.
        round_down: Whether to cut lengths to whole pixels, as torchvision does, and not round.

    >>> transforms.ResizeShort(short=240)(image).shape
    (240, 320, 3)
    """

    short: int
    max_size: int | None = None
    round_down: bool = False

    effect = Effect.STRETCH
    is_random = False

    def make_params(self, inputs: Inputs) -> Placements:
        sizes = inputs.sizes
        short, long = sizes.min(axis=1, keepdims=True), sizes.max(axis=1, keepdims=True)
        if not self.round_down:
            scales = np.minimum(self.short / short, (self.max_size or np.inf) / long)
            return Placements(placement_table(sizes, scaled=_scaled(sizes, scales[:, 0])))
        scaled = sizes * self.short // short
        if self.max_size:  # torchvision scales the size that it has already cut
            long = scaled.max(axis=1, keepdims=True)
            scaled = np.where(long > self.max_size, scaled * self.max_size // long, scaled)
        return Placements(placement_table(sizes, scaled=np.maximum(scaled, 1)))


@dataclass(frozen=True, kw_only=True)
class ToSize(Geometric):
    """A step whose results are all `height` x `width`."""

    height: int
    width: int

    def output_size(self, size: Size | None) -> Size:
        return self.height, self.width


@public("gluon_reid.transforms")
@dataclass(frozen=True, kw_only=True)
class Letterbox(ToSize):
    """Scales the image to fit `height` x `width`, keeps its aspect ratio, and centres it.

    Args:
        height, width: The size of the result.
        fill: The colour of the margins: one grey level, or red, green and blue.

    >>> transforms.Letterbox(height=64, width=64)(image).shape
    (64, 64, 3)
    """

    fill: Fill = 114

    effect = Effect.SCALE
    is_random = False

    def make_params(self, inputs: Inputs) -> Placements:
        sizes = inputs.sizes
        canvas, scaled = (self.height, self.width), fitted(sizes, self.height, self.width)
        table = placement_table(sizes, scaled=scaled, offset=(canvas - scaled) // 2, canvas=canvas)
        return Placements(table, checked_colour(self.fill))


@dataclass(frozen=True, kw_only=True)
class _Crop(ToSize):
    fill: Fill = 0
    min_visible: float = 0.0

    effect = Effect.PLACE


@public("gluon_reid.transforms")
@dataclass(frozen=True, kw_only=True)
class RandomCrop(_Crop):
    """Cuts out a random window. A smaller image lands at random on the canvas.

    Args:
        height, width: The size of the result.
        fill: The colour of the margins: one grey level, or red, green and blue.
        min_visible: An object is dropped if less than this share of it is left.

    >>> transforms.RandomCrop(height=50, width=60)(image, rng=0).shape
    (50, 60, 3)
    """

    @property
    def rule(self) -> Rule:
        return Rule(CROP, (self.height, self.width), checked_colour(self.fill), self.min_visible)


@public("gluon_reid.transforms")
@dataclass(frozen=True, kw_only=True)
class CenterCrop(_Crop):
    """Cuts a window out of the middle. A smaller image is padded.

    Args:
        height, width: The size of the result.
        fill: The colour of the margins: one grey level, or red, green and blue.
        min_visible: An object is dropped if less than this share of it is left.

    >>> transforms.CenterCrop(height=100, width=150)(sample).boxes.tolist()
    [[5.0, 10.0, 45.0, 70.0]]
    """

    is_random = False

    def make_params(self, inputs: Inputs) -> Placements:
        sizes = inputs.sizes
        room = (self.height, self.width) - sizes
        offset = np.where(room > 0, room // 2, np.rint(room / 2))  # rounded as torchvision does
        table = placement_table(sizes, offset=offset, canvas=(self.height, self.width))
        return Placements(table, checked_colour(self.fill), self.min_visible)


@dataclass(frozen=True)
class _Flip(Geometric):
    p: float = 0.5
    _: KW_ONLY
    pairs: Pairs | None = None

    effect = Effect.SELECT


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomFlip(_Flip):
    """Mirrors left and right.

    Args:
        p: The probability that a sample is changed.
        pairs: The keypoints that then change places. None takes the dataset's `keypoint_pairs`.

    >>> transforms.RandomFlip(p=1)(sample).boxes.tolist()
    [[110.0, 20.0, 150.0, 80.0]]
    """

    @property
    def rule(self) -> Rule:
        return Rule(FLIP, (0, self.p), pairs=self.pairs if self.p else ())


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomVerticalFlip(_Flip):
    """Mirrors top and bottom.

    Args:
        p: The probability that a sample is changed.
        pairs: The keypoints that then change places. None takes the dataset's `keypoint_pairs`.

    >>> transforms.RandomVerticalFlip(p=1)(sample).boxes.tolist()
    [[10.0, 40.0, 50.0, 100.0]]
    """

    @property
    def rule(self) -> Rule:
        return Rule(FLIP, (self.p, 0), pairs=self.pairs if self.p else ())


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class PadCrop(Geometric):
    """Pads every side, and crops at random to the former size.

    Args:
        padding: The pixels on each side.
        fill: The colour of the margins: one grey level, or red, green and blue.

    >>> transforms.PadCrop(padding=10)(image, rng=0).shape
    (120, 160, 3)
    """

    padding: int = 10
    _: KW_ONLY
    fill: Fill = 0

    effect = Effect.PLACE

    def __post_init__(self) -> None:
        super().__post_init__()
        require_length("padding", self.padding, minimum=0)

    @property
    def rule(self) -> Rule:
        return Rule(SHIFT, (self.padding,), checked_colour(self.fill))


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class Pad(Geometric):
    """Adds margins.

    Args:
        padding: The pixels on every side, or those on the left, top, right and bottom.
        fill: The colour of the margins: one grey level, or red, green and blue.

    >>> transforms.Pad(4)(image).shape
    (128, 168, 3)
    """

    padding: int | tuple[int, int, int, int]
    _: KW_ONLY
    fill: Fill = 0

    effect = Effect.PLACE
    is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.padding) not in ((), (4,)):
            raise DataError(f"padding must be one number or four, not {self.padding!r}")
        for side in np.ravel(self.padding).tolist():
            require_length("padding", side, minimum=0)

    @property
    def rule(self) -> Rule:
        left, top, right, bottom = np.broadcast_to(self.padding, 4).tolist()
        return Rule(PAD, (top, left, bottom, right), checked_colour(self.fill))
