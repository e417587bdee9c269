"""Finds the image that a cell of a table names, and stores the paths found."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, is_litter, list_files, list_images
from gluon_reid.core.text import name_key

MAX_PATH = 4096
UNLISTED = "images beside the listed ones that no row names"


def has_image_suffix(cell: str) -> bool:
    return cell.strip().lower().endswith(IMAGE_SUFFIXES)


def names_litter(cell: str) -> bool:
    """Whether `cell` names a file such as Thumbs.db, as a table made from a listing may."""
    *folders, name = _slashed(cell).split("/")
    # A hidden image that someone listed is meant; macOS's "._" companions are not images.
    is_image = has_image_suffix(name) and not name.startswith("._")
    return "__MACOSX" in folders or (is_litter(name) and not is_image)


class ImageFinder:
    """Looks for a path as written, from `root` and from the table's folder, or by its ending."""

    def __init__(self, root: Path, table: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> None:
        self.root, self._suffixes = root, suffixes
        self._folders = list(dict.fromkeys([str(root), str(table.parent)]))

    def exact(self, cell: str) -> str | None:
        """The file at the path that `cell` gives, with either kind of slash."""
        name = _slashed(cell)
        if not name.lower().endswith(self._suffixes):
            return None
        for folder in self._folders:
            path = os.path.join(folder, name)
            if os.path.isfile(path):
                # Through a link, "a/../b" need not be "b".
                return path if ".." in name else os.path.normpath(path)
        return None

    def has_file(self, cell: str) -> bool:
        """Whether `cell` names a file, whatever its suffix."""
        return any(os.path.isfile(os.path.join(each, _slashed(cell))) for each in self._folders)

    def similar(self, cell: str) -> list[str]:
        """The files under the root whose path ends as `cell` does, or that `cell` ends with.

        That finds a bare name in a subfolder, a name without its suffix and another machine's
        absolute path. It never takes `bob/1.jpg` for a missing `ana/1.jpg`.
        """
        if len(cell) > MAX_PATH:
            return []
        parts = _comparable(posixpath.normpath(_slashed(cell))).split("/")
        parts = [part for part in parts if part not in ("", "..")]
        whole = "/".join(parts)
        # From the root, as `exact` would have found it but for its case or its accents.
        names = self._by_ending.get("/" + whole, []) if whole.endswith(self._suffixes) else []
        names = names or self._by_ending.get(whole, [])
        for start in range(1, len(parts)):
            names = names or self._by_ending.get("/" + "/".join(parts[start:]), [])
        return [os.path.join(self.root, name.replace("/", os.sep)) for name in names]

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Images by every ending of their path; a key that starts with a slash is a whole path."""
        index = defaultdict(list)
        for name in list_files(self.root, self._suffixes, recursive=True, every_name=True):
            whole = _comparable(name)
            for form in (whole, posixpath.splitext(whole)[0]):
                parts = form.split("/")
                index["/" + form].append(name)
                for start in range(len(parts)):
                    index["/".join(parts[start:])].append(name)
        return index


def _slashed(cell: str) -> str:
    name = cell.strip().replace("\\", "/")
    # Names on disk are UTF-8 even where the locale says ASCII.
    return name if name.isascii() else os.fsdecode(name.encode(errors="surrogateescape"))


def _comparable(path: str) -> str:
    """Windows ignores case, and macOS stores accents apart from their letters."""
    return name_key(path).casefold()


def report_unlisted(listed: Sequence[str], report: Report) -> None:
    """Count the other images in the folders of those `listed`. Another table may name them."""
    known = defaultdict(set)
    for path in listed:
        folder, _, name = path.replace("/", os.sep).rpartition(os.sep)
        known[folder].add(name)
    for folder, names in known.items():
        with suppress(DataError):  # A folder may let its files be read, and not be listed.
            if count := len(set(list_images(folder + os.sep)) - names):
                report.note(UNLISTED, folder, count)
