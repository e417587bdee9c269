"""RandAugment, TrivialAugment and AutoAugment: random operations from one list."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public
from gluon_reid.transforms.arguments import Fill, checked_colour, require_range
from gluon_reid.transforms.base import RandomSource
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.pixels import Filtered
from gluon_reid.transforms.engine.step import Effect, Geometric, Inputs, Step
from gluon_reid.transforms.engine.tables import Seeds
from gluon_reid.transforms.engine.warping import Warps, about
from gluon_reid.transforms.kernels import tones
from gluon_reid.transforms.steps.learnt_policies import POLICIES

OPERATIONS = (
    *("identity", "shearx", "sheary", "translatex", "translatey", "rotate"),
    *("brightness", "color", "contrast", "sharpness", "posterize", "solarize"),
    *("autocontrast", "equalize", "invert"),
)
_SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE = range(1, 6)


class _Limits(NamedTuple):
    """What the operations do at full strength. A translation is in pixels plus a share."""

    shear: float = 0.3
    share: float = 150 / 331
    pixels: int = 0
    degrees: int = 30
    change: float = 0.9
    bits_lost: int = 4


class _Policy(Step[None]):
    """Runs as a warp and a filter for each turn, of which a sample uses at most one."""

    fill: Fill
    limits = _Limits()
    effect = Effect.WARP
    suits_threads = True

    @property
    def turns(self) -> int:
        return 2

    def choose(self, seeds: Seeds, turn: int) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's place in `OPERATIONS`, and its strength from -1 to 1."""
        raise NotImplementedError

    def parts(self) -> Sequence[Step[Any]]:
        turns = range(self.turns)
        return [part for turn in turns for part in (_Move(self, turn), _Retouch(self, turn))]

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        for part in self.parts():
            sample = part.apply_sample(sample, source)
        return sample


@dataclass(frozen=True)
class _Move(Geometric):
    whole: _Policy
    turn: int

    effect = Effect.WARP

    def make_params(self, inputs: Inputs) -> Warps:
        sizes, limits = inputs.sizes, self.whole.limits
        operations, strengths = self.whole.choose(inputs.seeds, self.turn)
        amounts = (operations == np.arange(_ROTATE + 1)[:, None]) * strengths
        angles = np.radians(limits.degrees * amounts[_ROTATE])
        linear = np.empty((len(sizes), 2, 2))
        linear[:, 0, 0] = linear[:, 1, 1] = np.cos(angles)
        linear[:, 0, 1] = np.sin(angles) - limits.shear * amounts[_SHEAR_X]
        linear[:, 1, 0] = -np.sin(angles) - limits.shear * amounts[_SHEAR_Y]
        origins = sizes[:, ::-1] / 2 * (operations == _ROTATE)[:, None]  # a shear keeps the corner
        moves = amounts[_TRANSLATE_X : _TRANSLATE_Y + 1].T
        shifts = np.trunc(limits.share * moves * sizes[:, ::-1] + limits.pixels * moves)
        matrices = about(linear, origins, origins + shifts)
        return Warps(matrices, sizes, checked_colour(self.whole.fill))


@dataclass(frozen=True)
class _Retouch(Step[np.ndarray]):
    whole: _Policy
    turn: int

    effect = Effect.FILTER

    def make_params(self, inputs: Inputs) -> np.ndarray:
        """Each sample's operation and amount, as `tones.retouch` takes them."""
        limits = self.whole.limits
        operations, strengths = self.whole.choose(inputs.seeds, self.turn)
        amounts, levels = 1 + limits.change * strengths, np.abs(strengths)
        amounts = np.where(operations == tones.SOLARIZE, 255 * (1 - levels) - 1e-9, amounts)
        bits = np.rint(8 - limits.bits_lost * levels)
        return np.stack([operations, np.where(operations == tones.POSTERIZE, bits, amounts)], 1)

    def transform(self, group: Group, params: np.ndarray) -> None:
        assert group.images is not None
        group.images = Filtered(group.images, tones.retouch, params)


def _signs(chances: np.ndarray) -> np.ndarray:
    return np.where(chances < 0.5, -1.0, 1.0)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandAugment(_Policy):
    """A few of 14 operations, all at one strength (Cubuk et al., 2020).

    Args:
        num_ops: The operations for each sample.
        magnitude: Their strength, from 0.
        num_magnitude_bins: The number of strengths, from none to full.
        fill: The colour of the margins: one grey level, or red, green and blue.

    >>> changed = transforms.RandAugment(num_ops=2, magnitude=9)(image, rng=0)
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: Fill = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("num_ops", self.num_ops, minimum=0)
        require_range("num_ops", self.num_ops, 0, 32)
        require_range("magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)

    @property
    def turns(self) -> int:
        return self.num_ops

    def choose(self, seeds: Seeds, turn: int) -> tuple[np.ndarray, np.ndarray]:
        chances = random_params.uniforms(random_params.children(seeds, turn), 2)
        operations = (chances[:, 0] * OPERATIONS.index("invert")).astype(np.int64)
        return operations, _signs(chances[:, 1]) * self.magnitude / (self.num_magnitude_bins - 1)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class TrivialAugmentWide(_Policy):
    """One of 14 operations, at a random strength from a wide range (Müller and Hutter, 2021).

    Args:
        num_magnitude_bins: The number of strengths, from none to full.
        fill: The colour of the margins: one grey level, or red, green and blue.

    >>> changed = transforms.TrivialAugmentWide()(image, rng=0)
    """

    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: Fill = 0

    limits = _Limits(shear=0.99, share=0, pixels=32, degrees=135, change=0.99, bits_lost=6)
    turns = 1

    def choose(self, seeds: Seeds, turn: int) -> tuple[np.ndarray, np.ndarray]:
        chances, bins = random_params.uniforms(seeds, 3), self.num_magnitude_bins
        operations = (chances[:, 0] * OPERATIONS.index("invert")).astype(np.int64)
        return operations, _signs(chances[:, 1]) * np.floor(chances[:, 2] * bins) / (bins - 1)


@cache
def _table(policy: str) -> np.ndarray:
    """A learnt policy, of shape (pairs, 2, 3): an operation, its probability and its strength."""
    words = np.reshape(POLICIES[policy].split(), (-1, 3)).tolist()
    rows = [(OPERATIONS.index(name), float(p), int(level) / 9) for name, p, level in words]
    return np.reshape(rows, (-1, 2, 3))


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class AutoAugment(_Policy):
    """A pair of operations from a learnt policy (Cubuk et al., 2019).

    Args:
        policy: "imagenet", "cifar10" or "svhn".
        p: The probability that a sample is changed.
        fill: The colour of the margins: one grey level, or red, green and blue.

    >>> changed = transforms.AutoAugment("imagenet", p=0.1)(image, rng=0)
    """

    policy: str = "imagenet"
    _: KW_ONLY
    p: float = 1.0
    fill: Fill = 0

    def __post_init__(self) -> None:
        if self.policy not in tuple(POLICIES):
            raise DataError(f"policy must be one of {', '.join(POLICIES)}, not {self.policy!r}")
        super().__post_init__()

    def choose(self, seeds: Seeds, turn: int) -> tuple[np.ndarray, np.ndarray]:
        chances, table = random_params.uniforms(seeds, 6), _table(self.policy)
        pairs = (chances[:, 1] * len(table)).astype(np.int64)
        operations, probabilities, strengths = table[pairs, turn].T
        happens = (chances[:, 0] < self.p) & (chances[:, 2 + turn] < probabilities)
        return operations.astype(np.int64) * happens, _signs(chances[:, 4 + turn]) * strengths
