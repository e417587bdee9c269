"""Transforms that move pixels, and a sample's boxes, masks and keypoints with them."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.transforms.base import (
    RandomSource,
    checked_colour,
    require_length,
    require_range,
    size_of,
)
from gluon_reid.transforms.engine import random_params, rules
from gluon_reid.transforms.engine.folding import placements
from gluon_reid.transforms.engine.groups import Group, as_pixels
from gluon_reid.transforms.engine.moves import Move, Size
from gluon_reid.transforms.engine.placement import Placement
from gluon_reid.transforms.engine.resampled import Resampled
from gluon_reid.transforms.engine.stages import Context, Staged, moving_rows, seeds_of, unfit_image
from gluon_reid.transforms.targets import image_of, moved, must_move, with_image

# Left and right: eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
COCO_KEYPOINT_PAIRS = tuple((left, left + 1) for left in range(1, 17, 2))


class Geometric(Staged):
    """A transform that is described by a `Placement`. It writes `draw`, `rule` or `place`."""

    is_random: ClassVar[bool] = False
    only_scales: ClassVar[bool] = False

    suits_threads = joins_stages = True

    def draw(self, sizes: np.ndarray, seeds: np.ndarray, samples: Sequence[Any]) -> np.ndarray:
        """What happens to images of these heights and widths, as `layout.placements` gives it."""
        if self.rule is None:
            raise NotImplementedError(f"{type(self).__name__} must define place(size, source)")
        return rules.follow(rules.program_of([(None, self.rule)]), sizes, seeds)[0][0]

    def move_of(self, size: Size, drawn: np.ndarray) -> Move:
        """One image's part of what `draw` gave."""
        names = ("fill", "min_visible", "pairs", "by_centre")
        options = {name: getattr(self, name) for name in names if hasattr(self, name)}
        return Placement.from_row(size, drawn, **options)

    def place(self, size: Size, source: RandomSource) -> Any:
        """What happens to an image of this height and width."""
        return self.move_of(size, self.draw(np.array([size]), seeds_of(source), [None])[0])

    def output_size(self, size: Size | None) -> Size | None:
        """The size of every result, if known, given that of every input, if known."""
        return size and self.place(size, RandomSource(0)).canvas

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        assert group.images is not None
        sizes = group.images.sizes
        drawn = self.draw(sizes, seeds, group.samples)
        self.move_fields(group, sizes, drawn)
        self.move_images(group, drawn)

    def move_fields(self, group: Group, sizes: np.ndarray, drawn: np.ndarray) -> None:
        if rows := moving_rows(group, self, self.only_scales, sizes):
            group.samples = samples = list(group.samples)
            for row in rows:
                move = self.move_of(tuple(sizes[row].tolist()), drawn[row])
                samples[row] = moved(samples[row], move)

    def move_images(self, group: Group, drawn: np.ndarray) -> None:
        assert isinstance(group.images, Resampled)
        group.images.place(drawn, getattr(self, "fill", (0, 0, 0)))

    def apply(self, image: np.ndarray, source: RandomSource) -> np.ndarray:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return self.apply_plainly(sample, source)

    def apply_plainly(self, sample: Any, source: RandomSource) -> Any:
        return self._moved_by(lambda size: self.place(size, source), sample)

    def _moved_by(self, place: Callable[[Size], Move], sample: Any) -> Any:
        image = as_pixels(image_of(sample))
        if image.ndim not in (2, 3) or image.dtype.kind not in "uif" or not image.size:
            raise unfit_image(self, image)
        height, width = size_of(image)
        move = place((height, width))
        if must_move(sample, (height, width), type(self).__name__, self.only_scales):
            sample = moved(sample, move)
        return with_image(sample, move.move_image(image))


def _scaled(sizes: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.maximum(np.rint(sizes * scales[:, None]), 1)


def fitted(sizes: np.ndarray, height: int, width: int) -> np.ndarray:
    """The largest sizes of the same aspect ratios within `height` x `width`."""
    scales = np.minimum(height / sizes[:, 0], width / sizes[:, 1])
    return np.maximum((sizes * scales[:, None] + 0.5).astype(np.int64), 1)


@dataclass(frozen=True, kw_only=True)
class Resize(Geometric):
    """Bilinear and antialiased. With only one of the two lengths, the aspect ratio is kept.

    >>> transforms.Resize(height=60)(image).shape
    (60, 80, 3)
    """

    height: int | None = None
    width: int | None = None

    scales = only_scales = True

    def __post_init__(self) -> None:
        if self.height is None and self.width is None:
            raise DataError("Resize needs height=, width= or both")
        for name in ("height", "width"):
            if getattr(self, name) is not None:
                require_length(name, getattr(self, name))

    def output_size(self, size: Size | None) -> Size | None:
        if self.height and self.width:
            return self.height, self.width
        return super().output_size(size)

    @property
    def rule(self) -> rules.Rule | None:
        return (rules.SCALE, self.height, self.width) if self.height and self.width else None

    def draw(self, sizes: np.ndarray, seeds: np.ndarray, samples: Sequence[Any]) -> np.ndarray:
        if self.rule:
            return super().draw(sizes, seeds, samples)
        scales = self.height / sizes[:, 0] if self.height else (self.width or 0) / sizes[:, 1]
        return placements(sizes, scaled=_scaled(sizes, scales))


@dataclass(frozen=True, kw_only=True)
class ResizeShort(Geometric):
    """Scales the short side to `short`, or less if the long side would pass `max_size`.

    With `round_down`, the other side is cut to whole pixels as torchvision cuts it, not rounded.

    >>> transforms.ResizeShort(short=240)(image).shape
    (240, 320, 3)
    """

    short: int
    max_size: int | None = None
    round_down: bool = False

    scales = only_scales = True

    def __post_init__(self) -> None:
        require_length("short", self.short)
        if self.max_size is not None:
            require_int("max_size", self.max_size)

    def draw(self, sizes: np.ndarray, seeds: np.ndarray, samples: Sequence[Any]) -> np.ndarray:
        limits = (self.max_size or np.inf) / sizes.max(axis=1)
        scales = np.minimum(self.short / sizes.min(axis=1), limits)
        if self.round_down:
            return placements(sizes, scaled=np.maximum(sizes * scales[:, None] + 1e-9, 1))
        return placements(sizes, scaled=_scaled(sizes, scales))


@dataclass(frozen=True, kw_only=True)
class ToSize(Geometric):
    """A step whose results are all `height` x `width`."""

    height: int
    width: int

    def __post_init__(self) -> None:
        require_length("height", self.height)
        require_length("width", self.width)

    def output_size(self, size: Size | None) -> Size:
        return self.height, self.width


@dataclass(frozen=True, kw_only=True)
class _OnCanvas(ToSize):
    fill: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "fill", checked_colour(self.fill))


