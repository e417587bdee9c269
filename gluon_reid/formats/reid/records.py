"""What every parser of a re-ID layout is given, and what it returns."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report, require_int
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.options import ColumnRoles, unmatched
from gluon_reid.formats.mot.box_options import BoxKeywords, BoxOptions
from gluon_reid.formats.mot.frames import natural_key
from gluon_reid.images import ImageStore

JUNK = "-1"
DISTRACTOR = "0000"

SPLITS = ("train", "query", "gallery")


def split_named(split: str) -> str:
    """The one of `SPLITS` that the argument `split` means."""
    if split not in (*SPLITS, "test"):
        raise DataError(f"split must be 'train', 'query', 'gallery' or 'test', not {split!r}")
    return "gallery" if split == "test" else split


class Record(NamedTuple):
    """One image: its absolute path, its identity as typed, and its split ("" if not given).

    A tracklet is one record too, so that no split divides it: `path` is its first frame, and
    `frames` names all of them in that file's folder, in order of time.
    """

    path: str
    identity: str
    camera: int
    split: str
    frames: tuple[str, ...] = ()
    is_drawn: bool = False  # whether `test_fraction` chose its split

    @property
    def length(self) -> int:
        """How many images it stands for."""
        return len(self.frames) or 1

    def paths(self) -> list[str]:
        """Those of all its images."""
        folder = self.path.removesuffix(self.frames[0]) if self.frames else ""
        return [folder + name for name in self.frames] or [self.path]


def tracklet_of(record: Record, paths: list[str]) -> Record:
    """`record` as the tracklet of these frames, which lie in one folder."""
    frames = tuple(sorted((path.rpartition("/")[2] for path in paths), key=natural_key))
    return record._replace(path=f"{paths[0].rpartition('/')[0]}/{frames[0]}", frames=frames)


@dataclass(frozen=True)
class ReidOptions(BoxOptions):
    """How to read a re-ID set. `open_reid` and `Market1501` take these as keywords.

    Attributes:
        pattern: A template of the images' paths below the root, such as `"{camera}/{identity}/*"`,
            or a dict of one for each split.
        columns: For a table, a dict from role to heading, or to position from 0.
        exact_names: Take identities as typed: `Ana` and `ana` are two, and `0000` is somebody.
        ignore_cameras: Treat the set as one without cameras.
        test_fraction: The share of identities held out of a set that has no splits.
        split_seed: Chooses those identities, and the queries.
        include_val: Add the `val` split, where there is one beside the test split, to `train`.
        query_gap: The least number of frames from a query to the boxes of its track that count.
    """

    pattern: str | Mapping[str, str] | None = None
    columns: ColumnRoles | None = None
    exact_names: bool = False
    ignore_cameras: bool = False
    test_fraction: float = 0.25
    split_seed: int = 0
    include_val: bool = False
    query_gap: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("query_gap", self.query_gap, minimum=2)
        require_int("split_seed", self.split_seed, minimum=0)
        if not isinstance(self.test_fraction, int | float) or not 0 <= self.test_fraction <= 1:
            raise DataError(f"test_fraction must be from 0 to 1, not {self.test_fraction!r}")


class ReidKeywords(BoxKeywords, total=False):
    """The fields of `ReidOptions` as keywords, for type checkers."""

    pattern: str | Mapping[str, str] | None
    columns: ColumnRoles | None
    exact_names: bool
    ignore_cameras: bool
    test_fraction: float
    split_seed: int
    include_val: bool
    query_gap: int


@dataclass(frozen=True)
class Request:
    """The splits that are wanted, and how. A parser may return records of others too.

    A drawn split never holds out the identities that are named in `trained`.
    """

    splits: Collection[str]
    options: ReidOptions
    report: Report
    trained: Collection[str] = ()

    def images(self, folder: Path, recursive: bool = True) -> list[str]:
        """The sorted images below `folder`. A picture that cannot be decoded is unmatched."""
        skip = self.options.skip_unmatched
        return list_photos(folder, self.report, recursive, skip_unmatched=skip)

    def unmatched(self, where: object, problem: str, kind: str, count: int = 1) -> None:
        """Refuse a file or row that has no partner, or count it as `kind` if it may be skipped."""
        unmatched(self.report, self.options.skip_unmatched, where, problem, kind, count)

    def strays(self, paths: Iterable[object], expected: str) -> None:
        """The same for images that do not fit the layout."""
        problem = f"expected {expected}; rename or move the file, describe the paths with pattern="
        for path in paths:
            self.unmatched(path, problem, "images skipped because they do not fit the layout")


class Layout(NamedTuple):
    """A way to store a re-ID set.

    Attributes:
        name: What `dataset.layout` calls it.
        matches: Whether a path holds such a set.
        parse: Gives its `Record`s. That of MOTChallenge gives a dict of each split's columns.
        shares_identities: False if its training and test people are numbered separately.
    """

    name: str
    matches: Callable[[Path], bool]
    parse: Callable[[Path, Request], Iterable[Any]]
    shares_identities: bool = True


class ReidColumns(NamedTuple):
    """One split, sorted by path.

    Attributes:
        names: Each pid's identity as it was typed.
        is_drawn: Whether `test_fraction` chose the test identities, and not the files.
        tracklets: Each frame's tracklet, from 0. Its frames stand together, in order of time.
        frame_numbers: Each box's frame within its sequence.
    """

    layout: Layout
    images: ImageStore
    pids: np.ndarray
    cameras: np.ndarray | None
    names: dict[int, str]
    is_drawn: bool
    tracklets: np.ndarray | None = None
    frame_numbers: np.ndarray | None = None
