"""Which of a shard's columns are its image and its label, and what the labels stand for."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.text import name_key
from gluon_reid.formats.shards.images import Shard
from gluon_reid.formats.tables.columns import LABEL_HEADINGS, check_roles, given_columns, plain_name
from gluon_reid.formats.tables.labels import HEADINGS, LabelKind, LabelOptions, class_list

FOLDER = "folder"  # as a column of a tar: the name of the folder that each image is in

_LISTED = 10  # columns in a message


def with_implied(options: LabelOptions, where: object) -> LabelOptions:
    """The options, with the columns and the kind of label that the others imply."""
    given, kind = check_roles(options.columns, ("image", "path", "label", "text"), where), None
    if options.label_kind not in (None, *get_args(LabelKind)):
        raise DataError(f"label_kind must be classes, text or none, not {options.label_kind!r}")
    if options.classes is not None or options.alphabet is not None or "text" in given:
        kind = "text" if options.classes is None else "classes"
    return replace(
        options,
        image_column=given.get("image", given.get("path", options.image_column)),
        label_column=given.get("text", given.get("label", options.label_column)),
        label_kind=options.label_kind or kind,  # type: ignore[arg-type]
    )


def by_name(options: LabelOptions, header: Sequence[str], where: object) -> LabelOptions:
    """The options, with a file's own names in place of the positions of its columns."""
    own = {"image_column": options.image_column, "label_column": options.label_column}
    numbered = {role: column for role, column in own.items() if isinstance(column, int)}
    positions = given_columns(numbered, header, len(header), where)
    return replace(options, **{role: header[n] for role, n in positions.items()})  # type: ignore[arg-type]


def choose_image(where: object, columns: Collection[str], options: LabelOptions) -> str:
    """One of the `columns` that hold images."""
    if options.image_column:
        fitting = [name for name in columns if name == options.image_column]
    else:
        fitting = _headed(columns, ("image", "img")) or list(columns)
    if len(fitting) != 1:
        raise DataError(
            f"{where}: expected images in one column, {options.image_column or 'by any name'}, "
            f"found them in {shown(columns, _LISTED)}; choose with image_column= or --image-column"
        )
    return fitting[0]


def choose_label(
    where: object, columns: Collection[str], options: LabelOptions, declared: Collection[str] = ()
) -> str | None:
    """The column of labels, if any. `declared` are those that the file says are classes."""
    if options.label_kind == "none":
        return None
    if options.label_column:
        return str(options.label_column) if options.label_column in columns else None
    own = [column for column in columns if not column.startswith("json.")]
    ranks = [_headed(declared, LABEL_HEADINGS), list(declared)]
    for among in (own, columns):
        ranks += [_headed(among, names) for names in (LABEL_HEADINGS, *HEADINGS.values())]
    if options.label_kind == "text":
        ranks[:0] = [_headed(among, HEADINGS["text"]) for among in (own, columns)]
    fitting = next(filter(None, ranks), [])
    if len(fitting) > 1:
        raise DataError(
            f"{where}: the labels could be in {shown(fitting, _LISTED)}; choose with "
            "label_column= or --label-column"
        )
    return fitting[0] if fitting else None


def _headed(columns: Collection[str], headings: Collection[str]) -> list[str]:
    return [each for each in columns if plain_name(each.removeprefix("json.")) in headings]


