"""Crops of a random size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms.arguments import require_range
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.placement import Placements
from gluon_reid.transforms.engine.step import Effect, Geometric, Inputs
from gluon_reid.transforms.engine.tables import Size, placement_table
from gluon_reid.transforms.steps.geometry import ToSize
from gluon_reid.transforms.targets import boxes_of

_ATTEMPTS = 10
_ROUNDS = 50


@public("gluon_reid.transforms")
@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(ToSize):
    """Scales a random window to one size, as ImageNet's models are trained.

    If ten attempts do not fit in the image, it takes the middle.

    Args:
        height, width: The size of the result.
        area: The least and the most of the window's share of the image.
        aspect: The least and the most of its width over its height.
        min_visible: An object is dropped if less than this share of it is left.

    >>> transforms.RandomResizedCrop(height=64, width=64, area=(0.5, 1))(image, rng=0).shape
    (64, 64, 3)
    """

    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)
    min_visible: float = 0.0

    effect = Effect.SCALE

    def make_params(self, inputs: Inputs) -> Placements:
        sizes, seeds, _ = inputs
        chances = random_params.uniforms(seeds, 2 * _ATTEMPTS + 2)
        (least, most), (narrowest, widest) = self.area, self.aspect
        areas = (least + (most - least) * chances[:, :_ATTEMPTS]) * sizes.prod(1, keepdims=True)
        aspects = narrowest * np.exp(np.log(widest / narrowest) * chances[:, _ATTEMPTS:-2])
        tried = np.rint(np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2)))
        fits = ((tried > 0) & (tried <= sizes[:, None])).all(axis=2)
        found = fits.any(axis=1, keepdims=True)
        middle = np.clip(np.rint(sizes[:, ::-1] * (1 / narrowest, widest)), 1, sizes)
        length = np.where(found, tried[np.arange(len(sizes)), fits.argmax(axis=1)], middle)
        start = np.where(found, chances[:, -2:] * (sizes - length + 1), (sizes - length) // 2)
        table = placement_table(sizes, start=start, length=length, scaled=(self.height, self.width))
        return Placements(table, min_visible=self.min_visible)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomIoUCrop(Geometric):
    """SSD's crop (Liu et al., 2016): a window that overlaps some box by a random share.

    Objects whose centres are cut away are dropped.

    Args:
        min_scale, max_scale: Bounds of each side's share of the image's.
        min_aspect_ratio, max_aspect_ratio: Bounds of the window's width over its height.
        sampler_options: The overlaps to choose from. One of 1 or more leaves the image whole.
        trials: The windows that are tried for each choice.

    >>> len(transforms.RandomIoUCrop()(sample, rng=0).boxes)
    1
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    effect = Effect.SELECT

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("max_scale", self.max_scale, self.min_scale, 1)
        require_range("min_aspect_ratio", self.min_aspect_ratio, 0, 1000)
        require_range("max_aspect_ratio", self.max_aspect_ratio, self.min_aspect_ratio, 1000)
        given = self.sampler_options
        options = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1) if given is None else given
        if np.ndim(options) != 1 or not len(options):
            raise DataError(f"sampler_options must be a list of overlaps, not {given!r}")
        for option in options:
            require_range("each of sampler_options", option, 0, np.inf)
        object.__setattr__(self, "sampler_options", tuple(options))

    def output_size(self, size: Size | None) -> None:
        return None

    def make_params(self, inputs: Inputs) -> Placements:
        sizes, seeds, samples = inputs
        windows = np.zeros((len(sizes), 4), np.int64)
        for row, sample in enumerate(samples):
            if (boxes := boxes_of(sample)) is None:
                raise DataError(
                    "RandomIoUCrop needs a sample with a field named boxes; name the fields, as in "
                    "transforms.Compose(steps, fields=('image', 'boxes')), or use RandomResizedCrop"
                )
            windows[row] = self._window(sizes[row, ::-1], seeds[row : row + 1], boxes)
        table = placement_table(sizes, start=windows[:, 1::-1], length=windows[:, :1:-1])
        return Placements(table, by_centre=True)

    def _window(self, size: np.ndarray, seed: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The left, top, width and height of one sample's crop."""
        options = np.array(self.sampler_options)
        centres, areas = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).prod(1)
        for attempt in range(_ROUNDS if len(boxes) else 0):
            chances = random_params.uniforms(
                random_params.children(seed, attempt), 4 * self.trials + 1
            )[0]
            wanted = options[int(chances[-1] * len(options))]
            if wanted >= 1:
                break
            scales, places = chances[:-1].reshape(2, -1, 1, 2)
            sides = np.floor(size * (self.min_scale + (self.max_scale - self.min_scale) * scales))
            low = np.floor((size - sides) * places)
            inside = ((low < centres) & (centres < low + sides)).all(axis=2)
            shared = np.minimum(low + sides, boxes[:, 2:]) - np.maximum(low, boxes[:, :2])
            overlap = np.maximum(shared, 0).prod(axis=2)
            enough = inside & (overlap >= wanted * (areas + sides.prod(axis=2) - overlap))
            widths, heights = sides[:, 0].T
            fits = enough.any(axis=1) & (widths >= self.min_aspect_ratio * heights)
            fits &= widths <= self.max_aspect_ratio * heights
            if fits.any():
                return np.append(low[fits.argmax()], sides[fits.argmax()])
        return np.append((0, 0), size)
