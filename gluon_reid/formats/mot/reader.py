"""Reads MOTChallenge sequences: puts each row on its frame, and says which of them count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.mot.box_options import UNKNOWN, BoxOptions
from gluon_reid.formats.mot.frames import MAX_SETTINGS_BYTES, Frames, read_frames
from gluon_reid.formats.mot.rows import MotRows, read_rows
from gluon_reid.formats.mot.tree import MotSequence

_MOT_CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non motorized vehicle"),
    *("static person", "distractor", "occluder", "occluder on the ground", "occluder full"),
    *("reflection", "crowd"),
)
# Its class 0 stands last here.
_VISDRONE_CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle"),
    *("bus", "motor", "others", "ignored region"),
)
_PEOPLE = {"pedestrian", "pedestrians", "person", "persons", "people", "human"}
_DISTRACTORS = {"person on vehicle", "static person", "distractor", "reflection"}  # TrackEval's


class PlacedRows(NamedTuple):
    """A sequence's rows, clipped, in order of frame and track.

    Attributes:
        owners: Each row's index into `frames`.
        classes: The names of the classes 1, 2 and so on. Every row has one of them.
        counts: Whether a row is of a class that counts, and is not flagged 0.
        distractors: Whether a detection on it is neither right nor wrong.
    """

    sequence: MotSequence
    frames: Frames
    rows: MotRows
    owners: np.ndarray
    classes: Sequence[str]
    counts: np.ndarray
    distractors: np.ndarray


def read_sequence(
    sequence: MotSequence, options: BoxOptions, report: Report, prefers_people: bool
) -> PlacedRows:
    """Read every row that has an area inside its frame. The `min_` options are not applied.

    With `prefers_people`, only people count in a set that has them among classes of its own.
    """
    labels = _own_classes(sequence, options.encoding)
    classes = labels or _MOT_CLASSES
    origin = 0 if sequence.is_cvat or sequence.is_visdrone else 1
    rows = read_rows(sequence.truth, origin, bool(labels), report, options.encoding)
    if sequence.is_visdrone:  # Its ninth column is truncation, not visibility.
        rows.classes[rows.classes == 0], rows.visibility[:] = len(classes), UNKNOWN
    frames = read_frames(sequence, set(np.unique(rows.frames).tolist()), options, report)

    if sequence.truth and not len(rows.lines):
        report.note("sequences whose ground truth has no rows", sequence.truth)

    def without(kind: str, mask: np.ndarray) -> MotRows:
        if mask.any():
            where = f"{sequence.truth}, line {rows.lines[mask].min()}"
            report.repaired(kind, where, int(mask.sum()))
        return rows.select(~mask)

    unknown = (rows.classes == 0) | (rows.classes > len(classes))
    for line, number in zip(rows.lines[unknown], rows.classes[unknown], strict=True):
        report.error(
            f"{sequence.truth}, line {line}",
            f"expected a class from 1 to {len(classes)}, found {number}; correct it, or name the "
            "classes, from 1 on, in a labels.txt beside this file",
        )
    rows = rows.select(~unknown)
    if (absent := ~np.isin(rows.frames, frames.numbers)).any():
        first, count = absent.argmax(), int(absent.sum())
        problem = (
            f"frame {rows.frames[first]} is not there (rows of missing frames: {count:,}); restore "
            "the frames, give first_frame= (--first-frame) if the rows number them otherwise"
        )
        where, skip = f"{sequence.truth}, line {rows.lines[first]}", options.skip_unmatched
        unmatched(report, skip, where, problem, "rows of missing frames left out", count)
    rows = rows.select(~absent)
    rows = rows.select(np.lexsort((rows.tracks, rows.frames)))
    rows = without("repeated rows skipped", _repeats(rows, sequence, report))

    limits = frames.sizes.astype(np.float32)[:, [1, 0, 1, 0]]
    clipped = rows.corners.clip(0, limits[frames.numbers.searchsorted(rows.frames)])
    is_empty = (clipped[:, 2:] <= clipped[:, :2]).any(axis=1)
    if 2 * is_empty.sum() > len(is_empty) and not options.skip_unmatched:
        report.error(
            sequence.truth,
            f"{is_empty.sum():,} of its {len(is_empty):,} boxes lie outside their frames; give "
            "them in these frames' pixels, or pass skip_unmatched=True (--skip-unmatched)",
        )
    if overhanging := int(((clipped != rows.corners).any(axis=1) & ~is_empty).sum()):
        report.note("boxes clipped to the frame", sequence.truth, overhanging)
    rows = rows._replace(corners=clipped)
    rows = without("boxes with no area inside the frame, left out", is_empty)

    counted, distractors = _class_roles(classes, options, sequence, prefers_people)
    rows = rows._replace(classes=np.where(rows.classes == UNKNOWN, counted[0], rows.classes))
    counts = ~rows.is_flagged & np.isin(rows.classes, counted)
    owners = frames.numbers.searchsorted(rows.frames).astype(np.int32)
    is_distractor = np.isin(rows.classes, distractors)
    return PlacedRows(sequence, frames, rows, owners, classes, counts, is_distractor)


def _own_classes(sequence: MotSequence, encoding: str | None) -> Sequence[str]:
    if sequence.labels is None:
        return _VISDRONE_CLASSES if sequence.is_visdrone else ()
    lines = read_text(sequence.labels, MAX_SETTINGS_BYTES, encoding).splitlines()
    if not (names := [name_key(line.strip()) for line in lines if line.strip()]):
        raise DataError(f"{sequence.labels}: is empty; write a class's name on each line")
    return names


def _repeats(rows: MotRows, sequence: MotSequence, report: Report) -> np.ndarray:
    """The rows of a track in a frame after its first, which they must equal."""
    repeats = np.zeros(len(rows.lines), bool)
    same = [column[1:] == column[:-1] for column in (rows.frames, rows.tracks, rows.classes)]
    repeats[1:] = np.logical_and.reduce(same) & (rows.tracks[1:] != UNKNOWN)
    repeats[1:] &= ~rows.is_flagged[1:] & ~rows.is_flagged[:-1]
    for row in np.flatnonzero(repeats).tolist():
        if (rows.corners[row] != rows.corners[row - 1]).any():
            report.error(
                f"{sequence.truth}, line {rows.lines[row]}",
                f"line {rows.lines[row - 1]} gives track {rows.tracks[row]} another box in frame "
                f"{rows.frames[row]}; delete one row, or give it another track id",
            )
    return repeats


def _class_roles(
    classes: Sequence[str], options: BoxOptions, sequence: MotSequence, prefers_people: bool
) -> tuple[list[int], list[int]]:
    """The numbers of the classes that count, and of the distractors."""
    names = [name.casefold().replace("_", " ") for name in classes]
    counted = {name_key(name).casefold().replace("_", " ") for name in options.track_classes}
    if not counted <= set(names):
        raise DataError(
            f"{sequence.truth}: expected the classes {shown(options.track_classes)}, found "
            f"{shown(classes)}; name some of those in track_classes= (--track-classes)"
        )
    distractors = set(_VISDRONE_CLASSES[-2:] if sequence.is_visdrone else ())
    if is_challenge := {"pedestrian", *_DISTRACTORS} <= set(names):
        distractors = _DISTRACTORS | ({_MOT_CLASSES[5]} if "MOT20" in sequence.name else set())
    people = _PEOPLE.intersection(names) if is_challenge or prefers_people else None
    counted = counted or people or set(names) - distractors
    return (
        [number for number, name in enumerate(names, 1) if name in counted],
        [number for number, name in enumerate(names, 1) if name in distractors - counted],
    )
