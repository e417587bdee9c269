"""Opens crops that have no identities, and writes the manifest that gives them some."""

import csv
import io
import os
import re
import zlib
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, atomic_write, expand
from gluon_reid.core.overwriting import refuse_other_kind
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.reid.cameras import camera_in, camera_numbers
from gluon_reid.formats.reid.manifest_boxes import with_crops
from gluon_reid.formats.reid.records import ReidOptions, Request
from gluon_reid.formats.tables.box_columns import BOX_ROLES, TRACK_HEADINGS, find_box_columns
from gluon_reid.formats.tables.cells import whole_numbers
from gluon_reid.formats.tables.columns import check_roles
from gluon_reid.formats.tables.reading import TABLE_SUFFIXES, find_tables, read_table
from gluon_reid.images import ImageStore
from gluon_reid.images.crops import frame_of, named_images
from gluon_reid.images.video import VIDEO_SUFFIXES
from gluon_reid.opening.table import possible_formats
from gluon_reid.retrieval.image_sources import open_images, place_of

_ROLES = ("path", "camera", "frame", "track", "visibility", *BOX_ROLES)
_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
_CAMERA = {"camera"}, {"cam", "camid", "cameraid", "cameraname", "cameranumber"}
_UNTRACKED = {"", "-1", "nan", "none"}
# Each row ends in this and a checksum of all the labels, which shows if somebody has changed one.
_MARK = re.compile(rb",model-labelled [0-9a-f]{8}\n")


class Unlabelled(NamedTuple):
    """Crops, and what is known of each. Tracks and frames are numbered through the whole set."""

    images: ImageStore
    cameras: np.ndarray | None
    tracks: np.ndarray | None
    frame_numbers: Sequence[int] | None = None

    @property
    def frames(self) -> np.ndarray:
        """A number that the crops of one frame share."""
        return _numbered(map(frame_of, self.images.paths))


def open_unlabelled(path: PathLike, track_folders: bool, options: dict[str, Any]) -> Unlabelled:
    """Open a table of crops or of boxes, or else a folder. `options` are those of `open_any`."""
    root, ignores_cameras = expand(path), options.get("ignore_cameras")
    if root.suffix.lower() in TABLE_SUFFIXES and root.is_file():
        crops = _read_table(root, ReidOptions(**{k: options[k] for k in options.keys() - {"kind"}}))
    else:
        crops = _read_folder(root, {k: options[k] for k in options.keys() - {"ignore_cameras"}})
    paths, cameras = crops.images.paths, crops.cameras
    if cameras is None:
        start = len(str(root if root.is_dir() else root.parent)) + 1
        cameras = np.array([camera_in(path[start:].replace(os.sep, "/")) for path in paths])
    is_known = not ignores_cameras and NO_CAMERA not in cameras and len(set(cameras)) > 1
    tracks = _numbered(map(os.path.dirname, paths)) if track_folders else crops.tracks
    return crops._replace(cameras=cameras if is_known else None, tracks=tracks)


def _read_folder(root: Path, options: dict[str, Any]) -> Unlabelled:
    if "kind" not in options and root.is_dir():  # Whole frames must not pass for people.
        for file in find_tables(root):
            start = read_table(file, root, Report(collect=True), "latin-1", 10, _SUFFIXES)
            if find_box_columns(start.header, file):
                raise DataError(f"{root}: has a table of boxes; give {file}, or --kind images")
        if (kind := possible_formats(root, None, options)[0].name) in ("coco", "yolo", "voc"):
            raise DataError(
                f"{root}: holds whole scenes with {kind} boxes; give a table of path, "
                "x1, y1, x2, y2, or --kind images if each image is one person"
            )
    dataset = open_images(root, **options)
    cameras = dataset.cameras if getattr(dataset, "has_cameras", False) else None
    return Unlabelled(dataset.images, cameras, getattr(dataset, "tracklets", None))


