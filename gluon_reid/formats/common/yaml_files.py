"""YAML that people typed, read safely: no objects are built, and size and nesting are bounded."""

import re
from typing import Any

import yaml

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.core.text import read_text

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 200_000  # counted with every alias expanded


class _TypedLoader(yaml.SafeLoader):
    """The safe loader, with ``3e-4`` a number as in YAML 1.2 (PyYAML leaves it a string)."""


_TypedLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def read_yaml(path: PathLike, *, as_typed: bool = False, encoding: str | None = None) -> Any:
    """Return the one document in a YAML file (``None`` if it is empty), or raise ``DataError``.

    With ``as_typed`` every scalar stays the text that was typed, so ``no`` and ``007`` survive.
    """
    return parse_yaml(read_text(path, MAX_BYTES, encoding), str(path), as_typed=as_typed)


def parse_yaml(text: str, source: str, *, as_typed: bool = False) -> Any:
    """Do what `read_yaml` does for text in memory. Errors name ``source``."""
    try:
        _check_structure(text)
        return yaml.load(text, Loader=yaml.BaseLoader if as_typed else _TypedLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"{source}, line {mark.line + 1}" if mark else source
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        raise DataError(
            f"{where}: cannot be read as YAML: {cause}; correct it (indent with spaces, and put "
            "paths and other text with special characters in single quotes)"
        ) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        # PyYAML lets Python's own errors out for scalars such as 2024-13-45 or !!bool maybe.
        cause = " ".join(str(error).split())
        raise DataError(f"{source}: cannot be read as YAML: {cause}; correct the value") from None


class _Collection:
    """A list or mapping whose end the parser has not reached yet."""

    def __init__(self, start: yaml.CollectionStartEvent, values_before: int) -> None:
        self.anchor = start.anchor
        self.values_before = values_before
        self._is_mapping = isinstance(start, yaml.MappingStartEvent)
        self._children = 0
        self._keys: set[str] = set()

    def add(self, child: yaml.NodeEvent) -> None:
        # PyYAML would let the last of two equal keys win in silence.
        if self._is_mapping and self._children % 2 == 0 and isinstance(child, yaml.ScalarEvent):
            if child.value in self._keys:
                raise _refusal(child, f"the key {child.value!r} appears twice")
            self._keys.add(child.value)
        self._children += 1


def _check_structure(text: str) -> None:
    """Walk the parser's events, which neither recurses nor expands aliases, to hold the limits."""
    open_collections: list[_Collection] = []
    anchored_values: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            closed = open_collections.pop()
            anchored_values[closed.anchor] = values - closed.values_before
        if not isinstance(event, yaml.NodeEvent):
            continue
        if open_collections:
            open_collections[-1].add(event)
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_Collection(event, values))
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == parent.anchor for parent in open_collections):
                raise _refusal(event, f"the alias *{event.anchor} is inside its own anchor")
            values += anchored_values.get(event.anchor, 1)
        else:
            values += 1
        if len(open_collections) > MAX_DEPTH:
            raise _refusal(event, f"it nests deeper than the limit of {MAX_DEPTH} levels")
        if values > MAX_VALUES:
            raise _refusal(event, f"it expands to more than the limit of {MAX_VALUES:,} values")


def _refusal(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
