"""What every parser of a re-ID layout is given, and what it returns."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gluon_reid.core.errors import DataError, Report, require_int
from gluon_reid.formats.mot.box_options import BoxOptions

JUNK = "-1"
DISTRACTOR = "0000"

SPLITS = ("train", "query", "gallery")


class Record(NamedTuple):
    """One image: its absolute path, its identity as typed, and its split ("" if not given).

    A tracklet is one photo too, so that no split divides it: `path` is its first frame, and
    `frames` names all of them in that file's folder, in order of time.
    """

    path: str
    identity: str
    camera: int
    split: str
    frames: tuple[str, ...] = ()

    @property
    def length(self) -> int:
        """How many images it stands for."""
        return len(self.frames) or 1

    def paths(self) -> list[str]:
        folder = self.path.removesuffix(self.frames[0]) if self.frames else ""
        return [folder + name for name in self.frames] or [self.path]


@dataclass(frozen=True)
class ReidOptions(BoxOptions):
    """How to read a re-ID set. `open_reid` and `Market1501` take these as keywords.

    Those of `BoxOptions` are for sets of boxes in frames.

    Attributes:
        skip_unmatched: Leave out, and count, images whose name or place does not fit the layout.
        ignore_cameras: Treat the set as one without cameras.
        test_fraction: The share of identities held out of a set that has no splits.
        split_seed: Chooses those identities, and the queries.
        include_val: Add the `val` split, where there is one beside the test split, to `train`.
        encoding: That of a manifest or list, if it is not Unicode.
        query_gap: The least number of frames from a query to the boxes of its track that count.
    """

    skip_unmatched: bool = False
    ignore_cameras: bool = False
    test_fraction: float = 0.25
    split_seed: int = 0
    include_val: bool = False
    encoding: str | None = None
    query_gap: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("query_gap", self.query_gap, minimum=2)
        require_int("split_seed", self.split_seed, minimum=0)
        if not isinstance(self.test_fraction, int | float) or not 0 <= self.test_fraction <= 1:
            raise DataError(f"test_fraction must be from 0 to 1, not {self.test_fraction!r}")


@dataclass(frozen=True)
class Request:
    """The splits that are wanted. A parser may return photos of others too."""

    splits: Collection[str]
    options: ReidOptions
    report: Report

    def unmatched(self, where: object, expected: str) -> None:
        """Refuse an image that does not fit the layout, or count it if those are to be skipped."""
        if self.options.skip_unmatched:
            self.report.repaired("images skipped because they do not fit the layout", where)
        else:
            self.report.error(
                where,
                f"expected {expected}; rename or move the file, or pass skip_unmatched=True to "
                "skip such files",
            )


class Layout(NamedTuple):
    """A way to store a re-ID set: a test of whether a path holds it, and its parser.

    The parser gives `Record`s. That of MOTChallenge gives each split's name and columns instead.
    """

    name: str
    matches: Callable[[Path], bool]
    parse: Callable[[Path, Request], Iterable[Any]]
