"""Transforms of NumPy images and samples, each handed its own random source.

>>> import numpy as np
>>> from gluon_reid import transforms
>>> transforms.reid_train(height=256, width=128)(np.zeros((128, 64, 3), np.uint8), rng=0).shape
(3, 256, 128)
"""

from gluon_reid.transforms.base import OnImage, OnSample, RandomSource, Transform
from gluon_reid.transforms.compose import Compose
from gluon_reid.transforms.presets import (
    classification_test,
    classification_train,
    detection_test,
    detection_train,
    reid_test,
    reid_train,
)
from gluon_reid.transforms.steps.affine import RandomAffine
from gluon_reid.transforms.steps.choice import RandomApply, RandomChoice
from gluon_reid.transforms.steps.colour import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    ChannelsFirst,
    ColorJitter,
    Grayscale,
    Normalize,
    RandomBlur,
    RandomErasing,
    RandomGrayscale,
    RandomHSV,
)
from gluon_reid.transforms.steps.crops import RandomIoUCrop, RandomResizedCrop
from gluon_reid.transforms.steps.geometry import (
    COCO_KEYPOINT_PAIRS,
    CenterCrop,
    Letterbox,
    Pad,
    PadCrop,
    RandomCrop,
    RandomFlip,
    RandomVerticalFlip,
    Resize,
    ResizeShort,
)
from gluon_reid.transforms.steps.mixing import CutMix, MixUp, Mosaic
from gluon_reid.transforms.steps.policies import AutoAugment, RandAugment, TrivialAugmentWide
from gluon_reid.transforms.steps.sizing import RandomSize, TiedBatches
from gluon_reid.transforms.torchvision_steps import from_torchvision

__all__ = [
    "COCO_KEYPOINT_PAIRS",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "AutoAugment",
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Compose",
    "CutMix",
    "Grayscale",
    "Letterbox",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OnImage",
    "OnSample",
    "Pad",
    "PadCrop",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomBlur",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomHSV",
    "RandomIoUCrop",
    "RandomResizedCrop",
    "RandomSize",
    "RandomSource",
    "RandomVerticalFlip",
    "Resize",
    "ResizeShort",
    "TiedBatches",
    "Transform",
    "TrivialAugmentWide",
    "classification_test",
    "classification_train",
    "detection_test",
    "detection_train",
    "from_torchvision",
    "reid_test",
    "reid_train",
]
