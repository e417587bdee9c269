"""The dtype rules, which batchify functions and packs share, and `Field`, which declares them.

Arrays keep their dtype. Python ints become int64, and Python floats round to float32. A declared
dtype may round a float; any other change of value is a `DataError`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public

MAX_NESTING = 32
INHERITED_TRANSFORM = (
    "self.transform is Gluon's method, which makes a new dataset, and not your callable; keep the "
    "callable as self._transform, and call that"
)

_PLAIN_VALUES = frozenset([int, float, str, np.ndarray])
_WIDENED = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
_MXNET_TYPES = ("bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64")
_MXNET_DTYPE = {
    np.dtype(name).newbyteorder(order): np.dtype(_WIDENED.get(name, name))
    for name in (*_MXNET_TYPES, *_WIDENED)
    for order in ("<", ">")
}
_INT64, _FLOAT32, _FLOAT64 = np.dtype("int64"), np.dtype("float32"), np.dtype("float64")


def mxnet_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype in which MXNet holds `dtype`: the same, or wider where MXNet lacks it."""
    try:
        return _MXNET_DTYPE[np.dtype(dtype)]
    except (KeyError, TypeError):
        raise DataError(
            f"a batch cannot have dtype {dtype!r}; name one of {', '.join(_MXNET_TYPES)}"
        ) from None


def as_array(value: Any, where: str, dtype: DTypeLike = None) -> np.ndarray:
    """A number, a nested list of numbers or any array as a NumPy array, of `dtype` if given."""
    if hasattr(value, "asnumpy"):
        value = value.asnumpy()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O":
        array = np.asarray(value)
    elif isinstance(value, list | tuple | range | int | float | np.ndarray):
        array = _from_python(value, where, round_floats=dtype is None)
    elif hasattr(value, "__array_interface__") or hasattr(value, "__array__"):
        try:
            array = np.asarray(value)
        except (TypeError, RuntimeError) as error:  # a tensor with a gradient, or of bfloat16
            raise DataError(
                f"{where}: this {type(value).__name__} cannot be read ({error}); convert it, as "
                "with .detach().cpu().float(), or use batchify.List() to keep it as it is"
            ) from None
    else:
        raise _not_a_number(value, where)
    if array.dtype not in _MXNET_DTYPE:
        raise DataError(
            f"{where}: expected numbers, found an array of {array.dtype}; "
            "convert it to a real dtype, or use batchify.List() to keep it as it is"
        )
    return array if dtype is None else convert(array, dtype, where)


def refuse_datasets(value: Any, where: str, depth: int = 0) -> None:
    """Refuse a dataset inside a sample: Gluon's `self.transform(image)` returns one."""
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in _PLAIN_VALUES and depth < MAX_NESTING:
                refuse_datasets(item, where, depth + 1)
    elif hasattr(type(value), "transform_first"):
        raise DataError(f"{where}: holds a dataset, {type(value).__name__}; {INHERITED_TRANSFORM}")


def _not_a_number(value: object, where: str) -> DataError:
    refuse_datasets(value, where)
    found = "None" if value is None else f"{type(value).__name__} {value!r:.40}"
    return DataError(
        f"{where}: expected numbers, found {found}; "
        "give a number, or use batchify.List() for values that are not numbers"
    )


def _from_python(value: Any, where: str, round_floats: bool, depth: int = 0) -> np.ndarray:
    if isinstance(value, np.ndarray):  # of objects
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        if not isinstance(value, int | float):
            return as_array(value, where)
        return _from_python([value], where, round_floats, depth).reshape(())
    if depth >= MAX_NESTING:
        raise DataError(f"{where}: lists nest deeper than {MAX_NESTING} levels; give an array")
    kinds = set(map(type, value))
    if kinds == {bool}:
        return np.array(value, bool)
    if kinds == {float}:
        array = np.array(value, _FLOAT64)
        return convert(array, _FLOAT32, where) if round_floats else array
    if kinds <= {int} or (len(value) == 1 and isinstance(value[0], int)):
        try:
            return np.array(value, _INT64)
        except OverflowError:
            if round_floats or min(value) < 0 or max(value) >= 1 << 64:
                raise DataError(
                    f"{where}: {max(value, key=abs)} does not fit int64; store it as text"
                ) from None
            return np.array(value, np.uint64)
    items = [
        as_array(item, where)
        if isinstance(item, np.generic) or (isinstance(item, np.ndarray) and item.dtype != object)
        else _from_python(
            float(item) if isinstance(item, float) else item, where, round_floats, depth + 1
        )
        for item in value
    ]
    if len(shapes := {item.shape for item in items}) > 1:
        raise DataError(
            f"{where}: its rows have different shapes, {sorted(shapes)[:4]}; "
            "make them equal, or use batchify.List() to keep them as they are"
        )
    dtype = common_dtype(items)
    return np.stack([convert(item, dtype, where) for item in items])


