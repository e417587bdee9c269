"""Finding changed bytes in a pack."""

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.packing.header import CHECKSUMS_KEY, FILE_CHECKSUM, checksum, damage_message
from gluon_reid.packing.reader import PackFile


def verify_pack(path: PathLike, report: Report | None = None) -> None:
    """Hold every byte of a pack to its checksums.

    Damage is a `DataError` that names the field and the samples. A collecting `report` gets every
    damaged chunk instead. A file that cannot be opened at all always raises.

    >>> gr.verify_pack(gr.pack(gr.Market1501("market"), "train.arrow"))
    """
    report = report or Report()
    pack = PackFile(MappedFile(path))
    if _is_intact(pack):
        return
    places = [place for n in range(pack.arrow.num_record_batches) for place in _damage(pack, n)]
    for place in places or ["outside the samples"]:
        report.error(f"{pack.path}: {place}", damage_message("a checksum does not match"))


def _is_intact(pack: PackFile) -> bool:
    data = pack.file.data
    with pack.arrow_errors():
        stated = (pack.arrow.metadata or {}).get(CHECKSUMS_KEY, b"")
    # An Arrow file ends with its footer, the footer's length, and the magic.
    footer = max(0, len(data) - 10 - int.from_bytes(data[-10:-6].tobytes(), "little"))
    start = footer + data[footer:].tobytes().rfind(stated)
    actual = checksum([data[:start], FILE_CHECKSUM % 0, data[start + len(stated) :]])
    return stated == FILE_CHECKSUM % actual


def _damage(pack: PackFile, number: int) -> list[str]:
    """The fields of one chunk whose checksums fail."""
    with pack.arrow_errors():
        metadata = pack.arrow.get_batch_with_custom_metadata(number).custom_metadata or {}
    stated = metadata.get(CHECKSUMS_KEY, b"").split()
    places = []
    for position, (name, column) in enumerate(pack.columns.items()):
        try:
            intact = [b"%08x" % checksum(column.chunk(number))] == stated[position : position + 1]
        except DataError:
            intact = False
        if not intact:
            first, end = column.bounds[number : number + 2]
            places.append(f"field {name!r}, samples {first} to {end - 1}")
    return places
