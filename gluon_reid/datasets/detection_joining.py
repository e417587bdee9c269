"""Several detection sets as one, with their classes matched by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gluon_reid.core.columns import Ragged, offsets_of
from gluon_reid.core.errors import DataError, Report, shown
from gluon_reid.core.public import public
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.core.text import name_key
from gluon_reid.datasets.base import follows_columns
from gluon_reid.datasets.detection import DetectionDataset, Shapes, given_classes, held_shapes
from gluon_reid.datasets.joined_images import join_images


@public()
def join_detection(
    datasets: Iterable[Any],
    transform: Callable[..., Any] | None = None,
    *,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    exact_names: bool = False,
) -> DetectionDataset[Any]:
    """One detection set from several, of any formats: files, packs or views of them.

    Classes of one name become one class, in the order in which they are first met.

    Args:
        datasets: The sets. Either all have masks or none has, and likewise keypoints.
        transform: Replaces the sets' own.
        classes: The names in the order wanted.
        rename: New names for classes, applied before they are matched.
        exact_names: Classes that differ only in case or leading zeros are different.

    Example::

        train = join_detection([coco_train, voc_train], rename={"motorbike": "motorcycle"})
        val = join_detection([voc_val], classes=train.classes, rename={"motorbike": "motorcycle"})
    """
    parts: list[Any] = [datasets] if hasattr(datasets, "boxes") else list(datasets)
    if not parts:
        raise DataError("join_detection: expected detection sets, found none; pass a list of them")
    for position, part in enumerate(parts):
        require_detection(part, f"join_detection, item {position}")
        if transform is None and part.is_transformed:
            raise DataError(
                f"join_detection: dataset {position} has a transform, which joining would drop; "
                "pass it as join_detection(datasets, transform=...)"
            )
    report = Report()
    names, labels = match_classes(parts, classes, rename or {}, exact_names)
    _count_repeats(parts, report)
    joined: DetectionDataset[Any] = DetectionDataset(
        join_images([part.images for part in parts]),
        _end_to_end([part.boxes for part in parts]),
        _end_to_end(labels),
        _end_to_end([part.ignore for part in parts]),
        np.concatenate([part.sizes for part in parts]),
        names,
        transform,
        _joined_shapes([held_shapes(part) for part in parts]),
    )
    if any(hasattr(part, "distractors") for part in parts):  # MOT's, which scores need
        joined.columns = (*joined.columns, "distractors")
        vars(joined)["distractors"] = _end_to_end(list(map(_distractors, parts)))
    joined.report = report
    report.warn("join_detection")
    return joined


def require_detection(dataset: Any, where: str) -> None:
    """Refuse anything whose samples are not what its columns of boxes say."""
    if not all(hasattr(dataset, name) for name in ("images", "boxes", "ignore", "classes")):
        remedy = "call its as_detection()" if hasattr(dataset, "as_detection") else "give one"
        raise DataError(
            f"{where}: expected a detection set, with boxes, found a {type(dataset).__name__}; "
            f"{remedy}"
        )
    if not dataset.is_transformed and not follows_columns(dataset):
        raise DataError(
            f"{where}: a {type(dataset).__name__} makes its samples in its own way, which would "
            "be lost; give the detection set that it is built on"
        )


def match_classes(
    datasets: Sequence[Any],
    classes: Sequence[str] | None,
    rename: Mapping[str, str],
    exact_names: bool,
) -> tuple[tuple[str, ...], list[Ragged]]:
    """One list of classes, and each dataset's labels as indices into it."""
    known = dict.fromkeys(name_key(name) for dataset in datasets for name in dataset.classes)
    new_names = {name_key(str(old)): name_key(str(new)) for old, new in rename.items()}
    if unknown := [name for name in new_names if name not in known]:
        raise DataError(f"rename: no class is called {unknown[0]!r}; choose from {shown(known)}")
    if classes is None:
        names = tuple(dict.fromkeys(new_names.get(name, name) for name in known))
    else:
        names = given_classes(classes)
    label_of = {name_key(name): label for label, name in reversed(list(enumerate(names)))}

    relabelled = []
    for dataset in datasets:
        own = [new_names.get(name, name) for name in map(name_key, dataset.classes)]
        old, offsets = dataset.labels.values, dataset.labels.offsets
        labels = np.array([label_of.get(name, -1) for name in own], np.int64)[old]
        if len(lost := np.flatnonzero(labels < 0)):
            image = int(offsets.searchsorted(lost[0], side="right")) - 1
            raise DataError(
                f"{dataset.describe(image)}: {own[old[lost[0]]]!r} is not one of {shown(names)}; "
                "add it to the classes, or rename it to one of them"
            )
        relabelled.append(Ragged(labels, offsets))
    if classes is None:
        used = (names[label] for labels in relabelled for label in np.unique(labels.values))
        refuse_alike(used, "classes", "the joined classes (see rename=)", Report(), exact_names)
    return names, relabelled


def _distractors(part: Any) -> Ragged:
    none = Ragged(np.zeros_like(part.ignore.values), part.ignore.offsets)
    return getattr(part, "distractors", none)


def _count_repeats(parts: Sequence[Any], report: Report) -> None:
    earlier: set[str] = set()
    for part in parts:
        own = set(part.paths)
        if again := own & earlier:
            report.repaired("images that are in several of the sets, kept", min(again), len(again))
        earlier |= own


def _joined_shapes(parts: Sequence[Shapes]) -> Shapes:
    """All sets' masks and keypoints. Empty ones would teach that nothing is there."""
    columns = {}
    for field, option in ("outlines", "masks"), ("keypoints", "keypoints"):
        own = [getattr(part, field) for part in parts]
        if None not in own:
            columns[field] = own
        elif any(column is not None for column in own):
            raise DataError(
                f"join_detection: item {own.index(None)} has no {option}, but another has; open "
                f"every set with {option}=True, or none"
            )
    names, pairs = shared_keypoints(parts, "join_detection") if "keypoints" in columns else ((), ())
    joined = {field: _end_to_end(own) for field, own in columns.items()}
    return Shapes(joined.get("outlines"), joined.get("keypoints"), names, pairs)


def shared_keypoints(parts: Sequence[Shapes], where: str) -> tuple[Any, Any]:
    """The names and the pairs of keypoints, on which those sets that tell them have to agree."""
    counts = {part.keypoints.values.shape[1] for part in parts if part.keypoints is not None}
    names = {part.keypoint_names for part in parts} - {()}
    pairs = {tuple(sorted(part.keypoint_pairs)) for part in parts} - {()}
    for what, found in ("counts", counts), ("names", names), ("left and right pairs", pairs):
        if len(found) > 1:
            raise DataError(
                f"{where}: expected the same keypoints in every set, found the {what} "
                f"{sorted(found)!r:.200}; make them agree, or open the sets without keypoints"
            )
    return min(names, default=()), min(pairs, default=())


def _end_to_end(columns: Sequence[Ragged]) -> Ragged:
    values = [column.values[column.offsets[0] : column.offsets[-1]] for column in columns]
    lengths = np.concatenate([column.lengths for column in columns])
    return Ragged(np.concatenate(values), offsets_of(lengths))
