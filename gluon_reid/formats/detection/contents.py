"""A detection set as the writers take it. Images keep their bytes, under portable names."""

import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from gluon_reid.core.columns import Ragged
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.datasets.detection import Shapes, held_shapes
from gluon_reid.datasets.detection_joining import match_classes, shared_keypoints
from gluon_reid.datasets.outlines import Outline, decode_outlines
from gluon_reid.formats.common.paths import base_name, is_image, loose_key, stem
from gluon_reid.images import ImageFiles, encoded_size, image_size

_LONGEST = 240  # bytes of a stem; file systems take 255 for the whole name
_SUFFIX = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
_NOT_PORTABLE = re.compile(
    r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]'  # Windows and XML
    r"|^[.\s]|[.\s]$"  # hidden, or stripped from a list's row
    rf"|\.(?=(?:{_SUFFIX})[\s,;])",  # in a list, that would end the name
    re.IGNORECASE,
)
_SIGNATURES = {b"\xff\xd8": ".jpg", b"\x89P": ".png"}

_Count = Callable[[str, str, int], None]  # a `Report`'s `note` or `repaired`


class Picture(NamedTuple):
    """An image that has been written as `file`. Splits that share it have the same `number`."""

    number: int
    file: str
    height: int
    width: int

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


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

    def counts(self) -> dict[str, int]:
        dropped = int(self.dataset.ignore.values.sum()) if self.drop_ignored else 0
        return {"images": len(self.dataset), "boxes": len(self.labels.values) - dropped}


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
        names = UniqueNames(taken=["images"])  # YOLO finds labels by the last folder of that name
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

    def drop_ignored(self, record: _Count) -> None:
        """Leave out the boxes that are flagged as ignored."""
        for split in self.splits.values():
            split.drop_ignored = True
        self.count_ignored(record, "crowd or difficult boxes left out")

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

    def count_ignored(self, record: _Count, kind: str) -> None:
        """Report the boxes that are flagged as ignored, once for each picture."""
        if any(split.dataset.ignore.values.any() for split in self.splits.values()):
            for _, split, index in self.each_once():
                if count := int(split.dataset.ignore[index].sum()):
                    record(kind, split.dataset.describe(index), count)

    def note_lost_ids(self) -> None:
        """For formats without COCO's ids, which results need and training does not."""
        if any(hasattr(split.dataset, "image_ids") for split in self.splits.values()):
            self._report.note("not held by this format", "COCO's ids of images and categories")

    def write_images(self, folder_of: Callable[[str], Path]) -> dict[str, list[Picture]]:
        """Write each picture into the folder of its first split, and return all splits' pictures.

        No two in a folder share a stem, since that is what ties a label file to its image.
        """
        todo, wanted = [], defaultdict(list)
        for name, split, index in self.each_once():
            folder, own = folder_of(name), _stem(base_name(split.dataset.paths[index]))
            todo.append((folder, own, split.dataset, index))
            wanted[folder].append(own)
        names = {folder: UniqueNames(wanted=stems) for folder, stems in wanted.items()}
        for folder in names:
            folder.mkdir(parents=True, exist_ok=True)

        pictures = []
        with tqdm(todo, desc="images", unit="image", leave=False, disable=None) as bar:
            for number, (folder, own, dataset, index) in enumerate(bar):
                free = names[folder].take(own)
                file, size = self._write_image(dataset, index, folder / free)
                if free != own:
                    kind = "images renamed, as their names were taken or not portable"
                    self._report.repaired(kind, f"{dataset.describe(index)} to {file}")
                pictures.append(Picture(number, file, *size))
        return {name: [pictures[n] for n in numbers] for name, numbers in self._numbers.items()}

    def _write_image(self, dataset: Any, index: int, path: Path) -> tuple[str, tuple[int, int]]:
        """Write an image at `path` and a suffix. Return the file's name, and the upright size."""
        store, source = dataset.images, dataset.paths[index]
        if self.options.link and isinstance(store, ImageFiles) and is_image(source):
            size = image_size(source)
            file = Path(f"{path}{os.path.splitext(source)[1]}")
            file.symlink_to(os.path.realpath(source))
        else:
            name = store.name(index)
            if self.options.link:
                self._report.note("images copied, as they have no file to link to", name)
            data, suffix = _as_file(store, index)
            size = encoded_size(data, name)
            with open(file := Path(f"{path}{suffix}"), "xb") as output:
                output.write(data)
        if all(stated := tuple(dataset.sizes[index].tolist())) and stated != size:
            dataset.load(index)  # refuses boxes that were drawn for another size, and says why
        return file.name, size


def _chosen_shapes(dataset: Any, options: WriteOptions) -> Shapes:
    shapes = held_shapes(dataset)
    if options.keypoints is False:
        shapes = Shapes(shapes.outlines)
    return shapes._replace(outlines=None) if options.masks is False else shapes


def _stem(name: str) -> str:
    """A record has no name but its place, as in `val.rec#7`."""
    store, mark, position = name.rpartition("#")
    return f"{stem(store)}_{position}" if mark and position.isdecimal() else stem(name)


class UniqueNames:
    """Gives out file names that are valid and distinct on any system.

    A name that is taken gets a number, chosen so that the result is none of the `wanted` ones.
    """

    def __init__(self, taken: Iterable[str] = (), wanted: Iterable[str] = ()) -> None:
        self._taken = set(map(loose_key, taken))
        self._wanted = set(map(loose_key, wanted))
        self._uses: Counter[str] = Counter()

    def take(self, name: str) -> str:
        short = _NOT_PORTABLE.sub("_", name).encode()[:_LONGEST].decode(errors="ignore")
        free = plain = _NOT_PORTABLE.sub("_", short) or "_"
        while (key := loose_key(free)) in self._taken or (free != name and key in self._wanted):
            self._uses[loose_key(plain)] += 1
            free = f"{plain}_{self._uses[loose_key(plain)] + 1}"
        self._taken.add(key)
        return free


def _as_file(store: Any, index: int) -> tuple[bytes, str]:
    data, source = store.encoded(index), store.paths[index]
    if data is not None and is_image(source):
        return bytes(data), os.path.splitext(source)[1]
    if data is not None and (suffix := _SIGNATURES.get(bytes(data[:2]))):
        return bytes(data), suffix
    buffer = io.BytesIO()
    Image.fromarray(store.read(index)).save(buffer, "PNG")
    return buffer.getvalue(), ".png"
