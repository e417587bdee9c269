"""Finds the Parquet files or tar shards that a path names, and sorts them into splits."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand, list_files
from gluon_reid.formats.common.splits import SPLIT_NAMES

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
SHARD_SUFFIXES = (*PARQUET_SUFFIXES, *TAR_SUFFIXES)
MAX_SHARDS = 1_000_000
WHOLE = "all"  # the one split of a set that has none

_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}", re.ASCII)
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])", re.IGNORECASE)
_ONE_OF = re.compile(r"(.+?)-(\d{5})-of-(\d{5})", re.ASCII)  # Hugging Face's numbering
_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")


def is_parquet(path: Path) -> bool:
    return path.name.lower().endswith(PARQUET_SUFFIXES)


def is_numbered_tar(name: str) -> bool:
    """As `train-0007.tar` is, and `VOC2007.tar` is not."""
    return bool(re.search(r"(^|[/_-])0\d+\.tar$", name))


def shard_paths(source: PathLike | Sequence[PathLike], report: Report) -> list[Path]:
    """The shards of a folder, a pattern with `*` or `{000..127}`, or a list of these or files."""
    found: list[Path] = []
    for each in [source] if isinstance(source, str | os.PathLike) else source:
        path = expand(each)
        if path.is_dir():
            names = list_files(path, SHARD_SUFFIXES, True, report)
            plain = {name for name in names if name.endswith(".tar")}
            # `gunzip -k` leaves the compressed shard beside the plain one.
            own = [
                path / name for name in names if name in plain or _as_plain_tar(name) not in plain
            ]
        else:
            own = [path] if path.exists() else _matching(str(path))
        if not own:
            raise DataError(f"{path}: expected .parquet or .tar files, found none; check the path")
        found += own
    if not found:
        raise DataError("expected the paths of .parquet or .tar files, found an empty list")
    if repeats := len(found) - len(distinct := list(dict.fromkeys(found))):
        report.repaired("shards named twice, and read once", found[0].parent, repeats)
    return distinct


def _as_plain_tar(name: str) -> str:
    return re.sub(r"\.(tgz|tar\.\w+)$", ".tar", name)


def _matching(pattern: str) -> list[Path]:
    if match := _RANGE.search(pattern):
        numbers = range(int(match[1]), int(match[2]) + 1)
        if len(numbers) > MAX_SHARDS:
            raise DataError(f"{pattern}: names over {MAX_SHARDS:,} shards; correct the range")
        before, after = pattern[: match.start()], pattern[match.end() :]
        return [Path(f"{before}{number:0{len(match[1])}d}{after}") for number in numbers]
    return sorted(map(Path, glob.glob(glob.escape(pattern).replace("[*]", "*"))))


def by_split(paths: Sequence[Path], root: Path | None) -> dict[str, list[Path]]:
    """The shards of each split that their names, or their folders below `root`, tell."""
    root = root or Path(os.path.commonpath([path.parent for path in paths]))
    splits: dict[str, list[Path]] = defaultdict(list)
    sets: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        owner, split = _set_and_split(path.relative_to(root))
        splits[split].append(path)
        sets[split].setdefault(owner, path)
    for split, firsts in sets.items():
        if len(firsts) > 1:
            first, second = (path.relative_to(root) for path in list(firsts.values())[:2])
            raise DataError(
                f"{root}: holds several sets, as {first} and {second} are both {split}; give the "
                "folder of one, or its files"
            )
    unnamed = "other" if len(splits) > 1 else WHOLE
    order = sorted(splits, key=lambda split: (not split.startswith("train"), split))
    return {split or unnamed: splits[split] for split in order}


def _set_and_split(path: Path) -> tuple[str, str]:
    """`data/mnist-train-007.tar` is the split `train` of the set `data/mnist-`."""
    numbered = _ONE_OF.match(path.name)
    for depth, part in reversed(list(enumerate(path.parts))):
        if words := list(_SPLIT_WORD.finditer(part)):
            is_custom = numbered and part == path.name  # such as test_hard-00000-of-00001
            word = words[0 if is_custom else -1]
            split = numbered[1][word.start() :] if numbered and is_custom else word[0].lower()
            return "/".join([*path.parts[:depth], _NUMBER.sub("", part[: word.start()])]), split
    return (str(path.parent), numbered[1]) if numbered else ("", "")


def report_missing(paths: Iterable[Path], report: Report) -> None:
    """Names such as `train-00003-of-00008` tell of a download that stopped, or was made twice."""
    present, totals = defaultdict(list), defaultdict(set)
    for path in paths:
        if match := _ONE_OF.match(path.name):
            present[path.parent / match[1]].append(int(match[2]))
            totals[path.parent / match[1]].add(int(match[3]))
    for start, numbers in present.items():
        if len(totals[start]) > 1 or len(set(numbers)) < len(numbers):
            raise DataError(
                f"{start}-*: expected each shard once, found those of two versions of the set; "
                "remove the older files"
            )
        (total,) = totals[start]
        if len(numbers) < total:
            lacking = min(set(range(total)).difference(numbers))
            where = f"{start}-{lacking:05d}-of-{total:05d}"
            report.repaired("shards missing", where, total - len(numbers))
