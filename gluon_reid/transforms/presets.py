"""The usual chains. Each runs wholly in the fused kernel.

With `normalize=False` they give uint8 with channels first, for `gr.normalize` on the device.
"""

from gluon_reid.transforms.base import Transform
from gluon_reid.transforms.colour import ChannelsFirst, ColorJitter, Normalize, RandomErasing
from gluon_reid.transforms.compose import Compose
from gluon_reid.transforms.geometry import Letterbox, PadCrop, RandomFlip, Resize


def reid_train(
    *,
    height: int = 256,
    width: int = 128,
    padding: int = 10,
    erasing: float = 0.5,
    jitter: float = 0.0,
    normalize: bool = True,
) -> Compose:
    """Resize, flip, pad and crop, erase with probability `erasing`, and normalise.

    `jitter` is the strength for brightness, contrast and saturation. Hue is left alone, since the
    colour of clothing is much of an identity.
    """
    steps: list[Transform] = [Resize(height=height, width=width)]
    if jitter:
        steps.append(ColorJitter(jitter, jitter, jitter))
    return Compose(
        steps, RandomFlip(), PadCrop(padding), RandomErasing(erasing), _last_step(normalize)
    )


def reid_test(*, height: int = 256, width: int = 128, normalize: bool = True) -> Compose:
    """Resize and normalise."""
    return Compose(Resize(height=height, width=width), _last_step(normalize))


def detection_train(*, height: int = 512, width: int = 512, normalize: bool = True) -> Compose:
    """Letterbox, flip and normalise."""
    return Compose(Letterbox(height=height, width=width), RandomFlip(), _last_step(normalize))


def detection_test(*, height: int = 512, width: int = 512, normalize: bool = True) -> Compose:
    """Letterbox and normalise."""
    return Compose(Letterbox(height=height, width=width), _last_step(normalize))


def _last_step(normalize: bool) -> Transform:
    return Normalize() if normalize else ChannelsFirst()
