"""Tables of path and identity, and optionally camera, split, frame and box.

A set has one table, or one for each split, such as `train.txt`, `query.txt` and `gallery.txt`.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.core.text import name_key
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.common.options import columns_remedy
from gluon_reid.formats.common.paths import report_unlisted
from gluon_reid.formats.common.splits import (
    SPLIT_NAMES,
    split_folders,
    split_in,
    splits_of_paths,
    standard_split,
    subfolders,
)
from gluon_reid.formats.reid.cameras import camera_numbers, is_camera_name
from gluon_reid.formats.reid.manifest_boxes import (
    FramePosition,
    split_in_time,
    with_crops,
)
from gluon_reid.formats.reid.patterns import sample_images
from gluon_reid.formats.reid.records import JUNK, Layout, Record, Request
from gluon_reid.formats.tables.box_columns import BOX_ROLES, TRACK_HEADINGS, find_box_columns
from gluon_reid.formats.tables.cells import (
    are_distinct_integers,
    is_integer,
    is_spreadsheet_error,
    whole_numbers,
)
from gluon_reid.formats.tables.columns import (
    CLASS_HEADINGS,
    SPLIT_HEADINGS,
    SUBJECT_HEADINGS,
    TEXT_HEADINGS,
    Table,
    check_roles,
)
from gluon_reid.formats.tables.labels import LabelOptions, with_labels
from gluon_reid.formats.tables.reading import TABLE_SUFFIXES, find_tables, read_table
from gluon_reid.images.crops import frame_of
from gluon_reid.images.video import VIDEO_SUFFIXES

_ROLES = ("path", "identity", "camera", "split", "frame", "track", "visibility", *BOX_ROLES)
_MANIFEST_NAMES = {"manifest" + suffix for suffix in TABLE_SUFFIXES}
_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
# From the most telling headings to the least: "id" beside "person" is a row number.
_IDENTITY = (
    {"identity", "identityid"},
    {"pid", "personid", "vehicleid", "individualid", "subjectid"},
    SUBJECT_HEADINGS,
)
_ANY_LABEL = {"id", "name", "label", "class"}
_CAMERA = ({"camera"}, {"cam", "camid", "cameraid", "cameraname", "cameranumber"})
_SPLIT = ({"split"}, SPLIT_HEADINGS)
_CAMERA_LIKE = re.compile(r"(?i)(?<![a-z])[ck][aá]m(?:[eéa]ra|(?![a-z]))")
# Among names, "NA" and "Nan" are people.
_NO_IDENTITY = re.compile(r"nan|NaN|None|inf|(?i:n/a|null|unknown)|[?-]+|\dE\+\d\d")
_MANY_CAMERAS = 20
_PARTS_OF_SPLITS = {("train", "val"), ("test", "query"), ("test", "gallery")}


class _Entry(NamedTuple):
    """A row's file and line, its image, and its values as typed."""

    where: str
    image: str
    identity: str
    camera: str
    split: str


def _tables(root: Path) -> dict[Path, str]:
    """The tables that may be manifests, each with the split that its name gives, or ""."""
    if not root.is_dir():
        return {root: ""} if root.suffix.lower() in TABLE_SUFFIXES and root.is_file() else {}
    if named := [path for path in root.glob("*") if path.name.lower() in _MANIFEST_NAMES]:
        return dict.fromkeys(sorted(named), "")
    tables = {path: split_in(path.stem) or "" for path in find_tables(root)}
    lists = {path: split for path, split in tables.items() if split in SPLIT_NAMES}
    if len(lists) == len(set(lists.values())) > 1:
        return lists
    own = {
        path: split
        for folder, split in ({} if tables else split_folders(root)).items()
        for stem in ("manifest", "metadata")
        for path in (folder / f"{stem}.csv", folder / f"{stem}.jsonl")
        if path.is_file()
    }
    is_whole = len(own) > 1 or len(split_folders(root)) == 1
    if own and is_whole and len(own) == len(set(own.values())):
        return own
    return {path: "" for path in tables if path in lists or path.suffix.lower() != ".txt"}


