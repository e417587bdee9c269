"""Safetensors files, which hold arrays and text but no code, and the header that ours carry.

The header is JSON under one metadata key. It has a `version` and, from version 2, a `checksum`:
the CRC-32 of the rest of the header and of every array's name, type, shape and bytes.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar

import msgspec
import numpy as np
from deflate import crc32  # zlib's checksum, several times as fast
from safetensors import SafetensorError, safe_open

from gluon_reid.core.errors import DataError, raise_if_exhausted
from gluon_reid.core.files import PathLike, atomic_write
from gluon_reid.core.overwriting import refuse_other_kind
from gluon_reid.models.config import Levels

CHECKPOINT = "checkpoint.safetensors"  # its name in a run's folder
# The array, or ONNX's metadata key, with the digests of the images that a model was trained on.
TRAINED_ON = "trained_on"

_Header = TypeVar("_Header")
# NumPy's types, by their names in a safetensors file.
_DTYPES = {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
} | {"BOOL": np.dtype(bool)}


class FileFormat(NamedTuple):
    """One kind of file: its metadata key, newest version, name, and what to do about damage."""

    key: str
    version: int
    name: str
    remedy: str


_ANOTHER_COPY = "the file is damaged, so use another copy"
CHECKPOINT_FORMAT = FileFormat("gluon_reid", 3, "a checkpoint", _ANOTHER_COPY)
EMBEDDINGS_FORMAT = FileFormat(
    "embeddings", 3, "an embeddings file", "write it again with `gluon-reid embed`"
)
BLOCK_FORMAT = FileFormat("block", 2, "a saved block", _ANOTHER_COPY)


class HeldOut(TypedDict, total=False):
    """What chose the identities that a run left out. A copy of its model is tested on those."""

    test_fraction: float
    split_seed: int


@dataclass(frozen=True)
class BlockHeader:
    """What the file of `Model.save` holds besides its arrays."""

    graph: str
    height: int
    width: int
    mean: Levels
    std: Levels
    identity: str
    held_out: HeldOut


def digests_to_text(digests: np.ndarray) -> str:
    """Image digests as base64, for a file that has no place for an array."""
    return base64.b64encode(np.asarray(digests, "<i8").tobytes()).decode()


def digests_from_text(text: str, where: object) -> np.ndarray:
    """The inverse of `digests_to_text`."""
    try:
        return np.frombuffer(base64.b64decode(text, validate=True), "<i8")
    except ValueError:
        raise DataError(f"{where}: cannot read its '{TRAINED_ON}'; export it again") from None


def refuse_other_format(path: PathLike, kind: FileFormat) -> None:
    """Refuse an output that exists and is not a file of this kind."""

    def is_own(target: Path) -> bool:
        # By its start alone, so that a file that was cut short can be written again.
        with target.open("rb") as file:
            return file.read(64)[8:].startswith(f'{{"__metadata__":{{"{kind.key}":'.encode())

    refuse_other_kind(path, kind.name, is_own)


def write_tensors(
    path: PathLike, kind: FileFormat, arrays: Mapping[str, np.ndarray], header: object
) -> None:
    """Replace `path` in one move by `arrays` and the dataclass `header`, in the newest version."""
    refuse_other_format(path, kind)
    arrays = {name: np.require(array, requirements="C") for name, array in sorted(arrays.items())}
    values = msgspec.to_builtins(header, str_keys=True) | {"version": kind.version}
    values["checksum"] = _checksum(values, arrays.items())
    # Unlike msgspec's, the standard JSON keeps a folder's name that is not UTF-8.
    index: dict[str, object] = {"__metadata__": {kind.key: json.dumps(values)}}
    names, end = {dtype: name for name, dtype in _DTYPES.items()}, 0
    widest_first = sorted(arrays.items(), key=lambda item: -item[1].itemsize)  # so all are aligned
    for name, array in widest_first:
        span = [end, end := end + array.nbytes]
        index[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": span}
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with atomic_write(path) as file:  # The library's writer would hold two more copies.
        file.write(len(text).to_bytes(8, "little") + text)
        for _, array in widest_first:
            file.write(array.reshape(-1).view(np.uint8).data)


def _checksum(header: dict[str, Any], sorted_arrays: Iterable[tuple[str, np.ndarray]]) -> int:
    checksum = crc32(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted_arrays:
        checksum = crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), checksum)
        checksum = crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum


class TensorFile:
    """An open safetensors file. Arrays are read one at a time, and each is checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise DataError(f"{path}: no such file; check the path")
        try:
            with safe_open(path, framework="numpy"):  # which checks the index against the file
                pass
        except (SafetensorError, OSError) as error:
            raise_if_exhausted(error)
            raise DataError(
                f"{path}: expected a whole safetensors file, but it is cut short or of another "
                f"kind ({error}); copy it again. Pickled weights (.pth, .bin) are never loaded"
            ) from error
        self._file = path.open("rb")
        self._index = json.loads(self._file.read(int.from_bytes(self._file.read(8), "little")))
        self._start = self._file.tell()
        self.metadata: dict[str, str] = self._index.pop("__metadata__", None) or {}
        self.names = frozenset(self._index)
        self._checked: dict[str, np.ndarray] = {}  # read for the checksum, and not yet asked for

    def __enter__(self) -> "TensorFile":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def header(self, kind: FileFormat, fields: type[_Header]) -> _Header:
        """The header of a file that has `kind.key`, once its version and checksum are checked."""
        try:
            values = msgspec.convert(json.loads(self.metadata[kind.key]), dict[str, Any])
            version = msgspec.convert(values.get("version"), int)
            header = msgspec.convert(values, fields) if version <= kind.version else None
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise DataError(
                f"{self.path}: cannot read its settings ({error}); {kind.remedy}"
            ) from None
        if header is None:
            raise DataError(
                f"{self.path}: the file is of version {version}, and up to {kind.version} can be "
                "read; upgrade gluon_reid"
            )
        if version != 1 or "checksum" in values:
            stored = values.pop("checksum", None)
            self._checked = {name: self.stored(name, kind.remedy) for name in sorted(self.names)}
            if stored != _checksum(values, self._checked.items()):
                raise DataError(
                    f"{self.path}: its checksum shows that it changed after it was written; "
                    f"{kind.remedy}"
                )
        return header

    def layout(self, name: str, remedy: str) -> tuple[str, tuple[int, ...]]:
        """The type of the array `name`, as safetensors calls it, and its shape."""
        if name not in self.names:
            raise DataError(f"{self.path}: has no array '{name}'; {remedy}")
        return self._index[name]["dtype"], tuple(self._index[name]["shape"])

    def stored(self, name: str, remedy: str) -> np.ndarray:
        """The array `name` as it is."""
        if name in self._checked:
            return self._checked.pop(name)
        dtype, shape = self.layout(name, remedy)
        if dtype not in _DTYPES:
            raise DataError(f"{self.path}: '{name}' is of type {dtype}; {remedy}")
        # The library copies from a memory map, which doubles the peak.
        array = np.empty(shape, _DTYPES[dtype])
        self._file.seek(self._start + self._index[name]["data_offsets"][0])
        if self._file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise DataError(f"{self.path}: was cut short while it was read; {remedy}")
        return array

    def trained_on(self) -> np.ndarray:
        """The digests of the model's training images. Older files have none."""
        if TRAINED_ON not in self.names:
            return np.empty(0, np.int64)
        return self.stored(TRAINED_ON, _ANOTHER_COPY).astype(np.int64).reshape(-1)

    def read(self, name: str, shape: tuple[int, ...] | None, remedy: str) -> np.ndarray:
        """The finite float32 array `name`, which must have `shape` unless that is None."""
        dtype, found = self.layout(name, remedy)
        if shape not in (None, found):
            raise DataError(f"{self.path}: '{name}' has shape {found}, expected {shape}; {remedy}")
        if dtype not in ("F16", "F32", "F64"):
            raise DataError(f"{self.path}: '{name}' is of type {dtype}; save it as float32")
        array = self.stored(name, remedy).astype(np.float32, copy=False)
        if not np.isfinite(array).all():
            raise DataError(f"{self.path}: '{name}' holds NaN or infinity; use an undamaged copy")
        return array
