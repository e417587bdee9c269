"""The `reid` kind: how a re-ID set is recognised and opened, and its options."""

import re
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.common.options import COLUMNS, EXACT_NAMES
from gluon_reid.formats.common.splits import SPLIT_NAMES
from gluon_reid.formats.format import Evidence, Format, Option, Source, Splits
from gluon_reid.formats.mot.format import BOX_OPTIONS


def _parse_pattern(text: str) -> str | dict[str, str]:
    """`--pattern` is one template, or `train=TEMPLATE,query=TEMPLATE,...`."""
    before, *pairs = re.split(rf"(?:^|,)\s*({'|'.join(SPLIT_NAMES)})=", text)
    return text if before else dict(zip(pairs[::2], pairs[1::2], strict=True))


_OPTIONS = (
    Option(
        "pattern",
        "the images' paths, such as '{camera}/{identity}/*', or train=TEMPLATE,query=TEMPLATE,...",
        _parse_pattern,
        "TEMPLATE",
    ),
    COLUMNS,
    EXACT_NAMES,
    Option("test_fraction", "the share of identities that is held out", float, "SHARE"),
    Option("split_seed", "chooses those identities, and the queries", int, "N"),
    Option("ignore_cameras", "treat the set as one without cameras", bool),
    Option("include_val", "add the val split to train", bool),
    Option("query_gap", "the least distance from a query to its matches", int, "FRAMES"),
)


def _recognise(source: Source) -> Evidence:
    from gluon_reid.formats.reid.layouts import evidence

    return evidence(source)


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.reid.dataset import open_reid_splits

    return open_reid_splits(path, report=report, **options)


FORMAT = Format("reid", _recognise, _open, (*_OPTIONS, *BOX_OPTIONS))
