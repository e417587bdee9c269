"""Pascal VOC's XML: the standard tree, or any folders of images and XML files."""

from __future__ import annotations

import codecs
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, ParseError

import defusedxml.ElementTree
import numpy as np
from defusedxml import DefusedXmlException

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import PathLike, read_bytes
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.core.text import decode_text, name_key, read_text
from gluon_reid.datasets.detection import given_classes
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import stem
from gluon_reid.formats.detection.boxes import (
    LARGEST_FRACTION,
    MAX_SIDE,
    Annotations,
    RawBoxes,
    angle_in_radians,
    assemble,
    flag_value,
    look_like_fractions,
)
from gluon_reid.formats.detection.dataset import divide
from gluon_reid.formats.detection.options import DEFAULTS, ReadOptions
from gluon_reid.formats.voc.tree import VocTree
from gluon_reid.images import image_size

MAX_BYTES = 16 << 20
CLASSES_FILE = "labels.txt"

# 12,5 is a decimal comma. 1,250 could be either, so it is left to fail.
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")
_DECLARATION = re.compile(rb"(?i)\s*<\?xml[^>]{,80}encoding\s*=\s*[\"']([\w.-]+)")

_NOT_VOC = "XML files that are not VOC's, skipped"

_Corners = tuple[float, float, float, float]


class _Object(NamedTuple):
    where: str
    name: str
    corners: _Corners
    angle: float
    ignore: bool


class _Document(NamedTuple):
    filename: str
    size: tuple[int, int] | None
    objects: list[_Object]


def read_voc(
    root: PathLike, split: str | None, report: Report, options: ReadOptions = DEFAULTS
) -> Annotations:
    """Parse one split, or everything."""
    tree = VocTree(root, options)
    return _read(tree, split, tree.documents_of(split, report), report)[0]


def read_voc_splits(root: PathLike, report: Report, options: ReadOptions) -> dict[str, Annotations]:
    """Every split by its name, from one parse of the set."""
    tree, splits = VocTree(root, options), {}
    for name in tree.splits:
        with report.attempt():
            splits[name] = tree.documents_of(name, report)
    listed = (document for own in splits.values() for document in own)
    documents = list(dict.fromkeys([*tree.documents_of(None, report), *listed]))
    return divide(*_read(tree, None, documents, report), splits, report)


def _read(
    tree: VocTree, split: str | None, chosen: Sequence[str], report: Report
) -> tuple[Annotations, list[str]]:
    """The set, and the XML file of each of its rows."""
    options = tree.options
    classes = None if options.classes is None else given_classes(options.classes)
    rows: list[tuple[str, tuple[int, int], list[_Object]]] = []
    names: set[str] = set()
    read, described = [], set()
    for name in chosen:
        path = tree.root / name
        with report.attempt():
            if report.collect:  # a damaged file is one error, and its image is not another
                described.add(tree.image_of(name, ""))
            document = _read_document(path, options, report)
            if document is None:
                if tree.is_listed(split) or tree.image_of(name, ""):
                    problem = "is not VOC's XML, which starts with <annotation>; export it again"
                    unmatched(report, options.skip_unmatched, path, problem, _NOT_VOC)
                else:
                    report.note(_NOT_VOC, path)
                continue
            names.update(item.name for item in document.objects)
            if (image := tree.image_of(name, document.filename)) is None:
                problem = f"found no image named {stem(name)}.jpg (or .png, ...) under {tree.root}"
                problem += "; add it, give the folder that holds both the images and the XML"
                kind = "XML files with no image, left out"
                unmatched(report, options.skip_unmatched, path, problem, kind)
                continue
            rows.append((image, document.size or image_size(tree.root / image), document.objects))
            read.append(name)
    if not rows and (split is None or not tree.documents):
        raise DataError(
            f"{tree.root}: found no usable VOC files (XML with an <annotation>); give the folder "
            "that holds Annotations/ and JPEGImages/, or images with their XML files"
        )
    used = {image for image, _, _ in rows}.union(filter(None, described))
    tree.check_unused_images(split, used, report)
    if classes is None:
        # Every split has to give a class the same label, also one that lacks the class.
        others = (tree.root / name for name in set(tree.documents) - set(chosen))
        names |= _names_in(others, options)
        refuse_alike(names, "classes", tree.root, report, options.exact_names)
        classes = _listed_classes(tree.root / CLASSES_FILE, names, options) or tuple(sorted(names))
    return _assemble(tree, rows, classes, report), read


