"""A detection set as the writers take it: its splits, their objects, and the images' files."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from gluon_reid.core.columns import Ragged
from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.detection import Shapes, held_shapes
from gluon_reid.datasets.detection_joining import match_classes, shared_keypoints
from gluon_reid.datasets.outlines import Outline, decode_outlines
from gluon_reid.formats.common.paths import base_name, stem
from gluon_reid.formats.detection.image_files import FreeNames, write_image

Tell = Callable[[str, str, int], None]  # a `Report`'s `note` or `repaired`


class Objects(NamedTuple):
    """The objects of one image. `rows` are their places among the image's boxes in the dataset."""

    rows: list[int]
    boxes: np.ndarray
    labels: list[int]
    ignore: list[bool]


@dataclass
class Split:
    """A dataset, with `labels` into the classes of the whole set."""

    dataset: Any
    labels: Ragged
    shapes: Shapes
    drop_ignored: bool = False

    def objects(self, index: int) -> Objects:
        """The objects of an image that are written."""
        ignore = self.dataset.ignore[index].astype(bool)
        rows = np.flatnonzero(~(ignore & self.drop_ignored))
        boxes = self.dataset.boxes[index][rows].astype(np.float64)
        labels = self.labels[index][rows]
        return Objects(rows.tolist(), boxes, labels.tolist(), ignore[rows].tolist())

    def outlines(self, index: int, rows: list[int], picture: Picture) -> list[Outline]:
        """The outlines of some of an image's boxes. They are empty in a split without masks."""
        if self.shapes.outlines is None:
            return [Outline()] * len(rows)
        try:
            outlines = decode_outlines(self.shapes.outlines[index], *picture.size)
        except DataError as error:
            raise DataError(f"{self.dataset.describe(index)}: {error}") from None
        return [outlines[row] for row in rows]

    def keypoints(self, index: int, rows: list[int], count: int) -> np.ndarray:
        """Their keypoints, which are unlabelled in a split without any."""
        if self.shapes.keypoints is None:
            return np.zeros((len(rows), count, 3))
        return self.shapes.keypoints[index][rows].astype(np.float64)

    def counts(self) -> dict[str, int]:
        dropped = int(self.dataset.ignore.values.sum()) if self.drop_ignored else 0
        return {"images": len(self.dataset), "boxes": len(self.labels.values) - dropped}


class Picture(NamedTuple):
    """An image that has been written as `file`. Splits that share it have the same `number`."""

    number: int
    file: str
    height: int
    width: int

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


class WriteOptions(NamedTuple):
    """The arguments of `convert` that say what is written. None leaves it to the format."""

    classes: Sequence[str] | None
    rename: Mapping[str, str]
    exact_names: bool
    masks: bool | None
    keypoints: bool | None
    drop_ignored: bool | None
    link: bool


