"""YOLO's entry in the table of formats."""

from itertools import islice

from gluon_reid.formats.common.paths import PathResolver, glance, is_image, loose_key
from gluon_reid.formats.detection.options import COMMON_OPTIONS, SHAPE_OPTIONS, imported_on_call
from gluon_reid.formats.format import Evidence, Format, Source

_TRIED_FILES = 50


def _recognise(source: Source) -> Evidence:
    from gluon_reid.formats.yolo.pairing import holds_rows
    from gluon_reid.formats.yolo.settings import find_settings
    from gluon_reid.formats.yolo.tree import label_file, label_places

    if not source.path.is_dir():
        is_marked = source.path.suffix.lower() in (".yaml", ".yml", ".data")
    else:
        root, folders, images = source.path.as_posix(), PathResolver(), source.names
        if label_places(root) == [root]:  # Then the listing has the label files too.
            texts = {_first_word(name) for name in images if name.lower().endswith(".txt")}
            images = [name for name in images if _first_word(name) in texts] if texts else []
        labels = (label_file(f"{root}/{name}", folders) for name in filter(is_image, images))
        # Backgrounds have empty files, and may come first.
        written = islice((file for file in labels if file and glance(file).strip()), _TRIED_FILES)
        is_marked = bool(find_settings(source.path)) or any(map(holds_rows, written))
    return Evidence.MARKED if is_marked else Evidence.NONE


def _first_word(path: str) -> str:
    return loose_key(path.rpartition("/")[2].partition(".")[0])


FORMAT = Format(
    "yolo",
    _recognise,
    imported_on_call("yolo.dataset:open_splits"),
    (*COMMON_OPTIONS, *SHAPE_OPTIONS),
    imported_on_call("yolo.writer:write"),
)
