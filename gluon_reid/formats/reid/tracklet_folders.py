"""A folder per identity, and in it a folder of frames for each tracklet."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gluon_reid.core.text import name_key
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.splits import split_folders, subfolders
from gluon_reid.formats.reid.identity_folders import (
    camera_folders,
    camera_in,
    camera_of,
    images_in,
    report_outside,
    with_cameras_for_all_or_none,
)
from gluon_reid.formats.reid.records import Layout, Record, Request

_GLANCE = 12  # identities
_SAYS_TRACKLET = re.compile(
    r"(^|[_ -]|(?<=\d))(t|tr|trk|track|tracklet|clip|seq|sequence|video)[_ -]?\d",
    re.ASCII | re.IGNORECASE,
)
_MOT_FRAMES = "img1"
# DukeMTMC-VideoReID's first release: 0001C6F0099X30823.jpg
_RUN_IN_CAMERA = re.compile(r"\d+C(\d{1,3})[FT]\d", re.ASCII)
_DIGITS = re.compile(r"(\d{1,18})", re.ASCII)


def _below_cameras(folder: Path) -> list[Path]:
    """The folders in `folder`, or in its cameras' folders."""
    return [inner for each in camera_folders(folder) or [folder] for inner in subfolders(each)]


def _tracklet_names(folder: Path) -> list[list[str]]:
    """For the first few identities, the names of their first few numbered folders of frames."""
    found = []
    for identity in _below_cameras(folder)[:_GLANCE]:
        names = [
            inner.name
            for inner in _below_cameras(identity)[:3]
            if camera_of(inner.name) == NO_CAMERA
            and _DIGITS.search(inner.name)
            and inner.name != _MOT_FRAMES
            and images_in(inner)
        ]
        is_pure = names and len(images_in(identity)) < 2  # a cover picture is only a stray
        found.append(names if is_pure else [])
    tracked = list(filter(None, found))
    return tracked if 2 * len(tracked) > len(found) else []


def _has_splits(root: Path) -> bool:
    return any(map(_tracklet_names, split_folders(root)))


def _matches(root: Path) -> bool:
    if split_folders(root):
        return _has_splits(root)
    # `a/1/x.jpg` and `b/2/x.jpg` are as likely two sets with a folder per identity.
    identities = _tracklet_names(root)
    names = [name for names in identities for name in names]
    marked = sum(bool(_SAYS_TRACKLET.search(name)) for name in names)
    return len(identities) >= (2 if 2 * marked > len(names) else 3)


def _parse(root: Path, request: Request) -> Iterator[Record]:
    splits = split_folders(root)
    if splits:
        report_outside(root, splits, request)
    parts = (splits or {root: ""}).items()
    photos = [photo for folder, split in parts for photo in _tracklets(folder, split, request)]
    yield from with_cameras_for_all_or_none(photos, request)


def _tracklets(folder: Path, split: str, request: Request) -> Iterator[Record]:
    by_folder = defaultdict(list)
    for path in list_photos(folder, request.report):
        inner, _, name = path.rpartition("/")
        by_folder[inner].append(name)
    for inner, names in by_folder.items():
        parts, camera = inner.split("/"), NO_CAMERA
        for place in (1, 0):
            if len(parts) == 3 and (camera := camera_of(parts[place])) != NO_CAMERA:
                del parts[place]
        if len(parts) != 2:
            expected = f"a path like <identity>/<tracklet>/<frame> under {folder}"
            for name in names:
                request.unmatched(folder / inner / name, expected)
            continue
        frames = tuple(sorted(names, key=_in_time))
        if camera == NO_CAMERA:
            run_in = _RUN_IN_CAMERA.match(frames[0])
            camera = int(run_in[1]) if run_in else camera_in(f"{parts[1]}/{frames[0]}")
        first = f"{folder}/{inner}/{frames[0]}"
        yield Record(first, name_key(parts[0]), camera, split, frames=frames)


def _in_time(name: str) -> list[str | int]:
    """2.jpg comes before 10.jpg."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(_DIGITS.split(name))]


TRACKLET_FOLDERS = Layout("folders of identity and tracklet", _matches, _parse)
