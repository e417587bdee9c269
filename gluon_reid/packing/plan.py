"""Works out how a dataset is stored: the header of its pack, and each sample's checked row."""

import io
import os
import posixpath
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image

from gluon_reid.core.columns import Ragged, Strings, with_separator
from gluon_reid.core.declarations import inherits
from gluon_reid.core.dtypes import Field, as_array, common_dtype
from gluon_reid.core.errors import DataError
from gluon_reid.core.samples import (
    DetectionSample,
    ReidSample,
    SegmentationSample,
    TextSample,
    is_detection,
)
from gluon_reid.core.stored_paths import relative_paths
from gluon_reid.datasets.base import Dataset, follows_columns
from gluon_reid.datasets.outlines import encode_masks
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.datasets.steps import pipeline_of, refuse_stranding_boxes
from gluon_reid.images import decode_image
from gluon_reid.images.sources import LazyImage
from gluon_reid.metrics.box_tables import areas_of
from gluon_reid.packing.header import (
    COLUMN_PREFIX,
    DIGESTS,
    IMAGE_FIELDS,
    Attributes,
    Entry,
    Header,
    ImageMode,
    Kind,
)
from gluon_reid.packing.splittings import fingerprint
from gluon_reid.packing.structure import Structure, widen
from gluon_reid.packing.writer import Row, cells_of
from gluon_reid.transforms import Resize
from gluon_reid.transforms.targets import with_image

PROBES = 16  # samples from which undeclared fields are first inferred

_PIXELS, _INT = IMAGE_FIELDS["decoded"], Field("int64")
_INTS = Field("int64", (None,))


class _Typed(NamedTuple):
    """How a re-ID, detection or text set is recognised and stored."""

    attribute: str  # that only such a set has
    sample_type: Any
    fields: list[Field]  # those after the image
    columns: set[str]  # the dataset's columns that these fields already hold


_BOXES = [Field("float32", (None, 4)), _INTS, Field("bool", (None,))]
_TYPED: dict[Kind, _Typed] = {
    "reid": _Typed("has_cameras", ReidSample, [_INT, _INT], {"labels", "cameras"}),
    "detection": _Typed("ignore", DetectionSample, _BOXES, {"boxes", "labels", "ignore"}),
    "text": _Typed("alphabet", TextSample, [_INTS], set()),
}


class TooNarrow(Exception):
    """An inferred field, `args[0]`, must become `args[1]` to hold a later sample."""


