"""WebDataset's shards: tar files in which the members `KEY.jpg` and `KEY.cls` are one sample."""

import json
import re
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import IMAGE_SUFFIXES, is_litter
from gluon_reid.core.text import decode_text
from gluon_reid.formats.common.image_listing import UNDECODED
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import path_parts
from gluon_reid.formats.common.splits import split_folder
from gluon_reid.formats.shards.images import Shard, ShardFile
from gluon_reid.formats.shards.labels import (
    FOLDER,
    by_name,
    choose_image,
    choose_label,
    plain_labels,
)
from gluon_reid.formats.tables.labels import LabelOptions
from gluon_reid.images.limits import MAX_IMAGE_BYTES

MAX_LABEL_BYTES = 16 << 20

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_NUMBERED = ("cls", "cls2", "class", "index", "inx", "id", "label")
_NUMBER = re.compile(r"\s*[+-]?\d{1,18}(\.0*)?\s*", re.ASCII)
_AGAIN = "download or write the shard again"

_Member = tuple[str, int, int]  # its name, and the start and length of its bytes
_Sample = dict[str, _Member]  # by what follows the first dot


def read_tar(file: ShardFile, options: LabelOptions, report: Report) -> Shard:
    """Read the members' headers and the labels, and none of the images."""
    with file.open() as stream:
        samples = _samples(_members(stream, file, options, report), file, report)
        columns = list(dict.fromkeys(column for sample in samples for column in sample))
        options = by_name(options, columns, file.path)
        suffixes = _image_columns(file, columns, options)
        paired = {c for sample in samples if not suffixes.isdisjoint(sample) for c in sample}
        images, kept = [], []
        for sample in samples:
            own = [member for column, member in sample.items() if column in suffixes]
            where = f"{file.path} ({next(iter(own or sample.values()))[0]})"
            if len(own) > 1:
                raise DataError(
                    f"{where}: expected one image with this key, found {own[1][0]!r} too; choose "
                    "by the suffix, with image_column= or --image-column"
                )
            if not own and not any(c in paired or f".{c}" in UNDECODED for c in sample):
                report.note("members that are no part of a sample, such as a README", where)
            elif not own:
                problem = "no image that can be read has this member's key; write the shard again"
                kind = "members without an image, left out"
                unmatched(report, options.skip_unmatched, where, problem, kind, len(sample))
            elif own[0][2] > MAX_IMAGE_BYTES:
                report.error(where, f"is over the limit of {MAX_IMAGE_BYTES:,} bytes; remove it")
            else:
                images += own
                kept.append(sample)
        reader = _Labels(stream, file, options, report)
        columns = list(dict.fromkeys(c for sample in kept for c in sample if c not in suffixes))
        columns += reader.json_columns(kept) if "json" in columns else []
        folders = [_folder_of(image[0]) for image in images]
        is_asked = options.label_column == FOLDER and FOLDER not in columns
        by_folder = is_asked or (not columns and len(set(folders)) > 1)
        columns += [FOLDER] * by_folder
        column = choose_label(file.path, columns, options)
        labels = folders if by_folder and column else reader.column(kept, column)
    if by_folder and column and len({split_folder(image[0]) for image in images}) > 1:
        raise DataError(f"{file.path}: holds the folders of several splits; unpack it")
    spans = np.array([image[1:] for image in images], np.int64).reshape(-1, 2)
    return Shard(file, Strings(image[0] for image in images), spans, columns, column, labels)


def _folder_of(name: str) -> str | None:
    return "".join(path_parts(name)[-2:-1]) or None


def _members(
    stream: BinaryIO, file: ShardFile, options: LabelOptions, report: Report
) -> Iterator[_Member]:
    try:
        with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
                where = f"{file.path} ({member.name})"
                is_plain = member.isfile() and not member.issparse()
                if member.size < 0 or (is_plain and member.offset_data + member.size > file.size):
                    raise DataError(f"{where}: the file ends before this member does; {_AGAIN}")
                if is_plain:
                    yield member.name, member.offset_data, member.size
                elif not member.isdir():
                    problem = (
                        "is a link or a device; write the shard with `tar -h --hard-dereference`"
                    )
                    kind = "links and other special members, left out"
                    unmatched(report, options.skip_unmatched, where, problem, kind)
            end = archive.offset
    except DataError:
        raise
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        stream.seek(0)
        if stream.read(8).startswith(_COMPRESSED):
            raise DataError(
                f"{file.path}: is compressed, so it can only be read from its start; make a plain "
                ".tar of it, as gunzip does, which unpacks no member"
            ) from None
        raise DataError(f"{file.path}: expected a whole tar file ({error}); {_AGAIN}") from error
    _require_the_end(stream, file, end)


