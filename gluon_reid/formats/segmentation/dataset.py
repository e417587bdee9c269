"""`SegmentationFolders`, which pairs each image with its mask by name."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.batchify import PadSegmentations
from gluon_reid.core.columns import path_column
from gluon_reid.core.errors import DataError, Report, require_int
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.core.samples import SegmentationSample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import loose_key
from gluon_reid.formats.segmentation.masks import (
    BLACK_AND_WHITE,
    LabelMap,
    is_black_and_white,
    read_mask,
)
from gluon_reid.images import ImageFiles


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
            label_map = BLACK_AND_WHITE if is_black_and_white(self.mask_paths) else None
        self.label_map = label_map
        self.report.warn(images)

    def annotate(self, index: int, image: np.ndarray) -> SegmentationSample:
        mask = read_mask(self.mask_paths[index], self.label_map, self.ignore)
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
    choices = [(i, m) for i in _keyings(image_names) for m in _keyings(mask_names)]
    image_keys, mask_keys = max(choices, key=lambda keys: len(set(keys[0]) & set(keys[1])))
    by_image, by_mask = (
        _by_key(images, image_names, image_keys),
        _by_key(masks, mask_names, mask_keys),
    )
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


def _keyings(names: list[str]) -> list[list[str]]:
    """The names less their suffixes, and also less the words that all end or start with."""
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
    """How many words and separators all names start with. A number is never just a label."""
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
