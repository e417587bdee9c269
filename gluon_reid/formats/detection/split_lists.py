"""Text files that list the images of a split, as VOC, VoTT, Darknet and PaddleDetection write."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.core.text import read_text
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import PathResolver, loose_key, stem
from gluon_reid.formats.common.splits import SPLITS, standard_split
from gluon_reid.formats.detection.options import ReadOptions

Find = Callable[[str, Path], str | None]  # a row and its list -> the file that it names

_TRIED_ROWS = 20
_FLAG = re.compile(r"\s(-1|0|1)$")  # whether the image shows the class that the list is for
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_IMAGE_AND_REST = re.compile(rf"(?i)\"?(.+?(?:{_SUFFIX}))\"?[\s,;]+(.+)")


def image_and_rest(row: str) -> tuple[str, str]:
    """A row's image, and what follows it: PaddleDetection writes the XML file there."""
    match = _IMAGE_AND_REST.fullmatch(row)
    return (match[1], match[2].strip('"')) if match else (row.strip('"'), "")


def with_stem(files: PathResolver, written: str) -> list[str]:
    """The files of that name before their last suffix, in any case."""
    found = files.similar(f"./{written}/")  # the slashes keep blanks at its ends
    return [name for name in found if loose_key(stem(name)) == loose_key(written)]


class SplitLists:
    """Reads lists whose rows `find` can look up. Errors say that there is no ``wanted``."""

    def __init__(self, root: Path, find: Find, wanted: str, options: ReadOptions) -> None:
        self._root, self._find, self._wanted, self._options = root, find, wanted, options

    def read(self, file: Path, report: Report) -> list[str]:
        """The files that a list names, in its order."""
        rows = self.rows(file)
        found = self._look_up(rows.values(), file)
        for (number, row), name in zip(rows.items(), found, strict=True):
            if name is None:
                problem = f"there is no {self._wanted} {row[:200]!r}; add it, remove the line"
                kind, where = "listed files that are missing, left out", f"{file}, line {number}"
                unmatched(report, self._options.skip_unmatched, where, problem, kind)
        return [name for name in found if name is not None]

    def rows(self, file: Path) -> dict[int, str]:
        """The lines that are not blank, by their numbers."""
        lines = read_text(file, encoding=self._options.encoding).split("\n")
        return {number: row for number, line in enumerate(lines, 1) if (row := line.strip())}

    def belongs(self, file: Path) -> bool:
        """Whether a file lists images of this set, and is not only called as if it did."""
        return any(self._look_up(self._first_rows(file), file))

    def in_image_sets(self, names: Iterable[str]) -> dict[str, list[Path]]:
        """The lists in ``ImageSets`` by their names: one for each year in a VOCdevkit."""
        lists = defaultdict(list)
        for name in names:
            if re.search(r"(?i)(^|/)ImageSets/(Main/)?[^/]+\.txt$", name):
                lists[stem(name)].append(self._root / name)
        return dict(lists)

    def of_one_class(self, lists: Mapping[str, list[Path]]) -> dict[str, str]:
        """The split that each list like ``cat_val`` is for."""
        splits = {name: name.rpartition("_")[2] for name in lists if "_" in name}
        return {
            name: split
            for name, split in splits.items()
            if (split in lists or standard_split(split) in SPLITS)
            and all(map(_FLAG.search, self._first_rows(lists[name][0])))
        }

    def named_after_splits(self, names: Iterable[str]) -> dict[str, list[Path]]:
        """Lists such as ``train.txt``, ``val_list.txt`` and ``2007_test.txt``, by their splits."""
        lists = defaultdict(list)
        for name in names:
            match = re.search(r"(?i)(?:^|/)((?:\d{4}_)?([a-z]+)(?:\d{4})?)(?:_list)?\.txt$", name)
            if not match or standard_split(match[2]) not in SPLITS:
                continue
            other_task = re.search(r"(?i)(^|/)ImageSets/(?!Main/)[^/]+/", name)
            if not other_task and self.belongs(self._root / name):
                lists[match[1]].append(self._root / name)
        # One that lies deeper than its namesake is a copy.
        return {
            split: [file for file in files if len(file.parts) == min(len(f.parts) for f in files)]
            for split, files in lists.items()
        }

    def _first_rows(self, file: Path) -> list[str]:
        with suppress(DataError):
            return list(self.rows(file).values())[:_TRIED_ROWS]
        return []

    def _look_up(self, rows: Iterable[str], file: Path) -> list[str | None]:
        rows = list(rows)
        found = [self._find(row, file) for row in rows]
        # "photo 1" may be a name, so flags count only where the rows make no sense as they stand.
        if None in found and all(map(_FLAG.search, rows)):
            unflagged = [self._find(_FLAG.sub("", row).strip(), file) for row in rows]
            return min(found, unflagged, key=lambda names: names.count(None))
        return found


def splits_from(
    lists: dict[str, list[Path]], folders: Iterable[str]
) -> tuple[dict[str, list[Path]], list[str]]:
    """The lists to read, and the names of all splits. Lists that all mirror folders are unused."""
    folders = set(folders)
    listed = set(map(standard_split, lists))
    if listed <= set(map(standard_split, folders)):
        return {}, sorted(folders)
    return lists, sorted([*lists, *(f for f in folders if standard_split(f) not in listed)])
