"""Turns a dataset's `transform=` into a chain that takes and gives NumPy, and checks it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from gluon_reid.backend import gluon_bases, to_ndarray, to_numpy
from gluon_reid.core.errors import DataError
from gluon_reid.core.frameworks import mxnet_works
from gluon_reid.core.seeding import SampleKey, derive
from gluon_reid.transforms import (
    Compose,
    OnImage,
    RandomChoice,
    RandomSource,
    Resize,
    ResizeShort,
    Transform,
)
from gluon_reid.transforms.base import BareFunction, name_of
from gluon_reid.transforms.compose import all_steps, moves_pixels
from gluon_reid.transforms.generators import (
    global_generators,
    kept_generators,
    random_chains,
    state_of,
)
from gluon_reid.transforms.libraries import library_step

# Gluon's transforms that leave every pixel where it is.
_GLUON_MOVES_NOTHING = {
    *("Cast", "ToTensor", "Normalize", "RandomLighting", "RandomGray", "RandomHue"),
    *("RandomBrightness", "RandomContrast", "RandomSaturation", "RandomColorJitter"),
}
_TRIED_SAMPLES, _TRIED_SEEDS = 4, 8


def as_gluon_input(value: Any) -> Any:
    """An array as the NDArray that Gluon's transforms expect, where there is MXNet."""
    return to_ndarray(value, "image") if isinstance(value, np.ndarray) and mxnet_works() else value


@dataclass(frozen=True)
class OnNDArray(Transform):
    """Hands `function` the image as an NDArray."""

    function: Callable[..., Any]
    back_to_numpy: bool = True
    may_move: bool = True  # False once the user has wrapped it in `OnImage`

    @property
    def may_move_pixels(self) -> bool:
        return self.may_move and not _gluon_moves_nothing(self.function)

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        result = self.function(as_gluon_input(image))
        return to_numpy(result) if self.back_to_numpy else result


def pipeline_of(transform: Callable[..., Any] | None) -> Compose | None:
    """The chain for a `transform=` argument, in which Gluon's blocks get NDArrays."""
    if transform is None:
        return None
    chain = Compose(transform)
    return chain.with_steps(map(_adapted, chain.steps))


def _adapted(step: Transform) -> Transform:
    if isinstance(step, OnNDArray):  # torchvision would pass an NDArray through untouched
        return library_step(step.function) or step
    if isinstance(step, RandomChoice):
        step = copy.copy(step)
        vars(step)["branches"] = tuple(map(pipeline_of, step.branches))
    if isinstance(step, OnImage) and isinstance(step.function, gluon_bases.Block):
        step = OnNDArray(step.function, may_move=isinstance(step, BareFunction))
    return step


def _gluon_moves_nothing(block: Any) -> bool:
    kind = type(block)
    if not str(kind.__module__).startswith("mxnet."):
        return False
    if kind.__name__.endswith(("Compose", "Sequential")):
        return all(map(_gluon_moves_nothing, block))
    return kind.__name__ in _GLUON_MOVES_NOTHING


def refuse_stranding_boxes(dataset: Any, pipeline: Compose | None) -> None:
    """Refuse steps that would move the image away from boxes that they cannot see.

    A dataset whose label arrays hold boxes says so in `loose_boxes`: "pixels" or "fractions".
    """
    units = getattr(dataset, "loose_boxes", None)
    for step in all_steps(pipeline) if pipeline and units else ():
        keeps_them = units == "fractions" and isinstance(step, Resize | ResizeShort)
        is_unknown = getattr(step, "may_move_pixels", False)
        if (moves_pixels(step) or is_unknown) and not keeps_them:
            raise DataError(
                f"{name_of(step)} would move the image and leave the boxes in its label behind; "
                "give it as transform= to the detection set itself, which for a .rec file is "
                "as_detection()"
                + ", or wrap it in transforms.OnImage if it moves none"
                * is_unknown
            )


def is_random(dataset: Any) -> bool:
    """Whether a dataset's samples depend on a seed or on chance.

    A function of the user's cannot be asked, so a few samples are loaded several times each. It is
    random if they differ, if one of our random steps runs, or if a generator is drawn from.
    """
    generators, chains = [*global_generators(), *kept_generators(dataset)], list[Any]()
    before, token = _digest(list(map(state_of, generators))), random_chains.set(chains)
    try:
        count = min(len(dataset), _TRIED_SAMPLES)
        for index in np.linspace(0, len(dataset) - 1, count).astype(int).tolist():
            keys = (SampleKey(index, derive(index, turn)) for turn in range(_TRIED_SEEDS))
            first = _digest(dataset[next(keys)])
            if chains or any(_digest(dataset[key]) != first for key in keys):
                return True
    finally:
        random_chains.reset(token)
    return _digest(list(map(state_of, generators))) != before


def _digest(value: Any) -> Any:
    """Something that is equal for equal values, whatever arrays or images they hold."""
    if isinstance(value, dict | tuple | list):
        return list(map(_digest, value.items() if isinstance(value, dict) else value))
    if hasattr(value, "shape") or isinstance(value, Image.Image):
        array = np.asarray(to_numpy(value))
        return _digest(array.tolist()) if array.dtype == object else (array.shape, array.tobytes())
    return repr(value) if isinstance(value, int | float | str | bytes) else None
