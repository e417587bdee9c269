"""`open_any` and `open_reid`: open a path in whichever format it has."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from gluon_reid import packing
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.formats.format import ENCODING, Evidence, Format, Source, Splits
from gluon_reid.formats.reid import dataset as reid
from gluon_reid.formats.reid.records import ReidKeywords, ReidOptions
from gluon_reid.opening.table import FORMATS, choose_format, recognise, require_known

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gluon_reid.datasets.detection import DetectionDataset
    from gluon_reid.datasets.reid import ReidDataset
    from gluon_reid.formats.classes.dataset import LabelledImages
    from gluon_reid.formats.text.dataset import TextImages

# Whoever calls `open_reid` on one of these says that its labels or folders are identities.
_MAY_BE_IDENTITIES = {"reid", "mot", "classes", "text", "images"}


@overload
def open_any(
    path: PathLike, *, kind: Literal["reid"], **options: Any
) -> dict[str, reid.ReidFiles]: ...
@overload
def open_any(
    path: PathLike, *, kind: Literal["coco", "yolo", "voc", "mot"], **options: Any
) -> dict[str, DetectionDataset]: ...
@overload
def open_any(path: PathLike, *, kind: Literal["text"], **options: Any) -> dict[str, TextImages]: ...
@overload
def open_any(
    path: PathLike, *, kind: Literal["classes"], **options: Any
) -> dict[str, LabelledImages]: ...
@overload
def open_any(
    path: PathLike, report: Report | None = None, kind: str | None = None, **options: Any
) -> Splits: ...
@public()
def open_any(
    path: PathLike,
    report: Report | None = None,
    kind: str | None = None,
    *,
    encoding: str | None = None,
    **options: Any,
) -> Splits:
    """Open every split of the dataset at `path`, as a dict by the splits' names.

    Args:
        path: A dataset's folder, or its annotations, table, pack or shard.
        report: Takes the counts of what was repaired or left out.
        kind: The format, such as "reid" or "classes". It is needed only where the files fit
            several, and the error then lists them.
        encoding: That of the set's text files, if they are not Unicode.
        **options: Those of the format, such as `test_fraction` or `masks`.
            `gluon-reid inspect --help` lists them all.

    >>> list(gr.open_any("market"))
    ['train', 'query', 'gallery']
    """
    options["encoding"] = encoding
    return open_as(choose_format(path, kind, options), path, report or Report(), options)


def open_as(entry: Format, path: PathLike, report: Report, options: dict[str, Any]) -> Splits:
    """`open_any` for a format that `choose_format` has given."""
    given = dict(options)
    if given.get("encoding") is None or ENCODING not in entry.options:
        given.pop("encoding", None)
    with report.holding_warnings():
        splits = entry.open(expand(path), report, **given)
    report.warn(path)
    return splits


@overload
def open_reid(
    root: PathLike,
    split: str = "train",
    transform: Callable[..., Any] | None = None,
    *,
    kind: str | None = None,
    report: Report | None = None,
    **options: Unpack[ReidKeywords],
) -> reid.ReidFiles: ...
@overload
def open_reid(
    root: Iterable[Sequence[Any]],
    split: str = "train",
    transform: Callable[..., Any] | None = None,
    *,
    ignore_cameras: bool = False,
) -> ReidDataset: ...
@public()
def open_reid(
    root: PathLike | Iterable[Sequence[Any]],
    split: str = "train",
    transform: Callable[..., Any] | None = None,
    *,
    kind: str | None = None,
    report: Report | None = None,
    **options: Any,
) -> Any:
    """Open one split of a re-ID set: a folder in any layout, a manifest, or their packs.

    Args:
        root: Its path, or a list of `(path, id)` or `(path, id, camera)`, which is one split.
        split: "train", "query" or "gallery". "test" means "gallery".
        transform: Applied to each sample as it is read.
        kind: "reid" or "pack", for a folder that has the marks of another format too.
        report: Takes the counts of what was repaired or left out.
        **options: Those of `ReidOptions`. Packs take only `ignore_cameras`, since the others are
            fixed when a pack is written.

    >>> image, label, camera = gr.open_reid("market", "train", transforms.reid_train())[0]
    """
    require_known("open_reid", options, [FORMATS["reid"]])
    if not isinstance(root, str | os.PathLike):
        return reid.from_pairs(root, split, transform, **options)
    kind = choose_format(root, kind, {}).name if kind else _kind_for_reid(expand(root), options)
    if kind in ("reid", "mot"):
        return reid.open_reid(root, split, transform, report=report, **options)
    if kind != "pack":
        raise DataError(
            f"{expand(root)}: is read as {kind}, which has no identities split into train, query "
            "and gallery; open it with open_any, or give kind='reid' (--kind reid) if its folders "
            "or names do say who is shown"
        )
    chosen, default = ReidOptions(**options), ReidOptions()
    for name in sorted(options.keys() - {"ignore_cameras", "encoding"}):
        if getattr(chosen, name) != getattr(default, name):
            raise DataError(
                f"{expand(root)}: packs keep the {name} that they were written with; leave that "
                "option out, or give the set that they were packed from"
            )
    return packing.open_packed_reid(root, split, transform, chosen.ignore_cameras)


def _kind_for_reid(root: Path, options: Mapping[str, Any]) -> str:
    source = Source(root, options.get("encoding"), options)
    for name in ("pack", "reid"):  # the usual ones, which spare a look at the others
        if FORMATS[name].recognise(source) is Evidence.MARKED:
            return name
    names = [each.name for each in recognise(root, {"encoding": source.encoding})]
    return names[0] if names and not _MAY_BE_IDENTITIES.intersection(names) else "reid"