def is_marked_manifest(root: Path) -> bool:
    """Whether names or headings tell the tables at `root` from those of texts or of classes."""
    for path, split in _tables(root).items():
        if path.name.lower() in _MANIFEST_NAMES or split in ("query", "gallery"):
            return True
        with suppress(DataError):
            # The headings are ASCII, so a table that needs `encoding=` is known too.
            table = read_table(path, path.parent, Report(collect=True), "latin-1", 100, _SUFFIXES)
            has_cameras = any(map(table.named, _CAMERA))  # as a camera trap's species have too
            if any(map(table.named, _IDENTITY[:-1])) or (has_cameras and table.named(_ANY_LABEL)):
                return True
            if table.named(SUBJECT_HEADINGS) and not table.named(CLASS_HEADINGS | TEXT_HEADINGS):
                return True
            is_tracked = table.named({"id", *TRACK_HEADINGS, *SUBJECT_HEADINGS})
            if is_tracked and find_box_columns(table.header, path):
                return True
    return False


def _parse(root: Path, request: Request) -> list[Record]:
    tables, options, report = _tables(root), request.options, request.report
    if len(tables) > 1 and not any(tables.values()):
        first, second, *_ = tables
        raise DataError(
            f"{root}: both {first.name} and {second.name} list images; give the path of the "
            "manifest itself, or call it manifest.csv"
        )
    labelling = LabelOptions(check_roles(options.columns, _ROLES, root), options.encoding)
    kept = with_labels(list(tables), root, labelling, set().union(*_IDENTITY))
    if len(kept) < len(tables):
        tables = {path: tables[path] if len(kept) > 1 else "" for path in kept}
    listed: list[str] = []
    entries: list[_Entry] = []
    positions: dict[str, FramePosition] = {}
    for path, split in sorted(tables.items(), key=lambda item: item[1] != "train"):
        table = read_table(
            path,
            _images_folder(path, split),
            report,
            options.encoding,
            suffixes=_SUFFIXES,
            columns=labelling.columns,
            skip_unmatched=options.skip_unmatched,
            split_blanks=True,
        )
        listed += [row.image for row in table.rows]
        has_identities = table.find("identity", *_IDENTITY) is not None
        table, own = with_crops(table, request, has_identities)
        positions |= own
        entries += _entries(table, split, request) if table.rows else ()
    report_unlisted(listed, report)
    records = list(_without_repeats(_records(entries, request), report))
    return split_in_time(records, positions, request) if positions else records


def _images_folder(table: Path, split: str) -> Path:
    """Where a table's images are: in its split's folder, its own, or the one above."""
    root = table.parent.parent if split and not sample_images(table.parent) else table.parent
    own = [folder for folder in subfolders(root) if split and split_in(folder.name) == split]
    return own[0] if len(own) == 1 and root == table.parent and sample_images(own[0]) else root


def _without_repeats(rows: Iterable[tuple[str, Record]], report: Report) -> Iterator[Record]:
    """Each image once, unless it is a query and in the gallery, or a box of two tracks."""
    seen: dict[str, dict[Record, str]] = {}
    for where, record in rows:
        if record in (earlier := seen.setdefault(record.path, {})):
            report.repaired("repeated rows skipped", where)
        elif clashes := [
            earlier[other] for other in earlier if not _may_share_image(other, record)
        ]:
            report.error(where, f"{clashes[0]} gives this image other values; delete one row")
        else:
            earlier[record] = where
            yield record


def _may_share_image(first: Record, second: Record) -> bool:
    if first.identity != second.identity:
        return frame_of(first.path) != first.path  # One person may hide another.
    splits = {first.split, second.split}
    return first.camera == second.camera and splits in ({"query", "gallery"}, {"query", "test"})


def _entries(table: Table, split: str, request: Request) -> Iterator[_Entry]:
    """The rows of a table whose name gives `split`, or "". Their own splits may divide that."""
    identities, cameras, splits = (
        [""] * len(table.rows) if column is None else list(map(name_key, table.column(column)))
        for column in _columns(table, request)
    )
    if not (split or any(splits) or split_in(table.path.stem)):
        folders = splits_of_paths([row.image for row in table.rows], table.path.parent)
        splits = folders if len(set(folders)) > 1 else splits
    values = zip(table.rows, whole_numbers(identities), whole_numbers(cameras), splits, strict=True)
    for row, identity, camera, own in values:
        identity = JUNK if identity == "\N{MINUS SIGN}1" else identity
        is_part = (split, standard_split(own)) in _PARTS_OF_SPLITS
        own = own.lower() if is_part or not split else split
        yield _Entry(table.where(row), row.image, identity, camera, own)


