"""VehicleID (Liu et al., 2016): one folder of images, and lists of `image identity` lines."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import list_files, list_images
from gluon_reid.core.text import read_text
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.splits import folders_named
from gluon_reid.formats.reid.records import Layout, Record, Request
from gluon_reid.formats.reid.splits import draw_single_shot

_LISTS, _IMAGES = "train_test_split", "image"
_TEST_LIST = re.compile(r"test_list_(\d+)\.txt", re.ASCII)
_MAX_LIST_BYTES = 256 << 20
_CELL = re.compile(r"""[^\s,;|"']+""")
_IDENTITY = re.compile(r"(-1|\d{1,18})(?:\.0+)?", re.ASCII)


def _root_of(path: Path) -> Path:
    """A test list stands for its set, tested on that list."""
    return path.parent.parent if _TEST_LIST.fullmatch(path.name) else path


def _matches(path: Path) -> bool:
    folders = folders_named(_root_of(path), (_LISTS, _IMAGES))
    if len(folders) < 2:
        return False
    return (folders[_LISTS] / "train_list.txt").is_file() or bool(_test_lists(folders[_LISTS]))


def _test_lists(folder: Path) -> list[Path]:
    """From the smallest to the largest."""
    found = filter(None, map(_TEST_LIST.fullmatch, list_files(folder, (".txt",))))
    return [folder / match[0] for match in sorted(found, key=lambda match: int(match[1]))]


def _parse(path: Path, request: Request) -> Iterator[Record]:
    lists, images = folders_named(_root_of(path), (_LISTS, _IMAGES)).values()
    names = list_images(images)
    # A spreadsheet drops the zeros of 0039138.
    files = {os.path.splitext(name)[0].lstrip("0"): name for name in names}
    files |= {form: name for name in names for form in (os.path.splitext(name)[0], name)}
    if "train" in request.splits and (lists / "train_list.txt").is_file():
        yield from _read_list(lists / "train_list.txt", images, files, "train", request)
    test_lists = [path] if path.is_file() else _test_lists(lists)
    if set(request.splits) != {"train"} and test_lists:
        tested = _read_list(test_lists[0], images, files, "test", request)
        request.report.note(f"images in {test_lists[0].name}", count=len(tested))
        yield from draw_single_shot(tested, request.options.split_seed)


def _read_list(
    listing: Path, images: Path, files: dict[str, str], split: str, request: Request
) -> list[Record]:
    report, photos = request.report, dict[str, Record]()
    text = read_text(listing, _MAX_LIST_BYTES, request.options.encoding)
    for number, line in enumerate(text.split("\n"), 1):
        cells = _CELL.findall(line)
        if not cells:
            continue
        where, name = f"{listing}, line {number}", files.get(cells[0])
        if not name and (line.startswith("#") or not (photos or cells[0][0].isdecimal())):
            report.note("titles and comments", where)
        elif len(cells) != 2 or not (match := _IDENTITY.fullmatch(cells[1])):
            report.error(
                where,
                f"expected an image and its identity, such as '0039138 16096', found {line!r}; "
                "correct the line",
            )
        elif not name:
            report.error(
                where,
                f"expected the name of an image in {images}, found {cells[0]!r}, which names "
                "none; restore the image, or delete the line",
            )
        else:
            photo = Record(f"{images}/{name}", str(int(match[1])), NO_CAMERA, split)
            if (first := photos.setdefault(name, photo)) != photo:
                report.error(where, f"{name} has identity {first.identity} above; delete one line")
            elif first is not photo:
                report.repaired("repeated rows skipped", where)
    if not photos and not report.problems:
        raise DataError(
            f"{listing}: expected lines such as '0039138 16096', found none; restore it"
        )
    return list(photos.values())


VEHICLE_ID = Layout("VehicleID", _matches, _parse)
