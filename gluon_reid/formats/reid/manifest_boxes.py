"""Manifests whose rows are boxes in images, or in frames of videos."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.options import columns_remedy
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION, look_like_fractions
from gluon_reid.formats.mot.box_options import UNKNOWN
from gluon_reid.formats.reid.records import JUNK, Record, Request
from gluon_reid.formats.reid.splits import (
    assign_splits,
    choose_queries,
    in_second_half,
    queries_and_gallery,
)
from gluon_reid.formats.tables.box_columns import (
    FRAME_HEADINGS,
    TRACK_HEADINGS,
    VISIBILITY_HEADINGS,
    BoxColumns,
    find_box_columns,
    number_in,
)
from gluon_reid.formats.tables.columns import Row, Table
from gluon_reid.images import image_size
from gluon_reid.images.crops import crop_name, pixel_windows
from gluon_reid.images.video import frame_name, is_video, open_video

_OTHER_HEADINGS = {"conf", "confidence", "score", "width", "height", "imagewidth", "imageheight"}


class FramePosition(NamedTuple):
    """When a crop was seen: in which video or folder, and in which of its frames."""

    recording: str
    frame: int


def with_crops(
    table: Table, request: Request, has_identities: bool
) -> tuple[Table, dict[str, FramePosition]]:
    """The table with a crop as each row's image, and each numbered crop's position by its name.

    The cells of box, frame and visibility are emptied, so that no other role is sought in them.
    Unless the table `has_identities`, a column of tracks gives them.
    """
    box = find_box_columns(table.header, table.path, table.given)
    frame = table.find("frame", FRAME_HEADINGS)
    video = next((row for row in table.rows if is_video(row.image)), None)
    if video and (box is None or frame is None):
        raise DataError(
            f"{table.where(video)}: names a video, so expected a frame and a box in each row; head "
            "those columns frame, x1, y1, x2, y2, or give them these roles in columns= (--columns)"
        )
    if box is None:
        return table, {}
    visibility = table.find("visibility", VISIBILITY_HEADINGS)
    rows, values = _numbers(table, box, frame, visibility, request.report)
    numbers = values[:, 4].astype(np.int64)
    if video:
        first = request.options.first_frame
        numbers += 1 - (int(0 not in numbers) if first is None else first)
    names, sizes = _frames(table, rows, numbers, request)
    windows, kept = _windows(table, rows, box, values[:, :4], sizes, request)
    positions = [
        FramePosition(_recording(r.image), n) for r, n in zip(rows, numbers.tolist(), strict=True)
    ]
    reasons = request.options.below_minimums(windows, values[:, 5])
    for option, below in (("frame_step", _skipped_frames(positions, names, request)), *reasons):
        if (below := below & kept).any():
            where = table.where(rows[int(below.argmax())])
            request.report.note(f"boxes left out by {option}", where, int(below.sum()))
            kept &= ~below

    used = {*box.columns, frame, visibility, *table.named(_OTHER_HEADINGS)}
    track = None if has_identities else table.find("track", TRACK_HEADINGS)
    are_several = len({position.recording for position in positions}) > 1
    crops, seen = [], {}
    for index in np.flatnonzero(kept).tolist():
        cells = ["" if c in used else cell for c, cell in enumerate(rows[index].cells)]
        if track is not None and are_several and cells[track].strip() not in ("", JUNK):
            recording = os.path.relpath(positions[index].recording, table.path.parent)
            cells[track] = f"{recording.replace(os.sep, '/')}/{cells[track].strip()}"
        crops.append(Row(rows[index].line, crop_name(names[index], windows[index].tolist()), cells))
        if numbers[index] != UNKNOWN:
            seen[crops[-1].image] = positions[index]
    given = table.given | ({} if track is None else {"identity": track})
    return replace(table, rows=crops, given=given), seen


def _recording(path: str) -> str:
    return path if is_video(path) else os.path.dirname(path)


def _numbers(
    table: Table, box: BoxColumns, frame: int | None, visibility: int | None, report: Report
) -> tuple[list[Row], np.ndarray]:
    """The sound rows, and their four coordinates, frame and visibility."""
    rows, values = [], []
    for row in table.rows:
        cells = box.cells(row.cells)
        if box.is_packed and not (cells[0].strip() or is_video(row.image)):
            # Wildlife sets leave `bbox` empty where the animal is the whole image.
            cells = ["0", "0", *map(str, image_size(row.image)[::-1])]
        with report.attempt():
            own = [_number(table, row, *pair) for pair in zip(box.columns, cells, strict=True)]
            number = share = float(UNKNOWN)
            # The "frame" of an image may be a name.
            if frame is not None and (
                is_video(row.image) or number_in(row.cells[frame], row.cells) is not None
            ):
                number = _number(table, row, frame, row.cells[frame], is_frame=True)
            if visibility is not None and row.cells[visibility].strip():
                share = _number(table, row, visibility, row.cells[visibility])
            rows.append(row)
            values.append([*own, number, share])
    return rows, np.array(values, np.float64).reshape(-1, 6)


def _number(table: Table, row: Row, column: int, cell: str, is_frame: bool = False) -> float:
    number = number_in(cell, row.cells)
    if number is not None and (
        0 <= number < 1 << 31 and number.is_integer() if is_frame else math.isfinite(number)
    ):
        return number
    expected = "a frame's number" if is_frame else "a number such as 1234.5"
    heading = repr(table.header[column].strip()) if table.header else f"column {column}"
    raise DataError(
        f"{table.where(row)}: expected {expected} under {heading}, found {cell.strip()!r}; correct "
        "the row, or delete it"
    )


def _frames(
    table: Table, rows: list[Row], numbers: np.ndarray, request: Request
) -> tuple[list[str], np.ndarray]:
    """The name of each row's frame, and its height and width, which are 0 after an error."""
    known: dict[str, tuple[tuple[int, int], int]] = {}
    for path in dict.fromkeys(row.image for row in rows):
        known[path] = (0, 0), 0
        with request.report.attempt():
            video = open_video(path) if is_video(path) else None
            known[path] = (video.size, video.length) if video else (image_size(path), 0)
    names, sizes = [], []
    for row, number in zip(rows, numbers.tolist(), strict=True):
        size, length = known[row.image]
        if length and not 1 <= number <= length:
            problem = (
                f"expected one of the {length:,} frames of {row.image}, found another; correct "
                "the row, restore the video"
            )
            request.unmatched(table.where(row), problem, "rows of missing frames left out")
            size = 0, 0
        names.append(frame_name(row.image, number) if length else row.image)
        sizes.append(size)
    return names, np.array(sizes, np.int64).reshape(-1, 2)


