"""Parquet files with a column of encoded images, as Hugging Face's `datasets` writes them.

pyarrow reads no less than a row group. Where a group is not compressed, its first reading shows
where each image lies in the file, and from then on each is read alone. Compressed groups are kept
in a cache.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gluon_reid.core.columns import Strings, offsets_of
from gluon_reid.core.errors import DataError, Report, raise_if_exhausted, shown, warn
from gluon_reid.formats.common.paths import PathResolver
from gluon_reid.formats.shards.images import NOWHERE, Shard, ShardFile, ShardImages
from gluon_reid.formats.shards.labels import by_name, choose_image, choose_label, plain_labels
from gluon_reid.formats.tables.columns import plain_name
from gluon_reid.formats.tables.labels import LabelOptions
from gluon_reid.formats.tables.reading import PATH_HEADING, locate_image

MAX_GROUP_BYTES = (1 << 31) - 1  # what an Arrow array of bytes can hold
MAX_ROWS = 100_000_000  # in one file
MIN_ROW_LIMIT = 1 << 18  # rows that any file may have; beyond it, one for each of its bytes
CACHE_BYTES = 256 << 20  # in each process

_WASTE = 16  # warn once this many images have been decompressed for each one that was used
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


class _Group(NamedTuple):
    """The images of one row group."""

    file: ShardFile
    metadata: Any
    number: int
    column: str
    rows: int
    span: tuple[int, int] | None  # the start and length of their chunk, unless it is compressed
    size: int  # when decompressed


@contextmanager
def _opened(file: ShardFile, metadata: Any = None) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with file.open() as stream:
        try:
            # Without pyarrow's threads, which a forked worker does not have.
            yield pq.ParquetFile(
                stream, metadata=metadata, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise_if_exhausted(error)
            raise DataError(
                f"{file.path}: expected a whole Parquet file ({error}); download or write it again"
            ) from error


def holds_images(path: Path) -> bool:
    """Whether a Parquet file has a column of bytes. If it is damaged, opening it will say so."""
    with suppress(DataError), _opened(ShardFile(path)) as parquet:
        return bool(_image_columns(parquet.schema_arrow))
    return True


def read_parquet(file: ShardFile, options: LabelOptions, report: Report) -> Shard:
    """Read the footer, the labels and the images' names, and none of the images."""
    with _opened(file) as parquet:
        schema, rows = parquet.schema_arrow, _row_count(file, parquet.metadata)
        options = by_name(options, schema.names, file.path)
        if not (candidates := _image_columns(schema) or _path_columns(schema, options)):
            raise DataError(
                f"{file.path}: expected a column of encoded images or of their paths, found only "
                f"{shown(schema.names, 10)}; name it with image_column= or --image-column"
            )
        image = choose_image(file.path, candidates, options)
        kind = schema.field(image).type
        has_bytes = kind not in _TEXTS and _has_values(parquet.metadata, candidates[image])
        groups = list(_groups(file, parquet.metadata, candidates[image])) if has_bytes else []
        declared = _class_names(schema)
        columns = [name for name in schema.names if name != image]
        single = [name for name in columns if _is_label(schema.field(name).type)]
        if options.label_column in set(columns).difference(single):
            raise DataError(
                f"{file.path}: expected a number or text in each row of {options.label_column!r}, "
                f"found {schema.field(options.label_column).type}; choose another label_column"
            )
        column = choose_label(file.path, single, options, [c for c in single if c in declared])
        labels = plain_labels(_values(parquet, column)) if column else [None] * rows
        is_named = pa.types.is_struct(kind) and kind.get_field_index("path") >= 0
        source = f"{image}.path" if is_named else image if kind in _TEXTS else None
        names = [str(name or "") for name in _values(parquet, source)] if source else [""] * rows
        if not len(labels) == len(names) == rows:
            raise pa.ArrowInvalid("its columns differ in length")
    index: Any = groups
    if rows and not has_bytes:
        # Only paths, as `to_parquet` writes for a folder of images.
        finder = PathResolver(file.path.parent, file.path.parent.parent)
        paths = [
            locate_image(name, finder, f"{file.path}#{row}", report, options.skip_unmatched)
            for row, name in enumerate(names)
        ]
        index = Strings(filter(None, paths))
        names, labels = list(compress(names, paths)), list(compress(labels, paths))
    return Shard(file, Strings(names), index, columns, column, labels, declared.get(column or ""))


