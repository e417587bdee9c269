"""Checks that a YOLO set's images and label files pair up, so that no object is missed."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gluon_reid.core.errors import Report
from gluon_reid.core.files import list_files
from gluon_reid.formats.common.image_listing import report_other_pictures
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import glance, is_image, loose_key, names_in, stem
from gluon_reid.formats.common.splits import split_folder, standard_split
from gluon_reid.formats.yolo.tree import YoloTree, label_file, label_places

LabelFiles = Mapping[str, str | None]  # by the paths of the images that are read

_BACKGROUNDS = "images whose labels are missing, read as backgrounds"


def holds_rows(file: str) -> bool:
    """Whether a file starts as label files do."""
    return bool(re.search(rb"(^|[\r\n])[^\w\r\n]*\d[\d.eE+]*([ \t,;]+[-+\d.eE]+){4}", glance(file)))


def check_pairs(tree: YoloTree, split: str | None, labels_of: LabelFiles, report: Report) -> None:
    """Report the files that have no partner.

    An image with no label file is a background, by YOLO's rule, unless its labels are misplaced.
    """
    skip, uses = tree.options.skip_unmatched, Counter(labels_of.values())
    files = sorted(set(_files_around(tree, split, labels_of)))
    images = list(filter(is_image, files))
    spare = {image: label_file(image, tree.folders) for image in images if image not in labels_of}
    if split is None:  # otherwise they are another split's
        _check_spare_images(tree, spare, report)
    strays = _stray_labels(files, [*uses, *spare.values()])

    unlabelled = [image for image, file in labels_of.items() if file is None]
    moved = _labels_in_other_splits(tree, unlabelled) if unlabelled and split is not None else []
    stray = next(iter(strays + moved), None)
    for image in unlabelled:
        if other := _labels_in_another_format(tree, image):
            problem = f"has no .txt file, and its labels are in {other}; save them in YOLO's format"
            unmatched(report, skip, image, problem, _BACKGROUNDS)
        elif stray:
            problem = f"has no label file, and {stray} has no image; make their names agree"
            unmatched(report, skip, image, problem, _BACKGROUNDS)
        else:
            report.note("images with no label file", image)
    for file in strays:
        problem = "has no image; restore the image, remove this file"
        unmatched(report, skip, file, problem, "label files with no image, left out")
    for image, own in labels_of.items():
        if own and uses[own] > 1:
            problem = f"shares {own} with another image; keep one image of that name"
            unmatched(report, skip, image, problem, "images that share one label file")

    folders = set(map(posixpath.dirname, labels_of))
    others = [file for file in files if not is_image(file) and posixpath.dirname(file) in folders]
    for file in report_other_pictures(tree.root, others, images, report, skip):
        problem = "is an image without an image's suffix; end its name in .jpg or .png"
        unmatched(report, skip, file, problem, "images without a suffix, left out")


def check_splits_have_labels(
    tree: YoloTree, splits: Mapping[str, Sequence[str]], labels_of: LabelFiles, report: Report
) -> None:
    """A split without a single label file has lost them, or was never labelled."""
    for name, images in splits.items():
        if images and not any(map(labels_of.get, images)):
            expected = f"{os.path.splitext(label_places(images[0])[0])[0]}.txt"
            problem = f"{name} has no label file, such as {expected}; add them, open another split"
            unmatched(report, tree.options.skip_unmatched, tree.root, problem, _BACKGROUNDS)


def needs_labels(split: str) -> bool:
    """Test splits are often published without their labels."""
    return not standard_split(split).startswith("test")


def _check_spare_images(tree: YoloTree, spare: LabelFiles, report: Report) -> None:
    absent = [name for name in tree.splits if name not in tree.present_splits()]
    for name in absent:  # Roboflow lists all three, whichever it exports
        report.note("splits that are listed but absent", f"{tree.settings.file}, {name}")
    for image, labels in spare.items():
        if not labels:
            report.note("unlabelled pictures that are in no split", image)
        elif tree.is_listed and standard_split(split_folder(image) or "") in map(
            standard_split, absent
        ):
            problem = (
                f"is in no split, as its split's path in {tree.settings.file} is wrong; mend it"
            )
            kind = "labelled images that are in no split, left out"
            unmatched(report, tree.options.skip_unmatched, image, problem, kind)
        elif tree.is_listed:
            report.repaired("labelled images that are in no split, left out", image)


def _stray_labels(files: Sequence[str], paired: Iterable[str | None]) -> list[str]:
    """The files that hold rows of labels, and that no image has."""
    known = {loose_key(file) for file in paired if file}
    texts = (file for file in files if file.lower().endswith(".txt"))
    return [file for file in texts if loose_key(file) not in known and holds_rows(file)]


def _labels_in_other_splits(tree: YoloTree, unlabelled: Iterable[str]) -> list[str]:
    """The label files that stayed behind when their images were moved to this split."""
    stems = {loose_key(stem(image)) for image in unlabelled}
    files = _files_around(tree, None, tree.readable_images(None))
    namesakes = sorted({file for file in files if loose_key(stem(file)) in stems})
    paired = [label_file(file, tree.folders) for file in namesakes if is_image(file)]
    return _stray_labels(namesakes, paired)


def _labels_in_another_format(tree: YoloTree, image: str) -> str | None:
    """LabelImg saves in whichever format was chosen last, and LabelMe as JSON."""
    for suffix, marks in (".xml", rb"(?i)<object"), (".json", rb'"(shapes|annotations)":\s*\[\s*{'):
        if (file := label_file(image, tree.folders, suffix)) and re.search(marks, glance(file)):
            return file
    return None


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
            folder = place if os.path.isdir(place) else tree.folders.respelled(place)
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
