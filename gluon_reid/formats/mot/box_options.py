"""The options of sets that have boxes in frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict, TypeVar

import numpy as np

from gluon_reid.core.errors import DataError, require_int, suggestion

UNKNOWN = -1  # a track, class or visibility that a row does not state

_Options = TypeVar("_Options", bound="BoxOptions")


@dataclass(frozen=True, kw_only=True)
class BoxOptions:
    """How frames are read, and which of their boxes count.

    Attributes:
        frame_step: Keep the first frame, and then one in so many.
        min_visibility: The least share of an object that shows, where the rows state it.
        min_height: The least height in pixels, inside the frame.
        min_width: The least width.
        track_classes: The names of the classes that count, in place of the format's own choice.
        first_frame: The rows' number for the first image file. The others follow by name.
        skip_unmatched: Leave out, and count, files and rows that have no partner or do not fit.
        encoding: That of the text files, if they are not Unicode.
    """

    frame_step: int = 1
    min_visibility: float = 0.0
    min_height: int = 0
    min_width: int = 0
    track_classes: Sequence[str] = ()
    first_frame: int | None = None
    skip_unmatched: bool = False
    encoding: str | None = None

    def __post_init__(self) -> None:
        require_int("frame_step", self.frame_step)
        require_int("min_height", self.min_height, minimum=0)
        require_int("min_width", self.min_width, minimum=0)
        if self.first_frame is not None:
            require_int("first_frame", self.first_frame, minimum=0)
        if not isinstance(self.min_visibility, int | float) or not 0 <= self.min_visibility <= 1:
            raise DataError(f"min_visibility must be from 0 to 1, not {self.min_visibility!r}")
        names = [self.track_classes] if isinstance(self.track_classes, str) else self.track_classes
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise DataError(f"track_classes must be a list of names such as 'car', not {names!r}")
        object.__setattr__(self, "track_classes", tuple(names))

    @classmethod
    def from_keywords(cls: type[_Options], keywords: Mapping[str, Any]) -> _Options:
        """The options that a user gave, with a hint for a mistyped one."""
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - set(known):
            raise TypeError(f"there is no option {name!r}; {suggestion(name, known)}")
        return cls(**keywords)

    def below_minimums(
        self, corners: np.ndarray, visibility: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """The name of each `min_` option, with a mask of the boxes that are below it."""
        yield "min_visibility", (visibility != UNKNOWN) & (visibility.clip(0) < self.min_visibility)
        yield "min_height", corners[:, 3] - corners[:, 1] < self.min_height
        yield "min_width", corners[:, 2] - corners[:, 0] < self.min_width


class BoxKeywords(TypedDict, total=False):
    """The fields of `BoxOptions` as keywords, for type checkers."""

    frame_step: int
    min_visibility: float
    min_height: int
    min_width: int
    track_classes: Sequence[str]
    first_frame: int | None
    skip_unmatched: bool
    encoding: str | None
