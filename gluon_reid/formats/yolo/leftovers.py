"""Counts the files of a YOLO set that are not read, or have no partner."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gluon_reid.core.errors import Report
from gluon_reid.core.files import list_files
from gluon_reid.formats.common.finding import glance, is_image, loose_key, names_in
from gluon_reid.formats.common.image_listing import report_other_pictures
from gluon_reid.formats.detection.boxes import split_folder
from gluon_reid.formats.yolo.names import NAME_FILES, RARER_NAME_FILES
from gluon_reid.formats.yolo.tree import YoloTree, label_file, label_places


def holds_rows(file: str) -> bool:
    """Whether a file starts as label files do."""
    return bool(re.search(rb"(^|[\r\n])[^\w\r\n]*\d[\d.eE+]*([ \t,;]+[-+\d.eE]+){4}", glance(file)))


def count_leftovers(
    tree: YoloTree, split: str | None, labels_of: dict[str, str | None], report: Report
) -> None:
    """``labels_of`` has the label file of each image that is read."""
    _count_unpaired_images(tree, labels_of, report)
    files = sorted(set(_files_around(tree, split, labels_of)))
    images = list(filter(is_image, files))
    spare = {image: label_file(image, tree.folders) for image in images if image not in labels_of}
    if split is None:  # otherwise they are another split's
        for image, labels in spare.items():
            if labels and tree.is_listed:
                report.repaired("labelled images that are in no split, left out", image)
            elif tree.is_listed:
                report.note("unlabelled pictures that are in no split", image)
            elif not labels:
                report.note("unlabelled pictures outside images/", image)

    paired = {loose_key(file) for file in (*labels_of.values(), *spare.values()) if file}
    only_labels = set(map(posixpath.dirname, paired)) - {
        loose_key(posixpath.dirname(image)) for image in images
    }
    for file in files:
        folder, name = posixpath.split(key := loose_key(file))
        if not name.endswith(".txt") or key in paired or name in NAME_FILES + RARER_NAME_FILES:
            continue
        if folder in only_labels or holds_rows(file):  # beside images, it may be a note or a list
            report.repaired("label files with no image, skipped", file)
    report_other_pictures(tree.root, [file for file in files if not is_image(file)], images, report)


def _count_unpaired_images(
    tree: YoloTree, labels_of: dict[str, str | None], report: Report
) -> None:
    uses = Counter(labels_of.values())
    if set(uses) == {None}:
        report.repaired("splits with no label file, read as images without boxes", tree.root)
        return
    for image, file in labels_of.items():
        if file is None:
            # LabelImg saves in whichever format was chosen last.
            if other := label_file(image, tree.folders, ".xml"):
                report.repaired("images whose labels are XML, read as having no boxes", other)
            else:
                report.note("images with no label file", image)
        elif uses[file] > 1:
            report.repaired("images that share one label file", image)


def _files_around(tree: YoloTree, split: str | None, images: Iterable[str]) -> Iterator[str]:
    """The files in the folders of a split's images and labels."""
    whole: set[str] = set()
    holding: set[str] = set()
    if not tree.is_listed and (split is None or tree.is_folder(split)):
        own, root = None if split is None else tree.pick(split), tree.root.as_posix()
        yield from (f"{root}/{name}" for name in tree.files if own in (None, split_folder(name)))
        if own is None:  # given images/ as the root, the labels lie outside it
            whole = set(label_places(root)[:-1])
    else:
        whole = set(tree.whole_folders(split)) if tree.is_listed else set()
        holding = set(map(posixpath.dirname, images))
        if split is None:
            whole.update(*(_siblings(tree, folder) for folder in whole | holding))
    for folders, recursive in ((whole, True), (holding - whole, False)):
        for place in {place for folder in folders for place in label_places(folder)}:
            folder = place if os.path.isdir(place) else tree.folders.find(place)
            if folder and os.path.isdir(folder):
                names = list_files(folder, ("",), recursive, every_name=True)
                yield from (f"{folder}/{name}" for name in names)


def _siblings(tree: YoloTree, folder: str) -> list[str]:
    """Where the splits that data.yaml does not name would be: ``*/images`` or ``images/*``."""
    parent, name = posixpath.split(folder)
    above = posixpath.dirname(parent)
    if posixpath.basename(parent).lower() == "images":
        return [parent]
    if name.lower() == "images" and f"{above}/".startswith(f"{tree.root.as_posix()}/"):
        return [f"{above}/{other}/{name}" for other in names_in(above) if other[0] != "."]
    return []
