"""The options of `open_any` that several detection formats take."""

from gluon_reid.formats.format import Option

MASKS = Option("masks", "read the objects' masks", bool)
KEYPOINTS = Option("keypoints", "read the objects' keypoints", bool)
