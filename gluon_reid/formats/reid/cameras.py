"""Reads the numbers of cameras from paths, and from the values that name them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.splits import subfolders
from gluon_reid.formats.tables.cells import is_spreadsheet_error

# "c3", "cam03" or "c3s1" as a word of the path. The strict ends keep hashes from matching.
_WORD = re.compile(
    r"(?:^|[/_ -])c(?:am(?:era)?[_ -]?)?(\d{1,3})(?:s\d+)?(?=[/_ .-])", re.ASCII | re.IGNORECASE
)
# "cam3", "cam_b" or "camB", but not "Cami".
_FOLDER = re.compile(
    r"(?i:cam(?:era)?)(?:[_ -]?(\d{1,3})|[_ -]([a-zA-Z])|(?<=[ma])([A-Z]))", re.ASCII
)
_SHORT_FOLDER = re.compile(r"[cC](\d{1,3})", re.ASCII)
_NUMBERED = re.compile(r"(?:c|cam|camera)?[ _-]?0*(\d{1,9})(?:[.,]0+)?", re.ASCII)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # may hold -c123-
_NONE = {"", "-1", "nan", "n/a", "#n/a", "none", "null", "na", "<na>"}


def camera_in(path: str) -> int:
    """The camera that a word of `path`, or the folder that it starts with, names."""
    if match := _WORD.search(_UUID.sub("", path)):
        return int(match[1])
    return camera_of(path.partition("/")[0])


def camera_of(folder: str) -> int:
    """The camera that a folder is named after. Lettered cameras are numbered from 1."""
    if match := _FOLDER.fullmatch(folder) or _SHORT_FOLDER.fullmatch(folder):
        name = match[match.lastindex or 0]
        return int(name) if name.isdecimal() else ord(name.lower()) - ord("a") + 1
    return NO_CAMERA


def is_camera_name(name: str) -> bool:
    """Whether a name can only be a camera's, as `cam2` or `camera_north`, but not `c2` or `Cam`."""
    return bool(_FOLDER.fullmatch(name) or re.match(r"(?i)cam[_-]\w|camera[_ -]\w", name))


def camera_folders(folder: Path) -> list[Path]:
    """The folders in `folder`, if most of them are cameras and not identities."""
    folders = subfolders(folder)
    cameras = [inner for inner in folders if camera_of(inner.name) != NO_CAMERA]
    if 2 * len(cameras) <= len(folders):
        return []
    if all(_FOLDER.fullmatch(camera.name) for camera in cameras):
        return cameras
    # "c01" may be a cow or a class. It is a camera if people recur under such folders.
    people = Counter(inner.name for camera in cameras for inner in subfolders(camera))
    recur = any(n > 1 and camera_of(name) == NO_CAMERA for name, n in people.items())
    return cameras if recur else []


def camera_numbers(values: Iterable[str]) -> dict[str, int]:
    """Each sound value's camera. "2" and "c002" are 2, and names are numbered from 1, in order."""
    counts = Counter(values)
    plain = {
        value: name
        for value in counts
        if not is_spreadsheet_error(value)
        and (name := unicodedata.normalize("NFKC", value).casefold().rstrip(".")) not in _NONE
    }
    matches = {value: _NUMBERED.fullmatch(name) for value, name in plain.items()}
    numbers = {value: int(match[1]) for value, match in matches.items() if match}
    # A stray word among numbers is a slip, and must not become one more camera.
    if 2 * sum(counts[value] for value in numbers) > counts.total():
        return numbers
    ranks = {name: rank for rank, name in enumerate(sorted(set(plain.values())), 1)}
    return {value: ranks[name] for value, name in plain.items()}
