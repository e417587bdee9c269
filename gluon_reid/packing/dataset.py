"""Reading a pack as the kind of dataset that it was made from."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gluon_reid.batchify import PadSegmentations
from gluon_reid.core.columns import Strings
from gluon_reid.core.dtypes import Field
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.core.samples import SegmentationSample
from gluon_reid.core.seeding import KeyArray
from gluon_reid.datasets.base import Dataset, View
from gluon_reid.datasets.detection import DetectionDataset, Shapes
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.datasets.loading import SampleColumns
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.datasets.steps import refuse_stranding_boxes
from gluon_reid.formats.classes.dataset import BareImages
from gluon_reid.formats.common.mapped import MappedFile
from gluon_reid.formats.text.dataset import TextDataset
from gluon_reid.images import ImageRefs, ImageStore, decode_image
from gluon_reid.packing.header import COLUMN_PREFIX, DIGESTS, IMAGE_FIELDS, PATHS, damaged
from gluon_reid.packing.reader import PackFile
from gluon_reid.packing.structure import sample_builder
from gluon_reid.transforms.engine.groups import Group

if TYPE_CHECKING:
    import typing_extensions

    _Sample = typing_extensions.TypeVar("_Sample", default=Any)
else:
    _Sample = TypeVar("_Sample")

Transform = Callable[..., Any] | None


@public()
class PackedDataset(View[_Sample]):
    """The samples that `pack` wrote, from a memory map that threads and processes share.

    A re-ID, detection or text set comes back with its sample type, columns, classes and fast path.
    Opening refuses a truncated file, a newer format or a changed label; `verify_pack` checks the
    images too. It pickles as its path and transform.

    Args:
        path: The file.
        transform: Applied to each sample as it is read.
        ignore_cameras: Read a re-ID pack as a set without cameras.

    Attributes:
        path: The file.
        kind: "reid", "detection", "text", or "plain" for any other dataset.
        fields: The `Field` in which each part of a sample is stored.

    Example::

        train = PackedDataset("market/train.arrow", transform=transforms.reid_train())
        typed = PackedDataset[ReidSample]("market/train.arrow")  # for a type checker
    """

    def __init__(
        self, path: PathLike, transform: Transform = None, *, ignore_cameras: bool = False
    ) -> None:
        self._pack = PackFile(MappedFile(path, ends_in_checksum=True))
        self._given_transform, self._ignore_cameras = transform, ignore_cameras
        self.path, self.kind = self._pack.path, self._pack.header.kind
        self.fields: dict[str, Field] = {e.name: e.field() for e in self._pack.header.fields}
        self.report = Report()
        self._pack.check_labels()
        self._open()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "load" in vars(cls):
            raise DataError(f"{cls.__name__}: a pack never calls load; override __getitem__")

    def _open(self) -> None:
        if self.kind == "reid":
            super().__init__(_open_reid(self._pack, self._given_transform, self._ignore_cameras))
        else:
            opener = {"plain": _open_plain, "detection": _open_detection, "text": _open_text}
            super().__init__(opener[self.kind](self._pack, self._given_transform))
        self.loose_boxes = self._pack.header.attributes.loose_boxes
        refuse_stranding_boxes(self, self._inner._pipeline)
        names = (entry.name for entry in self._pack.header.columns if entry.name != DIGESTS)
        stored = (name.removeprefix(COLUMN_PREFIX) for name in names)
        self._other_columns: dict[str, Any] = {n: None for n in stored if n not in self.columns}
        self.columns = (*self.columns, *self._other_columns)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            if name in self._other_columns:
                if self._other_columns[name] is None:  # read on first use, to open quickly
                    column = self._pack[COLUMN_PREFIX + name]
                    read = self._pack.source_paths if name == "paths" else column.whole
                    self._other_columns[name] = read()
                return self._other_columns[name]
            if name == "has_cameras" and self._ignore_cameras and self.kind == "reid":
                return False
            if (value := getattr(self._pack.header.attributes, name, None)) is not None:
                return value
        return super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_inner", "_other_columns")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._open()

    def __repr__(self) -> str:
        return f"<PackedDataset {self.path}: {len(self):,} {self.kind} samples>"


class PackedImages(ImageStore):
    """The images of a pack, which the kernels read in place.

    `paths` are those of the source, or `PACK#INDEX` where it had none.
    """

    def __init__(self, pack: PackFile) -> None:
        self._pack = pack
        self._values = pack[pack.header.image_field]
        self._is_encoded = pack.header.images == "encoded"
        if self._values.field != IMAGE_FIELDS.get(pack.header.images or ""):
            raise damaged(pack.path, f"its images are stored as {self._values.field}")

    def __len__(self) -> int:
        return len(self._pack)

    @cached_property
    def paths(self) -> Strings:  # type: ignore[override]
        if (paths := self._pack.source_paths()) is not None:
            return paths
        return Strings(map(str, range(len(self))), f"{self._pack.path}#")

    def name(self, index: int) -> str:
        source = f" ({self._pack[PATHS][index]})" if PATHS in self._pack else ""
        return f"{self._pack.path}#{index}{source}"

    def read(self, index: int) -> np.ndarray:
        value = self._values[index]
        return decode_image(value, self.name(index)) if self._is_encoded else value

    def encoded(self, index: int) -> bytes | None:
        return self._values[index] if self._is_encoded else None

    def digests(self, indices: np.ndarray) -> np.ndarray:
        """Those of the source's images, so that decoding or resizing does not hide them."""
        if DIGESTS not in self._pack:
            return super().digests(indices)
        (column := self._pack[DIGESTS].column).check()
        return column.numbers(np.asarray(indices, np.int64))

    def source_files(self) -> Iterable[PathLike]:
        return [self._pack.path]

    def refs(self, indices: np.ndarray) -> ImageRefs:
        spans = np.zeros((len(indices), 4), np.int64)
        spans[:, 0], spans[:, 1] = self._values.column.spans(indices)
        for place, axis in enumerate(self._values.axes, 2):
            spans[:, place] = axis.numbers(indices)
        kind = ImageRefs.ENCODED if self._is_encoded else ImageRefs.PIXELS
        return ImageRefs(kind, self._pack.file.data, spans)

    def __reduce__(self) -> tuple[type, tuple[PackFile]]:
        return PackedImages, (self._pack,)


