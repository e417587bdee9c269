"""Transforms that change the values of pixels and leave them in place."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.transforms.base import checked_bounds, checked_colour, require_range
from gluon_reid.transforms.engine import random_params, rules
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.resampled import Form, Resampled
from gluon_reid.transforms.engine.stages import Context, Staged
from gluon_reid.transforms.kernels.colour_maps import HSV, MATRIX, UNCHANGED

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_TO_GREY = np.array([*random_params.LUMA, 0] * 3)


class _InPlace(Staged):
    """A step of a resampling stage that moves nothing."""

    keeps_size = True

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        assert isinstance(group.images, Resampled)
        self.add_to(group.images, seeds)
        group.form = group.images.form

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class ColorJitter(_InPlace):
    """Scales brightness, contrast and saturation by factors within 1 ± their strengths.

    Hue turns by up to `hue` of a full circle, either way. All four make one linear map, so the
    result is rounded and clipped only once.

    >>> jittered = transforms.ColorJitter(brightness=0.2, contrast=0.2)(image, rng=0)
    """

    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0

    recolours: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation"):
            require_range(name, getattr(self, name), 0, 1)
        require_range("hue", self.hue, 0, 0.5)

    @property
    def strengths(self) -> np.ndarray:
        return np.array([self.brightness, self.contrast, self.saturation, self.hue], np.float64)

    @property
    def measures(self) -> bool:
        return self.contrast > 0

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        ranges = self.strengths * (1, 1, 1, 2 * np.pi)
        matrices = np.empty((len(seeds), 3, 4))
        random_params.jitter_matrices(ranges * (2 * random_params.uniforms(seeds, 4) - 1), matrices)
        images.recolour(MATRIX, matrices.reshape(-1, 12), by_mean=self.measures)


@dataclass(frozen=True)
class RandomHSV(_InPlace):
    """YOLO's colour augmentation, in the space of hue, saturation and value.

    Hue turns by up to `hgain` of a circle, either way. The others scale within 1 ± their gains.

    >>> tinted = transforms.RandomHSV(hgain=0.05)(image, rng=0)
    """

    hgain: float = 0.015
    sgain: float = 0.7
    vgain: float = 0.4

    recolours: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("hgain", "sgain", "vgain"):
            require_range(name, getattr(self, name), 0, 1)

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        amounts = (2 * random_params.uniforms(seeds, 3) - 1) * (
            6 * self.hgain,
            self.sgain,
            self.vgain,
        )
        amounts[:, 0] = (amounts[:, 0] - 1) % 6 + 1
        amounts[:, 1:] += 1
        images.recolour(HSV, amounts)


@dataclass(frozen=True)
class RandomGrayscale(_InPlace):
    """With probability `p`, gives all three channels the pixel's grey.

    >>> transforms.RandomGrayscale(p=1)(image)[0, 0].tolist()
    [124, 124, 124]
    """

    p: float = 0.1

    recolours: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_range("p", self.p, 0, 1)

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        images.recolour(np.where(random_params.happens(seeds, self.p), MATRIX, UNCHANGED), _TO_GREY)


@dataclass(frozen=True)
class Grayscale(_InPlace):
    """To one channel, as text recognisers take it, or to three equal ones.

    >>> transforms.Grayscale()(image).shape
    (120, 160, 1)
    """

    channels: int = 1

    recolours: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise DataError(f"channels must be 1 or 3, not {self.channels!r}")

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        images.recolour(MATRIX, _TO_GREY)
        images.form = Form(int(self.channels))


@dataclass(frozen=True)
class RandomErasing(_InPlace):
    """With probability `p`, paints a rectangle over the image (Zhong et al., 2017).

    `area` bounds its share of the image and `aspect` its height over its width. The default `fill`
    is ImageNet's mean, which normalises to nearly zero.

    >>> int(transforms.RandomErasing(p=1, fill=0)(image, rng=0).min())
    0
    """

    p: float = 0.5
    _: KW_ONLY
    area: tuple[float, float] = (0.02, 0.4)
    aspect: tuple[float, float] = (0.3, 1 / 0.3)
    fill: Any = tuple(round(255 * level) for level in IMAGENET_MEAN)

    def __post_init__(self) -> None:
        require_range("p", self.p, 0, 1)
        checked_bounds("area", self.area, 0, 1)
        checked_bounds("aspect", self.aspect, 0.001, 1000)
        object.__setattr__(self, "fill", checked_colour(self.fill))

    @property
    def limits(self) -> np.ndarray:
        return np.array([self.p, *self.area, *self.aspect], np.float64)

    @property
    def rule(self) -> rules.Rule:
        return rules.ERASE, *self.limits

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        tables, sizes = rules.follow(rules.program_of([(None, self.rule)]), images.sizes, seeds)
        images.extend(tables, ((self.fill, True),), sizes)


@dataclass(frozen=True)
class Normalize(_InPlace):
    """To float32 with channels first: `(value / 255 - mean) / std`.

    An image of one channel takes the grey of `mean`, and that of `std`.

    >>> transforms.Normalize()(image).shape
    (3, 120, 160)
    """

    mean: Any = IMAGENET_MEAN
    std: Any = IMAGENET_STD

    finishes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name, lowest in (("mean", 0), ("std", 1e-6)):
            given = getattr(self, name)
            if np.shape(given) not in ((), (3,)):
                raise DataError(f"{name} must be one number or three, not {given!r}")
            levels = tuple(np.broadcast_to(given, 3).tolist())
            for level in levels:
                require_range(f"{name}, as a share of 255,", level, lowest, 1)
            object.__setattr__(self, name, levels)

    @property
    def gain(self) -> np.ndarray:
        return (1 / (255 * np.array(self.std))).astype(np.float32)

    @property
    def bias(self) -> np.ndarray:
        return (-np.array(self.mean) / self.std).astype(np.float32)

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        channels = images.form.channels
        images.form = Form(channels, True, np.float32, self._levels[channels])

    @cached_property
    def _levels(self) -> dict[int, np.ndarray]:
        mean, std = np.dot((self.mean, self.std), random_params.LUMA)
        grey = np.array([[1 / (255 * std), -mean / std]], np.float32)
        return {1: grey, 3: np.stack([self.gain, self.bias], axis=1)}


@dataclass(frozen=True)
class ChannelsFirst(_InPlace):
    """In place of `Normalize`: uint8 with channels first, for `gr.normalize` on the device.

    >>> transforms.ChannelsFirst()(image).shape
    (3, 120, 160)
    """

    finishes: ClassVar[bool] = True

    def add_to(self, images: Resampled, seeds: np.ndarray) -> None:
        images.form = Form(images.form.channels, channels_first=True)