def kind_of(shards: Sequence[Shard], options: LabelOptions, report: Report) -> LabelKind:
    """What the labels of a set are. Numbers without names count as classes."""
    where = shards[0].file.path
    found = list(dict.fromkeys(shard.label_column for shard in shards if shard.label_column))
    others = list(dict.fromkeys(c for shard in shards for c in shard.columns if c not in found))
    if options.label_kind == "none" or not (found or others or options.label_column):
        return "none"
    if len(found) > 1:
        raise DataError(f"{where}: the shards have labels in {shown(found)}; open them apart")
    if not found:
        raise DataError(
            f"{where}: expected labels in {options.label_column or 'label'!r}, found the columns "
            f"{shown(others, _LISTED) or 'of images alone'}; name one, as in label_column="
            f"{[*others, 'label'][0]!r} (--label-column), or pass label_kind='none' (--label-kind "
            "none) for the images alone"
        )
    if others:
        report.note("columns not read", shown(others, _LISTED), len(others))
    if options.label_kind:
        return options.label_kind
    if not (texts := strings_in(shards)) or _headed(found, {*HEADINGS["classes"], FOLDER}):
        return "classes"
    if _headed(found, HEADINGS["text"]):
        return "text"
    raise DataError(
        f"{where}: {found[0]!r} holds strings such as {texts[0][:30]!r}, which may be classes or "
        "texts; pass label_kind='classes' or label_kind='text' (--label-kind)"
    )


def strings_in(shards: Sequence[Shard]) -> list[str]:
    """The labels that are stored as strings, and not as numbers."""
    return [label for shard in shards for label in shard.labels if isinstance(label, str)]


def classes_of(shards: Sequence[Shard], options: LabelOptions, report: Report) -> Sequence[str]:
    """The classes that the files name, in their order, or else sorted. Empty for bare numbers."""
    declared: list[str] = []
    for names in dict.fromkeys(shard.classes or () for shard in shards):
        known = set(declared)
        declared += [name for name in names if name not in known]
    strings = sorted(set(map(name_key, strings_in(shards))).difference(declared))
    if options.classes is None and declared:
        return declared + strings
    used = {text for shard in shards if shard.classes for text in texts_in(shard) if text}
    return class_list([*sorted(used), *strings], options, shards[0].file.path, report)


def texts_in(shard: Shard) -> list[str | None]:
    """A shard's labels as text: a class by its name, and any other number by its digits."""
    if shard.classes is not None:
        numbers = _within(shard, len(shard.classes))
        return [None if number is None else shard.classes[number] for number in numbers]
    return [None if label is None else name_key(str(label)) for label in shard.labels]


def labels_in(shard: Shard, kind: LabelKind, classes: Sequence[str]) -> list[Any]:
    """A shard's labels as texts, as indices into any `classes`, or as numbers. None is no label."""
    if kind == "text":
        return texts_in(shard)
    if not classes:
        is_whole = not any(isinstance(label, float) for label in shard.labels)
        return [None if is_whole and label == -1 else label for label in shard.labels]
    is_named = shard.classes is not None or strings_in([shard])
    if not is_named or list(shard.classes or ()) == list(classes):  # ImageNet has "crane" twice
        return _within(shard, len(classes))
    numbers = {name_key(name): number for number, name in enumerate(classes)}
    return [None if text is None else numbers[name_key(text)] for text in texts_in(shard)]


def _within(shard: Shard, count: int) -> list[Any]:
    """A shard's labels, checked against `count`. Hugging Face's -1, for withheld, is None."""
    for row, label in enumerate(shard.labels):
        if label is not None and not (isinstance(label, int) and -1 <= label < count):
            raise DataError(
                f"{shard.file.path}#{row}: expected a label from 0 to {count - 1}, one for each "
                f"class name, found {label!r}; correct the label, or the names"
            )
    return [None if label == -1 else label for label in shard.labels]


def as_column(where: object, numbers: list[Any]) -> np.ndarray:
    """The labels as int64 if all are whole, and else as float32."""
    is_whole = not any(isinstance(number, float) for number in numbers)
    try:
        return np.array(numbers, np.int64 if is_whole else np.float32)
    except OverflowError:
        raise DataError(
            f"{where}: found the label {max(numbers, key=abs)}, which int64 cannot hold; read the "
            "labels with label_kind='text'"
        ) from None


def plain_labels(values: list[Any]) -> list[Any]:
    """Undo what a data frame does to a column with gaps: 7.0 becomes 7, and NaN None."""
    labels = [None if value != value else value for value in values]
    if all(not isinstance(label, float) or label.is_integer() for label in labels):
        return [int(label) if isinstance(label, float | bool) else label for label in labels]
    return labels
