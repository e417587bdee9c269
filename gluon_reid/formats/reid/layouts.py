"""Recognises the layout of a re-ID set, and reads its splits into columns."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gluon_reid.core.columns import frozen, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, RealPaths, expand
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.splits import split_folders, subfolders
from gluon_reid.formats.format import Evidence
from gluon_reid.formats.reid.benchmarks import BENCHMARKS
from gluon_reid.formats.reid.columns import ReidColumns
from gluon_reid.formats.reid.identity_folders import IDENTITY_FOLDERS, camera_folders
from gluon_reid.formats.reid.manifest import MANIFEST, is_surely_manifest
from gluon_reid.formats.reid.mot import MOT
from gluon_reid.formats.reid.records import (
    DISTRACTOR,
    JUNK,
    SPLITS,
    Layout,
    Record,
    ReidOptions,
    Request,
)
from gluon_reid.formats.reid.splits import assign_splits, find_distractor
from gluon_reid.formats.reid.tracklet_folders import TRACKLET_FOLDERS
from gluon_reid.images.crops import frame_of, named_images

# Any folders of pictures may look like these.
PLAIN_FOLDERS = (TRACKLET_FOLDERS, IDENTITY_FOLDERS)
LAYOUTS = (*BENCHMARKS, MANIFEST, MOT, *PLAIN_FOLDERS)

# A download unpacks into a version folder, or two. A folder with more children is not a wrapper.
_MAX_DEPTH = 2
_MAX_CHILDREN = 50


def find_sets(root: PathLike) -> list[tuple[Layout, Path]]:
    """What may be re-ID sets at or near `root`. Any two folders of images pass for identities."""
    return _candidates(expand(root), LAYOUTS)


def evidence(root: Path, encoding: str | None) -> Evidence:
    """Whether `root` has the marks of a re-ID set, or could merely be read as one."""
    sets = find_sets(root)
    for layout, folder in sets:
        if layout in PLAIN_FOLDERS:
            if {"query", "gallery"} & set(split_folders(folder).values()) or camera_folders(folder):
                return Evidence.MARKED
        elif layout is not MANIFEST or is_surely_manifest(folder, encoding):
            return Evidence.MARKED
    return Evidence.FITS if sets else Evidence.NONE


def read_reid(
    root: PathLike,
    splits: Collection[str],
    options: ReidOptions,
    report: Report,
    layouts: Sequence[Layout] = LAYOUTS,
) -> dict[str, ReidColumns]:
    """Those of `splits` that hold images. No image is decoded."""
    layout, folder = _locate(expand(root), layouts)
    if layout is MOT:  # It has too many boxes to make a `Record` of each.
        return dict(layout.parse(folder, Request(splits, options, report)))
    # Without cameras, a gallery must be checked for copies of the queries.
    needed = {*splits, "query"} if options.ignore_cameras and "gallery" in splits else splits
    request = Request(needed, options, report)
    photos = list(layout.parse(folder, request))
    distractor = find_distractor(photos, request)
    photos = _without_junk(photos, request)
    pids = _number_identities({photo.identity for photo in photos})
    _report_near_twins(pids, folder, report)
    photos = assign_splits(photos, request, distractor)
    if set(splits) != {"train"}:
        trained = photos
        if layout in BENCHMARKS and "train" not in splits:  # They read only what is asked for.
            trained = _training_photos(layout, folder, options)
        photos = _without_trained_files(photos, trained, report)
    has_cameras = not options.ignore_cameras and any(p.camera != NO_CAMERA for p in photos)
    if not has_cameras and "gallery" in splits:
        photos = _without_copies_of_queries(photos, report)

    found = {}
    by_frame = (lambda photo: frame_of(photo.path)) if layout is MANIFEST else None
    for split in splits:
        if chosen := sorted((photo for photo in photos if photo.split == split), key=by_frame):
            found[split] = _columns(layout, chosen, pids, has_cameras)
            strangers = [photo for photo in chosen if photo.identity == distractor]
            if split == "gallery" and strangers:
                report.note("distractors", folder, sum(photo.length for photo in strangers))
                if strangers[0].frames:
                    report.note("distractor tracklets", folder, len(strangers))
    return found


def _columns(
    layout: Layout, photos: list[Record], pids: dict[str, int], has_cameras: bool
) -> ReidColumns:
    lengths = [photo.length for photo in photos]

    def for_each_image(values: Iterable[int]) -> np.ndarray:
        return frozen(np.fromiter(values, np.int64).repeat(lengths))

    paths = path_column([path for photo in photos for path in photo.paths()])
    return ReidColumns(
        layout.name,
        paths,
        for_each_image(pids[photo.identity] for photo in photos),
        for_each_image(photo.camera for photo in photos) if has_cameras else None,
        {pids[photo.identity]: photo.identity for photo in photos},
        tracklets=for_each_image(range(len(photos))) if photos[0].frames else None,
        images=named_images(paths) if layout is MANIFEST else None,
    )


def _locate(root: Path, layouts: Sequence[Layout]) -> tuple[Layout, Path]:
    if not os.path.exists(root):
        raise DataError(f"{root}: there is no such folder or file; check the path")
    found = _candidates(root, layouts)
    if {folder.name for _, folder in found} == {"detected", "labeled"} and len(found) == 2:
        return found[0]  # CUHK03-NP: published scores are mostly on the detected boxes.
    if len(found) > 1:
        names = ", ".join(str(folder.relative_to(root)) for _, folder in found)
        raise DataError(f"{root}: holds several re-ID sets ({names}); give the path of one")
    if not found:
        expected = "the folders bounding_box_train, query and bounding_box_test"
        remedy = "check the path, or use open_reid for other layouts"
        if IDENTITY_FOLDERS in layouts:
            names = ", ".join(layout.name for layout in layouts)
            expected = f"a re-ID layout ({names})"
            remedy = "give each of two or more identities a folder, or list images in manifest.csv"
        inside = ", ".join(folder.name for folder in subfolders(root)[:5]) or "no folders"
        raise DataError(f"{root}: expected {expected}, found {inside}; {remedy}")
    return found[0]


def _candidates(root: Path, layouts: Sequence[Layout]) -> list[tuple[Layout, Path]]:
    """The sets at `root`, or else at the first depth below it that has any."""
    folders = [root]
    for _ in range(_MAX_DEPTH + 1):
        found = []
        for folder in folders:
            if layout := next((each for each in layouts if each.matches(folder)), None):
                found.append((layout, folder))
        if found:
            # Stray folders of pictures beside a benchmark are not identities.
            certain = [pair for pair in found if pair[0] not in PLAIN_FOLDERS]
            return certain or _candidates(root, BENCHMARKS) or found
        children = [subfolders(folder) for folder in folders]
        folders = [child for group in children if len(group) <= _MAX_CHILDREN for child in group]
    return []


def _without_junk(photos: Iterable[Record], request: Request) -> list[Record]:
    kept = []
    for photo in photos:
        if photo.identity != JUNK:
            kept.append(photo)
        elif photo.split not in SPLITS or photo.split in request.splits:
            request.report.note("junk images left out", photo.path, photo.length)
            if photo.frames:
                request.report.note("junk tracklets left out", photo.path)
    return kept


def _number_identities(names: set[str]) -> dict[str, int]:
    """Numbers stand for themselves. If any identity is a name, all are numbered from 1 in order."""
    numbers = {name: int(name) for name in names if re.fullmatch(r"[0-9]{1,18}", name)}
    if len(set(numbers.values())) == len(names):
        return numbers
    return {DISTRACTOR: 0} | {name: i for i, name in enumerate(sorted(names - {DISTRACTOR}), 1)}


def _report_near_twins(names: Iterable[str], where: Path, report: Report) -> None:
    """`Ana` and `ANA`, or `007` and `7`, stay two identities, but are more likely a slip."""
    firsts: dict[str, str] = {}
    for name in sorted(names):
        visible = "".join(each for each in name if unicodedata.category(each) != "Cf")
        plain = unicodedata.normalize("NFKC", visible).casefold().strip(" .").lstrip("0")
        plain = plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        if (first := firsts.setdefault(plain, name)) != name:
            kind = "identities spelled almost alike, and kept apart"
            report.repaired(kind, f"{where}: {first!r} and {name!r}")


def _training_photos(layout: Layout, folder: Path, options: ReidOptions) -> list[Record]:
    """Their faults are for the training split to report."""
    with suppress(DataError):
        request = Request(["train"], options, Report(collect=True))
        return assign_splits(list(layout.parse(folder, request)), request)
    return []


def _without_trained_files(
    photos: list[Record], others: list[Record], report: Report
) -> list[Record]:
    """Through a link, a file that is trained on could be tested on under another name."""
    real = RealPaths()
    trained = {real(photo.path): photo.path for photo in others if photo.split == "train"}
    kept = []
    for photo in photos:
        if photo.split != "train" and (twin := trained.get(real(photo.path))):
            kind = "test images left out, as links make them training images too"
            report.repaired(kind, f"{photo.path}, which is {twin}", photo.length)
        else:
            kept.append(photo)
    return kept


def _without_copies_of_queries(photos: list[Record], report: Report) -> list[Record]:
    """The camera rule is what keeps a query from finding itself; without it, the copy must go."""
    queries = defaultdict(list)
    for photo in photos:
        if photo.split == "query":
            queries[photo.identity, _own_name(photo)].append(photo.path)
    kept = []
    for photo in photos:
        namesakes = queries.get((photo.identity, _own_name(photo)), [])
        if photo.split == "gallery" and any(_same_bytes(photo.path, path) for path in namesakes):
            report.repaired("copies of queries left out of the gallery", photo.path, photo.length)
        else:
            kept.append(photo)
    return kept


def _own_name(photo: Record) -> tuple[str, ...]:
    """Every tracklet may start with a 1.jpg, so its folder is part of its name."""
    return Path(photo.path).parts[-2:] if photo.frames else (os.path.basename(photo.path),)


def _same_bytes(first: str, second: str) -> bool:
    try:
        return first == second or filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False  # Reading the image will name the fault.
