"""The layouts of the published re-ID benchmarks: most are a row of path templates."""

from collections.abc import Callable
from pathlib import Path

from gluon_reid.formats.reid.lists import LISTED
from gluon_reid.formats.reid.manifest import VRIC
from gluon_reid.formats.reid.mars import MARS
from gluon_reid.formats.reid.patterns import paths_match, read_patterns, start_folders
from gluon_reid.formats.reid.records import SPLITS, Layout, Record, Request


def _row(
    name: str,
    pattern: str | dict[str, str],
    mark: str = "",
    folder: str = "",
    amend: Callable[[Record], Record] | None = None,
) -> Layout:
    """A benchmark whose paths say everything.

    Args:
        name: What it is called.
        pattern: As `pattern=` takes it.
        mark: Where the folders' names are not enough to know it by, a regular expression for the
            start of its paths below them.
        folder: The name that its root must have.
        amend: Corrects each record.
    """
    templates = {"": pattern} if isinstance(pattern, str) else pattern

    def matches(root: Path) -> bool:
        if folder and root.name.lower() != folder:
            return False
        starts = {split: start for start, split, _ in start_folders(root, templates)}
        start = starts.get("train") or starts.get("gallery") or starts.get("")
        return start is not None and (not mark or paths_match(start, mark))

    def parse(root: Path, request: Request) -> list[Record]:
        records = read_patterns(root, templates, request)
        return list(map(amend, records)) if amend else records

    return Layout(name, matches, parse)


def _in_folders(template: str, *folders: str) -> dict[str, str]:
    return {split: f"{folder}/{template}" for split, folder in zip(SPLITS, folders, strict=True)}


def _prid_identity(record: Record) -> Record:
    """PRID numbers each camera's people alike, though only the first 200 are the same."""
    if record.identity <= "person_0200":
        return record
    return record._replace(identity=f"cam_{'a' if record.camera == 1 else 'b'}/{record.identity}")


_NAMED = "**/{identity:d}_c{camera:d}*"
_MARKET = _in_folders(_NAMED, "bounding_box_train", "query", "bounding_box_test")
_LTCC = _in_folders("{identity:d}_*_c{camera:d}_*", "train", "query", "test")
_PRCC = {
    "train": "train/{identity}/{camera}_*",
    "val": "val/{identity}/{camera}_*",
    "query": "test/{camera:C}/{identity}/*",  # in other clothes than the gallery
    "gallery": "test/{camera:A}/{identity}/*",
    "test": "test/{camera:B}/{identity}/*",  # another protocol's queries: left out and counted
}
_OCCLUDED = {
    "query": "occluded_body_images/**/{identity:d}_*",
    "gallery": "whole_body_images/**/{identity:d}_*",
}
_CLIPS, _PRID = "{identity}/{tracklet}*", r"cam_[ab]/person_\d{4}"

MARKET_STYLE = (
    _row("DukeMTMC-reID", _MARKET, r"-?\d+_c\d+_f\d"),
    _row("CUHK03-NP", _MARKET, r"-?\d+_c\d+_\d+\.png"),
    _row("Market-1501", _MARKET),
)
BENCHMARKS = (
    *MARKET_STYLE,
    _row("VeRi-776", _in_folders(_NAMED, "image_train", "image_query", "image_test")),
    *(*LISTED, MARS, VRIC),
    _row("LTCC", _LTCC, r"\d+_\d+_c\d+_\d+\."),
    _row("PRCC", _PRCC, r"\d+/([ABC]_)?cropped_rgb"),
    _row("Occluded-REID", _OCCLUDED, r"(.*/)?\d+_[^/]*$"),
    _row("iLIDS-VID", "cam{camera:d}/" + _CLIPS, r"cam\d/person\d+/cam\d_person\d+_\d+\."),
    _row("PRID 2011", "cam_{camera}/" + _CLIPS, _PRID + "/", "multi_shot", _prid_identity),
    _row("PRID 2011", "cam_{camera}/{identity}", _PRID + r"\.", "single_shot", _prid_identity),
    _row("VIPeR", "cam_{camera}/{identity}_*", r"cam_[ab]/\d+_", "viper"),
    _row("Market-style names", "{split}/" + _NAMED, r"-?\d+_c\d[^/]*$"),
)
