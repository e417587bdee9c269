"""Finds the files that tables and annotations name, though written on another system."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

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


def names_in(folder: str) -> list[str]:
    """What a folder holds, or nothing if it is not there."""
    try:
        return os.listdir(f"{folder}/")
    except (OSError, ValueError) as error:  # ValueError: a NUL in the name
        raise_if_exhausted(error)
        return []


class PathResolver:
    """Finds the file that a written path means.

    Args:
        root: The folder that holds the files, at any depth.
        beside: Another folder that paths may start from, such as the table's.
        suffixes: Those of the files that may be found.
        names: The files that `similar` chooses from and returns, in place of a `root`.
    """

    def __init__(
        self,
        root: PathLike = "",
        beside: PathLike | None = None,
        suffixes: tuple[str, ...] = IMAGE_SUFFIXES,
        *,
        names: Iterable[str] = (),
    ) -> None:
        self.root, self._suffixes, self._names = root, suffixes, list(names)
        self._starts = list(dict.fromkeys([str(root), str(beside or root)]))
        self._listings: dict[str, tuple[str, dict[str, list[str]]]] = {}

    def exact(self, written: str) -> str | None:
        """The file at that very path, with either kind of slash, if it has one of the suffixes."""
        return self.any_file(written) if written.strip().lower().endswith(self._suffixes) else None

    def any_file(self, written: str) -> str | None:
        """`exact` for a file with any suffix."""
        name = _slashed(written)
        for folder in self._starts:
            if os.path.isfile(path := os.path.join(folder, name)):
                # Through a link, "a/../b" need not be "b".
                return path if ".." in name else os.path.normpath(path)
        return None

    def respelled(self, path: str) -> str | None:
        """An absolute path with forward slashes, in the case and accents that it has on disk."""
        parent, _, name = path.rpartition("/")
        if parent not in self._listings:
            is_lost = 0 < parent.count("/") < 2 * _MOST_PARTS and not os.path.isdir(parent)
            folder = (is_lost and self.respelled(parent)) or parent
            self._listings[parent] = folder, _index(names_in(folder), lambda key: [key])
        folder, index = self._listings[parent]
        found = _spelled_most_like(name, index.get(loose_key(name), []))
        return f"{folder}/{found[0]}" if len(found) == 1 else None

    def similar(self, written: str) -> list[str]:
        """The files whose path ends as `written` does, or that it ends with, in any case.

        That finds a bare name in a subfolder, a name without its suffix and another machine's
        absolute path or URL. It never takes `bob/1.jpg` for a missing `ana/1.jpg`.
        """
        if len(written) > MAX_PATH:
            return []
        parts = [part for part in path_parts(posixpath.normpath(_slashed(written))) if part != ".."]
        whole = "/".join(parts)
        # First from the root, as `exact` would have found it but for its case or its accents.
        keys = [f"/{whole}", whole] if whole.lower().endswith(self._suffixes) else [whole]
        keys += ["/" + "/".join(parts[start:]) for start in range(1, len(parts))]
        for key in keys:
            if found := self._by_ending.get(loose_key(key)):
                found = _spelled_most_like(key.lstrip("/"), found)
                return [str(Path(self.root, name)) for name in found] if self.root else found
        # Label Studio's local files are `/data/local-files/?d=PATH`.
        in_url = unquote(written.rpartition("?d=")[2].partition("?")[0])
        return self.similar(in_url) if in_url != written and "%" not in in_url else []

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        if self.root:
            self._names = list_files(self.root, self._suffixes, recursive=True, every_name=True)
        return _index(self._names, _endings)


def _index(names: Iterable[str], keys_of: Callable[[str], Iterable[str]]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name in names:
        for key in keys_of(loose_key(name)):
            index[key].append(name)
    return index


def _endings(path: str) -> set[str]:
    """Every ending of a path, with and without its suffix. A slash starts the whole path."""
    forms = [form.split("/") for form in (path, posixpath.splitext(path)[0])]
    wholes = {"/" + "/".join(parts) for parts in forms}
    return wholes | {"/".join(parts[start:]) for parts in forms for start in range(len(parts))}


def _spelled_most_like(ending: str, names: list[str]) -> list[str]:
    """Of names that differ in case or accents, those that have `ending` as it is written."""
    for form in (name_key, str) if len(names) > 1 else ():
        names = [name for name in names if form(ending) in _endings(form(name))] or names
    return names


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
            on_disk = set(list_images(folder + os.sep))
            respelled = set(map(loose_key, names - on_disk))  # as Windows and macOS allow
            if count := sum(loose_key(name) not in respelled for name in on_disk - names):
                report.note(UNLISTED, folder, count)
