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
        "a template of the images' paths, such as '{camera}/{identity}/*'; or one for each split, "
        "as train=TEMPLATE,query=TEMPLATE,...",
        _parse_pattern,
        "TEMPLATE",
    ),
    COLUMNS,
    EXACT_NAMES,
    Option("test_fraction", "the share of identities held out for testing", float, "SHARE", 0.25),
    Option("split_seed", "the seed that picks the test identities and queries", int, "N", 0),
    Option("ignore_cameras", "treat the set as one without cameras", bool),
    Option("include_val", "add the val split to train", bool),
    Option("query_gap", "the fewest frames between a query and its matches", int, "N", 30),
)


def _recognise(source: Source) -> Evidence:
    from gluon_reid.formats.reid.layouts import evidence

    return evidence(source)


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.reid.dataset import open_reid_splits

    return open_reid_splits(path, report=report, **options)


FORMAT = Format("reid", _recognise, _open, (*_OPTIONS, *BOX_OPTIONS))
