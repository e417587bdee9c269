"""The layouts of the published re-ID benchmarks: most are a row of path templates."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gluon_reid.formats.common.splits import subfolders
from gluon_reid.formats.reid.manifest import VRIC, without_repeats
from gluon_reid.formats.reid.mars import MARS
from gluon_reid.formats.reid.patterns import read_patterns, some_images, start_folders
from gluon_reid.formats.reid.records import SPLITS, Layout, Record, Request
from gluon_reid.formats.reid.vehicles import VEHICLE_ID, VERI_WILD
from gluon_reid.formats.tables.columns import Row, Table
from gluon_reid.formats.tables.reading import read_table


def _by_pattern(
    name: str,
    templates: dict[str, str],
    example: str,
    mark: str = "",
    folder: str = "",
    amend: Callable[[Record], Record] | None = None,
) -> Layout:
    """A benchmark whose paths say everything.

    Args:
        name: What it is called.
        templates: That of each split's paths, or under "" that of all.
        example: An image's name, for errors.
        mark: Where the folders' names are not enough to know it by, a regular expression for the
            start of its paths below them.
        folder: The name that its root must have.
        amend: Corrects each record.
    """

    def matches(root: Path) -> bool:
        if folder and root.name.lower() != folder:
            return False
        starts = {split: start for start, split, _ in start_folders(root, templates)}
        start = next((starts[split] for split in ("train", "gallery", "") if split in starts), None)
        if start is None or not mark:
            return start is not None
        names = some_images(start)
        return 2 * sum(bool(re.match(mark, name, re.IGNORECASE)) for name in names) > len(names)

    def parse(root: Path, request: Request) -> list[Record]:
        records = read_patterns(root, templates, request, example)
        return list(map(amend, records)) if amend else records

    return Layout(name, matches, parse)


def _in_folders(template: str, *folders: str) -> dict[str, str]:
    return {split: f"{folder}/{template}" for split, folder in zip(SPLITS, folders, strict=True)}


def _prid_identity(record: Record) -> Record:
    """PRID numbers each camera's people alike, though only the first 200 are the same."""
    if record.identity <= "person_0200":
        return record
    return record._replace(identity=f"cam_{'a' if record.camera == 1 else 'b'}/{record.identity}")


_MSMT_CAMERA = re.compile(r"-?\d+_\d+_c?(\d{1,9})_", re.ASCII)
_MSMT_FOLDERS = {"train": ("mask_train_v2", "train"), "test": ("mask_test_v2", "test")}
_MSMT_LISTS = {"train": "train", "val": "train", "query": "test", "gallery": "test"}


def _is_msmt17(root: Path) -> bool:
    return any((root / f"list_{split}.txt").is_file() for split in SPLITS) and any(
        _MSMT_CAMERA.match(os.path.basename(image))
        for names in _MSMT_FOLDERS.values()
        for name in names
        for inner in (root / name, *subfolders(root / name)[:1])
        for image in some_images(inner)
    )


def _parse_msmt17(root: Path, request: Request) -> Iterator[Record]:
    for split, part in _MSMT_LISTS.items():
        listing = root / f"list_{split}.txt"
        if ("train" if split == "val" else split) not in request.splits or not listing.is_file():
            continue
        second, first = (root / name for name in _MSMT_FOLDERS[part])
        if split == "val" and not listing.stat().st_size:
            continue
        folder, options = second if second.is_dir() else first, request.options
        table = read_table(
            listing, folder, request.report, options.encoding, skip_unmatched=options.skip_unmatched
        )
        yield from without_repeats(_msmt17_records(table, split, request), request.report)


def _msmt17_records(
    table: Table, split: str, request: Request
) -> Iterator[tuple[Table, Row, Record]]:
    for row in table.rows:
        identity = row.cells[table.path_column == 0].strip()
        camera = _MSMT_CAMERA.match(os.path.basename(row.image))
        if not re.fullmatch(r"-1|[0-9]{1,18}", identity):
            request.report.error(
                table.where(row), f"expected a numeric id, found {identity!r}; correct the line"
            )
        elif camera is None:
            request.unmatched(
                f"{table.where(row)} ({row.image})",
                "a name like {identity}_*_{camera}_*, such as 0000_000_01_0303morning_0008_0.jpg",
            )
        else:
            # Without its zeros, id 0 is not taken for a distractor: here it is a person.
            yield table, row, Record(row.image, str(int(identity)), int(camera[1]), split)


_NAMED = "**/{identity:d}_c{camera:d}*"
_MARKET = _in_folders(_NAMED, "bounding_box_train", "query", "bounding_box_test")
_VERI = _in_folders(_NAMED, "image_train", "image_query", "image_test")
_LTCC = _in_folders("{identity:d}_*_c{camera:d}_*", "train", "query", "test")
_PRCC = {  # Camera C saw other clothes than A. B, which saw the same, is another protocol.
    "train": "train/{identity}/{camera}_*",
    "val": "val/{identity}/{camera}_*",
    "query": "test/{camera:C}/{identity}/*",
    "gallery": "test/{camera:A}/{identity}/*",
}
_OCCLUDED = {
    "query": "occluded_body_images/**/{identity:d}_*",
    "gallery": "whole_body_images/**/{identity:d}_*",
}

MARKET_STYLE = (
    _by_pattern("DukeMTMC-reID", _MARKET, "0005_c2_f0046985.jpg", r"-?\d+_c\d+_f\d"),
    _by_pattern("CUHK03-NP", _MARKET, "0001_c1_1.png", r"-?\d+_c\d+_\d+\.png"),
    _by_pattern("Market-1501", _MARKET, "0002_c1s1_000451_03.jpg"),
)
BENCHMARKS = (
    *MARKET_STYLE,
    _by_pattern("VeRi-776", _VERI, "0002_c002_00030600_0.jpg"),
    Layout("MSMT17", _is_msmt17, _parse_msmt17, shares_identities=False),
    *(MARS, VEHICLE_ID, VERI_WILD, VRIC),
    _by_pattern("LTCC", _LTCC, "001_2_c4_000010.png", r"\d+_\d+_c\d+_\d+\."),
    _by_pattern("PRCC", _PRCC, "A_cropped_rgb001.jpg", r"\d+/([ABC]_)?cropped_rgb"),
    _by_pattern("Occluded-REID", _OCCLUDED, "001_01.tif"),
    _by_pattern(
        "iLIDS-VID",
        {"": "cam{camera:d}/{identity}/{tracklet}*"},
        "cam1_person001_00317.png",
        r"cam\d/person\d+/cam\d_person\d+_\d+\.",
    ),
    _by_pattern(
        "PRID 2011",
        {"": "cam_{camera}/{identity}/{tracklet}*"},
        "0001.png",
        r"cam_[ab]/person_\d{4}/",
        "multi_shot",
        _prid_identity,
    ),
    _by_pattern(
        "PRID 2011",
        {"": "cam_{camera}/{identity}"},
        "person_0001.png",
        r"cam_[ab]/person_\d{4}\.",
        "single_shot",
        _prid_identity,
    ),
    _by_pattern(
        "VIPeR", {"": "cam_{camera}/{identity}_*"}, "007_45.bmp", r"cam_[ab]/\d+_", "viper"
    ),
    _by_pattern(
        "Market-style names", {"": f"{{split}}/{_NAMED}"}, "0002_c1_any.jpg", r"-?\d+_c\d[^/]*$"
    ),
)
