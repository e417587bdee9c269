"""The layouts of the published re-ID benchmarks."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gluon_reid.core.files import list_images
from gluon_reid.formats.common.image_listing import list_photos
from gluon_reid.formats.common.splits import folders_named, split_folders
from gluon_reid.formats.reid.manifest import without_repeats
from gluon_reid.formats.reid.mars import MARS
from gluon_reid.formats.reid.records import SPLITS, Layout, Record, Request
from gluon_reid.formats.reid.vehicle_id import VEHICLE_ID
from gluon_reid.formats.tables.reading import Row, Table, read_table

_ID_AND_CAMERA = re.compile(r"(-1|\d{1,18})_c(\d{1,9})(?!\d)", re.ASCII | re.IGNORECASE)
_MARKET_FOLDERS = ("bounding_box_train", "query", "bounding_box_test")


@dataclass(frozen=True)
class _NamedFiles:
    """A folder per split, of files whose names start with the identity and the camera."""

    name: str
    # Those of train, query and gallery. None stands for any usual names of splits.
    folders: tuple[str, str, str] | None
    example: str
    # What follows the camera. It only tells apart the sets that share their folders' names.
    signature: str | None = None

    def splits(self, root: Path) -> dict[Path, str]:
        if self.folders is None:
            return split_folders(root)
        found = folders_named(root, self.folders)
        return {folder: SPLITS[self.folders.index(name)] for name, folder in found.items()}

    def matches(self, root: Path) -> bool:
        splits = self.splits(root)
        present = [f for split in ("train", "gallery") for f in splits if splits[f] == split]
        if not present or self.signature is None:
            return bool(present)
        names = list_images(present[0])
        sample = names[:: len(names) // 20 + 1]
        pattern = re.compile(_ID_AND_CAMERA.pattern + self.signature, _ID_AND_CAMERA.flags)
        return sum(bool(pattern.match(name)) for name in sample) * 2 > len(sample)

    def parse(self, root: Path, request: Request) -> Iterator[Record]:
        splits = self.splits(root)
        _refuse_linked_splits(splits, request)
        if "gallery" in splits.values():
            splits = _without_test(splits, request)
        # What becomes of `val` and `test` depends on the other splits.
        wanted = request.splits if set(splits.values()) <= set(SPLITS) else splits.values()
        for folder, split in splits.items():
            if split not in wanted:
                continue
            for file in list_photos(folder, request.report):
                if match := _ID_AND_CAMERA.match(file.rpartition("/")[2]):
                    # Only the number counts: "2" and "0002" are one person.
                    yield Record(f"{folder}/{file}", _as_id(match[1]), int(match[2]), split)
                else:
                    expected = f"a name like <id>_c<camera>..., such as {self.example}"
                    request.unmatched(folder / file, expected)

    def layout(self) -> Layout:
        return Layout(self.name, self.matches, self.parse)


def _refuse_linked_splits(splits: dict[Path, str], request: Request) -> None:
    trained = {os.path.realpath(folder) for folder, split in splits.items() if split == "train"}
    for folder, split in splits.items():
        if split not in ("train", "val") and os.path.realpath(folder) in trained:
            request.report.error(
                folder, "is the training folder, through a link; give it the images to test on"
            )


def _without_test(splits: dict[Path, str], request: Request) -> dict[Path, str]:
    """Beside a gallery, `test` is usually the queries and the gallery together."""
    for folder, split in splits.items():
        if split == "test":
            count = len(list_images(folder, recursive=True, every_name=True))
            request.report.note(f"images in {folder.name} left out", folder, count)
    return {folder: split for folder, split in splits.items() if split != "test"}


def _as_id(digits: str) -> str:
    return digits if digits == "-1" else f"{int(digits):04d}"


_MSMT_CAMERA = re.compile(r"-?\d+_\d+_c?(\d{1,9})_", re.ASCII)
_MSMT_FOLDERS = {"train": ("mask_train_v2", "train"), "test": ("mask_test_v2", "test")}
_MSMT_LISTS = {"train": "train", "val": "train", "query": "test", "gallery": "test"}


def _is_msmt17(root: Path) -> bool:
    return any((root / f"list_{split}.txt").is_file() for split in SPLITS) and any(
        (root / name).is_dir() for names in _MSMT_FOLDERS.values() for name in names
    )


def _parse_msmt17(root: Path, request: Request) -> Iterator[Record]:
    for split, part in _MSMT_LISTS.items():
        listing = root / f"list_{split}.txt"
        if ("train" if split == "val" else split) not in request.splits or not listing.is_file():
            continue
        second, first = (root / name for name in _MSMT_FOLDERS[part])
        if split == "val" and not listing.stat().st_size:
            continue
        folder = second if second.is_dir() else first
        table = read_table(listing, folder, request.report, request.options.encoding)
        yield from without_repeats(table, _msmt17_photos(table, split, request), request.report)


def _msmt17_photos(table: Table, split: str, request: Request) -> Iterator[tuple[Row, Record]]:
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
                "a name like <id>_<index>_<camera>_..., such as 0000_000_01_0303morning_0008_0.jpg",
            )
        else:
            # Without its zeros, id 0 is not taken for a distractor: here it is a person.
            yield row, Record(row.image, str(int(identity)), int(camera[1]), split)


MARKET_STYLE = tuple(
    files.layout()
    for files in (
        _NamedFiles("DukeMTMC-reID", _MARKET_FOLDERS, "0005_c2_f0046985.jpg", r"_f\d"),
        _NamedFiles("CUHK03-NP", _MARKET_FOLDERS, "0001_c1_1.png", r"_\d+\.png"),
        _NamedFiles("Market-1501", _MARKET_FOLDERS, "0002_c1s1_000451_03.jpg"),
    )
)
BENCHMARKS = (
    *MARKET_STYLE,
    _NamedFiles(
        "VeRi-776", ("image_train", "image_query", "image_test"), "0002_c002_00030600_0.jpg"
    ).layout(),
    Layout("MSMT17", _is_msmt17, _parse_msmt17),
    MARS,
    VEHICLE_ID,
    _NamedFiles("Market-style names", None, "0002_c1s1_000451_03.jpg", signature="").layout(),
)
