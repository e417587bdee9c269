"""Reads one of Pascal VOC's XML files."""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, ParseError

import defusedxml.ElementTree
import numpy as np
from defusedxml import DefusedXmlException

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import read_bytes
from gluon_reid.core.text import decode_text, name_key
from gluon_reid.formats.detection.boxes import (
    LARGEST_FRACTION,
    MAX_SIDE,
    angle_in_radians,
    flag_value,
    look_like_fractions,
)
from gluon_reid.formats.detection.options import ReadOptions

MAX_BYTES = 16 << 20
CLASSES_FILE = "labels.txt"

# 12,5 is a decimal comma. 1,250 could be either, so it is left to fail.
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")
_DECLARATION = re.compile(rb"(?i)\s*<\?xml[^>]{,80}encoding\s*=\s*[\"']([\w.-]+)")

_Corners = tuple[float, float, float, float]


class VocObject(NamedTuple):
    """One box, with its corners counted from 0."""

    where: str
    name: str
    corners: _Corners
    angle: float
    ignore: bool


class Document(NamedTuple):
    """An XML file. `size` is the stated height and width, if any."""

    filename: str
    size: tuple[int, int] | None
    objects: list[VocObject]


def _read_xml(path: Path, encoding: str | None) -> str:
    """The text, in the encoding that the file declares if its bytes agree."""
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


def read_document(path: Path, options: ReadOptions, report: Report) -> Document | None:
    """The objects in an XML file, or None if it is not VOC's."""
    root = _parse(path, options.encoding)
    if root.tag != "annotation":
        return None
    objects: list[VocObject] = []
    for number, element in enumerate(_objects_in(root), 1):
        with report.attempt():
            objects += _read_object(element, f"{path}, object {number}", options)
    size = root.find("size")
    sides = [
        _number(size, side, str(path)) if size is not None and _text(size, side) else 0
        for side in ("height", "width")
    ]
    if not all(0 <= side <= MAX_SIDE for side in sides):
        raise DataError(f"{path}: <size> is {sides[1]:g} x {sides[0]:g}; correct it or remove it")
    height, width = map(round, sides)
    return Document(_text(root, "filename"), (height, width) if height and width else None, objects)


def _objects_in(root: Element) -> Iterator[Element]:
    """Some tools wrap them in <objects>. What lies inside an object is a part of it."""
    for child in root:
        yield from [child] if child.tag == "object" else child.findall("object")


def _read_object(element: Element, where: str, options: ReadOptions) -> list[VocObject]:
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
    return [VocObject(where, name, corners, angle, ignore) for corners, angle in shapes]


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
