"""`SegmentationFolders`: pairs each image with its mask by name, and reads each pixel's class."""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from gluon_reid.batchify import PadSegmentations
from gluon_reid.core.columns import path_column
from gluon_reid.core.errors import DataError, Report, require_int
from gluon_reid.core.files import PathLike, expand, read_bytes
from gluon_reid.core.public import public
from gluon_reid.core.samples import SegmentationSample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import loose_key
from gluon_reid.images import ImageFiles, decode_image, encoded_size
from gluon_reid.images.limits import MAX_IMAGE_BYTES

# From a stored grey level, palette index or RGB colour to its class.
LabelMap = Mapping[int, int] | Mapping[tuple[int, int, int], int]

_BLACK_AND_WHITE = {0: 0, 255: 1}
_SAMPLED_MASKS = 100
_JPEG_NOISE = 48  # the grey levels by which JPEG may move nearly all of a black and white mask


@public()
class SegmentationFolders(ImageDataset[SegmentationSample]):
    """Images with a mask of each pixel's class, as `SegmentationSample(image, mask)`.

    An image's mask has its name, less the suffix and any words that all the folder's names start or
    end with: `img_7.jpg` goes with `7_mask.png`. A palette mask keeps its indices. In a set of
    black and white masks, white is class 1.

    Args:
        images: The folder of images.
        masks: The folder of masks.
        transform: Applied to each sample. The mask moves with the image.
        ignore: The class of pixels that no loss should count, which margins get too.
        label_map: The class for each stored value or RGB colour, if that is not the class itself.
        mask_suffix: How the masks' names end, such as "_labelIds", if their folder holds others.
        skip_unmatched: Leave out images without a mask, and masks without an image.
        report: Takes what the reader finds.

    Attributes:
        mask_paths: The file of each sample's mask.

    Example::

        train = SegmentationFolders("roads/images/train", "roads/masks/train")
    """

    columns = (*ImageDataset.columns, "mask_paths")
    suits_threads = True

    def __init__(
        self,
        images: PathLike,
        masks: PathLike,
        transform: Callable[..., Any] | None = None,
        ignore: int = 255,
        *,
        label_map: LabelMap | None = None,
        mask_suffix: str = "",
        skip_unmatched: bool = False,
        report: Report | None = None,
    ) -> None:
        require_int("ignore", ignore, minimum=-(1 << 31))
        self.report, self.ignore = report or Report(), int(ignore)
        pairs = _pairs(expand(images), expand(masks), mask_suffix, skip_unmatched, self.report)
        super().__init__(ImageFiles(path_column(list(pairs))), transform)
        self.mask_paths = path_column(list(pairs.values()))
        if not label_map:
            label_map = _BLACK_AND_WHITE if _is_black_and_white(self.mask_paths) else None
        self.label_map = label_map
        self.report.warn(images)

    def annotate(self, index: int, image: np.ndarray) -> SegmentationSample:
        mask = _read_mask(self.mask_paths[index], self.label_map, self.ignore)
        if mask.shape != image.shape[:2]:
            raise DataError(
                f"{self.describe(index)}: the upright image has {image.shape[1]} x "
                f"{image.shape[0]} pixels, but its mask {self.mask_paths[index]} has "
                f"{mask.shape[1]} x {mask.shape[0]}; restore the image that was annotated, or "
                "remove its EXIF orientation if the mask was drawn without that"
            )
        return SegmentationSample(image, mask)

    def batchify(self, round_to: int | None = None) -> PadSegmentations:
        """Pads to the largest image, or a multiple of `round_to`, and masks with `ignore`."""
        return PadSegmentations(round_to, self.ignore)

    def source_files(self) -> Iterable[PathLike]:
        return chain(self.paths, self.mask_paths)

    def __repr__(self) -> str:
        return f"<SegmentationFolders: {len(self):,} images>"


