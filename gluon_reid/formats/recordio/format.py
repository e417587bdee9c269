"""The entry of MXNet's RecordIO files in the table of formats."""

from functools import partial
from pathlib import Path

from gluon_reid.core.errors import Report
from gluon_reid.core.files import list_files
from gluon_reid.formats.common.options import SKIP_UNMATCHED
from gluon_reid.formats.common.splits import by_stem, open_each
from gluon_reid.formats.format import Evidence, Format, Source, Splits


def _record_files(path: Path) -> list[Path]:
    if path.is_dir():
        return [path / name for name in list_files(path, (".rec",))]
    return [path] if path.suffix.lower() == ".rec" else []


def _recognise(source: Source) -> Evidence:
    return Evidence.MARKED if _record_files(source.path) else Evidence.NONE


def _open(path: Path, report: Report, skip_unmatched: bool = False) -> Splits:
    from gluon_reid.formats.recordio.dataset import RecordIODataset

    opener = partial(RecordIODataset, skip_unmatched=skip_unmatched, report=report)
    return open_each(by_stem(_record_files(path) or [path]), opener, report)


FORMAT = Format("recordio", _recognise, _open, (SKIP_UNMATCHED,), stores_images=True)
