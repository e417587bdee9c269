import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import batchify, transforms
from tests.images.helpers import picture

BOXES = np.float32([[2, 2, 30, 30], [5, 5, 5, 9], [8, 8, 40, 40], [1, 1, 20, 25]])
SAMPLE = gr.MaskSample(
    picture(48, 64),
    BOXES,
    np.int64([0, 0, 1, 1]),
    np.array([False, False, True, False]),
    np.ones((4, 48, 64), np.uint8),
)
EMPTY = gr.MaskSample(SAMPLE.image, *(field[:0] for field in SAMPLE[1:]))


def test_labels_start_at_one_and_unusable_boxes_are_left_out():
    images, (target, empty) = batchify.DetectionTargets().to("numpy")([SAMPLE, EMPTY])
    assert np.array_equal(images[0], SAMPLE.image.transpose(2, 0, 1) / np.float32(255))
    assert (target["labels"].tolist(), len(target["masks"])) == ([1, 2], 2)
    assert np.array_equal(target["boxes"], BOXES[[0, 3]]) and empty["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("sample", "remedy"),
    [
        (transforms.Normalize()(SAMPLE), "normalize=False"),
        (gr.LabelledSample(SAMPLE.image, 0), "give a detection set"),
        (SAMPLE._replace(labels=np.int64([0])), "drop their rows"),
    ],
)
def test_what_the_models_would_misread_is_refused(sample, remedy):
    with pytest.raises(gr.DataError, match=remedy):
        batchify.DetectionTargets().to("numpy")([sample])


@pytest.mark.torch
@pytest.mark.slow
def test_it_trains_torchvisions_detector():
    detection = pytest.importorskip("torchvision.models.detection")
    import torch

    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator(((16, 32),), ((1.0,),))
    model = detection.MaskRCNN(backbone, 3, 48, 64, rpn_anchor_generator=anchors)
    losses = model(*batchify.DetectionTargets()([SAMPLE, EMPTY]))
    assert losses["loss_mask"] > 0 and torch.isfinite(sum(losses.values()))