class Contents:
    """The splits that have images, under names that a file can have, with one list of classes."""

    def __init__(self, datasets: Mapping[str, Any], options: WriteOptions, report: Report) -> None:
        self.options, self._report = options, report
        classes, rename = options.classes, options.rename
        parts = list(datasets.values())
        if classes is None and not rename and len({tuple(part.classes) for part in parts}) == 1:
            # Matching would merge two classes of one name, and so move the numbers after them.
            self.classes, labels = tuple(parts[0].classes), [part.labels for part in parts]
        else:
            self.classes, labels = match_classes(parts, classes, rename, options.exact_names)

        self.splits: dict[str, Split] = {}
        names = FreeNames(taken=["images"])  # YOLO finds labels by the last folder of that name
        for (name, dataset), own in zip(datasets.items(), labels, strict=True):
            if not len(dataset):
                report.repaired("splits with no images, left out", name)
                continue
            if (free := names.take(str(name))) != name:
                report.repaired("splits renamed", f"{name!r} to {free!r}")
            self.splits[free] = Split(dataset, own, _chosen_shapes(dataset, options))
        shapes = [split.shapes for split in self.splits.values()]
        self.has_masks = any(each.outlines is not None for each in shapes)
        self.keypoint_names, self.keypoint_pairs = shared_keypoints(shapes, "convert")
        points = [each.keypoints.values for each in shapes if each.keypoints is not None]
        self.keypoint_count = points[0].shape[1] if points else 0
        self._numbers = self._number_pictures()
        for name, has in ("masks", self.has_masks), ("keypoints", self.keypoint_count):
            if getattr(options, name) and not has:
                raise DataError(f"convert: the set holds no {name}; open it with {name}=True")
        if options.drop_ignored:
            self.drop_ignored(report.note)

    def drop_ignored(self, tell: Tell) -> None:
        """Leave out the boxes that are flagged as ignored."""
        for split in self.splits.values():
            split.drop_ignored = True
        self.count_ignored(tell, "crowd or difficult boxes left out")

    @property
    def splits_overlap(self) -> bool:
        """Whether some image is in several splits, as with `train` and `trainval`."""
        listed = [number for numbers in self._numbers.values() for number in numbers]
        return len(set(listed)) < len(listed)

    def _number_pictures(self) -> dict[str, list[int]]:
        """A file with the same objects is one picture in all splits, but never twice in one."""
        known: dict[tuple[Any, int], int] = {}
        numbers: dict[str, list[int]] = {}
        for name, split in self.splits.items():
            shapes = [column for column in split.shapes[:2] if column is not None]
            columns = (split.dataset.boxes, split.labels, split.dataset.ignore, *shapes)
            uses: Counter[Any] = Counter()
            numbers[name] = []
            for index, path in enumerate(split.dataset.paths):
                key = path, sha256(b"".join(column[index].tobytes() for column in columns)).digest()
                uses[key] += 1
                numbers[name].append(known.setdefault((key, uses[key]), len(known)))
        return numbers

    def each_once(self) -> Iterator[tuple[str, Split, int]]:
        """Every picture, by its first split and its index there."""
        count = 0
        for name, split in self.splits.items():
            for index, number in enumerate(self._numbers[name]):
                if number == count:
                    count += 1
                    yield name, split, index

    def count_ignored(self, tell: Tell, kind: str) -> None:
        """Report the boxes that are flagged as ignored, once for each picture."""
        if any(split.dataset.ignore.values.any() for split in self.splits.values()):
            for _, split, index in self.each_once():
                if count := int(split.dataset.ignore[index].sum()):
                    tell(kind, split.dataset.describe(index), count)

    def note_lost_ids(self) -> None:
        """For formats without COCO's ids, which results need and training does not."""
        if any(hasattr(split.dataset, "image_ids") for split in self.splits.values()):
            self._report.note("not held by this format", "COCO's ids of images and categories")

    def write_images(self, folder_of: Callable[[str], Path]) -> dict[str, list[Picture]]:
        """Write each picture into the folder of its first split, and return all splits' pictures.

        No two in a folder share a stem, since that is what ties a label file to its image.
        """
        todo = [(folder_of(name), split.dataset, index) for name, split, index in self.each_once()]
        sources = [base_name(dataset.paths[index]) for _, dataset, index in todo]
        wanted = defaultdict(list)
        for (folder, _, _), source in zip(todo, sources, strict=True):
            wanted[folder].append(_stem(source))
        names = {folder: FreeNames(wanted=stems) for folder, stems in wanted.items()}
        for folder in names:
            folder.mkdir(parents=True, exist_ok=True)

        pictures = []
        with tqdm(todo, desc="images", unit="image", leave=False, disable=None) as bar:
            for number, (folder, dataset, index) in enumerate(bar):
                own = _stem(sources[number])
                free = names[folder].take(own)
                file, size = write_image(
                    dataset, index, folder / free, self.options.link, self._report
                )
                if free != own:
                    kind = "images renamed, as their names were taken or not portable"
                    self._report.repaired(kind, f"{dataset.describe(index)} to {file}")
                pictures.append(Picture(number, file, *size))
        return {name: [pictures[n] for n in numbers] for name, numbers in self._numbers.items()}


def _chosen_shapes(dataset: Any, options: WriteOptions) -> Shapes:
    shapes = held_shapes(dataset)
    if options.keypoints is False:
        shapes = Shapes(shapes.outlines)
    return shapes._replace(outlines=None) if options.masks is False else shapes


def _stem(name: str) -> str:
    """A record has no name but its place, as in `val.rec#7`."""
    store, mark, position = name.rpartition("#")
    return f"{stem(store)}_{position}" if mark and position.isdecimal() else stem(name)
