"""Reads a mask's file as each pixel's class."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageOps

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import read_bytes
from gluon_reid.images import decode_image
from gluon_reid.images.decoding import encoded_size
from gluon_reid.images.limits import MAX_IMAGE_BYTES

# From a stored grey level, palette index or RGB colour to its class.
LabelMap = Mapping[int, int] | Mapping[tuple[int, int, int], int]

BLACK_AND_WHITE = {0: 0, 255: 1}
_GLANCE_MASKS = 100
_JPEG_NOISE = 48  # the grey levels by which JPEG may move nearly all of a black and white mask


def read_mask(path: str, label_map: LabelMap | None, ignore: int) -> np.ndarray:
    """Each pixel's class, as int64 of shape (height, width)."""
    by_colour = any(isinstance(value, tuple) for value in label_map or ())
    values, mode = _stored(path, by_colour)
    if by_colour:
        values = values[..., :3] @ np.array([1 << 16, 1 << 8, 1])
    elif values.ndim == 3:
        colours = np.unique(values.reshape(-1, 3), axis=0)[:8].tolist()
        example = {tuple(colour): label for label, colour in enumerate(colours)}
        raise DataError(
            f"{path}: this mask is in colours; give each one's class, as in label_map={example}"
        )
    if mode == "JPEG" and label_map == BLACK_AND_WHITE:
        return (values > 127).astype(np.int64)
    if mode == "JPEG":
        raise DataError(f"{path}: JPEG has changed this mask's classes; export the masks as PNG")
    return (
        values.astype(np.int64) if label_map is None else _mapped(path, values, label_map, ignore)
    )


def is_black_and_white(paths: Sequence[str]) -> bool:
    """Whether grey masks hold only 0 and 255. Then 255 is an object: there is no other to learn."""
    has_white = False
    for path in paths[:: -(-len(paths) // _GLANCE_MASKS) or 1]:
        try:
            values, mode = _stored(path, False)
        except DataError:
            continue  # which is raised when its sample is loaded
        if mode == "P" or values.ndim == 3 or values.dtype != np.uint8:
            return False
        distances = np.minimum(values, 255 - values)
        if np.mean(distances > _JPEG_NOISE) > 0.05 if mode == "JPEG" else distances.any():
            return False
        has_white = has_white or values.max() > 127
    return has_white


def _stored(path: str, as_colours: bool) -> tuple[np.ndarray, str]:
    """A mask's upright values, with a channel axis only if they are colours, and its mode."""
    data = read_bytes(path, MAX_IMAGE_BYTES)
    encoded_size(data, path)  # refuses what is too large, or no image
    with Image.open(io.BytesIO(data)) as image:
        mode = "JPEG" if image.format == "JPEG" else image.mode
        if mode in ("P", "1", "I", "I;16", "I;16B") and not as_colours:
            if mode != "I":  # whose values may be too wide for a photo
                decode_image(data, path)  # refuses damage that Pillow would fill with zeros
            return np.asarray(ImageOps.exif_transpose(image)), mode
    pixels = decode_image(data, path)
    is_grey = mode == "L" or (pixels == pixels[..., :1]).all()
    return (pixels[..., 0] if is_grey and not as_colours else pixels), mode


def _mapped(path: str, values: np.ndarray, label_map: LabelMap, ignore: int) -> np.ndarray:
    codes = {
        int.from_bytes(bytes(value), "big") if isinstance(value, tuple) else value: label
        for value, label in label_map.items()
    }
    by_colour = isinstance(next(iter(label_map)), tuple)
    if not by_colour:
        codes.setdefault(ignore, ignore)
    known, labels = np.array(sorted(codes.items()), np.int64).T
    places = np.minimum(known.searchsorted(values), len(known) - 1)
    if len(unknown := values[known[places] != values]):
        code = int(unknown[0])
        value = tuple(code.to_bytes(3, "big")) if by_colour else code
        mended: dict[object, int] = dict([*label_map.items(), (value, ignore)])
        raise DataError(
            f"{path}: the mask holds {value}, which has no class; give it one, or have it "
            f"ignored, as in label_map={mended}"
        )
    return labels[places]
