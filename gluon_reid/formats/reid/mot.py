"""MOTChallenge sequences as a re-ID set: an image for each box, and an identity for each track.

The boxes stay in columns throughout, since a set has a million of them. A sequence has one camera,
so the two halves of a track stand in for two: the usual rule then keeps a query from being scored
against the frames around it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.columns import frozen, path_column
from gluon_reid.core.errors import DataError
from gluon_reid.formats.mot.box_options import UNKNOWN
from gluon_reid.formats.mot.reader import PlacedRows, read_sequence
from gluon_reid.formats.mot.tree import annotated, is_mot, mot_sequences
from gluon_reid.formats.reid.records import Layout, Record, ReidColumns, Request
from gluon_reid.formats.reid.splits import assign_splits
from gluon_reid.formats.reid.track_queries import choose_queries, halves_of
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
    is_tested: np.ndarray


class _Tracks:
    """The boxes and tracks of a set, gathered one sequence after another."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.frames: list[str] = []
        self.sizes: list[np.ndarray] = []
        self.parts: list[_Boxes] = []
        self.tracks: dict[str, int] = {}
        self.lengths: dict[str, int] = {}

    def add(self, placed: PlacedRows, is_tested: bool) -> None:
        rows, truth, report = placed.rows, placed.sequence.truth, self._request.report
        options, kept = self._request.options, np.ones(len(rows.lines), bool)

        def leave_out(kind: str, mask: np.ndarray) -> None:
            if (mask := mask & kept).any():
                report.note(kind, f"{truth}, line {rows.lines[mask].min()}", int(mask.sum()))
                kept[mask] = False

        windows = pixel_windows(rows.corners, placed.frames.sizes[placed.owners, ::-1])
        leave_out("rows flagged 0 left out", rows.is_flagged)
        leave_out("rows of other classes left out", ~placed.counts)
        leave_out("boxes of no track (id -1) left out", rows.tracks == UNKNOWN)
        # Before the options, so that they cannot move a track across the split.
        ids, lengths = np.unique(rows.tracks[kept], return_counts=True)
        names = [f"{placed.sequence.name}/{track}" for track in ids.tolist()]
        self.lengths.update(zip(names, lengths.tolist(), strict=True))
        numbers = np.array([self.tracks.setdefault(n, len(self.tracks)) for n in names], np.int32)
        leave_out("boxes left out by frame_step", placed.owners % options.frame_step != 0)
        for option, below in options.shortfalls(windows, rows.visibility):
            leave_out(f"boxes left out by {option}", below)
        count = int(kept.sum())
        self.parts.append(
            _Boxes(
                placed.owners[kept] + len(self.frames),
                windows[kept],
                rows.frames[kept],
                numbers[ids.searchsorted(rows.tracks[kept])],
                np.full(count, len(self.parts), np.int32),
                np.full(count, is_tested),
            )
        )
        self.frames += placed.frames.names
        self.sizes.append(placed.frames.sizes)

    def held_out(self) -> list[int]:
        """The tracks to test on, drawn as any set's identities are."""

        def stand_ins(name: str, length: int) -> Iterator[Record]:
            yield Record(name, name, 1, "")
            if length >= _SHORTEST_TRACK:
                yield Record(f"{name}/", name, 1 + (length >= _LONG_TRACK), "")

        records = [record for track in self.lengths.items() for record in stand_ins(*track)]
        drawn = assign_splits(records, self._request)
        return [self.tracks[record.identity] for record in drawn if record.split != "train"]


def _read(root: Path, request: Request) -> Iterator[tuple[str, ReidColumns]]:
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
    gathered = _Tracks(request)
    for sequence in sequences:
        with report.attempt():
            placed = read_sequence(sequence, options, report, prefers_people=True)
            gathered.add(placed, sequence.split in tested)
            del placed
    if not gathered.tracks:
        raise DataError(
            f"{root}: no row counts; expected rows with a track id that are not flagged 0, of a "
            "class that counts. Check the rows, or give track_classes= (--track-classes)"
        )
    boxes = _Boxes(*map(np.concatenate, zip(*gathered.parts, strict=True)))
    gathered.parts.clear()
    is_tested = boxes.is_tested if tested else np.isin(boxes.tracks, gathered.held_out())
    halves = halves_of(boxes.tracks, boxes.frame_numbers)
    rows = _split_rows(boxes, is_tested, halves, root, request)

    frames = frame_store(path_column(gathered.frames))
    sizes, names = np.concatenate(gathered.sizes), list(gathered.tracks)
    for split in request.splits:
        if len(own := rows[split]):
            crops = ImageCrops(frames, boxes.owners[own], boxes.windows[own], sizes)
            pids = frozen(boxes.tracks[own] + 1, np.int64)
            cameras = frozen(2 * boxes.sequences[own] + halves[own] + 1, np.int64)
            yield (
                split,
                ReidColumns(
                    MOT,
                    crops.paths,
                    pids,
                    None if options.ignore_cameras else cameras,
                    {pid: names[pid - 1] for pid in np.unique(pids).tolist()},
                    is_drawn=not tested,
                    images=crops,
                    frame_numbers=frozen(boxes.frame_numbers[own]),
                ),
            )


def _split_rows(
    boxes: _Boxes, is_tested: np.ndarray, halves: np.ndarray, root: Path, request: Request
) -> dict[str, np.ndarray]:
    train = np.flatnonzero(~is_tested)
    if set(request.splits) == {"train"}:
        return {"train": train}
    report = request.report
    known = is_tested & np.isin(boxes.tracks, np.unique(boxes.tracks[train]))
    if known.any():
        report.repaired("test boxes left out, as their track is trained on", root, int(known.sum()))
    test = np.flatnonzero(is_tested & ~known)
    tracks, later = boxes.tracks[test], halves[test]
    is_query, gap = choose_queries(tracks, boxes.frame_numbers[test], request.options.query_gap)
    if is_query.any() and gap < request.options.query_gap:
        report.note("frames between a query and its matches, as the tracks are short", count=gap)
    in_gallery = ~is_query
    if request.options.ignore_cameras:  # Nothing would hide a query's own half, so that half goes.
        is_query &= ~later
        beside = ~later & ~is_query & np.isin(tracks, tracks[is_query])
        in_gallery = ~is_query & ~beside
        report.note("boxes beside a query left out of the gallery", root, int(beside.sum()))
    return {"train": train, "query": test[is_query], "gallery": test[in_gallery]}


MOT = Layout("MOTChallenge", is_mot, _read)