def _row_count(file: ShardFile, metadata: Any) -> int:
    """The number of rows. Empty or equal rows take no room in the file, but do in memory."""
    rows = sum(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))
    if rows > MAX_ROWS:
        raise DataError(f"{file.path}: has over {MAX_ROWS:,} rows; write it as several files")
    if rows > max(MIN_ROW_LIMIT, file.size):
        raise DataError(
            f"{file.path}: has {rows:,} rows in {file.size:,} bytes, too few for an image in each; "
            "check that it is the right file, and remove its empty rows"
        )
    return rows


def _has_values(metadata: Any, column: str) -> bool:
    """False if the footer says that the column is null in every row."""
    place = _place(metadata, column)
    groups = (metadata.row_group(number) for number in range(metadata.num_row_groups))
    counts = ((group.column(place).statistics, group.num_rows) for group in groups)
    is_binary = metadata.schema.column(place).physical_type == "BYTE_ARRAY"
    return is_binary and any(known is None or known.null_count != rows for known, rows in counts)


def _path_columns(schema: pa.Schema, options: LabelOptions) -> dict[str, str]:
    texts = [field.name for field in schema if field.type in _TEXTS]
    usual = [name for name in texts if PATH_HEADING.fullmatch(plain_name(name))]
    return {name: name for name in (texts if options.image_column else usual)}


def _place(metadata: Any, column: str) -> int:
    return [metadata.schema.column(n).path for n in range(metadata.num_columns)].index(column)


