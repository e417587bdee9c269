"""COCO's entry in the table of formats."""

import re
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike
from gluon_reid.formats.common.finding import glance
from gluon_reid.formats.detection.options import KEYPOINTS, MASKS
from gluon_reid.formats.format import ENCODING, Evidence, Format, Option, Source, Splits

_GLANCE_FILES = 50


def is_official(file: Path) -> bool:
    return file.name.startswith("instances_")


def is_coco(file: Path) -> bool:
    return bool(re.search(rb'"(images|annotations)"\s*:\s*\[', glance(file)))


def _recognise(source: Source) -> Evidence:
    if source.path.suffix.lower() == ".json" and source.path.is_file():
        is_marked = is_official(source.path) or is_coco(source.path)
        return Evidence.MARKED if is_marked else Evidence.FITS
    files = source.files(".json")
    is_marked = any(map(is_official, files)) or any(map(is_coco, files[:_GLANCE_FILES]))
    return Evidence.MARKED if is_marked else Evidence.NONE


def _open(
    path: Path,
    report: Report,
    encoding: str | None = None,
    images: PathLike | None = None,
    **options: Any,
) -> Splits:
    from gluon_reid.formats.coco.dataset import CocoDetection
    from gluon_reid.formats.detection.recognition import coco_splits

    splits = {}
    for name, (file, folder, classes) in coco_splits(path, images, encoding, report).items():
        with report.attempt():
            splits[name] = CocoDetection(
                file, folder, classes=classes, encoding=encoding, report=report, **options
            )
    return splits


def _write(*arguments: Any) -> dict[str, str]:
    from gluon_reid.formats.coco.writer import write

    return write(*arguments)


_IMAGES = Option("images", "the folder of a COCO file's images", metavar="FOLDER")

FORMAT = Format("coco", _recognise, _open, (ENCODING, _IMAGES, MASKS, KEYPOINTS), _write)