def _assemble(
    tree: VocTree,
    rows: Sequence[tuple[str, tuple[int, int], list[_Object]]],
    classes: Sequence[str],
    report: Report,
) -> Annotations:
    label_of = {name_key(name): label for label, name in enumerate(classes)}
    boxes = []
    for owner, (_, _, objects) in enumerate(rows):
        for item in objects:
            if item.name in label_of:
                boxes.append((owner, item))
            else:
                report.error(
                    item.where, f"{item.name!r} is not one of {shown(classes)}; add it to classes="
                )
    raw = RawBoxes(
        owners=[owner for owner, _ in boxes],
        corners=[item.corners for _, item in boxes],
        labels=[label_of[item.name] for _, item in boxes],
        ignore=[item.ignore for _, item in boxes],
        locate=lambda box: boxes[box][1].where,
        angles=[item.angle for _, item in boxes],
        may_be_fractions=True,
    )
    paths = [f"{tree.root}/{image}" for image, _, _ in rows]
    return assemble(paths, [size for _, size, _ in rows], classes, raw, report, tree.options)


def _names_in(documents: Iterable[Path], options: ReadOptions) -> set[str]:
    """The class names in other splits' files, whose faults are those splits' to report."""
    names: set[str] = set()
    for path in documents:
        with suppress(DataError):
            if document := _read_document(path, options, Report(collect=True)):
                names.update(item.name for item in document.objects)
    return names


def _listed_classes(file: Path, names: set[str], options: ReadOptions) -> tuple[str, ...]:
    """The lines of labels.txt, if they name every class. Some tools mean another file by it."""
    if not file.is_file():
        return ()
    lines = read_text(file, MAX_BYTES, options.encoding).split("\n")
    listed = tuple(name for line in lines if (name := name_key(line.strip())))
    return listed if names.issubset(listed) else ()


def _read_xml(path: Path, encoding: str | None) -> str:
    """The text, in the encoding that the file declares if its bytes bear that out."""
    data = read_bytes(path, MAX_BYTES)
    if not (match := _DECLARATION.match(data)):
        return decode_text(data, path, encoding)
    try:
        declared = codecs.lookup(match[1].decode()).name
    except LookupError:  # such as "ANSI"
        return decode_text(data, path, encoding)
    if declared.startswith("utf") or declared == "ascii":  # UTF-16 would not have matched
        declared = "utf-8"
    elif not data.isascii() and data.decode(errors="ignore").encode() == data:
        # Editors save a file as UTF-8 and leave its old declaration.
        if encoding is None:
            raise DataError(
                f"{path}: declares the encoding {declared}, but is valid UTF-8 too; give "
                f"encoding='utf-8' (--encoding utf-8) if it was saved so, or else {declared!r}"
            )
        declared = encoding
    try:
        return decode_text(data, path, declared)
    except DataError:
        if encoding is None:
            raise
        return decode_text(data, path, encoding)


