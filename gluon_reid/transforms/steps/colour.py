"""Steps that change the values of pixels and leave them in place."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms.arguments import Fill, checked_bounds, checked_colour, require_range
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.pixels import Filtered
from gluon_reid.transforms.engine.placement import Placements
from gluon_reid.transforms.engine.random_params import Rule
from gluon_reid.transforms.engine.resampled import Form
from gluon_reid.transforms.engine.step import Effect, Inputs, Step, follow
from gluon_reid.transforms.kernels.blending import blur
from gluon_reid.transforms.kernels.colour_maps import HSV, LUMA, MATRIX, UNCHANGED, jitter_matrices
from gluon_reid.transforms.kernels.randomness import ERASE

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_TO_GREY = np.array([*LUMA, 0] * 3)


class _Fixed(Step[None]):
    """A step without random parameters."""

    is_random = False

    def make_params(self, inputs: Inputs) -> None:
        return None


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class ColorJitter(Step[np.ndarray]):
    """Changes brightness, contrast, saturation and hue, as one linear map that is clipped once.

    Args:
        brightness, contrast, saturation: Each scales by a factor within 1 ± this strength.
        hue: The most that hue turns either way, as a share of a circle. It turns in YIQ, which
            keeps a pixel's grey, where torchvision turns it in HSV.

    >>> jittered = transforms.ColorJitter(brightness=0.2, contrast=0.2)(image, rng=0)
    """

    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0

    @property
    def effect(self) -> Effect:
        return Effect.CONTRAST if self.contrast else Effect.COLOUR

    def make_params(self, inputs: Inputs) -> np.ndarray:
        ranges = self.brightness, self.contrast, self.saturation, self.hue * (2 * np.pi)
        matrices = np.empty((len(inputs.seeds), 3, 4))
        jitter_matrices(ranges * (2 * random_params.uniforms(inputs.seeds, 4) - 1), matrices)
        return matrices.reshape(-1, 12)

    def transform(self, group: Group, params: np.ndarray) -> None:
        group.resampled.recolour(MATRIX, params, by_mean=self.contrast > 0)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomHSV(Step[np.ndarray]):
    """YOLO's colour augmentation, in the space of hue, saturation and value.

    Args:
        hgain: The most that hue turns either way, as a share of a circle.
        sgain, vgain: Saturation and value scale by factors within 1 ± these.

    >>> tinted = transforms.RandomHSV(hgain=0.05)(image, rng=0)
    """

    hgain: float = 0.015
    sgain: float = 0.7
    vgain: float = 0.4

    effect = Effect.COLOUR

    def make_params(self, inputs: Inputs) -> np.ndarray:
        gains = 6 * self.hgain, self.sgain, self.vgain
        amounts = (2 * random_params.uniforms(inputs.seeds, 3) - 1) * gains
        amounts[:, 0] = (amounts[:, 0] - 1) % 6 + 1
        amounts[:, 1:] += 1
        return amounts

    def transform(self, group: Group, params: np.ndarray) -> None:
        group.resampled.recolour(HSV, params)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomGrayscale(Step[np.ndarray]):
    """At random, gives all three channels the pixel's grey.

    Args:
        p: The probability that a sample is changed.

    >>> transforms.RandomGrayscale(p=1)(image)[0, 0].tolist()
    [124, 124, 124]
    """

    p: float = 0.1

    effect = Effect.COLOUR

    def make_params(self, inputs: Inputs) -> np.ndarray:
        return random_params.happens(inputs.seeds, self.p)

    def transform(self, group: Group, params: np.ndarray) -> None:
        group.resampled.recolour(np.where(params, MATRIX, UNCHANGED), _TO_GREY)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class Grayscale(_Fixed):
    """Converts to grey.

    Args:
        channels: 1, as text recognisers take it, or 3 equal ones.

    >>> transforms.Grayscale()(image).shape
    (120, 160, 1)
    """

    channels: int = 1

    effect = Effect.COLOUR

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise DataError(f"channels must be 1 or 3, not {self.channels!r}")

    def transform(self, group: Group, params: None) -> None:
        group.resampled.recolour(MATRIX, _TO_GREY)
        group.form = group.resampled.form = Form(int(self.channels))


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomErasing(Step[Placements]):
    """Paints a random rectangle over the image (Zhong et al., 2017).

    Args:
        p: The probability that a sample is changed.
        area: The least and the most of the rectangle's share of the image.
        aspect: The least and the most of its height over its width.
        fill: Its colour. The default is ImageNet's mean, which normalises to nearly zero.

    >>> int(transforms.RandomErasing(p=1, fill=0)(image, rng=0).min())
    0
    """

    p: float = 0.5
    _: KW_ONLY
    area: tuple[float, float] = (0.02, 0.4)
    aspect: tuple[float, float] = (0.3, 1 / 0.3)
    fill: Fill = tuple(round(255 * level) for level in IMAGENET_MEAN)

    effect = Effect.ERASE

    @property
    def rule(self) -> Rule:
        return Rule(ERASE, (self.p, *self.area, *self.aspect), checked_colour(self.fill))

    def make_params(self, inputs: Inputs) -> Placements:
        return follow(self.rule, inputs)

    def transform(self, group: Group, params: Placements) -> None:
        images = group.resampled
        images.extend(params.table[None], ((params.fill, True),), images.sizes)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomBlur(Step[np.ndarray]):
    """A Gaussian blur, with the edges reflected.

    Args:
        kernel_size: The odd number of pixels that it spans.
        sigma: Its deviation in pixels, or a range to draw that from.
        p: The probability that a sample is changed.

    >>> blurred = transforms.RandomBlur(kernel_size=3, p=1)(image, rng=0)
    """

    kernel_size: int = 5
    sigma: float | tuple[float, float] = (0.1, 2.0)
    p: float = 0.5

    effect = Effect.FILTER

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel_size % 2 == 0 or self.kernel_size > 255:
            raise DataError(f"kernel_size must be odd and at most 255, not {self.kernel_size}")
        bounds = self.sigma if np.ndim(self.sigma) else (self.sigma, self.sigma)
        object.__setattr__(self, "sigma", checked_bounds("sigma", bounds, 0.001, 1000))

    def make_params(self, inputs: Inputs) -> np.ndarray:
        """Each sample's weights along one axis."""
        chances = random_params.uniforms(inputs.seeds, 2)
        least, most = np.ravel(self.sigma).tolist()
        distances = np.arange(self.kernel_size) - self.kernel_size // 2
        weights = np.exp(-0.5 * (distances / (least + (most - least) * chances[:, 1:])) ** 2)
        weights[chances[:, 0] >= self.p] = distances == 0
        weights[weights < 1e-9] = 0  # which spares the CPU its slow arithmetic on tiny floats
        weights /= weights.sum(axis=1, keepdims=True)
        return weights.astype(np.float32)

    def transform(self, group: Group, params: np.ndarray) -> None:
        assert group.images is not None
        group.images = Filtered(group.images, blur, params)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class Normalize(_Fixed):
    """Converts to float32 with channels first: `(value / 255 - mean) / std`.

    Args:
        mean, std: One number or three. An image of one channel takes the grey of each.

    >>> transforms.Normalize()(image).shape
    (3, 120, 160)
    """

    mean: float | Sequence[float] = IMAGENET_MEAN
    std: float | Sequence[float] = IMAGENET_STD

    effect = Effect.FORMAT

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

    def transform(self, group: Group, params: None) -> None:
        channels = group.form.channels
        group.form = group.resampled.form = Form(channels, True, np.float32, self._levels[channels])

    @cached_property
    def _levels(self) -> dict[int, np.ndarray]:
        mean, std = np.dot((self.mean, self.std), LUMA)
        grey = np.array([[1 / (255 * std), -mean / std]], np.float32)
        return {1: grey, 3: np.stack([self.gain, self.bias], axis=1)}


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class ChannelsFirst(_Fixed):
    """In place of `Normalize`: uint8 with channels first, for `gr.normalize` on the device.

    >>> transforms.ChannelsFirst()(image).shape
    (3, 120, 160)
    """

    effect = Effect.FORMAT

    def transform(self, group: Group, params: None) -> None:
        group.form = group.resampled.form = Form(group.form.channels, channels_first=True)
