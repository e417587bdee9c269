"""Which of a shard's columns are its image and its label, and what the labels stand for."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.text import name_key
from gluon_reid.formats.common.options import ColumnRoles
from gluon_reid.formats.shards.images import Shard
from gluon_reid.formats.tables.columns import (
    CLASS_HEADINGS,
    LABEL_HEADINGS,
    TEXT_HEADINGS,
    check_roles,
    given_columns,
    plain_name,
)

LabelKind = Literal["classes", "text", "none"]

_LISTED = 10  # columns in a message
_CLASSES = {*CLASS_HEADINGS, "cls2"}
_TEXTS = {*TEXT_HEADINGS, "txt", "gttxt"}


@dataclass(frozen=True)
class ShardOptions:
    """How to read shards. `open_shards` describes each."""

    image_column: str | int | None = None
    label_column: str | int | None = None
    label_kind: LabelKind | None = None
    encoding: str | None = None
    skip_unmatched: bool = False
    exact_names: bool = False

    def __post_init__(self) -> None:
        if self.label_kind not in (None, *get_args(LabelKind)):
            kinds = ", ".join(get_args(LabelKind))
            raise DataError(f"label_kind must be one of {kinds}, not {self.label_kind!r}")

    def with_columns(self, columns: ColumnRoles | None, where: object) -> "ShardOptions":
        """These options, with the columns that `columns=` names."""
        given = check_roles(columns, ("image", "path", "label", "text"), where)
        return replace(
            self,
            image_column=given.get("image", given.get("path", self.image_column)),
            label_column=given.get("text", given.get("label", self.label_column)),
            label_kind=self.label_kind or ("text" if "text" in given else None),
        )

    def by_name(self, header: Sequence[str], where: object) -> "ShardOptions":
        """These options, with a file's own names in place of the positions of its columns."""
        own = {"image": self.image_column, "label": self.label_column}
        numbered = {role: column for role, column in own.items() if isinstance(column, int)}
        positions = given_columns(numbered, header, len(header), where)
        return self.with_columns({role: header[n] for role, n in positions.items()}, where)


def choose_image(where: object, columns: Collection[str], options: ShardOptions) -> str:
    """One of the `columns` that hold images."""
    if options.image_column:
        fitting = [name for name in columns if name == options.image_column]
    else:
        usual = [name for name in columns if plain_name(name) in ("image", "img")]
        fitting = usual or list(columns)
    if len(fitting) != 1:
        raise DataError(
            f"{where}: expected images in one column, {options.image_column or 'by any name'}, "
            f"found them in {shown(list(columns), _LISTED)}; choose with image_column= or "
            "--image-column"
        )
    return fitting[0]


def choose_label(
    where: object, columns: Collection[str], options: ShardOptions, declared: Collection[str] = ()
) -> str | None:
    """The column of labels, if any. `declared` are those that the file says are classes."""
    if options.label_kind == "none":
        return None
    if options.label_column:
        return str(options.label_column) if options.label_column in columns else None

    def named(names: Collection[str], among: Collection[str]) -> list[str]:
        return [column for column in among if _heading(column) in names]

    own = [column for column in columns if not column.startswith("json.")]
    choices = [named(LABEL_HEADINGS, declared), list(declared)]
    for among in (own, columns):
        choices += [named(names, among) for names in (LABEL_HEADINGS, _CLASSES, _TEXTS)]
    if options.label_kind == "text":
        choices[:0] = [named(_TEXTS, own), named(_TEXTS, columns)]
    fitting = next(filter(None, choices), [])
    if len(fitting) > 1:
        raise DataError(
            f"{where}: the labels could be in {shown(fitting, _LISTED)}; choose with "
            "label_column= or --label-column"
        )
    return fitting[0] if fitting else None


def _heading(column: str) -> str:
    return plain_name(column.removeprefix("json."))


def kind_of(shards: Sequence[Shard], options: ShardOptions, report: Report) -> LabelKind:
    """What the labels of a set are. Numbers without names count as classes."""
    labelled = [shard for shard in shards if shard.label_column]
    where, column = shards[0].file.path, labelled[0].label_column if labelled else None
    others = list(dict.fromkeys(c for shard in shards for c in shard.columns if c != column))
    if column is None:
        if options.label_column and options.label_kind != "none":
            raise DataError(
                f"{where}: expected labels in {options.label_column!r}, found the columns "
                f"{shown(others, _LISTED) or 'of images alone'}; correct label_column"
            )
        if others and options.label_kind != "none":
            raise DataError(
                f"{where}: cannot tell which of {shown(others, _LISTED)} holds the labels; say "
                f"which, as in label_column={others[0]!r} (--label-column), or pass "
                "label_kind='none' (--label-kind none) for the images alone"
            )
        return "none"
    for shard in labelled:
        if shard.label_column != column:
            raise DataError(
                f"{shard.file.path}: expected labels in {column!r}, as {labelled[0].file.path} "
                f"has, found them in {shard.label_column!r}; open such shards apart"
            )
    if others:
        report.note("columns not read", shown(others, _LISTED), len(others))
    if options.label_kind:
        return options.label_kind
    texts = [label for shard in shards for label in shard.labels if isinstance(label, str)]
    if not texts or _heading(column) in _CLASSES:
        return "classes"
    if _heading(column) in _TEXTS:
        return "text"
    raise DataError(
        f"{where}: {column!r} holds strings such as {texts[0][:30]!r}, which may be classes or "
        "texts; pass label_kind='classes' or label_kind='text' (--label-kind)"
    )


def names_in(shards: Iterable[Shard]) -> list[str] | None:
    """The classes that the files name, in their order, or else sorted. None for bare numbers."""
    classes: list[str] = []
    typed: set[str] = set()
    for shard in shards:
        if shard.classes is None:
            typed.update(label for label in shard.labels if isinstance(label, str))
        elif list(shard.classes) != classes:
            known = set(classes)
            classes += [name for name in shard.classes if name not in known]
    return classes + sorted(set(map(name_key, typed)).difference(classes)) or None


def texts_in(shard: Shard) -> list[str | None]:
    """A shard's labels as text: a class by its name, and any other number by its digits."""
    if shard.classes is not None:
        numbers = _within(shard, len(shard.classes))
        return [None if number is None else shard.classes[number] for number in numbers]
    return [None if label is None else name_key(str(label)) for label in shard.labels]


def numbers_in(shard: Shard, classes: Sequence[str] | None) -> list[Any]:
    """A shard's labels as indices into `classes`, if given. None is no label."""
    if classes is None:
        is_whole = not any(isinstance(label, float) for label in shard.labels)
        return [None if is_whole and label == -1 else label for label in shard.labels]
    is_named = shard.classes is not None or any(isinstance(each, str) for each in shard.labels)
    if not is_named or list(shard.classes or ()) == list(classes):  # ImageNet has "crane" twice
        return _within(shard, len(classes))
    numbers = {name_key(name): number for number, name in enumerate(classes)}
    texts = [text and name_key(text) for text in texts_in(shard)]
    for row, text in enumerate(texts):
        if text is not None and text not in numbers:
            raise DataError(
                f"{shard.file.path}#{row}: expected one of {shown(list(classes), _LISTED)}, found "
                f"{text!r}; add it to classes="
            )
    return [None if text is None else numbers[text] for text in texts]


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
