"""The `mot` kind: MOTChallenge sequences as frames for a detector."""

from pathlib import Path
from typing import Any

from gluon_reid.core.errors import Report
from gluon_reid.formats.common.options import SKIP_UNMATCHED
from gluon_reid.formats.common.splits import open_each
from gluon_reid.formats.format import ENCODING, EVERYTHING, Evidence, Format, Option, Source, Splits


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


# The `reid` kind shares these.
BOX_OPTIONS = (
    Option("frame_step", "keep one frame in N", int, "N", 1),
    Option("min_visibility", "leave out boxes that are less visible, 0 to 1", float, "SHARE", 0),
    Option("min_height", "leave out shorter boxes", int, "PIXELS", 0),
    Option("min_width", "leave out narrower boxes", int, "PIXELS", 0),
    Option("track_classes", "the classes to keep, such as car,bus", _names, "LIST", "people"),
    Option("first_frame", "the frame number of a sequence's first image file", int, "N"),
    SKIP_UNMATCHED,
    ENCODING,
)


def _recognise(source: Source) -> Evidence:
    from gluon_reid.formats.mot.tree import is_mot

    return Evidence.MARKED if is_mot(source.path) else Evidence.NONE


def _open(path: Path, report: Report, **options: Any) -> Splits:
    from gluon_reid.formats.mot.dataset import MotDetection
    from gluon_reid.formats.mot.tree import mot_sequences

    names = sorted({sequence.split for sequence in mot_sequences(path, Report())})
    if "" in names:
        return {EVERYTHING: MotDetection(path, report=report, **options)}
    return open_each(
        {name: name for name in names},
        lambda name: MotDetection(path, name, report=report, **options),
        report,
    )


FORMAT = Format("mot", _recognise, _open, BOX_OPTIONS)
