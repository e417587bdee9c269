"""MOTChallenge sequences as a re-ID set: an image for each box, and an identity for each track.

The boxes stay in columns throughout, since a set has a million of them. A sequence has one camera,
so the two halves of a track stand in for two: the usual rule then keeps a query from being scored
against the frames around it.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.columns import frozen, path_column
from gluon_reid.core.errors import DataError
from gluon_reid.formats.mot.box_options import UNKNOWN
from gluon_reid.formats.mot.reader import PlacedRows, read_sequence
from gluon_reid.formats.mot.tree import annotated, is_mot, mot_sequences
from gluon_reid.formats.reid.records import Layout, Record, ReidColumns, Request
from gluon_reid.formats.reid.splits import assign_splits, in_second_half, queries_and_gallery
from gluon_reid.images.crops import ImageCrops, pixel_windows
from gluon_reid.images.video import frame_store

# Tracks are held out in this order: those of two seconds or so, then any that can give a query.
_LONG_TRACK, _SHORTEST_TRACK = 60, 4


class _Boxes(NamedTuple):
    """The boxes that count. `owners` and `tracks` are indices into those of the whole set."""

    owners: np.ndarray
    windows: np.ndarray
    frame_numbers: np.ndarray
    tracks: np.ndarray
    sequences: np.ndarray


def _counted(
    placed: PlacedRows, lengths: dict[str, int], request: Request
) -> tuple[np.ndarray, ...]:
    """The first four columns of a sequence's `_Boxes`. Its tracks' lengths go into `lengths`."""
    rows, options, kept = placed.rows, request.options, np.ones(len(placed.owners), bool)

    def leave_out(kind: str, mask: np.ndarray) -> None:
        if (mask := mask & kept).any():
            where = f"{placed.sequence.truth}, line {rows.lines[mask].min()}"
            request.report.note(kind, where, int(mask.sum()))
            kept[mask] = False

    windows = pixel_windows(rows.corners, placed.frames.sizes[placed.owners, ::-1])
    leave_out("rows flagged 0 left out", rows.is_flagged)
    leave_out("rows of other classes left out", ~placed.counts)
    leave_out("boxes of no track (id -1) left out", rows.tracks == UNKNOWN)
    # Before the options, so that they cannot move a track across the split.
    ids, counts = np.unique(rows.tracks[kept], return_counts=True)
    names = [f"{placed.sequence.name}/{track}" for track in ids.tolist()]
    lengths.update(zip(names, counts.tolist(), strict=True))
    places = {name: place for place, name in enumerate(lengths)}
    leave_out("boxes left out by frame_step", placed.owners % options.frame_step != 0)
    for option, below in options.below_minimums(windows, rows.visibility):
        leave_out(f"boxes left out by {option}", below)
    tracks = np.array([places[n] for n in names], np.int32)[ids.searchsorted(rows.tracks[kept])]
    return placed.owners[kept], windows[kept], rows.frames[kept], tracks


def _held_out(lengths: dict[str, int], request: Request) -> np.ndarray:
    """A mask of the tracks to test on, drawn as any set's identities are."""
    # That draw prefers identities with two cameras, then two images, so each track poses as one.
    records = [Record(name, name, 1, "") for name in lengths] + [
        Record(f"{name}/", name, 1 + (length >= _LONG_TRACK), "")
        for name, length in lengths.items()
        if length >= _SHORTEST_TRACK
    ]
    tested = {each.identity for each in assign_splits(records, request) if each.split != "train"}
    return np.array([name in tested for name in lengths])


def _read(root: Path, request: Request) -> dict[str, ReidColumns]:
    options, report = request.options, request.report
    if not (sequences := annotated(mot_sequences(root, report), report)):
        raise DataError(
            f"{root}: expected gt/gt.txt in its sequences, found none; give the training "
            "sequences, since MOTChallenge's test sequences come without identities"
        )
    splits = {sequence.split for sequence in sequences}
    tested = splits & ({"test"} if options.include_val else {"val", "test"})
    if options.test_fraction == 0 or tested == splits:
        tested = set()
    lengths: dict[str, int] = {}
    frames: list[str] = []
    parts, sizes, found = [], [], {}
    for number, sequence in enumerate(sequences):
        with report.attempt():
            placed = read_sequence(sequence, options, report, prefers_people=True)
            owners, *columns = _counted(placed, lengths, request)
            parts.append((owners + len(frames), *columns, np.full(len(owners), number, np.int32)))
            frames += placed.frames.names
            sizes.append(placed.frames.sizes)
            del placed
    if not lengths:
        raise DataError(
            f"{root}: no row counts; expected rows with a track id that are not flagged 0, of a "
            "class that counts. Check the rows, or give track_classes= (--track-classes)"
        )
    boxes = _Boxes(*map(np.concatenate, zip(*parts, strict=True)))
    parts.clear()
    if tested:
        is_tested = np.array([each.split in tested for each in sequences])[boxes.sequences]
    else:
        is_tested = _held_out(lengths, request)[boxes.tracks]
    halves = in_second_half(boxes.tracks, boxes.frame_numbers)
    rows = _split_rows(boxes, is_tested, root, request)

    store, names = frame_store(path_column(frames)), list(lengths)
    for split, own in ((split, rows[split]) for split in request.splits if len(rows[split])):
        crops = ImageCrops(store, boxes.owners[own], boxes.windows[own], np.concatenate(sizes))
        pids = frozen(boxes.tracks[own] + 1, np.int64)
        cameras = frozen(2 * boxes.sequences[own] + halves[own] + 1, np.int64)
        found[split] = ReidColumns(
            MOT,
            crops,
            pids,
            None if options.ignore_cameras else cameras,
            {pid: names[pid - 1] for pid in np.unique(pids).tolist()},
            is_drawn=not tested,
            frame_numbers=frozen(boxes.frame_numbers[own]),
        )
    return found


def _split_rows(
    boxes: _Boxes, is_tested: np.ndarray, root: Path, request: Request
) -> dict[str, np.ndarray]:
    train = np.flatnonzero(~is_tested)
    if set(request.splits) == {"train"}:
        return {"train": train}
    report = request.report
    known = is_tested & np.isin(boxes.tracks, np.unique(boxes.tracks[train]))
    if known.any():
        report.repaired("test boxes left out, as their track is trained on", root, int(known.sum()))
    test = np.flatnonzero(is_tested & ~known)
    tracks, frames = boxes.tracks[test], boxes.frame_numbers[test]
    is_query, in_gallery = queries_and_gallery(tracks, frames, root, request)
    return {"train": train, "query": test[is_query], "gallery": test[in_gallery]}


MOT = Layout("MOTChallenge", is_mot, _read)
