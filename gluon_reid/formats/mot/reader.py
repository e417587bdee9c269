"""MOTChallenge sequences: each row on its frame, and which of them count."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.columns import Ragged, offsets_of, path_column
from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.text import name_key
from gluon_reid.formats.common.splits import subfolders
from gluon_reid.formats.detection.boxes import Annotations, pick_split
from gluon_reid.formats.mot.box_options import UNKNOWN, BoxOptions
from gluon_reid.formats.mot.rows import MotRows, read_rows
from gluon_reid.formats.mot.tree import (
    Frames,
    MotSequence,
    find_sequences,
    is_mot,
    read_frames,
    read_labels,
)

MOT_CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non motorized vehicle"),
    *("static person", "distractor", "occluder", "occluder on the ground", "occluder full"),
    *("reflection", "crowd"),
)
_PEOPLE = {"pedestrian", "pedestrians", "person", "persons", "people", "human"}


class PlacedRows(NamedTuple):
    """A sequence's rows, clipped, by frame and track. `owners` are indices into `frames`."""

    sequence: MotSequence
    frames: Frames
    rows: MotRows
    owners: np.ndarray
    classes: Sequence[str]
    counts: np.ndarray  # of a class that counts, and not flagged 0


def read_sequence(
    sequence: MotSequence, options: BoxOptions, encoding: str | None, report: Report
) -> PlacedRows:
    """Every row that has a frame on disk and an area inside it. No least value is applied."""
    labels = read_labels(sequence, encoding, report)
    classes = labels or MOT_CLASSES
    rows = read_rows(sequence.truth, labels is not None, report, encoding)
    frames = read_frames(sequence, np.unique(rows.frames), encoding, report)

    def without(kind: str, mask: np.ndarray) -> MotRows:
        if mask.any():
            report.repaired(
                kind, f"{sequence.truth}, line {rows.lines[mask].min()}", int(mask.sum())
            )
        return rows.select(~mask)

    unknown = (rows.classes == 0) | (rows.classes > len(classes))
    for line, number in zip(rows.lines[unknown], rows.classes[unknown], strict=True):
        report.error(
            f"{sequence.truth}, line {line}",
            f"expected a class from 1 to {len(classes)}, found {number}; correct it, or name the "
            "classes, from 1 on, in a labels.txt beside this file",
        )
    rows = rows.select(~unknown)
    rows = without(
        "rows left out, as their frame is not there", ~np.isin(rows.frames, frames.numbers)
    )
    rows = rows.select(np.lexsort((rows.tracks, rows.frames)))
    rows = without("repeated rows skipped", _repeats(rows, sequence, report))

    limits = frames.sizes.astype(np.float32)[:, [1, 0, 1, 0]]
    clipped = rows.corners.clip(0, limits[frames.numbers.searchsorted(rows.frames)])
    is_empty = (clipped[:, 2:] <= clipped[:, :2]).any(axis=1)
    if overhanging := int(((clipped != rows.corners).any(axis=1) & ~is_empty).sum()):
        report.note("boxes clipped to the frame", sequence.truth, overhanging)
    rows = rows._replace(corners=clipped)
    rows = without("boxes with no area inside the frame, left out", is_empty)

    wanted = _counted_classes(classes, options, sequence)
    counts = ~rows.is_flagged & np.isin(rows.classes, [UNKNOWN, *wanted])
    owners = frames.numbers.searchsorted(rows.frames).astype(np.int32)
    return PlacedRows(sequence, frames, rows, owners, classes, counts)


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


def _counted_classes(
    classes: Sequence[str], options: BoxOptions, sequence: MotSequence
) -> list[int]:
    asked = {name_key(name).casefold() for name in options.track_classes}
    found = [n for n, name in enumerate(classes, 1) if name.casefold() in (asked or _PEOPLE)]
    if not found or len(found) < len(asked):
        expected = f"the classes {shown(options.track_classes)}" if asked else "a class of people"
        raise DataError(
            f"{sequence.truth}: expected {expected}, found {shown(classes)}; name those that count "
            "with track_classes= or --track-classes"
        )
    return found


def mot_sequences(root: PathLike, report: Report) -> list[MotSequence]:
    """The sequences at `root`, or in the one folder there that an archive unpacked into."""
    path = expand(root)
    inner = [path] if is_mot(path) else list(filter(is_mot, subfolders(path)))
    if len(inner) != 1:
        found = ", ".join(folder.name for folder in inner) or "none"
        raise DataError(
            f"{path}: expected one set of sequences, each with gt/gt.txt and img1 or a video, "
            f"found {found}; give a sequence's folder, or the folder of several"
        )
    return find_sequences(inner[0], report)


def annotated(sequences: list[MotSequence], report: Report) -> list[MotSequence]:
    """Those with ground truth. The others are counted."""
    for sequence in sequences:
        if sequence.truth is None:
            report.note("sequences without ground truth left out", sequence.source)
    return [sequence for sequence in sequences if sequence.truth]


def read_mot(
    root: PathLike, split: str | None, options: BoxOptions, encoding: str | None, report: Report
) -> tuple[Annotations, Ragged, np.ndarray]:
    """A row for each frame, the track id of each of its boxes, and its number in its sequence."""
    sequences = mot_sequences(root, report)
    if split is not None:
        chosen = pick_split(split, sorted({each.split for each in sequences} - {""}), Path(root))
        sequences = [each for each in sequences if each.split == chosen]
    if any(each.truth for each in sequences):  # or their people would pass for background
        sequences = annotated(sequences, report)
    classes: dict[str, int] = {}
    names: list[str] = []
    parts = []
    for sequence in sequences:
        with report.attempt():
            placed = read_sequence(sequence, options, encoding, report)
            names += placed.frames.names[:: options.frame_step]
            parts.append(_detection_columns(placed, classes, options))
    if not parts:
        raise DataError(f"{root}: none of its sequences can be read; mend the errors above")
    sizes, numbers, lengths, *per_box = map(np.concatenate, zip(*parts, strict=True))
    offsets = offsets_of(lengths)
    boxes, labels, ignore, tracks = (Ragged(column, offsets) for column in per_box)
    return (
        Annotations(path_column(names), boxes, labels, ignore, sizes, tuple(classes)),
        tracks,
        numbers,
    )


def _detection_columns(
    placed: PlacedRows, classes: dict[str, int], options: BoxOptions
) -> tuple[np.ndarray, ...]:
    step, frames = options.frame_step, placed.frames
    kept = placed.owners % step == 0
    rows, ignore = placed.rows.select(kept), ~placed.counts[kept]
    for _, below in options.shortfalls(rows.corners, rows.visibility):
        ignore |= below
    labels = np.array([classes.setdefault(name, len(classes)) for name in placed.classes], np.int64)
    person = _counted_classes(placed.classes, options, placed.sequence)[0]
    return (
        frames.sizes[::step],
        frames.numbers[::step],
        np.bincount(placed.owners[kept], minlength=len(frames.names))[::step],
        rows.corners,
        labels[np.where(rows.classes == UNKNOWN, person, rows.classes) - 1],
        ignore,
        rows.tracks.astype(np.int64),
    )
