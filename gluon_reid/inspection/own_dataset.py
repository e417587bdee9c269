"""Checks a user's own dataset for what would otherwise fail later, inside a worker."""

from __future__ import annotations

import os
import pickle
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluon_reid.backend import gluon_bases
from gluon_reid.backend.nesting import parts_of
from gluon_reid.batchify.base import BatchifyFn
from gluon_reid.core.dtypes import INHERITED_TRANSFORM
from gluon_reid.core.errors import DataError, Problem, require_int
from gluon_reid.core.public import public
from gluon_reid.inspection.sample_fields import A_DATASET, SampleField
from gluon_reid.loader.torch_parts import refuse_stream

_MOST_UNPICKLABLE = 50  # parts that are looked into
_MOST_NAMED = 5


@dataclass(frozen=True)
class DatasetCheck:
    """What `check_dataset` found. ``batchify_fn`` is None if no function batched the samples."""

    title: str
    fields: dict[str, str]
    problems: list[Problem]
    batchify_fn: BatchifyFn | None

    @property
    def ok(self) -> bool:
        """Whether there is no error. Warnings, such as a shape that varies, do not count."""
        return all(problem.severity != "error" for problem in self.problems)

    def __str__(self) -> str:
        lines = [self.title, *(f"  {name}: {holds}" for name, holds in self.fields.items())]
        lines += [f"{p.severity}: {p}" for p in self.problems] or ["no problems found"]
        if self.batchify_fn is not None:
            lines.append("This batches it (the names are in gluon_reid.batchify):")
            lines.append(f"  batchify_fn = {self.batchify_fn!r}")
        return "\n".join(lines)


@public()
def check_dataset(dataset: Any, samples: int | None = 1000, *, quiet: bool = False) -> DatasetCheck:
    """Print and return what a dataset's samples hold, its problems, and a batchify function.

    Args:
        dataset: Anything with `len` and indexing.
        samples: How many to read, spread evenly over it. None reads them all. The batchify
            function is tried on those that differ.
        quiet: Print nothing.

    Example::

        check = check_dataset(MyDataset())
        loader = DataLoader(MyDataset(), batch_size=8, batchify_fn=check.batchify_fn)
    """
    name = type(dataset).__name__
    if isinstance(dataset, type | str | os.PathLike) or not hasattr(dataset, "__getitem__"):
        raise DataError(
            f"check_dataset: expected a dataset object, found {dataset!r:.80}; construct the "
            "dataset first, or use `gluon-reid inspect` for a path"
        )
    refuse_stream(dataset)
    if samples is not None:
        require_int("samples", samples)
    length = len(dataset)
    indices = np.linspace(0, length - 1, min(length, samples or length)).round().astype(int)

    whole, problems = SampleField(), list(_shadowed_transform(dataset))
    problems += _read(dataset, indices.tolist(), whole)
    # After the reading, since that is when many datasets open their handles.
    problems += _unpicklable_parts(dataset, name, set())
    if not length:
        problems.append(Problem("error", name, "has no samples; check its path and filters"))

    leaves = list(whole.leaves()) if whole.kinds else []
    problems += [problem for leaf in leaves for problem in leaf.problems()]
    can_batch = leaves and not any(A_DATASET in leaf.kinds for leaf in leaves)
    function = whole.batchify_fn() if can_batch else None
    if function is not None:
        varied = sorted(set().union(*(leaf.varied_samples for leaf in leaves)))
        try:
            chosen = {index: dataset[index] for index in varied}
            function(list(chosen.values()))
        except Exception as error:
            problems.append(Problem("error", f"samples {varied}", f"do not batch: {error}"))
            function = None
        else:
            problems += _unpicklable_parts(chosen, name, set())

    check = DatasetCheck(
        f"{name}: read {len(indices):,} of {length:,} samples",
        {leaf.where: leaf.describe() for leaf in leaves},
        sorted(problems, key=lambda problem: problem.severity),
        function,
    )
    if not quiet:
        print(check)
    return check


def _read(dataset: Any, indices: list[int], whole: SampleField) -> Iterator[Problem]:
    failures: dict[str, list[int]] = {}
    for index in indices:
        try:
            sample = dataset[index]
        except Exception as error:
            failures.setdefault(_explained(error), []).append(index)
        else:
            whole.add(sample, index)
    for message, failed in failures.items():
        named = ", ".join(map(str, failed[:_MOST_NAMED]))
        more = f" and {len(failed) - _MOST_NAMED:,} more" if failed[_MOST_NAMED:] else ""
        yield Problem("error", f"sample {named}{more}", message)


def _explained(error: Exception) -> str:
    message = f"raised {type(error).__name__}: {error}"
    # Called on an image, Gluon's method takes it for a function, and gives a lazy view.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    functions = [
        frame.f_locals.get("fn", getattr(frame.f_locals.get("self"), "_fn", callable))
        for frame in frames
        if frame.f_globals.get("__name__") == "mxnet.gluon.data.dataset"
    ]
    named = re.search(r"_LazyTransformDataset|\bDataset\.transform\(\)", message)
    by_accident = named or not all(map(callable, functions))
    return f"{message} ({INHERITED_TRANSFORM})" if by_accident else message


def _shadowed_transform(dataset: Any) -> Iterator[Problem]:
    if isinstance(dataset, gluon_bases.Dataset) and "transform" in getattr(dataset, "__dict__", ()):
        yield Problem(
            "error",
            f"{type(dataset).__name__}.transform",
            "this attribute shadows Gluon's method, so dataset.transform(fn) and transform_first "
            "no longer work; call it self._transform",
        )


class _Discard:
    """Stands in for a file, so that trying to pickle a large dataset does not copy it."""

    def write(self, data: Any) -> None:
        pass


def _unpicklable_parts(value: Any, path: str, visited: set[int]) -> list[Problem]:
    """The innermost attributes and items of ``value`` that `pickle` refuses."""
    if id(value) in visited or len(visited) >= _MOST_UNPICKLABLE:
        return []
    try:
        pickle.dump(value, _Discard(), protocol=5)
        return []
    except Exception as error:
        reason = str(error)
    visited.add(id(value))
    inner = [
        problem
        for name, part in parts_of(value)
        for problem in _unpicklable_parts(part, path + name, visited)
    ]
    if callable(value) and hasattr(value, "__qualname__"):
        remedy = "define it at the top level of a module, or use functools.partial"
    elif "<locals>" in type(value).__qualname__:
        reason, remedy = "its class is local", "define the class at the top level of a module"
    elif inner:
        return inner
    else:
        remedy = "open or build it on first use, and leave it out in __getstate__"
    message = f"cannot be pickled for worker processes ({reason}); {remedy}"
    return [Problem("error", path, message), *inner]