def _read_table(path: Path, options: ReidOptions) -> Unlabelled:
    report, roles = Report(), check_roles(options.columns, _ROLES, path)
    reading = {"suffixes": _SUFFIXES, "columns": roles, "skip_unmatched": options.skip_unmatched}
    table = read_table(path, path.parent, report, options.encoding, **reading)  # type: ignore[arg-type]
    table, moments = with_crops(table, Request((), options, report), has_identities=True)
    report.warn(path)
    if not table.rows:
        raise DataError(f"{path}: no row is left to group; check the table and the options")
    names, cameras, tracks = [row.image for row in table.rows], None, None
    if (column := table.find("camera", *_CAMERA)) is not None and not options.ignore_cameras:
        numbers = camera_numbers(cells := whole_numbers(table.column(column)))
        cameras = np.array([numbers.get(cell, NO_CAMERA) for cell in cells])
        if numbers and NO_CAMERA in cameras:
            raise DataError(
                f"{table.where(table.rows[cameras.tolist().index(NO_CAMERA)])}: expected a camera "
                "like the other rows'; correct it, or pass --ignore-cameras"
            )
    if (column := table.find("track", TRACK_HEADINGS)) is not None:
        # A tracker numbers afresh for each camera, and for each video or folder of frames.
        keys = zip(names, whole_numbers(table.column(column)), strict=True)
        tracks = _numbered(
            name
            if track.lower() in _UNTRACKED
            else (_recording(name), None if cameras is None else cameras[row], track)
            for row, (name, track) in enumerate(keys)
        )
    rows = sorted({name: row for row, name in enumerate(names)}.values())  # each box once
    names = [names[row] for row in rows]
    return Unlabelled(
        named_images(path_column(names)),
        None if cameras is None else cameras[rows],
        None if tracks is None else tracks[rows],
        [moments[name].frame for name in names] if moments.keys() >= set(names) else None,
    )


def _recording(name: str) -> str:
    file, is_video, _ = place_of(name)
    return file if is_video else os.path.dirname(file)


def _numbered(keys: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def check_manifest(path: PathLike, crops: Unlabelled) -> None:
    """Refuse, before the work, a manifest that could not be written or read."""
    if expand(path).suffix.lower() != ".csv":
        raise DataError(f"{path}: expected a manifest's name; end it in .csv")
    refuse_other_kind(path, "a manifest as `cluster` left it", _is_unchanged)
    for file in dict.fromkeys(place_of(name).file for name in crops.images.paths):
        if not os.path.isfile(file):
            raise DataError(f"{file}: is no file, so a manifest cannot name it; give a folder")
        if re.search(r"[\\\r\n\ud800-\udfff]", _written(file, path)):
            raise DataError(
                f"{file}: a manifest cannot hold a backslash, a line break or bytes that are not "
                "UTF-8; rename the file"
            )


def write_manifest(path: PathLike, crops: Unlabelled, groups: np.ndarray) -> Path:
    """Write a row for each crop. Its identity is its group plus 1, or -1 if it stands alone."""
    places = list(map(place_of, crops.images.paths))
    frames = [place.frame or "" for place in places]  # A still has none.
    columns: dict[str, Any] = {
        "path": [_written(place.file, path) for place in places],
        "identity": np.where(groups < 0, -1, groups + 1),
        "camera": crops.cameras,
        "frame": crops.frame_numbers or (frames if any(frames) else None),
    }
    if places[0].box:
        corners = np.array([place.box for place in places]).T
        columns |= zip(("x1", "y1", "x2", "y2"), corners, strict=True)
    columns = {name: column for name, column in columns.items() if column is not None}
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([[*columns, "origin"], *zip(*columns.values(), strict=True)])
    with atomic_write(path) as file:
        file.write(_marked(text.getvalue().encode()))
    return expand(path)


def _written(file: str, manifest: PathLike) -> str:
    """The path from the manifest. Its leading dot keeps a spreadsheet from running it."""
    try:
        way = os.path.relpath(file, expand(manifest).parent.resolve()).replace(os.sep, "/")
    except ValueError:  # It is on another of Windows' drives.
        return file.replace(os.sep, "/")
    return way if way.startswith("../") else f"./{way}"


def _marked(table: bytes) -> bytes:
    header, _, rows = table.partition(b"\n")
    return header + b"\n" + rows.replace(b"\n", b",model-labelled %08x\n" % zlib.crc32(table))


def _is_unchanged(path: Path) -> bool:
    data = path.read_bytes()
    return bool(_MARK.search(data)) and data == _marked(_MARK.sub(b"\n", data))
