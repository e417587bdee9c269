"""The records of COCO's JSON. Outlines, which are most of such a file, are left unparsed."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from gluon_reid.core.errors import DataError
from gluon_reid.core.text import read_utf8
from gluon_reid.formats.detection.boxes import MAX_SIDE

MAX_BYTES = 16 << 30
FLAGS = ("iscrowd", "is_crowd", "isCrowd", "ignore", "difficult")

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | str
_Side = Annotated[int, msgspec.Meta(ge=0, le=MAX_SIDE)] | None
_Flag = bool | int | float | str | None
_NULL = msgspec.Raw(b"null")


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    height: _Side = None
    width: _Side = None


class Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    keypoints: Any = None
    flip_idx: Any = None  # `convert` writes it where the names do not tell left from right


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    """A `bbox`. It may be [], since the object's outline or keypoints can give the box."""

    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan


class Attributes(msgspec.Struct, gc=False):
    """CVAT's additions. Its users add attributes of their own, which may hold anything."""

    occluded: Any = None
    rotation: Any = None
    ignore: Any = None
    difficult: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: _Box | None = None
    area: Any = None
    segmentation: msgspec.Raw = _NULL
    keypoints: msgspec.Raw = _NULL
    iscrowd: _Flag = None
    ignore: _Flag = None
    attributes: Attributes | list[Any] | _Flag = None
    is_crowd: _Flag = None
    isCrowd: _Flag = None
    difficult: _Flag = None
    rotation: Any = None
    angle: Any = None
    bbox_mode: int | str | None = None  # Detectron2's

    def __post_init__(self) -> None:
        self.bbox = self.bbox or _Box()


class _BoxAnnotation(_Annotation, gc=False):
    """For boxes alone. A `Raw` would keep the whole file in memory, so shapes are dropped here.

    Those of an empty box are copied, to give the box.
    """

    def __post_init__(self) -> None:
        if (box := self.bbox) and box.width > 0 and box.height > 0:
            self.segmentation = self.keypoints = _NULL
        else:
            self.bbox = box or _Box()
            self.segmentation, self.keypoints = self.segmentation.copy(), self.keypoints.copy()


_RECORDS = {
    "images": (_Image, "an id, a file_name and, if any, a whole width and height"),
    "categories": (Category, "an id and a name"),
    "annotations": (_BoxAnnotation, "an image_id, a category_id and a bbox, [x, y, width, height]"),
}


class Section(NamedTuple):
    """The valid records of one list, their positions in it, and where and why others failed."""

    records: list[Any]
    positions: Sequence[int]
    faults: list[tuple[str, str]]


def read_sections(file: Path, encoding: str | None, shapes: bool) -> dict[str, Section]:
    """The lists of images, categories and annotations. A file of test images has only the first.

    With ``shapes``, annotations keep the text of their outlines and keypoints.
    """
    types: dict[str, Any] = {name: kind for name, (kind, _) in _RECORDS.items()}
    if shapes:
        types["annotations"] = _Annotation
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
    lists: dict[str, Any] = {}
    with suppress(msgspec.ValidationError):
        lists = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    lists = {name: text for name, text in lists.items() if text != _NULL}
    if "images" not in lists:
        raise DataError(
            f"{file}: expected an object with the lists 'images', 'annotations' and 'categories'; "
            "export the set as COCO, and give its instances file, not a file of results"
        )
    for name in lists if "annotations" not in lists else ():
        if re.search(r"(?i)^an+o|label|box|object|instance", name):
            raise DataError(f"{file}: has {name!r}, but no 'annotations'; give the list that name")
    return {
        name: _decode_list(file, name, lists.get(name, b"[]"), record_type)
        for name, record_type in types.items()
    }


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
            where, expected = f"{file}, {name}[{position}]", _RECORDS[name][1]
            faults.append((where, f"{error}; give the record {expected}"))
    return Section(records, positions, faults)
