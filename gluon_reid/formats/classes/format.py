"""The entries of classification sets, and of bare folders of images, in the table of formats."""

import re
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.classes.folders import (
    class_root,
    class_splits,
    likely_classes,
    sibling_splits,
)
from gluon_reid.formats.classes.reader import TINY_IMAGENET_TABLE, ClassOptions, ClassReader
from gluon_reid.formats.common.links import report_linked_splits
from gluon_reid.formats.common.options import COLUMNS, EXACT_NAMES, SKIP_UNMATCHED
from gluon_reid.formats.common.paths import is_image
from gluon_reid.formats.common.splits import split_in
from gluon_reid.formats.format import ENCODING, EVERYTHING, Evidence, Format, Source, Splits
from gluon_reid.formats.tables.columns import CLASS_HEADINGS
from gluon_reid.formats.tables.nearby import TABLE, glance_at, tables_of

_LICENCE = re.compile(r"([^/]+)/(licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)


def _recognise(source: Source) -> Evidence:
    tables = tables_of(source)
    table = glance_at(tables[0], source.path, source.encoding) if tables else None
    if any(each.name == TINY_IMAGENET_TABLE for each in tables):
        return Evidence.MARKED
    if "label" in (source.options.get("columns") or ()) or (table and table.named(CLASS_HEADINGS)):
        return Evidence.MARKED
    if not source.path.is_dir():
        return Evidence.FITS if tables else Evidence.NONE
    root = class_root(source.path)
    splits = class_splits(root)
    # A classifier is tested on the classes that it was trained on, and re-ID on other people.
    trained, tested = (
        set().union(*(likely_classes(f) for f in splits if splits[f] in names))
        for names in (("train",), ("val", "test"))
    )
    if (trained & tested and "query" not in splits.values()) or sibling_splits(root):
        return Evidence.MARKED
    depth = len(root.relative_to(source.path).parts)
    inner = {
        name.split("/")[depth]
        for name in source.names
        if name.count("/") > depth and is_image(name)
    }
    has_folders = splits or len({name for name in inner if not split_in(name)}) > 1
    return Evidence.FITS if tables or has_folders else Evidence.NONE


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.classes.dataset import labelled_images
    from gluon_reid.formats.classes.image_folder import ImageFolder

    chosen = ClassOptions(**options)
    reader, splits = ClassReader(path, chosen, report), Splits()
    for name in reader.splits:
        with report.attempt():
            splits[name] = labelled_images(reader, name, report)
    reader.refuse_strays(but=(unlabelled := reader.unlabelled()))
    for folder in unlabelled:
        splits[folder.name] = ImageFolder(
            folder, skip_unmatched=chosen.skip_unmatched, report=report
        )
    report_linked_splits({name: split.paths for name, split in splits.items()}, report)
    return splits


def _recognise_images(source: Source) -> Evidence:
    # Folders that each have a licence of their own are collections from elsewhere, not labels.
    folders = {name.partition("/")[0] for name in source.names if "/" in name}
    licensed = {match[1] for name in source.names if (match := _LICENCE.fullmatch(name))}
    if len(folders) > 1 and folders == licensed:
        return Evidence.MARKED
    return Evidence.FITS if source.path.is_dir() else Evidence.NONE


def _open_images(path: Path, report: Report, skip_unmatched: bool = False) -> Splits:
    from gluon_reid.formats.classes.image_folder import ImageFolder

    return {EVERYTHING: ImageFolder(path, skip_unmatched=skip_unmatched, report=report)}


FORMAT = Format(
    "classes", _recognise, _open, (TABLE, COLUMNS, ENCODING, SKIP_UNMATCHED, EXACT_NAMES)
)
IMAGES_FORMAT = Format("images", _recognise_images, _open_images, (SKIP_UNMATCHED,))
