"""YOLO's entry in the table of formats."""

from itertools import islice
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.formats.common.paths import Folders, glance
from gluon_reid.formats.detection.options import COMMON_OPTIONS, SHAPE_OPTIONS, ReadOptions
from gluon_reid.formats.format import Evidence, Format, Source, Splits

_TRIED_FILES = 50


def _recognise(source: Source) -> Evidence:
    from gluon_reid.formats.yolo.pairing import holds_rows
    from gluon_reid.formats.yolo.settings import find_settings
    from gluon_reid.formats.yolo.tree import label_file

    if not source.path.is_dir():
        is_marked = source.path.suffix.lower() in (".yaml", ".yml", ".data")
    else:
        folders = Folders()
        labels = (label_file(image.as_posix(), folders) for image in source.files(*IMAGE_SUFFIXES))
        # Backgrounds have empty files, and may come first.
        written = islice((file for file in labels if file and glance(file).strip()), _TRIED_FILES)
        is_marked = bool(find_settings(source.path)) or any(map(holds_rows, written))
    return Evidence.MARKED if is_marked else Evidence.NONE


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.yolo.dataset import open_splits

    return open_splits(path, report, ReadOptions(**options))


def _write(*arguments: Any) -> dict[str, str]:
    from gluon_reid.formats.yolo.writer import write

    return write(*arguments)


FORMAT = Format("yolo", _recognise, _open, (*COMMON_OPTIONS, *SHAPE_OPTIONS), _write)