class _PlainSamples(Dataset[Any]):
    """Samples of any fields."""

    suits_threads = True

    def __init__(self, pack: PackFile, transform: Transform) -> None:
        super().__init__(transform)
        self._pack = pack
        self._build = sample_builder(pack.header)
        self._readers = [
            PackedImages(pack).read
            if pack.header.images and entry.name == pack.header.image_field
            else pack[entry.name].__getitem__
            for entry in pack.header.fields
        ]

    def __len__(self) -> int:
        return len(self._pack)

    def load(self, index: int) -> Any:
        return self._build([read(index) for read in self._readers])

    def load_batch(self, keys: KeyArray) -> Iterator[Group]:
        """Numbers and arrays of one shape take one gather for each field."""
        fields = [self._pack[entry.name] for entry in self._pack.header.fields]
        if self._pipeline or not all(each.field.is_numeric and not each.axes for each in fields):
            return super().load_batch(keys)
        columns = (each.take(keys.indices) for each in fields)
        return iter([Group(SampleColumns(lambda *values: self._build(list(values)), *columns))])

    def describe(self, index: int) -> str:
        return f"{self._pack.path}#{index}"

    def source_files(self) -> Iterable[PathLike]:
        return [self._pack.path]


class _ImageSamples(ImageDataset[Any]):
    """Tuples that start with an image, and so can take the fast path."""

    suits_threads = True

    def __init__(self, pack: PackFile, transform: Transform) -> None:
        super().__init__(PackedImages(pack), transform)
        self._build = sample_builder(pack.header)
        self._others = [pack[entry.name] for entry in pack.header.fields[1:]]

    def annotate(self, index: int, image: np.ndarray) -> Any:
        return self._build([image, *(values[index] for values in self._others)])


class _Segmentations(_ImageSamples):
    """`SegmentationSample`s, whose masks are stored in a small dtype."""

    def __init__(self, pack: PackFile, transform: Transform) -> None:
        super().__init__(pack, transform)
        self.ignore = pack.header.attributes.ignore or 0

    def annotate(self, index: int, image: np.ndarray) -> SegmentationSample:
        return SegmentationSample(image, self._others[0][index].astype(np.int64))

    def batchify(self, round_to: int | None = None) -> PadSegmentations:
        return PadSegmentations(round_to, self.ignore)


def _open_plain(pack: PackFile, transform: Transform) -> Dataset[Any]:
    header = pack.header
    starts_with_image = header.images and header.fields[0].name == header.image_field
    has_masks = header.sample_type.endswith(":SegmentationSample") and len(header.fields) == 2
    if starts_with_image and has_masks and header.attributes.ignore is not None:
        return _Segmentations(pack, transform)
    if starts_with_image and header.container == "value":
        return BareImages(PackedImages(pack), transform)
    if starts_with_image and header.container in ("tuple", "namedtuple"):
        return _ImageSamples(pack, transform)
    return _PlainSamples(pack, transform)


def _open_reid(pack: PackFile, transform: Transform, ignore_cameras: bool) -> Dataset[Any]:
    attributes = pack.header.attributes
    return ReidDataset(
        PackedImages(pack),
        pack[COLUMN_PREFIX + "pids"].whole(),
        pack["camera"].whole() if attributes.has_cameras and not ignore_cameras else None,
        split=attributes.split or "train",
        transform=transform,
        labels=pack["label"].whole(),
        num_classes=attributes.num_classes,
        tracklets=_optional_column(pack, "tracklets"),
        frame_numbers=_optional_column(pack, "frame_numbers"),
    )


def _open_detection(pack: PackFile, transform: Transform) -> Dataset[Any]:
    names = ("boxes", "labels", "ignore", COLUMN_PREFIX + "sizes")
    boxes, labels, ignore, sizes = (pack[name].whole() for name in names)
    outlines, keypoints = _optional_column(pack, "outlines"), _optional_column(pack, "keypoints")
    known = pack.header.attributes
    shapes = Shapes(outlines, keypoints, known.keypoint_names or (), known.keypoint_pairs or ())
    images, classes = PackedImages(pack), known.classes or ()
    return DetectionDataset(images, boxes, labels, ignore, sizes, classes, transform, shapes)


def _open_text(pack: PackFile, transform: Transform) -> Dataset[Any]:
    texts, alphabet = pack[COLUMN_PREFIX + "texts"].whole(), pack.header.attributes.alphabet
    return TextDataset(PackedImages(pack), texts, alphabet or "", transform)


def _optional_column(pack: PackFile, name: str) -> Any:
    return pack[COLUMN_PREFIX + name].whole() if COLUMN_PREFIX + name in pack else None