def _parse(path: Path, encoding: str | None) -> Element:
    """The file's tree, with tags in lower case and without their namespaces."""
    text = _read_xml(path, encoding).lstrip()
    # Only <!DOCTYPE> can declare entities, and the parser that refuses them is far slower.
    parser = defusedxml.ElementTree if "!" in text else ElementTree
    try:
        root = parser.fromstring(text)
    except DefusedXmlException:
        raise DataError(
            f"{path}: declares XML entities, which are never expanded; write their text out"
        ) from None
    except (ParseError, UnicodeError) as error:
        raise DataError(f"{path}: not valid XML ({error}); correct it or export it again") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _read_document(path: Path, options: ReadOptions, report: Report) -> _Document | None:
    root = _parse(path, options.encoding)
    if root.tag != "annotation":
        return None
    objects: list[_Object] = []
    for number, element in enumerate(_objects_in(root), 1):
        with report.attempt():
            objects += _read_object(element, f"{path}, object {number}", options)
    size = root.find("size")
    sides = [
        _number(size, side, os.fspath(path)) if size is not None and _text(size, side) else 0
        for side in ("height", "width")
    ]
    if not all(0 <= side <= MAX_SIDE for side in sides):
        raise DataError(f"{path}: <size> is {sides[1]:g} x {sides[0]:g}; correct it or remove it")
    height, width = map(round, sides)
    return _Document(
        _text(root, "filename"), (height, width) if height and width else None, objects
    )


def _objects_in(root: Element) -> Iterator[Element]:
    """Some tools wrap them in <objects>. What lies inside an object is a part of it."""
    for child in root:
        yield from [child] if child.tag == "object" else child.findall("object")


def _read_object(element: Element, where: str, options: ReadOptions) -> list[_Object]:
    name = name_key(_text(element, "name"))
    # CVAT keeps what VOC has no tag for as attributes, beside its users' own.
    attributes = {
        _text(each, "name").lower(): _text(each, "value")
        for group in element.findall("attributes")
        for each in group
    }
    rotation = 0.0
    with suppress(ValueError):
        rotation = math.radians(float(attributes.get("rotation", 0)))
    tags = chain(element, *element.findall("bndbox"))
    angles = [each.text for each in tags if each.tag in ("angle", "rotation")]
    if angles and not rotation and element.find("bndbox") is not None:
        try:
            rotation = angle_in_radians(angles, options)
        except DataError as error:
            raise DataError(f"{where}: {error}") from None
    shapes = [(_corners(box, where), rotation) for box in element.findall("bndbox")]
    shapes = shapes or [_rotated(box, where) for box in element.findall("robndbox")]
    if not name or not shapes:
        missing = "bndbox" if name else "name"
        raise DataError(f"{where}: has no <{missing}>; add it, or remove the object")

    ignore = False
    for tag in ("difficult", "ignore", "iscrowd"):
        flag = flag_value(written) if (written := _text(element, tag)) else False
        if flag is None:
            raise DataError(f"{where}: <{tag}> is {written[:40]!r}; write 0 or 1")
        ignore |= flag or (tag in attributes and bool(flag_value(attributes[tag])))
    return [_Object(where, name, corners, angle, ignore) for corners, angle in shapes]


def _corners(box: Element, where: str) -> _Corners:
    x1, y1, x2, y2 = (_number(box, tag, where) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if x2 <= LARGEST_FRACTION and look_like_fractions(np.array([x1, y1, x2, y2])):
        return x1, y1, x2, y2
    # VOC counts pixels from 1, and a box includes its last one.
    x1, x2 = (x1, x2 - 1) if x1 > x2 else (x1 - 1, x2)
    y1, y2 = (y1, y2 - 1) if y1 > y2 else (y1 - 1, y2)
    return x1, y1, x2, y2


def _rotated(box: Element, where: str) -> tuple[_Corners, float]:
    """roLabelImg's box: a centre that counts from 0, the sides, and an angle in radians."""
    x, y, w, h, angle = (_number(box, tag, where) for tag in ("cx", "cy", "w", "h", "angle"))
    return (x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _number(element: Element, tag: str, where: str) -> float:
    text = _text(element, tag)
    has_comma = "," in text and _DECIMAL_COMMA.fullmatch(text)
    try:
        return float(text.replace(",", ".") if has_comma else text)
    except ValueError:
        found = repr(text[:40]) if text else "missing"
        raise DataError(f"{where}: <{tag}> is {found}; write a number such as 12.5") from None
