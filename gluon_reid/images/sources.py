"""Images that users hand over themselves: paths, bytes, arrays and `LazyImage`."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from gluon_reid.core.columns import Strings, frozen, offsets_of
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, read_bytes
from gluon_reid.core.public import public
from gluon_reid.images import bulk
from gluon_reid.images.alpha import without_alpha
from gluon_reid.images.decoding import decode_image, rgb_of
from gluon_reid.images.limits import MAX_IMAGE_BYTES
from gluon_reid.images.stores import ImageFiles, ImageRefs, ImageStore


@public()
class LazyImage:
    """An image that is not decoded yet, for a dataset's `load` to return in place of pixels.

    The batch decodes it without the GIL, and only as far as the transform needs.

    Args:
        source: The path of an image file, or the bytes of one.

    >>> gr.LazyImage(gr.Market1501("market").paths[0]).read().shape
    (128, 64, 3)
    """

    __slots__ = ("source",)

    def __init__(self, source: PathLike | bytes | bytearray | memoryview) -> None:
        self.source: str | bytes
        if isinstance(source, str | os.PathLike):
            path = str(os.fsdecode(source))  # not NumPy's subclass
            self.source = os.path.expanduser(path) if path.startswith("~") else path
        elif isinstance(source, bytes | bytearray | memoryview):
            self.source = bytes(source)
        else:
            raise DataError(
                f"LazyImage: expected a path or a file's bytes, found {type(source).__name__}; "
                "return pixels as they are"
            )

    def encoded(self) -> bytes:
        """The file's bytes."""
        source = self.source
        return source if isinstance(source, bytes) else read_bytes(source, MAX_IMAGE_BYTES)

    def read(self) -> np.ndarray:
        """The pixels, as `read_image` gives them."""
        return decode_image(self.encoded(), self.source if type(self.source) is str else "image")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        shown = repr(self.source) if type(self.source) is str else f"<{len(self.source):,} bytes>"
        return f"LazyImage({shown})"


def store_of(images: Any) -> ImageStore:
    """A store for what `ImageList` takes as `images`."""
    if isinstance(images, ImageStore):
        return images
    images = _numpy_of(images)
    is_pixels = isinstance(images, np.ndarray) and images.dtype.kind in "biuf"
    is_one = is_pixels and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4)))
    if is_one or isinstance(images, str | bytes | dict | set) or not hasattr(images, "__iter__"):
        raise DataError(
            f"images: expected several images in a fixed order, found one {type(images).__name__}; "
            "give a list, or open a folder with ImageFolder"
        )
    if is_pixels and images.ndim == 4 and images.shape[3] == 3 and images.flags.c_contiguous:
        return _ImageArray(_checked(images, "images", images.shape[1:]))
    items = [_item(image, number) for number, image in enumerate(images)]
    are_paths = all(type(item) is str for item in items)
    return ImageFiles(Strings(items)) if are_paths else _ImageItems(items)


def _numpy_of(value: Any) -> Any:
    """An NDArray or a tensor as NumPy's array. Anything else stays as it is."""
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    return value.numpy(force=True) if hasattr(value, "detach") else value


def _item(image: Any, number: int) -> Any:
    """A path as str, a file's bytes, a Pillow image, or a checked array."""
    if isinstance(image, str | os.PathLike | bytes | bytearray | memoryview):
        image = LazyImage(image)
    if isinstance(image, LazyImage):
        return image.source
    if isinstance(image, Image.Image) and image.mode not in ("I", "F"):  # of no known range
        return rgb_of(ImageOps.exif_transpose(image) or image)
    pixels = np.asarray(_numpy_of(image))
    return _checked(pixels, f"image {number}", pixels.shape)


def _checked(pixels: np.ndarray, where: str, shape: tuple[int, ...]) -> np.ndarray:
    if pixels.dtype != np.uint8:
        remedy = "give levels from 0 to 255 as uint8, and let transforms.Normalize make floats"
    elif len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)) or not all(shape):
        remedy = "put the channels last, as with np.moveaxis(images, -3, -1)"
    else:
        return pixels
    raise DataError(
        f"{where}: expected a path, bytes, or uint8 of height x width x channels, found "
        f"{pixels.dtype} of shape {pixels.shape}; {remedy}"
    )


def _rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2:] == (4,):
        return without_alpha(Image.fromarray(pixels))
    return pixels if pixels.shape[2:] == (3,) else np.atleast_3d(pixels).repeat(3, axis=2)


class _ImageArray(ImageStore):
    """RGB images of one size, in one array that is read in place."""

    has_own_chunks = True

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels = frozen(pixels)

    def __len__(self) -> int:
        return len(self._pixels)

    def name(self, index: int) -> str:
        return f"image {index}"

    @cached_property
    def paths(self) -> Strings:  # type: ignore[override]
        return Strings(map(str, range(len(self))), "image ")

    def read(self, index: int) -> np.ndarray:
        return self._pixels[index].copy()

    def chunks(self, indices: np.ndarray) -> Iterator[bulk.Chunk]:
        yield _WholeImages(self._pixels, indices)

    def source_files(self) -> Iterable[PathLike]:
        return ()


class _WholeImages(bulk.Chunk):
    """Each patch is a whole image: finding the windows would cost more than it saves."""

    def __init__(self, pixels: np.ndarray, indices: np.ndarray) -> None:
        _, height, width, _ = pixels.shape
        span = np.array([[0, 3 * width, height, width, 0, 0, 1]], np.int64)
        spans = span.repeat(len(indices), axis=0)
        spans[:, bulk.START] = indices * (3 * width * height)
        super().__init__(slice(0, len(indices)), spans[:, bulk.HEIGHT : bulk.WIDTH + 1])
        self._whole = bulk.Patches(self.rows, pixels.reshape(-1), spans)

    def _patches(self, needs: np.ndarray) -> Iterator[bulk.Patches]:
        yield self._whole


class _ImageItems(ImageStore):
    """Paths, files' bytes and arrays, in any mixture."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def name(self, index: int) -> str:
        return item if isinstance(item := self._items[index], str) else f"image {index}"

    @cached_property
    def paths(self) -> Strings:  # type: ignore[override]
        return Strings(map(self.name, range(len(self))))

    def read(self, index: int) -> np.ndarray:
        item = self._items[index]
        return _rgb(item).copy() if isinstance(item, np.ndarray) else super().read(index)

    def encoded(self, index: int) -> bytes | None:
        item = self._items[index]
        return None if isinstance(item, np.ndarray) else LazyImage(item).encoded()

    def refs(self, indices: np.ndarray) -> ImageRefs | None:
        items = [self._items[index] for index in indices.tolist()]
        if not all(isinstance(item, np.ndarray) for item in items):
            return None
        arrays = list(map(_rgb, items))
        offsets = offsets_of([array.size for array in arrays])
        spans = np.column_stack([offsets[:-1], offsets[1:], [array.shape[:2] for array in arrays]])
        return ImageRefs(ImageRefs.PIXELS, np.concatenate(arrays, axis=None), spans)

    def source_files(self) -> Iterator[PathLike]:
        return (item for item in self._items if isinstance(item, str))
