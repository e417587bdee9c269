"""Moves batches to devices. Only the parent process does this: workers never touch a GPU."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

from gluon_reid.backend.arrays import adopt
from gluon_reid.backend.base import Backend
from gluon_reid.backend.nesting import PerSample, children, like, map_arrays
from gluon_reid.backend.registry import array_types, backend_named, backend_of
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public


def is_one_context(names: Any) -> bool:
    return isinstance(names, str) or not isinstance(names, Iterable)


@public()
def parse_contexts(names: Any, arrays: str | None = None) -> list[Any]:
    """Contexts from names such as "cpu" and "gpu(1)". A GPU that is not there is an error.

    Args:
        names: A name or a context, or a list of them.
        arrays: With "torch" the result is PyTorch's devices, and "cuda:1" is a name too.

    >>> gr.parse_contexts(["cpu", "cpu(1)"])
    [cpu(0), cpu(1)]
    """
    backend = backend_named(arrays)
    contexts = [
        backend.parse_context(name) for name in ([names] if is_one_context(names) else names)
    ]
    if not contexts:
        raise DataError("no context was given; name at least one, such as cpu(0) or gpu(0)")
    return contexts


def _backend_for(batch: Any, context: Any, arrays: str | None) -> Backend:
    """The backend asked for, else the context's, else the batch's, else the default."""
    if arrays is None:
        found = [context]
        map_arrays(found.append, batch)
        backends = (
            backend for backend in map(backend_of, found) if backend and backend.name != "numpy"
        )
        return next(backends, None) or backend_named(None)
    return backend_named(arrays)


def _each_array(
    backend: Backend, batch: Any, function: Callable[[Any, Any], Any], where: Any
) -> Any:
    def placed(array: Any) -> Any:
        array = adopt(backend, array)
        return function(array, where) if isinstance(array, backend.array_type) else array

    return map_arrays(placed, batch)


@public()
def to_context(batch: Any, context: Any, *, arrays: str | None = None) -> Any:
    """`batch` with every array on `context`. Containers, and values such as names, are kept.

    Args:
        batch: An array, or tuples, dicts and lists around arrays.
        context: MXNet's context, a `torch.device`, or a name. A name takes its framework from
            the batch.
        arrays: The framework for a batch of NumPy's arrays, as in `DataLoader`.

    >>> batch = gr.to_context({"images": np.zeros((2, 3)), "names": ["a", "b"]}, "cpu(1)")
    >>> batch["images"].context, batch["names"]
    (cpu(1), ['a', 'b'])
    """
    backend = _backend_for(batch, context, arrays)
    return _each_array(backend, batch, backend.move, backend.parse_context(context))


def pin(batch: Any, device_id: int = 0, *, arrays: str | None = None) -> Any:
    """`batch` in pinned memory, from which a GPU copies fastest."""
    backend = _backend_for(batch, None, arrays)
    return _each_array(backend, batch, backend.pin, device_id) if backend.can_pin() else batch


@public()
def split_and_load(
    batch: Any, contexts: Any, group: int = 1, *, arrays: str | None = None
) -> list[Any]:
    """Split `batch` by samples, and return one batch of the same structure for each context.

    A batch with fewer groups than contexts leaves the last contexts out. The lists of `Append`
    and `List`, and any list or tuple with a name for each sample, are split too.

    Args:
        batch: An array, or tuples, dicts and lists around arrays.
        contexts: Contexts, PyTorch's devices or names, as in `to_context`.
        group: Adjacent samples that stay together: K keeps the identities of a P x K batch whole.
            The shards' sizes differ by at most one group.
        arrays: As in `to_context`.

    >>> shards = gr.split_and_load(np.zeros((6, 2)), ["cpu(0)", "cpu(1)"], group=2)
    >>> [shard.shape for shard in shards]
    [(4, 2), (2, 2)]
    """
    require_int("group", group)
    names = [contexts] if is_one_context(contexts) else list(contexts)
    backend = _backend_for(batch, next(iter(names), None), arrays)
    targets = parse_contexts(names, backend.name)
    size = _batch_size(batch)
    if size % group:
        raise DataError(f"a batch of {size} samples does not divide into groups of {group}")
    bounds = [group * bound for bound in shard_bounds(size // group, len(targets))]
    return [
        _each_array(backend, _cut(batch, slice(start, end), size), backend.move, context)
        for (start, end), context in zip(pairwise(bounds), targets, strict=False)
    ]


def shard_bounds(size: int, shards: int) -> list[int]:
    """Where shards start and end. The first are the larger, and none is empty unless all are."""
    shards = max(1, min(shards, size))
    each, extra = divmod(size, shards)
    return [index * each + min(index, extra) for index in range(shards + 1)]


def _lengths(batch: Any) -> Iterator[int]:
    if isinstance(batch, array_types()):
        yield from batch.shape[:1]
    elif isinstance(batch, PerSample):
        yield len(batch)
    else:
        for item in children(batch) or ():
            yield from _lengths(item)


def _batch_size(batch: Any) -> int:
    lengths = set(_lengths(batch))
    if len(lengths) != 1:
        raise DataError(
            "every array of a batch must have one row for each sample, but the lengths are "
            f"{sorted(lengths) or 'missing'}; make lists of arrays with batchify.Append(), or "
            "move the batch whole with to_context"
        )
    return lengths.pop()


def _cut(batch: Any, rows: slice, size: int) -> Any:
    if isinstance(batch, array_types()):
        return batch if rows.stop - rows.start == size or not batch.shape else batch[rows]
    items = children(batch)
    if items is None:
        return batch
    # PyTorch's `default_collate` gives names as a tuple, and any other tuple holds fields.
    is_tuple_of_names = type(batch) is tuple and all(isinstance(item, str) for item in batch)
    may_hold_names = (isinstance(batch, list) or is_tuple_of_names) and not list(_lengths(batch))
    if isinstance(batch, PerSample) or (may_hold_names and len(batch) == size):
        return like(batch, items[rows])
    return like(batch, [_cut(item, rows, size) for item in items])
