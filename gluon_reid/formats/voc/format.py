"""Pascal VOC's entry in the table of formats."""

from functools import partial
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.common.finding import glance
from gluon_reid.formats.format import ENCODING, Evidence, Format, Source, Splits

_GLANCE_FILES = 50


def _recognise(source: Source) -> Evidence:
    for file in source.files(".xml")[:_GLANCE_FILES]:
        if file.parent.name.lower() == "annotations" or b"<annotation" in glance(file).lower():
            return Evidence.MARKED
    return Evidence.NONE


def _open(path: Path, report: Report, encoding: str | None = None) -> Splits:
    from gluon_reid.formats.detection.dataset import splits_and_whole
    from gluon_reid.formats.voc.dataset import VocDetection
    from gluon_reid.formats.voc.tree import VocTree

    whole = VocDetection(path, encoding=encoding, report=report)
    opener = partial(VocDetection, path, classes=whole.classes, encoding=encoding)
    return splits_and_whole(whole, VocTree(path, encoding).splits, opener, report)


def _write(*arguments: Any) -> dict[str, str]:
    from gluon_reid.formats.voc.writer import write

    return write(*arguments)


FORMAT = Format("voc", _recognise, _open, (ENCODING,), _write)
