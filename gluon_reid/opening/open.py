"""Recognise what a path holds, and open it."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gluon_reid import packing
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.formats.caffe.dataset import CaffeLmdbDataset
from gluon_reid.formats.classes.dataset import ClassFolders
from gluon_reid.formats.classes.image_folder import ImageFolder
from gluon_reid.formats.classes.reader import class_root, class_splits, report_outside_splits
from gluon_reid.formats.common.links import report_linked
from gluon_reid.formats.common.paths import UNLISTED, report_unlisted
from gluon_reid.formats.detection.files import CocoDetection, VocDetection, YoloDetection
from gluon_reid.formats.detection.recognition import coco_splits
from gluon_reid.formats.recordio.dataset import RecordIODataset
from gluon_reid.formats.reid import dataset as reid
from gluon_reid.formats.reid.layouts import find_sets
from gluon_reid.formats.reid.pairs import from_pairs
from gluon_reid.formats.reid.records import ReidOptions
from gluon_reid.formats.shards.dataset import open_shard_splits
from gluon_reid.formats.tables.nearby import images_root, tables_near
from gluon_reid.formats.text.dataset import TextImages
from gluon_reid.formats.voc.tree import VocTree
from gluon_reid.formats.yolo.tree import YoloTree
from gluon_reid.opening.recognition import Recognition, lmdb_folders, recognise, record_files

Splits = dict[str, Any]

EVERYTHING = "all"  # the name of the one split of a set that has none


def open_reid(
    root: PathLike | Iterable[Sequence[Any]],
    split: str = "train",
    transform: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """Open one split of a re-ID set: any supported folder layout, a manifest, or their packs.

    ``options`` are those of `ReidOptions`. On packs, only ``ignore_cameras`` has an effect.
    ``root`` may also be a list of ``(path, id)`` or ``(path, id, camera)``, which is one split.

    >>> image, label, camera = gr.open_reid("market", "train", transforms.reid_train())[0]
    """
    if not isinstance(root, str | os.PathLike):
        return from_pairs(root, split, transform, **options)
    if not packing.pack_splits(root):
        return reid.open_reid(root, split, transform, **options)
    report = options.pop("report", None) or Report()
    chosen = ReidOptions(**options)
    for name in options.keys() - {"ignore_cameras", "encoding"}:
        if getattr(chosen, name) != getattr(ReidOptions, name):
            report.repaired("options without effect, as a pack is split when it is written", name)
    report.warn(root)
    return packing.open_packed_reid(root, split, transform, chosen.ignore_cameras)


def open_any(
    path: PathLike,
    report: Report | None = None,
    kind: str | None = None,
    *,
    encoding: str | None = None,
    **options: Any,
) -> Splits:
    """Open every split of the dataset at ``path``, as a dict by name.

    ``kind`` is one of `KINDS`. Without it the kind is recognised, with a warning where the evidence
    is weak. ``encoding`` is that of the set's text files. ``options`` are ``images`` for COCO,
    ``masks`` and ``keypoints`` for COCO and YOLO, ``table`` and ``text_column`` for text,
    ``image_column``, ``label_column`` and ``label_kind`` for shards, and those of `ReidOptions`
    for re-ID.

    >>> list(gr.open_any("market"))
    ['train', 'query', 'gallery']
    """
    report = report or Report()
    if not kind:
        kind, assumed = choose_kind(path, encoding, options)
        if assumed:
            report.repaired(assumed, path)
    if kind not in _OPENERS:
        raise DataError(f"{path}: there is no kind {kind!r}; choose from {', '.join(KINDS)}")
    for name in options.keys() - set(_OPTIONS.get(kind, ())):
        raise DataError(
            f"{path}: is read as {kind}, which has no option {name}; leave the option out, or "
            "name the kind"
        )
    if kind in _HAVE_TEXT_FILES:
        options["encoding"] = encoding
    with report.holding_warnings():
        splits = _OPENERS[kind](expand(path), report, **options)
    if kind in _KEEP_LINKED_FILES:
        _report_linked(splits, report)
    report.warn(path)
    return splits


def choose_kind(path: PathLike, encoding: str | None, options: dict[str, Any]) -> Recognition:
    """What `recognise` says, but an option of one kind leaves no doubt that it is meant."""
    found = recognise(path, encoding)
    if found.kind == "classes" and options.keys() & set(_OPTIONS["reid"]):
        return Recognition("reid")
    return Recognition(found.kind) if options else found


def _report_linked(splits: Splits, report: Report) -> None:
    trained = [name for name in splits if "train" in name.lower()]
    if trained and (tested := [name for name in splits if name not in (*trained, EVERYTHING)]):
        report_linked(
            (path for name in trained for path in splits[name].paths),
            (path for name in tested for path in splits[name].paths),
            report,
        )


def _open_each(sources: dict[str, Path], opener: Callable[[Path], Any], report: Report) -> Splits:
    splits = {}
    for name, source in sources.items():
        with report.attempt():
            splits[name] = opener(source)
    return splits


def _by_stem(files: Iterable[Path], otherwise: Path) -> dict[str, Path]:
    """With no files, ``otherwise`` stands in, so that its reader says what is wrong with it."""
    chosen = list(files) or [otherwise]
    stems = Counter(file.stem for file in chosen)
    return {file.stem if stems[file.stem] == 1 else file.name: file for file in chosen}


def _open_packs(path: Path, report: Report, **options: Any) -> Splits:
    sources = _by_stem(packing.pack_splits(path).values(), path)
    return _open_each(sources, lambda file: packing.PackedDataset(file, **options), report)


def _open_lmdb(path: Path, report: Report) -> Splits:
    sources = _by_stem(lmdb_folders(path), path)
    return _open_each(sources, lambda folder: CaffeLmdbDataset(folder, report=report), report)


def _open_recordio(path: Path, report: Report) -> Splits:
    sources = _by_stem(record_files(path), path)
    return _open_each(sources, lambda file: RecordIODataset(file, report=report), report)


def _open_coco(
    path: Path, report: Report, encoding: str | None, images: PathLike | None = None, **shapes: Any
) -> Splits:
    splits = {}
    for name, (file, folder, classes) in coco_splits(path, images, encoding, report).items():
        with report.attempt():
            splits[name] = CocoDetection(
                file, folder, classes=classes, encoding=encoding, report=report, **shapes
            )
    return splits


def _open_voc(path: Path, report: Report, encoding: str | None) -> Splits:
    whole = VocDetection(path, encoding=encoding, report=report)
    opener = partial(VocDetection, path, classes=whole.classes, encoding=encoding)
    return _parts_of(whole, VocTree(path, encoding).splits, opener, report)


def _open_yolo(path: Path, report: Report, encoding: str | None, **shapes: Any) -> Splits:
    opener = partial(YoloDetection, path, encoding=encoding, **shapes)
    whole = opener(report=report)
    return _parts_of(
        whole, YoloTree(path, Report(), encoding).present_splits(Report()), opener, report
    )


def _parts_of(whole: Any, names: list[str], opener: Callable[..., Any], report: Report) -> Splits:
    """The splits, and the whole set too if they leave some of it out. Each problem counts once."""
    splits, own = {}, Report(collect=True)
    for name in names:
        with own.attempt():
            splits[name] = opener(name, report=own)
    known, counted = set(report.problems), set(report.counts)
    for problem in dict.fromkeys(own.problems):
        if problem.severity == "error" and problem not in known:
            report.error(problem.where, problem.message)
        elif problem.severity == "warning" and problem.message not in counted:
            report.repaired(problem.message, problem.where)  # the lists' own, such as a repeat
    if set(whole.paths).difference(*(split.paths for split in splits.values())):
        splits[EVERYTHING] = whole
    return splits


def _open_reid(path: Path, report: Report, **options: Any) -> Splits:
    return reid.open_reid_splits(path, report=report, **options)


def _open_text(path: Path, report: Report, table: PathLike | None = None, **options: Any) -> Splits:
    root = path if path.is_dir() else path.parent
    tables = [Path(table)] if table else tables_near(path) if path.is_dir() else [path]
    if not tables:
        return {EVERYTHING: TextImages(root, report=report, **options)}
    sources = _by_stem(tables, path)
    if len(sources) < len(tables):  # train/labels.csv and val/labels.csv
        is_alone = len({file.parent for file in tables}) == len(tables)
        sources = {f.parent.name + ("" if is_alone else f"-{f.name}"): f for f in tables}

    def open_all(into: Report, alphabet: Iterable[str] | None) -> Splits:
        def opener(file: Path) -> TextImages:
            folder = root if table else images_root(file, root)
            return TextImages(folder, file, alphabet=alphabet, report=into, **options)

        return _open_each(sources, opener, into)

    if len(sources) == 1:
        return open_all(report, None)
    # The splits of one set have to give each character the same index.
    first_pass = open_all(Report(collect=True), None).values()
    splits = open_all(report, sorted(set().union(*(split.alphabet for split in first_pass))))
    del report.counts[UNLISTED]  # Each table has counted the others' images.
    report_unlisted([each for split in splits.values() for each in split.paths], report)
    return splits


def _open_classes(path: Path, report: Report) -> Splits:
    root = class_root(path)
    if not class_splits(root) and len(sets := find_sets(root)) == 1 and root.is_dir():
        root = sets[0][1]  # as in a download, beside folders that hold no images
    if not (names := [folder.name for folder in class_splits(root)]):
        return {EVERYTHING: ClassFolders(root, report=report)}
    report_outside_splits(root, report)
    return {name: ClassFolders(root, name, report=report) for name in names}


def _open_images(path: Path, report: Report) -> Splits:
    return {EVERYTHING: ImageFolder(path, report=report)}


_OPENERS: dict[str, Callable[..., Splits]] = {
    "reid": _open_reid,
    "coco": _open_coco,
    "voc": _open_voc,
    "yolo": _open_yolo,
    "text": _open_text,
    "classes": _open_classes,
    "images": _open_images,
    "pack": _open_packs,
    "recordio": _open_recordio,
    "lmdb": _open_lmdb,
    "shards": open_shard_splits,
}
_OPTIONS = {
    "reid": [field.name for field in dataclasses.fields(ReidOptions)],
    "shards": ["image_column", "label_column", "label_kind"],
    "coco": ["images", "masks", "keypoints"],
    "yolo": ["masks", "keypoints"],
    "pack": ["ignore_cameras"],
    "text": ["table", "text_column"],
}
_HAVE_TEXT_FILES = ("shards", "reid", "text", "coco", "voc", "yolo")
_KEEP_LINKED_FILES = ("text", "coco", "voc", "yolo", "classes")
KINDS = tuple(_OPENERS)
