"""Rotation, shear, scaling and translation, as one warp."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms.arguments import (
    Fill,
    checked_bounds,
    checked_colour,
    require_range,
)
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.step import Effect, Geometric, Inputs
from gluon_reid.transforms.engine.tables import Size
from gluon_reid.transforms.engine.warping import Warps, about


def _either_way(name: str, given: Any, limit: float) -> tuple[float, float]:
    if np.ndim(given):
        return checked_bounds(name, given, -limit, limit)
    require_range(name, given, 0, limit)
    return -given, given


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomAffine(Geometric):
    """Rotates, scales and shears about the centre, then translates. It is bilinear.

    A box becomes the upright one around its object's mask, or else around its own corners.

    Args:
        degrees: A bound either way, or a range. Positive is clockwise.
        translate: The most, as a share of the size, or as one of the width and one of the height.
        scale: The least and the most factor.
        shear: In degrees along x, like `degrees`, or four numbers: a range along x and one along y.
        fill: The colour of the margins: one grey level, or red, green and blue.
        height, width: Another size for the result, with the same centre.
        min_visible: An object is dropped if less than this share of it is left.

    >>> transforms.RandomAffine(degrees=10, translate=0.1)(image, rng=0).shape
    (120, 160, 3)
    """

    degrees: float | Sequence[float] = 0
    translate: float | Sequence[float] = 0
    scale: tuple[float, float] = (1, 1)
    shear: float | Sequence[float] = 0
    fill: Fill = 0
    _: KW_ONLY
    height: int | None = None
    width: int | None = None
    min_visible: float = 0.0

    effect = Effect.WARP

    def __post_init__(self) -> None:
        if (self.height is None) != (self.width is None):
            raise DataError("RandomAffine needs both height= and width=, or neither")
        super().__post_init__()
        for name in ("degrees", "translate", "scale", "shear"):
            if np.ndim(getattr(self, name)):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "_ranges", self._checked_ranges())

    def _checked_ranges(self) -> np.ndarray:
        """The least and the most of the angle, both shears, the scale and both translations."""
        if np.shape(self.translate) not in ((), (2,)):
            raise DataError(f"translate must be one share or two, not {self.translate!r}")
        shares = np.broadcast_to(self.translate, 2).tolist()
        shears = np.reshape(self.shear, (2, 2)) if np.shape(self.shear) == (4,) else (self.shear, 0)
        ranges = [
            np.radians(_either_way("degrees", self.degrees, 360)),
            *(np.radians(_either_way("shear", shear, 89)) for shear in shears),
            checked_bounds("scale", self.scale, 0.001, 1000),
            *(_either_way("translate", share, 1) for share in shares),
        ]
        return np.array(ranges, np.float64).T

    def output_size(self, size: Size | None) -> Size | None:
        return (self.height, self.width) if self.height and self.width else size

    def make_params(self, inputs: Inputs) -> Warps:
        sizes, seeds, _ = inputs
        least, most = self.__dict__["_ranges"]
        drawn = least + (most - least) * random_params.uniforms(seeds, 6)
        angle, along_x, along_y, scale = np.ascontiguousarray(drawn.T[:4])
        linear = np.empty((len(seeds), 2, 2))
        linear[:, 0, 0], linear[:, 1, 0] = np.cos(angle - along_y), np.sin(angle - along_y)
        linear[..., 0] /= np.cos(along_y)[:, None]
        linear[:, 0, 1], linear[:, 1, 1] = -np.sin(angle), np.cos(angle)
        linear[..., 1] -= linear[..., 0] * np.tan(along_x)[:, None]
        canvases = np.full_like(sizes, self.output_size(None) or sizes)
        targets = canvases[:, ::-1] / 2 + np.rint(drawn[:, 4:] * canvases[:, ::-1])
        matrices = about(linear * scale[:, None, None], sizes[:, ::-1] / 2, targets)
        return Warps(matrices, canvases, checked_colour(self.fill), self.min_visible)
