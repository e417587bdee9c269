"""The entry of image and mask folders in the table of formats."""

from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report
from gluon_reid.formats.common.options import SKIP_UNMATCHED, unmatched
from gluon_reid.formats.common.paths import is_image, names_in
from gluon_reid.formats.common.splits import folders_named, open_each, split_folders
from gluon_reid.formats.format import EVERYTHING, Evidence, Format, Option, Source, Splits

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "segmentationclass", "annotations", "ann_dir", "labels")


def _folders(root: Path) -> dict[str, tuple[Path, Path | None]]:
    """Each split's images and any masks, in `<split>/images`, `images/<split>` or `images`."""
    images, masks = _first(root, _IMAGE_FOLDERS), _first(root, _MASK_FOLDERS)
    if not (images and masks):
        return {
            name: (own, _first(folder, _MASK_FOLDERS))
            for folder, name in split_folders(root).items()
            if (own := _first(folder, _IMAGE_FOLDERS))
        }
    masks_of = {name: folder for folder, name in split_folders(masks).items()}
    splits = {name: (folder, masks_of.get(name)) for folder, name in split_folders(images).items()}
    return splits if splits and masks_of else {EVERYTHING: (images, masks)}


def _first(parent: Path, names: tuple[str, ...]) -> Path | None:
    return next(iter(folders_named(parent, names).values()), None)


def _recognise(source: Source) -> Evidence:
    for _, masks in _folders(source.path).values():
        names = names_in(str(masks)) if masks else []
        if 2 * sum(map(is_image, names)) > len(names):  # and so not YOLO's or VOC's labels
            return Evidence.MARKED
    return Evidence.MARKED if source.options.get("mask_suffix") else Evidence.NONE


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.segmentation.dataset import SegmentationFolders

    folders = _folders(path)
    if options.get("mask_suffix") and not any(masks for _, masks in folders.values()):
        splits = split_folders(path) or {path: EVERYTHING}  # The masks lie among the images.
        folders = {name: (folder, folder) for folder, name in splits.items()}
    if not (pairs := {name: (own, masks) for name, (own, masks) in folders.items() if masks}):
        raise DataError(
            f"{path}: expected the folders images and masks, in it or in each split's folder; "
            "give mask_suffix= (--mask-suffix) for masks among the images, or name other folders "
            "with SegmentationFolders(images, masks)"
        )
    for name in sorted(folders.keys() - pairs.keys()):
        # Test splits are often published without their masks.
        skip = name == "test" or options.get("skip_unmatched", False)
        problem = "this split has no folder of masks; add it"
        unmatched(report, skip, folders[name][0], problem, "splits without masks, left out")
    return open_each(
        pairs, lambda pair: SegmentationFolders(*pair, report=report, **options), report
    )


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
