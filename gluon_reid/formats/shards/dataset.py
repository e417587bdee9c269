"""Datasets over Hugging Face's Parquet files and WebDataset's tar shards."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.columns import Strings, frozen
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.samples import LabelledSample
from gluon_reid.datasets.image import ImageDataset
from gluon_reid.formats.classes.image_folder import BareImages
from gluon_reid.formats.detection.boxes import standard_split
from gluon_reid.formats.shards import labels as shard_labels
from gluon_reid.formats.shards.images import Shard, ShardFile
from gluon_reid.formats.shards.labels import LabelKind, ShardOptions
from gluon_reid.formats.shards.names import (
    SHARD_SUFFIXES,
    WHOLE,
    by_split,
    is_numbered_tar,
    is_parquet,
    report_missing,
    shard_paths,
)
from gluon_reid.formats.shards.parquet import ParquetImages, holds_images, read_parquet
from gluon_reid.formats.shards.tar import read_tar, tar_images
from gluon_reid.formats.text.dataset import TextDataset, checked_alphabet, outside_alphabet
from gluon_reid.images import ImageStore
from gluon_reid.transforms.engine.groups import Columns

Source = PathLike | Sequence[PathLike]


class LabelledImages(ImageDataset):
    """Yields `LabelledSample(image, label)`. It has `classes` only if the labels have names."""

    columns = (*ImageDataset.columns, "labels")

    suits_threads = _follows_columns = True

    def __init__(
        self,
        images: ImageStore,
        labels: np.ndarray,
        classes: Sequence[str] | None,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(images, transform)
        self.labels = frozen(labels)
        if classes is not None:
            self.classes, self.num_classes = tuple(classes), len(classes)
        elif labels.dtype == np.int64:
            self.num_classes = int(labels.max()) + 1

    def annotate(self, index: int, image: np.ndarray) -> LabelledSample:
        return LabelledSample(image, self.labels.item(index))

    def _annotations(self, indices: np.ndarray, sizes: np.ndarray) -> Sequence[Any]:
        return Columns(LabelledSample, self.labels[indices])


def open_shards(
    source: Source,
    split: str | None = None,
    transform: Callable[..., Any] | None = None,
    *,
    image_column: str | None = None,
    label_column: str | None = None,
    label_kind: LabelKind | None = None,
    classes: Sequence[str] | None = None,
    alphabet: Iterable[str] | None = None,
    encoding: str | None = None,
    report: Report | None = None,
) -> Any:
    """The images in Parquet files or tar shards, with random access. Nothing is unpacked.

    Samples are `LabelledSample`s for classes and numbers, `TextSample`s for text, and the images
    alone where there are no labels. All splits number their classes and symbols alike.

    Args:
        source: A folder, a file, a pattern such as "train-*.tar" or "{000..127}.tar", or a list.
        split: One that the files' names or folders tell. By default, all files are read.
        image_column: The column, or in a tar the suffix, where several hold images.
        label_column: The same for the labels. "json.KEY" is a key of a tar's JSON members.
        label_kind: "classes", "text" or "none", instead of what the column's name suggests.
        classes: The names of numbered labels, or the order of named ones.
        alphabet: The symbols of text labels, instead of all that occur.
        encoding: That of a tar's labels, if they are not Unicode.

    Example::

        train = open_shards("~/data/beans", "train", transforms.classification_train())
    """
    if classes is not None or alphabet is not None:
        label_kind = label_kind or ("text" if classes is None else "classes")
    report = report or Report()
    files = _Files(source, ShardOptions(image_column, label_column, label_kind, encoding), report)
    names = list(files.splits) if split is None else [files.split_named(split)]
    shards = [shard for name in names for shard in files.read(name, report)]
    # Labels that are typed as text take their numbers from those of the whole set.
    is_typed = any(isinstance(label, str) for shard in shards for label in shard.labels)
    whole = shards
    if (is_typed or label_kind == "text") and classes is None and alphabet is None:
        quiet = Report()  # the other splits' repairs are theirs to tell
        whole = [shard for name in files.splits for shard in files.read(name, quiet)]
    dataset = _Labelling(whole, files.options, report, classes, alphabet).dataset(shards, transform)
    report.warn(files.root)
    return dataset


def open_shard_splits(source: Source, report: Report, **options: Any) -> dict[str, Any]:
    """Every split, from one pass over the files. `options` are those of `ShardOptions`."""
    files = _Files(source, ShardOptions(**options), report)
    splits = {name: own for name in files.splits if (own := files.read(name, report))}
    whole = [shard for shards in splits.values() for shard in shards]
    labelling, datasets = _Labelling(whole, files.options, report), {}
    for name, shards in splits.items():
        with report.attempt():
            datasets[name] = labelling.dataset(shards, None)
    return datasets


def are_shards(folder: Path, files: Iterable[str], has_images: bool) -> bool:
    """Whether `files` are the folder's data. Beside its images, a tar is their download."""
    names = sorted(name for name in files if name.lower().endswith(SHARD_SUFFIXES))
    if not names or not has_images:
        return bool(names)
    tables = [folder / name for name in names if is_parquet(folder / name)]
    return any(map(is_numbered_tar, names)) or any(map(holds_images, tables[:1]))


