"""Chooses the batchify function from the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np

from gluon_reid.batchify.base import Batchify, Stacked
from gluon_reid.batchify.containers import Dict, List, Tuple
from gluon_reid.batchify.images import PadClips, PadDetections, PadTexts
from gluon_reid.batchify.stack import Stack
from gluon_reid.core.public import public
from gluon_reid.core.samples import ClipSample, TextSample, is_detection

_STACK = Stack()


@public("gluon_reid.batchify")
@dataclass(frozen=True, repr=False)
class Auto(Batchify[Any]):
    """Stacks numbers and arrays, lists other values, and keeps tuples and dicts around them.

    Detection, text and clip samples are padded. Any other ragged field is an error that suggests
    `Pad`, since only the caller knows which value is safe to pad with.

    >>> batchify.Auto()([sample, sample]).boxes.shape
    (2, 1, 4)
    """

    def _combine(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        if isinstance(samples, Stacked | np.ndarray) and _is_numeric(first):
            return _STACK(samples)
        if isinstance(first, Mapping):
            return Dict(dict.fromkeys(first, self))(samples)
        if isinstance(first, tuple) and first:
            return self.for_tuple(first)(samples)
        if isinstance(first, list) and _holds_fields(first):
            return list(self.for_tuple(first)(samples))
        # An empty list does not tell numbers from names, so the other samples decide.
        telling = [sample for sample in samples if not isinstance(sample, list) or sample]
        numeric = not telling or any(map(_is_numeric, telling))
        return _STACK(samples) if numeric else List()(samples)

    def for_tuple(self, sample: Sequence[Any]) -> Batchify[Any]:
        """The function for samples with the fields of this one."""
        if is_detection(sample):
            return PadDetections()
        if isinstance(sample, ClipSample):
            return PadClips()
        return PadTexts() if isinstance(sample, TextSample) else _each_field(self, len(sample))


@lru_cache(64)
def _each_field(function: Auto, count: int) -> Tuple:
    return Tuple([function] * count)


def _holds_fields(sample: list[Any]) -> bool:
    """Whether a list stands for a tuple, as `[image, label]` does and `[3, 1, 4]` does not."""
    kinds = {
        (isinstance(item, list | tuple), shape_of(item)) if _is_numeric(item) else None
        for item in sample
    }
    return len(kinds) > 1


def shape_of(value: Any) -> tuple[int, ...]:
    """That of an array or a PIL image. Anything else has none."""
    if hasattr(value, "shape"):
        return value.shape
    return getattr(value, "__array_interface__", {}).get("shape", ())


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not value or _is_numeric(value[0])
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "SU"
    # None counts, so that Stack refuses it: it is nearly always a missing `return`.
    return (
        value is None
        or isinstance(value, Number | range)
        or hasattr(value, "asnumpy")
        or hasattr(value, "__array_interface__")
        or hasattr(value, "__array__")
    )
