"""The usual chains for re-ID, detection and classification."""

from gluon_reid.core.public import public
from gluon_reid.transforms.base import Transform
from gluon_reid.transforms.compose import Compose
from gluon_reid.transforms.steps.affine import RandomAffine
from gluon_reid.transforms.steps.colour import (
    ChannelsFirst,
    ColorJitter,
    Normalize,
    RandomBlur,
    RandomErasing,
    RandomGrayscale,
    RandomHSV,
)
from gluon_reid.transforms.steps.crops import RandomResizedCrop
from gluon_reid.transforms.steps.geometry import (
    CenterCrop,
    Letterbox,
    PadCrop,
    RandomFlip,
    Resize,
    ResizeShort,
)
from gluon_reid.transforms.steps.mixing import MixUp, Mosaic
from gluon_reid.transforms.steps.policies import AutoAugment

# ImageNet's models are scored on the middle 224 pixels of 256.
_CROPPED_SHARE = 224 / 256


@public("gluon_reid.transforms")
def reid_train(
    *,
    height: int = 256,
    width: int = 128,
    padding: int = 10,
    erasing: float = 0.5,
    jitter: float = 0.0,
    normalize: bool = True,
    rotation: float = 0.0,
    grayscale: float = 0.0,
    blur: float = 0.0,
    auto_augment: float = 0.0,
    strong: bool = False,
) -> Compose:
    """Resize, flip, pad and crop, erase, and normalise.

    Args:
        height, width: The size of the result.
        padding: The pixels that are padded and cropped again.
        erasing: The probability of random erasing.
        jitter: The strength for brightness, contrast and saturation. Hue is left alone, since the
            colour of clothing is much of an identity.
        normalize: False gives uint8 with channels first, for `gr.normalize` on the device.
        rotation: The most degrees either way.
        grayscale, blur, auto_augment: The probabilities of these steps.
        strong: Turns on `jitter`, `rotation` and those three, where they are 0.

    >>> transforms.reid_train(strong=True)(image, rng=0).shape
    (3, 256, 128)
    """
    if strong:
        jitter, rotation = jitter or 0.2, rotation or 10
        grayscale, blur, auto_augment = grayscale or 0.1, blur or 0.1, auto_augment or 0.1
    # AutoAugment comes first, since most crops are smaller before the resize.
    steps: list[Transform] = [AutoAugment(p=auto_augment)] if auto_augment else []
    steps.append(Resize(height=height, width=width))
    if jitter:
        steps.append(ColorJitter(jitter, jitter, jitter))
    if grayscale:
        steps.append(RandomGrayscale(grayscale))
    if blur:
        steps.append(RandomBlur(p=blur))
    if rotation:
        steps.append(RandomAffine(rotation))
    return Compose(
        steps, RandomFlip(), PadCrop(padding), RandomErasing(erasing), _last_step(normalize)
    )


@public("gluon_reid.transforms")
def reid_test(*, height: int = 256, width: int = 128, normalize: bool = True) -> Compose:
    """Resize and normalise.

    Args:
        height, width: The size of the result.
        normalize: False gives uint8 with channels first, for `gr.normalize` on the device.

    >>> transforms.reid_test(height=128, width=64)(image).shape
    (3, 128, 64)
    """
    return Compose(Resize(height=height, width=width), _last_step(normalize))


@public("gluon_reid.transforms")
def detection_train(
    *,
    height: int = 512,
    width: int = 512,
    normalize: bool = True,
    strong: bool = False,
    pairs: tuple[tuple[int, int], ...] | None = None,
) -> Compose:
    """Letterbox, flip and normalise.

    Args:
        height, width: The size of the result.
        normalize: False gives uint8 with channels first, for `gr.normalize` on the device.
        strong: YOLO's recipe in place of the letterbox: mosaic, scaling and translation, mixup for
            one sample in ten, and HSV. It needs a dataset to draw other samples from.
        pairs: The keypoints that a flip swaps. None takes the dataset's `keypoint_pairs`.

    >>> transforms.detection_train(height=320, width=320)(sample, rng=0).image.shape
    (3, 320, 320)
    """
    steps: list[Transform] = [Letterbox(height=height, width=width)]
    if strong:
        steps = [
            Mosaic(height=height, width=width),
            RandomAffine(0, 0.1, (0.5, 1.5), fill=114, height=height, width=width, min_visible=0.1),
            MixUp(32, p=0.1),
            RandomHSV(),
        ]
    return Compose(steps, RandomFlip(pairs=pairs), _last_step(normalize))


@public("gluon_reid.transforms")
def detection_test(*, height: int = 512, width: int = 512, normalize: bool = True) -> Compose:
    """Letterbox and normalise.

    Args:
        height, width: The size of the result.
        normalize: False gives uint8 with channels first, for `gr.normalize` on the device.

    >>> transforms.detection_test(height=320, width=320)(sample).boxes.tolist()
    [[20.0, 80.0, 100.0, 200.0]]
    """
    return Compose(Letterbox(height=height, width=width), _last_step(normalize))


@public("gluon_reid.transforms")
def classification_train(*, height: int = 224, width: int = 224, normalize: bool = True) -> Compose:
    """Random resized crop, flip and normalise.

    Args:
        height, width: The size of the result.
        normalize: False gives uint8 with channels first, for `gr.normalize` on the device.

    >>> transforms.classification_train()(image, rng=0).shape
    (3, 224, 224)
    """
    crop = RandomResizedCrop(height=height, width=width)
    return Compose(crop, RandomFlip(), _last_step(normalize))


@public("gluon_reid.transforms")
def classification_test(*, height: int = 224, width: int = 224, normalize: bool = True) -> Compose:
    """Resize the short side to 8/7 of the crop's longer one, crop the middle, and normalise.

    Args:
        height, width: The size of the result.
        normalize: False gives uint8 with channels first, for `gr.normalize` on the device.

    >>> transforms.classification_test()(image).shape
    (3, 224, 224)
    """
    crop = CenterCrop(height=height, width=width)
    resize = ResizeShort(short=round(max(height, width) / _CROPPED_SHARE), round_down=True)
    return Compose(resize, crop, _last_step(normalize))


def _last_step(normalize: bool) -> Transform:
    return Normalize() if normalize else ChannelsFirst()
