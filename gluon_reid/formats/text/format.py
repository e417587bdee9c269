"""The entry of images of text in the table of formats."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.formats.common.links import report_linked_splits
from gluon_reid.formats.common.options import COLUMNS, EXACT_NAMES, SKIP_UNMATCHED, parse_column
from gluon_reid.formats.common.paths import UNLISTED, is_image, report_unlisted, stem
from gluon_reid.formats.common.splits import open_each
from gluon_reid.formats.format import ENCODING, EVERYTHING, Evidence, Format, Option, Source, Splits
from gluon_reid.formats.tables.columns import TEXT_HEADINGS
from gluon_reid.formats.tables.nearby import (
    TABLE,
    glance_at,
    images_root,
    locate_table,
    tables_by_split,
    tables_near,
    tables_of,
)
from gluon_reid.formats.text.reader import GROUND_TRUTH, beside, files_beside, synth90k_words

_TEXT_COLUMN = Option("text_column", "a column of texts to read exactly as typed", parse_column)
_CAPTCHA = re.compile(r"[a-zA-Z0-9]{4,6}")
_FEWEST_CAPTCHAS = 20


def _recognise(source: Source) -> Evidence:
    options = source.options
    if "text_column" in options or "text" in (options.get("columns") or ()):
        return Evidence.MARKED
    if source.files(GROUND_TRUTH):
        return Evidence.MARKED
    if tables := tables_of(source):
        table = glance_at(tables[0], source.path, source.encoding)
        is_synth90k = table and any(synth90k_words(table.rows, table.column(table.width - 1)))
        is_marked = is_synth90k or (table and table.named(TEXT_HEADINGS))
        return Evidence.MARKED if is_marked else Evidence.FITS
    images = list(filter(is_image, source.names))
    if _are_captchas(images):
        return Evidence.MARKED
    with suppress(DataError):
        files = files_beside(source.path, source.names, source.encoding)
        if files and 2 * sum(beside(image, files) is not None for image in images) > len(images):
            return Evidence.FITS
    return Evidence.NONE


def _are_captchas(images: list[str]) -> bool:
    """Whether the names are short codes of one length, with letters and digits at every place.

    Counters, dates and hashes are not: they have a fixed part, or no letter past f.
    """
    codes = list(map(stem, images))
    if len(codes) < _FEWEST_CAPTCHAS or len(set(map(len, codes))) > 1:
        return False
    places = map("".join, zip(*codes, strict=True))
    return all(map(_CAPTCHA.fullmatch, codes)) and all(
        re.search("[g-zG-Z]", place) and re.search("[0-9]", place) for place in places
    )


def _open(path: Path, report: Report, table: PathLike | None = None, **options: Any) -> Splits:
    from gluon_reid.formats.text.dataset import TextImages

    root = path if path.is_dir() else path.parent
    tables = [locate_table(root, table)] if table else tables_near(path) if root == path else [path]
    if not tables or (options.get("exact_names") and root == path and not table):
        return {EVERYTHING: TextImages(root, report=report, **options)}

    def open_all(into: Report, alphabet: Iterable[str] | None) -> Splits:
        def opener(file: Path) -> TextImages:
            folder = images_root(file, root)
            return TextImages(folder, file, alphabet=alphabet, report=into, **options)

        return open_each(tables_by_split(tables, root), opener, into)

    if len(tables) == 1:
        return open_all(report, None)
    # The splits of one set have to give each character the same index.
    first_pass = open_all(Report(collect=True), None).values()
    splits = open_all(report, sorted(set().union(*(split.alphabet for split in first_pass))))
    del report.counts[UNLISTED]  # Each table has counted the others' images.
    report_unlisted([each for split in splits.values() for each in split.paths], report)
    report_linked_splits({name: split.paths for name, split in splits.items()}, report)
    return splits


FORMAT = Format(
    "text", _recognise, _open, (TABLE, COLUMNS, _TEXT_COLUMN, ENCODING, SKIP_UNMATCHED, EXACT_NAMES)
)
