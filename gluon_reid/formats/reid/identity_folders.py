"""Folders of identities, with images or with folders of tracklets, where nothing says otherwise.

They may lie under a folder for each split, and under or above a folder for each camera.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.text import name_key
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.splits import split_folders, subfolders
from gluon_reid.formats.reid.cameras import camera_folders, camera_in, camera_of, is_camera_name
from gluon_reid.formats.reid.patterns import (
    count_left_out,
    is_spare,
    pattern_remedy,
    report_outside,
    sample_images,
)
from gluon_reid.formats.reid.records import Layout, Record, Request, tracklet_of

_SAMPLE_SIZE = 12  # identities
_MANY_PLACES = 8
_PERSON = r"(?:person|subject|vehicle|pid|id)[_ -]?\d+"
_STATED_IDENTITY = re.compile(rf"(?ai)(?:^|[_ -])({_PERSON})(?=[_ .-])|^(-1|\d+)_c\d")
_SAYS_TRACKLET = re.compile(
    r"(?ai)(?<![a-z])(t|tr|trk|track|tracklet|clip|seq|sequence|video|walk|pass|take)[_ -]?\d"
    r"|^20\d\d-\d\d-\d\d"
)
# DukeMTMC-VideoReID's frames: 0001_C6_F0099_X30823.jpg, and at first without the underscores.
_DUKE_FRAME = re.compile(r"(?a)\d+_?C(\d{1,3})_?[FT]\d")
# What may be a person at the start of 0001_1.jpg or ana-1.jpg. A year, IMG or DSC is nobody.
_FIRST_FIELD = re.compile(
    r"(?!(?:19|20)\d\d|(?i:img|image|photo|frame|cam|screen))([A-Z]?[a-z]*\d{0,5})[_-](c?\d)?"
)


def _is_identity(folder: Path) -> bool:
    """Whether it holds images, itself or in a folder per camera."""
    cameras = (inner for inner in subfolders(folder) if camera_in(f"{inner.name}/") != NO_CAMERA)
    return bool(sample_images(folder, 0)) or any(sample_images(inner, 0) for inner in cameras)


def _holds_identities(folder: Path, least: int) -> bool:
    if cameras := camera_folders(folder):
        return any(map(_is_identity, _below_cameras(folder))) or any(
            _STATED_IDENTITY.search(name) for camera in cameras for name in sample_images(camera, 0)
        )
    return len(list(islice(filter(_is_identity, subfolders(folder)), least))) == least


def _has_splits(root: Path) -> bool:
    return any(_holds_identities(folder, 1) for folder in split_folders(root))


def _has_identities(root: Path) -> bool:
    # Folders called train and test that hold bare images are not two people.
    return _has_splits(root) or (len(split_folders(root)) < 2 and _holds_identities(root, 2))


def _below_cameras(folder: Path) -> list[Path]:
    """The folders in `folder`, or in its cameras' folders."""
    return [inner for each in camera_folders(folder) or [folder] for inner in subfolders(each)]


def _holds_tracklets(folder: Path, least: int, are_people: bool = False) -> bool:
    """Whether it holds `identity/tracklet/`. A bare `a/001` may be a camera and a person."""

    def is_tracklet(inner: Path, person: Path) -> bool:
        if camera_of(inner.name) != NO_CAMERA or not (frames := sample_images(inner, 0)):
            return False
        is_person = (
            are_people
            or re.fullmatch(rf"(?i){_PERSON}|0\d{{2,5}}", person.name)
            or len(inner.relative_to(folder).parts) == 3
            or camera_in(f"{inner.name}/") != NO_CAMERA
            or _DUKE_FRAME.match(frames[0])
        )
        return bool((re.compile(r"\d") if is_person else _SAYS_TRACKLET).search(inner.name))

    everyone = _below_cameras(folder)
    people = everyone[:_SAMPLE_SIZE]
    # No set has many places and far fewer people, so folders 1, 2, 3 in each count tracklets.
    names = {inner.name for person in people for inner in subfolders(person)}
    if all(map(str.isdecimal, names)) and min(map(int, names), default=2) < 2:
        are_people |= len(everyone) >= max(_MANY_PLACES, 2 * len(names))
    count = sum(
        len(sample_images(person, 0)) < 2  # a cover picture is only a stray
        and any(is_tracklet(inner, person) for inner in _below_cameras(person)[:3])
        for person in people
    )
    return count >= least and 2 * count > len(people)


def _has_tracklets(root: Path) -> bool:
    if not (splits := split_folders(root)):
        return _holds_tracklets(root, 2)
    # Places would be in every split, and people are either trained on or tested on.
    names = {split: {each.name for each in subfolders(folder)} for folder, split in splits.items()}
    trained, tested = names.get("train"), names.get("query") or names.get("test")
    are_people = bool(trained and tested and trained.isdisjoint(tested))
    return any(_holds_tracklets(folder, 1) for folder in splits) or (
        are_people and all(_holds_tracklets(folder, 1, are_people) for folder in splits)
    )


