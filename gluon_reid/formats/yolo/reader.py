"""A YOLO set, as columns."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, partial

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.formats.detection.boxes import Annotations, RawBoxes, assemble
from gluon_reid.formats.detection.shapes import BOXES_ONLY, ShapeOptions
from gluon_reid.formats.yolo.leftovers import count_leftovers
from gluon_reid.formats.yolo.names import class_names
from gluon_reid.formats.yolo.rows import RowReader
from gluon_reid.formats.yolo.shapes import read_shapes
from gluon_reid.formats.yolo.tree import YoloTree, label_file
from gluon_reid.images import image_size


def read_yolo(
    root_or_yaml: PathLike,
    split: str | None,
    report: Report,
    encoding: str | None = None,
    wanted: ShapeOptions = BOXES_ONLY,
) -> Annotations:
    """Parse one split, or everything. Only the images' headers are read, for their sizes."""
    tree = YoloTree(root_or_yaml, report, encoding)
    images = tree.images_of(split, report)
    labels_of = {image: label_file(image, tree.folders) for image in images}
    files = set(filter(None, labels_of.values()))
    reader = RowReader(sorted(files), tree.settings, wanted)

    @cache
    def other_labels() -> set[int]:
        """Those of the other splits, since every split has to have the same classes."""
        return set() if split is None else reader.labels_in(_all_label_files(tree) - files)

    names = class_names(tree, files, lambda: reader.labels_in(files) | other_labels(), report)
    if not labels_of or not (files or names):
        raise DataError(
            f"{tree.root}: found no {'label files' if labels_of else 'images'}; expected "
            "images/NAME.jpg with labels/NAME.txt, or each .txt beside its image"
        )
    count_leftovers(tree, split, labels_of, report)

    paths: list[str] = []
    sizes, boxes = [], []
    for image in images:
        file = labels_of[image]
        rows = reader.read(file, None if names is None else len(names), report) if file else []
        with report.attempt():
            sizes.append(image_size(image))
            boxes += [(len(paths), file, row) for row in rows]
            paths.append(image)
    if names is None:
        labels = other_labels().union(row.label for _, _, row in boxes)
        names = [str(label) for label in range(max(labels, default=-1) + 1)]

    corners = []
    for owner, _, row in boxes:
        (height, width), (x1, y1, x2, y2) = sizes[owner], row.corners
        corners.append((x1 * width, y1 * height, x2 * width, y2 * height))
    raw = RawBoxes(
        owners=[owner for owner, _, _ in boxes],
        corners=corners,
        labels=[row.label for _, _, row in boxes],
        ignore=[False] * len(boxes),
        locate=lambda box: f"{boxes[box][1]}, line {boxes[box][2].line}",
    )
    if any(wanted):
        rows = [row for _, _, row in boxes]
        shapes = partial(read_shapes, rows, tree.settings, wanted, raw.locate, report)
        raw = raw._replace(read_shapes=shapes)
    return assemble(paths, sizes, names, raw, report)


def _all_label_files(tree: YoloTree) -> set[str]:
    with suppress(DataError):  # the other splits' faults are theirs to report
        images = tree.images_of(None, Report(collect=True))
        return {file for image in images if (file := label_file(image, tree.folders))}
    return set()
