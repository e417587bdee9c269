"""The entries of classification sets, and of bare folders of images, in the table of formats."""

import re
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.classes import folders as layout
from gluon_reid.formats.classes.reader import ClassReader
from gluon_reid.formats.common.options import COLUMNS, EXACT_NAMES, SKIP_UNMATCHED
from gluon_reid.formats.common.paths import glance, is_image
from gluon_reid.formats.common.splits import report_linked_splits, split_in
from gluon_reid.formats.format import ENCODING, EVERYTHING, Evidence, Format, Source, Splits
from gluon_reid.formats.tables.labels import LabelOptions, table_evidence
from gluon_reid.formats.tables.nearby import NO_TABLE, TABLE

_LICENCE = re.compile(r"[^/]+/(licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)
_FEWEST_SOURCES = 3  # Two may be the classes "real" and "fake".


def _recognise(source: Source) -> Evidence:
    tabled = table_evidence(source, "classes")
    if tabled is Evidence.MARKED or not source.path.is_dir():
        return tabled
    root = layout.class_root(source.path, source.options.get("table") != NO_TABLE)
    splits = layout.class_splits(root)
    # A classifier is tested on the classes that it was trained on, and re-ID on other people.
    trained, tested = (
        set().union(*(layout.likely_classes(f) for f in splits if splits[f] in names))
        for names in (("train",), ("val", "test"))
    )
    if (trained & tested and "query" not in splits.values()) or layout.sibling_splits(root):
        return Evidence.MARKED
    depth = len(root.relative_to(source.path).parts)
    inner = {
        name.split("/")[depth]
        for name in source.names
        if name.count("/") > depth and is_image(name)
    }
    has_folders = splits or len({name for name in inner if not split_in(name)}) > 1
    return Evidence.FITS if has_folders else tabled


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.core.columns import path_column
    from gluon_reid.formats.classes.dataset import ImageFolder, LabelledImages
    from gluon_reid.images import ImageFiles

    chosen = LabelOptions(**options)
    reader, splits = ClassReader(path, chosen, report), Splits()
    for name in reader.splits:
        with report.attempt():
            paths, labels = reader.read(name)
            splits[name] = LabelledImages(ImageFiles(path_column(paths)), labels, reader.classes)
            splits[name].report = report
    reader.refuse_strays(but=(unlabelled := reader.unlabelled()))
    for folder in unlabelled:
        splits[folder.name] = ImageFolder(
            folder, skip_unmatched=chosen.skip_unmatched, report=report
        )
    report_linked_splits({name: split.paths for name, split in splits.items()}, report)
    return splits


def _recognise_images(source: Source) -> Evidence:
    if _has_separate_sources(source):
        return Evidence.MARKED
    return Evidence.FITS if source.path.is_dir() else Evidence.NONE


def _has_separate_sources(source: Source) -> bool:
    """Whether the subfolders are separate collections, each with nothing but its own licence."""
    others = [name for name in source.names if not is_image(name)]
    if not all(map(_LICENCE.fullmatch, others)):
        return False
    folders = {name.rpartition("/")[0] for name in source.names}
    # The classes of one set share a licence, and mostly the format of their files.
    licences = {glance(source.path / name) for name in others}
    formats = {Path(name).suffix.lower() for name in source.names if is_image(name)}
    is_licensed = folders == {name.partition("/")[0] for name in others}
    return is_licensed and len(licences) >= max(len(folders), _FEWEST_SOURCES) and len(formats) > 1


def _open_images(path: Path, report: Report, skip_unmatched: bool = False) -> Splits:
    from gluon_reid.formats.classes.dataset import ImageFolder

    return {EVERYTHING: ImageFolder(path, skip_unmatched=skip_unmatched, report=report)}


FORMAT = Format(
    "classes", _recognise, _open, (TABLE, COLUMNS, ENCODING, SKIP_UNMATCHED, EXACT_NAMES)
)
IMAGES_FORMAT = Format("images", _recognise_images, _open_images, (SKIP_UNMATCHED,))
