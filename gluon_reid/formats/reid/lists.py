"""Benchmarks that list their images in text files: MSMT17, VehicleID and VERI-Wild.

The vehicle sets have test lists of several sizes. A list's path stands for its set, tested on it.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import list_files, list_images
from gluon_reid.core.text import read_text
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.paths import stem
from gluon_reid.formats.common.splits import folders_named
from gluon_reid.formats.reid.patterns import paths_match
from gluon_reid.formats.reid.records import SPLITS, Layout, Record, Request
from gluon_reid.formats.reid.splits import draw_single_shot
from gluon_reid.formats.tables.reading import MAX_TABLE_BYTES
from gluon_reid.formats.tables.splitting import split_table

_NUMBER = r"(-1|[0-9]{1,18})(?:\.0+)?"
_MSMT_NAME = r"(?:\S+/)?-?\d+_\d+_c?([0-9]{1,9})_\S+"
_MSMT_FOLDERS = ("mask_{}_v2", "{}")
_MSMT_LISTS = {"train": "train", "val": "train", "query": "test", "gallery": "test"}
_VEHICLE_ID_TEST = re.compile(r"test_list_([0-9]+)\.txt")
_WILD_TEST = re.compile(r"test_([0-9]+)(_id)?\.txt")

# Gives the path, identity and camera in a row, or None if it has another form.
_RowParser = Callable[[str], tuple[str, str, int] | None]


def _rows(listing: Path, request: Request) -> Iterator[tuple[int, list[str]]]:
    def is_data(cells: list[str]) -> bool:
        return len(cells) > 1 and bool(re.fullmatch(_NUMBER, cells[1].strip()))

    text = read_text(listing, MAX_TABLE_BYTES, request.options.encoding)
    for line, cells in split_table(text.replace("\\", "/"), listing, is_data):
        yield line, [cell.strip() for cell in cells]


def _read_list(
    listing: Path, split: str, parse: _RowParser, expected: str, request: Request
) -> list[Record]:
    report, records = request.report, dict[str, Record]()
    for line, cells in _rows(listing, request):
        where, row = f"{listing}, line {line}", " ".join(cells)
        if (found := parse(row)) and os.path.isfile(found[0]):
            # Without its zeros, id 0 is not taken for a distractor: here it is somebody.
            record = Record(found[0], str(int(found[1])), found[2], split)
            if (first := records.setdefault(record.path, record)) != record:
                report.error(where, f"{cells[0]} has identity {first.identity} above; delete one")
            elif first is not record:
                report.repaired("repeated rows skipped", where)
        elif row.startswith("#") or not (records or found or row[:1].isdecimal()):
            report.note("titles and comments", where)
        elif found:
            problem = f"found {cells[0]!r}, which names none of the images; restore {found[0]}"
            request.unmatched(where, problem, "rows without an image, left out")
        else:
            problem = f"found {row!r}, but expected {expected}; correct the line"
            request.unmatched(where, problem, "rows of another form, left out")
    if not records and not report.problems and split != "val":
        raise DataError(f"{listing}: expected lines of {expected}, found none; restore it")
    return list(records.values())


def _msmt17_folder(root: Path, part: str) -> Path:
    second, first = (root / name.format(part) for name in _MSMT_FOLDERS)
    return second if second.is_dir() else first


def _is_msmt17(root: Path) -> bool:
    return any((root / f"list_{split}.txt").is_file() for split in SPLITS) and any(
        paths_match(_msmt17_folder(root, part), _MSMT_NAME) for part in ("train", "test")
    )


def _parse_msmt17(root: Path, request: Request) -> Iterator[Record]:
    def parse(folder: Path, row: str) -> tuple[str, str, int] | None:
        match = re.fullmatch(f"({_MSMT_NAME}) {_NUMBER}", row)
        return match and (os.path.normpath(f"{folder}/{match[1]}"), match[3], int(match[2]))

    expected = "{identity}_*_{camera}_* and an id, such as '0000/0000_000_01_0303noon_0008_0.jpg 0'"
    for split, part in _MSMT_LISTS.items():
        listing, folder = root / f"list_{split}.txt", _msmt17_folder(root, part)
        if split.replace("val", "train") in request.splits and listing.is_file():
            yield from _read_list(listing, split, partial(parse, folder), expected, request)


def _vehicle_files(
    path: Path, images: str, test_list: re.Pattern[str]
) -> tuple[Path, Path, Path | None]:
    """The folder of lists, that of images, and the test list: `path` itself, or the smallest."""
    root = path.parent.parent if test_list.fullmatch(path.name) else path
    own = {name: root / name for name in ("train_test_split", images)}
    lists, folder = (own | folders_named(root, own)).values()
    found = map(test_list.fullmatch, list_files(lists, (".txt",)) if lists.is_dir() else ())
    smallest = min(filter(None, found), key=lambda match: int(match[1]), default=None)
    return lists, folder, path if path.is_file() else smallest and lists / smallest[0]


def _is_vehicle_set(path: Path, images: str, test_list: re.Pattern[str], mark: str) -> bool:
    lists, folder, tested = _vehicle_files(path, images, test_list)
    return lists.is_dir() and folder.is_dir() and (bool(tested) or (lists / mark).is_file())


def _parse_vehicle_id(path: Path, request: Request) -> Iterator[Record]:
    lists, images, tested = _vehicle_files(path, "image", _VEHICLE_ID_TEST)
    names = list_images(images)
    files = {stem(name).lstrip("0"): name for name in names}  # as a spreadsheet saves 0039138
    files |= {stem(name): name for name in names}

    def parse(row: str) -> tuple[str, str, int] | None:
        match = re.fullmatch(rf"(\S+) {_NUMBER}", row)
        return match and (f"{images}/{files.get(match[1], match[1])}", match[2], NO_CAMERA)

    expected = "an image and its identity, such as '0039138 16096'"
    if "train" in request.splits and (lists / "train_list.txt").is_file():
        yield from _read_list(lists / "train_list.txt", "train", parse, expected, request)
    if set(request.splits) != {"train"} and tested:
        records = _read_list(tested, "test", parse, expected, request)
        request.report.note(f"images in {tested.name}", count=len(records))
        yield from draw_single_shot(records, request.options.split_seed)


def _parse_veri_wild(path: Path, request: Request) -> Iterator[Record]:
    """A row is `vehicle/image`, perhaps with label and camera, or else `vehicle_info` has it."""
    lists, images, gallery = _vehicle_files(path, "images", _WILD_TEST)
    rows = _rows(info, request) if (info := lists / "vehicle_info.txt").is_file() else ()
    cameras = {cells[0].removesuffix(".jpg"): cells[1] for _, cells in rows if len(cells) > 1}

    def parse(row: str) -> tuple[str, str, int] | None:
        match = re.fullmatch(r"(([0-9]{1,18})/\w+)(?:\.jpg)?(?: \S+ (\S+)| .*)?", row)
        camera = match and re.fullmatch(_NUMBER, match[3] or cameras.get(match[1], ""))
        return match and camera and (f"{images}/{match[1]}.jpg", match[2], int(camera[1]))

    train = [lists / "train_list.txt", lists / "train_list_start0.txt"]
    listings = {"train": next(filter(Path.is_file, train), train[0])}
    if gallery:
        listings |= {"query": lists / f"{gallery.stem}_query.txt", "gallery": gallery}
    expected = "an image such as '00001/000001', with its camera in vehicle_info.txt"
    for split, listing in listings.items():
        if split in request.splits and listing.is_file():
            yield from _read_list(listing, split, parse, expected, request)


LISTED = (
    Layout("MSMT17", _is_msmt17, _parse_msmt17, shares_identities=False),
    Layout(
        "VehicleID",
        lambda path: _is_vehicle_set(path, "image", _VEHICLE_ID_TEST, "train_list.txt"),
        _parse_vehicle_id,
    ),
    Layout(
        "VERI-Wild",
        lambda path: _is_vehicle_set(path, "images", _WILD_TEST, "vehicle_info.txt"),
        _parse_veri_wild,
    ),
)
