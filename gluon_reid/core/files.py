"""Listing, bounded reading and atomic writing of users' files."""

import heapq
import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gluon_reid.core.errors import DataError, Report, raise_if_exhausted
from gluon_reid.core.partials import partial_file

PathLike = str | os.PathLike[str]

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"),
    *(".jfif", ".jpe", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif"),
)
MAX_DEPTH = 64
SECOND_NAMES = "links skipped as second names of a file or folder"

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def expand(path: PathLike) -> Path:
    """The absolute path, so that it still holds in a worker or after a change of directory."""
    return Path(os.path.expanduser(path)).absolute()


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system."""
    return name.startswith(".") or name.lower() in _LITTER


def list_images(
    folder: PathLike,
    recursive: bool = False,
    report: Report | None = None,
    *,
    every_name: bool = False,
) -> list[str]:
    """`list_files` for every kind of image that can be read."""
    return list_files(folder, IMAGE_SUFFIXES, recursive, report, every_name=every_name)


def list_files(
    folder: PathLike,
    suffixes: tuple[str, ...],
    recursive: bool = False,
    report: Report | None = None,
    *,
    every_name: bool = False,
    others: list[str] | None = None,
) -> list[str]:
    """The sorted names of such files in `folder`, relative to it and with forward slashes.

    A recursive listing follows links, and has each real file once, under the name that crosses
    the fewest. The links that it leaves out are counted in `report`, or else in a warning. A
    broken link that may have led to a folder is an error.

    `every_name` is for callers that choose files by their names: it keeps the second names that
    links give, and counts nothing. Pass what was chosen through `distinct_files`.
    The names of the files with other suffixes are added to `others`.
    """
    if not recursive:
        entries = [entry for entry in _entries(folder) if not _is_folder(entry)]
        if others is not None:
            others += [entry.name for entry in entries if not entry.name.lower().endswith(suffixes)]
        return sorted(entry.name for entry in entries if entry.name.lower().endswith(suffixes))
    found = report or Report()
    names, has_links = [], False
    for prefix, entry in _walk(folder, Report() if every_name else found, every_name):
        if entry.name.lower().endswith(suffixes):
            names.append(prefix + entry.name)
            has_links |= entry.is_symlink()
        elif others is not None:
            others.append(prefix + entry.name)
    names.sort()
    if has_links and not every_name:
        names = distinct_files(folder, names, found)
    if report is None:
        found.warn(folder)
    return names


class RealPaths:
    """`os.path.realpath` for many files, with one look at each folder and none at plain files."""

    def __init__(self) -> None:
        self._folders: dict[str, tuple[str, set[str]]] = {}

    def __call__(self, path: str) -> str:
        folder, _, name = path.replace("/", os.sep).rpartition(os.sep)
        if folder not in self._folders:
            links = set()
            with suppress(DataError):  # A folder may let its files be read, and not be listed.
                links = {entry.name for entry in _entries(folder + os.sep) if entry.is_symlink()}
            self._folders[folder] = os.path.join(os.path.realpath(folder + os.sep), ""), links
        real_folder, links = self._folders[folder]
        return os.path.realpath(path) if name in links else real_folder + name


def distinct_files(folder: PathLike, names: Sequence[str], report: Report) -> list[str]:
    """`names` less the second names of one file, which are counted. Its own name is preferred."""
    real_path, root = RealPaths(), os.path.realpath(folder)
    chosen: dict[str, str] = {}
    for name in names:
        path = os.path.normpath(os.path.join(root, name))
        real = real_path(path)
        if real == path or real not in chosen:
            chosen[real] = name
    kept = set(chosen.values())
    for name in names:
        if name not in kept:
            report.repaired(SECOND_NAMES, os.path.join(folder, name))
    return [name for name in names if name in kept]


def _walk(
    folder: PathLike, report: Report, every_name: bool
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file under `folder`, after the path of its own folder from there."""
    root = os.path.realpath(folder)
    listed: set[str] = set()
    # Ordered by the number of links crossed, so that a folder is first met under its own name.
    pending = [(0, "", os.fspath(folder), root)]
    while pending:
        links, prefix, path, real = heapq.heappop(pending)
        is_repeat = real in listed
        if is_repeat and not every_name:
            report.repaired(SECOND_NAMES, path)
            continue
        listed.add(real)
        if prefix.count("/") > MAX_DEPTH:
            raise DataError(
                f"{os.path.join(folder, prefix.partition('/')[0])}: holds folders nested over the "
                f"limit of {MAX_DEPTH} deep; remove them, or give the folder of the data itself"
            )
        for entry in _entries(path):
            if not _is_folder(entry):
                may_be_folder = entry.is_symlink() and "." not in entry.name
                if may_be_folder and not every_name and not os.path.exists(entry):
                    report.error(
                        entry.path,
                        "the link leads nowhere, so a folder of the data may be missing; restore "
                        "or mount what it leads to, or remove the link",
                    )
                yield prefix, entry
                continue
            target = os.path.realpath(entry)
            is_link = target != os.path.join(real, entry.name)  # Windows' junctions too
            if is_link and any(Path(inner).is_relative_to(target) for inner in (real, root)):
                report.note("links skipped as they lead to a folder above", entry.path)
            elif not (is_link and is_repeat):  # each link is followed once at most
                inside = (links + is_link, f"{prefix}{entry.name}/", entry.path, target)
                heapq.heappush(pending, inside)