def _require_the_end(stream: BinaryIO, file: ShardFile, end: int) -> None:
    """Refuse a damaged or missing header, which tarfile takes for the end of the archive."""
    stream.seek(end)
    if file.size - end < tarfile.BLOCKSIZE:
        raise DataError(f"{file.path}: is cut off after {file.size:,} bytes; {_AGAIN}")
    while rest := stream.read(1 << 20):
        if rest.strip(b"\0"):
            raise DataError(
                f"{file.path}: expected a member or the end at byte {end:,}, found damage or "
                f"another archive; {_AGAIN}, and keep shards as separate files"
            )


def _samples(members: Iterator[_Member], file: ShardFile, report: Report) -> list[_Sample]:
    """Group the members by key. After a plain `tar cf`, those of a sample are not neighbours."""
    samples: list[_Sample] = []
    by_key: dict[str, _Sample] = {}
    previous = None
    for member in members:
        folder, _, name = member[0].rpartition("/")
        stem, _, column = name.partition(".")
        key, column = f"{folder}/{stem}", column.lower()
        if is_litter(name) or "__MACOSX" in folder.split("/"):
            continue
        if key == previous and column in by_key[key]:
            report.error(f"{file.path} ({member[0]})", "is in the shard twice; remove one")
            continue
        if key not in by_key or column in by_key[key]:  # a key may come again, for a new sample
            samples.append({})
            by_key[key] = samples[-1]
        by_key[key][column], previous = member, key
    return samples


def _image_columns(file: ShardFile, columns: list[str], options: LabelOptions) -> set[str]:
    """The suffixes of the samples' images: those of `1.jpg` and `2.png`, but not `1.mask.png`."""
    found = [column for column in columns if f".{column}".endswith(IMAGE_SUFFIXES)]
    if options.image_column in columns:
        return {str(options.image_column)}
    if not columns:
        return set()
    if not found:
        raise DataError(
            f"{file.path}: expected members such as 0001.jpg and 0001.cls, found no image; check "
            "the file, or give the images' suffix as image_column= or --image-column"
        )
    plain = {column for column in found if "." not in column}
    if plain and not options.image_column:
        return plain
    return {choose_image(file.path, found, options)}


class _Labels:
    """Reads the small members. A key of a sample's JSON object is the column `json.KEY`."""

    def __init__(self, stream: BinaryIO, file: ShardFile, options: LabelOptions, report: Report):
        self._stream, self._path, self._options, self._report = stream, file.path, options, report

    def json_columns(self, samples: list[_Sample]) -> list[str]:
        if self._options.label_kind == "none":
            return []
        values = self._json(next(sample["json"] for sample in samples if "json" in sample))
        return [f"json.{key}" for key in values] if isinstance(values, dict) else []

    def column(self, samples: list[_Sample], column: str | None) -> list[Any]:
        labels: list[Any] = [None] * len(samples)
        for row, sample in enumerate(samples if column else ()):
            with self._report.attempt():
                labels[row] = self._label(sample, column or "")
        is_numbered = column in _NUMBERED and self._options.label_kind != "text"
        if is_numbered and all(label is None or _NUMBER.fullmatch(label) for label in labels):
            return [None if label is None else int(label.partition(".")[0]) for label in labels]
        return plain_labels(labels)

    def _label(self, sample: _Sample, column: str) -> Any:
        suffix, _, key = column.partition(".")
        if column in sample and column != "json":
            text = self._text(sample[column])
            return (text.strip() or None) if column in _NUMBERED else text.rstrip("\n")
        if suffix != "json" or "json" not in sample:
            return None
        value = self._json(sample["json"])
        value = value.get(key) if key and isinstance(value, dict) else value
        if isinstance(value, list | dict):
            raise DataError(
                f"{self._path} ({sample['json'][0]}): expected a number or text as {column}, found "
                f"{value!r:.60}; choose another label_column"
            )
        return value

    def _text(self, member: _Member) -> str:
        name, start, length = member
        where = f"{self._path} ({name})"
        if length > MAX_LABEL_BYTES:
            raise DataError(
                f"{where}: is over the limit of {MAX_LABEL_BYTES:,} bytes for a label; choose "
                "another label_column"
            )
        self._stream.seek(start)
        return decode_text(self._stream.read(length), where, self._options.encoding)

    def _json(self, member: _Member) -> Any:
        text = self._text(member)
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{self._path} ({member[0]}): is not JSON ({error}); correct the member"
            ) from None
