"""The entry of image and mask folders in the table of formats."""

from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report
from gluon_reid.formats.common.options import SKIP_UNMATCHED
from gluon_reid.formats.common.paths import is_image, names_in
from gluon_reid.formats.common.splits import folders_named, split_folders
from gluon_reid.formats.format import EVERYTHING, Evidence, Format, Option, Source, Splits

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir")
_MASK_FOLDERS = ("masks", "mask", "annotations", "ann_dir", "labels")


def _folders(root: Path) -> dict[str, tuple[Path, Path]]:
    """Each split's folders, from `<split>/images`, `images/<split>` or `images` alone."""
    if not (both := _side_by_side(root)):
        found = {name: _side_by_side(folder) for folder, name in split_folders(root).items()}
        return {name: pair for name, pair in found.items() if pair}
    images, masks = both
    splits = {name: (f, masks / f.name) for f, name in split_folders(images).items()}
    return {name: pair for name, pair in splits.items() if pair[1].is_dir()} or {EVERYTHING: both}


def _side_by_side(folder: Path) -> tuple[Path, Path] | None:
    images, masks = (folders_named(folder, names) for names in (_IMAGE_FOLDERS, _MASK_FOLDERS))
    return (next(iter(images.values())), next(iter(masks.values()))) if images and masks else None


def _recognise(source: Source) -> Evidence:
    for _, masks in _folders(source.path).values():
        names = names_in(str(masks))
        if 2 * sum(map(is_image, names)) > len(names):  # and so not YOLO's or VOC's labels
            return Evidence.MARKED
    return Evidence.NONE


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.segmentation.dataset import SegmentationFolders

    if not (folders := _folders(path)):
        raise DataError(
            f"{path}: expected the folders images and masks, in it or in each split's folder; "
            "name other folders with SegmentationFolders(images, masks)"
        )
    splits = {}
    for name, (images, masks) in folders.items():
        with report.attempt():
            splits[name] = SegmentationFolders(images, masks, report=report, **options)
    return splits


def _parse_label_map(text: str) -> dict[Any, int]:
    try:
        pairs = [pair.split("=") for pair in text.split(",")]
        return {
            tuple(bytes.fromhex(value[1:])) if value.startswith("#") else int(value): int(label)
            for value, label in pairs
        }
    except ValueError:
        raise DataError(
            f"--label-map: expected pairs such as 0=0,128=1 or #000000=0,#ff0000=1, found {text!r}"
        ) from None


_LABEL_MAP = Option(
    "label_map",
    "the class for each value or colour in masks, such as 0=0,128=1 or #000000=0,#ff0000=1",
    _parse_label_map,
    "VALUE=CLASS,...",
)
_MASK_SUFFIX = Option("mask_suffix", "how masks' names end, such as _labelIds", metavar="TEXT")

FORMAT = Format("segmentation", _recognise, _open, (_LABEL_MAP, _MASK_SUFFIX, SKIP_UNMATCHED))