def _is_label(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_label(kind.value_type)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return is_number or kind == pa.bool_() or kind in _TEXTS


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What Hugging Face says of each column. Files from other writers say nothing."""
    with suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if isinstance(each, dict)}
    return {}


def _class_names(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    return {
        column: tuple(map(str, feature["names"]))
        for column, feature in _features(schema).items()
        if feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list)
    }


def _image_columns(schema: pa.Schema) -> dict[str, str]:
    """For each column that may hold images, the path of its bytes."""
    found, features = {}, _features(schema)
    for field in schema:
        if field.type in _BYTES:
            found[field.name] = field.name
        elif pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            is_image = features.get(field.name, {}).get("_type", "Image") == "Image"  # not audio
            if is_image:
                found[field.name] = f"{field.name}.bytes"
    return found


def _groups(file: ShardFile, metadata: Any, column: str) -> Iterator[_Group]:
    place = _place(metadata, column)
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not group.num_rows:
            continue
        chunk, where = group.column(place), f"{file.path}, row group {number}"
        if (size := chunk.total_uncompressed_size) > MAX_GROUP_BYTES:
            raise DataError(
                f"{where}: has {size:,} bytes of images, over the limit of {MAX_GROUP_BYTES:,}; "
                "write the file with row_group_size=100"
            )
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        span = (start, chunk.total_compressed_size) if chunk.compression == "UNCOMPRESSED" else None
        yield _Group(file, metadata, number, column, group.num_rows, span, size)


def _values(parquet: Any, column: str) -> list[Any]:
    return parquet.read([column], use_threads=False).flatten().column(0).to_pylist()


def _read_group(groups: Sequence[_Group], number: int) -> pa.ChunkedArray:
    group = groups[number]
    with _opened(group.file, group.metadata) as parquet:
        table = parquet.read_row_group(group.number, [group.column], use_threads=False)
        if len(table) != group.rows:
            raise pa.ArrowInvalid(f"row group {group.number} has {len(table)} of {group.rows} rows")
    return table.flatten().column(0)


def _spans_of(group: _Group, images: pa.ChunkedArray) -> list[tuple[int, int]] | None:
    """The start and length of each image in the file, or None unless all are in one piece."""
    first, length = group.span or (0, 0)
    with group.file.open() as stream:
        stream.seek(first)
        chunk = stream.read(min(length, group.file.size))
    spans, end = [], 0
    earlier: dict[int, int] = {}  # a dictionary has a repeated image only once
    for value in images:
        image = value.as_py() or b""
        key = hash(image)
        # The next value usually follows its length of four bytes.
        start = next(
            (at for at in (end + 4, earlier.get(key, 0)) if chunk.startswith(image, at)), -1
        )
        if start < 0 and (start := chunk.find(image, end)) < 0:
            return None
        spans.append((first + start, len(image)))
        earlier[key], end = start, max(end, start + len(image))
    return spans


class ParquetImages(ShardImages):
    """The images of several files. Any number of threads and processes may read at once."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._groups: list[_Group] = [group for shard in shards for group in shard.index]
        self._bounds = offsets_of([group.rows for group in self._groups])
        super().__init__(shards, np.full((self._bounds[-1], 2), NOWHERE, np.int64))
        self._is_scattered = np.array([not group.span for group in self._groups], bool)
        self._given, self._has_warned = 0, False

    @cached_property
    def _cached_group(self) -> Callable[[int], pa.ChunkedArray]:
        largest = max(1, *(group.size for group in self._groups))
        return lru_cache(max(1, CACHE_BYTES // largest))(partial(_read_group, self._groups))

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_cached_group"}
        return state | {"_given": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Ray hands over read-only arrays, and these two are written to.
        vars(self).update(
            state, **{name: state[name].copy() for name in ("_spans", "_is_scattered")}
        )

    def _fetch(self, indices: np.ndarray) -> dict[int, bytes]:
        numbers = self._bounds.searchsorted(indices, side="right") - 1
        found: dict[int, bytes] = {}
        for number in np.unique(numbers[self._spans[indices, 0] == NOWHERE]).tolist():
            if not self._is_scattered[number]:
                self._locate(number)
            if self._is_scattered[number]:
                images, first = self._cached_group(number), self._bounds.item(number)
                own = indices[numbers == number].tolist()
                found |= {index: images[index - first].as_py() or b"" for index in own}
        if found:
            self._count(len(found))
        found |= super()._fetch(indices[~self._is_scattered[numbers]])
        for index, data in found.items():
            if not data:
                raise DataError(
                    f"{self.name(index)}: the row has no image's bytes; save the set with every "
                    "image embedded, as push_to_hub does"
                )
        return found

    def _locate(self, number: int) -> None:
        if (spans := _spans_of(self._groups[number], _read_group(self._groups, number))) is None:
            self._is_scattered[number] = True
        else:
            rows, table = slice(*self._bounds[number : number + 2]), np.array(spans)
            self._spans[rows, 1] = table[:, 1]
            # Last, as it tells other threads that the images are found.
            self._spans[rows, 0] = table[:, 0]

    def _count(self, images: int) -> None:
        """Tell the user once if groups are decompressed again and again, each for a few images."""
        self._given += images
        cache = self._cached_group.cache_info()  # type: ignore[attr-defined]
        dropped = (cache.misses - cache.currsize) * len(self) / len(self._groups)
        is_thrashing = cache.misses - cache.currsize > 4 * _WASTE and dropped > _WASTE * self._given
        if is_thrashing and not self._has_warned:
            self._has_warned = True
            warn(
                f"{self.files[0].path}: the images are in compressed row groups, too many for the "
                f"cache of {CACHE_BYTES >> 20} MB, so out of order each costs its whole group; "
                "to train shuffled, write a pack with `gluon-reid pack`"
            )
