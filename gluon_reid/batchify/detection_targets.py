"""Batches in the form that torchvision's detection models take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluon_reid.backend import allocate, to_batch_array
from gluon_reid.backend.nesting import PerSample
from gluon_reid.batchify.base import Batchify
from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.core.samples import spatial_axes

_DTYPES = {"boxes": "float32", "labels": "int64", "masks": "uint8", "keypoints": "float32"}


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class DetectionTargets(Batchify[tuple[list[Any], list[dict[str, Any]]]]):
    """Detection samples as `(images, targets)` for torchvision's detectors, in tensors by default.

    Each image is float32 from 0 to 1, with channels first: the models normalise and pad by
    themselves. Each target has `boxes`, `labels`, and any `masks` and `keypoints`. Labels count
    from 1, since 0 is the background, so build the model with `len(classes) + 1` classes. Boxes
    that are flagged `ignore` or have no area are left out.

    >>> images, targets = batchify.DetectionTargets().to("numpy")([sample])
    >>> targets[0]["labels"].tolist()
    [1]
    """

    default_arrays = "torch"

    def _combine(self, samples: Sequence[Any]) -> tuple[list[Any], list[dict[str, Any]]]:
        images, targets = PerSample(), PerSample()
        for index, sample in enumerate(samples):
            fields = sample._asdict() if hasattr(sample, "_asdict") else sample
            if not isinstance(fields, Mapping) or not {"image", "boxes", "labels"} <= set(fields):
                raise DataError(
                    f"sample {index}: expected the fields image, boxes and labels, found a "
                    f"{type(sample).__name__}; give a detection set, or return a DetectionSample"
                )
            images.append(_unit_floats(fields["image"], f"sample {index}"))
            targets.append(_target(fields, f"sample {index}"))
        return images, targets


def _unit_floats(image: Any, where: str) -> Any:
    pixels = np.atleast_3d(as_array(image, where))
    planes = pixels.transpose(2, 0, 1) if spatial_axes(pixels) == (0, 1) else pixels
    if planes.dtype != np.uint8 and not 0 <= planes.min() <= planes.max() <= 1:
        raise DataError(
            f"{where}: the image is normalised, which torchvision's detectors would do again; "
            "leave Normalize out of the transform, or pass normalize=False to its preset"
        )
    array, view = allocate(planes.shape, np.float32)
    np.divide(planes, np.float32(255 if planes.dtype == np.uint8 else 1), out=view)
    return array


def _target(fields: Mapping[str, Any], where: str) -> dict[str, Any]:
    arrays = {
        name: as_array(fields[name], f"{where}, field {name!r}", dtype)
        for name, dtype in {**_DTYPES, "ignore": "bool"}.items()
        if name in fields
    }
    boxes = arrays["boxes"] = arrays["boxes"].reshape(-1, 4)
    if len(counts := {len(array) for array in arrays.values()}) > 1:
        raise DataError(
            f"{where}: its fields {list(arrays)} have {sorted(counts)} rows; a transform that "
            "drops boxes must drop their rows from all of them"
        )
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1) & ~arrays.pop("ignore", np.False_)
    arrays["labels"] = arrays["labels"] + 1
    return {name: to_batch_array(array[kept]) for name, array in arrays.items()}