def _windows(
    table: Table,
    rows: list[Row],
    box: BoxColumns,
    values: np.ndarray,
    sizes: np.ndarray,
    request: Request,
) -> tuple[np.ndarray, np.ndarray]:
    """Each box in whole pixels inside its frame, and whether it is sound."""
    corners, limits, report = box.corners(values), sizes[:, [1, 0, 1, 0]], request.report
    is_fraction, is_small = look_like_fractions(values), (abs(values) <= LARGEST_FRACTION).all(1)
    is_whole_frame = (corners == limits * [0, 0, 1, 1]).all(axis=1)
    if is_fraction.any() and (is_small | is_whole_frame).all():
        report.note("boxes in fractions of the frame, scaled to pixels", table.path, len(rows))
        corners[is_small] *= limits[is_small]
        is_fraction[:] = False
    for index in np.flatnonzero(is_fraction).tolist():
        problem = "expected pixels, as in other rows, found fractions of the frame; correct the row"
        request.unmatched(table.where(rows[index]), problem, "boxes in other units, left out")
    clipped = corners.clip(0, limits)
    if box.is_packed and box.form == "size" and "bbox" not in table.given:
        _refuse_corners_as_sizes(table, box.columns[0], values, limits)
    kept = (clipped[:, 2:] > clipped[:, :2]).all(axis=1) & ~is_fraction
    for index in np.flatnonzero(~kept & ~is_fraction & sizes.all(axis=1)).tolist():
        problem = (
            f"expected a box with an area inside the {sizes[index, 1]} x {sizes[index, 0]} frame, "
            f"found the corners ({', '.join(f'{value:g}' for value in corners[index])}); correct "
            "the row or the headings"
        )
        request.unmatched(table.where(rows[index]), problem, "boxes outside the frame, left out")
    if (overhanging := kept & (clipped != corners).any(axis=1)).any():
        where = table.where(rows[int(overhanging.argmax())])
        report.repaired("boxes clipped to the frame", where, int(overhanging.sum()))
    return pixel_windows(clipped, limits), kept


