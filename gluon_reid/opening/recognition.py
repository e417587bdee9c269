"""Tell what kind of dataset a path holds, and say so where that is only an assumption."""

from __future__ import annotations

import os
import re
import statistics
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gluon_reid import packing
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, PathLike, expand, list_files, list_images
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.caffe.lmdb_files import is_lmdb
from gluon_reid.formats.classes.reader import class_names, class_root, class_splits
from gluon_reid.formats.common.splits import split_folders, subfolders
from gluon_reid.formats.detection.recognition import detection_format
from gluon_reid.formats.recordio.reader import is_recordio
from gluon_reid.formats.reid.identity_folders import IDENTITY_FOLDERS, camera_in
from gluon_reid.formats.reid.layouts import PLAIN_FOLDERS, find_sets
from gluon_reid.formats.reid.manifest import MANIFEST, is_surely_manifest
from gluon_reid.formats.reid.tracklet_folders import TRACKLET_FOLDERS
from gluon_reid.formats.reid.vehicle_id import VEHICLE_ID
from gluon_reid.formats.shards.dataset import are_shards
from gluon_reid.formats.shards.names import SHARD_SUFFIXES
from gluon_reid.formats.tables.nearby import images_root, tables_near
from gluon_reid.formats.tables.reading import TABLE_SUFFIXES, Table, read_table
from gluon_reid.formats.text.reader import GROUND_TRUTH, SURE_TEXT_HEADINGS
from gluon_reid.images import image_size

_GLANCE = 20  # images
_ROWS = 5000
_TALLEST_TEXT = 128  # pixels
_UPRIGHT = 1.8  # height over width: more than any photo has, and less than a person's crop


class Recognition(NamedTuple):
    """A kind of dataset and, if the evidence for it is weak, what was assumed."""

    kind: str
    assumed: str | None = None


def recognise(path: PathLike, encoding: str | None = None) -> Recognition:
    """Which kind the file or folder at ``path`` is."""
    path = expand(path)
    if not os.path.exists(path):
        raise DataError(f"{path}: there is no such folder or file; check the path")
    if packing.is_pack(path) or packing.pack_splits(path):
        return Recognition("pack")
    if lmdb_folders(path):
        return Recognition("lmdb")
    if record_files(path):
        return Recognition("recordio")
    if path.is_dir():
        kind = detection_format(path)
        return Recognition(kind) if kind else _recognise_folder(path, encoding)
    if path.name.lower().endswith(SHARD_SUFFIXES):
        return Recognition("shards")
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        if VEHICLE_ID.matches(path) or is_surely_manifest(path, encoding):
            return Recognition("reid")
        return _as_text(_glance_at([path], path.parent, encoding))
    if suffix in (".json", ".yaml", ".yml", ".data"):
        return Recognition("coco" if suffix == ".json" else "yolo")
    raise DataError(
        f"{path}: is no kind of dataset that can be read; give a folder, or a COCO .json, a "
        "data.yaml, a .csv table, a pack, or a .rec, .parquet or .tar file"
    )


def lmdb_folders(path: Path) -> list[Path]:
    return [path] if is_lmdb(path) else list(filter(is_lmdb, subfolders(path)))


def record_files(path: Path) -> list[Path]:
    if path.is_dir():
        return [path / name for name in list_files(path, (".rec",))]
    return [path] if is_recordio(path) else []


