"""The table of formats, and the choice of one for a path."""

import os
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import Any

from gluon_reid.core.errors import DataError, suggestion
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.text import read_text
from gluon_reid.formats.format import ENCODING, Evidence, Format, Source
from gluon_reid.formats.tables.nearby import tables_of
from gluon_reid.opening.unread_labels import annotation_file, mask_suffix

# Of the formats whose marks a path has, the first is chosen: the folders of a YOLO set would pass
# for classes too.
_ENTRIES = (
    "gluon_reid.opening.packs:FORMAT",
    "gluon_reid.formats.caffe.format:FORMAT",
    "gluon_reid.formats.recordio.format:FORMAT",
    "gluon_reid.formats.yolo.format:FORMAT",
    "gluon_reid.formats.coco.format:FORMAT",
    "gluon_reid.formats.voc.format:FORMAT",
    "gluon_reid.formats.segmentation.format:FORMAT",
    "gluon_reid.formats.reid.format:FORMAT",
    "gluon_reid.formats.mot.format:FORMAT",
    "gluon_reid.formats.shards.format:FORMAT",
    "gluon_reid.formats.text.format:FORMAT",
    "gluon_reid.formats.classes.format:FORMAT",
    "gluon_reid.formats.classes.format:IMAGES_FORMAT",
)
FORMATS: dict[str, Format] = {each.name: each for each in map(resolve_name, _ENTRIES)}

_UNLABELLED = "images"  # fits every folder of images, so it is chosen only if nothing else does


def choose_format(path: PathLike, kind: str | None, options: Mapping[str, Any]) -> Format:
    """The one format of `path`: that named `kind`, or else the one that its files settle.

    Args:
        path: A file or folder.
        kind: A key of `FORMATS`, or None.
        options: The keywords for `open_any`, which the format must take.
    """
    return only_format(path, possible_formats(path, kind, options, needs_labels=True), options)


def possible_formats(
    path: PathLike, kind: str | None, options: Mapping[str, Any], needs_labels: bool = False
) -> list[Format]:
    """The formats that `choose_format` chooses from: one, or several if there is doubt.

    With `needs_labels`, labels that none of them would read are a `DataError`.
    """
    require_known(path, options, FORMATS.values())
    if kind is None:
        found = recognise(path, options, needs_labels)
    elif kind in FORMATS:
        found = [FORMATS[kind]]
    else:
        raise DataError(f"{path}: there is no kind {kind!r}; {suggestion(kind, FORMATS)}")
    if not found:
        raise DataError(
            f"{expand(path)}: is no kind of dataset that can be read ({', '.join(FORMATS)}); give "
            "a dataset's folder, or its annotations, table, pack or shard"
        )
    if not (able := [each for each in found if not foreign_options(options, each)]):
        name = foreign_options(options, found[0])[0]
        owners = [each for each in FORMATS.values() if not foreign_options([name], each)]
        raise DataError(
            f"{expand(path)}: is read as {' or '.join(each.name for each in found)}, which has no "
            f"option {name}; leave it out, or give {_kinds(owners)}"
        )
    return able


def recognise(
    path: PathLike, options: Mapping[str, Any], needs_labels: bool = False
) -> list[Format]:
    """The format whose marks `path` has. Without any marks, all that fit."""
    source = Source(path := expand(path), options.get(ENCODING.name), options)
    if not os.path.exists(path):
        if {"{", "*"} & set(str(path)) and FORMATS["shards"].recognise(source) is Evidence.MARKED:
            return [FORMATS["shards"]]
        raise DataError(f"{path}: there is no such folder or file; check the path")
    marked: list[Format] = []
    fitting: dict[Format, Evidence] = {}
    for each in FORMATS.values():
        # One set may hold its boxes in two formats, and only the user knows which is up to date.
        is_rival = bool(marked and marked[0].write and each.write)
        if is_rival or all(foreign_options(options, other) for other in marked):
            evidence = each.recognise(source)
            if evidence is Evidence.MARKED:
                marked.append(each)
            elif evidence is not Evidence.NONE:
                fitting[each] = evidence
    labelled = [each for each in fitting if each.name != _UNLABELLED]
    # Almost any folders could be identities, so that is never chosen for want of another reading.
    is_doubtful = Evidence.POSSIBLE in fitting.values() or labelled == [FORMATS["reid"]]
    found = marked or (labelled if labelled and not is_doubtful else list(fitting))
    bare = FORMATS[_UNLABELLED]
    is_settled = marked or foreign_options(options, bare) or (len(found) == 1 and found != [bare])
    if needs_labels and not is_settled:
        _refuse_unread_labels(source, list(dict.fromkeys([*found, bare])))
    return found


def _refuse_unread_labels(source: Source, formats: list[Format]) -> None:
    without = f"or go on without them with {_kinds(formats)}"
    if suffix := mask_suffix(source):
        raise DataError(
            f"{source.path}: the images whose names end in {suffix} seem to be masks; read them "
            f"with mask_suffix={suffix!r} (--mask-suffix={suffix}), {without}"
        )
    if name := annotation_file(source):
        raise DataError(
            f"{source.path / name}: seems to hold the images' labels, in a form that is not read; "
            f"export them as COCO, VOC, YOLO or a CSV table, {without}"
        )


def only_format(path: PathLike, formats: list[Format], options: Mapping[str, Any]) -> Format:
    """The one item of `formats`. Several are a `DataError` that offers each."""
    if len(formats) > 1:
        for table in tables_of(Source(expand(path), options=options))[:1]:
            # Headings that cannot be decoded may be the whole cause of the doubt.
            read_text(table, encoding=options.get(ENCODING.name))
        unlabelled = f" ({_UNLABELLED!r} reads no labels)" * os.path.isdir(expand(path))
        raise DataError(
            f"{expand(path)}: can be read in more than one way, and its files do not say which is "
            f"meant; give {_kinds(formats)}{unlabelled}"
        )
    return formats[0]


def require_known(path: object, options: Iterable[str], formats: Iterable[Format]) -> None:
    """Refuse a keyword that none of `formats` has, and show the one that was probably meant."""
    known = {ENCODING.name} | {option.name for each in formats for option in each.options}
    for name in sorted(set(options) - known):
        raise DataError(f"{path}: there is no option {name!r}; {suggestion(name, sorted(known))}")


def foreign_options(options: Iterable[str], entry: Format) -> list[str]:
    """The options that a format lacks. An encoding does no harm where there is no text."""
    return sorted(set(options) - {ENCODING.name, *(option.name for option in entry.options)})


def _kinds(formats: list[Format]) -> str:
    return " or ".join(f"kind={each.name!r} (--kind {each.name})" for each in formats)