def _entries(folder: PathLike) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            return [entry for entry in scan if not is_litter(entry.name)]
    except OSError as error:
        raise_if_exhausted(error)
        raise DataError(
            f"{folder}: cannot list this folder ({error.strerror}); check the path"
        ) from error


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # links that lead to each other
        return False


@contextmanager
def open_file(path: PathLike, buffering: int = -1) -> Iterator[tuple[BinaryIO, os.stat_result]]:
    """A regular file, open for reading, and its status. Failures are `DataError`s that name it."""
    try:
        if "\0" in os.fspath(path):
            raise FileNotFoundError("its name has a NUL")
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise DataError(f"{path}: expected a file, found a folder or device; check the path")
        with open(path, "rb", buffering) as file:
            yield file, status
    except (OSError, UnicodeEncodeError) as error:
        raise_if_exhausted(error)
        reason = getattr(error, "strerror", None) or error
        raise DataError(
            f"{path}: cannot read the file ({reason}); restore it, or correct the path"
        ) from error


def read_bytes(path: PathLike, limit: int) -> bytes:
    """The whole of a regular file of at most `limit` bytes."""
    with open_file(path, buffering=0) as (file, status):
        if status.st_size > limit:
            raise DataError(
                f"{path}: the file holds {status.st_size:,} bytes, over the limit of {limit:,} "
                "for its kind; check that it is the right file, or split it"
            )
        return file.read()


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once it is whole and on disk."""
    target = expand(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise DataError(f"{target}: expected a file's name, found a folder or device; change it")
    with partial_file(target, target.parent) as partial:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)


def require_new_folder(path: PathLike) -> None:
    """Refuse a path that holds anything, since a folder cannot be replaced in one step."""
    target = expand(path)
    if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
        found = "is not empty" if target.is_dir() else "is not a folder"
        raise DataError(
            f"{target}: already exists and {found}, and nothing is ever written over; remove it, "
            "or choose a new folder"
        )


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """A folder to fill, which becomes the new or empty folder `path` only once it is whole."""
    require_new_folder(path)
    target = expand(path).resolve()
    with partial_file(target, target.parent) as partial:
        partial.mkdir()
        yield partial
        if target.is_dir():  # Windows renames nothing onto a folder, even an empty one
            target.rmdir()
        os.rename(partial, target)


def write_json(path: PathLike, value: object) -> None:
    """Write `value` as indented JSON, atomically."""
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")