def _recognise_folder(folder: Path, encoding: str | None) -> Recognition:
    sets = find_sets(folder)
    for layout, root in sets:
        if layout not in PLAIN_FOLDERS and (
            layout is not MANIFEST or is_surely_manifest(root, encoding)
        ):
            return Recognition("reid")
    others: list[str] = []
    names = list_files(folder, IMAGE_SUFFIXES, True, every_name=True, others=others)
    if are_shards(folder, others, bool(names)):
        return Recognition("shards")
    if any(name.lower().endswith(GROUND_TRUTH) for name in others):
        return Recognition("text")
    names = names[:: len(names) // _GLANCE + 1]
    sizes = _sizes(folder, names)
    # Nothing marks file names as labels, but a word's picture is low and wide as no photo is.
    are_lines = _mostly([h <= _TALLEST_TEXT and w >= 2 * h for h, w in sizes])
    tables = tables_near(folder)
    table = _glance_at(tables, folder, encoding)
    roots = [root for _, root in sets if IDENTITY_FOLDERS.matches(root)]
    # A split's folder with a table of its own, and no folders that could be labels.
    is_split = [f.parent in split_folders(folder) and not subfolders(f.parent)[1:] for f in tables]
    is_sure = all(is_split) or (table and table.named(SURE_TEXT_HEADINGS))
    if tables and (are_lines or not roots or is_sure):
        return Recognition("text") if are_lines else _as_text(table)
    are_upright = _mostly([h >= _UPRIGHT * w for h, w in sizes])
    if len(sets) == 1 and sets[0][0] is TRACKLET_FOLDERS and not are_lines:
        assumed = _assumed("the folders are identities, and those in them tracklets", "images")
        return Recognition("reid", None if are_upright else assumed)
    if not roots:
        return Recognition("text" if are_lines else "images")
    if len(class_splits(whole := class_root(folder))) > 1:  # also train/train/ and test/test/
        roots = [whole]
    if _mostly([camera_in(name) != NO_CAMERA for name in _below(roots[0], folder, names)]):
        return Recognition("reid")
    if sets[0][0] is MANIFEST:
        assumed = _assumed("the table's values are identities", "text")
        return Recognition("reid", None if are_upright else assumed)
    return _classes_or_identities(roots[0], are_upright)


def _below(root: Path, folder: Path, names: list[str]) -> list[str]:
    """Paths from `root`, less a last folder such as "c3", which may be a class."""
    inner = (os.path.relpath(folder / name, root).replace(os.sep, "/") for name in names)
    return [re.sub(r"(?i)(^|/)c\d+/(?=[^/]*$)", r"\1", name) for name in inner]


def _classes_or_identities(root: Path, are_upright: bool) -> Recognition:
    """Re-ID is tested on people that it has not seen, and a classifier on the same classes."""
    inside: dict[str, set[str]] = {}
    # Given `pets/train`, the folders in `pets/val` are evidence too.
    splits = class_splits(root)
    if not splits and root in (siblings := class_splits(root.parent)):
        splits = siblings
    for parent, split in splits.items():
        inside.setdefault(split, set()).update(class_names(parent))
    trained = inside.pop("train", set())
    tested = set().union(*inside.values())
    if inside.keys() & {"query", "gallery"} or (trained and tested and not trained & tested):
        return Recognition("reid")
    if trained & tested and are_upright:
        return Recognition("reid", _assumed("the splits share people, not classes", "classes"))
    if trained & tested:
        return Recognition("classes")
    if are_upright:
        return Recognition("reid")
    if not trained and _are_unrelated(subfolders(root)):
        return Recognition("images")
    held_out = "" if trained and root not in splits else ", and some were held out to test on"
    return Recognition(
        "reid", _assumed(f"each folder is an identity{held_out}", "classes", "images")
    )


def _are_unrelated(folders: list[Path]) -> bool:
    """The folders of one set hold like pictures. These share no format, nor any scale."""
    if len(folders) > _GLANCE:
        return False
    images = {folder: names for folder in folders if (names := list_images(folder))}
    suffixes = [{Path(name).suffix.lower() for name in names} for names in images.values()]
    if not suffixes or set.intersection(*suffixes):
        return False
    glances = (_sizes(folder, names[:3]) for folder, names in images.items())
    sides = [statistics.median(map(max, sizes)) for sizes in glances if sizes]
    return bool(sides) and max(sides) >= 16 * min(sides)


def _as_text(table: Table | None) -> Recognition:
    """Texts seldom repeat, and classes and identities do."""
    if table is None or table.named(SURE_TEXT_HEADINGS):
        return Recognition("text")
    for column in table.value_columns():
        cells = table.column(column)
        if 2 * len(set(cells)) > len(cells):
            return Recognition("text")
    return Recognition("text", _assumed("the table's values are texts, though few differ", "reid"))


def _assumed(what: str, *others: str) -> str:
    kinds = " or ".join(map(repr, others))
    return f"it was assumed that {what} (if that is wrong, give {kinds} as kind= or --kind)"


def _glance_at(tables: list[Path], folder: Path, encoding: str | None) -> Table | None:
    """The first table, if it can be read. If not, opening it will say why."""
    with suppress(DataError):
        if tables:
            root = images_root(tables[0], folder)
            table = read_table(tables[0], root, Report(collect=True), encoding, _ROWS)
            return table if table.rows else None
    return None


def _sizes(folder: Path, names: list[str]) -> list[tuple[int, int]]:
    sizes = []
    for name in names:
        with suppress(DataError):
            sizes.append(image_size(folder / name))
    return sizes


def _mostly(answers: list[bool]) -> bool:
    return 2 * sum(answers) > len(answers)
