"""Working out fields that were not declared."""

from typing import Any

import numpy as np

from gluon_reid.core.dtypes import Field, as_array, common_dtype
from gluon_reid.core.errors import DataError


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
