"""Decodes one image: JPEG with libjpeg-turbo, plain WebP with libwebp, and all else with Pillow."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from gluon_reid.core.errors import DataError, DataWarning, import_extra, raise_if_exhausted
from gluon_reid.core.files import PathLike, read_bytes
from gluon_reid.core.public import public
from gluon_reid.core.threads import after_fork
from gluon_reid.images import jpeg, png, webp
from gluon_reid.images.alpha import without_alpha
from gluon_reid.images.limits import MAX_IMAGE_BYTES, check_size, too_large

# Not every format that Pillow knows: it hands some, such as EPS, to an interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
_HEIF_BRANDS = b"heic heix heim heis hevc hevx mif1 msf1".split()
_ORIENTATION_TAG = 0x0112


@public()
def read_image(path: PathLike) -> np.ndarray:
    """The image in a file as upright RGB uint8, height x width x 3.

    Args:
        path: A JPEG, PNG, BMP, WebP, TIFF, GIF, PPM, AVIF or HEIC file, whatever its suffix.

    >>> gr.read_image(gr.Market1501("market").paths[0]).shape
    (128, 64, 3)
    """
    return decode_image(read_bytes(os.path.expanduser(path), MAX_IMAGE_BYTES), path)


def decode_image(data: bytes, name: object = "image") -> np.ndarray:
    """Decode an image file's bytes as `read_image` does. Errors call the file `name`."""
    data = bytes(data)
    if not data:
        raise DataError(f"{name}: the file is empty; restore it, or remove it from the dataset")
    with _naming_failures(name):
        if (pixels := webp.decode(data, name)) is not None:
            return pixels
        pixels = jpeg.decode(data, name) if data.startswith(b"\xff\xd8") else None
        if pixels is not None and b"Exif\0" not in data:
            return pixels
        with _open(io.BytesIO(data), name) as image:
            orientation = _orientation(image)
            if pixels is None:
                pixels = rgb_of(_loaded(image, data))
        return upright(pixels, orientation)


def decode_reduced(data: bytes, name: object, reduction: int) -> np.ndarray:
    """A JPEG's pixels as they are stored, at 1, 1/2, 1/4 or 1/8 of their size, rounded up."""
    with _naming_failures(name):
        if (pixels := jpeg.decode(data, name, reduction)) is not None:
            return pixels
        with _open(io.BytesIO(data), name) as image:
            image.draft(None, (image.width // reduction, image.height // reduction))
            return rgb_of(_loaded(image, data))


def image_size(path: PathLike) -> tuple[int, int]:
    """An image's upright height and width, from its file's header alone."""
    if not os.path.isfile(path):
        raise DataError(f"{path}: there is no such file; restore it, or correct the path")
    with _naming_failures(path), open(path, "rb") as file:
        return _upright_size(file, path)


def encoded_size(data: bytes, name: object = "image") -> tuple[int, int]:
    """An image's upright height and width, from its file's bytes."""
    with _naming_failures(name):
        return _upright_size(io.BytesIO(data), name)


def _upright_size(file: BinaryIO, name: object) -> tuple[int, int]:
    with _open(file, name) as image:
        width, height = image.size
        return (width, height) if _orientation(image) >= 5 else (height, width)


@contextmanager
def _naming_failures(name: object) -> Iterator[None]:
    try:
        yield
    except (DataError, DataWarning, ImportError):  # a warning is raised if the user asks for that
        raise
    except Image.DecompressionBombError as error:
        raise too_large(name, "too many") from error
    except Exception as error:  # decoders raise many kinds on damaged input
        raise_if_exhausted(error)
        unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = f"it is none of {', '.join(_FORMATS)}, HEIC" if unknown else error
        raise DataError(
            f"{name}: the image is truncated or damaged ({cause}); "
            "restore it, or remove it from the dataset"
        ) from error


def _open(file: BinaryIO, name: object) -> ImageFile.ImageFile:
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        file.seek(0)
        brands = file.read(12)
        if brands[4:8] != b"ftyp" or brands[8:] not in _HEIF_BRANDS:
            raise
        file.seek(0)
        image = import_extra("pillow_heif").HeifImageFile(
            file
        )  # It turns the image upright by itself.
    check_size(image.height, image.width, name)
    return image


def _orientation(image: Image.Image) -> int:
    """The orientation in the header's EXIF block. Pillow turns a TIFF upright by itself."""
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        orientation = exif.get(_ORIENTATION_TAG)
    except Exception:  # viewers too show an image with broken metadata as it is stored
        return 1
    return orientation if orientation in range(1, 9) else 1  # type: ignore[return-value]


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels as their EXIF orientation shows them."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _loaded(image: ImageFile.ImageFile, data: bytes) -> Image.Image:
    """Load the pixels, and refuse a file that lacks some, which Pillow would leave black."""
    if image.format == "TIFF":
        boxes = [tile[1] for tile in image.tile if tile[1]]
        covered = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
        if covered < image.width * image.height:
            raise ValueError("its strips or tiles do not cover it")
    if image.format == "HEIF":
        _require_whole_boxes(data)
    with _refusing_truncation:
        image.load()
    if image.format == "PNG":
        png.check_data(data, image)
    return image


def _require_whole_boxes(data: bytes) -> None:
    """Refuse a HEIC file that is cut short, of which libheif would decode what is there."""
    start = 0
    while start + 8 <= len(data):
        size = int.from_bytes(data[start : start + 4], "big")
        if size == 1:  # A longer size follows the box's type.
            size = int.from_bytes(data[start + 8 : start + 16], "big")
        if data[start + 4 : start + 8] == b"mdat" and start + size > len(data):
            raise ValueError("it ends before its pixels do")
        start += size if size >= 8 else len(data)  # 0 means the rest of the file.


def rgb_of(image: Image.Image) -> np.ndarray:
    """A Pillow image of any mode as RGB uint8."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these
        grey = np.asarray(image)
        if grey.dtype.kind == "f" or grey.min() < 0 or grey.max() > 0xFFFF:
            raise ValueError("its values are floats or wider than 16 bits, with no known range")
        return np.repeat((grey >> 8).astype(np.uint8)[..., None], 3, axis=2)
    if image.mode in ("RGBA", "LA", "PA") or (image.mode == "P" and image.has_transparency_data):
        return without_alpha(image if image.mode == "RGBA" else image.convert("RGBA"))
    return np.array(image.convert("RGB"))


class _RefusingTruncation:
    """Holds Pillow's global LOAD_TRUNCATED_IMAGES off, which other libraries switch on."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._decoding = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._decoding:
                self._setting = ImageFile.LOAD_TRUNCATED_IMAGES
                ImageFile.LOAD_TRUNCATED_IMAGES = False
            self._decoding += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._decoding -= 1
            if not self._decoding:
                ImageFile.LOAD_TRUNCATED_IMAGES = self._setting


_refusing_truncation = _RefusingTruncation()
