"""The entry of images of text in the table of formats."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.formats.common.options import COLUMNS, EXACT_NAMES, SKIP_UNMATCHED, parse_column
from gluon_reid.formats.common.paths import UNLISTED, is_image, report_unlisted, stem
from gluon_reid.formats.common.splits import (
    open_each,
    report_linked_splits,
    split_in,
)
from gluon_reid.formats.format import ENCODING, EVERYTHING, Evidence, Format, Option, Source, Splits
from gluon_reid.formats.tables.labels import LabelOptions, alphabet_of, table_evidence, with_labels
from gluon_reid.formats.tables.nearby import TABLE, images_root, tables_by_split, tables_near
from gluon_reid.formats.text.reader import GROUND_TRUTH, find_text_files, text_file_of

_TEXT_COLUMN = Option("text_column", "a column of texts to read exactly as typed", parse_column)
_CODE = re.compile(r"[a-zA-Z0-9]{4,6}")
_FEWEST_CODES = 20


def _recognise(source: Source) -> Evidence:
    if "text_column" in source.options or source.files(GROUND_TRUTH):
        return Evidence.MARKED
    if (evidence := table_evidence(source, "text")) is not Evidence.NONE:
        return evidence
    images = list(filter(is_image, source.names))
    with suppress(DataError):
        files = find_text_files(source.path, source.names, source.encoding)
        has_text = (text_file_of(image, files) is not None for image in images)
        if files and 2 * sum(has_text) > len(images):
            return Evidence.FITS
    if not _are_codes(images):
        return Evidence.NONE
    # A photo site's ids look just like captchas' answers, so the folder's name has to say which.
    is_named = "captcha" in "/".join([*source.path.parts[-2:], images[0]]).lower()
    return Evidence.MARKED if is_named else Evidence.POSSIBLE


def _are_codes(images: list[str]) -> bool:
    """Whether one folder's names are short codes of one length, random at every place.

    Counters, dates, hashes and cameras' names do not: they have a fixed part, or no letter past f.
    """
    codes, folders = list(map(stem, images)), {name.rpartition("/")[0] for name in images}
    if len(codes) < _FEWEST_CODES or len(folders) > 1 or len(set(map(len, codes))) > 1:
        return False
    places = map("".join, zip(*codes, strict=True))
    return all(map(_CODE.fullmatch, codes)) and all(
        re.search("[g-zG-Z]", place) and re.search("[0-9]", place) for place in places
    )


def _open(path: Path, report: Report, table: PathLike | None = None, **options: Any) -> Splits:
    from gluon_reid.formats.text.dataset import TextImages, divided

    root, table = (path, table) if path.is_dir() else (path.parent, table or path)
    tables = tables_near(root, table)
    if not tables or (options.get("exact_names") and table is None):
        return {EVERYTHING: TextImages(root, report=report, **options)}
    splits = open_each(
        tables_by_split(with_labels(tables, root, LabelOptions(**options)), root),
        lambda file: TextImages(images_root(file, root), file, report=report, **options),
        report,
    )
    alphabet = alphabet_of(split.alphabet for split in splits.values())
    for split in splits.values():
        split.use_alphabet(alphabet)
    if len(tables) == len(splits) == 1 and not split_in(next(iter(splits))):
        splits = divided(next(iter(splits.values())), root) or splits
    del report.counts[UNLISTED]  # Each table has counted the others' images.
    report_unlisted([each for split in splits.values() for each in split.paths], report)
    report_linked_splits({name: split.paths for name, split in splits.items()}, report)
    return splits


FORMAT = Format(
    "text", _recognise, _open, (TABLE, COLUMNS, _TEXT_COLUMN, ENCODING, SKIP_UNMATCHED, EXACT_NAMES)
)
