"""Walks batches of nested tuples, named tuples, dicts and lists, and keeps their containers."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from gluon_reid.backend.registry import array_types


class PerSample(list[Any]):
    """A list with one item for each sample, as opposed to a list of a batch's fields."""


def like(container: Any, values: Iterable[Any]) -> Any:
    """A container of the same kind, and with the same keys, that holds `values`."""
    if isinstance(container, dict):
        rebuilt = copy.copy(container)  # keeps a subclass, such as a defaultdict and its factory
        for key, value in zip(container, values, strict=True):
            rebuilt[key] = value
        return rebuilt
    if isinstance(container, Mapping):
        return dict(zip(container, values, strict=True))
    if hasattr(container, "_make"):
        return container._make(values)
    if isinstance(container, PerSample):
        return PerSample(values)
    return tuple(values) if isinstance(container, tuple) else list(values)


def children(value: Any) -> list[Any] | None:
    """What a container holds, or None if `value` is not one."""
    if isinstance(value, tuple | list):
        return list(value)
    return list(value.values()) if isinstance(value, Mapping) else None


def map_arrays(function: Callable[[Any], Any], batch: Any, kind: Any = None) -> Any:
    """`batch` with `function` applied to each array in it. `kind` narrows what is looked for."""
    kind = kind or array_types()
    if isinstance(batch, kind):
        return function(batch)
    items = children(batch)
    if items is None:
        return batch
    return like(batch, [map_arrays(function, item, kind) for item in items])


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """The items or attributes of `value`, each with the code that selects it, such as ".cache"."""
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        yield from ((f".{name}", part) for name, part in value._asdict().items())
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"[{key!r}]", part) for key, part in items)
    elif not isinstance(value, type | ModuleType):
        yield from ((f".{name}", part) for name, part in getattr(value, "__dict__", {}).items())
