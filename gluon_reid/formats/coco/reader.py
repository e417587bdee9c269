"""COCO's ``instances`` file, as columns."""

from __future__ import annotations

import ctypes
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import Strings, frozen
from gluon_reid.core.errors import Report, shown
from gluon_reid.core.files import PathLike, expand, is_litter
from gluon_reid.core.text import name_key
from gluon_reid.datasets.detection import given_classes
from gluon_reid.formats.coco.records import (
    FLAGS,
    RECORDS,
    Attributes,
    Category,
    Section,
    read_sections,
)
from gluon_reid.formats.coco.shapes import read_shapes
from gluon_reid.formats.common.finding import Folders, Spellings, is_image, names_in, path_parts
from gluon_reid.formats.common.image_listing import UNDECODED
from gluon_reid.formats.detection.boxes import (
    Annotations,
    RawBoxes,
    assemble,
    count_other_angle,
    existing_folder,
    flag_value,
)
from gluon_reid.formats.detection.shapes import BOXES_ONLY, ShapeOptions
from gluon_reid.images import image_size

_UNDECLARED = -2
# Detectron2's BoxMode, by number or by name.
_CORNER_MODES = ("0", "xyxy_abs", "xyxy")
_SIZE_MODES = ("1", "xywh_abs", "xywh")


class CocoFile(NamedTuple):
    """The annotations, with the file's own id of each image and class."""

    annotations: Annotations
    image_ids: np.ndarray | Strings
    category_ids: tuple[int | str | None, ...]


def read_coco(
    path: PathLike,
    images: PathLike,
    report: Report,
    classes: Sequence[str] | None = None,
    encoding: str | None = None,
    wanted: ShapeOptions = BOXES_ONLY,
) -> CocoFile:
    """Parse a COCO file whose ``file_name`` entries lie in the folder ``images``."""
    classes = None if classes is None else given_classes(classes)
    parsed = _parse(expand(path), images, report, classes, encoding, wanted)
    # glibc would keep the freed working memory, which is three times the size of the result.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    return parsed


def preview(file: Path, count: int, encoding: str | None) -> tuple[list[str], tuple[str, ...]]:
    """The names of a file's first images, which lead to their folder, and of its classes."""
    theirs = Report(collect=True)  # the file's faults are for `read_coco` to report
    sections = read_sections(file, encoding, theirs, ("images", "categories"))
    categories = _categories(file, sections["categories"], theirs)
    names = [image.file_name for image in sections["images"].records[:count]]
    return names, tuple(map(_class_name, categories))


def _parse(
    file: Path,
    images: PathLike,
    report: Report,
    classes: Sequence[str] | None,
    encoding: str | None,
    wanted: ShapeOptions,
) -> CocoFile:
    sections = read_sections(file, encoding, report, shapes=any(wanted))
    folder = existing_folder(images, f"the images of {file.name}")
    for name in sections:
        for position, fault in sections[name].faults:
            expected = RECORDS[name][1]
            report.error(f"{file}, {name}[{position}]", f"{fault}; give the record {expected}")
    if "annotations" not in sections:
        report.repaired("files with no 'annotations', read as images without boxes", file)
        sections["annotations"] = Section([], [], [])

    # Each list is let go once it has been read.
    categories = _categories(file, sections.pop("categories"), report)
    index_of, ids, paths, sizes = _images(file, folder, sections.pop("images"), report)
    raw = _boxes(file, sections.pop("annotations"), index_of, categories, wanted, report)
    category_ids: Sequence[int | str | None] = [category.id for category in categories]
    if classes is None:
        classes = list(map(_class_name, categories))
    else:
        raw, category_ids = _relabel(raw, categories, classes, report)
    numbered = all(isinstance(image_id, int) for image_id in ids)
    return CocoFile(
        assemble(paths, sizes, classes, raw, report),
        frozen(ids, np.int64) if numbered else Strings(map(str, ids)),
        tuple(category_ids),
    )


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
) -> tuple[dict[str, int], list[int | str], list[str], list[tuple[int, int]]]:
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
    return index_of, ids, paths, sizes


def _find_images(folder: Path, names: list[str], report: Report) -> list[str]:
    """The path of each ``file_name``. The other images in the same folders are counted."""
    root, folders = folder.as_posix(), Folders()
    paths = [
        _find_by_tail(root, name, folders) if "/" in name or "\\" in name else f"{root}/{name}"
        for name in names
    ]
    on_disk = {
        f"{parent}/{name}"
        for parent in {path.rpartition("/")[0] for path in paths} | {root}
        for name in names_in(parent)
        if (is_image(name) or name.lower().endswith(UNDECODED)) and not is_litter(name)
    }
    if spare := on_disk.difference(paths):
        spellings = Spellings(spare)
        for index, path in enumerate(paths):
            if path not in on_disk and len(found := spellings.get(path)) == 1:
                paths[index] = found[0]
        if spare := spare.difference(paths):
            report.note("images in the folder that the file does not list", min(spare), len(spare))
    return paths


def _find_by_tail(root: str, written: str, folders: Folders) -> str:
    """Labelling tools write their own folders into ``file_name``: drop those that are not here."""
    parts = path_parts(written)
    as_written = Path(root, written.replace("\\", "/")).as_posix()
    tails = ("/".join([root, *parts[start:]]) for start in range(len(parts)))
    found = (
        path if os.path.isfile(path) else folders.find(path) for path in chain([as_written], tails)
    )
    return next(filter(None, found), as_written)


