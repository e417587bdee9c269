"""What is to be written, whatever the format: the splits, their objects, and the images' files."""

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
from gluon_reid.formats.common.finding import base_name, stem
from gluon_reid.formats.detection.image_files import FreeNames, write_image


class Objects(NamedTuple):
    """Those of one image. `rows` are their places among the image's boxes in the dataset."""

    rows: list[int]
    boxes: np.ndarray
    labels: list[int]
    ignore: list[bool]


@dataclass
class Split:
    """A dataset, with `labels` into the classes of the whole set."""

    dataset: Any
    labels: Ragged
    drop_ignored: bool
    shapes: Shapes

    def objects(self, index: int) -> Objects:
        ignore = self.dataset.ignore[index].astype(bool)
        rows = np.flatnonzero(~(ignore & self.drop_ignored))
        boxes = self.dataset.boxes[index][rows].astype(np.float64)
        labels = self.labels[index][rows]
        return Objects(rows.tolist(), boxes, labels.tolist(), ignore[rows].tolist())

    def outlines(self, index: int, rows: list[int], picture: Picture) -> list[Outline]:
        """Those of some of an image's boxes. They are empty in a split without masks."""
        if self.shapes.outlines is None:
            return [Outline()] * len(rows)
        try:
            outlines = decode_outlines(self.shapes.outlines[index], *picture.size)
        except DataError as error:
            raise DataError(f"{self.dataset.describe(index)}: {error}") from None
        return [outlines[row] for row in rows]

    def keypoints(self, index: int, rows: list[int], count: int) -> np.ndarray:
        """Likewise, and unlabelled in a split without keypoints."""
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


class Contents:
    """The splits that have images, under names that a file can have, with one list of classes."""

    def __init__(
        self,
        datasets: Mapping[str, Any],
        classes: Sequence[str] | None,
        rename: Mapping[str, str],
        drop_ignored: bool,
        link: bool,
        report: Report,
    ) -> None:
        self._link, self._report = link, report
        parts = list(datasets.values())
        if classes is None and not rename and len({tuple(part.classes) for part in parts}) == 1:
            # Matching would merge two classes of one name, and so move the numbers after them.
            self.classes, labels = tuple(parts[0].classes), [part.labels for part in parts]
        else:
            self.classes, labels = match_classes(parts, classes, rename, report)

        self.splits: dict[str, Split] = {}
        names = FreeNames(taken=["images"])  # YOLO finds labels by the last folder of that name
        for (name, dataset), own in zip(datasets.items(), labels, strict=True):
            if not len(dataset):
                report.repaired("splits with no images, left out", name)
                continue
            if (free := names.take(str(name))) != name:
                report.repaired("splits renamed", f"{name!r} to {free!r}")
            self.splits[free] = Split(dataset, own, drop_ignored, held_shapes(dataset))
        shapes = [split.shapes for split in self.splits.values()]
        self.has_masks = any(each.outlines is not None for each in shapes)
        self.keypoint_names, self.keypoint_pairs = shared_keypoints(shapes, "convert")
        points = [each.keypoints.values for each in shapes if each.keypoints is not None]
        self.keypoint_count = points[0].shape[1] if points else 0
        self._numbers = self._number_pictures()
        if drop_ignored:
            self.count_boxes(report.note, "crowd or difficult boxes left out", ignored_boxes)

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

    def count_boxes(
        self, tell: Callable[[str, str, int], None], kind: str, mask: Callable[[Any], np.ndarray]
    ) -> None:
        """Report the boxes that `mask` picks among a dataset's, once for each picture."""
        chosen = {
            name: Ragged(mask(split.dataset), split.labels.offsets)
            for name, split in self.splits.items()
        }
        if any(each.values.any() for each in chosen.values()):
            for name, split, index in self.each_once():
                if count := int(chosen[name][index].sum()):
                    tell(kind, split.dataset.describe(index), count)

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
                file, size = write_image(dataset, index, folder / free, self._link, self._report)
                if free != own:
                    kind = "images renamed, as their names were taken or not portable"
                    self._report.repaired(kind, f"{dataset.describe(index)} to {file}")
                pictures.append(Picture(number, file, *size))
        return {name: [pictures[n] for n in numbers] for name, numbers in self._numbers.items()}


def ignored_boxes(dataset: Any) -> np.ndarray:
    return dataset.ignore.values.astype(bool)


def _stem(name: str) -> str:
    """A record has no name but its place, as in `val.rec#7`."""
    store, mark, position = name.rpartition("#")
    return f"{stem(store)}_{position}" if mark and position.isdecimal() else stem(name)
