"""Picklable functions that turn a list of samples into a batch.

Its arrays are NDArrays where MXNet is installed, and else NumPy's. `to` chooses others.

>>> from gluon_reid import batchify
>>> combine = batchify.Tuple(batchify.Pad(), batchify.Stack()).to("numpy")
>>> targets, ids = combine([([1, 2, 3], 16777217), ([4], 5)])
>>> targets.tolist(), ids.tolist()
([[1, 2, 3], [4, 0, 0]], [16777217, 5])
"""

from gluon_reid.batchify.auto import Auto
from gluon_reid.batchify.containers import Dict, List, Tuple
from gluon_reid.batchify.detection_targets import DetectionTargets
from gluon_reid.batchify.images import (
    ClipBatch,
    DetectionBatch,
    ImageBatch,
    KeypointBatch,
    MaskBatch,
    MaskKeypointBatch,
    PadClips,
    PadDetections,
    PadImages,
    PadSegmentations,
    PadTexts,
    SegmentationBatch,
    TextBatch,
)
from gluon_reid.batchify.pad import Pad
from gluon_reid.batchify.stack import Append, Stack

__all__ = [
    "Append",
    "Auto",
    "ClipBatch",
    "DetectionBatch",
    "DetectionTargets",
    "Dict",
    "ImageBatch",
    "KeypointBatch",
    "List",
    "MaskBatch",
    "MaskKeypointBatch",
    "Pad",
    "PadClips",
    "PadDetections",
    "PadImages",
    "PadSegmentations",
    "PadTexts",
    "SegmentationBatch",
    "Stack",
    "TextBatch",
    "Tuple",
]
