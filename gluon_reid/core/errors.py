"""Complaints about data, and the tally of what a reader skipped or repaired."""

import difflib
import errno
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Literal, NamedTuple

MAX_MESSAGE = 1500
_LONG_WORD = re.compile(r"\S{300,}")
# What brings a module, where that is more than its name. setup.py has the bounds' reasons.
_REQUIREMENTS = {
    "google": "protobuf",
    "onnx": '"onnx<1.19"',
    "ray": '"ray[data]>=2.60,<2.62"',
}


def shortened(message: str) -> str:
    """`message` without the middle of what is too long: its place and remedy are at the ends."""
    if len(message) <= MAX_MESSAGE:
        return message
    message = _LONG_WORD.sub(lambda word: f"{word[0][:120]}...{word[0][-120:]}", message)
    return message if len(message) <= MAX_MESSAGE else f"{message[:600]} ... {message[-300:]}"


def printable(text: object) -> str:
    """`text` for a terminal. A file's name may hold line breaks, escapes or bytes not in UTF-8."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def complaint(severity: str, message: object) -> str:
    """The one line in which a command shows an error or a warning."""
    return f"{severity}: {printable(shortened(str(message)))}"


class DataError(ValueError):
    """Base of every complaint about data: it says where, what was found and what to do.

    Subclasses take the message as their only argument, so that they survive pickling.
    """

    __module__ = "gluon_reid"

    def __str__(self) -> str:
        return shortened(super().__str__())  # it may quote a value of any length


class DataWarning(UserWarning):
    """Something was skipped, clipped or repaired."""

    __module__ = "gluon_reid"


def warn(message: str) -> None:
    """Give a `DataWarning` that points at the user's line, however deep our own calls go."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gluon_reid."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


class Problem(NamedTuple):
    """One finding of a reader."""

    severity: Literal["error", "warning"]
    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


class Report:
    """What a reader found. The first error raises, unless `collect` asks to list them all."""

    _holds_warnings = False

    def __init__(self, collect: bool = False) -> None:
        self.collect = collect
        self.counts: Counter[str] = Counter()
        self.problems: list[Problem] = []
        self.first_noted: dict[str, str] = {}
        self._first_repairs: dict[str, str] = {}

    def error(self, where: object, message: str) -> None:
        """Raise, or when collecting return, so that the reader skips the item and goes on."""
        problem = Problem("error", str(where), message)
        if not self.collect:
            raise DataError(str(problem))
        self.problems.append(problem)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """When collecting, list a `DataError` that is raised inside, and go on after the block."""
        try:
            yield
        except DataError as error:
            if not self.collect:
                raise
            where, _, message = str(error).partition(": ")
            self.problems.append(Problem("error", where, message))

    def repaired(self, kind: str, where: object, count: int = 1) -> None:
        """Count something that was skipped, clipped or repaired, for `warn` to report."""
        self.counts[kind] += count
        self._first_repairs.setdefault(kind, str(where))
        # Only when collecting: a dataset keeps its report, and must stay small.
        if self.collect:
            self.problems.append(Problem("warning", str(where), kind))

    def note(self, kind: str, where: object = "", count: int = 1) -> None:
        """Count something that the format expects, such as Market-1501's junk images."""
        self.counts[kind] += count
        if count and where:
            self.first_noted.setdefault(kind, str(where))

    def warn(self, source: object) -> None:
        """Report all repairs in one warning. A collecting caller reads `problems` instead."""
        if self._first_repairs and not (self.collect or self._holds_warnings):
            repairs = "; ".join(
                f"{kind}: {self.counts[kind]} (first: {where})"
                for kind, where in self._first_repairs.items()
            )
            warn(f"{source}: {repairs}")

    @contextmanager
    def holding_warnings(self) -> Iterator[None]:
        """Keep several readers that share this report from warning, so that the caller can once."""
        held, self._holds_warnings = self._holds_warnings, True
        try:
            yield
        finally:
            self._holds_warnings = held


def is_exhaustion(error: BaseException) -> bool:
    """Whether the machine ran out of descriptors or memory, which is no fault of any file."""
    lacks = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
    return any(
        isinstance(each, MemoryError) or (isinstance(each, OSError) and each.errno in lacks)
        for each in (error, error.__cause__)
    )


def raise_if_exhausted(error: BaseException) -> None:
    """Call this before blaming a file, or a sound sample would be skipped as corrupt."""
    if is_exhaustion(error):
        raise error


def require_int(name: str, value: object, minimum: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `minimum`."""
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not whole or value < minimum:  # type: ignore[operator]
        raise DataError(f"{name} must be a whole number of at least {minimum}, not {value!r}")


def suggestion(typed: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all."""
    names = list(known)
    close = difflib.get_close_matches(str(typed).lower(), names, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"


def import_extra(module: str) -> ModuleType:
    """Import an optional dependency, or say which package to install."""
    try:
        return import_module(module)
    except ImportError as error:
        # Not `pip install ".[EXTRA]"`: over the lite install, that brings MXNet and NumPy 1.
        top = module.partition(".")[0]
        raise ImportError(
            f"this needs {module}, which cannot be imported ({error}); "
            f"run `pip install {_REQUIREMENTS.get(top, top)}`"
        ) from error


def shown(names: Iterable[object], most: int = 100) -> str:
    """A list for a message, cut short if it is very long."""
    items = [repr(name) for name in names]
    return ", ".join(items[:most]) + (f", ... ({len(items):,} in all)" if items[most:] else "")
