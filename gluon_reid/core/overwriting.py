"""Guards against an output that would replace an input, or a file of another kind."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand


def refuse_other_kind(output: PathLike, kind: str, is_own: Callable[[Path], object]) -> None:
    """Refuse an `output` that exists and is not `kind`, such as "a pack". An empty file may go.

    `is_own` looks at the file's content, and may raise a `DataError` for no.
    """
    target = expand(output)
    if not os.path.isfile(target) or not target.stat().st_size:
        return
    with suppress(DataError):
        if is_own(target):
            return
    raise DataError(
        f"{target}: exists, and is not {kind}, so writing would destroy it; choose another name, "
        "or remove the file"
    )


def refuse_overwriting(output: PathLike, *inputs: Iterable[PathLike]) -> None:
    """Refuse an `output` that is one of the `inputs`, or a file in one that is a folder.

    Files are compared, not names, so links and other spellings count. Inputs that do not exist
    are passed over, and none is looked at unless the output is already there.
    """
    target = expand(output)
    if not os.path.isfile(target):
        return
    folders = {*target.parent.resolve().parents, target.parent.resolve(), *target.resolve().parents}
    places = {_identity(place) for place in (target, *folders)} - {None}
    for group in inputs:
        for source in group:
            if _identity(source) in places:
                relation = "is in" if os.path.isdir(expand(source)) else "is"
                raise DataError(
                    f"{target}: this output {relation} the input {source}, and writing would "
                    "destroy it; choose another name"
                )


def _identity(path: PathLike) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(os.path.expanduser(path))
        if status.st_ino:  # some of Windows' drives number no file
            return status.st_dev, status.st_ino
    return None
