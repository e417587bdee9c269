"""Finds the COCO files in a folder, the names of their splits, and the folders of their images."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import is_litter, list_files
from gluon_reid.formats.common.paths import PathResolver, base_name, glance
from gluon_reid.formats.common.splits import split_in

_TRIED_IMAGES = 50
# What the official download keeps beside the boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")


def is_coco(file: Path) -> bool:
    """Whether a JSON file is named as COCO's are, or starts as they do."""
    marks = rb'"(images|annotations)"\s*:\s*\['
    is_named = file.name.startswith("instances_") or file.name.endswith(".coco.json")
    return is_named or bool(re.search(marks, glance(file)))


def coco_files(path: Path, report: Report) -> dict[str, Path]:
    """The COCO file at ``path``, or those under it, by the names of their splits."""
    files = [path]
    if path.is_dir():
        found = [path / name for name in list_files(path, (".json",), True, Report())]
        files = list(filter(is_coco, found))
        files = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
        if not files:
            raise DataError(
                f"{path}: found no COCO file (JSON with 'images'); give the file's path"
            )
        for file in sorted(set(found) - set(files)):
            report.note("JSON files that are not COCO's instances", file)
    names = [_split_name(file) for file in files]
    if len(set(names)) < len(names):
        names = ["-".join(file.relative_to(path).with_suffix("").parts) for file in files]
    return dict(zip(names, files, strict=True))


def image_folder(file: Path, images: Sequence[Any]) -> Path:
    """The folder near a COCO file that holds its first ``images``."""
    written = [image.file_name for image in images[:_TRIED_IMAGES]]
    if not written:
        return file.parent
    folders, listings = [file.parent], PathResolver()
    for base, pattern in ((b, p) for b in file.parents[:2] for p in ("*", "images/*")):
        folders += sorted(f for f in base.glob(pattern) if f.is_dir() and not is_litter(f.name))
    folders = list(dict.fromkeys([*folders, *file.parents[1:2]]))
    for exists in (os.path.isfile, listings.respelled):
        for names in (written, list(map(base_name, written))):
            found = [f for f in folders if any(exists((f / name).as_posix()) for name in names)]
            if found:
                return found[0] if os.path.isabs(names[0]) else _likeliest(file, found)
    raise DataError(
        f"{file}: found no folder near it that holds {written[0]!r}; name the folder of its "
        "images with images= (--images)"
    )


def _likeliest(file: Path, folders: list[Path]) -> Path:
    """Splits, masks and previews may have files of the same names: the folder's name decides."""
    name = _split_name(file)
    for fits in (
        lambda folder: folder.name == name,
        lambda folder: split_in(name) and split_in(folder.name) == split_in(name),
        lambda folder: folder == file.parent,
        lambda folder: folder.parent == file.parent,
        lambda folder: re.fullmatch(r"(?i)(jpeg)?(images?|imgs?)", folder.name),
    ):
        folders = list(filter(fits, folders)) or folders
    if len(folders) > 1:
        raise DataError(
            f"{file}: its images could be those in {shown(map(str, folders))}; name the folder, "
            f"as in images={str(folders[0])!r} (--images)"
        )
    return folders[0]


def _split_name(file: Path) -> str:
    name = re.sub(r"(?i)^instances_|_?annotations?_?|[._]?coco_?", "", file.stem)
    return name or file.parent.name
