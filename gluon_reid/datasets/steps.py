"""Turns what users pass as `transform=` into a chain that takes and gives NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluon_reid.backend import gluon_bases, to_ndarray, to_numpy
from gluon_reid.core.errors import DataError
from gluon_reid.core.frameworks import mxnet_works
from gluon_reid.transforms import Compose, OnImage, RandomSource, Resize, ResizeShort, Transform
from gluon_reid.transforms.base import name_of
from gluon_reid.transforms.steps.geometry import Geometric
from gluon_reid.transforms.steps.mixing import Mixing


def as_gluon_input(value: Any) -> Any:
    """An array as the NDArray that Gluon's transforms expect, where there is MXNet."""
    return to_ndarray(value, "image") if isinstance(value, np.ndarray) and mxnet_works() else value


@dataclass(frozen=True)
class OnNDArray(Transform):
    """Hands `function` the image as an NDArray."""

    function: Callable[..., Any]
    back_to_numpy: bool = True

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        result = self.function(as_gluon_input(image))
        return to_numpy(result) if self.back_to_numpy else result


def pipeline_of(transform: Callable[..., Any] | None) -> Compose | None:
    if transform is None:
        return None
    chain = Compose(transform)
    return chain.with_steps(map(_adapted, chain.steps))


def refuse_stranding_boxes(dataset: Any, pipeline: Compose | None) -> None:
    """Refuse steps that would move the image away from boxes that they cannot see.

    A dataset whose label arrays hold boxes says so in `loose_boxes`: "pixels" or "fractions".
    """
    units = getattr(dataset, "loose_boxes", None)
    for step in _parts(pipeline) if pipeline and units else ():
        keeps_them = units == "fractions" and isinstance(step, Resize | ResizeShort)
        if isinstance(step, Geometric | Mixing) and not keeps_them:
            raise DataError(
                f"{name_of(step)} would move the image and leave the boxes in its label behind; "
                "give it as transform= to the detection set itself, which for a .rec file is "
                "as_detection()"
            )


def _parts(pipeline: Compose) -> list[Transform]:
    return [step for stage in pipeline.stages for _, step in stage.steps]


def _adapted(step: Transform) -> Transform:
    if isinstance(step, OnImage) and isinstance(step.function, gluon_bases.Block):
        return OnNDArray(step.function)
    return step