def _records(entries: list[_Entry], request: Request) -> Iterator[tuple[str, Record]]:
    missing = _missing_identities({entry.identity for entry in entries})
    numbers = camera_numbers(entry.camera for entry in entries)
    if request.options.ignore_cameras and any(entry.camera not in numbers for entry in entries):
        numbers = {}
    has_splits = any(entry.split for entry in entries)
    for where, image, identity, camera, split in entries:
        if not identity or identity in missing:
            found = (
                f"{identity!r}, which stands for a lost or missing value" if identity else "empty"
            )
            problem = f"the identity is {found}; fill it in, or write -1 to leave the image out"
        elif numbers and camera not in numbers:
            problem = (
                f"expected a camera like the other rows' ({min(numbers)!r}), found {camera!r}; "
                "correct it, or pass ignore_cameras=True (--ignore-cameras)"
            )
        elif has_splits and split not in SPLIT_NAMES:
            problem = f"found {split!r} as the split; write train, val, query, gallery or test"
        else:
            number = numbers.get(camera, NO_CAMERA)
            yield where, Record(image, identity, number, SPLIT_NAMES.get(split, ""))
            continue
        request.report.error(where, problem)


def _missing_identities(names: set[str]) -> set[str]:
    """The values that name nobody. They would make one person of all the unlabelled images."""
    missing = {name for name in names if is_spreadsheet_error(name) or _NO_IDENTITY.fullmatch(name)}
    others = names - missing - {"", JUNK, "NA"}
    return missing | {"NA"} if others and all(map(is_integer, others)) else missing


def _columns(table: Table, request: Request) -> tuple[int, int | None, int | None]:
    """The columns of identity, camera and split: as given, by heading, or else in that order."""
    identity = table.find("identity", *_IDENTITY)
    camera, split = table.find("camera", *_CAMERA), table.find("split", *_SPLIT)
    taken = {identity, camera, split, *table.given.values()}
    rest = [column for column in table.value_columns() if column not in taken]
    if split is None:
        split = next((column for column in rest if table.holds_splits(column)), None)
        rest = [column for column in rest if column != split]
    if identity is None and not table.header and camera is None and len(rest) == 2:
        return (*_identity_and_camera(table, *rest), split)
    if identity is None:
        identity = _unnamed_identity(table, rest)
    is_settled = camera is not None or table.given or request.options.ignore_cameras
    for column in () if is_settled else rest:
        heading = table.header[column] if table.header else ""
        if column != identity and (_CAMERA_LIKE.search(heading) or _holds_cameras(table, column)):
            raise DataError(
                f"{table.path}: column {table.describe([column])} may hold cameras; pass "
                f"{columns_remedy({'camera': column})} if so, and else ignore_cameras=True"
            )
    return identity, camera, split


def _unnamed_identity(table: Table, rest: list[int]) -> int:
    """The one column that can hold identities, though no heading says that it does."""
    unique = [column for column in rest if are_distinct_integers(table.column(column))]
    if any(len(set(table.column(column))) < len(table.rows) for column in rest):
        rest = [c for c in rest if not (c in unique and c in table.named({"id"}))]  # row numbers
    candidates = [column for column in rest if column in table.named(_ANY_LABEL)] or rest
    if len(candidates) != 1 or candidates[0] in table.named(TEXT_HEADINGS):
        raise table.unclear("identity", candidates)
    # A list of queries or a gallery may well have each identity once.
    if candidates[0] in unique and len(table.rows) > 3 and not split_in(table.path.stem):
        raise DataError(
            f"{table.path}: no number repeats in column {table.describe(candidates)}, so it may "
            "count the rows; if it is the identity, pass "
            + columns_remedy({"identity": candidates[0]})
        )
    return candidates[0]


def _identity_and_camera(table: Table, first: int, second: int) -> tuple[int, int]:
    """Of two columns without headings the identity is first, unless that has cameras' names."""
    if _holds_cameras(table, first) and not _holds_cameras(table, second):
        return second, first
    firsts, seconds = (len(set(table.column(column))) for column in (first, second))
    if seconds > max(firsts, _MANY_CAMERAS):
        raise DataError(
            f"{table.path}: cannot tell the identity from the camera, as the second has more "
            f"values; say which, as in {columns_remedy({'identity': second, 'camera': first})}"
        )
    return first, second


def _holds_cameras(table: Table, column: int) -> bool:
    return all(map(is_camera_name, set(table.column(column))))


MANIFEST = Layout("manifest", lambda root: bool(_tables(root)), _parse)
VRIC = Layout("VRIC", lambda root: (root / "vric_probe.txt").is_file(), _parse, False)
