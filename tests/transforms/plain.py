"""Each step on its own, in Pillow and NumPy, with uint8 in between: what the stages are held to."""

import colorsys
from dataclasses import astuple, replace

import numpy as np
from PIL import Image

from gluon_reid import transforms as T
from gluon_reid.core.seeding import child_seed

LUMA = np.array([0.299, 0.587, 0.114])


def texture(height, width, seed=0):
    """Blotches of colour about four pixels wide, from black to full saturation."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 4 + 1, width // 4 + 1, 3))
    return np.array(Image.fromarray(coarse.astype(np.uint8)).resize((width, height), Image.BICUBIC))


def grey_levels(first, second):
    """The largest difference between two normalised images."""
    return (np.abs(first - second) * 255 * np.reshape(T.IMAGENET_STD, (3, 1, 1))).max()


def chance(source, position):
    return (child_seed(source.seed, position) >> 10) / 2**53


def _jitter(step, image, source):
    amounts = np.array(astuple(step)) * [2 * chance(source, at) - 1 for at in range(4)]
    brightness, contrast, saturation = 1 + amounts[:3]
    to_yiq = np.array([LUMA, (0.5959, -0.2746, -0.3213), (0.2115, -0.5227, 0.3112)])
    y, i, q = np.moveaxis(image @ to_yiq.T, 2, 0)
    chroma = (i + 1j * q) * np.exp(-2j * np.pi * amounts[3]) * saturation * contrast
    turned = np.stack([y.mean() + (y - y.mean()) * contrast, chroma.real, chroma.imag], axis=2)
    return brightness * turned @ np.linalg.inv(to_yiq).T


def _hsv(step, image, source):
    turn, more, brighter = (2 * chance(source, at) - 1 for at in range(3))
    colours = [
        colorsys.hsv_to_rgb(
            (hue + turn * step.hgain) % 1,
            min(saturation * (1 + more * step.sgain), 1),
            min(value * (1 + brighter * step.vgain), 255),
        )
        for hue, saturation, value in (
            colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist()
        )
    ]
    return np.reshape(colours, image.shape)


def _grey(step, image, source):
    return (image @ LUMA)[..., None].repeat(3, axis=2) if chance(source, 0) < step.p else image


def _erase(step, image, source):
    image, (height, width) = image.copy(), image.shape[:2]
    for attempt in range(1, 30, 3) if chance(source, 0) < step.p else ():
        area = height * width * np.interp(chance(source, attempt), (0, 1), step.area)
        aspect = np.exp(np.interp(chance(source, attempt + 1), (0, 1), np.log(step.aspect)))
        rows, columns = (int(np.sqrt(area * ratio) + 0.5) for ratio in (aspect, 1 / aspect))
        if rows < height and columns < width:
            place = source.child(attempt + 2)
            top = int(chance(place, 0) * (height - rows + 1))
            left = int(chance(place, 1) * (width - columns + 1))
            image[top : top + rows, left : left + columns] = step.fill
            break
    return image


def _blur(step, image, source):
    if chance(source, 0) >= step.p:
        return image
    sigma, reach = np.interp(chance(source, 1), (0, 1), step.sigma), step.kernel_size // 2
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    image = np.pad(image, ((reach, reach), (reach, reach), (0, 0)), "reflect")
    for axis in (0, 1):
        windows = np.lib.stride_tricks.sliding_window_view(image, len(weights), axis)
        image = windows @ (weights / weights.sum())
    return image


def _warp(step, image, source):
    return np.dstack([_plane(step, image, source, at) for at in range(3)])


def _plane(step, image, source, channel):
    return replace(step, fill=step.fill[channel])(image[..., channel].astype(np.float64), source)


_STEPS = {
    T.ColorJitter: _jitter,
    T.RandomHSV: _hsv,
    T.RandomGrayscale: _grey,
    T.RandomErasing: _erase,
    T.RandomBlur: _blur,
    T.RandomAffine: _warp,
}


def step_by_step(chain, image, source):
    for position, step in enumerate(chain.steps):
        own = source.child(position)
        if isinstance(step, T.Normalize):
            image = ((image / 255 - step.mean) / step.std).transpose(2, 0, 1)
        elif isinstance(step, T.ChannelsFirst):
            image = image.transpose(2, 0, 1)
        elif type(step) in _STEPS:
            image = _STEPS[type(step)](step, image, own).round().clip(0, 255).astype(np.uint8)
        else:
            image = step(image, own)  # a resize, a flip or a crop on its own is Pillow's
    return image
