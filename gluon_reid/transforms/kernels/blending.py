"""Kernels that blend pixels: with their neighbours for a blur, and with another image for mixup."""

import numpy as np
from numpy import float32, uintp

from gluon_reid.core.jit import inner_kernel, kernel
from gluon_reid.images import bulk
from gluon_reid.transforms.kernels.simd import LANES, copy_bytes, load, repeat, store_some


@kernel
def blur(
    pixels: np.ndarray,
    spans: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    out_spans: np.ndarray,
) -> None:
    """Filter down and then across with each image's row of `weights`, reflecting the edges."""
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


@kernel
def blend(
    pixels: np.ndarray, spans: np.ndarray, shares: np.ndarray, out: np.ndarray, starts: np.ndarray
) -> None:
    """Mix the patches into the images at `starts` in `out`, which keep their `shares`."""
    for image in range(len(spans)):
        share, theirs, ours = float32(shares[image]), spans[image, bulk.START], starts[image]
        for at in range(spans[image, bulk.HEIGHT] * spans[image, bulk.STRIDE]):
            own, other = float32(out[uintp(ours + at)]), float32(pixels[uintp(theirs + at)])
            out[uintp(ours + at)] = np.int32(other + (own - other) * share + float32(0.5))