def _pairs(images: Path, masks: Path, suffix: str, skip: bool, report: Report) -> dict[str, str]:
    """The path of each image that has a mask, and that mask's."""
    if images == masks and not suffix:
        raise DataError(
            f"{images}: holds both images and masks; say how the masks' names end, as in "
            'mask_suffix="_mask" or mask_suffix=".png"'
        )
    mask_names = [
        name
        for name in list_photos(masks, report, skip_unmatched=skip)
        if name.endswith(suffix) or posixpath.splitext(name)[0].endswith(suffix)
    ]
    taken = {masks / name for name in mask_names}
    listed = list_photos(images, report, skip_unmatched=skip)
    image_names = [name for name in listed if images / name not in taken]
    # Names lose their shared words only if that pairs more of them.
    choices = [(i, m) for i in _key_choices(image_names) for m in _key_choices(mask_names)]
    image_keys, mask_keys = max(choices, key=lambda keys: len(set(keys[0]) & set(keys[1])))
    by_image = _by_key(images, image_names, image_keys)
    by_mask = _by_key(masks, mask_names, mask_keys)
    if not by_image.keys() & by_mask.keys():
        raise DataError(
            f"{masks}: none of its {len(by_mask):,} masks is named after one of the "
            f"{len(by_image):,} images in {images}; check both folders, or if each image has "
            'several files here, choose one kind, as in mask_suffix="_labelIds"'
        )
    for own, other, problem, kind in (
        (by_image, by_mask, f"has no mask in {masks}; add it", "images without a mask"),
        (by_mask, by_image, f"has no image in {images}; restore it", "masks without an image"),
    ):
        if alone := [path for key, path in own.items() if key not in other]:
            unmatched(report, skip, alone[0], problem, f"{kind}, left out", len(alone))
    return {path: by_mask[key] for key, path in by_image.items() if key in by_mask}


def _key_choices(names: list[str]) -> list[list[str]]:
    """Lists of keys to pair by: the names' stems, less none or some of the words all share."""
    paths = [posixpath.split(loose_key(posixpath.splitext(name)[0])) for name in names]
    words = [re.split(r"(?=[-_. ])|(?<=[-_. ])", stem) for _, stem in paths]
    starts, ends = (_shared_words([each[::way] for each in words]) for way in (1, -1))
    return [
        [
            posixpath.join(folder, "".join(each[start : len(each) - end]))
            for (folder, _), each in zip(paths, words, strict=True)
        ]
        for start in range(0, starts + 1, 2)  # a word and its separator at a time
        for end in range(0, min(ends, min(map(len, words), default=1) - start - 1) + 1, 2)
    ]


def _shared_words(names: list[list[str]]) -> int:
    """How many words and separators all names start with. A number is always kept."""
    shared = list(os.path.commonprefix(names))[:6]  # noqa: RUF071 (these are lists of words)
    return next((place for place, word in enumerate(shared) if word.isdecimal()), len(shared))


def _by_key(folder: Path, names: list[str], keys: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, key in zip(names, keys, strict=True):
        if (first := found.setdefault(key, path := str(folder / name))) != path:
            raise DataError(
                f"{path}: has the name of {first}, so its partner is unclear; remove one of them, "
                'or choose among masks with mask_suffix=".png"'
            )
    return found


def _read_mask(path: str, label_map: LabelMap | None, ignore: int) -> np.ndarray:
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
    if mode == "JPEG" and label_map == _BLACK_AND_WHITE:
        return (values > 127).astype(np.int64)
    if mode == "JPEG":
        raise DataError(f"{path}: JPEG has changed this mask's classes; export the masks as PNG")
    if values.dtype.kind == "f" and not np.array_equal(values, values.clip(-1e9, 1e9).round()):
        raise DataError(
            f"{path}: this mask holds fractions; store each pixel's class as an integer"
        )
    values = values.astype(np.int64)
    return values if label_map is None else _mapped(path, values, label_map, ignore)


def _is_black_and_white(paths: Sequence[str]) -> bool:
    """Whether grey masks hold only 0 and 255. Then 255 is the object, and not a void pixel."""
    has_white, sampled = False, paths[:: -(-len(paths) // _SAMPLED_MASKS) or 1]
    # Where objects are rare, as defects are, the sample may be all black. Then look further.
    for count, path in enumerate(chain(sampled, paths if len(sampled) < len(paths) else ())):
        if has_white and count >= len(sampled):
            break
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
        if mode in ("P", "1", "I", "I;16", "I;16B", "F") and not as_colours:
            if mode not in ("I", "F"):  # whose values may be too wide for a photo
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
