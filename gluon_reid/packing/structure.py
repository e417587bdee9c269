"""The structure of a pack's samples: their container, and the fields of their values."""

import sys
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Number
from typing import Any

import numpy as np

from gluon_reid.core import samples
from gluon_reid.core.dtypes import Field, as_array, common_dtype
from gluon_reid.core.errors import DataError
from gluon_reid.packing.header import Container, Header

_OUR_SAMPLES = "gluon_reid.samples"  # a constant of the file format, and no module


@dataclass(frozen=True)
class Structure:
    """The container of every sample, and the names of the values in it."""

    container: Container
    names: tuple[str, ...]
    sample_type: str = ""

    @classmethod
    def of(cls, sample: Any, declared: Sequence[str] | None) -> "Structure":
        """The structure of `sample`, under the `declared` names if there are any."""
        container: Container = "tuple" if isinstance(sample, tuple) else "list"
        if isinstance(sample, Mapping):
            return cls("dict", tuple(sample if declared is None else declared))
        if hasattr(sample, "_fields") and list(declared or sample._fields) == list(sample._fields):
            module, name = type(sample).__module__, type(sample).__name__
            if getattr(samples, name, None) is type(sample):
                module = _OUR_SAMPLES
            return cls("namedtuple", sample._fields, f"{module}:{name}")
        if not isinstance(sample, tuple | list) or _is_one_array(sample, declared):
            return cls("value", tuple(declared or ["value"]))
        return cls(container, tuple(declared or (f"field{n}" for n in range(len(sample)))))

    def split(self, sample: Any, where: str) -> list[Any]:
        """The values of one sample, in the order of `names`."""
        if self.container == "dict":
            if isinstance(sample, Mapping) and sample.keys() == set(self.names):
                return [sample[name] for name in self.names]
        elif self.container == "value":
            if len(self.names) == 1:
                return [sample]
        elif isinstance(sample, tuple | list) and len(sample) == len(self.names):
            return list(sample)
        if isinstance(sample, Mapping):
            found = f"a dict with the keys {list(sample)}"
        elif isinstance(sample, tuple | list):
            found = f"{len(sample)} values"
        else:
            found = f"one {type(sample).__name__}"
        raise DataError(
            f"{where}: expected the {len(self.names)} fields {list(self.names)}, found {found}; "
            "give every sample the same fields, and declare one Field for each"
        )


def _is_one_array(sample: Sequence[Any], declared: Sequence[str] | None) -> bool:
    if not isinstance(sample, list):
        return False
    if declared is not None:
        return len(declared) == 1
    return all(isinstance(item, Number) for item in sample)


def widen(field: Field | None, value: Any, where: str) -> Field:
    """The narrowest field that holds `value` and all that `field` does, by batchify's promotion.

    Where there is none, as for text after numbers, `field` comes back, and its check says why.
    """
    if isinstance(value, str | bytes):
        return field or Field(str if isinstance(value, str) else bytes)
    if field is not None and not field.is_numeric:
        return field
    if isinstance(value, dict):
        raise DataError(
            f"{where}: expected a number, text, bytes or an array, found a dict; a pack's samples "
            "are flat, so give each of its values a field of its own"
        )
    array = as_array(value, where)
    if field is None:
        return Field(array.dtype, array.shape)
    if array.dtype == field.dtype and array.shape == field.shape:
        return field

    known, found = field.shape, array.shape
    # An empty list is no rows, of any width.
    if found == (0,) and known:
        found = (0, *known[1:])  # type: ignore[arg-type]
    elif known == (0,) and found:
        known = (0, *found[1:])
    if len(known) != len(found):
        return field
    if array.dtype == field.dtype or not array.size:
        dtype = field.dtype
    elif 0 in known:  # all values so far were empty, so their dtype has no say
        dtype = array.dtype
    else:
        dtype = common_dtype([np.ones(1, field.dtype), array])
    return Field(dtype, tuple(a if a == b else None for a, b in zip(known, found, strict=True)))


def sample_builder(header: Header) -> Callable[[list[Any]], Any]:
    """The function that turns a sample's values into the container they came in."""
    names = tuple(entry.name for entry in header.fields)
    if header.container == "namedtuple":
        return _named_tuple(header.sample_type, names)._make
    builders: dict[str, Callable[[list[Any]], Any]] = {
        "value": lambda values: values[0],
        "tuple": tuple,
        "list": list,
        "dict": lambda values: dict(zip(names, values, strict=True)),
    }
    return builders[header.container]


def _named_tuple(sample_type: str, names: tuple[str, ...]) -> Any:
    # A file never makes us import anything: the class counts only if the program has it already.
    module, _, name = sample_type.partition(":")
    home = samples if module == _OUR_SAMPLES else sys.modules.get(module)
    known = getattr(home, "__dict__", {}).get(name)
    is_tuple = isinstance(known, type) and issubclass(known, tuple)
    return known if is_tuple and getattr(known, "_fields", None) == names else _stand_in(names)


@cache
def _stand_in(names: tuple[str, ...]) -> Any:
    members = {"__slots__": (), "__reduce__": lambda sample: (_rebuild, (names, tuple(sample)))}
    return type("Sample", (namedtuple("Sample", names, rename=True),), members)


def _rebuild(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _stand_in(names)._make(values)
