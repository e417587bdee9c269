"""Finds the files that tables and annotations name, though written on another system."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gluon_reid.core.errors import DataError, Report, raise_if_exhausted
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, list_files, list_images
from gluon_reid.core.text import name_key

MAX_PATH = 4096
UNLISTED = "images beside the listed ones that no row names"

_MOST_PARTS = 64  # of a path, each of which may cost a look at the disk
_GLANCE_BYTES = 1 << 16


def path_parts(written: str) -> list[str]:
    """The parts of a path that may have been written on any system."""
    parts = written.replace("\\", "/").split("/")[-_MOST_PARTS:]
    return [part for part in parts if part not in ("", ".")]


def base_name(written: str) -> str:
    """The file's name in a path that may have been written on any system."""
    return "".join(path_parts(written)[-1:])


def stem(name: str) -> str:
    """A file's name without its folders and its suffix."""
    return posixpath.splitext(posixpath.basename(name))[0]


def is_image(name: str) -> bool:
    """Whether the name has the suffix of an image that can be read."""
    return name.strip().lower().endswith(IMAGE_SUFFIXES)


def loose_key(name: str) -> str:
    """A file's name as Windows and macOS compare it: without case, and with composed accents."""
    return name_key(name).casefold()


class Spellings:
    """Looks files up by a part of their names, such as the `stem`, in any case."""

    def __init__(self, names: Iterable[str], part: Callable[[str], str] = str) -> None:
        self._part = part
        self._names = defaultdict(list)
        for name in names:
            self._names[loose_key(part(name))].append(name)

    def get(self, written: str) -> list[str]:
        """The files whose part is spelled most like ``written``."""
        found = self._names.get(loose_key(written), [])
        for form in (name_key, str):
            if len(found) > 1:
                found = [name for name in found if form(self._part(name)) == form(written)] or found
        return found


class Folders:
    """Looks paths up as `Spellings` does, listing each folder once. Paths have forward slashes."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[str, Spellings]] = {}

    def find(self, path: str) -> str | None:
        """The path as it is spelled on disk."""
        parent, _, name = path.rpartition("/")
        if parent not in self._listings:
            self._listings[parent] = self._list(parent)
        folder, names = self._listings[parent]
        found = names.get(name)
        return f"{folder}/{found[0]}" if len(found) == 1 else None

    def _list(self, folder: str) -> tuple[str, Spellings]:
        if 0 < folder.count("/") < 2 * _MOST_PARTS and not os.path.isdir(folder):
            folder = self.find(folder) or folder
        return folder, Spellings(names_in(folder))


def names_in(folder: str) -> list[str]:
    """What a folder holds, or nothing if it is not there."""
    try:
        return os.listdir(f"{folder}/")
    except (OSError, ValueError) as error:  # ValueError: a NUL in the name
        raise_if_exhausted(error)
        return []


class ImageFinder:
    """Resolves written paths to files.

    Args:
        root: The folder that holds the images, at any depth.
        beside: Another folder that paths may start from, such as the table's.
        suffixes: Those of the files that may be found.
    """

    def __init__(
        self, root: Path, beside: Path | None = None, suffixes: tuple[str, ...] = IMAGE_SUFFIXES
    ) -> None:
        self.root, self._suffixes = root, suffixes
        self._starts = list(dict.fromkeys([str(root), str(beside or root)]))

    def find(self, written: str) -> list[str]:
        """The files that a path could mean: the `exact` one, or else all that are `similar`."""
        return [path] if (path := self.exact(written)) else self.similar(written)

    def exact(self, written: str) -> str | None:
        """The file at that very path, with either kind of slash."""
        name = _slashed(written)
        return self.any_file(name) if name.lower().endswith(self._suffixes) else None

    def any_file(self, written: str) -> str | None:
        """The same, whatever its suffix."""
        name = _slashed(written)
        for folder in self._starts:
            if os.path.isfile(path := os.path.join(folder, name)):
                # Through a link, "a/../b" need not be "b".
                return path if ".." in name else os.path.normpath(path)
        return None

    def similar(self, written: str) -> list[str]:
        """The files under the root whose path ends as `written` does, or that it ends with.

        That finds a bare name in a subfolder, a name without its suffix and another machine's
        absolute path. It never takes `bob/1.jpg` for a missing `ana/1.jpg`.
        """
        if len(written) > MAX_PATH:
            return []
        parts = path_parts(loose_key(posixpath.normpath(_slashed(written))))
        parts = [part for part in parts if part != ".."]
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
            whole = loose_key(name)
            for form in (whole, posixpath.splitext(whole)[0]):
                parts = form.split("/")
                index["/" + form].append(name)
                for start in range(len(parts)):
                    index["/".join(parts[start:])].append(name)
        return index


def _slashed(written: str) -> str:
    name = written.strip().replace("\\", "/")
    # Names on disk are UTF-8 even where the locale says ASCII.
    return name if name.isascii() else os.fsdecode(name.encode(errors="surrogateescape"))


def glance(path: PathLike) -> bytes:
    """The printable ASCII and line ends at a file's start, which are enough to tell its format."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return re.sub(rb"[^\t\n\r -~]+", b"", file.read(_GLANCE_BYTES))
    return b""


def report_unlisted(listed: Iterable[str], report: Report) -> None:
    """Count the other images in the folders of those `listed`. Another table may name them."""
    known = defaultdict(set)
    for path in listed:
        folder, _, name = path.replace("/", os.sep).rpartition(os.sep)
        known[folder].add(name)
    for folder, names in known.items():
        with suppress(DataError):  # A folder may let its files be read, and not be listed.
            if count := len(set(list_images(folder + os.sep)) - names):
                report.note(UNLISTED, folder, count)