class _Files:
    """The shards of each split, each read at most once."""

    def __init__(self, source: Source, options: ShardOptions, report: Report) -> None:
        paths = shard_paths(source, report)
        tables = list(filter(is_parquet, paths))
        if tables and len(tables) < len(paths):
            # img2dataset writes a table without images beside each tar.
            uses_tables = holds_images(tables[0])
            unused = [path for path in paths if is_parquet(path) != uses_tables]
            (report.repaired if uses_tables else report.note)(
                "files of the other format left out", unused[0], len(unused)
            )
            paths = [path for path in paths if is_parquet(path) == uses_tables]
        given = expand(source) if isinstance(source, str | os.PathLike) else paths[0]
        self.root, self.options, self._is_folder = given, options, given.is_dir()
        self.splits = by_split(paths, given if self._is_folder else None)
        self._read: dict[str, list[Shard]] = {}

    def split_named(self, split: str) -> str:
        names = {standard_split(name): name for name in self.splits}
        if name := split if split in self.splits else names.get(standard_split(split)):
            return name
        found = "no splits" if list(self.splits) == [WHOLE] else list(self.splits)
        raise DataError(
            f"{self.root}: expected files or a folder named after the split {split!r}, found "
            f"{found}; choose one that is there, or leave split out"
        )

    def read(self, split: str, report: Report) -> list[Shard]:
        if split not in self._read:
            self._read[split] = []
            if self._is_folder:
                report_missing(self.splits[split], report)
            for path in self.splits[split]:
                with report.attempt():
                    self._read[split].append(_read_shard(path, self.options, report))
        return self._read[split]


def _read_shard(path: Path, options: ShardOptions, report: Report) -> Shard:
    return (read_parquet if is_parquet(path) else read_tar)(ShardFile(path), options, report)


class _Labelling:
    """What the labels of a whole set mean, and the datasets of its parts."""

    def __init__(
        self,
        whole: list[Shard],
        options: ShardOptions,
        report: Report,
        classes: Sequence[str] | None = None,
        alphabet: Iterable[str] | None = None,
    ) -> None:
        self._report = report
        self._kind = shard_labels.kind_of(whole, options, report) if whole else "none"
        if self._kind == "classes":
            if isinstance(classes, str) or not all(isinstance(c, str) for c in classes or ()):
                raise DataError(f"classes must be a list of names, not {classes!r:.60}")
            self._classes = shard_labels.names_in(whole) if classes is None else classes
        elif self._kind == "text":
            texts = (text or "" for shard in whole for text in shard_labels.texts_in(shard))
            used = {symbol for text in texts for symbol in text}
            self._alphabet = checked_alphabet(sorted(used) if alphabet is None else alphabet, used)

    def dataset(self, shards: list[Shard], transform: Callable[..., Any] | None) -> Any:
        if not any(len(shard.names) for shard in shards):
            where = shards[0].file.path if shards else "shards"
            raise DataError(f"{where}: expected images, found none; check the files")
        where = shards[0].file.path
        store = (ParquetImages if is_parquet(where) else tar_images)(shards)
        images: ImageStore = store
        names, labels = store.names, [label for shard in shards for label in self._labels(shard)]
        rows = [row for row, label in enumerate(labels) if label is not None]
        if rows and len(rows) < len(labels):
            kind = "images without a label left out (label_kind='none' reads all)"
            self._report.repaired(kind, store.name(labels.index(None)), len(labels) - len(rows))
            images, names, labels = store.take(rows), names.take(rows), [labels[r] for r in rows]
        dataset: Any
        if not rows:
            if self._kind != "none":
                self._report.note("images in splits without labels", where, len(store))
            dataset = BareImages(images, transform)
        elif self._kind == "text":
            self._require_symbols(labels, images)
            dataset = TextDataset(images, Strings(labels), self._alphabet, transform)
        else:
            column = shard_labels.as_column(where, labels)
            dataset = LabelledImages(images, column, self._classes, transform)
        dataset.names, dataset.columns = names, (*dataset.columns, "names")
        dataset.layout = "Parquet" if is_parquet(where) else "WebDataset"
        dataset.report = self._report
        return dataset

    def _labels(self, shard: Shard) -> list[Any]:
        if self._kind == "classes":
            return shard_labels.numbers_in(shard, self._classes)
        return shard_labels.texts_in(shard)

    def _require_symbols(self, texts: list[str], images: ImageStore) -> None:
        known = set(self._alphabet)
        for row, text in enumerate(texts):
            if not known.issuperset(text):
                raise DataError(f"{images.name(row)}: {outside_alphabet(min(set(text) - known))}")
