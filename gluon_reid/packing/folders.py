"""Recognising packs, and folders that hold one for each split."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand, is_litter
from gluon_reid.core.public import public
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.packing.dataset import PackedDataset
from gluon_reid.packing.header import HEADER_KEY, MAGIC
from gluon_reid.packing.splittings import require_one_splitting

SUFFIX = ".arrow"


@public("gluon_reid.packing")
def is_pack(path: PathLike) -> bool:
    """Whether `path` is meant as a pack, by its suffix or its first bytes. It may be damaged.

    >>> gr.packing.is_pack(gr.pack(gr.Market1501("market"), "train.arrow"))
    True
    """
    file = expand(path)
    with suppress(OSError):
        if file.is_file():
            with open(file, "rb") as stream:
                return file.suffix == SUFFIX or stream.read(len(MAGIC)) == MAGIC
    return False


def has_pack_header(file: Path) -> bool:
    """Whether a file starts as a pack does, unlike other tools' Arrow files. It may be cut off."""
    with suppress(OSError, pa.ArrowException, DataError, UnicodeError):
        data = MappedFile(file).data
        if data[: len(MAGIC)].tobytes() == MAGIC:
            return HEADER_KEY in (pa.ipc.read_schema(pa.py_buffer(data[8:])).metadata or {})
    return False


@public("gluon_reid.packing")
def pack_splits(path: PathLike) -> dict[str, Path]:
    """The packs in a folder, or the one at `path`, by the names of their splits.

    Example::

        train = PackedDataset(pack_splits("packs")["train"])
    """
    root = expand(path)
    with suppress(OSError):
        files = [root] if is_pack(root) else sorted(root.glob(f"*{SUFFIX}"))
        return {file.stem: file for file in files if not is_litter(file.name) and file.is_file()}
    return {}


@public("gluon_reid.packing")
def open_packed_reid(
    root: PathLike,
    split: str = "train",
    transform: Callable[..., Any] | None = None,
    ignore_cameras: bool = False,
) -> PackedDataset:
    """One split of the re-ID packs in the folder `root`.

    Args:
        root: The folder that `gluon-reid pack` wrote.
        split: "train", "query" or "gallery". "test" means "gallery".
        transform: Applied to each sample as it is read.
        ignore_cameras: Read the set as one without cameras.

    Example::

        query = open_packed_reid("packs", "query", transforms.reid_test())
    """
    split = "gallery" if split == "test" else split
    packs = pack_splits(root)
    if split not in packs:
        raise DataError(
            f"{expand(root)}: expected {split}{SUFFIX}, found only "
            f"{[file.name for file in packs.values()]}; give the folder that "
            "`gluon-reid pack SOURCE FOLDER` wrote, with one pack for each split"
        )
    dataset = PackedDataset(packs[split], transform, ignore_cameras=ignore_cameras)
    if dataset.kind != "reid":
        raise DataError(
            f"{dataset.path}: expected a re-ID pack, found a {dataset.kind} one; "
            "pack a re-ID dataset that has no transform"
        )
    if (dataset.split == "train") != (split == "train"):  # their labels mean different things
        raise DataError(
            f"{dataset.path}: expected the {split} split, found that it was packed from "
            f"{dataset.split!r}; rename the file, or pack the right split"
        )
    require_one_splitting(packs)
    return dataset
