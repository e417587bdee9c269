"""The frames of MOTChallenge sequences, as a detection set."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gluon_reid.core.columns import Ragged, frozen, offsets_of, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import DetectionSample
from gluon_reid.datasets.detection import DetectionDataset
from gluon_reid.formats.common.splits import pick_split
from gluon_reid.formats.mot.box_options import BoxKeywords, BoxOptions
from gluon_reid.formats.mot.reader import PlacedRows, read_sequence
from gluon_reid.formats.mot.tree import annotated, mot_sequences
from gluon_reid.images.video import frame_store

if TYPE_CHECKING:
    from typing_extensions import Unpack


@public()
class MotDetection(DetectionDataset[DetectionSample]):
    """A detection set with a sample for each frame of MOTChallenge, CVAT or VisDrone sequences.

    `ignore` flags the boxes that do not count: those flagged 0, of a class that does not count, or
    below `min_visibility`, `min_height` or `min_width`.

    Args:
        root: A sequence, a folder of sequences, or a folder of splits that hold them.
        split: A folder such as `train`. None is everything.
        transform: Is applied to each sample.
        report: Takes what was left out or repaired.
        options: The fields of `BoxOptions`, such as `frame_step`.

    Attributes:
        tracks: Each box's track id within its sequence.
        distractors: Whether a detection on a box is neither right nor wrong, as in TrackEval.
        frame_numbers: Each frame's number within its sequence.

    Example::

        frames = MotDetection("MOT17", "train", frame_step=5, min_visibility=0.25)
    """

    columns = (*DetectionDataset.columns, "tracks", "distractors", "frame_numbers")

    tracks: Ragged
    distractors: Ragged
    frame_numbers: np.ndarray
    report: Report

    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        transform: Callable[..., Any] | None = None,
        *,
        report: Report | None = None,
        **options: Unpack[BoxKeywords],
    ) -> None:
        self.report, chosen = report or Report(), BoxOptions.from_keywords(options)
        sequences = mot_sequences(root, self.report)
        if split is not None:
            split = pick_split(split, sorted({each.split for each in sequences} - {""}), root)
            sequences = [each for each in sequences if each.split == split]
        if any(each.truth for each in sequences):  # or their people would pass for background
            sequences = annotated(sequences, self.report)
        classes: dict[str, int] = {}
        names: list[str] = []
        parts = []
        for sequence in sequences:
            with self.report.attempt():
                placed = read_sequence(sequence, chosen, self.report, prefers_people=False)
                names += placed.frames.names[:: chosen.frame_step]
                parts.append(_columns(placed, classes, chosen))
        if not parts:
            raise DataError(f"{root}: none of its sequences can be read; mend the errors above")
        sizes, numbers, lengths, *per_box = map(np.concatenate, zip(*parts, strict=True))
        offsets = offsets_of(lengths)
        boxes, labels, ignore, tracks, distractors = (Ragged(each, offsets) for each in per_box)
        images = frame_store(path_column(names))
        super().__init__(images, boxes, labels, ignore, sizes, tuple(classes), transform)
        self.tracks, self.distractors, self.frame_numbers = tracks, distractors, frozen(numbers)
        self.report.warn(root)


def _columns(
    placed: PlacedRows, classes: dict[str, int], options: BoxOptions
) -> tuple[np.ndarray, ...]:
    """A sequence's three columns of frames, and its five of boxes. It adds to `classes`."""
    step, frames = options.frame_step, placed.frames
    kept = placed.owners % step == 0
    rows, ignore = placed.rows.select(kept), ~placed.counts[kept]
    for _, below in options.below_minimums(rows.corners, rows.visibility):
        ignore |= below
    labels = np.array([classes.setdefault(name, len(classes)) for name in placed.classes], np.int64)
    return (
        frames.sizes[::step],
        frames.numbers[::step],
        np.bincount(placed.owners[kept], minlength=len(frames.names))[::step],
        rows.corners,
        labels[rows.classes - 1],
        ignore,
        rows.tracks.astype(np.int64),
        placed.distractors[kept],
    )
