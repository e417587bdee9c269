"""The table of re-ID layouts, and which of them a path has."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import list_files
from gluon_reid.formats.common.splits import split_folders, split_in, subfolders
from gluon_reid.formats.format import Evidence, Source
from gluon_reid.formats.reid.benchmarks import BENCHMARKS
from gluon_reid.formats.reid.cameras import camera_folders
from gluon_reid.formats.reid.identity_folders import IDENTITY_FOLDERS, TRACKLET_FOLDERS
from gluon_reid.formats.reid.manifest import MANIFEST, is_marked_manifest
from gluon_reid.formats.reid.mot import MOT
from gluon_reid.formats.reid.patterns import (
    MARKET_NAME,
    checked_patterns,
    pattern_remedy,
    read_patterns,
    report_outside,
    sample_images,
)
from gluon_reid.formats.reid.records import Layout, Record, ReidOptions, Request

_PLAIN_FOLDERS = (TRACKLET_FOLDERS, IDENTITY_FOLDERS)  # Any folders of pictures may look so.
LAYOUTS = (*BENCHMARKS, MANIFEST, MOT, *_PLAIN_FOLDERS)

# A download unpacks into a version folder, or two. A folder with more children is not a wrapper.
_MAX_DEPTH = 2
_MAX_CHILDREN = 50
# Downloads with two versions. Published scores are mostly on the first.
_VERSIONS = (["detected", "labeled"], ["multi_shot", "single_shot"], ["rgb", "sketch"])
_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", ".json", ".jsonl", ".mat", ".xml")
_LIST_WORDS = re.compile(r"(?i)(?<![a-z])(list|ids?|idx|names?|set)(?![a-z])|[\W_\d]")


def evidence(source: Source) -> Evidence:
    """Whether a path has the marks of a re-ID set, or could merely be read as one."""
    if source.options.get("pattern") or "identity" in (source.options.get("columns") or ()):
        return Evidence.MARKED
    sets = _candidates(source.path, LAYOUTS)
    for layout, root in sets:
        if layout is IDENTITY_FOLDERS:
            splits = split_folders(root)
            is_marked = bool(
                {"query", "gallery"} & set(splits.values())
                or any(map(camera_folders, [root, *splits]))
                or any(map(MARKET_NAME.search, sample_images(root)))
            )
        else:
            is_marked = layout is not MANIFEST or is_marked_manifest(root)
        if is_marked:
            return Evidence.MARKED
    is_tested = {"query", "gallery"} <= set(split_folders(source.path).values())
    return Evidence.FITS if sets or is_tested else Evidence.NONE


def find_layout(root: Path, options: ReidOptions, layouts: Sequence[Layout]) -> tuple[Layout, Path]:
    """The layout of the one set at or just below `root`, and its folder or file."""
    if not os.path.exists(root):
        raise DataError(f"{root}: there is no such folder or file; check the path")
    if options.pattern is not None:
        if options.columns or not root.is_dir():
            raise DataError(f"{root}: pattern= is for a folder, and columns= for a table; give one")
        return _PATTERN, root
    found = _candidates(root, [MANIFEST] if options.columns else layouts)
    if [folder.name for _, folder in found] in _VERSIONS:
        return found[0]
    if len(found) > 1:
        names = ", ".join(str(folder.relative_to(root)) for _, folder in found)
        raise DataError(
            f"{root}: holds several re-ID sets ({names}); give the path of one, or if they are "
            f"parts of one set, {pattern_remedy(root)}"
        )
    if not found:
        expected = "a re-ID layout"
        remedy = f"list the images in manifest.csv, or describe them, as in {pattern_remedy(root)}"
        if options.columns:
            expected, remedy = "a table, as columns= is given", "give the table's own path"
        elif IDENTITY_FOLDERS not in layouts:
            expected = "the folders bounding_box_train, query and bounding_box_test"
            remedy = "check the path, or use open_reid for other layouts"
        inside = ", ".join(folder.name for folder in subfolders(root)[:5]) or "no folders"
        raise DataError(f"{root}: expected {expected}, found {inside}; {remedy}")
    if found[0][0] in _PLAIN_FOLDERS:
        _refuse_other_layout(root, found[0][1])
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
            certain = [pair for pair in found if pair[0] not in _PLAIN_FOLDERS]
            return certain or _candidates(root, BENCHMARKS) or found
        children = [subfolders(folder) for folder in folders]
        folders = [child for group in children if len(group) <= _MAX_CHILDREN for child in group]
    return []


def _refuse_other_layout(root: Path, folder: Path) -> None:
    """Refuse a folder per identity if `root` also has other images, splits or split lists."""
    above = [parent for parent in folder.parents if parent.is_relative_to(root)]
    beside = [f for parent in above for f in subfolders(parent) if not folder.is_relative_to(f)]
    if other := next(filter(sample_images, beside), None):
        raise DataError(
            f"{root}: has images in {other} as well as identities in {folder}; give the path of "
            f"the set itself, or describe the whole, as in {pattern_remedy(root)}"
        )
    if split_folders(folder):
        return
    inner = subfolders(folder)
    if len({split_in(each.name) for each in inner} - {None}) > 1:
        raise DataError(
            f"{folder}: its folders are named as splits, not as identities; describe the paths, as "
            f"in {pattern_remedy(folder)}, or list the images in manifest.csv"
        )
    named = [f for f in inner if re.search("(?i)split|list|exp$|annot|info|meta", f.name)]
    for place in (folder, *above, *beside, *named):
        for name in list_files(place, _LIST_SUFFIXES):
            words = _LIST_WORDS.sub(" ", os.path.splitext(name)[0]).lower().split()
            if {"split", "splits"} & set(words) or (words and split_in(words[-1])):
                raise DataError(
                    f"{place / name}: seems to state a split, in a form that is not known; write "
                    "the splits into a manifest.csv of path, identity and split, or draw new ones "
                    f"with {pattern_remedy(root, folder)}"
                )


def _parse_pattern(root: Path, request: Request) -> list[Record]:
    templates = checked_patterns(request.options.pattern)
    if templates.get("", "").startswith("{split}/"):
        report_outside(root, request)
    records = read_patterns(root, templates, request)
    if not records:
        raise DataError(
            f"{root}: no image fits the pattern {request.options.pattern!r}; write the paths from "
            f"this folder on, as in {pattern_remedy(root)}"
        )
    return records


_PATTERN = Layout("pattern", Path.is_dir, _parse_pattern)
