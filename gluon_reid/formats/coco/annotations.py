"""The boxes, flags and angles in the ``annotations`` of a COCO file."""

import math
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.formats.coco.records import FLAGS, Attributes, Category, Section
from gluon_reid.formats.coco.shapes import read_shapes
from gluon_reid.formats.detection.boxes import (
    LARGEST_FRACTION,
    Locate,
    RawBoxes,
    angle_in_radians,
    flag_value,
)
from gluon_reid.formats.detection.options import ReadOptions

_UNDECLARED = -2
# Detectron2's BoxMode, by number or by name.
_MODES = {"0": "xyxy", "xyxy_abs": "xyxy", "xyxy": "xyxy"}
_MODES |= {"1": "xywh", "xywh_abs": "xywh", "xywh": "xywh"}
# How many boxes must overhang before that format is suspected. Most boxes also fit as cxcywh.
_OTHER_FORMATS = {"xyxy": (1, "two corners"), "cxcywh": (5, "a centre and a size")}


def read_annotations(
    file: Path,
    section: Section,
    index_of: dict[str, int],
    sizes: np.ndarray,
    categories: list[Category],
    options: ReadOptions,
    report: Report,
) -> RawBoxes:
    """The annotations. ``index_of`` leads from an image's id to its row in ``sizes``."""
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

    is_valid = (owners >= 0) & (labels >= 0)
    with_extras = {
        record: a
        for record, a in enumerate(records)
        if a.attributes or a.rotation or a.angle or a.bbox_mode is not None
    }
    written = np.empty((len(records), 4))
    for column, name in enumerate(("bbox.x", "bbox.y", "bbox.width", "bbox.height")):
        written[:, column] = np.fromiter(map(attrgetter(name), records), float, len(records))
    has_modes = any(a.bbox_mode is not None for a in with_extras.values())
    tried = is_valid & np.isfinite(written[:, 3])
    if options.box_format is None and not has_modes and tried.any():
        _refuse_other_formats(file, written[tried], sizes[owners[tried], ::-1])
    corners, angles = _corners(written, options.box_format or "xywh"), np.zeros(len(records))
    for record, a in with_extras.items():
        try:
            if a.bbox_mode is not None:
                corners[record] = _corners(written[record], _format_of(a.bbox_mode))
            angles[record] = _angle(a, options)
        except DataError as error:
            report.error(locate(record), str(error))
            is_valid[record] = False
    ignore = _ignored(records, with_extras, locate, options, report)
    shapes = partial(read_shapes, file, records, categories)
    owners[~is_valid] = -1
    return RawBoxes(
        owners, corners, labels, ignore, locate, angles, may_be_fractions=True, read_shapes=shapes
    )


def _look_up(ids: list[int | str], table: dict[str, int]) -> np.ndarray:
    """Ids are matched as text, since tools write 7 in one list and "7" in the other."""
    found = {each: table.get(str(each), _UNDECLARED) for each in set(ids)}
    return np.fromiter(map(found.__getitem__, ids), np.int64, len(ids))


def _corners(written: np.ndarray, box_format: str) -> np.ndarray:
    corners = written.copy()
    with np.errstate(all="ignore"):  # what is not finite is refused afterwards
        if box_format == "cxcywh":
            corners[..., :2] -= written[..., 2:] / 2
        if box_format != "xyxy":
            corners[..., 2:] += corners[..., :2]
    return corners


def _refuse_other_formats(file: Path, written: np.ndarray, limits: np.ndarray) -> None:
    """Converters write corners or centres into ``bbox``. Then many boxes overhang their images."""
    if written.max() <= LARGEST_FRACTION < limits.max() and (written % 1).any():
        raise DataError(
            f"{file}: its boxes are in fractions of the image, as YOLO's are; give "
            "box_format='cxcywh' (--box-format cxcywh) if each is a centre and a size, 'xywh' for "
            "a corner and a size, or 'xyxy' for two corners"
        )
    count = np.count_nonzero((_corners(written, "xywh")[:, 2:] > limits + 1).any(axis=1))
    for name, (fewest, meaning) in _OTHER_FORMATS.items():
        if count < max(fewest, len(written) / 5):
            continue
        low, high = np.hsplit(_corners(written, name), 2)
        if ((low >= -1) & (low <= high) & (high <= limits + 1)).all(axis=1).mean() >= 0.95:
            raise DataError(
                f"{file}: {count:,} of its {len(written):,} boxes overhang their images, but fit "
                f"if bbox is {meaning}; give box_format={name!r} (--box-format {name}) if it is, "
                "or 'xywh' if it is COCO's corner and size"
            )


def _format_of(mode: int | str) -> str:
    if box_format := _MODES.get(str(mode).lower().removeprefix("boxmode.")):
        return box_format
    raise DataError(
        f"bbox_mode is {mode!r}; write the box in pixels, with the mode 0 for "
        "[x1, y1, x2, y2] or 1 for [x, y, width, height]"
    )


def _angle(record: Any, options: ReadOptions) -> float:
    """In radians. CVAT's `attributes.rotation` is in degrees, if it is a number at all."""
    with suppress(AttributeError, TypeError, ValueError, OverflowError):
        if degrees := float(record.attributes.rotation):
            return math.radians(degrees)
    return angle_in_radians((record.rotation, record.angle), options)


def _ignored(
    records: list[Any],
    with_extras: dict[int, Any],
    locate: Locate,
    options: ReadOptions,
    report: Report,
) -> np.ndarray:
    crowds, ignore = np.zeros((2, len(records)), bool)
    for flag in FLAGS:
        flagged = crowds if "crowd" in flag.lower() else ignore
        flagged |= _flags(list(map(attrgetter(flag), records)), flag, locate, report)
    doubtful = [0] if len(records) > 2 and crowds.all() else []
    for record, a in with_extras.items():
        if type(extra := a.attributes) is Attributes:
            ignore[record] |= bool(flag_value(extra.ignore) or flag_value(extra.difficult))
            doubtful += [record] if crowds[record] and extra.occluded is not None else []
    if doubtful and options.crowds is None:
        report.error(
            locate(doubtful[0]),
            "is flagged as a crowd, as CVAT and other tools flag every painted mask; give "
            "crowds='objects' (--crowds objects) if such masks are single objects, or 'ignore'",
        )
    return ignore if options.crowds == "objects" else ignore | crowds


def _flags(written: list[Any], field: str, locate: Locate, report: Report) -> np.ndarray:
    meanings = {value: flag_value(value) for value in set(written)}
    if None in meanings.values():
        for record, value in enumerate(written):
            if meanings[value] is None:
                report.error(locate(record), f"{field} is {value!r}; write 0 or 1")
    if not any(meanings.values()):
        return np.zeros(len(written), bool)
    return np.fromiter(map(meanings.__getitem__, written), bool, len(written))
