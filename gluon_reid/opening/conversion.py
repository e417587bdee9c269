"""`convert`: writes a detection set in another format."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, atomic_folder, expand, require_new_folder
from gluon_reid.core.public import public
from gluon_reid.datasets.adapters import source_files
from gluon_reid.datasets.detection_joining import require_detection
from gluon_reid.formats.common.paths import is_image
from gluon_reid.formats.common.splits import pick_split
from gluon_reid.formats.detection.contents import Contents, WriteOptions
from gluon_reid.formats.detection.options import IF_ANY
from gluon_reid.formats.format import EVERYTHING, Evidence, Source
from gluon_reid.opening.open import open_any
from gluon_reid.opening.table import FORMATS, choose_format

_UNREAD = {
    "coco": "any licences, supercategories, skeletons and attributes",
    "voc": "any parts, and tags such as pose, truncated and occluded",
}


@public()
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


@public()
def convert(
    source: Any,
    output: PathLike,
    to: str,
    *,
    split: str | None = None,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    exact_names: bool = False,
    masks: bool | None = None,
    keypoints: bool | None = None,
    drop_ignored: bool | None = None,
    link: bool = False,
    **options: Any,
) -> Conversion:
    """Write a detection set into the new folder `output`, as ``"coco"``, ``"yolo"`` or ``"voc"``.

    What the format cannot hold is reported in one `DataWarning`.

    Args:
        source: A path, a dataset, or a dict of datasets by split.
        output: A new or empty folder, outside the source.
        to: The format.
        split: Write this split alone.
        classes: The names in the order wanted.
        rename: New names for classes. Those of one name are merged.
        exact_names: Classes that differ only in case or leading zeros are different.
        masks: Whether to carry masks. By default they are carried if the source has them.
        keypoints: Likewise for keypoints.
        drop_ignored: Whether to leave out crowd and difficult boxes. By default they are left out
            of a format that cannot flag them, which is YOLO.
        link: Link to the images instead of copying them.
        **options: For `open_any`, with a path.

    Example::

        convert("VOCdevkit/VOC2012", "voc-as-yolo", "yolo")
    """
    writers = {name: each.write for name, each in FORMATS.items() if each.write}
    if (writer := writers.get(str(to).lower())) is None:
        raise DataError(
            f"{output}: cannot write the format {to!r}; choose from {', '.join(sorted(writers))}"
        )
    wanted = WriteOptions(classes, rename or {}, exact_names, masks, keypoints, drop_ignored, link)
    target, report = expand(output), Report()
    if is_path := isinstance(source, str | os.PathLike):
        _refuse_writing_into(target, {expand(source)})
    elif options:
        raise DataError(f"convert: {min(options)}= is for opening a path; leave it out")
    require_new_folder(target)
    opened = _opened(expand(source), wanted, report, **options) if is_path else source
    splits = _checked(opened, source)
    files = (each for each in source_files(*splits.values()) if is_image(os.fspath(each)))
    _refuse_writing_into(target, set(map(os.path.dirname, files)))
    if split is not None:
        split = pick_split(split, list(splits), source if is_path else "convert")
        splits = {split: splits[split]}

    contents = Contents(splits, wanted, report)
    with atomic_folder(target) as folder:
        written = writer(contents, folder, report)
    report.warn(target)
    counts = {name: contents.splits[own].counts() for own, name in written.items()}
    return Conversion(target, contents.classes, counts, report)


def _opened(
    path: Path, wanted: WriteOptions, report: Report, kind: str | None = None, **options: Any
) -> dict[str, Any]:
    if kind is None and FORMATS["mot"].recognise(Source(path)) is not Evidence.NONE:
        kind = "mot"  # its frames, and not the crops of its tracks
    chosen = choose_format(path, kind, options)
    asked = {
        "masks": IF_ANY if wanted.masks is None else bool(wanted.masks),
        "keypoints": IF_ANY if wanted.keypoints is None else bool(wanted.keypoints),
        # Classes that are renamed or listed are checked after that.
        "exact_names": wanted.exact_names or bool(wanted.rename) or wanted.classes is not None,
    }
    options |= {each.name: asked[each.name] for each in chosen.options if each.name in asked}
    splits = open_any(path, kind=chosen.name, **options)
    for name, dataset in splits.items():
        if getattr(dataset, "has_boxes", False):  # a .rec file keeps them in its labels
            splits[name] = dataset = dataset.as_detection()
        if not hasattr(dataset, "boxes"):
            raise DataError(
                f"{path}: is read as {chosen.name}, with no boxes; give a COCO, YOLO or VOC set, "
                "or name its format with kind= or --kind"
            )
    if chosen.name in _UNREAD:
        report.note("not read, and so not carried", _UNREAD[chosen.name])
    return splits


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
