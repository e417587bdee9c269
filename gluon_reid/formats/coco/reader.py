"""COCO's ``instances`` file, as columns."""

import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import Ragged, Strings, frozen
from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.core.text import name_key
from gluon_reid.datasets.detection import given_classes
from gluon_reid.formats.coco.annotations import read_annotations
from gluon_reid.formats.coco.layout import image_folder
from gluon_reid.formats.coco.records import Category, Section, read_sections
from gluon_reid.formats.common.paths import PathResolver, is_image, names_in, report_unlisted
from gluon_reid.formats.detection.boxes import Annotations, assemble, existing_folder
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.images import image_size


class CocoFile(NamedTuple):
    """The annotations in `file`, its own id of each image and class, and its images' folder."""

    annotations: Annotations
    image_ids: np.ndarray | Strings
    category_ids: tuple[int | str | None, ...]
    file: Path
    folder: Path

    def used_classes(self) -> list[str]:
        """The names of the classes that have a box."""
        counts = np.bincount(self.annotations.labels.values)
        return [self.annotations.classes[label] for label in np.flatnonzero(counts)]

    def with_classes(self, classes: Sequence[str]) -> "CocoFile":
        """The same boxes with labels into ``classes``, which has to name all that are used."""
        own, labels = self.annotations.classes, self.annotations.labels
        label_of = _labels_into(classes, own)
        # Of two categories of one name, the one with more boxes gives the id.
        by_use = np.argsort(np.bincount(labels.values, minlength=len(own)), kind="stable")
        ids = {label_of[label]: self.category_ids[label] for label in by_use}
        relabelled = Ragged(label_of[labels.values], labels.offsets)
        return self._replace(
            annotations=self.annotations._replace(labels=relabelled, classes=tuple(classes)),
            category_ids=tuple(map(ids.get, range(len(classes)))),
        )


def read_coco(
    path: PathLike, images: PathLike | None, options: ReadOptions, report: Report
) -> CocoFile:
    """Parse a COCO file. Its images are in the folder ``images``, or else in one near the file."""
    parsed = _parse(expand(path), images, options, report)
    # glibc would keep the freed working memory, which is three times the size of the result.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    return parsed


def _parse(file: Path, images: PathLike | None, options: ReadOptions, report: Report) -> CocoFile:
    classes = None if options.classes is None else given_classes(options.classes)
    sections = read_sections(file, options.encoding, bool(options.masks or options.keypoints))
    for name in sections:
        for where, fault in sections[name].faults:
            report.error(where, fault)
    images = images or image_folder(file, sections["images"].records)
    folder = existing_folder(images, f"the images of {file.name}")

    # Popped, so that each list is freed once it has been read.
    categories = _categories(file, sections.pop("categories"), report)
    index_of, ids, paths, sizes = _images(file, folder, sections.pop("images"), report)
    raw = read_annotations(
        file, sections.pop("annotations"), index_of, sizes, categories, options, report
    )
    names = list(map(_class_name, categories))
    if classes is not None:
        labels, owners = np.asarray(raw.labels), np.asarray(raw.owners)
        unlisted = np.flatnonzero(_labels_into(classes, names) < 0)
        for box in np.flatnonzero(np.isin(labels, unlisted)):
            problem = f"{names[labels[box]]!r} is not one of {shown(classes)}; add it to classes="
            report.error(raw.locate(box), problem)
            owners[box] = -1
    numbered = all(isinstance(image_id, int) for image_id in ids)
    found = CocoFile(
        assemble(paths, sizes, names, raw, options, report),
        frozen(ids, np.int64) if numbered else Strings(map(str, ids)),
        tuple(category.id for category in categories),
        file,
        folder,
    )
    if classes is not None:
        return found.with_classes(classes)
    refuse_alike(found.used_classes(), "classes", file, report, options.exact_names)
    return found


def _labels_into(classes: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Each name's place among ``classes``, or -1."""
    places = defaultdict(list)
    for label, name in enumerate(classes):
        places[name_key(name)].append(label)
    # Where a name stands twice in both lists, the first is the first and the second the second.
    free = (places.get(name, [-1]) for name in names)
    return np.array([each.pop(0) if each[1:] else each[0] for each in free], np.int64)


def _class_name(category: Category) -> str:
    return name_key(str(category.name).strip())


def _categories(file: Path, section: Section, report: Report) -> list[Category]:
    """The categories in the order of their ids, so that files of one set agree on the labels."""
    by_id: dict[str, Category] = {}
    for position, category in zip(section.positions, section.records, strict=True):
        first = by_id.setdefault(str(category.id), category)
        if _class_name(first) != _class_name(category):
            report.error(
                f"{file}, categories[{position}]",
                f"the id {category.id!r} means both {first.name!r} and {category.name!r}; "
                "give each category its own id",
            )
    # By length first, so that "9" comes before "10" where the ids are written as text.
    return sorted(
        by_id.values(),
        key=lambda c: (0, c.id, "") if isinstance(c.id, int) else (1, len(c.id), c.id),
    )


def _images(
    file: Path, folder: Path, section: Section, report: Report
) -> tuple[dict[str, int], list[int | str], list[str], np.ndarray]:
    """The row of each id (-1 for an image with a fault), and the rows' ids, paths and sizes."""
    first_of: dict[str, Any] = {}
    for position, image in zip(section.positions, section.records, strict=True):
        first = first_of.setdefault(str(image.id), image)
        if first is image:
            continue
        where = f"{file}, images[{position}]"
        if first == image:  # a table with a row for each box repeats its images
            report.note("image records that repeat another, read once", where)
        else:
            report.error(where, f"the id {image.id!r} is used twice; give each image its own id")

    index_of = dict.fromkeys(first_of, -1)
    ids: list[int | str] = []
    paths, sizes = [], []
    found = _find_images(folder, [image.file_name for image in first_of.values()], report)
    for (key, image), path in zip(first_of.items(), found, strict=True):
        size = (image.height, image.width)
        if not all(size):
            with report.attempt():
                size = image_size(path)
            if not all(size):
                continue
        index_of[key] = len(ids)
        ids.append(image.id)
        paths.append(path)
        sizes.append(size)
    return index_of, ids, paths, np.array(sizes, np.int64).reshape(-1, 2)


def _find_images(folder: Path, names: list[str], report: Report) -> list[str]:
    """The path of each ``file_name``. A missing image is an error only when it is read."""
    root, finder = folder.as_posix(), PathResolver(folder)
    present = set(names_in(root))
    may_be_elsewhere = any(
        is_image(name) or os.path.isdir(f"{root}/{name}") for name in present.difference(names)
    )

    def find(name: str) -> str:
        if name in present or not (may_be_elsewhere or "/" in name or "\\" in name):
            return f"{root}/{name}"
        exact = finder.any_file(name)
        found = [exact] if exact else finder.similar(name)
        if len(found) > 1:
            raise DataError(
                f"{folder}: the image {name!r} could be any of {shown(found, 5)}; give the folder "
                "that holds the right one as images= (--images)"
            )
        return Path(found[0] if found else folder / name.replace("\\", "/")).as_posix()

    paths = list(map(find, names))
    if may_be_elsewhere:
        report_unlisted(paths, report)
    return paths
