"""What the float32 labels of a RecordIO file stand for: identities, or boxes."""

from collections.abc import Callable, Sequence

import numpy as np

from gluon_reid.core.columns import Ragged, frozen
from gluon_reid.core.errors import Report
from gluon_reid.formats.detection.boxes import RawBoxes

MAX_CLASSES = 1 << 20  # of a detection file that does not name them

_OBJECT_WIDTH = 5  # class, xmin, ymin, xmax, ymax


def first_numbers(labels: Ragged) -> np.ndarray:
    """The first number of each label, as int64 if all of them are whole."""
    firsts = labels.values[labels.offsets[:-1]]
    return frozen(firsts, np.int64 if _is_whole(firsts).all() else np.float32)


def _is_whole(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (np.abs(values) < 2.0**63) & (values == np.rint(values))


def holds_boxes(labels: Ragged) -> np.ndarray:
    """Which labels have im2rec's detection layout: header length, object length, then objects."""
    lengths = labels.lengths
    header, width = (labels.values.take(labels.offsets[:-1] + n, mode="clip") for n in range(2))
    with np.errstate(invalid="ignore", divide="ignore"):
        fits = (header >= 2) & (header <= lengths) & ((lengths - header) % width == 0)
        return fits & _is_whole(header) & _is_whole(width) & (width >= _OBJECT_WIDTH)


def read_boxes(
    labels: Ragged,
    sizes: np.ndarray,
    classes: Sequence[str] | None,
    normalized: bool,
    name: Callable[[int], str],
    report: Report,
) -> tuple[RawBoxes, Sequence[str]]:
    """The objects of all labels, in pixels, and the classes. `name` gives a record's place."""
    count = MAX_CLASSES if classes is None else len(classes)
    owners: list[int] = []
    tables = [np.empty((0, _OBJECT_WIDTH + 1))]
    for index, has_layout in enumerate(holds_boxes(labels)):
        label = labels[index]
        if not has_layout:
            report.error(
                name(index),
                "expected a detection label (header length, object length, then objects), found "
                f"{label[:8].tolist()}; write the file with im2rec's --pack-label",
            )
            continue
        objects = label[int(label[0]) :].reshape(-1, int(label[1]))
        objects = objects[objects[:, 0] != -1]  # padding
        ids = objects[:, 0]
        if len(unknown := ids[~_is_whole(ids) | (ids < 0) | (ids >= count)]):
            report.error(
                name(index),
                f"expected a class from 0 to {count - 1}, found {unknown[0]:g}; "
                "name every class in classes=, or correct the label",
            )
        elif normalized and (objects[:, 1:_OBJECT_WIDTH] > 2).any():
            report.error(
                name(index),
                f"expected corners from 0 to 1, found {objects[:, 1:_OBJECT_WIDTH].max():g}; "
                "pass normalized=False if they are in pixels",
            )
        else:
            owners += [index] * len(objects)
            tables.append(np.pad(objects, ((0, 0), (0, 1)))[:, : _OBJECT_WIDTH + 1])
    table = np.concatenate(tables)
    corners = table[:, 1:_OBJECT_WIDTH]
    if normalized:
        corners = corners * sizes[owners][:, [1, 0, 1, 0]]
    if classes is None:
        classes = [str(number) for number in range(int(table[:, 0].max(initial=-1)) + 1)]

    def locate(box: int) -> str:
        return name(owners[box])

    ignore = _difficult(table[:, -1], locate, report)
    raw = RawBoxes(owners, corners, table[:, 0], ignore, locate, may_be_fractions=not normalized)
    return raw, classes


def _difficult(sixths: np.ndarray, locate: Callable[[int], str], report: Report) -> np.ndarray:
    """An object's sixth number flags it as difficult, unless it is a landmark, angle or score."""
    others = np.flatnonzero((sixths != 0) & (sixths != 1))
    if len(others):
        kind = "objects whose sixth number is not 0 or 1, so that none is read as difficult"
        report.repaired(kind, locate(others[0]), len(others))
        return np.zeros(len(sixths), bool)
    return sixths == 1
