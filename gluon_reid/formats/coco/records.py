"""The records of COCO's JSON. Outlines, which are most of such a file, are left unparsed."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.text import read_utf8
from gluon_reid.formats.detection.boxes import MAX_SIDE

MAX_BYTES = 16 << 30
FLAGS = ("iscrowd", "is_crowd", "isCrowd", "ignore", "difficult")

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str
_Side = Annotated[int, msgspec.Meta(ge=0, le=MAX_SIDE)] | None
_Flag = bool | int | float | str | None


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    height: _Side = None
    width: _Side = None


class Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    keypoints: Any = None


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    x: float
    y: float
    width: float
    height: float


class Attributes(msgspec.Struct, gc=False):
    """CVAT's additions. Its users add attributes of their own, which may hold anything."""

    rotation: Any = None
    ignore: Any = None
    difficult: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: _Box
    iscrowd: _Flag = None
    ignore: _Flag = None
    attributes: Attributes | list[Any] | _Flag = None
    is_crowd: _Flag = None
    isCrowd: _Flag = None
    difficult: _Flag = None
    rotation: Any = None
    angle: Any = None
    bbox_mode: int | str | None = None  # Detectron2's


class _ShapedAnnotation(_Annotation, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw(b"null")
    area: msgspec.Raw = msgspec.Raw(b"null")


class _Sections(msgspec.Struct):
    images: msgspec.Raw
    categories: msgspec.Raw = msgspec.Raw(b"[]")
    annotations: msgspec.Raw = msgspec.Raw(b"null")


RECORDS = {
    "images": (_Image, "an id, a file_name and, if any, a whole width and height"),
    "categories": (Category, "an id and a name"),
    "annotations": (_Annotation, "an image_id, a category_id and a bbox of [x, y, width, height]"),
}


class Section(NamedTuple):
    """The sound records of one list, with their positions in it, and the complaints."""

    records: list[Any]
    positions: Sequence[int]
    faults: list[tuple[int, str]]


def read_sections(
    file: Path,
    encoding: str | None,
    report: Report,
    names: Sequence[str] = tuple(RECORDS),
    shapes: bool = False,
) -> dict[str, Section]:
    """The lists called ``names``. A file of test images may lack ``annotations``.

    With ``shapes``, annotations keep the text of their outlines, keypoints and areas.
    """
    types: dict[str, Any] = {name: RECORDS[name][0] for name in names}
    if shapes:
        types["annotations"] = _ShapedAnnotation
    try:
        data = read_utf8(file, MAX_BYTES, encoding)
        with suppress(msgspec.DecodeError):
            return _decode(file, data, types)
        # Python's parser takes the NaN that it writes, and knows the line of a fault.
        return _decode(file, msgspec.json.encode(json.loads(data)), types)
    except DataError:
        raise
    except json.JSONDecodeError as error:
        raise DataError(
            f"{file}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}); "
            "if the file is cut short, copy or export it again"
        ) from None
    except RecursionError:
        raise DataError(f"{file}: nests too deeply to be COCO's JSON; check the path") from None
    except (ValueError, OverflowError) as error:
        raise DataError(f"{file}: not valid JSON ({error}); export it again") from None


def _decode(file: Path, data: bytes, types: dict[str, Any]) -> dict[str, Section]:
    try:
        sections = msgspec.json.decode(data, type=_Sections)
        return {
            name: _decode_list(file, name, getattr(sections, name), record_type)
            for name, record_type in types.items()
            if name != "annotations" or sections.annotations != msgspec.Raw(b"null")
        }
    except msgspec.ValidationError as error:
        raise DataError(
            f"{file}: expected an object with the lists 'images', 'annotations' and 'categories' "
            f"({error}); give a COCO instances file, not a file of results"
        ) from None


def _decode_list(file: Path, name: str, data: msgspec.Raw, record_type: Any) -> Section:
    with suppress(msgspec.ValidationError):
        records = msgspec.json.decode(data, type=list[record_type], strict=False)
        return Section(records, range(len(records)), [])

    # Go over it again record by record, to find every fault and not only the first.
    try:
        items = msgspec.json.decode(data, type=list[msgspec.Raw])
    except msgspec.ValidationError as error:
        raise DataError(f"{file}, {name}: {error}; make it a list of records") from None
    decoder = msgspec.json.Decoder(record_type, strict=False)
    records, positions, faults = [], [], []
    for position, item in enumerate(items):
        try:
            records.append(decoder.decode(item))
            positions.append(position)
        except msgspec.ValidationError as error:
            faults.append((position, str(error)))
    return Section(records, positions, faults)
