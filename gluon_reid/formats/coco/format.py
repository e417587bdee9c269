"""COCO's entry in the table of formats."""

from gluon_reid.formats.coco.layout import is_coco
from gluon_reid.formats.detection.options import (
    ANGLE_UNIT,
    COMMON_OPTIONS,
    SHAPE_OPTIONS,
    imported_on_call,
)
from gluon_reid.formats.format import Evidence, Format, Option, Source

_TRIED_FILES = 50
_OWN_OPTIONS = (
    Option("images", "the folder of a COCO file's images", metavar="FOLDER"),
    Option("box_format", "what a bbox holds: xywh, xyxy or cxcywh", metavar="FORMAT"),
    Option(
        "crowds", "what iscrowd=1 marks: objects, or crowds to ignore", metavar="objects|ignore"
    ),
)


def _recognise(source: Source) -> Evidence:
    if source.path.suffix.lower() == ".json" and source.path.is_file():
        return Evidence.MARKED if is_coco(source.path) else Evidence.FITS
    files = sorted(source.files(".json"), key=lambda file: "instances_" not in file.name)
    return Evidence.MARKED if any(map(is_coco, files[:_TRIED_FILES])) else Evidence.NONE


FORMAT = Format(
    "coco",
    _recognise,
    imported_on_call("coco.dataset:open_splits"),
    (*COMMON_OPTIONS, *SHAPE_OPTIONS, *_OWN_OPTIONS, ANGLE_UNIT),
    imported_on_call("coco.writer:write"),
)
