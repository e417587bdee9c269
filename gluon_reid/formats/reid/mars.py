"""MARS (Zheng et al., 2016): by the files in its `info` folder, or by its frames' names alone."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gluon_reid.core.errors import DataError, raise_if_exhausted
from gluon_reid.core.files import read_bytes
from gluon_reid.core.text import read_text
from gluon_reid.formats.common.splits import folders_named, split_folders
from gluon_reid.formats.reid.patterns import numbered_identity, paths_match, read_patterns
from gluon_reid.formats.reid.records import Layout, Record, Request

MAX_INFO_BYTES = 16 << 20  # the real files have under 50 kB

# The identity, the camera, the tracklet and the frame. Junk is "00-1".
_NAME = re.compile(r"(0*-0*1|\d{1,18})C(\d{1,9})T(\d{1,9})F(\d{1,9})", re.ASCII | re.IGNORECASE)
_PATTERN = "**/{identity:d}C{camera:d}T{tracklet:d}F{:d}*"
_PARTS = {"bbox_train": "train", "bbox_test": "test"}
_RESTORE = "restore the folder `info` and the images, or move `info` away to go by the names alone"


def _info_file(root: Path, part: str) -> Path:
    return root / "info" / f"tracks_{part}_info.mat"


def _folders(root: Path) -> dict[Path, str]:
    """Each folder of frames, with its split."""
    own = {folder: _PARTS[name] for name, folder in folders_named(root, _PARTS).items()}
    return own or split_folders(root) or {root: ""}


def _has_info(root: Path) -> bool:
    return any(_info_file(root, part).is_file() for part in _PARTS.values())


def _matches(root: Path) -> bool:
    names = rf"([\d-]+/)?{_NAME.pattern}"
    return _has_info(root) or any(paths_match(folder, names) for folder in _folders(root))


def _parse(root: Path, request: Request) -> Iterator[Record]:
    folders = _folders(root)
    is_published = _has_info(root) or set(folders.values()) <= set(_PARTS.values())
    if not is_published:
        for folder, split in folders.items():
            yield from read_patterns(folder, {split: _PATTERN}, request)
        return
    for name, part in _PARTS.items():
        if part not in {"train" if split == "train" else "test" for split in request.splits}:
            continue
        folder = next((each for each in folders if folders[each] == part), root / name)
        if _info_file(root, part).is_file():
            records = _by_info(root, folder, part, request)
        else:
            records = read_patterns(folder, {part: _PATTERN}, request) if folder.is_dir() else []
        yield from _with_queries(records, root, request) if records and part == "test" else records


def _by_info(root: Path, folder: Path, split: str, request: Request) -> list[Record]:
    """A row of the table is a tracklet: its first and last frame from 1, identity and camera."""
    file = _info_file(root, split)
    table = _read_numbers(file)
    if table.shape[1] != 4:
        raise DataError(f"{file}: expected 4 columns, found {table.shape[1]}; {_RESTORE}")
    source, names = _frame_names(root / "info" / f"{split}_name.txt", folder, request)
    if len(names) != (last := table[:, 1].max()):
        raise DataError(
            f"{source}: expected the {last:,} frames that {file.name} counts, found "
            f"{len(names):,}; {_RESTORE}"
        )
    records = []
    for row, (first, last, pid, camera) in enumerate(table.tolist(), 1):
        frames = tuple(names[first - 1 : last]) if first > 0 else ()
        identity, match = numbered_identity(str(pid)), _NAME.match("".join(frames[:1]))
        fits = match and (numbered_identity(match[1]), int(match[2])) == (identity, camera)
        start = frames[0][: match.end(2) + 1] if match and fits else "/"
        stray = next((name for name in frames if not name.startswith(start)), "")
        if stray or not match:
            raise DataError(
                f"{file}, row {row}: expected frames {first} to {last} of {source} to show "
                f"identity {pid} from camera {camera}, found {stray!r}; {_RESTORE}"
            )
        records.append(Record(f"{folder}/{match[1]}/{frames[0]}", identity, camera, split, frames))
    return records


def _frame_names(listing: Path, folder: Path, request: Request) -> tuple[Path, list[str]]:
    """The names, and where they are from. The authors' lists are their folders in sorted order."""
    if listing.is_file():
        text = read_text(listing, encoding=request.options.encoding).replace("\\", "/")
        return listing, [name.rpartition("/")[2] for name in text.replace('"', "").split()]
    tracklets = read_patterns(folder, {"": _PATTERN}, request)
    return folder, [name for record in tracklets for name in record.frames]


def _with_queries(tested: list[Record], root: Path, request: Request) -> list[Record]:
    """The gallery is the whole test set, as in the authors' code: other queries count too."""
    file = root / "info" / "query_IDX.mat"
    if not file.is_file():
        kind = "MARS's queries drawn at random (scores are comparable only with its `info` folder)"
        request.report.repaired(kind, file)
        return tested
    rows = _read_numbers(file).reshape(-1)
    if len(wrong := rows[(rows < 1) | (rows > len(tested))]):
        raise DataError(
            f"{file}: expected tracklets from 1 to {len(tested):,}, found {wrong[0]}; {_RESTORE}"
        )
    queries = [tested[row - 1]._replace(split="query") for row in rows.tolist()]
    return [*queries, *(record._replace(split="gallery") for record in tested)]


def _read_numbers(file: Path) -> np.ndarray:
    """The one matrix in a MATLAB file."""
    from scipy.io import loadmat

    data = read_bytes(file, MAX_INFO_BYTES)
    try:
        (values,) = (v for k, v in loadmat(io.BytesIO(data)).items() if not k.startswith("__"))
        numbers = values.astype(np.int64)
        if numbers.ndim != 2 or not numbers.size or (numbers != values).any():
            raise ValueError(f"found {values.dtype} of shape {values.shape}")
    except Exception as error:  # SciPy has no one class for a damaged file
        raise_if_exhausted(error)
        raise DataError(
            f"{file}: expected a MATLAB file with one matrix of whole numbers ({error}); {_RESTORE}"
        ) from error
    return numbers


MARS = Layout("MARS", _matches, _parse)
