"""Folders of identities, with images or with folders of tracklets, where nothing says otherwise.

They may lie under a folder for each split, and under or above a folder for each camera.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.text import name_key
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.splits import split_folders, subfolders
from gluon_reid.formats.mot.frames import in_time
from gluon_reid.formats.reid.cameras import camera_folders, camera_in, camera_of, says_camera
from gluon_reid.formats.reid.patterns import MARKET_NAME, images_in, pattern_remedy, report_outside
from gluon_reid.formats.reid.records import Layout, Record, Request

_GLANCE = 12  # identities
_STATED_IDENTITY = re.compile(
    r"(?:^|[_ -])((?:person|subject|vehicle|pid|id)[_ -]?\d+)(?=[_ .-])|^(-1|\d+)_c\d",
    re.ASCII | re.IGNORECASE,
)
_SAYS_TRACKLET = re.compile(
    r"(^|[_ -]|(?<=\d))(t|tr|trk|track|tracklet|clip|seq|sequence|video)[_ -]?\d",
    re.ASCII | re.IGNORECASE,
)
# DukeMTMC-VideoReID's frames: 0001_C6_F0099_X30823.jpg, and at first without the underscores.
_DUKE_FRAME = re.compile(r"\d+_?C(\d{1,3})_?[FT]\d", re.ASCII)


def _is_identity(folder: Path) -> bool:
    """Whether it holds images, itself or in a folder per camera."""
    return bool(images_in(folder)) or any(
        camera_in(inner.name + "/") != NO_CAMERA and images_in(inner)
        for inner in subfolders(folder)
    )


def _holds_identities(folder: Path, least: int) -> bool:
    if cameras := camera_folders(folder):
        return any(
            any(map(images_in, subfolders(camera))) or any(map(_identity_in, images_in(camera)))
            for camera in cameras
        )
    return len(list(islice(filter(_is_identity, subfolders(folder)), least))) == least


def _identity_in(file: str) -> str | None:
    match = _STATED_IDENTITY.search(file)
    return match[match.lastindex or 0] if match else None


def _has_splits(root: Path) -> bool:
    return any(_holds_identities(folder, 1) for folder in split_folders(root))


def _has_identities(root: Path) -> bool:
    # Folders called train and test that hold bare images are not two people.
    return _has_splits(root) or (len(split_folders(root)) < 2 and _holds_identities(root, 2))


def _parse_identities(root: Path, request: Request) -> Iterator[Record]:
    splits = {root: ""}
    if _has_splits(root):
        splits = split_folders(root)
        report_outside(root, request)
    records: list[Record] = []
    for folder, split in splits.items():
        names = request.images(folder)
        if camera_folders(folder):
            records += _by_camera(folder, names, split, request)
        elif _may_be_places(names):
            raise DataError(
                f"{folder}: its folders may be cameras or places, and not identities; say what the "
                f"paths mean, as in {pattern_remedy(root)}"
            )
        else:
            records += _by_identity(folder, names, split, request)
    return _with_cameras_for_all_or_none(records, request)


def _by_identity(folder: Path, names: list[str], split: str, request: Request) -> Iterator[Record]:
    for name in names:
        identity, _, file = name.partition("/")
        if file:
            yield Record(f"{folder}/{name}", name_key(identity), camera_in(file), split)
        else:
            request.unmatched(folder / name, f"a path like {{identity}}/* under {folder}")


def _by_camera(folder: Path, names: list[str], split: str, request: Request) -> Iterator[Record]:
    for name in names:
        top, _, rest = name.partition("/")
        inner, _, file = rest.partition("/")
        camera, identity = camera_of(top), inner if file else _identity_in(inner)
        if camera != NO_CAMERA and identity:
            yield Record(f"{folder}/{name}", name_key(identity), camera, split)
        else:
            paths = "{camera}/{identity}/* or {camera}/person07_*"
            request.unmatched(folder / name, f"a path like {paths} under {folder}")


def _may_be_places(names: list[str]) -> bool:
    """Whether the top folders may be places, as in `door/ana` and `yard/ana`, and not people."""
    folders = [each.partition("/")[::2] for each in {name.rpartition("/")[0] for name in names}]
    tops = {top for top, _ in folders} - {""}
    below = [
        (top, inner) for top, inner in folders if inner and camera_in(f"{inner}/") == NO_CAMERA
    ]
    people = tops & {top for top, _ in set(folders) - set(below)}
    recurring = sum(count > 1 for count in Counter(inner for _, inner in below).values())
    paths = (name.partition("/") for name in names)
    stated = {(top, match[1]) for top, _, file in paths if (match := MARKET_NAME.match(file))}
    return (
        2 * len(people) < len(tops)
        or recurring > len(tops)
        or 2 * sum(map(says_camera, tops)) > len(tops)
        or (len(stated) >= 2 * max(len(tops), len({pid for _, pid in stated}), 1))
    )


def _below_cameras(folder: Path) -> list[Path]:
    """The folders in `folder`, or in its cameras' folders."""
    return [inner for each in camera_folders(folder) or [folder] for inner in subfolders(each)]


