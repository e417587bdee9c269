"""What a format gives the table in `opening/`: how it is recognised, opened and written.

A format's `format.py` imports its readers inside its functions, so that `--help` stays quick.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from gluon_reid.core.files import list_files

Splits = dict[str, Any]  # datasets, by the name of their split

EVERYTHING = "all"  # the name of the one split of a set that has none


class Evidence(Enum):
    """How well a path fits a format."""

    NONE = 0
    FITS = 1  # it can be read so, but nothing in it says that it should be
    MARKED = 2  # it has the format's own marks: its files, folder names or headings
    POSSIBLE = 3  # it may be this or bare images, so it is offered and never chosen


@dataclass(frozen=True)
class Source:
    """A file or folder to recognise. All formats share one listing of it.

    Args:
        path: The file or folder.
        encoding: That of its text files, if the user named one.
        options: The user's other keywords. One such as `pattern` can be a format's mark.
    """

    path: Path
    encoding: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        """Every file below the folder, relative to it and with forward slashes."""
        return list_files(self.path, ("",), True, every_name=True) if self.path.is_dir() else []

    def files(self, *suffixes: str) -> list[Path]:
        """The files below the folder that have one of these suffixes, in any case."""
        return [self.path / name for name in self.names if name.lower().endswith(suffixes)]


@dataclass(frozen=True)
class Option:
    """A keyword of `open_any`, and the flag of the same name. Formats may share one.

    Args:
        name: The keyword, such as `test_fraction` for `--test-fraction`.
        help: What `--help` says of it.
        parse: Turns the flag's text into the keyword's value. `bool` makes it a switch.
        metavar: What `--help` calls the value.
        default: What `--help` gives as the default, if the files do not decide it.
    """

    name: str
    help: str
    parse: Callable[[str], Any] = str
    metavar: str | None = None
    default: object = None


ENCODING = Option("encoding", "the text files' encoding, such as cp1252", str, "NAME", "Unicode")


@dataclass(frozen=True)
class Format:
    """One kind of dataset.

    Args:
        name: Its value of `kind=` and `--kind`.
        recognise: Looks at a path. Damaged files are no error here: `open` says what is wrong.
        open: Takes the path, a `Report` and the options, and gives every split.
        options: The keywords that `open` takes.
        write: Writes a detection set for `convert`.
        stores_images: Whether the images lie inside its files, as in a database.
    """

    name: str
    recognise: Callable[[Source], Evidence]
    open: Callable[..., Splits]
    options: tuple[Option, ...] = ()
    write: Callable[..., Any] | None = None
    stores_images: bool = False
