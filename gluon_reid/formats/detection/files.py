"""The former home of these names, until their importers have moved."""

from gluon_reid.formats.coco.dataset import CocoDetection as CocoDetection
from gluon_reid.formats.detection.dataset import stored_shapes as stored_shapes
from gluon_reid.formats.voc.dataset import VocDetection as VocDetection
from gluon_reid.formats.yolo.dataset import YoloDetection as YoloDetection
