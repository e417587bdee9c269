"""Reads a YOLO set into columns: its boxes, and the polygons and keypoints in its rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.datasets.detection import Shapes
from gluon_reid.datasets.outlines import Outline
from gluon_reid.formats.common.splits import open_each
from gluon_reid.formats.detection.boxes import (
    LARGEST_FRACTION,
    Annotations,
    GroupedBoxes,
    RawBoxes,
    assemble,
)
from gluon_reid.formats.detection.dataset import divide
from gluon_reid.formats.detection.options import ReadOptions
from gluon_reid.formats.detection.shapes import (
    VISIBLE,
    keypoint_column,
    mirrored_pairs,
    outline_column,
    pairs_in_flip_idx,
    require_shapes,
)
from gluon_reid.formats.yolo.names import class_names
from gluon_reid.formats.yolo.pairing import check_pairs, check_splits_have_labels, needs_labels
from gluon_reid.formats.yolo.rows import Row, RowReader, has_visibilities
from gluon_reid.formats.yolo.settings import Settings
from gluon_reid.formats.yolo.tree import YoloTree, label_file
from gluon_reid.images import image_size


def read_yolo(
    source: PathLike, split: str | None, options: ReadOptions, report: Report
) -> Annotations:
    """Parse one split, or everything. Only the images' headers are read, for their sizes."""
    tree = YoloTree(source, options, report)
    images = tree.images_of(split, report)
    if split is None:
        return _read(tree, None, images, tree.present_splits(), report)
    return _read(tree, split, images, filter(needs_labels, [split]), report)


def read_yolo_splits(
    source: PathLike, options: ReadOptions, report: Report
) -> dict[str, Annotations]:
    """Every split by its name, from one parse of the set."""
    tree = YoloTree(source, options, report)
    names = {name: name for name in tree.present_splits()}
    splits = open_each(names, lambda name: tree.images_of(name, report), report)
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
        read_shapes=partial(_read_shapes, [row for _, _, row in boxes], tree),
    )
    return assemble(paths, sizes, names, raw, tree.options, report)


def _read_shapes(
    rows: Sequence[Row], tree: YoloTree, objects: GroupedBoxes, options: ReadOptions, report: Report
) -> Shapes:
    """The outlines and keypoints that ``options`` ask for."""
    own, settings = [rows[source] for source in objects.sources], tree.settings

    def outline_of(number: int, height: int, width: int) -> Outline:
        if (row := own[number]).is_pose or not row.points:
            return Outline()
        return Outline([(np.reshape(row.points, (-1, 2)) * (width, height)).ravel().tolist()])

    shapes = Shapes(outline_column(objects, outline_of, options, report) if options.masks else None)
    if options.keypoints:
        poses = [row.points if row.is_pose else () for row in own]
        shape = settings.keypoint_shape() or _shape_of([pose for pose in poses if pose])
        points = keypoint_column(
            objects, lambda n, *size: _points(poses[n], shape, *size), shape[0], options, report
        )
        if points is not None:
            names = _keypoint_names(settings, shape[0])
            pairs = pairs_in_flip_idx(settings.values.get("flip_idx"), shape[0], str(settings.file))
            shapes = Shapes(shapes.outlines, points, names, pairs or mirrored_pairs(names))
    return require_shapes(shapes, options, tree.root, report)


def _shape_of(poses: Sequence[Sequence[float]]) -> tuple[int, int]:
    """The shape of most rows, so that the errors name the others."""
    shapes = Counter(
        (len(pose) // 3, 3) if has_visibilities(pose) else (len(pose) // 2, 2) for pose in poses
    )
    return shapes.most_common(1)[0][0] if shapes else (0, 3)


def _points(
    written: Sequence[float], shape: tuple[int, int], height: int, width: int
) -> np.ndarray | None:
    if not written:
        return None
    if len(written) != shape[0] * shape[1]:
        raise DataError(
            f"found {len(written)} numbers after the box, where the set has {shape[0]} keypoints "
            f"of {shape[1]} numbers; correct the row, or write 'kpt_shape: [N, 3]' in data.yaml"
        )
    points = np.full((shape[0], 3), float(VISIBLE))
    points[:, : shape[1]] = np.reshape(written, shape)
    if shape[1] == 2:  # an absent point is written as 0 0, or as -1 -1
        points[(points[:, :2] < 0).any(axis=1) | ~points[:, :2].any(axis=1)] = 0
    points[points[:, 2] <= 0] = 0
    if (largest := np.abs(points[:, :2]).max()) > LARGEST_FRACTION:
        raise DataError(
            f"the keypoint's coordinate {largest:g} looks like pixels, not a fraction; divide x "
            "by the image's width and y by its height, and check kpt_shape"
        )
    points[:, :2] *= width, height
    return points


def _keypoint_names(settings: Settings, count: int) -> tuple[str, ...]:
    """Those of ``kpt_names``, if all classes have the same."""
    written = settings.values.get("kpt_names")
    lists: list[Any] = list(written.values()) if isinstance(written, dict) else [written]
    agree = lists and all(isinstance(each, list) and each == lists[0] for each in lists)
    return tuple(map(str, lists[0])) if agree and len(lists[0]) == count else ()
