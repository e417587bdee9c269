"""`Transform`, the base of all transforms, and the wrappers for users' own functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluon_reid.core.declarations import Component
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.core.samples import DetectionSample, spatial_axes
from gluon_reid.core.seeding import SampleKey, child_seed, derive, seed_of
from gluon_reid.transforms import targets
from gluon_reid.transforms.generators import sample_seeds

_UNSEEDED_CALL = 7  # sets such a call's seed apart from others that follow from the same key


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class RandomSource:
    """The randomness for one transform of one sample.

    Args:
        seed: The number from which all of it follows.
    """

    seed: int

    @classmethod
    def of(cls, rng: "Seed") -> "RandomSource":
        """The source for an `rng=` argument. None follows a loader's seed, or else is fresh."""
        if isinstance(rng, RandomSource):
            return rng
        if rng is None and (seeds := sample_seeds.get()) is not None:
            return cls(derive(next(seeds), _UNSEEDED_CALL))
        if rng is None or isinstance(rng, SampleKey):
            return cls(seed_of(rng))
        if isinstance(rng, np.random.Generator):
            return cls(int(rng.integers(1 << 63)))
        return cls(derive(rng))

    def child(self, position: int) -> "RandomSource":
        """An independent source, for the step at `position`."""
        return RandomSource(child_seed(self.seed, position))

    def generator(self) -> np.random.Generator:
        """A new NumPy generator. Call it once: each call starts the same stream."""
        return np.random.default_rng(self.seed)


Seed = RandomSource | np.random.Generator | int | None


@public("gluon_reid.transforms")
class Transform(Component):
    """Base of all transforms. A subclass writes `apply`, or `apply_sample` if it moves boxes.

    >>> class Darken(transforms.Transform):
    ...     def apply(self, image, source):
    ...         return image // 2
    >>> Darken()(image)[0, 0].tolist()
    [100, 50, 25]
    """

    def __call__(self, sample: Any, rng: Seed = None) -> Any:
        """Transform one sample.

        Args:
            sample: An image, or a tuple, a dict or a dataclass that holds one.
            rng: A seed, a sampler's key or a NumPy generator. None follows the seed of the sample
                that our loader is fetching, and elsewhere takes fresh entropy.
        """
        return self.apply_sample(sample, RandomSource.of(rng))

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        """Return the new image, with any randomness from `source`. `image` must stay as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(image, source)")

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        """Return the new sample. By default only its image changes, and a dict goes to `apply`."""
        if targets.is_keyed(sample):  # which may be anything that the step knows how to read
            return checked_result(self, self.apply(sample, source))
        return apply_to_image(self, sample, source)


@dataclass(frozen=True)
class _OnFunction(Transform):
    function: Callable[..., Any]
    random: bool = False

    suits_threads = True  # if the function says so too

    @property
    def is_random(self) -> bool:
        return self.random

    def _callees(self) -> tuple[Any, ...]:
        return (self.function,)

    def _call(self, value: Any, source: RandomSource) -> Any:
        return self.function(value, source.generator()) if self.random else self.function(value)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class OnImage(_OnFunction):
    """Calls a function on the image. It must not move pixels away from boxes, masks or keypoints.

    Args:
        function: Takes the image and returns the new one.
        random: Whether it also takes a NumPy generator, which follows the sample's seed.

    >>> transforms.OnImage(np.invert)(sample).image[0, 0].tolist()
    [55, 155, 205]
    """

    suits_threads = True

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        try:
            return self._call(image, source)
        except AttributeError as error:
            if error.obj is image and error.name in (*DetectionSample._fields, "_replace"):
                raise DataError(
                    f"{name_of(self)} was handed the image but wants the sample ({error}); "
                    "wrap it in transforms.OnSample"
                ) from error
            raise


class BareFunction(OnImage):
    """A callable that came without a wrapper, so nobody has said that it moves no pixels."""

    may_move_pixels = True


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class OnSample(_OnFunction):
    """Calls a function on the whole sample.

    Args:
        function: Takes the sample and returns the new one.
        random: Whether it also takes a NumPy generator, which follows the sample's seed.

    >>> transforms.OnSample(lambda one: one._replace(labels=one.labels + 1))(sample).labels.tolist()
    [1]
    """

    suits_threads = True

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return self._call(sample, source)


def apply_to_image(step: Transform, sample: Any, source: RandomSource) -> Any:
    """`sample` with `step.apply` run on its image, unless that could leave its boxes behind."""
    image, name = targets.image_of(sample), name_of(step)
    is_bare = getattr(step, "may_move_pixels", False)
    if is_bare and targets.is_annotated(sample) and targets.must_move(sample, size_of(image), name):
        raise DataError(
            f"{name} gets only the image, and may move it away from the sample's boxes, masks or "
            f"keypoints; write transforms.OnImage({name}) if it moves no pixels, or else move "
            "them too in a function wrapped in transforms.OnSample"
        )
    result = checked_result(step, step.apply(image, source))
    may_strand = result is not image and targets.has_moving_fields(sample)
    if may_strand and not _have_one_size(image, result):
        raise DataError(
            f"{name} changed the image's size from {size_of(image)} to {size_of(result)} and left "
            "its boxes behind; use transforms.Resize or Letterbox, or move the boxes too in a "
            "function wrapped in transforms.OnSample"
        )
    return targets.with_image(sample, result)


def _have_one_size(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) or size_of(first) == size_of(second)


def checked_result(step: Transform, result: Any) -> Any:
    """Refuse the None of a function that forgot to return."""
    if result is None:
        raise DataError(f"{name_of(step)} returned None; a transform must return the new image")
    return result


def name_of(step: Transform) -> str:
    """What the user calls a step: for a wrapper its function, and for a part its whole."""
    function = getattr(step, "function", getattr(step, "whole", step))
    return getattr(function, "__name__", type(function).__name__)


def size_of(image: Any) -> tuple[int, ...]:
    """The height and width of an image in either layout."""
    array = image if hasattr(image, "shape") else np.asarray(image)
    return tuple(array.shape[axis] for axis in spatial_axes(array)) if array.ndim > 1 else ()
