"""Paths as a file stores them that may be shared: relative to it, and naming nothing private."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gluon_reid.core.columns import Strings, path_column
from gluon_reid.core.files import PathLike, expand


def relative_path(path: PathLike, file: PathLike) -> str | None:
    """The way from the folder of `file` to `path`, with forward slashes.

    None if it would give away where the user works: if it goes by way of the root, or down through
    the home folder or the current one.
    """
    target, start = Path(os.path.normpath(expand(path))), expand(file).parent.resolve()
    with suppress(ValueError):  # on another drive
        shared = Path(os.path.commonpath([target, start]))
        named = {folder for folder in (target, *target.parents) if shared in folder.parents}
        private = _private_folders() | {Path.cwd()} - {target}
        if not named or (shared != shared.parent and not named & private):
            return Path(os.path.relpath(target, start)).as_posix()
    return None


def absolute_path(stored: str, file: PathLike) -> str:
    """The path for which `relative_path` gave `stored`."""
    return os.path.normpath(expand(file).resolve().parent / stored)


def relative_paths(paths: Iterable[str], file: PathLike) -> tuple[str, Strings]:
    """The `relative_path` of the folder that `paths` share, and what follows it in each.

    Where there is none, the first is empty, and each path keeps only its last folders' names.
    """
    column, private = path_column(list(paths)), _private_folders()
    if not os.path.isabs(column.prefix or max(column, key=os.path.isabs, default="")):
        return "", column
    shared = Path(column.prefix)
    below = tuple(os.path.join(f, "") for f in (*private, Path.cwd()) if shared in f.parents)
    is_private = below and any(os.path.normpath(path).startswith(below) for path in column)
    if column.prefix and not is_private:
        if folder := relative_path(shared, file):
            return folder, Strings(column.encoded)
        if shared not in private:
            return "", Strings(column.encoded, os.path.join(shared.name, ""))
    return "", Strings(
        os.path.join("" if path.parent in private else path.parent.name, path.name)
        for path in map(Path, column)
    )


def _private_folders() -> set[Path]:
    """The folders above the current one, and the home folder with those above it."""
    home = expand("~")
    return {*Path.cwd().parents, home, *home.parents}
