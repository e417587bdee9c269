"""Gaussian blur."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32, uintp

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.jit import inner_kernel, kernel
from gluon_reid.images import bulk
from gluon_reid.transforms.base import checked_bounds, require_range
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.pixels import Filtered
from gluon_reid.transforms.engine.stages import FILTER, Context, Staged
from gluon_reid.transforms.kernels.simd import LANES, copy_bytes, load, repeat, store_some


@dataclass(frozen=True)
class RandomBlur(Staged):
    """With probability `p`, a Gaussian blur over `kernel_size` pixels, with the edges reflected.

    `sigma` is its deviation in pixels, or a range to draw that from.

    >>> blurred = transforms.RandomBlur(kernel_size=3, p=1)(image, rng=0)
    """

    kernel_size: int = 5
    sigma: Any = (0.1, 2.0)
    p: float = 0.5

    stage = FILTER
    keeps_size = True

    def __post_init__(self) -> None:
        require_int("kernel_size", self.kernel_size)
        if self.kernel_size % 2 == 0 or self.kernel_size > 255:
            raise DataError(f"kernel_size must be odd and at most 255, not {self.kernel_size}")
        require_range("p", self.p, 0, 1)
        bounds = self.sigma if np.ndim(self.sigma) else (self.sigma, self.sigma)
        object.__setattr__(self, "sigma", checked_bounds("sigma", bounds, 0.001, 1000))

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        assert group.images is not None
        chances, (least, most) = random_params.uniforms(seeds, 2), self.sigma
        distances = np.arange(self.kernel_size) - self.kernel_size // 2
        weights = np.exp(-0.5 * (distances / (least + (most - least) * chances[:, 1:])) ** 2)
        weights[chances[:, 0] >= self.p] = distances == 0
        weights[weights < 1e-9] = 0  # which spares the CPU its slow arithmetic on tiny floats
        weights /= weights.sum(axis=1, keepdims=True)
        group.images = Filtered(group.images, _blur, weights.astype(float32))


@kernel
def _blur(
    pixels: np.ndarray,
    spans: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    out_spans: np.ndarray,
) -> None:
    taps = weights.shape[1]
    reach = taps // 2
    for image in range(len(spans)):
        start, stride = spans[image, bulk.START], spans[image, bulk.STRIDE]
        height, width = spans[image, bulk.HEIGHT], spans[image, bulk.WIDTH]
        length, margin = 3 * width, 3 * reach
        row = np.zeros(length + 2 * margin + LANES, float32)
        for y in range(height):
            target = out_spans[image, bulk.START] + y * length
            if weights[image, reach] == 1:
                copy_bytes(out, target, pixels, start + y * stride, length)
                continue
            for tap in range(taps):
                source = start + _reflected(y + tap - reach, height) * stride
                weight = weights[image, tap]
                for at in range(length):
                    before = row[uintp(margin + at)] if tap else float32(0)
                    row[uintp(margin + at)] = before + weight * float32(pixels[uintp(source + at)])
            for at in range(margin):
                x, channel = at // 3, at % 3
                row[at] = row[margin + 3 * _reflected(x - reach, width) + channel]
                row[margin + length + at] = row[margin + 3 * _reflected(width + x, width) + channel]
            for at in range(0, length, LANES):
                value = repeat(0.5)
                for tap in range(taps):
                    value = value + load(row, at + 3 * tap) * repeat(weights[image, tap])
                store_some(out, target + at, value, length - at)


@inner_kernel
def _reflected(at: int, length: int) -> int:
    at %= max(2 * length - 2, 1)
    return at if at < length else 2 * length - 2 - at
