"""Pascal VOC's entry in the table of formats."""

import re

from gluon_reid.formats.common.paths import glance
from gluon_reid.formats.detection.options import ANGLE_UNIT, COMMON_OPTIONS, imported_on_call
from gluon_reid.formats.format import Evidence, Format, Source

_TRIED_FILES = 50


def _recognise(source: Source) -> Evidence:
    for file in source.files(".xml")[:_TRIED_FILES]:
        # CVAT's own format, which it may export beside any other, has <annotations>.
        if (
            re.search(rb"(?i)<(\w+:)?annotation\b", glance(file))
            or file.parent.name == "Annotations"
        ):
            return Evidence.MARKED
    return Evidence.NONE


FORMAT = Format(
    "voc",
    _recognise,
    imported_on_call("voc.dataset:open_splits"),
    (*COMMON_OPTIONS, ANGLE_UNIT),
    imported_on_call("voc.writer:write"),
)
