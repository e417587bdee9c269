"""The operations of RandAugment and AutoAugment that change tones, as Pillow defines them."""

import numpy as np
from numpy import float32, uintp

from gluon_reid.core.jit import inner_kernel, kernel
from gluon_reid.images import bulk
from gluon_reid.transforms.kernels import simd
from gluon_reid.transforms.kernels.colour_maps import LUMA
from gluon_reid.transforms.kernels.simd import LANES, clip, repeat

# Any lower number leaves the image as it is.
BRIGHTNESS, COLOR, CONTRAST, SHARPNESS = range(6, 10)
POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE, INVERT = range(10, 15)


@kernel
def retouch(
    pixels: np.ndarray,
    spans: np.ndarray,
    settings: np.ndarray,
    out: np.ndarray,
    out_spans: np.ndarray,
) -> None:
    """Each row of `settings` is an operation, and its factor, its bits or its threshold."""
    tables = np.empty((3, 256), np.int64)
    for image in range(len(spans)):
        operation, amount = np.int64(settings[image, 0]), settings[image, 1]
        start, stride = spans[image, bulk.START], spans[image, bulk.STRIDE]
        height, length = spans[image, bulk.HEIGHT], 3 * spans[image, bulk.WIDTH]
        first = out_spans[image, bulk.START]
        target = out[first : first + height * length]
        for y in range(height):
            simd.copy_bytes(target, y * length, pixels, start + y * stride, length)
        if operation == COLOR:
            _saturate(target, amount)
        elif operation == SHARPNESS:
            for y in range(1, height - 1):
                line = target[y * length : (y + 1) * length]
                _sharpen(pixels, start + y * stride, stride, amount, line)
        elif operation >= BRIGHTNESS:
            if operation in (CONTRAST, AUTOCONTRAST, EQUALIZE):
                _count_levels(target, tables)
            _fill_tables(operation, amount, len(target) // 3, tables)
            for at in range(0, len(target), 3):
                for channel in range(3):
                    target[uintp(at + channel)] = tables[channel, target[uintp(at + channel)]]


@inner_kernel
def _saturate(image: np.ndarray, factor: float) -> None:
    share, low, high = repeat(factor), repeat(0), repeat(255)
    for at in range(0, len(image), 3 * LANES):
        count = (len(image) - at) // 3
        red, green, blue = simd.load_rgb(image, at, count)
        grey = red * repeat(LUMA[0]) + green * repeat(LUMA[1]) + blue * repeat(LUMA[2])
        rest = grey * repeat(1 - factor) + repeat(0.5)
        red, green = clip(red * share + rest, low, high), clip(green * share + rest, low, high)
        simd.store_rgb(image, at, (red, green, clip(blue * share + rest, low, high)), count)


@inner_kernel
def _sharpen(pixels: np.ndarray, row: int, stride: int, factor: float, out: np.ndarray) -> None:
    """Move away from a 3 x 3 mean in which the pixel counts five times. The border stays."""
    own, around = float32(factor + (1 - factor) * 4 / 13), float32((1 - factor) / 13)
    for x in range(3, len(out) - 3):
        value = own * float32(pixels[uintp(row + x)]) + float32(0.5)
        for at in (row + x - stride, row + x, row + x + stride):
            sides = float32(pixels[uintp(at - 3)]) + float32(pixels[uintp(at + 3)])
            value += around * (sides + float32(pixels[uintp(at)]))
        out[uintp(x)] = np.int32(min(max(value, float32(0)), float32(255)))


@inner_kernel
def _count_levels(image: np.ndarray, counts: np.ndarray) -> None:
    for at in range(3 * 256):
        counts[at // 256, at % 256] = 0
    for at in range(0, len(image), 3):
        for channel in range(3):
            counts[channel, image[uintp(at + channel)]] += 1


@inner_kernel
def _fill_tables(operation: int, amount: float, area: int, tables: np.ndarray) -> None:
    """Replace the count of each level, where the operation has one, with its new value."""
    pivot = 0.0
    if operation == CONTRAST:
        for at in range(3 * 256):
            pivot += LUMA[at // 256] * (at % 256) * tables[at // 256, at % 256] / area
    for channel in range(3):
        table, lowest, highest = tables[channel], 0, 255
        while lowest < 255 and not table[lowest]:
            lowest += 1
        while highest > lowest and not table[highest]:
            highest -= 1
        step, below = (area - table[highest]) // 255, 0
        for level in range(256):
            value = float(level)
            if operation in (BRIGHTNESS, CONTRAST):
                value = pivot + (level - pivot) * amount + 0.5
            elif operation == POSTERIZE:
                value = level & -(256 >> int(amount))
            elif operation == INVERT or (operation == SOLARIZE and level >= amount):
                value = 255 - level
            elif operation == AUTOCONTRAST and highest > lowest:
                value = (level - lowest) * 255 / (highest - lowest)
            elif operation == EQUALIZE and step:
                value, below = (below + step // 2) // step, below + table[level]
            table[level] = min(max(value, 0.0), 255.0)
