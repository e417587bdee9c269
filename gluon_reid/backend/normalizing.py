"""Normalises a uint8 batch where it is, so that a quarter of the bytes travel to the device."""

from typing import Any

from gluon_reid.backend.registry import backend_of
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms import IMAGENET_MEAN, IMAGENET_STD, Normalize


@public()
def normalize(images: Any, mean: Any = IMAGENET_MEAN, std: Any = IMAGENET_STD) -> Any:
    """Normalise a uint8 batch on its own device, as `transforms.Normalize` would.

    Args:
        images: An NDArray, a tensor or a NumPy array of shape (N, 3, H, W). The result is of the
            same kind.
        mean: As in `transforms.Normalize`.
        std: Likewise.

    Example::

        train = Market1501(root, transform=transforms.reid_train(normalize=False))
        for images, labels, cameras in DataLoader(train, 64, contexts=mx.gpu(0)):
            images = normalize(images)
    """
    step = Normalize(mean, std)
    backend = backend_of(images)
    if backend is None or not isinstance(images, backend.array_type):
        raise DataError(
            f"normalize takes one array, but found {type(images).__name__}; pass the images of "
            "one batch or shard"
        )
    dtype = getattr(images.dtype, "__name__", str(images.dtype)).removeprefix("torch.")
    if dtype != "uint8" or images.ndim != 4 or images.shape[1] != 3:
        raise DataError(
            "normalize takes uint8 images of shape (N, 3, height, width), but found "
            f"{dtype} of shape {tuple(images.shape)}; give the preset normalize=False, or end the "
            "chain in transforms.ChannelsFirst(). For one image, use transforms.Normalize"
        )
    return backend.scale(images, step.gain.reshape(1, 3, 1, 1), step.bias.reshape(1, 3, 1, 1))
