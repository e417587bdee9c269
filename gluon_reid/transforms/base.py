"""The one transform API, and the wrappers that give it to users' own functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.samples import DetectionSample, spatial_axes
from gluon_reid.core.seeding import SampleKey, child_seed, derive, fresh_seed
from gluon_reid.transforms.targets import has_moving_fields, image_of, with_image

# Far above real use, and low enough for no count of an image's bytes to overflow in a kernel.
_MAX_LENGTH = 1 << 24


@dataclass(frozen=True)
class RandomSource:
    """The randomness for one transform of one sample."""

    seed: int

    @classmethod
    def of(cls, rng: "Seed") -> "RandomSource":
        if isinstance(rng, RandomSource):
            return rng
        if isinstance(rng, SampleKey):
            return cls(rng.seed)
        if isinstance(rng, np.random.Generator):
            return cls(int(rng.integers(1 << 63)))
        return cls(fresh_seed() if rng is None else derive(rng))

    def child(self, position: int) -> "RandomSource":
        """An independent source, for one of several steps."""
        return RandomSource(child_seed(self.seed, position))

    def generator(self) -> np.random.Generator:
        """A new NumPy generator. Call it once: each call starts the same stream."""
        return np.random.default_rng(self.seed)


Seed = RandomSource | np.random.Generator | int | None


class Transform:
    """Base of all transforms. A subclass writes `apply`, or `apply_sample` if it moves boxes.

    >>> class Darken(transforms.Transform):
    ...     def apply(self, image, source):
    ...         return image // 2
    >>> Darken()(image)[0, 0].tolist()
    [100, 50, 25]
    """

    def __call__(self, sample: Any, rng: Seed = None) -> Any:
        """Transform an image, or a tuple or a dict that holds one.

        `rng` is a seed, a sampler's key or a NumPy generator. None draws fresh entropy.
        """
        return self.apply_sample(sample, RandomSource.of(rng))

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        """The new image. The given one must stay as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(image, source)")

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        """The new sample. By default only its image changes."""
        if isinstance(sample, Mapping):  # which may be anything that the step knows how to read
            return self._checked(self.apply(sample, source))  # type: ignore[arg-type]
        return self._change_image(sample, source)

    def _change_image(self, sample: Any, source: RandomSource) -> Any:
        image = image_of(sample)
        result = self._checked(self.apply(image, source))
        if result is not image and has_moving_fields(sample) and size_of(result) != size_of(image):
            raise DataError(
                f"{name_of(self)} changed the image's size from {size_of(image)} to "
                f"{size_of(result)} and left its boxes behind; use transforms.Resize or Letterbox, "
                "or move the boxes too in a function wrapped in transforms.OnSample"
            )
        return with_image(sample, result)

    def _checked(self, result: Any) -> Any:
        if result is None:
            raise DataError(f"{name_of(self)} returned None; a transform must return the new image")
        return result


@dataclass(frozen=True)
class OnImage(Transform):
    """`function(image)`, or `function(image, generator)` if `random`. Any callable gets this.

    >>> transforms.OnImage(np.invert)(sample).image[0, 0].tolist()
    [55, 155, 205]
    """

    function: Callable[..., Any]
    random: bool = False

    suits_threads = True  # if the function says so too

    def _callees(self) -> tuple[Any, ...]:
        return (self.function,)

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        try:
            return self.function(image, source.generator()) if self.random else self.function(image)
        except AttributeError as error:
            if error.obj is image and error.name in (*DetectionSample._fields, "_replace"):
                raise DataError(
                    f"{name_of(self)} was handed the image but wants the sample ({error}); "
                    "wrap it in transforms.OnSample"
                ) from error
            raise


@dataclass(frozen=True)
class OnSample(Transform):
    """`function(sample)`, or `function(sample, generator)` if `random`: the whole sample.

    >>> transforms.OnSample(lambda one: one._replace(labels=one.labels + 1))(sample).labels.tolist()
    [1]
    """

    function: Callable[..., Any]
    random: bool = False

    suits_threads = True  # if the function says so too

    def _callees(self) -> tuple[Any, ...]:
        return (self.function,)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return self.function(sample, source.generator()) if self.random else self.function(sample)


def name_of(step: Transform) -> str:
    """What the user calls a step: for a wrapper its function, and for a part its whole."""
    function = getattr(step, "function", getattr(step, "whole", step))
    return getattr(function, "__name__", type(function).__name__)


def size_of(image: Any) -> tuple[int, ...]:
    """The height and width of an image in either layout."""
    array = image if hasattr(image, "shape") else np.asarray(image)
    return tuple(array.shape[axis] for axis in spatial_axes(array)) if array.ndim > 1 else ()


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


def checked_colour(fill: int | tuple[int, int, int]) -> tuple[int, ...]:
    """One grey level or three, as an RGB tuple."""
    levels = tuple(fill) if isinstance(fill, tuple | list) else (fill,) * 3
    if len(levels) != 3 or any(level not in range(256) for level in levels):
        raise DataError(f"fill must be one or three whole numbers from 0 to 255, not {fill!r}")
    return tuple(map(int, levels))
