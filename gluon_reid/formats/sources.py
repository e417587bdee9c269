"""Finds the files that a dataset reads, so that no output replaces one."""

from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

from gluon_reid.core.files import PathLike
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.formats.recordio.reader import Records
from gluon_reid.formats.shards.images import ShardImages
from gluon_reid.images import ImageFiles
from gluon_reid.images.video import VideoFrames

_MOST_PARTS = 1000  # a longer list holds samples, not datasets


def source_files(*datasets: Any) -> Iterator[PathLike]:
    """The images and mapped files under `datasets`, through views, joins and users' wrappers."""
    yield from mapped_files(*datasets)
    for part in _parts(datasets):
        if isinstance(part, ImageFiles):
            yield from part.paths
        elif isinstance(part, VideoFrames):
            yield from part.source_files()


def mapped_files(*datasets: Any) -> list[Path]:
    """The packs, `.rec` files, databases and shards under `datasets`."""
    parts = list(_parts(datasets))
    shards = [file.path for part in parts if isinstance(part, ShardImages) for file in part.files]
    return [part.path for part in parts if isinstance(part, MappedFile)] + shards


def _parts(datasets: Iterable[Any]) -> Iterator[Any]:
    pending, seen = list(datasets), set()
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        if isinstance(part, list | tuple):
            pending += part if len(part) <= _MOST_PARTS else ()
        elif isinstance(part, Sized | Records):  # a dataset, or a store of images
            pending += getattr(part, "__dict__", {}).values()
