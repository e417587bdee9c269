"""The frames of MOTChallenge sequences, as a detection set."""

from collections.abc import Callable
from typing import Any

from gluon_reid.core.columns import frozen
from gluon_reid.core.errors import Report
from gluon_reid.core.files import PathLike
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.formats.mot.box_options import BoxOptions
from gluon_reid.formats.mot.reader import read_mot
from gluon_reid.images.video import frame_store


class MotDetection(DetectionDataset):
    """One `DetectionSample` for each frame of the sequences at `root`, in order of time.

    `split` names a folder such as `train`; None is everything. `ignore` flags the boxes that do not
    count: those flagged 0, of other classes than people, or below a least value of `options`, which
    are those of `BoxOptions`. `tracks` has each box's track id, and `frame_numbers` each frame's
    number, both within their sequence.

    Example::

        frames = MotDetection("MOT17", "train", frame_step=5, min_visibility=0.25)
    """

    columns = (*DetectionDataset.columns, "tracks", "frame_numbers")

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        encoding: str | None = None,
        report: Report | None = None,
        **options: Any,
    ) -> None:
        self.report = report or Report()
        found, tracks, numbers = read_mot(root, split, BoxOptions(**options), encoding, self.report)
        columns = found.boxes, found.labels, found.ignore, found.sizes, found.classes
        super().__init__(frame_store(found.paths), *columns, transform)
        self.tracks, self.frame_numbers = tracks, frozen(numbers)
        self.report.warn(root)
