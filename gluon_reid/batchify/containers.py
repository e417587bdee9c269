"""Batches of samples with several fields, and of values that are not arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gluon_reid.backend.nesting import PerSample, like
from gluon_reid.batchify.base import Batchify, BatchifyFn, FieldBatchify, in_field
from gluon_reid.core.dtypes import refuse_datasets
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public


def _check_functions(functions: Mapping[Any, Any]) -> None:
    if not functions:
        raise DataError("give one batchify function for each field of the samples")
    for name, function in functions.items():
        if isinstance(function, type) and issubclass(function, Batchify):
            raise DataError(f"field {name!r}: found a class; write {function.__name__}()")
        if not callable(function):
            raise DataError(
                f"field {name!r}: expected a batchify function such as Stack(), found {function!r}"
            )


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class List(Batchify[list[Any]]):
    """The values as they are, in a list: for names and other things that are not numbers.

    >>> batchify.List()(["a.jpg", "b.jpg"])
    ['a.jpg', 'b.jpg']
    """

    def _combine(self, samples: Sequence[Any]) -> list[Any]:
        for index, sample in enumerate(samples):
            refuse_datasets(sample, f"sample {index}")
        return PerSample(samples)


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False, init=False)
class Tuple(FieldBatchify[Any]):
    """Applies one function to each field. A named tuple comes back as the same type.

    Args:
        fn: The first field's function, or a list with one for each field.
        args: Those of the other fields.

    >>> ids, names = batchify.Tuple(batchify.Pad(), batchify.List())([([1, 2], "a"), ([3], "b")])
    """

    functions: tuple[BatchifyFn, ...]

    def __init__(self, fn: BatchifyFn | Sequence[BatchifyFn], *args: BatchifyFn) -> None:
        functions = tuple(fn) if isinstance(fn, list | tuple) and not args else (fn, *args)
        _check_functions(dict(enumerate(functions)))
        object.__setattr__(self, "functions", functions)

    def _callees(self) -> Sequence[BatchifyFn]:
        return self.functions

    def field_count(self, example: Any) -> int:
        return len(self.functions)

    def from_fields(self, columns: Sequence[Any], example: Any) -> tuple[Any, ...]:
        names = getattr(example, "_fields", range(len(columns)))
        values = [in_field(*field) for field in zip(names, self.functions, columns, strict=True)]
        return like(example, values) if isinstance(example, tuple) else tuple(values)

    def __repr__(self) -> str:
        return f"Tuple({', '.join(map(repr, self.functions))})"


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False, init=False)
class Dict(Batchify[Mapping[Any, Any]]):
    """One function for each key of dict samples: `Dict({"ids": Pad()})` or `Dict(ids=Pad())`.

    Args:
        functions: The function for each key.
        named: Further ones, for keys that are names.

    >>> batchify.Dict(ids=batchify.Pad())([{"ids": [1, 2]}, {"ids": [3]}])["ids"].shape
    (2, 2)
    """

    functions: dict[Any, BatchifyFn]

    def __init__(
        self, functions: Mapping[Any, BatchifyFn] | None = None, /, **named: BatchifyFn
    ) -> None:
        object.__setattr__(self, "functions", {**(functions or {}), **named})
        _check_functions(self.functions)

    def _callees(self) -> Sequence[BatchifyFn]:
        return list(self.functions.values())

    def _combine(self, samples: Sequence[Any]) -> Mapping[Any, Any]:
        for index, sample in enumerate(samples):
            if not isinstance(sample, Mapping) or sample.keys() != self.functions.keys():
                found = list(sample) if isinstance(sample, Mapping) else type(sample).__name__
                raise DataError(
                    f"sample {index}: expected a dict with the keys {list(self.functions)}, found "
                    f"{found}; give every sample the same keys, and each key a batchify function"
                )
        values = [
            in_field(key, self.functions[key], [sample[key] for sample in samples])
            for key in samples[0]
        ]
        return like(samples[0], values)

    def __repr__(self) -> str:
        return f"Dict({self.functions!r})"
