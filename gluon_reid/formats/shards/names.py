"""Finds the Parquet files or tar shards that a path names, and sorts them into splits."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand, list_files
from gluon_reid.formats.common.splits import SPLIT_WORD
from gluon_reid.formats.format import EVERYTHING

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
SHARD_SUFFIXES = (*PARQUET_SUFFIXES, *TAR_SUFFIXES)
MAX_SHARDS = 1_000_000

_LONG_RANGE = re.compile(r"\{-?0*[1-9]\d{6,}\.\.|\.\.-?0*[1-9]\d{6}")  # braceexpand lists a range
_COUNTED = re.compile(r"(.*?(?:^|[_-]))(\d{2,6})(\.\D+)")  # WebDataset's numbering
_ONE_OF = re.compile(r"(.+?)-(\d{5})-of-(\d{5})", re.ASCII)  # Hugging Face's numbering
_NUMBER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")


def is_parquet(path: Path) -> bool:
    """Whether the path has the suffix of a Parquet file."""
    return path.name.lower().endswith(PARQUET_SUFFIXES)


def shard_paths(source: PathLike | Sequence[PathLike], report: Report) -> list[Path]:
    """The shards of a folder, a pattern with `*`, `{0..9}` or `{a,b}`, or a list of such."""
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
    try:
        too_many = _LONG_RANGE.search(pattern)
        names = [] if too_many else list(islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
    except ValueError as error:
        raise DataError(f"{pattern}: is no file, and no pattern ({error}); correct it") from None
    if too_many or len(names) > MAX_SHARDS:
        raise DataError(f"{pattern}: names over {MAX_SHARDS:,} shards; correct the range")
    found = []
    for name in names:
        if "*" in name or len(names) == 1:
            found += sorted(glob.glob(glob.escape(name).replace("[*]", "*")))
        else:
            found.append(name)  # One that is missing must not go unnoticed.
    return list(map(Path, found))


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
    unnamed = "other" if len(splits) > 1 else EVERYTHING
    order = sorted(splits, key=lambda split: (not split.startswith("train"), split))
    return {split or unnamed: splits[split] for split in order}


def _set_and_split(path: Path) -> tuple[str, str]:
    """`data/mnist-train-007.tar` is the split `train` of the set `data/mnist-`."""
    numbered = _ONE_OF.match(path.name)
    for depth, part in reversed(list(enumerate(path.parts))):
        if words := list(SPLIT_WORD.finditer(part)):
            is_custom = numbered and part == path.name  # such as test_hard-00000-of-00001
            word = words[0 if is_custom else -1]
            split = numbered[1][word.start() :] if numbered and is_custom else word[0].lower()
            return "/".join([*path.parts[:depth], _NUMBER.sub("", part[: word.start()])]), split
    return (str(path.parent), numbered[1]) if numbered else ("", "")


def missing_shards(paths: Iterable[Path]) -> list[str]:
    """The shards that a series such as `train-00003-of-00008` or `train-003.tar` lacks."""
    series: dict[tuple[Path, str], list[tuple[str, str]]] = defaultdict(list)
    for path in paths:
        if match := _ONE_OF.match(path.name):
            series[path.parent, f"{match[1]}-"].append((match[2], f"-of-{match[3]}"))
        elif match := _COUNTED.fullmatch(path.name):
            series[path.parent, match[1]].append((match[2], match[3]))
    missing = []
    for (folder, start), members in series.items():
        digits, end = min(members)
        numbers = {int(number) for number, _ in members}
        if end.startswith("-of-"):
            if len(numbers) < len(members) or any(other != end for _, other in members):
                raise DataError(
                    f"{folder / start}*: expected each shard once, found those of two versions of "
                    "the set; remove the older files"
                )
            total = int(end.removeprefix("-of-"))
            expected = range(total if len(numbers) < total else 0)
        else:  # Numbers without leading zeros may be years.
            expected = range(min(numbers), max(numbers) if digits.startswith("0") else 0)
        lacking = (number for number in expected if number not in numbers)
        missing += [f"{folder / f'{start}{number:0{len(digits)}d}'}{end}" for number in lacking]
    return missing