def _look_up(ids: list[int | str], table: dict[str, int]) -> np.ndarray:
    """Ids are matched as text, since tools write 7 in one list and "7" in the other."""
    found = {each: table.get(str(each), _UNDECLARED) for each in set(ids)}
    return np.fromiter(map(found.__getitem__, ids), np.int64, len(ids))


def _boxes(
    file: Path,
    section: Section,
    index_of: dict[str, int],
    categories: list[Category],
    wanted: ShapeOptions,
    report: Report,
) -> RawBoxes:
    records, positions = section.records, section.positions
    label_of = {str(category.id): label for label, category in enumerate(categories)}
    owners = _look_up([a.image_id for a in records], index_of)
    labels = _look_up([a.category_id for a in records], label_of)

    def locate(record: int) -> str:
        return f"{file}, annotations[{positions[record]}]"

    valid_ids = shown(category.id for category in categories) or "none"
    for record in np.flatnonzero(labels == _UNDECLARED):
        report.error(
            locate(record),
            f"category_id {records[record].category_id!r} is not declared (valid ids: "
            f"{valid_ids}); add it to 'categories', or correct the annotation",
        )
    for record in np.flatnonzero(owners == _UNDECLARED):
        report.error(
            locate(record),
            f"image_id {records[record].image_id!r} is not among the 'images'; add the image, "
            "or remove the annotation",
        )

    corners, is_known = _corners(records, locate, report)
    ignore = np.zeros(len(records), bool)
    for flag in FLAGS:
        ignore |= _flags(list(map(attrgetter(flag), records)), flag, locate, report)
    degrees = np.zeros(len(records))
    for record, a in enumerate(records):
        if type(extra := a.attributes) is Attributes:
            ignore[record] |= bool(flag_value(extra.ignore) or flag_value(extra.difficult))
            with suppress(TypeError, ValueError, OverflowError):  # a user's own, such as "left"
                degrees[record] = float(extra.rotation)
        if (a.rotation or a.angle) and not degrees[record]:
            count_other_angle((a.rotation, a.angle), locate(record), report)
    angles = np.radians(degrees) if degrees.any() else None
    raw = RawBoxes(owners, corners, labels, ignore, locate, angles, may_be_fractions=True)
    if any(wanted):
        reader = partial(read_shapes, records, categories, wanted, locate, report)
        raw = raw._replace(read_shapes=reader)
    return raw.select((owners >= 0) & (labels >= 0) & is_known)


def _corners(
    records: list[Any], locate: Callable[[int], str], report: Report
) -> tuple[np.ndarray, np.ndarray]:
    """Each box's corners, and whether its ``bbox_mode``, if any, is one that can be read."""
    corners = np.empty((len(records), 4))
    corners[:, 0] = [a.bbox.x for a in records]
    corners[:, 1] = [a.bbox.y for a in records]
    corners[:, 2] = [a.bbox.x + a.bbox.width for a in records]
    corners[:, 3] = [a.bbox.y + a.bbox.height for a in records]
    is_known = np.ones(len(records), bool)
    for record, a in enumerate(records):
        if a.bbox_mode is None:
            continue
        mode = str(a.bbox_mode).lower().removeprefix("boxmode.")
        if mode in _CORNER_MODES:
            corners[record, 2:] = a.bbox.width, a.bbox.height
        elif mode not in _SIZE_MODES:
            is_known[record] = False
            report.error(
                locate(record),
                f"bbox_mode is {a.bbox_mode!r}; write the box in pixels, with the mode 0 for "
                "[x1, y1, x2, y2] or 1 for [x, y, width, height]",
            )
    return corners, is_known


def _flags(
    written: list[Any], field: str, locate: Callable[[int], str], report: Report
) -> np.ndarray:
    meanings = {value: flag_value(value) for value in set(written)}
    if None in meanings.values():
        for record, value in enumerate(written):
            if meanings[value] is None:
                report.error(locate(record), f"{field} is {value!r}; write 0 or 1")
    if not any(meanings.values()):
        return np.zeros(len(written), bool)
    return np.fromiter(map(meanings.__getitem__, written), bool, len(written))


def _relabel(
    raw: RawBoxes, categories: list[Category], classes: Sequence[str], report: Report
) -> tuple[RawBoxes, list[int | str | None]]:
    """The boxes with labels into ``classes``, and the file's id for each of those."""
    places = defaultdict(list)
    for label, name in enumerate(classes):
        places[name_key(name)].append(label)
    # Where a name stands twice in both lists, the first is the first and the second the second.
    free = (places.get(_class_name(category), [-1]) for category in categories)
    label_of = np.array([each.pop(0) if each[1:] else each[0] for each in free], np.int64)

    own = np.asarray(raw.labels)
    for box in np.flatnonzero(label_of[own] < 0):
        name = _class_name(categories[own[box]])
        report.error(
            raw.locate(box), f"{name!r} is not one of {shown(classes)}; add it to classes="
        )
    uses = Counter(own.tolist())
    by_use = sorted(range(len(categories)), key=uses.__getitem__)
    ids = {label_of[index]: categories[index].id for index in by_use}
    relabelled = raw._replace(labels=label_of[own]).select(label_of[own] >= 0)
    return relabelled, [ids.get(label) for label in range(len(classes))]
