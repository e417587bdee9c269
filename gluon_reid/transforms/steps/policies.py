"""RandAugment and AutoAugment: a few operations for each sample, drawn from one list."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.transforms.base import RandomSource, checked_colour, require_range
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.pixels import Filtered
from gluon_reid.transforms.engine.stages import FILTER, Context, Staged
from gluon_reid.transforms.kernels import tones
from gluon_reid.transforms.steps.affine import Warping, about
from gluon_reid.transforms.steps.learnt_policies import POLICIES

OPERATIONS = (
    *("identity", "shearx", "sheary", "translatex", "translatey", "rotate"),
    *("brightness", "color", "contrast", "sharpness", "posterize", "solarize"),
    *("autocontrast", "equalize", "invert"),
)
_SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE = range(1, 6)
# At full strength.
_SHEAR, _SHARE_TRANSLATED, _DEGREES, _CHANGE, _BITS_LOST = 0.3, 150 / 331, 30, 0.9, 4


class _Policy(Staged):
    """Runs as a warp and a filter for each turn, of which a sample uses at most one."""

    fill: Any

    keeps_size = suits_threads = joins_stages = True

    @property
    def turns(self) -> int:
        return 2

    def choose(self, seeds: np.ndarray, turn: int) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's place in `OPERATIONS`, and its strength from -1 to 1."""
        raise NotImplementedError

    def parts(self) -> Sequence[Staged]:
        turns = range(self.turns)
        return [part for turn in turns for part in (_Move(self, turn), _Retouch(self, turn))]

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        for part in self.parts():
            sample = part.apply_sample(sample, source)
        return sample


@dataclass(frozen=True)
class _Move(Warping):
    whole: _Policy
    turn: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", self.whole.fill)

    def draw(self, sizes: np.ndarray, seeds: np.ndarray, samples: Sequence[Any]) -> np.ndarray:
        operations, strengths = self.whole.choose(seeds, self.turn)
        amounts = (operations == np.arange(_ROTATE + 1)[:, None]) * strengths
        angles = np.radians(_DEGREES * amounts[_ROTATE])
        linear = np.empty((len(seeds), 2, 2))
        linear[:, 0, 0] = linear[:, 1, 1] = np.cos(angles)
        linear[:, 0, 1] = np.sin(angles) - _SHEAR * amounts[_SHEAR_X]
        linear[:, 1, 0] = -np.sin(angles) - _SHEAR * amounts[_SHEAR_Y]
        origins = sizes[:, ::-1] / 2 * (operations == _ROTATE)[:, None]  # a shear keeps the corner
        shares = _SHARE_TRANSLATED * amounts[_TRANSLATE_X : _TRANSLATE_Y + 1].T
        return about(linear, origins, origins + np.trunc(shares * sizes[:, ::-1]))


@dataclass(frozen=True)
class _Retouch(Staged):
    whole: _Policy
    turn: int

    stage = FILTER

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        assert group.images is not None
        operations, strengths = self.whole.choose(seeds, self.turn)
        amounts = np.select(
            [operations == tones.POSTERIZE, operations == tones.SOLARIZE],
            [np.rint(8 - _BITS_LOST * np.abs(strengths)), 255 * (1 - np.abs(strengths)) - 1e-9],
            1 + _CHANGE * strengths,
        )
        settings = np.stack([operations, amounts], axis=1)
        group.images = Filtered(group.images, tones.retouch, settings)


def _signs(chances: np.ndarray) -> np.ndarray:
    return np.where(chances < 0.5, -1.0, 1.0)


@dataclass(frozen=True)
class RandAugment(_Policy):
    """`num_ops` of 14 operations, all at `magnitude` on a scale from 0 (Cubuk et al., 2020).

    >>> changed = transforms.RandAugment(num_ops=2, magnitude=9)(image, rng=0)
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: Any = 0

    def __post_init__(self) -> None:
        require_int("num_ops", self.num_ops, minimum=0)
        require_range("num_ops", self.num_ops, 0, 32)
        require_int("num_magnitude_bins", self.num_magnitude_bins, minimum=2)
        require_range("magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)
        object.__setattr__(self, "fill", checked_colour(self.fill))

    @property
    def turns(self) -> int:
        return self.num_ops

    def choose(self, seeds: np.ndarray, turn: int) -> tuple[np.ndarray, np.ndarray]:
        chances = random_params.uniforms(random_params.children(seeds, turn), 2)
        operations = (chances[:, 0] * OPERATIONS.index("invert")).astype(np.int64)
        return operations, _signs(chances[:, 1]) * self.magnitude / (self.num_magnitude_bins - 1)


@cache
def _table(policy: str) -> np.ndarray:
    """Of shape (pairs, 2, 3): an operation, its probability and its strength."""
    words = np.reshape(POLICIES[policy].split(), (-1, 3)).tolist()
    rows = [(OPERATIONS.index(name), float(p), int(level) / 9) for name, p, level in words]
    return np.reshape(rows, (-1, 2, 3))


@dataclass(frozen=True)
class AutoAugment(_Policy):
    """With probability `p`, a pair of operations from a learnt policy (Cubuk et al., 2019).

    `policy` is "imagenet", "cifar10" or "svhn".

    >>> changed = transforms.AutoAugment("imagenet", p=0.1)(image, rng=0)
    """

    policy: str = "imagenet"
    _: KW_ONLY
    p: float = 1.0
    fill: Any = 0

    def __post_init__(self) -> None:
        if self.policy not in tuple(POLICIES):
            raise DataError(f"policy must be one of {', '.join(POLICIES)}, not {self.policy!r}")
        require_range("p", self.p, 0, 1)
        object.__setattr__(self, "fill", checked_colour(self.fill))

    def choose(self, seeds: np.ndarray, turn: int) -> tuple[np.ndarray, np.ndarray]:
        chances, table = random_params.uniforms(seeds, 6), _table(self.policy)
        pairs = (chances[:, 1] * len(table)).astype(np.int64)
        operations, probabilities, strengths = table[pairs, turn].T
        happens = (chances[:, 0] < self.p) & (chances[:, 2 + turn] < probabilities)
        return operations.astype(np.int64) * happens, _signs(chances[:, 4 + turn]) * strengths
