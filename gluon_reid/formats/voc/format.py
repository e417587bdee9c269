"""Pascal VOC's entry in the table of formats."""

import re
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.common.paths import glance
from gluon_reid.formats.detection.options import ANGLE_UNIT, COMMON_OPTIONS, ReadOptions
from gluon_reid.formats.format import Evidence, Format, Source, Splits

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


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.voc.dataset import open_splits

    return open_splits(path, report, ReadOptions(**options))


def _write(*arguments: Any) -> dict[str, str]:
    from gluon_reid.formats.voc.writer import write

    return write(*arguments)


FORMAT = Format("voc", _recognise, _open, (*COMMON_OPTIONS, ANGLE_UNIT), _write)
