"""Checks the arguments of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, require_int

Fill = int | Sequence[int]
"""One grey level, or red, green and blue."""

# Far above real use, and low enough for no count of an image's bytes to overflow in a kernel.
_MAX_LENGTH = 1 << 24


def require_range(name: str, value: float, low: float, high: float) -> None:
    if not isinstance(value, int | float | np.number) or not low <= value <= high:
        raise DataError(f"{name} must be a number from {low} to {high}, not {value!r}")


def require_length(name: str, value: Any, minimum: int = 1) -> None:
    require_int(name, value, minimum)
    if value > _MAX_LENGTH:
        raise DataError(f"{name} must be at most {_MAX_LENGTH:,} pixels, not {value!r}")


def checked_bounds(name: str, bounds: Any, lowest: float, highest: float) -> tuple[float, float]:
    if np.shape(bounds) != (2,):
        raise DataError(f"{name} must be a pair of the least and the most, not {bounds!r}")
    require_range(f"{name}[0]", bounds[0], lowest, highest)
    require_range(f"{name}[1]", bounds[1], bounds[0], highest)
    return bounds[0], bounds[1]


def checked_colour(fill: Any) -> tuple[int, ...]:
    """One grey level or three, as an RGB tuple."""
    levels = tuple(fill) if isinstance(fill, tuple | list) else (fill,) * 3
    if len(levels) != 3 or any(level not in range(256) for level in levels):
        raise DataError(f"fill must be one or three whole numbers from 0 to 255, not {fill!r}")
    return tuple(map(int, levels))
