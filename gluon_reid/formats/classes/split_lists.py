"""Reads the files beside folders of classes that say which split each image is in."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import list_files, list_images
from gluon_reid.core.text import read_text
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import PathResolver, glance, is_image
from gluon_reid.formats.common.splits import SPLIT_NAMES, standard_split, subfolders
from gluon_reid.formats.tables.labels import LabelOptions
from gluon_reid.formats.tables.nearby import FOLDERS_ALONE, peek_table, tables_near
from gluon_reid.formats.tables.reading import (
    CUB_IMAGES,
    CUB_SPLITS,
    MAX_TABLE_BYTES,
    TABLE_SUFFIXES,
)

_LIST_FOLDER = re.compile("split|list|meta|annot|label|sets", re.IGNORECASE)
_LIST_WORDS = re.compile(r"(list|image|file|name|set|split|(?<!val)id)s?|[\W_\d]")
_REMEDY = f"give a table of path, label and split as table= (--table), or {FOLDERS_ALONE}"


class SplitLists:
    """The files in `path` that state splits, for the classes in `root`, at or below it."""

    def __init__(self, path: Path, root: Path, options: LabelOptions, report: Report) -> None:
        self._root, self._options, self._report = root, options, report
        places = [each for each in (root, *root.parents) if each.is_relative_to(path)]
        places += [f for each in places for f in subfolders(each) if _LIST_FOLDER.search(f.name)]
        suffixes = (*TABLE_SUFFIXES, ".json", ".mat")
        files = [
            each / name for each in dict.fromkeys(places) for name in list_files(each, suffixes)
        ]
        self._files = [each for each in files if _split_of(each) or "split" in each.stem.lower()]

    def read(self) -> dict[str, str]:
        """The split of each image, by its path from `root`. Empty if no file states any."""
        splits, sources = dict[str, str](), defaultdict[str, set[Path]](set)
        for file, split, written in self._rows():
            sources[split].add(file)
            if len(found := self._resolver.similar(written)) != 1:
                problem = f"expected {written!r} to name one image in {self._root}; correct it"
                kind = "rows without an image, left out"
                unmatched(self._report, self._options.skip_unmatched, file, problem, kind)
            elif splits.setdefault(found[0], split) != split or len(sources[split]) > 1:
                raise DataError(f"{file}: the set is split in more than one way; {_REMEDY}")
        for file in () if splits else self._files:
            is_opaque = file.suffix.lower() == ".mat" or "split" in file.stem.lower()
            words = re.findall(r'[^\s",]*[^\s",\d][^\s",]*', glance(file).decode())
            if is_opaque or any(map(self._resolver.similar, words)):
                raise DataError(f"{file}: seems to state a split, in an unknown form; {_REMEDY}")
        return splits

    @cached_property
    def _resolver(self) -> PathResolver:
        return PathResolver(names=list_images(self._root, True, every_name=True))

    def _rows(self) -> Iterator[tuple[Path, str, str]]:
        """Each file, split and image as written: from lists, or else from a column of splits."""
        lists = [each for each in self._files if each.suffix.lower() in TABLE_SUFFIXES]
        has_parts = {"train", "val"} <= set(map(_split_of, lists))
        for file in lists:
            if file.name == CUB_SPLITS and file.with_name(CUB_IMAGES).is_file():
                images = self._lines(file.with_name(CUB_IMAGES))
                names = dict(line.partition(" ")[::2] for line in images)
                for key, _, flag in (line.partition(" ") for line in self._lines(file)):
                    yield file, "train" if flag == "1" else "test", names.get(key, key)
            elif (split := _split_of(file)) and not (split == "trainval" and has_parts):
                written = list(map(_image_in, self._lines(file)))
                are_known = [bool(self._resolver.similar(each)) for each in written[:100]]
                if any(are_known):
                    has_header = not (are_known[0] or is_image(written[0]) or "/" in written[0])
                    yield from ((file, split, each) for each in written[has_header:])
        for file in tables_near(self._root):
            table = peek_table(file, self._root, self._options.encoding, rows=None)
            if table and (found := list(filter(table.holds_splits, range(table.width)))):
                for row, split in zip(table.rows, table.column(found[0]), strict=True):
                    yield file, standard_split(split), row.image

    def _lines(self, file: Path) -> list[str]:
        text = read_text(file, MAX_TABLE_BYTES, self._options.encoding)
        return [line.strip() for line in text.splitlines() if line.strip()]


def _split_of(file: Path) -> str | None:
    """The split that a list is named after: `TrainImages.txt`, and not `train_log.txt`."""
    name = _LIST_WORDS.sub("", file.stem.lower())
    return name if name == "trainval" else SPLIT_NAMES.get(name)


def _image_in(line: str) -> str:
    """The image in a list's line, which may have its label too."""
    cells = [cell.strip('" ') for cell in re.split(r"[,;\t]| (?=-?\d+$)", line)]
    return next(filter(is_image, cells), cells[0])