def _refuse_corners_as_sizes(
    table: Table, column: int, values: np.ndarray, limits: np.ndarray
) -> None:
    """A `bbox` is a corner and a size, as in COCO, unless only two corners would fit the frames."""
    fits = (values[:, 2:] > values[:, :2]).all() and (values <= limits).all()
    if fits and (values[:, :2] + values[:, 2:] > limits[:, 2:] + 1).any():
        raise DataError(
            f"{table.path}: its boxes overhang as a corner and a size, but fit as corners; pass "
            f"{columns_remedy({'bbox_xyxy': column})} for corners, or "
            f"{columns_remedy({'bbox': column})}"
        )


def _skipped_frames(
    positions: list[FramePosition], names: list[str], request: Request
) -> np.ndarray:
    """A mask of the rows that `frame_step` leaves out. Frames without numbers go by their names."""
    frames = list(zip(positions, names, strict=True))
    places: dict[tuple[FramePosition, str], int] = {}
    firsts: dict[str, int] = {}
    for place, frame in enumerate(sorted(set(frames))):
        places[frame] = place - firsts.setdefault(frame[0].recording, place)
    return np.array([places[frame] % request.options.frame_step != 0 for frame in frames], bool)


def split_in_time(
    records: Iterable[Record], positions: dict[str, FramePosition], request: Request
) -> list[Record]:
    """Divide crops of numbered frames as MOT's tracks are, unless cameras or queries are stated."""
    given, options = list(records), request.options
    people = [record for record in given if record.identity != JUNK]
    if not all(
        (record.camera == NO_CAMERA or options.ignore_cameras)
        and record.split not in ("query", "gallery")
        and record.path in positions
        for record in people
    ):
        return given
    recordings, tracks, frames = _tracks(people, positions)
    if not choose_queries(tracks, frames, options.query_gap)[0].any():
        return given  # There are no tracks to speak of.
    cameras = (2 * recordings + in_second_half(tracks, frames) + 1).tolist()
    people = [
        record._replace(camera=camera) if record.camera == NO_CAMERA else record
        for record, camera in zip(people, cameras, strict=True)
    ]
    placed = assign_splits(people, request)
    tested = [record._replace(split="gallery") for record in placed if record.split != "train"]
    _, tracks, frames = _tracks(tested, positions)
    is_query, in_gallery = queries_and_gallery(tracks, frames, None, request)
    return [
        *(record for record in given if record.identity == JUNK),
        *(record for record in placed if record.split == "train"),
        *(record._replace(split="query") for record in compress(tested, is_query)),
        *compress(tested, in_gallery),
    ]


def _tracks(people: list[Record], positions: dict[str, FramePosition]) -> tuple[np.ndarray, ...]:
    """The numbers of each crop's recording, track and frame."""
    places = [positions[record.path] for record in people]
    recordings = np.unique([place.recording for place in places], return_inverse=True)[1]
    names = np.unique([f"{p.split}/{p.identity}" for p in people], return_inverse=True)[1]
    return recordings, names * len(people) + recordings, np.array([p.frame for p in places])
