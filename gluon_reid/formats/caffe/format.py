"""The entry of Caffe's LMDB databases in the table of formats."""

import os
from pathlib import Path

from gluon_reid.core.errors import Report
from gluon_reid.formats.common.splits import by_stem, open_each, subfolders
from gluon_reid.formats.format import Evidence, Format, Source, Splits

DATA_FILE = "data.mdb"


def _databases(path: Path) -> list[Path]:
    if (path / DATA_FILE).is_file() or (path.suffix == ".mdb" and path.is_file()):
        return [path]
    return [folder for folder in subfolders(path) if os.path.isfile(folder / DATA_FILE)]


def _recognise(source: Source) -> Evidence:
    return Evidence.MARKED if _databases(source.path) else Evidence.NONE


def _open(path: Path, report: Report) -> Splits:
    from gluon_reid.formats.caffe.dataset import CaffeLmdbDataset

    sources = by_stem(_databases(path) or [path])
    return open_each(sources, lambda folder: CaffeLmdbDataset(folder, report=report), report)


FORMAT = Format("lmdb", _recognise, _open, stores_images=True)