@dataclass(frozen=True, kw_only=True)
class Letterbox(_OnCanvas):
    """Scales the image to fit `height` x `width`, keeps its aspect ratio, and centres it.

    >>> transforms.Letterbox(height=64, width=64)(image).shape
    (64, 64, 3)
    """

    fill: Any = 114

    scales = True

    def draw(self, sizes: np.ndarray, seeds: np.ndarray, samples: Sequence[Any]) -> np.ndarray:
        canvas, scaled = (self.height, self.width), fitted(sizes, self.height, self.width)
        return placements(sizes, scaled=scaled, offset=(canvas - scaled) // 2, canvas=canvas)


@dataclass(frozen=True, kw_only=True)
class _Crop(_OnCanvas):
    min_visible: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_visible", self.min_visible, 0, 1)


@dataclass(frozen=True, kw_only=True)
class RandomCrop(_Crop):
    """Cuts out `height` x `width`; a smaller image lands at random on a canvas of `fill`.

    A box is dropped if less than `min_visible` of its area is left.

    >>> transforms.RandomCrop(height=50, width=60)(image, rng=0).shape
    (50, 60, 3)
    """

    is_random = True

    def draw(self, sizes: np.ndarray, seeds: np.ndarray, samples: Sequence[Any]) -> np.ndarray:
        room = (self.height, self.width) - sizes
        offset = random_params.corners(seeds, np.abs(room)) * np.sign(room)
        return placements(sizes, offset=offset, canvas=(self.height, self.width))


@dataclass(frozen=True, kw_only=True)
class CenterCrop(_Crop):
    """Cuts `height` x `width` out of the middle; a smaller image is padded with `fill`.

    >>> transforms.CenterCrop(height=100, width=150)(sample).boxes.tolist()
    [[5.0, 10.0, 45.0, 70.0]]
    """

    def draw(self, sizes: np.ndarray, seeds: np.ndarray, samples: Sequence[Any]) -> np.ndarray:
        room = (self.height, self.width) - sizes
        offset = np.where(room > 0, room // 2, np.rint(room / 2))  # rounded as torchvision does
        return placements(sizes, offset=offset, canvas=(self.height, self.width))


@dataclass(frozen=True)
class _Flip(Geometric):
    p: float = 0.5
    _: KW_ONLY
    pairs: tuple[tuple[int, int], ...] = ()

    is_random = selects = True

    def __post_init__(self) -> None:
        require_range("p", self.p, 0, 1)
        try:
            pairs = {(min(left, right), max(left, right)) for left, right in self.pairs}
        except (TypeError, ValueError):
            raise DataError(f"pairs must be like ((1, 2), (3, 4)), not {self.pairs!r}") from None
        numbers = [number for pair in pairs for number in pair]
        for number in numbers:
            require_int("a keypoint's number in pairs", number, minimum=0)
        if len(set(numbers)) < len(numbers):
            raise DataError(f"pairs must give a keypoint one partner, but is {self.pairs!r}")
        object.__setattr__(self, "pairs", tuple(sorted(pairs)))


@dataclass(frozen=True)
class RandomFlip(_Flip):
    """Mirrors left and right, with probability `p`. The keypoints in `pairs` then change places.

    >>> transforms.RandomFlip(p=1)(sample).boxes.tolist()
    [[110.0, 20.0, 150.0, 80.0]]
    """

    @property
    def rule(self) -> rules.Rule:
        return rules.FLIP, 0, self.p


@dataclass(frozen=True)
class RandomVerticalFlip(_Flip):
    """Mirrors top and bottom, with probability `p`. The keypoints in `pairs` then change places.

    >>> transforms.RandomVerticalFlip(p=1)(sample).boxes.tolist()
    [[10.0, 40.0, 50.0, 100.0]]
    """

    @property
    def rule(self) -> rules.Rule:
        return rules.FLIP, self.p, 0


@dataclass(frozen=True)
class PadCrop(Geometric):
    """Pads every side with `padding` pixels of `fill`, and crops at random to the former size.

    >>> transforms.PadCrop(padding=10)(image, rng=0).shape
    (120, 160, 3)
    """

    padding: int = 10
    _: KW_ONLY
    fill: Any = 0

    is_random = True

    def __post_init__(self) -> None:
        require_length("padding", self.padding, minimum=0)
        object.__setattr__(self, "fill", checked_colour(self.fill))

    @property
    def rule(self) -> rules.Rule:
        return rules.SHIFT, self.padding