class Plan:
    """Works out the header on construction. After that `row` may run in any process."""

    def __init__(
        self,
        dataset: Any,
        target: Path,
        declared: Mapping[str, Field] | None,
        images: ImageMode | None,
        resize: Resize | None,
    ) -> None:
        self.target, self._dataset, self._resize = target, dataset, resize
        refuse_stranding_boxes(dataset, pipeline_of(resize))
        self.length, self.fingerprint = len(dataset), fingerprint(dataset)
        self.other_splits: dict[str, str] = {}
        # Only then is a sample known to show the store's image, and the columns' annotations.
        is_as_stored = follows_columns(dataset) and not dataset.is_transformed
        self._store: Any = getattr(dataset, "images", None) if is_as_stored else None
        has_store = self._store is not None
        # Its `load` may give a `LazyImage`, whose bytes are smaller than a PNG of the pixels.
        is_raw = inherits(dataset, Dataset.__getitem__) and not dataset.is_transformed
        self._loads_lazily = is_raw and not has_store and images == "encoded"
        self._kind = self._typed_kind() if has_store and declared is None else "plain"
        self._declared = declared is not None
        self._columns = _columns_of(dataset, self._kind)
        self._source_folder = self._path_prefix = ""
        self._make_paths_relative()
        if self._kind == "detection":
            self._columns.pop("areas", None)  # they hold only at the original size
            if not resize and (areas := areas_of(dataset)) is not None:
                self._columns["areas"] = Field("float64", (None,)), areas
        self._images, self._image_field = images, ""

        if self._kind != "plain":
            _, sample_type, others, _ = _TYPED[self._kind]
            first = sample_type._make([None] * len(sample_type._fields))
            declared = dict(zip(sample_type._fields, [_PIXELS, *others], strict=True))
            self._declared = True
        elif self.length:
            first = self._sample(0)
        elif declared is None:
            raise DataError("the dataset is empty, so its fields cannot be inferred; pass fields=")
        else:
            first = ()
        self._structure = Structure.of(first, None if declared is None else list(declared))
        if not self._structure.names:
            raise DataError("the samples have no fields; give each at least one value")
        self.fields: dict[str, Field] = dict(declared or {})
        self._choose_images(first)
        self._has_digests = has_store and self._images is not None
        self._has_masks = self._has_digests and isinstance(first, SegmentationSample)
        if self._has_masks and not self._declared:
            self.fields["mask"] = Field("uint8", (None, None))  # a sample's int64 is 8 times that
        elif not self._declared:
            self._infer_fields()

    @property
    def typed_store(self) -> Any:
        """The images of a typed set, whose rows can be made in any order. Otherwise None."""
        return None if self._kind == "plain" else self._store

    def _make_paths_relative(self) -> None:
        """Packs get shared, and must not show private folders."""
        for name, (field, column) in self._columns.items():
            if isinstance(column, Strings) and name.endswith(("paths", "files")):
                folder, paths = relative_paths(column, self.target)
                paths = with_separator(paths, "/")  # which every system reads
                if name == "paths":
                    self._source_folder, self._path_prefix = folder, paths.prefix
                    self._columns[name] = field, Strings(paths.encoded)
                else:
                    self._columns[name] = field, Strings(posixpath.join(folder, p) for p in paths)

    def _typed_kind(self) -> Kind:
        for kind, (attribute, sample_type, *_) in _TYPED.items():
            if not hasattr(self._dataset, attribute):
                continue
            if not self.length or isinstance(first := self._first_sample(), sample_type):
                return kind
            if kind == "detection" and is_detection(first):
                return kind
        return "plain"

    def _first_sample(self) -> Any:
        """For its type. A re-ID sample needs no pixels for that, which may lie deep in a video."""
        if isinstance(self._dataset, ReidDataset):
            return self._dataset.annotate(0, np.zeros((1, 1, 3), np.uint8))
        return self._sample(0)

    def _choose_images(self, first: Any) -> None:
        names = self._structure.names
        if not (self._images or self._resize):
            if self._store is None:
                return
            if self._kind == "plain":
                image = self._structure.split(first, "sample 0")[0] if self.length else None
                if self._declared or not _is_rgb(image):
                    return
        self._image_field = "image" if "image" in names else names[0]
        if self._images is None:
            has_bytes = not self._resize and self.length and self._store.encoded(0) is not None
            self._images = "encoded" if has_bytes else "decoded"

    def _infer_fields(self) -> None:
        probes = np.linspace(0, self.length - 1, PROBES).round().astype(int)
        for index in np.unique(probes).tolist():
            values = self._structure.split(self._sample(index), self._where(index))
            for name, value in zip(self._structure.names, values, strict=True):
                if name != self._image_field:
                    where = self._where(index, name)
                    self.fields[name] = widen(self.fields.get(name), value, where)

    def header(self) -> Header:
        if wrong := [name for name in self._structure.names if not isinstance(name, str)]:
            raise DataError(f"a pack's fields are named by str, found {wrong[0]!r}; rename it")
        stored = dict(self.fields)
        if self._images:
            stored[self._image_field] = IMAGE_FIELDS[self._images]
        columns = {COLUMN_PREFIX + name: field for name, (field, _) in self._columns.items()}
        if self._has_digests:
            columns[DIGESTS] = _INT
        header = Header(
            kind=self._kind,
            length=self.length,
            container=self._structure.container,
            sample_type=self._structure.sample_type,
            images=self._images,
            image_field=self._image_field,
            fields=tuple(Entry.of(name, stored[name]) for name in self._structure.names),
            columns=tuple(Entry.of(name, field) for name, field in columns.items()),
            attributes=_attributes_of(self._dataset),
            path_prefix=self._path_prefix,
            source_folder=self._source_folder,
            fingerprint=self.fingerprint,
            other_splits=self.other_splits,
        )
        ((name, count),) = Counter(column.name for column in header.column_types()).most_common(1)
        if count > 1:
            raise DataError(f"the field {name!r} has a name that the pack needs itself; rename it")
        return header

    def row(self, index: int) -> Row:
        """The bytes of one sample, once each of its values has passed its field's check."""
        sample, place = self._sample(index), self._where(index)
        # Masks and keypoints are stored as the dataset's columns, which are far smaller.
        stored = sample[:4] if self._kind == "detection" else sample
        values = dict(zip(self._structure.names, self._structure.split(stored, place), strict=True))
        changed, row = self._prepare_image(index, sample, values) if self._images else {}, []
        if self._has_masks and np.array_equal(small := values["mask"].astype("u1"), values["mask"]):
            values["mask"] = small
        for name, value in values.items():
            where = f"field {name!r}: {place}"
            if self._images and name == self._image_field:
                field = IMAGE_FIELDS[self._images]
            elif self._declared:
                field = self.fields[name]
            elif (field := widen(self.fields[name], value, where)) != self.fields[name]:
                raise TooNarrow(name, field)
            row += cells_of(field, value, where)
        for name, (field, column) in self._columns.items():
            value = changed[name] if name in changed else column[index]
            row += cells_of(field, value, f"column {name!r}: {place}")
        if self._has_digests:
            row.append(self._store.digests(np.array([index])).tobytes())
        return row

    def _prepare_image(self, index: int, sample: Any, values: dict[str, Any]) -> dict[str, Any]:
        """Put the image into `values` as it will be stored. Return the columns that it changes."""
        changed = {}
        name = self._image_field
        where, image, data = self._where(index, name), values[name], None
        if self._declared and self._kind == "plain":
            self.fields[name].check(image, where)
        if isinstance(image, str | os.PathLike):
            image = LazyImage(image)
        if isinstance(image, LazyImage):
            image = image.encoded()
        if isinstance(image, bytes):
            data, image = image, decode_image(image, where)
        elif not _is_rgb(image := as_array(image, where)):
            raise DataError(
                f"{where}: expected an image (RGB uint8 of height x width x 3, a file's bytes, or "
                f"its path), found {image.dtype} of shape {image.shape}; pack the dataset without "
                "its transform, or leave out images=, height= and width="
            )
        if self._resize and isinstance(sample, Mapping | tuple) and name == "image":
            # Named fields, such as boxes and masks, move with the image.
            resized = self._resize(with_image(sample, image))
            is_dict = isinstance(resized, Mapping)
            values.update(resized if is_dict else dict(zip(values, resized, strict=False)))
            image, data = values[name], None
            if hasattr(resized, "masks") and self._kind == "detection":
                changed["outlines"] = encode_masks(resized.masks)
            if hasattr(resized, "keypoints"):
                changed["keypoints"] = resized.keypoints
        elif self._resize:
            image, data = self._resize(image), None
        elif self._store is not None and self._images == "encoded":
            data = self._store.encoded(index)
        values[name] = image if self._images == "decoded" else data or _png(image)
        return changed | {"sizes": image.shape[:2]} if self._kind == "detection" else {}

    def _sample(self, index: int) -> Any:
        try:
            return self._dataset.load(index) if self._loads_lazily else self._dataset[index]
        except DataError:
            raise
        except Exception as error:
            # As a DataError it can also cross from a worker, which the original may not.
            raise DataError(
                f"{self._where(index)}: the dataset raised {type(error).__name__}: {error}; "
                "correct the sample, or leave it out"
            ) from error

    def _where(self, index: int, name: str | None = None) -> str:
        where = f"sample {index}"
        if isinstance(self._dataset, Dataset) and (path := self._dataset.describe(index)) != where:
            where += f" ({path})"
        return where if name is None else f"field {name!r}: {where}"


