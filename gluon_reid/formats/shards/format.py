"""The entry of Parquet files and tar shards in the table of formats."""

import re
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.common.options import COLUMNS, EXACT_NAMES, SKIP_UNMATCHED
from gluon_reid.formats.common.paths import is_image
from gluon_reid.formats.common.splits import open_each
from gluon_reid.formats.format import ENCODING, Evidence, Format, Option, Source, Splits
from gluon_reid.formats.shards.names import PARQUET_SUFFIXES, SHARD_SUFFIXES
from gluon_reid.formats.tables.labels import LabelOptions

_NUMBERED_TAR = re.compile(r"(^|[/_-])0\d+\.tar$")  # train-0007.tar, and not VOC2007.tar
_OPTIONS = (
    Option("image_column", "the images' column, or their suffix in a tar", metavar="NAME"),
    Option(
        "label_column",
        "the labels' column, or in a tar their suffix, json.KEY or folder",
        metavar="NAME",
    ),
    Option("label_kind", "what the labels are: classes, text or none", metavar="KIND"),
    *(COLUMNS, ENCODING, SKIP_UNMATCHED, EXACT_NAMES),
)


def _recognise(source: Source) -> Evidence:
    if not source.path.is_dir():
        is_marked = source.path.name.lower().endswith(SHARD_SUFFIXES)
    elif (is_marked := bool(source.files(*SHARD_SUFFIXES))) and any(map(is_image, source.names)):
        from gluon_reid.formats.shards.parquet import holds_images

        # Beside its images, any other tar is their download.
        has_images = any(map(holds_images, source.files(*PARQUET_SUFFIXES)[:1]))
        is_marked = has_images or any(map(_NUMBERED_TAR.search, source.names))
    return Evidence.MARKED if is_marked else Evidence.NONE


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.shards.dataset import ShardSet

    shards = ShardSet(path, LabelOptions(**options), report)
    readable = {name: [name] for name in shards.splits if shards.read(name)}
    return open_each(readable, shards.dataset, report)


FORMAT = Format("shards", _recognise, _open, _OPTIONS, stores_images=True)
