"""The kinds of sample. An image is RGB uint8, height x width x 3, until it is normalised."""

from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.public import public


@public()
class ReidSample(NamedTuple):
    """`label` is a class index on the training split, and the person id on the others."""

    image: np.ndarray
    label: int
    camera: int


@public()
class ClipSample(NamedTuple):
    """`frames` are a tracklet's images along a first axis of time. The rest is as `ReidSample`."""

    frames: np.ndarray
    label: int
    camera: int


@public()
class DetectionSample(NamedTuple):
    """`boxes` are float32 (N, 4) corners in pixels; `ignore` flags crowd and difficult boxes."""

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray


@public()
class MaskSample(NamedTuple):
    """A `DetectionSample` with `masks`: uint8 (N, height, width), 1 on each object."""

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray
    masks: np.ndarray


@public()
class KeypointSample(NamedTuple):
    """A `DetectionSample` with `keypoints`: float32 (N, K, 3), as x, y and COCO's visibility."""

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray
    keypoints: np.ndarray


@public()
class MaskKeypointSample(NamedTuple):
    """A `DetectionSample` with both."""

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignore: np.ndarray
    masks: np.ndarray
    keypoints: np.ndarray


# By their further fields.
DETECTION_SAMPLES: dict[tuple[str, ...], Any] = {
    kind._fields[4:]: kind
    for kind in (DetectionSample, MaskSample, KeypointSample, MaskKeypointSample)
}


def is_detection(sample: Any) -> bool:
    """Whether it is a `DetectionSample`, with or without masks and keypoints."""
    return isinstance(sample, tuple(DETECTION_SAMPLES.values()))


@public()
class TextSample(NamedTuple):
    """`target` holds indices into the alphabet, from 1: index 0 is the CTC blank."""

    image: np.ndarray
    target: np.ndarray


@public()
class LabelledSample(NamedTuple):
    """An image with a number or an array as its label."""

    image: np.ndarray
    label: Any


@public()
class SegmentationSample(NamedTuple):
    """`mask` holds each pixel's class, as integers of shape (height, width)."""

    image: np.ndarray
    mask: np.ndarray


def spatial_axes(image: np.ndarray) -> tuple[int, int]:
    """The axes of height and width: channels are first if only that fits, or once normalised."""
    if image.ndim == 2:
        return 0, 1
    may_be_first, may_be_last = image.shape[0] in (1, 3), image.shape[2] in (1, 3, 4)
    channels_first = may_be_first and (image.dtype != np.uint8 or not may_be_last)
    return (1, 2) if channels_first else (0, 1)
