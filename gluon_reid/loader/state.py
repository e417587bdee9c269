"""The saved position of a loader, and the checks that it still fits the data."""

import numbers
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from gluon_reid.core.columns import Ragged, Strings
from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import KeyArray, SampleKey
from gluon_reid.loader.fetching import Keys
from gluon_reid.loader.torch_parts import is_torchs

VERSION = 1
_ITEMS_PROBED = 64
_ARRAY_DATASET = "mxnet.gluon.data.dataset.ArrayDataset"
# Entries that not every state of this version has.
_OPTIONAL = {"parts", "shuffling"}
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Struct = TypeVar("_Struct", bound=msgspec.Struct)


class Position(msgspec.Struct):
    """How far the caller has got. Prefetched batches do not count."""

    epoch: _Count
    batches: _Count = 0
    # Of the consumed keys, for a sampler that is not ours: it must give them again on resuming.
    checksum: _Count = 0
    rolled_over: list[tuple[int, int | None]] = []


class State(Position, kw_only=True):
    """What `DataLoader.state_dict` holds."""

    version: int
    dataset: dict[str, Any]
    sampler: dict[str, Any]


def write_state(state: msgspec.Struct) -> dict[str, Any]:
    """`state` as plain JSON values."""
    return msgspec.json.decode(msgspec.json.encode(state))


def read_state(saved: Any, kind: type[_Struct], version_key: str, latest: int) -> _Struct:
    version = saved.get(version_key) if isinstance(saved, Mapping) else None
    if isinstance(version, int) and version > latest:
        raise DataError(
            f"the loader's state has version {version}, but this gluon_reid reads up to "
            f"{latest}; upgrade gluon_reid"
        )
    try:
        return msgspec.convert(saved, kind)
    except msgspec.ValidationError as error:
        raise DataError(f"this is not what DataLoader.state_dict() returns: {error}") from None


def require_unchanged(what: str, saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    changes = [
        f"{name} was {saved.get(name)} and is {now.get(name)}"
        for name in {**saved, **now}
        if saved.get(name) != now.get(name) and (name in saved or name not in _OPTIONAL)
    ]
    if changes:
        raise DataError(
            f"cannot resume, as the {what} has changed: {'; '.join(changes)}. Restore it, or "
            "start an epoch afresh with set_epoch() in place of load_state_dict()"
        )


def save_keys(keys: Keys) -> list[tuple[int, int | None]]:
    return [(int(key), getattr(key, "seed", None)) for key in keys]


def restore_keys(saved: list[tuple[int, int | None]]) -> list[Any]:
    return [index if seed is None else SampleKey(index, seed) for index, seed in saved]


def extend_checksum(checksum: int, keys: Keys) -> int:
    listed = keys.indices.tolist() if isinstance(keys, KeyArray) else keys
    return zlib.crc32(repr(listed).encode(), checksum)


def fingerprint(dataset: Any) -> dict[str, Any]:
    """What tells this dataset from another, without loading a sample. Moving it changes nothing."""
    marks: dict[str, Any] = {"length": len(dataset)} if hasattr(dataset, "__len__") else {}
    names = getattr(dataset, "columns", None)
    if isinstance(names, tuple) and names:
        return marks | {name: f"crc32:{_of_column(getattr(dataset, name)):08x}" for name in names}
    if parts := _torch_parts(dataset):
        marks["parts"] = f"crc32:{zlib.crc32(repr(parts).encode()):08x}"
    return marks | {"type": type(dataset).__name__, "items": f"crc32:{_of_items(dataset):08x}"}


def _torch_parts(dataset: Any) -> list[Any]:
    """Checksums of what PyTorch's wrappers hold. An unseeded `random_split` differs in each run."""
    if is_torchs(dataset, "Subset"):
        return [_of_column(np.asarray(dataset.indices, np.int64)), fingerprint(dataset.dataset)]
    if is_torchs(dataset, "ConcatDataset"):
        return [fingerprint(part) for part in dataset.datasets]
    return []


def _of_column(column: Any) -> int:
    if isinstance(column, Strings):
        return _of_column(column.encoded)  # without the prefix, which is the folder
    if isinstance(column, Ragged):
        return zlib.crc32(column.offsets.tobytes(), _of_column(column.values))
    if isinstance(column, np.ndarray) and column.dtype != object:
        return zlib.crc32(column.tobytes())
    return _of_items(column)


def _of_items(held: Any, depth: int = 4) -> int:
    """A checksum of evenly spaced items, as far as they are plain data held in memory."""
    if isinstance(held, str | bytes | numbers.Number):
        return zlib.crc32(repr(held).encode(errors="replace"))
    if hasattr(held, "asnumpy") and held.ndim <= 1:
        held = held.asnumpy()
    if isinstance(held, np.ndarray) and held.ndim <= 1 and held.dtype != object:
        return zlib.crc32(held.tobytes())
    if isinstance(held, list | tuple | range | np.ndarray) or hasattr(held, "asnumpy"):
        if not depth:
            return 0
        probes = min(len(held), _ITEMS_PROBED if depth > 2 else 2)
        spots = np.linspace(0, len(held) - 1, probes).astype(int).tolist()
        return zlib.crc32(repr([_of_items(held[spot], depth - 1) for spot in spots]).encode())
    # Gluon's own datasets keep their items here.
    if _is_gluons(held):
        return _of_items(getattr(held, "_data", None), depth)
    return 0


def _is_gluons(dataset: Any) -> bool:
    paths = [f"{kind.__module__}.{kind.__name__}" for kind in type(dataset).__mro__]
    return paths[0].startswith("mxnet.gluon.data") or _ARRAY_DATASET in paths
