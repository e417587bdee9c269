"""What a pack says about itself, and the Arrow columns in which its fields are stored."""

import json
import zlib
from collections.abc import Iterable
from functools import reduce
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from gluon_reid.core.dtypes import Field
from gluon_reid.core.errors import DataError

VERSION = 2
MAGIC = b"ARROW1"
HEADER_KEY = b"gluon_reid"
CHECKSUMS_KEY = b"gluon_reid.crc32"
# The file's own checksum, in its footer. It is computed with the blank in its place.
FILE_CHECKSUM = b'crc32="%s"'
BLANK_CHECKSUM = FILE_CHECKSUM % b"00000000"
# Starts the names of a dataset's columns, which may be those of its samples' fields.
COLUMN_PREFIX = "dataset."
PATHS = COLUMN_PREFIX + "paths"
DIGESTS = "source.digests"  # of the images as their source held them

Kind = Literal["plain", "reid", "detection", "text"]
ImageMode = Literal["encoded", "decoded"]
IMAGE_FIELDS = {"encoded": Field(bytes), "decoded": Field("uint8", (None, None, 3))}
Container = Literal["value", "tuple", "list", "dict", "namedtuple"]


class ColumnType(NamedTuple):
    """One Arrow column: a number for each sample, or a run of numbers or bytes."""

    name: str
    arrow: pa.DataType
    item: np.dtype
    is_run: bool


class Entry(msgspec.Struct, frozen=True):
    """A named `Field`, as the header spells it."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]

    @classmethod
    def of(cls, name: str, field: Field) -> "Entry":
        return cls(
            name, (field.dtype.name if field.is_numeric else field.dtype.__name__), field.shape
        )

    def field(self) -> Field:
        return Field(self.dtype, self.shape)

    def column_types(self) -> list[ColumnType]:
        """The column of the values, then one for the length of each axis that varies."""
        field = self.field()
        if not field.is_numeric:
            arrow = pa.large_string() if field.dtype is str else pa.large_binary()
            return [ColumnType(self.name, arrow, np.dtype("uint8"), True)]
        # Arrow's own booleans are bits, which NumPy cannot map.
        number = pa.uint8() if field.dtype == bool else pa.from_numpy_dtype(field.dtype)
        arrow = pa.large_list(number) if self.shape else number
        return [ColumnType(self.name, arrow, field.dtype, bool(self.shape))] + [
            ColumnType(f"{self.name}.shape{axis}", pa.int64(), np.dtype("int64"), False)
            for axis, length in enumerate(self.shape)
            if length is None
        ]


class Attributes(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a dataset knows of all its samples. None is for what it lacks."""

    split: str | None = None
    layout: str | None = None
    num_classes: int | None = None
    has_cameras: bool | None = None
    is_drawn: bool | None = None
    shares_identities: bool | None = None
    identity_names: dict[int, str] | None = None
    classes: tuple[str, ...] | None = None
    category_ids: tuple[int | str, ...] | None = None
    ignore: int | None = None  # the class of a segmentation set's unlabelled pixels
    loose_boxes: str | None = None  # the unit of any boxes that a plain label array holds
    alphabet: str | None = None
    keypoint_names: tuple[str, ...] | None = None
    keypoint_pairs: tuple[tuple[int, int], ...] | None = None


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """`fields` make up a sample; `columns` are the dataset's other values for each sample."""

    version: int = VERSION
    kind: Kind
    length: Annotated[int, msgspec.Meta(ge=0)]
    container: Container
    sample_type: str = ""  # module and name of a named tuple
    images: ImageMode | None = None
    image_field: str = ""
    fields: tuple[Entry, ...]
    columns: tuple[Entry, ...] = ()
    attributes: Attributes = Attributes()
    path_prefix: str = ""  # of every item in the column `paths`
    # Since version 2:
    source_folder: str = ""  # relative to the pack's own folder; it comes before `path_prefix`
    fingerprint: str = ""  # of the images that this split has
    other_splits: dict[str, str] = {}  # the fingerprints of those that it was made with

    def column_types(self) -> list[ColumnType]:
        return [column for entry in self.fields + self.columns for column in entry.column_types()]

    def arrow_schema(self) -> pa.Schema:
        columns = [pa.field(name, arrow, nullable=False) for name, arrow, *_ in self.column_types()]
        # The standard library's JSON, unlike msgspec's, carries file names that are not UTF-8.
        text = json.dumps(msgspec.to_builtins(self), separators=(",", ":"))
        return pa.schema(columns, {HEADER_KEY: text, CHECKSUMS_KEY: checksum([text.encode()])})


class _Versioned(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


def read_header(schema: pa.Schema, where: object) -> Header:
    """The header in an Arrow schema. A newer version is refused before the rest is read."""
    text = (schema.metadata or {}).get(HEADER_KEY)
    if text is None:
        raise DataError(
            f"{where}: this Arrow file has no gluon_reid header, so it is not a pack (or is a "
            "damaged one); write it with gluon_reid.pack"
        )
    try:
        stored = json.loads(text)
        version = msgspec.convert(stored, _Versioned).version
        if version <= VERSION:
            if version > 1 and schema.metadata.get(CHECKSUMS_KEY) != checksum([text]):
                raise ValueError("its checksum does not match")
            header = msgspec.convert(stored, Header, str_keys=True)
            if not header.arrow_schema().equals(schema):
                raise ValueError("it lists other columns than the file has")
            return header
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise damaged(where, f"its header is not valid: {error}") from error
    raise DataError(
        f"{where}: the pack has format version {version}, and this gluon_reid reads up to "
        f"{VERSION}; upgrade gluon_reid, or pack the source again with this one"
    )


def damaged(where: object, finding: str) -> DataError:
    """The error for a pack whose bytes are not the ones that were written."""
    return DataError(f"{where}: {damage_message(finding)}")


def damage_message(finding: str) -> str:
    return f"the pack is damaged ({finding}); copy it again, or pack its source again"


def checksum(parts: Iterable[Any]) -> bytes:
    """The CRC-32 of buffers laid end to end, as eight hex digits."""
    return b"%08x" % reduce(lambda crc, part: zlib.crc32(part, crc), parts, 0)
