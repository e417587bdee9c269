"""The `reid` kind: how a re-ID set is recognised and opened, and its options."""

from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.format import ENCODING, Evidence, Format, Option, Source, Splits
from gluon_reid.formats.mot.format import BOX_OPTIONS

_OPTIONS = (
    Option("test_fraction", "the share of identities that is held out", float, "SHARE"),
    Option("split_seed", "chooses those identities, and the queries", int, "N"),
    Option("skip_unmatched", "leave out images whose names do not fit the layout", bool),
    Option("ignore_cameras", "treat the set as one without cameras", bool),
    Option("include_val", "add the val split to train", bool),
    Option("query_gap", "the least distance from a query to its matches", int, "FRAMES"),
)


def _recognise(source: Source) -> Evidence:
    from gluon_reid.formats.reid.layouts import evidence

    return evidence(source.path, source.encoding)


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.reid.dataset import open_reid_splits

    return open_reid_splits(path, report=report, **options)


FORMAT = Format("reid", _recognise, _open, (ENCODING, *_OPTIONS, *BOX_OPTIONS))
