"""VehicleID (Liu et al., 2016) and VERI-Wild (Lou et al., 2019): images, and lists of them.

Both have test sets of several sizes. The path of a test list stands for its set, tested on it.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import list_files, list_images
from gluon_reid.core.text import read_text
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.splits import folders_named
from gluon_reid.formats.reid.records import Layout, Record, Request
from gluon_reid.formats.reid.splits import draw_single_shot
from gluon_reid.formats.tables.reading import MAX_TABLE_BYTES
from gluon_reid.formats.tables.splitting import split_table

_LISTS = "train_test_split"
_VEHICLE_ID_TEST = re.compile(r"test_list_(\d+)\.txt", re.ASCII)
_WILD_TEST = re.compile(r"test_(\d+)(_id)?\.txt", re.ASCII)
_WILD_NAME = re.compile(r"(\d{1,18})[/\\](\w+)(\.jpg)?", re.ASCII)
_NUMBER = re.compile(r"(-1|\d{1,18})(?:\.0+)?", re.ASCII)


def _folders(path: Path, test_list: re.Pattern[str], images: str) -> list[Path]:
    """The folder of lists and that of images, if both are there."""
    root = path.parent.parent if test_list.fullmatch(path.name) else path
    folders = folders_named(root, (_LISTS, images))
    return list(folders.values()) if len(folders) == 2 else []


def _test_list(path: Path, folder: Path, test_list: re.Pattern[str]) -> Path | None:
    """The list that `path` is, or else the smallest."""
    found = filter(None, map(test_list.fullmatch, list_files(folder, (".txt",))))
    smallest = min(found, key=lambda match: int(match[1]), default=None)
    return path if path.is_file() else folder / smallest[0] if smallest else None


def _is_vehicle_id(path: Path) -> bool:
    return any(
        (lists / "train_list.txt").is_file() or _test_list(path, lists, _VEHICLE_ID_TEST)
        for lists in _folders(path, _VEHICLE_ID_TEST, "image")[:1]
    )


def _parse_vehicle_id(path: Path, request: Request) -> Iterator[Record]:
    lists, images = _folders(path, _VEHICLE_ID_TEST, "image")
    names = list_images(images)
    # A spreadsheet drops the zeros of 0039138.
    files = {os.path.splitext(name)[0].lstrip("0"): name for name in names}
    files |= {form: name for name in names for form in (os.path.splitext(name)[0], name)}

    def parse_row(cells: list[str]) -> Record | None:
        if len(cells) != 2 or not (match := _NUMBER.fullmatch(cells[1])):
            return None
        return Record(
            f"{images}/{files.get(cells[0], cells[0])}", str(int(match[1])), NO_CAMERA, ""
        )

    expected = "an image and its identity, such as '0039138 16096'"
    if "train" in request.splits and (lists / "train_list.txt").is_file():
        yield from _read_list(lists / "train_list.txt", "train", parse_row, expected, request)
    if set(request.splits) != {"train"} and (listing := _test_list(path, lists, _VEHICLE_ID_TEST)):
        tested = _read_list(listing, "test", parse_row, expected, request)
        request.report.note(f"images in {listing.name}", count=len(tested))
        yield from draw_single_shot(tested, request.options.split_seed)


def _is_veri_wild(path: Path) -> bool:
    return any(
        (lists / "vehicle_info.txt").is_file() or _test_list(path, lists, _WILD_TEST)
        for lists in _folders(path, _WILD_TEST, "images")[:1]
    )


def _parse_veri_wild(path: Path, request: Request) -> Iterator[Record]:
    """A row is `vehicle/image`, perhaps with label and camera, or else `vehicle_info` has it."""
    lists, images = _folders(path, _WILD_TEST, "images")
    info = (
        _rows(lists / "vehicle_info.txt", request) if (lists / "vehicle_info.txt").is_file() else ()
    )
    cameras = {cells[0].removesuffix(".jpg"): cells[1] for _, cells in info if len(cells) > 1}

    def parse_row(cells: list[str]) -> Record | None:
        if not (name := _WILD_NAME.fullmatch(cells[0])):
            return None
        image = f"{name[1]}/{name[2]}"
        camera = _NUMBER.fullmatch(cells[2] if len(cells) == 3 else cameras.get(image, ""))
        return (
            Record(f"{images}/{image}.jpg", str(int(name[1])), int(camera[1]), "")
            if camera
            else None
        )

    train = [lists / "train_list.txt", lists / "train_list_start0.txt"]
    listings = {"train": next(filter(Path.is_file, train), train[0])}
    if gallery := _test_list(path, lists, _WILD_TEST):
        listings |= {"query": lists / f"{gallery.stem}_query.txt", "gallery": gallery}
    expected = "an image such as '00001/000001', with its camera in vehicle_info.txt"
    for split, listing in listings.items():
        if split in request.splits and listing.is_file():
            yield from _read_list(listing, split, parse_row, expected, request)


def _rows(listing: Path, request: Request) -> Iterator[tuple[int, list[str]]]:
    def is_data(cells: list[str]) -> bool:
        return len(cells) > 1 and bool(_NUMBER.fullmatch(cells[1].strip()))

    text = read_text(listing, MAX_TABLE_BYTES, request.options.encoding)
    for line, cells in split_table(text, listing, is_data):
        yield line, [cell.strip() for cell in cells]


def _read_list(
    listing: Path,
    split: str,
    parse_row: Callable[[list[str]], Record | None],
    expected: str,
    request: Request,
) -> list[Record]:
    report, records = request.report, dict[str, Record]()
    for line, cells in _rows(listing, request):
        where, record = f"{listing}, line {line}", parse_row(cells)
        if record and os.path.isfile(record.path):
            if (first := records.setdefault(record.path, record)) != record:
                report.error(
                    where, f"{cells[0]} has identity {first.identity} above; delete one line"
                )
            elif first is not record:
                report.repaired("repeated rows skipped", where)
        elif cells[0].startswith("#") or not (records or record or cells[0][:1].isdecimal()):
            report.note("titles and comments", where)
        elif record is None:
            report.error(where, f"expected {expected}, found {' '.join(cells)!r}; correct the line")
        else:
            problem = (
                f"expected an image, found {cells[0]!r}, which names none; restore {record.path}"
            )
            kind = "rows without an image, left out"
            unmatched(report, request.options.skip_unmatched, where, problem, kind)
    if not records and not report.problems:
        raise DataError(f"{listing}: expected lines of {expected}, found none; restore it")
    return [record._replace(split=split) for record in records.values()]


VEHICLE_ID = Layout("VehicleID", _is_vehicle_id, _parse_vehicle_id)
VERI_WILD = Layout("VERI-Wild", _is_veri_wild, _parse_veri_wild)
