"""A YOLO set, as columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, partial

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.formats.detection.boxes import Annotations, RawBoxes, assemble
from gluon_reid.formats.detection.dataset import divide
from gluon_reid.formats.detection.options import DEFAULTS, ReadOptions
from gluon_reid.formats.yolo.names import class_names
from gluon_reid.formats.yolo.pairing import check_pairs, check_splits_have_labels, needs_labels
from gluon_reid.formats.yolo.rows import RowReader
from gluon_reid.formats.yolo.shapes import read_shapes
from gluon_reid.formats.yolo.tree import YoloTree, label_file
from gluon_reid.images import image_size


def read_yolo(
    source: PathLike, split: str | None, report: Report, options: ReadOptions = DEFAULTS
) -> Annotations:
    """Parse one split, or everything. Only the images' headers are read, for their sizes."""
    tree = YoloTree(source, report, options)
    images = tree.images_of(split, report)
    if split is None:
        return _read(tree, None, images, tree.present_splits(), report)
    return _read(tree, split, images, filter(needs_labels, [split]), report)


def read_yolo_splits(
    source: PathLike, report: Report, options: ReadOptions
) -> dict[str, Annotations]:
    """Every split by its name, from one parse of the set."""
    tree, splits = YoloTree(source, report, options), {}
    for name in tree.present_splits():
        with report.attempt():
            splits[name] = tree.images_of(name, report)
    images = [] if tree.is_listed else tree.images_of(None, report)
    images = list(dict.fromkeys([*images, *(image for own in splits.values() for image in own)]))
    whole = _read(tree, None, images, filter(needs_labels, splits), report)
    return divide(whole, list(whole.paths), splits, report)


def _read(
    tree: YoloTree,
    split: str | None,
    images: Sequence[str],
    labelled_splits: Iterable[str],
    report: Report,
) -> Annotations:
    labels_of = {image: label_file(image, tree.folders) for image in images}
    files = set(filter(None, labels_of.values()))
    reader = RowReader(sorted(files), tree.settings, tree.options)

    @cache
    def other_files() -> set[str]:
        """Those of the other splits, since every split has to have the same classes."""
        others = [] if split is None else tree.readable_images(None)
        return {file for image in others if (file := label_file(image, tree.folders))} - files

    all_labels = cache(lambda: reader.labels_in(files | other_files()))
    classes = class_names(tree, lambda: files | other_files(), all_labels)
    if not labels_of or not (files or classes):
        raise DataError(
            f"{tree.root}: found no {'label files' if labels_of else 'images'}; expected "
            "images/NAME.jpg with labels/NAME.txt, or each .txt beside its image"
        )
    if None in labels_of.values():
        splits = {f"the split {name!r}": tree.readable_images(name) for name in labelled_splits}
        is_undivided = split is None and not tree.splits
        check_splits_have_labels(
            tree, {"the set": images} if is_undivided else splits, labels_of, report
        )
    check_pairs(tree, split, labels_of, report)

    labels_in = cache(classes.labels_in) if classes else None
    paths: list[str] = []
    sizes, boxes, labels, corners = [], [], [], []
    for image in images:
        file = labels_of[image]
        numbers = labels_in(file.rpartition("/")[0]) if file and labels_in else None
        rows = reader.read(file, None if numbers is None else len(numbers), report) if file else []
        with report.attempt():
            height, width = image_size(image)
            for row in rows:
                x1, y1, x2, y2 = row.corners
                corners.append((x1 * width, y1 * height, x2 * width, y2 * height))
                labels.append(numbers[row.label] if numbers else row.label)
                boxes.append((len(paths), file, row))
            sizes.append((height, width))
            paths.append(image)
    if classes:
        names = classes.names
        refuse_alike(names, "classes", tree.root, report, tree.options.exact_names)
    else:
        last = max(reader.labels_in(other_files()).union(labels), default=-1)
        names = [str(label) for label in range(last + 1)]

    raw = RawBoxes(
        owners=[owner for owner, _, _ in boxes],
        corners=corners,
        labels=labels,
        ignore=[False] * len(boxes),
        locate=lambda box: f"{boxes[box][1]}, line {boxes[box][2].line}",
        read_shapes=partial(read_shapes, [row for _, _, row in boxes], tree),
    )
    return assemble(paths, sizes, names, raw, report, tree.options)
