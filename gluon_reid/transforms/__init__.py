"""Transforms of NumPy images and samples, each handed its own random source.

>>> import numpy as np
>>> from gluon_reid import transforms
>>> transforms.reid_train(height=256, width=128)(np.zeros((128, 64, 3), np.uint8), rng=0).shape
(3, 256, 128)
"""

from gluon_reid.transforms.base import OnImage, OnSample, RandomSource, Transform
from gluon_reid.transforms.colour import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    ChannelsFirst,
    ColorJitter,
    Normalize,
    RandomErasing,
)
from gluon_reid.transforms.compose import Compose
from gluon_reid.transforms.geometry import (
    Letterbox,
    PadCrop,
    RandomCrop,
    RandomFlip,
    Resize,
    ResizeShort,
)
from gluon_reid.transforms.presets import detection_test, detection_train, reid_test, reid_train

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "ChannelsFirst",
    "ColorJitter",
    "Compose",
    "Letterbox",
    "Normalize",
    "OnImage",
    "OnSample",
    "PadCrop",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomSource",
    "Resize",
    "ResizeShort",
    "Transform",
    "detection_test",
    "detection_train",
    "reid_test",
    "reid_train",
]
