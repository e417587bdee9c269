"""Tells the detection formats apart by a glance at their files, which may be damaged."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, is_litter, list_files
from gluon_reid.formats.coco.reader import preview
from gluon_reid.formats.common.finding import Folders, base_name, glance
from gluon_reid.formats.detection.boxes import standard_split
from gluon_reid.formats.yolo.leftovers import holds_rows
from gluon_reid.formats.yolo.settings import find_settings
from gluon_reid.formats.yolo.tree import label_file

_GLANCE_FILES = 50
# What the official download keeps beside the boxes.
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")


class CocoSplit(NamedTuple):
    """The arguments that open one file of a set. ``classes`` is None where its own will do."""

    file: Path
    images: PathLike
    classes: tuple[str, ...] | None


def detection_format(folder: Path) -> str | None:
    """``"yolo"``, ``"coco"`` or ``"voc"``, or None if the folder holds no annotations."""
    if find_settings(folder):
        return "yolo"
    names = list_files(folder, (".json", ".xml", ".txt", *IMAGE_SUFFIXES), True, every_name=True)

    def having(*suffixes: str) -> list[Path]:
        return [folder / name for name in names if name.lower().endswith(suffixes)]

    files = having(".json")
    if any(map(_is_official, files)) or any(map(_is_coco, files[:_GLANCE_FILES])):
        return "coco"
    for path in having(".xml")[:_GLANCE_FILES]:
        if path.parent.name.lower() == "annotations" or b"<annotation" in glance(path).lower():
            return "voc"
    folders = Folders()
    labels = (label_file(image.as_posix(), folders) for image in having(*IMAGE_SUFFIXES))
    # Backgrounds have empty files, and may come first.
    written = (file for file in labels if file and glance(file).strip())
    return "yolo" if any(map(holds_rows, islice(written, _GLANCE_FILES))) else None


def coco_splits(
    path: Path, images: PathLike | None, encoding: str | None, report: Report
) -> dict[str, CocoSplit]:
    """The COCO file at ``path``, or those under it, with one order of classes for all."""
    files = _coco_files(path, report)
    if images and len(files) == 1:
        return {name: CocoSplit(file, images, None) for name, file in files.items()}
    folders, classes_of = {}, {}
    for name, file in files.items():
        with report.attempt():
            written, classes = preview(file, _GLANCE_FILES, encoding)
            folders[name] = images or _image_folder(file, written)
            classes_of[name] = classes
    shared = None
    if len(set(classes_of.values())) > 1:
        train_first = sorted(classes_of, key=lambda name: "train" not in name.lower())
        shared = tuple(dict.fromkeys(each for name in train_first for each in classes_of[name]))
        for name, classes in classes_of.items():
            if classes != shared:
                report.note("files whose classes are numbered anew, as one set", files[name])
    return {name: CocoSplit(files[name], folder, shared) for name, folder in folders.items()}


def _coco_files(path: Path, report: Report) -> dict[str, Path]:
    files = [path]
    if path.is_dir():
        found = [path / name for name in list_files(path, (".json",), True, Report())]
        files = list(filter(_is_official, found)) or list(filter(_is_coco, found))
        if not files:
            raise DataError(
                f"{path}: found no COCO file (JSON with 'images'); give the file's path"
            )
        _count_unread(sorted(set(found) - set(files)), report)
    names = [_split_name(file) for file in files]
    if len(set(names)) < len(names):
        names = ["-".join(file.relative_to(path).with_suffix("").parts) for file in files]
    return dict(zip(names, files, strict=True))


def _count_unread(files: Iterable[Path], report: Report) -> None:
    for file in files:
        if not file.name.startswith(_OTHER_TASKS) and _is_coco(file):
            report.repaired("COCO files beside instances_*.json, skipped (open each alone)", file)
        else:
            report.note("JSON files that hold no COCO boxes", file)


def _image_folder(file: Path, written: list[str]) -> Path:
    """The folder near a COCO file that holds the images it names."""
    names = [base_name(name) for name in written]
    folders, listings = [file.parent], Folders()
    for base, pattern in ((b, p) for b in file.parents[:2] for p in ("*", "images/*")):
        folders += sorted(f for f in base.glob(pattern) if f.is_dir() and not is_litter(f.name))
    # train2017/ and val2017/ may hold files of the same names: the file's own name decides.
    split = standard_split(_split_name(file))
    folders.sort(key=lambda folder: standard_split(folder.name) != split)
    for exists in (os.path.isfile, listings.find):
        for candidates in (written, names):
            for folder in (*folders, *file.parents[1:2]):
                paths = ((folder / name).as_posix() for name in candidates)
                if not candidates or any(map(exists, paths)):
                    return folder
    raise DataError(
        f"{file}: found no folder near it that holds {written[0]!r}; name the folder of its "
        "images with --images"
    )


def _split_name(file: Path) -> str:
    name = re.sub(r"(?i)^instances_|_?annotations?_?|[._]?coco_?", "", file.stem)
    return name or file.parent.name


def _is_official(file: Path) -> bool:
    return file.name.startswith("instances_")


def _is_coco(file: Path) -> bool:
    return bool(re.search(rb'"(images|annotations)"\s*:\s*\[', glance(file)))