def common_dtype(arrays: Sequence[np.ndarray]) -> np.dtype:
    """The narrowest dtype of MXNet's to which all of `arrays` promote.

    Integers beside floats keep the floats' dtype if it holds every one of them exactly.
    """
    # An empty list has no dtype of its own, so empty arrays have a say only if all are empty.
    present = [array for array in arrays if array.size]
    dtypes = {mxnet_dtype(dtype) for dtype in {array.dtype for array in present or arrays}}
    if len(dtypes) == 1:
        return dtypes.pop()
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    if not floats:
        return mxnet_dtype(np.result_type(*dtypes))
    integers = [array for array in present if array.dtype.kind != "f"]
    for dtype in (np.result_type(*floats), np.result_type(_FLOAT32, *floats)):
        if not any(_changed(array, dtype)[1].any() for array in integers):
            return dtype
    return _FLOAT64


def _changed(array: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """`array` cast to `dtype`, and where the cast did more than round a float."""
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if array.dtype.kind == "f" and dtype.kind == "f":
            return cast, np.isinf(cast) & np.isfinite(array)
        changed = cast.astype(array.dtype) != array
        # The round trip alone misses wrapping between signs, and casts that saturate.
        changed |= (cast < 0) != (array < 0)
        for floats, integers in ((array, cast), (cast, array)):
            if floats.dtype.kind == "f" and integers.dtype.kind in "iu":
                changed |= ~(np.abs(floats.astype(_FLOAT64)) < np.inf)
                changed |= floats.astype(_FLOAT64) >= float(np.iinfo(integers.dtype).max + 1)
        return cast, changed


def convert(array: np.ndarray, dtype: DTypeLike, where: str) -> np.ndarray:
    """`array` as `dtype`, which may round floats and change no other value."""
    target = np.dtype(dtype)
    if array.dtype == target:
        return array
    # NumPy calls int64 to float64 safe, though it rounds.
    if np.can_cast(array.dtype, target) and (array.dtype.itemsize < 8 or target.kind != "f"):
        return array.astype(target)
    cast, changed = _changed(array, target)
    if changed.any():
        value = array.reshape(-1)[np.argmax(changed)]
        raise DataError(
            f"{where}: the {array.dtype.name} value {value} does not fit {target.name} exactly; "
            "choose a dtype that holds it, or correct the value"
        )
    return cast


@public()
@dataclass(frozen=True)
class Field:
    """What one field of every sample holds: numbers of a dtype and shape, `str` or `bytes`.

    `None` in the shape is an axis whose length varies, as in `Field("float32", (None, 4))`.

    >>> fields = {"ids": gr.Field("int32", (None,))}
    >>> path = gr.pack([{"ids": [1, 2]}, {"ids": [3]}], "ids.arrow", fields)
    """

    dtype: Any
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        shape = tuple(self.shape) if isinstance(self.shape, Sequence) else (self.shape,)
        for length in shape:
            if length is not None:
                require_int("each length in a Field's shape", length, minimum=0)
        try:
            dtype = np.dtype(self.dtype).newbyteorder("=")
        except TypeError:
            dtype = np.dtype(object)
        text_type = {"U": str, "S": bytes}.get(dtype.kind)
        if self.dtype is None or (shape if text_type else dtype not in _MXNET_DTYPE):
            raise DataError(
                f"Field({self.dtype!r}, {shape}): expected a boolean, integer or float dtype, "
                "or str or bytes without a shape"
            )
        object.__setattr__(self, "dtype", text_type or dtype)
        object.__setattr__(self, "shape", tuple(n if n is None else int(n) for n in shape))

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.dtype, np.dtype)

    def __repr__(self) -> str:
        dtype = repr(self.dtype.name) if self.is_numeric else self.dtype.__name__
        return f"Field({dtype}, {self.shape})" if self.shape else f"Field({dtype})"

    def check(self, value: Any, where: str) -> Any:
        """`value` in this field's dtype, or a `DataError` that gives the declared and the found."""
        where = f"{where}, declared as {self}"
        if not self.is_numeric:
            if not isinstance(value, self.dtype):
                raise DataError(
                    f"{where}: found {type(value).__name__} {value!r:.40}; "
                    f"give {self.dtype.__name__}, or declare another field"
                )
            return value
        array = as_array(value, where, self.dtype)
        if array.shape == (0,) and self.shape[:1] == (None,):  # [] is no rows, of any width
            array = array.reshape([length or 0 for length in self.shape])
        if array.ndim != len(self.shape) or any(
            wanted not in (None, found)
            for wanted, found in zip(self.shape, array.shape, strict=True)
        ):
            raise DataError(
                f"{where}: found shape {array.shape}; "
                "correct the sample, or declare an axis that varies as None"
            )
        return array