def _may_be_cameras(names: list[str]) -> bool:
    """Whether the top folders may be places, as in `door/ana/1.jpg` or `door/ana-1.jpg`."""
    tops, people, albums, fields = set(), set(), set(), Counter[tuple[str, str]]()
    for top, inner, *rest in (name.split("/") for name in names if "/" in name):
        tops.add(top)
        if rest and camera_in(f"{inner}/") == NO_CAMERA:
            albums.add((top, inner))
            continue
        people.add(top)
        if (first := _FIRST_FIELD.match(inner)) and camera_of(first[1]) == NO_CAMERA:
            fields[top, first[1]] += 2 if first[2] else 1  # a lone 0001_x.jpg counts the photos
    if 2 * len(people) < len(tops) or 2 * sum(map(is_camera_name, tops)) > len(tops):
        return True
    if all(re.fullmatch(rf"(?i){_PERSON}|-?\d+|[a-z]\d{{4,}}|track.*", top) for top in tops):
        return False
    # People would recur from place to place, and be no fewer than the places.
    seen = [field for (_, field), count in fields.items() if count > 1]
    seen += [inner for top, inner in albums if top not in people]
    return sum(count > 1 for count in Counter(seen).values()) >= max(len(tops), 2)


def _parse(root: Path, request: Request, in_tracklets: bool) -> list[Record]:
    splits = split_folders(root) if in_tracklets or _has_splits(root) else {}
    if splits:
        report_outside(root, request)
    records: list[Record] = []
    for folder, split in (splits or {root: ""}).items():
        if is_spare(split, splits.values()):
            count_left_out(folder, request)
            continue
        names = request.images(folder)
        if not (in_tracklets or camera_folders(folder)) and _may_be_cameras(names):
            raise DataError(
                f"{folder}: its folders may be cameras or places, and not identities; say what the "
                f"paths mean, as in {pattern_remedy(root)}"
            )
        records += _records(folder, names, split, in_tracklets, request)
    return _with_cameras_for_all_or_none(records, request)


def _records(
    folder: Path, names: list[str], split: str, in_tracklets: bool, request: Request
) -> Iterator[Record]:
    is_by_camera, groups = bool(camera_folders(folder)), defaultdict(list)
    for name in names:
        groups[name.rpartition("/")[0] if in_tracklets else name].append(name)
    template = "{camera}/" * is_by_camera + "{identity}/" + "{tracklet}/" * in_tracklets + "*"
    for own in groups.values():
        *folders, file = name_key(own[0]).split("/")
        camera = camera_of(folders.pop(0)) if is_by_camera and folders else NO_CAMERA
        if is_by_camera and not folders and (stated := _STATED_IDENTITY.search(file)):
            folders = [stated[1] or stated[2]]
        below = [inner for inner in folders[1:] if camera_of(inner) == NO_CAMERA]
        paths = [f"{folder}/{name}" for name in own]
        if (
            not folders
            or is_by_camera == (camera == NO_CAMERA)
            or (in_tracklets and len(below) != 1)
        ):
            request.strays(paths, f"a path like {template} under {folder}")
            continue
        if not is_by_camera:
            duke = _DUKE_FRAME.match(file) if in_tracklets else None
            camera = int(duke[1]) if duke else camera_in("/".join([*folders[1:], file]))
            if camera == camera_of(folders[0]):  # c12/c12_1.jpg names a cow twice
                camera = NO_CAMERA
        record = Record(paths[0], folders[0], camera, split)
        yield tracklet_of(record, paths) if in_tracklets else record


def _with_cameras_for_all_or_none(records: list[Record], request: Request) -> list[Record]:
    named = [record for record in records if record.camera != NO_CAMERA]
    if len(named) in (0, len(records)):
        return records
    # Where nobody has two cameras, no query could be scored with them: there is one way to read it.
    seen = {(record.identity, record.camera) for record in named}
    if request.options.ignore_cameras or len(seen) == len({identity for identity, _ in seen}):
        request.report.note("cameras in some names ignored", named[0].path, len(named))
        return [record._replace(camera=NO_CAMERA) for record in records]
    expected = (
        f"a camera in the name, as {named[0].path} has (ignore_cameras=True, --ignore-cameras, "
        "reads the set without cameras)"
    )
    request.strays((record.path for record in records if record.camera == NO_CAMERA), expected)
    return named


IDENTITY_FOLDERS = Layout(
    "a folder per identity", _has_identities, partial(_parse, in_tracklets=False)
)
TRACKLET_FOLDERS = Layout(
    "folders of identity and tracklet", _has_tracklets, partial(_parse, in_tracklets=True)
)
