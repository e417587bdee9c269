"""Datasets over Hugging Face's Parquet files and WebDataset's tar shards."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gluon_reid.core.columns import Strings, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.formats.classes.dataset import BareImages, LabelledImages
from gluon_reid.formats.common.options import ColumnRoles, unmatched
from gluon_reid.formats.common.splits import pick_split
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.formats.shards import labels as shard_labels
from gluon_reid.formats.shards.images import Shard, ShardFile, ShardImages
from gluon_reid.formats.shards.names import by_split, is_parquet, missing_shards, shard_paths
from gluon_reid.formats.shards.parquet import ParquetImages, holds_images, read_parquet
from gluon_reid.formats.shards.tar import read_tar
from gluon_reid.formats.tables.labels import LabelKind, LabelOptions, alphabet_of, in_alphabet
from gluon_reid.formats.text.dataset import TextDataset
from gluon_reid.images import ImageFiles, ImageStore

Source = PathLike | Sequence[PathLike]


@public()
def open_shards(
    source: Source,
    split: str | None = None,
    transform: Callable[..., Any] | None = None,
    *,
    image_column: str | None = None,
    label_column: str | None = None,
    label_kind: LabelKind | None = None,
    columns: ColumnRoles | None = None,
    classes: Sequence[str] | None = None,
    alphabet: Iterable[str] | None = None,
    encoding: str | None = None,
    skip_unmatched: bool = False,
    exact_names: bool = False,
    report: Report | None = None,
) -> Any:
    """The images in Parquet files or tar shards, with random access. Nothing is unpacked.

    Samples are `LabelledSample`s for classes and numbers, `TextSample`s for text, and the images
    alone where there are no labels. All splits number their classes and symbols alike.

    Args:
        source: A folder, a file, a pattern such as "train-*.tar" or "{a,b}-{0..9}.tar", or a list.
        split: One that the files' names or folders tell. By default, all files are read.
        transform: Applied to each sample.
        image_column: The column, or in a tar the suffix, where several hold images.
        label_column: The same for the labels. "json.KEY" is a key of a tar's JSON members, and
            "folder" the folder that each of its images is in.
        label_kind: "classes", "text" or "none", instead of what the column's name suggests.
        columns: The name or position of "image", and of "label" or "text", as for any table.
        classes: The names of numbered labels, or the order of named ones.
        alphabet: The symbols of text labels, instead of all that occur.
        encoding: That of a tar's labels, if they are not Unicode.
        skip_unmatched: Go on without missing shards, and images or labels that lack the other.
        exact_names: Classes such as "a" and "A" are different.
        report: Takes what the reader finds.

    Example::

        train = open_shards("~/data/beans", "train", transforms.classification_train())
    """
    options = LabelOptions(
        image_column=image_column,
        label_column=label_column,
        label_kind=label_kind,
        columns=columns,
        classes=classes,
        alphabet=alphabet,
        encoding=encoding,
        skip_unmatched=skip_unmatched,
        exact_names=exact_names,
    )
    report = report or Report()
    shards = ShardSet(source, options, report)
    named = [name for name in shards.splits if name != EVERYTHING or name == split]
    names = list(shards.splits) if split is None else [pick_split(split, named, shards.root)]
    dataset = shards.dataset(names, transform)
    report.warn(shards.root)
    return dataset


class ShardSet:
    """The shards of each split, each read at most once, and their datasets."""

    def __init__(self, source: Source, options: LabelOptions, report: Report) -> None:
        paths = shard_paths(source, report)
        tables = list(filter(is_parquet, paths))
        if tables and len(tables) < len(paths):
            if holds_images(tables[0]):
                raise DataError(
                    f"{tables[0].parent}: has images both in Parquet files and in tar shards; give "
                    "a pattern that picks one kind, such as *.parquet"
                )
            report.note("img2dataset's tables beside the tar shards", tables[0], len(tables))
            paths = [path for path in paths if not is_parquet(path)]
        self.root = expand(source) if isinstance(source, str | os.PathLike) else paths[0]
        self.splits = by_split(paths, self.root if self.root.is_dir() else None)
        self._options, self._report = shard_labels.with_implied(options, self.root), report
        self._read: dict[str, list[Shard]] = {}

    def read(self, split: str, is_asked: bool = True) -> list[Shard]:
        """A split's shards. Gaps are no error in one that is read only for its classes."""
        if split not in self._read:
            options = self._options if is_asked else replace(self._options, skip_unmatched=True)
            report = self._report if is_asked else Report()
            paths = [path for path in self.splits[split] if os.path.lexists(path)]
            missing = [str(path) for path in sorted(set(self.splits[split]).difference(paths))]
            # A pattern with a number in it, like a list, picks some shards on purpose.
            is_whole = self.root.is_dir() or re.fullmatch(r"\D*\*\D*", self.root.name)
            if missing := missing or (missing_shards(paths) if is_whole else []):
                problem = f"this shard is missing ({len(missing):,} in all); download it"
                skip = options.skip_unmatched
                unmatched(report, skip, missing[0], problem, "shards missing", len(missing))
            self._read[split] = []
            for path in paths:
                with report.attempt():
                    reader = read_parquet if is_parquet(path) else read_tar
                    self._read[split].append(reader(ShardFile(path), options, report))
        return self._read[split]

    def dataset(self, splits: list[str], transform: Callable[..., Any] | None = None) -> Any:
        """The dataset of these splits together."""
        shards, report = [shard for name in splits for shard in self.read(name)], self._report
        if not any(len(shard.names) for shard in shards):
            raise DataError(f"{self.splits[splits[0]][0]}: expected images, found none; check it")
        where, images, (kind, symbols) = shards[0].file.path, _images_of(shards), self._vocabulary
        listed = (name for shard in shards for name in shard.names)
        names = images.names if isinstance(images, ShardImages) else Strings(listed)
        labels = [each for shard in shards for each in shard_labels.labels_in(shard, kind, symbols)]
        rows = [row for row, label in enumerate(labels) if label is not None]
        if rows and len(rows) < len(labels):
            problem = "has no label, as other images have; give it one, or pass label_kind='none'"
            first, what = images.name(labels.index(None)), "images without a label, left out"
            skip = self._options.skip_unmatched
            unmatched(report, skip, first, problem, what, len(labels) - len(rows))
            images, names, labels = images.take(rows), names.take(rows), [labels[r] for r in rows]
        dataset: Any
        if not rows:
            if kind != "none":
                report.note("images in splits without labels", where, len(images))
            dataset = BareImages(images, transform)
        elif kind == "text":
            known = set(symbols)
            for row, text in enumerate(labels):
                if not known.issuperset(text):
                    in_alphabet(text, known, images.name(row), Report())
            dataset = TextDataset(images, Strings(labels), str(symbols), transform)
        else:
            column = shard_labels.as_column(where, labels)
            dataset = LabelledImages(images, column, symbols or None, transform)
        dataset.names, dataset.columns = names, (*dataset.columns, "names")
        dataset.layout, dataset.report = "Parquet" if is_parquet(where) else "WebDataset", report
        return dataset

    @cached_property
    def _vocabulary(self) -> tuple[LabelKind, Sequence[str]]:
        """The kind of label, and the classes or the alphabet that all splits share."""
        options, report = self._options, self._report
        shards = [shard for own in self._read.values() for shard in own]
        has_strings = shard_labels.strings_in(shards) or options.label_kind == "text"
        if has_strings and options.classes is None and options.alphabet is None:
            shards = [shard for name in self.splits for shard in self.read(name, is_asked=False)]
        kind = shard_labels.kind_of(shards, options, report)
        if kind == "text":
            texts = (text or "" for shard in shards for text in shard_labels.texts_in(shard))
            return kind, alphabet_of(texts, options.alphabet)
        return kind, () if kind == "none" else shard_labels.classes_of(shards, options, report)


def _images_of(shards: list[Shard]) -> ImageStore:
    listed = [shard for shard in shards if isinstance(shard.index, Strings)]
    if not listed and is_parquet(shards[0].file.path):
        return ParquetImages(shards)
    if not listed:
        return ShardImages(shards, np.concatenate([shard.index for shard in shards]))
    if any(len(shard.names) and not isinstance(shard.index, Strings) for shard in shards):
        raise DataError(
            f"{listed[0].file.path}: has only the paths of its images, where other files of the "
            "set have their bytes; open such files apart"
        )
    return ImageFiles(path_column([path for shard in listed for path in shard.index]))
