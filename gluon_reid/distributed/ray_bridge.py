"""From our datasets and packs to a Ray dataset, and from Ray's batches to padded arrays."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gluon_reid.backend.base import Arrays
from gluon_reid.batchify import Auto, Dict, Pad
from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError, import_extra, require_int
from gluon_reid.core.public import public
from gluon_reid.core.seeding import derive, seeded_keys
from gluon_reid.packing import PackedDataset

INDEX = "index"
_SAMPLES_PER_TASK = 1024
_BLOCK_BYTES = 32 << 20  # Far below 2 GiB, where Arrow's 32-bit offsets end.


@public()
def to_ray(dataset: Any, seed: int = 0) -> Any:
    """A lazy `ray.data.Dataset` of the samples of `dataset`, or of the pack at that path, in order.

    Its columns are `index` and the samples' fields: a bare image is `image`, and a plain tuple's
    fields are `field0`, `field1` and so on. Arrays keep their dtype and their own shapes. Ray must
    be connected (see `ray_session`), and the files must have the same path on every machine.

    Args:
        dataset: Any dataset, or the path of a pack.
        seed: Decides random transforms, so that a task that Ray runs again gives the same samples.

    Example::

        rows = to_ray(open_reid("market", transform=transforms.reid_train()), seed=0)
    """
    require_int("seed", seed, minimum=0)
    ray, data = import_extra("ray"), import_extra("ray.data")
    if isinstance(dataset, str | os.PathLike):
        dataset = PackedDataset(dataset)
    if not len(dataset):
        raise DataError("dataset: it is empty; give one with samples")
    names = list(_fields(dataset[0], "sample 0"))
    if INDEX in names:
        raise DataError(f"sample 0: the field name '{INDEX}' is taken; give that field another")
    if not ray.is_initialized():  # Ray would start one by itself, open on every interface.
        raise DataError("Ray is not connected; call this inside `with gluon_reid.ray_session():`")
    count = len(dataset)
    tasks = max(
        count // _SAMPLES_PER_TASK, min(count, 2 * int(ray.cluster_resources().get("CPU", 1)))
    )
    indices = data.range(count, override_num_blocks=max(1, tasks))
    indices.context.execution_options.preserve_order = True
    return indices.map_batches(_load, fn_args=([ray.put(dataset)], names, derive(seed)))


@public()
def from_ray(
    batch: Mapping[str, Any],
    pad_val: float | Mapping[str, float] = 0,
    *,
    arrays: Arrays | None = None,
) -> dict[str, Any]:
    """Turn one of Ray's NumPy batches into a dict of arrays, with text as lists.

    Every column of arrays is padded at the end of each axis, and gains a column `NAME_shape` with
    each sample's own shape. That holds whether or not this batch's shapes differ, so all batches
    have one structure.

    Args:
        batch: A dict of columns, as `iter_batches` gives.
        pad_val: A number, or a dict of numbers by column (the rest get 0).
        arrays: As for `DataLoader`.

    >>> gr.from_ray({"ids": np.int64([4, 5])}, arrays="numpy")["ids"].tolist()
    [4, 5]
    """
    if not isinstance(batch, Mapping):
        raise DataError(
            f"batch: expected a dict of columns, found {type(batch).__name__}; use "
            'iter_batches(batch_format="numpy")'
        )
    values = pad_val if isinstance(pad_val, Mapping) else dict.fromkeys(batch, pad_val)
    if unknown := values.keys() - batch.keys():
        raise DataError(f"pad_val: {sorted(unknown)} are not among the columns {list(batch)}")
    functions: dict[str, Any] = {}
    for name, column in batch.items():
        axes = tuple(range(np.ndim(column[0])))
        functions[name] = Pad(axes, values.get(name, 0), ret_length=True) if axes else Auto()
    rows = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    result = {}
    for name, value in Dict(functions).to(arrays)(rows).items():
        if not isinstance(functions[name], Pad):
            result[name] = value
        elif f"{name}_shape" in batch:
            raise DataError(f"column '{name}_shape': the name is taken; rename that column")
        else:
            result[name], result[f"{name}_shape"] = value
    return result


def _load(
    batch: dict[str, np.ndarray], dataset: list[Any], names: list[str], stream: int
) -> Iterator[dict[str, Any]]:
    import ray

    samples, indices = ray.get(dataset[0]), batch["id"]
    rows: list[dict[str, Any]] = []
    size = 0
    for index in indices.tolist():
        (key,) = seeded_keys([index], stream, start=index)
        row = _fields(samples[key], f"sample {index}")
        if row.keys() != set(names):
            raise DataError(
                f"sample {index}: expected the fields {names}, found {list(row)}; give every "
                "sample the same fields"
            )
        rows.append({INDEX: index, **row})
        size += sum(len(v) if isinstance(v, str | bytes) else v.nbytes for v in row.values())
        if size >= _BLOCK_BYTES or index == indices[-1]:
            yield {name: _column([row[name] for row in rows]) for name in (INDEX, *names)}
            rows, size = [], 0


def _fields(sample: Any, where: str) -> dict[str, Any]:
    if isinstance(sample, tuple):
        names = getattr(sample, "_fields", [f"field{n}" for n in range(len(sample))])
        sample = dict(zip(names, sample, strict=True))
    elif not isinstance(sample, Mapping):
        sample = {"image": sample}
    return {
        name: value if isinstance(value, str | bytes) else as_array(value, f"{where}, '{name}'")
        for name, value in sample.items()
    }


def _column(values: list[Any]) -> np.ndarray:
    if not isinstance(values[0], str | bytes) and np.ndim(values[0]) == 0:
        return np.array(values)
    # Filled one by one: np.array would stack equal shapes, and strip the zeros that end bytes.
    column = np.empty(len(values), object)
    for position, value in enumerate(values):
        column[position] = value
    return column
