"""A folder per identity, under the root, under a folder per split or under one per camera."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import list_images
from gluon_reid.core.text import name_key
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.splits import repeats_splits, split_folders, subfolders
from gluon_reid.formats.reid.records import Layout, Record, Request

# "c3", "cam03" or "c3s1" as a word of the path. The strict ends keep hashes from matching.
_CAMERA = re.compile(
    r"(?:^|[/_ -])c(?:am(?:era)?[_ -]?)?(\d{1,3})(?:s\d+)?(?=[/_ .-])", re.ASCII | re.IGNORECASE
)
# "cam3", "cam_b" or "camB", but not "Cami".
_CAMERA_FOLDER = re.compile(
    r"(?i:cam(?:era)?)(?:[_ -]?(\d{1,3})|[_ -]([a-zA-Z])|(?<=[ma])([A-Z]))", re.ASCII
)
_SHORT_CAMERA_FOLDER = re.compile(r"[cC](\d{1,3})", re.ASCII)
_STATED_IDENTITY = re.compile(
    r"(?:^|[_ -])((?:person|subject|vehicle|pid|id)[_ -]?\d+)(?=[_ .-])|^(-1|\d+)_c\d",
    re.ASCII | re.IGNORECASE,
)
_LEADING_NUMBER = re.compile(r"(\d{1,5})[_-]", re.ASCII)
_PRID_FOLDERS = ("single_shot", "multi_shot")
_PRID_SHARED = "person_0200"


def camera_in(path: str) -> int:
    """The camera that a word of `path`, or the folder that it starts with, names."""
    if match := _CAMERA.search(path):
        return int(match[1])
    return camera_of(path.partition("/")[0])


def camera_of(folder: str) -> int:
    """Lettered cameras are numbered from 1."""
    if match := _CAMERA_FOLDER.fullmatch(folder) or _SHORT_CAMERA_FOLDER.fullmatch(folder):
        name = match[match.lastindex or 0]
        return int(name) if name.isdecimal() else ord(name.lower()) - ord("a") + 1
    return NO_CAMERA


def images_in(folder: Path) -> list[str]:
    try:
        return list_images(folder)
    except DataError:
        return []


def _is_identity(folder: Path) -> bool:
    """Whether it holds images, itself or in a folder per camera."""
    return bool(images_in(folder)) or any(
        camera_in(inner.name + "/") != NO_CAMERA and images_in(inner)
        for inner in subfolders(folder)
    )


def camera_folders(folder: Path) -> list[Path]:
    """The folders in `folder`, if most of them are cameras and not identities."""
    folders = subfolders(folder)
    cameras = [inner for inner in folders if camera_of(inner.name) != NO_CAMERA]
    if 2 * len(cameras) <= len(folders):
        return []
    if all(_CAMERA_FOLDER.fullmatch(camera.name) for camera in cameras):
        return cameras
    # "c01" may be a cow or a class. It is a camera if people recur under such folders.
    people = Counter(inner.name for camera in cameras for inner in subfolders(camera))
    recur = any(n > 1 and camera_of(name) == NO_CAMERA for name, n in people.items())
    return cameras if recur else []


def _holds_identities(folder: Path, least: int) -> bool:
    if cameras := camera_folders(folder):
        return any(
            any(map(images_in, subfolders(camera))) or any(map(_identity_in, images_in(camera)))
            for camera in cameras
        )
    return len(list(islice(filter(_is_identity, subfolders(folder)), least))) == least


def _identity_in(file: str) -> str | None:
    match = _STATED_IDENTITY.search(file) or _LEADING_NUMBER.match(file)
    return match[match.lastindex or 0] if match else None


def _has_splits(root: Path) -> bool:
    return any(_holds_identities(folder, 1) for folder in split_folders(root))


def _matches(root: Path) -> bool:
    # Folders called train and test that hold bare images are not two people.
    return _has_splits(root) or (len(split_folders(root)) < 2 and _holds_identities(root, 2))


def _parse(root: Path, request: Request) -> Iterator[Record]:
    splits = {root: ""}
    if _has_splits(root):
        splits = split_folders(root)
        report_outside(root, splits, request)
    photos = [p for folder, split in splits.items() for p in _photos(folder, split, request)]
    yield from with_cameras_for_all_or_none(photos, request)


def report_outside(root: Path, splits: dict[Path, str], request: Request) -> None:
    strays = [root / name for name in list_photos(root, request.report, recursive=False)]
    for folder in subfolders(root):
        if folder in splits:
            continue
        if repeats_splits(folder):
            count = len(list_images(folder, recursive=True, every_name=True))
            request.report.note(f"images in {folder.name} left out", folder, count)
        else:
            strays += [folder / name for name in list_photos(folder, request.report)]
    for path in strays:
        layout = "<train, val, query, gallery or test>/<identity>/<image>"
        request.unmatched(path, f"a path like {layout} under {root}")


def _photos(folder: Path, split: str, request: Request) -> Iterator[Record]:
    names = list_photos(folder, request.report)
    if camera_folders(folder):
        yield from _photos_by_camera(folder, names, split, request)
        return
    _doubt_the_order(folder, names, request.report)
    for name in names:
        identity, _, file = name.partition("/")
        if file:
            yield Record(f"{folder}/{name}", name_key(identity), camera_in(file), split)
        else:
            request.unmatched(folder / name, f"a path like <identity>/<image> under {folder}")


def _photos_by_camera(
    folder: Path, names: list[str], split: str, request: Request
) -> Iterator[Record]:
    for name in names:
        top, _, rest = name.partition("/")
        inner, _, file = rest.partition("/")
        camera, identity = camera_of(top), inner if file else _identity_in(inner)
        if camera == NO_CAMERA or not identity:
            paths = "<camera>/<identity>/<image> or <camera>/person07_<any>.jpg"
            request.unmatched(folder / name, f"a path like {paths} under {folder}")
            continue
        if not file and not _STATED_IDENTITY.search(inner):
            kind = "images whose name's first number was taken as the identity"
            request.report.repaired(kind, folder / name)
        # PRID 2011 numbers each camera's people alike, though only the first 200 are the same.
        if folder.name in _PRID_FOLDERS and identity > _PRID_SHARED and identity.startswith("pers"):
            identity = f"{top}/{identity}"
        yield Record(f"{folder}/{name}", name_key(identity), camera, split)


def _doubt_the_order(folder: Path, names: list[str], report: Report) -> None:
    """In `door/ana` and `yard/ana`, nothing but their numbers tells the places from the people."""
    parents = defaultdict(set)
    for top, _, inner in {name.rpartition("/")[0].partition("/") for name in names}:
        if inner and camera_in(inner + "/") == NO_CAMERA:
            parents[inner].add(top)
    recurring = sorted(inner for inner, tops in parents.items() if len(tops) > 1)
    if len(recurring) > len(tops := set().union(*parents.values())):
        report.repaired(
            "folders read as identities, though the same names recur inside them (if they are "
            "cameras, call them cam1, cam2 and so on)",
            f"{folder / min(tops)}, with {recurring[0]}",
            len(tops),
        )


def with_cameras_for_all_or_none(photos: list[Record], request: Request) -> Iterator[Record]:
    named = sum(photo.camera != NO_CAMERA for photo in photos)
    by_chance = named * 2 <= len(photos)
    if named and by_chance:
        request.report.note("cameras in names ignored, as most names have none", count=named)
    for photo in photos:
        if by_chance or (named < len(photos) and request.options.ignore_cameras):
            yield photo._replace(camera=NO_CAMERA)
        elif photo.camera != NO_CAMERA:
            yield photo
        else:
            request.unmatched(
                photo.path,
                "a camera in the name, such as c2_0001.jpg, as most images here have "
                "(ignore_cameras=True reads the set without cameras)",
            )


IDENTITY_FOLDERS = Layout("a folder per identity", _matches, _parse)
