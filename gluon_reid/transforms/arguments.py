"""Checks the arguments of steps. Those that many steps share are checked by their names."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.transforms.engine.tables import Colour, Pairs

Fill = int | Sequence[int]
"""One grey level, or red, green and blue."""

# Far above real use, and low enough for no count of an image's bytes to overflow in a kernel.
_MAX_LENGTH = 1 << 24


def require_range(name: str, value: float, low: float = 0, high: float = 1) -> None:
    if not isinstance(value, int | float | np.number) or not low <= value <= high:
        raise DataError(f"{name} must be a number from {low} to {high}, not {value!r}")


def require_length(name: str, value: Any, minimum: int = 1) -> None:
    require_int(name, value, minimum)
    if value > _MAX_LENGTH:
        raise DataError(f"{name} must be at most {_MAX_LENGTH:,} pixels, not {value!r}")


def checked_bounds(name: str, bounds: Any, low: float, high: float) -> tuple[float, float]:
    if np.shape(bounds) != (2,):
        raise DataError(f"{name} must be a pair of the least and the most, not {bounds!r}")
    require_range(f"{name}[0]", bounds[0], low, high)
    require_range(f"{name}[1]", bounds[1], bounds[0], high)
    return bounds[0], bounds[1]


def checked_colour(fill: Any) -> Colour:
    """One grey level or three, as an RGB tuple."""
    levels = tuple(fill) if isinstance(fill, tuple | list) else (fill,) * 3
    if len(levels) != 3 or any(level not in range(256) for level in levels):
        raise DataError(f"fill must be one or three whole numbers from 0 to 255, not {fill!r}")
    return tuple(map(int, levels))


def checked_pairs(given: Iterable[Iterable[int]]) -> Pairs:
    """Keypoint pairs in order, without those of a keypoint with itself."""
    try:
        pairs = {(min(left, right), max(left, right)) for left, right in given if left != right}
    except (TypeError, ValueError):
        raise DataError(f"pairs must be like ((1, 2), (3, 4)), not {given!r}") from None
    numbers = [number for pair in pairs for number in pair]
    for number in numbers:
        require_int("a keypoint's number in pairs", number, minimum=0)
    if len(set(numbers)) < len(numbers):
        raise DataError(f"pairs must give a keypoint one partner, but is {given!r}")
    return tuple(sorted(pairs))


# Each takes a name and a value, and may return the value in its standard form.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("p", "min_visible", "brightness", "contrast", "saturation"), require_range),
    **dict.fromkeys(("hgain", "sgain", "vgain", "min_scale"), require_range),
    **dict.fromkeys(("height", "width", "short"), require_length),
    **dict.fromkeys(("max_size", "num_classes", "kernel_size", "trials"), require_int),
    "num_magnitude_bins": partial(require_int, minimum=2),
    "alpha": partial(require_range, low=0.001, high=10_000),
    "hue": partial(require_range, high=0.5),
    "area": partial(checked_bounds, low=0, high=1),
    "aspect": partial(checked_bounds, low=0.001, high=1000),
    "fill": lambda _, fill: checked_colour(fill),
    "pairs": lambda _, pairs: checked_pairs(pairs),
}


def check_fields(step: Any) -> None:
    """Check the fields of a dataclass that have well-known names. A default of None may stay."""
    for field in dataclasses.fields(step):
        value, check = getattr(step, field.name), _CHECKS.get(field.name)
        if check is None or (value is None and field.default is None):
            continue
        if (standard := check(field.name, value)) is not None:
            object.__setattr__(step, field.name, standard)
