"""Counts what more than one format cannot hold."""

from gluon_reid.core.errors import Report
from gluon_reid.formats.detection.contents import Contents


def count_lost_ids(contents: Contents, report: Report) -> None:
    """Results for COCO's server need them, and training does not."""
    if any(hasattr(split.dataset, "image_ids") for split in contents.splits.values()):
        report.note("not held by this format", "COCO's ids of images and categories")


def count_lost_shapes(contents: Contents, report: Report, field: str, kind: str) -> None:
    """`field` is the column of `Shapes` that is not written."""
    for name, split in contents.splits.items():
        if getattr(split.shapes, field) is not None:
            report.repaired(kind, name)
