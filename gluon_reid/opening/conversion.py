"""From a path or datasets to a new folder: what is read, what is refused and what is told."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, atomic_folder, expand, require_new_folder
from gluon_reid.datasets.detection_joining import require_detection
from gluon_reid.formats.coco.writer import write as write_coco
from gluon_reid.formats.common.finding import is_image
from gluon_reid.formats.detection.boxes import standard_split
from gluon_reid.formats.detection.contents import Contents
from gluon_reid.formats.detection.dataset import ShapedFiles, stored_shapes
from gluon_reid.formats.sources import source_files
from gluon_reid.formats.voc.writer import write as write_voc
from gluon_reid.formats.yolo.writer import write as write_yolo
from gluon_reid.opening.open import EVERYTHING, choose_kind, open_any

_WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}
_UNREAD = {
    "coco": "any licences, supercategories, skeletons and attributes",
    "voc": "any parts, and tags such as pose, truncated and occluded",
}


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote.

    Attributes:
        path: The new folder.
        classes: The names, in the order of the labels.
        splits: The counts of ``images`` and ``boxes``, by the names that the splits now have.
        report: Its ``counts`` hold all that was lost or changed.
    """

    path: Path
    classes: tuple[str, ...]
    splits: dict[str, dict[str, int]]
    report: Report


def convert(
    source: Any,
    output: PathLike,
    to: str,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    drop_ignored: bool = False,
    link: bool = False,
    **options: Any,
) -> Conversion:
    """Write a detection set into the new folder `output`, as ``"coco"``, ``"yolo"`` or ``"voc"``.

    `source` is a path, which `open_any` reads with `options`, a dataset, or a dict of datasets by
    split. `split` chooses one. `classes` and `rename` are those of `join_detection`. `drop_ignored`
    leaves out crowd and difficult boxes, and `link` links to the images instead of copying them.
    Masks and keypoints are carried if the source is opened with them, as by ``masks=True``.
    What the format cannot hold is reported in one `DataWarning`.

    Example::

        convert("VOCdevkit/VOC2012", "voc-as-yolo", "yolo")
    """
    writer = _WRITERS.get(str(to).lower())
    if writer is None:
        raise DataError(f"{output}: cannot write the format {to!r}; choose coco, yolo or voc")
    target, report = expand(output), Report()
    if is_path := isinstance(source, str | os.PathLike):
        _refuse_writing_into(target, {expand(source)})
    elif options:
        raise DataError(f"convert: {min(options)}= is for opening a path; leave it out")
    require_new_folder(target)
    splits = _checked(_opened(expand(source), report, **options) if is_path else source, source)
    files = (each for each in source_files(*splits.values()) if is_image(os.fspath(each)))
    _refuse_writing_into(target, set(map(os.path.dirname, files)))
    if split is not None:
        splits = _only(split, splits, source if is_path else "convert")

    if is_path:
        _count_unread_shapes(splits, options, report)
    contents = Contents(splits, classes, rename or {}, drop_ignored, link, report)
    with atomic_folder(target) as folder:
        written = writer(contents, folder, report)
    report.warn(target)
    counts = {name: contents.splits[own].counts() for own, name in written.items()}
    return Conversion(target, contents.classes, counts, report)


def _opened(
    path: Path, report: Report, kind: str | None = None, encoding: str | None = None, **options: Any
) -> dict[str, Any]:
    kind = kind or choose_kind(path, encoding, options).kind
    splits = open_any(path, kind=kind, encoding=encoding, **options)
    for name, dataset in splits.items():
        if getattr(dataset, "has_boxes", False):  # a .rec file keeps them in its labels
            splits[name] = dataset = dataset.as_detection()
        if not hasattr(dataset, "boxes"):
            raise DataError(
                f"{path}: is read as {kind}, with no boxes; give a COCO, YOLO or VOC set, or name "
                "its format with kind= or --kind"
            )
    if kind in _UNREAD:
        report.note("not read, and so not carried", _UNREAD[kind])
    return splits


def _count_unread_shapes(splits: dict[str, Any], options: dict[str, Any], report: Report) -> None:
    """Whoever has chosen, either way, needs no telling."""
    if options.keys() & {"masks", "keypoints"}:
        return
    for name, dataset in splits.items():
        if not isinstance(dataset, ShapedFiles) or not len(dataset.boxes.values):
            continue
        outlines, points, *_ = stored_shapes(dataset)
        found = {"masks": outlines is not None, "keypoints": points and points.values.any()}
        for what in filter(found.get, found):
            remedy = f"give {what}=True or --{what} to carry them; False or --no-{what} if meant"
            report.repaired(f"splits whose {what} are left out ({remedy})", name)


def _checked(given: Any, source: Any) -> dict[str, Any]:
    splits = dict(given) if isinstance(given, Mapping) else {EVERYTHING: given}
    for name, dataset in splits.items():
        require_detection(dataset, f"convert, split {name!r}")
        if dataset.is_transformed:
            raise DataError(
                f"convert, split {name!r}: has a transform, but images are written as they are "
                "stored; open the dataset without it"
            )
    if not any(map(len, splits.values())):
        raise DataError(f"{source}: has no images, so there is nothing to convert; check the path")
    return splits


def _only(split: str, splits: dict[str, Any], where: object) -> dict[str, Any]:
    def plain(name: str) -> str:
        return standard_split(name.rstrip("0123456789_-"))

    alike = [name for name in splits if plain(name) == standard_split(split)]
    chosen = [split] if split in splits else alike
    if len(chosen) != 1:
        raise DataError(f"{where}: has no split {split!r}; choose from {list(splits)}")
    return {chosen[0]: splits[chosen[0]]}


def _refuse_writing_into(target: Path, folders: set[Any]) -> None:
    """A copy inside the source would be read as a part of it from then on."""
    real = target.resolve()
    above = [place for place in (real, *real.parents) if place.exists()]
    for folder in filter(os.path.exists, folders):
        if any(place.samefile(folder) for place in above):
            raise DataError(
                f"{target}: this output is, or is inside, the source {folder}, which must stay as "
                "it is; choose a new folder outside it"
            )
