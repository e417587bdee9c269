"""Pascal VOC's XML: the standard tree, or any folders of images and XML files."""

from __future__ import annotations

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
from gluon_reid.core.text import decode_text, name_key
from gluon_reid.datasets.detection import given_classes
from gluon_reid.formats.detection.boxes import (
    LARGEST_FRACTION,
    MAX_SIDE,
    Annotations,
    RawBoxes,
    assemble,
    count_other_angle,
    flag_value,
    look_like_fractions,
)
from gluon_reid.formats.voc.tree import VocTree
from gluon_reid.images import image_size

MAX_BYTES = 16 << 20

# 12,5 is a decimal comma. 1,250 could be either, so it is left to fail.
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")
_DECLARATION = re.compile(rb"(?i)\s*<\?xml[^>]{,80}encoding\s*=\s*[\"']([\w.-]+)")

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
    root: PathLike,
    split: str | None,
    classes: Sequence[str] | None,
    report: Report,
    encoding: str | None = None,
) -> Annotations:
    """Parse one split, or everything. Without ``classes``, all the set's names are sorted."""
    classes = None if classes is None else given_classes(classes)
    tree = VocTree(root, encoding)
    chosen = tree.documents_of(split, report)
    rows: list[tuple[str, tuple[int, int], list[_Object]]] = []
    names: set[str] = set()
    for name in chosen:
        with report.attempt():
            document = _read_document(tree.root / name, encoding, report)
            if document is None:
                report.repaired("XML files that are not VOC's, skipped", tree.root / name)
                continue
            names.update(item.name for item in document.objects)
            image = tree.image_of(name, document.filename)
            rows.append((image, document.size or image_size(tree.root / image), document.objects))
    if not rows and (split is None or not tree.documents):
        raise DataError(
            f"{tree.root}: found no usable VOC files (XML with an <annotation>); give the folder "
            "that holds Annotations/ and JPEGImages/, or images with their XML files"
        )
    tree.count_left_out(split, {image for image, _, _ in rows}, report)
    if classes is None:
        # Every split has to give a class the same label, also one that lacks the class.
        others = (tree.root / name for name in set(tree.documents) - set(chosen))
        classes = sorted(names | _names_in(others, encoding))
        _count_case_clashes(tree.root, classes, report)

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
    return assemble(paths, [size for _, size, _ in rows], classes, raw, report)


def _names_in(documents: Iterable[Path], encoding: str | None) -> set[str]:
    """The class names in other splits' files, whose faults are those splits' to report."""
    names: set[str] = set()
    for path in documents:
        with suppress(DataError):
            if document := _read_document(path, encoding, Report(collect=True)):
                names.update(item.name for item in document.objects)
    return names


def _count_case_clashes(root: Path, classes: Sequence[str], report: Report) -> None:
    first_spelling: dict[str, str] = {}
    for name in classes:
        if (first := first_spelling.setdefault(name.casefold(), name)) != name:
            where = f"{root}, {first!r} and {name!r}"
            report.repaired("class names that differ only in case, kept apart", where)


def _read_xml(path: Path, encoding: str | None, report: Report) -> str:
    data = read_bytes(path, MAX_BYTES)
    declared = _DECLARATION.match(data)
    codec = declared[1].decode() if declared else None
    return decode_text(data, path, codec if codec and "utf" not in codec.lower() else encoding)


def _parse(path: Path, encoding: str | None, report: Report) -> Element:
    """The file's tree, with tags in lower case and without their namespaces."""
    text = _read_xml(path, encoding, report).lstrip()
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


def _read_document(path: Path, encoding: str | None, report: Report) -> _Document | None:
    root = _parse(path, encoding, report)
    if root.tag != "annotation":
        return None
    objects: list[_Object] = []
    for number, element in enumerate(_objects_in(root), 1):
        with report.attempt():
            objects += _read_object(element, f"{path}, object {number}", report)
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


def _read_object(element: Element, where: str, report: Report) -> list[_Object]:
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
    shapes = [(_corners(box, where), rotation) for box in element.findall("bndbox")]
    shapes = shapes or [_rotated(box, where) for box in element.findall("robndbox")]
    if not name or not shapes:
        missing = "bndbox" if name else "name"
        raise DataError(f"{where}: has no <{missing}>; add it, or remove the object")
    tags = chain(element, *element.findall("bndbox"))
    if angles := [each.text for each in tags if each.tag in ("angle", "rotation")]:
        count_other_angle(angles, where, report)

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