def _is_rgb(image: Any) -> bool:
    is_bytes = isinstance(image, np.ndarray) and image.dtype == np.uint8
    return is_bytes and image.shape[2:] == (3,) and image.size > 0


def _png(image: np.ndarray) -> bytes:
    """An image that has no original bytes is encoded without loss."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _columns_of(dataset: Any, kind: Kind) -> dict[str, tuple[Field, Any]]:
    if not isinstance(dataset, Dataset):
        return {}
    held = {"images", *(_TYPED[kind].columns if kind != "plain" else ())}
    return {name: _column(dataset, name) for name in dataset.columns if name not in held}


def _column(dataset: Dataset, name: str) -> tuple[Field, Any]:
    column = getattr(dataset, name)
    if isinstance(column, Strings):
        return Field(str), column
    if isinstance(column, list | tuple) and column and np.ndim(column[0]):
        rows = [as_array(row, f"column {name!r}: sample {n}") for n, row in enumerate(column)]
        if len({row.shape for row in rows}) > 1:
            field = Field(common_dtype(rows), (None, *max(rows, key=np.size).shape[1:]))
            return field, rows
    if isinstance(column, Ragged):
        return Field(column.values.dtype, (None, *column.values.shape[1:])), column
    if len(column) and isinstance(column[0], str | os.PathLike):
        return Field(str), Strings(map(os.fspath, column))
    column = as_array(column, f"column {name!r}")
    return Field(column.dtype, column.shape[1:]), column


def _attributes_of(dataset: Any) -> Attributes:
    """Each attribute that the dataset has with the type that the package gives it."""
    found = {}
    for name in Attributes.__struct_fields__:
        try:
            value = msgspec.convert({name: getattr(dataset, name, None)}, Attributes)
        except msgspec.ValidationError:
            continue
        found[name] = getattr(value, name)
    return Attributes(**found)
