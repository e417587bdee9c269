"""Reads the text that each image shows: from a file beside it, from metadata or from its name."""

import os
import re
from pathlib import Path

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import list_files
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import is_image
from gluon_reid.formats.tables.cells import is_integer
from gluon_reid.formats.tables.labels import ROW_OF_NUMBERS, Label, LabelOptions, read_labels
from gluon_reid.formats.tables.nearby import images_root, is_metadata, tables_near

GROUND_TRUTH = ".gt.txt"
MAX_LABEL_BYTES = 1 << 20

_NO_LABEL = re.compile(r"(?i)(readme|licen[cs]e|notes|classes|lexicon|alphabet|charset)\.txt")
_AS_NAMED = "or pass exact_names=True (--exact-names) if the names are the texts"


def labels_from_folder(root: Path, options: LabelOptions, report: Report) -> list[Label]:
    """The images under `root`, labelled by a text file beside each, by metadata or by name."""
    has_columns = options.columns or options.text_column is not None
    own = {}
    if not options.exact_names:
        files = list_files(root, ("",), recursive=True, every_name=True)
        own = {} if has_columns else find_text_files(root, files, options.encoding)
        if not own and (tables := tables_near(root)):
            if not (all(map(is_metadata, tables)) or (has_columns and len(tables) == 1)):
                names = [os.path.relpath(table, root) for table in tables]
                raise DataError(
                    f"{root}: the texts may be in {shown(names, 5)}; pass table={names[0]!r} "
                    f"(--table), {_AS_NAMED}"
                )
            each = (read_labels(t, images_root(t, root), "text", options, report) for t in tables)
            return [label for labels in each for label in labels]
    if has_columns:
        raise DataError(f"{root}: a column was named, which needs a table; pass table= too")
    images = list_photos(root, report, skip_unmatched=options.skip_unmatched)
    if own:
        return _labels_from_files(root, images, own, options, report)
    labels = [Label(f"{root}/{name}", name_key(_stem(name)), f"{root}/{name}") for name in images]
    if not options.exact_names and _are_numbered([label.value for label in labels]):
        raise DataError(
            f"{root}: names such as {labels[0].value!r} and {labels[1].value!r} look numbered, and "
            f"not like texts; list the texts in a table and pass table= (--table), {_AS_NAMED}"
        )
    return labels


def _stem(name: str) -> str:
    stem = name.rpartition("/")[2]
    while is_image(stem):
        stem = stem.rpartition(".")[0]
    return stem


def _are_numbered(texts: list[str]) -> bool:
    """Whether they count, or differ only in a number, or each end in one as `door_17` does."""
    if len(texts) < 3:
        return False
    numbers = []
    for text in texts:
        start = text.rstrip("0123456789")
        if not is_integer(text[len(start) :]):
            return False
        numbers.append((start, int(text[len(start) :])))
    starts, counts = ({*column} for column in zip(*numbers, strict=True))
    is_run = max(counts) - min(counts) < 1.25 * len(counts) and len(counts) >= 3
    is_series = len(starts) == 1 and (is_run or starts != {""})
    return is_series or all(start.endswith("_") for start in starts)


def _keys(image: str) -> list[str]:
    """What an image's text file may be called, less its suffix. Ocropy has `1.bin.png`."""
    stem = image[: image.rfind("/") + 1] + _stem(image)
    return [image, stem, re.sub(r"\.(bin|nrm|raw)$", "", stem)]


def find_text_files(root: Path, files: list[str], encoding: str | None) -> dict[str, str]:
    """The text files among `files` by their names less the suffix, if they label the images."""
    for suffix in (GROUND_TRUTH, ".txt"):
        found = {name_key(n[: -len(suffix)]): n for n in files if n.lower().endswith(suffix)}
        if found and suffix == GROUND_TRUTH:
            return found
    paired = [
        file for name in files if found and is_image(name) and (file := text_file_of(name, found))
    ]
    # Beside images that are named by their text, a .txt file may hold each character's box.
    texts = (read_text(root / name, MAX_LABEL_BYTES, encoding) for name in paired[:20])
    return (
        found if any(text.strip() and not ROW_OF_NUMBERS.fullmatch(text) for text in texts) else {}
    )


def text_file_of(image: str, files: dict[str, str]) -> str | None:
    """An image's own file among those that `find_text_files` gives."""
    return next((files[key] for key in _keys(name_key(image)) if key in files), None)


def _labels_from_files(
    root: Path, images: list[str], files: dict[str, str], options: LabelOptions, report: Report
) -> list[Label]:
    labels, unused, skip = [], set(files.values()), options.skip_unmatched
    example = min(unused)
    for image in images:
        if (file := text_file_of(image, files)) is None:
            problem = f"expected its text in a file beside it, like {example}; write one"
            unmatched(report, skip, root / image, problem, "images without a text, left out")
            continue
        unused.discard(file)
        with report.attempt():
            text = read_text(root / file, MAX_LABEL_BYTES, options.encoding).strip()
            if not text:
                raise DataError(f"{root / file}: the text is empty; fill it in or remove the image")
            text = text.replace("\N{NO-BREAK SPACE}", " ")  # as in tables
            labels.append(Label(f"{root}/{image}", name_key(text), f"{root}/{file}"))
    for file in sorted(unused):
        if not _NO_LABEL.fullmatch(os.path.basename(file)):
            problem = "expected an image of this name beside it, found none; restore the image"
            unmatched(report, skip, root / file, problem, "text files without an image")
    return labels
