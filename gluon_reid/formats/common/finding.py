"""Finds the files that annotations name, though the names were written on another system."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from gluon_reid.core.errors import raise_if_exhausted
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike
from gluon_reid.core.text import name_key

_MOST_PARTS = 64  # of a path, each of which may cost a look at the disk
_GLANCE_BYTES = 1 << 16


def path_parts(written: str) -> list[str]:
    """The parts of a path that may have been written on any system."""
    parts = written.replace("\\", "/").split("/")[-_MOST_PARTS:]
    return [part for part in parts if part not in ("", ".")]


def base_name(written: str) -> str:
    """The last of `path_parts`."""
    return "".join(path_parts(written)[-1:])


def stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def loose_key(name: str) -> str:
    """Windows ignores the case of a name, and macOS the form of its accents too."""
    return name_key(name).casefold()


class Spellings:
    """Files by a part of their names, such as the `stem`."""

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


def glance(path: PathLike) -> bytes:
    """The printable ASCII and line ends at a file's start, which are enough to tell its format."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return re.sub(rb"[^\t\n\r -~]+", b"", file.read(_GLANCE_BYTES))
    return b""
