"""YOLO's entry in the table of formats."""

from itertools import islice

from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.formats.common.paths import PathResolver, glance
from gluon_reid.formats.detection.options import COMMON_OPTIONS, SHAPE_OPTIONS, imported_on_call
from gluon_reid.formats.format import Evidence, Format, Source

_TRIED_FILES = 50


def _recognise(source: Source) -> Evidence:
    from gluon_reid.formats.yolo.pairing import holds_rows
    from gluon_reid.formats.yolo.settings import find_settings
    from gluon_reid.formats.yolo.tree import label_file

    if not source.path.is_dir():
        is_marked = source.path.suffix.lower() in (".yaml", ".yml", ".data")
    else:
        folders = PathResolver()
        labels = (label_file(image.as_posix(), folders) for image in source.files(*IMAGE_SUFFIXES))
        # Backgrounds have empty files, and may come first.
        written = islice((file for file in labels if file and glance(file).strip()), _TRIED_FILES)
        is_marked = bool(find_settings(source.path)) or any(map(holds_rows, written))
    return Evidence.MARKED if is_marked else Evidence.NONE


FORMAT = Format(
    "yolo",
    _recognise,
    imported_on_call("yolo.dataset:open_splits"),
    (*COMMON_OPTIONS, *SHAPE_OPTIONS),
    imported_on_call("yolo.writer:write"),
)
