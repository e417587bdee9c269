"""Datasets over Hugging Face's Parquet files and WebDataset's tar shards."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gluon_reid.core.columns import Strings, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.formats.classes.dataset import LabelledImages
from gluon_reid.formats.classes.image_folder import BareImages
from gluon_reid.formats.common.options import ColumnRoles, unmatched
from gluon_reid.formats.common.splits import pick_split
from gluon_reid.formats.format import EVERYTHING
from gluon_reid.formats.shards import labels as shard_labels
from gluon_reid.formats.shards.images import Shard, ShardFile, ShardImages
from gluon_reid.formats.shards.labels import LabelKind, ShardOptions
from gluon_reid.formats.shards.names import (
    by_split,
    is_parquet,
    missing_shards,
    shard_paths,
)
from gluon_reid.formats.shards.parquet import ParquetImages, holds_images, read_parquet
from gluon_reid.formats.shards.tar import read_tar, tar_images
from gluon_reid.formats.text.dataset import TextDataset, checked_alphabet, outside_alphabet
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
        label_column: The same for the labels. "json.KEY" is a key of a tar's JSON members.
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
    if classes is not None or alphabet is not None:
        label_kind = label_kind or ("text" if classes is None else "classes")
    report = report or Report()
    options = ShardOptions(
        image_column, label_column, label_kind, encoding, skip_unmatched, exact_names
    )
    files = _Files(source, options.with_columns(columns, source), report)
    names = list(files.splits) if split is None else [files.pick(split)]
    shards = [shard for name in names for shard in files.read(name, report)]
    # Labels that are typed as text take their numbers from those of the whole set.
    is_typed = any(isinstance(label, str) for shard in shards for label in shard.labels)
    whole = shards
    if (is_typed or files.options.label_kind == "text") and classes is None and alphabet is None:
        quiet = Report()  # the other splits' repairs are theirs to tell
        whole = [
            shard for name in files.splits for shard in files.read(name, quiet, is_asked=False)
        ]
    dataset = _Labelling(whole, files.options, report, classes, alphabet).dataset(shards, transform)
    report.warn(files.root)
    return dataset


def open_shard_splits(
    source: Source, report: Report, columns: ColumnRoles | None = None, **options: Any
) -> dict[str, Any]:
    """Every split, from one pass over the files. `options` are those of `ShardOptions`."""
    files = _Files(source, ShardOptions(**options).with_columns(columns, source), report)
    splits = {name: own for name in files.splits if (own := files.read(name, report))}
    whole = [shard for shards in splits.values() for shard in shards]
    labelling, datasets = _Labelling(whole, files.options, report), {}
    for name, shards in splits.items():
        with report.attempt():
            datasets[name] = labelling.dataset(shards, None)
    return datasets


class _Files:
    """The shards of each split, each read at most once."""

    def __init__(self, source: Source, options: ShardOptions, report: Report) -> None:
        paths = shard_paths(source, report)
        tables = list(filter(is_parquet, paths))
        if tables and len(tables) < len(paths):
            if holds_images(tables[0]):
                raise DataError(
                    f"{tables[0].parent}: has images both in Parquet files and in tar shards; give "
                    "a pattern that picks one kind, such as *.parquet"
                )
            report.note(
                "tables beside the tar shards, as img2dataset writes", tables[0], len(tables)
            )
            paths = [path for path in paths if not is_parquet(path)]
        self.root = expand(source) if isinstance(source, str | os.PathLike) else paths[0]
        self.options = options
        self.splits = by_split(paths, self.root if self.root.is_dir() else None)
        # A pattern with a number in it, like a list, picks some shards on purpose.
        self._is_whole = self.root.is_dir() or bool(re.fullmatch(r"\D*\*\D*", self.root.name))
        self._read: dict[str, list[Shard]] = {}

    def pick(self, split: str) -> str:
        named = [name for name in self.splits if name != EVERYTHING or name == split]
        return pick_split(split, named, self.root)

    def read(self, split: str, report: Report, is_asked: bool = True) -> list[Shard]:
        """A split's shards. What one lacks is no error if it is read only for its classes."""
        if split not in self._read:
            options = self.options if is_asked else replace(self.options, skip_unmatched=True)
            paths = [path for path in self.splits[split] if os.path.lexists(path)]
            missing = [str(path) for path in sorted(set(self.splits[split]).difference(paths))]
            if missing := missing or (missing_shards(paths) if self._is_whole else []):
                problem = f"this shard is missing ({len(missing):,} in all); download it"
                skip = options.skip_unmatched
                unmatched(report, skip, missing[0], problem, "shards missing", len(missing))
            self._read[split] = []
            for path in paths:
                with report.attempt():
                    self._read[split].append(_read_shard(path, options, report))
        return self._read[split]


def _read_shard(path: Path, options: ShardOptions, report: Report) -> Shard:
    return (read_parquet if is_parquet(path) else read_tar)(ShardFile(path), options, report)


def _images_of(shards: list[Shard]) -> ImageStore:
    listed = [shard for shard in shards if isinstance(shard.index, Strings)]
    if not listed:
        return (ParquetImages if is_parquet(shards[0].file.path) else tar_images)(shards)
    if any(len(shard.names) and not isinstance(shard.index, Strings) for shard in shards):
        raise DataError(
            f"{listed[0].file.path}: has only the paths of its images, where other files of the "
            "set have their bytes; open such files apart"
        )
    return ImageFiles(path_column([path for shard in listed for path in shard.index]))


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
        self._report, self._skip = report, options.skip_unmatched
        self._kind = shard_labels.kind_of(whole, options, report) if whole else "none"
        if self._kind == "classes":
            if isinstance(classes, str) or not all(isinstance(c, str) for c in classes or ()):
                raise DataError(f"classes must be a list of names, not {classes!r:.60}")
            self._classes = shard_labels.names_in(whole) if classes is None else classes
            if classes is None and all(shard.classes is None for shard in whole):
                where = whole[0].file.path
                refuse_alike(self._classes or (), "classes", where, report, options.exact_names)
        elif self._kind == "text":
            texts = (text or "" for shard in whole for text in shard_labels.texts_in(shard))
            used = {symbol for text in texts for symbol in text}
            self._alphabet = checked_alphabet(sorted(used) if alphabet is None else alphabet, used)

    def dataset(self, shards: list[Shard], transform: Callable[..., Any] | None) -> Any:
        if not any(len(shard.names) for shard in shards):
            where = shards[0].file.path if shards else "shards"
            raise DataError(f"{where}: expected images, found none; check the files")
        where = shards[0].file.path
        images = store = _images_of(shards)
        if isinstance(store, ShardImages):
            names = store.names
        else:
            names = Strings(name for shard in shards for name in shard.names)
        labels = [label for shard in shards for label in self._labels(shard)]
        rows = [row for row, label in enumerate(labels) if label is not None]
        if rows and len(rows) < len(labels):
            problem = "has no label, as other images have; give it one, or pass label_kind='none'"
            first, kind = store.name(labels.index(None)), "images without a label, left out"
            unmatched(self._report, self._skip, first, problem, kind, len(labels) - len(rows))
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