def _is_tracklet(folder: Path, top: Path) -> bool:
    """A bare number may as well be a person's, unless a camera's folder or the frames settle it."""
    if camera_of(folder.name) != NO_CAMERA or not (frames := images_in(folder)):
        return False
    is_under_camera = len(folder.relative_to(top).parts) == 3 and re.search(r"\d", folder.name)
    return bool(
        is_under_camera or _SAYS_TRACKLET.search(folder.name) or _DUKE_FRAME.match(frames[0])
    )


def _holds_tracklets(folder: Path, least: int) -> bool:
    identities = _below_cameras(folder)[:_GLANCE]
    count = sum(
        any(_is_tracklet(inner, folder) for inner in _below_cameras(identity)[:3])
        and len(images_in(identity)) < 2  # a cover picture is only a stray
        for identity in identities
    )
    return count >= least and 2 * count > len(identities)


def _has_tracklets(root: Path) -> bool:
    if splits := split_folders(root):
        return any(_holds_tracklets(folder, 1) for folder in splits)
    return _holds_tracklets(root, 2)


def _parse_tracklets(root: Path, request: Request) -> Iterator[Record]:
    if splits := split_folders(root):
        report_outside(root, request)
    parts = (splits or {root: ""}).items()
    records = [each for folder, split in parts for each in _tracklets(folder, split, request)]
    return _with_cameras_for_all_or_none(records, request)


def _tracklets(folder: Path, split: str, request: Request) -> Iterator[Record]:
    by_folder = defaultdict(list)
    for path in request.images(folder):
        inner, _, name = path.rpartition("/")
        by_folder[inner].append(name)
    for inner, names in by_folder.items():
        parts, camera = inner.split("/"), NO_CAMERA
        for place in (1, 0):
            if len(parts) == 3 and (camera := camera_of(parts[place])) != NO_CAMERA:
                del parts[place]
        if len(parts) != 2:
            expected = f"a path like {{identity}}/{{tracklet}}/* under {folder}"
            for name in names:
                request.unmatched(folder / inner / name, expected)
            continue
        frames = tuple(sorted(names, key=in_time))
        if camera == NO_CAMERA:
            duke = _DUKE_FRAME.match(frames[0])
            camera = int(duke[1]) if duke else camera_in(f"{parts[1]}/{frames[0]}")
        yield Record(f"{folder}/{inner}/{frames[0]}", name_key(parts[0]), camera, split, frames)


def _with_cameras_for_all_or_none(records: list[Record], request: Request) -> Iterator[Record]:
    named = sum(record.camera != NO_CAMERA for record in records)
    by_chance = named * 2 <= len(records)
    if named and by_chance:
        request.report.note("cameras in names ignored, as most names have none", count=named)
    for record in records:
        if by_chance or (named < len(records) and request.options.ignore_cameras):
            yield record._replace(camera=NO_CAMERA)
        elif record.camera != NO_CAMERA:
            yield record
        else:
            request.unmatched(
                record.path,
                "a camera in the name, such as c2_0001.jpg, as most images here have "
                "(ignore_cameras=True reads the set without cameras)",
            )


IDENTITY_FOLDERS = Layout("a folder per identity", _has_identities, _parse_identities)
TRACKLET_FOLDERS = Layout("folders of identity and tracklet", _has_tracklets, _parse_tracklets)
