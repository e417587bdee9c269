"""The `pack` kind. It lies here since importing `packing` is too slow for `--help`."""

from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.formats.format import Evidence, Format, Source, Splits
from gluon_reid.formats.reid.format import FORMAT as REID


def _recognise(source: Source) -> Evidence:
    """An Arrow file without our header only fits: it is damaged, or another tool's."""
    from gluon_reid.packing.folders import has_pack_header, pack_splits

    files = pack_splits(source.path).values()
    if any(map(has_pack_header, files)):
        return Evidence.MARKED
    return Evidence.FITS if files and not source.files(*IMAGE_SUFFIXES) else Evidence.NONE


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.packing import PackedDataset, pack_splits
    from gluon_reid.packing.splittings import require_one_splitting

    splits, files = {}, pack_splits(path) or {path.stem: path}
    for name, file in files.items():
        with report.attempt():
            splits[name] = PackedDataset(file, **options)
    with report.attempt():
        require_one_splitting(files)
    return splits


_OPTIONS = tuple(option for option in REID.options if option.name == "ignore_cameras")

FORMAT = Format("pack", _recognise, _open, _OPTIONS, stores_images=True)
