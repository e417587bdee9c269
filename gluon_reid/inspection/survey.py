"""Open whatever a path holds, read all of it, and gather its figures and problems."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from gluon_reid.core.errors import Problem, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.core.threads import available_cores
from gluon_reid.formats.common.paths import UNLISTED
from gluon_reid.formats.reid.dataset import check_protocol
from gluon_reid.inspection.duplicates import Copy, Duplicate, find_duplicates, quick_hash
from gluon_reid.inspection.figures import (
    Size,
    count_labels,
    figures_of,
    has_boxes,
    image_of,
    sum_labels,
    totals_of,
)
from gluon_reid.inspection.score_risks import (
    labelled_twice,
    lacking_classes,
    shared_images,
    unlabelled_images,
)
from gluon_reid.opening.open import open_as
from gluon_reid.opening.table import FORMATS, only_format, possible_formats
from gluon_reid.packing import verify_pack

_CHUNK = 64  # samples that one thread reads at a time


class _Decoded(NamedTuple):
    """What is kept of a decoded image."""

    size: Size
    quick_hash: int


@dataclass
class Inspection:
    """What `inspect_path` found. ``splits`` and ``total`` hold plain numbers, lists and dicts."""

    path: Path
    format: str | None = None
    datasets: dict[str, Any] = field(default_factory=dict, repr=False)
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    total: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    unreadable: set[str] = field(default_factory=set, repr=False)
    first_noted: dict[str, str] = field(default_factory=dict)
    duplicates: list[Duplicate] = field(default_factory=list)
    labelled_twice: list[list[Copy]] = field(default_factory=list, repr=False)

    def count(self, severity: str) -> int:
        """How many of the problems are an ``"error"``, or a ``"warning"``."""
        return sum(problem.severity == severity for problem in self.problems)

    def as_dict(self) -> dict[str, Any]:
        """The findings, ready for JSON."""
        return {
            "path": str(self.path),
            "format": self.format,
            "splits": self.splits,
            "total": self.total,
            "notes": self.notes,
            "duplicates": [duplicate._asdict() for duplicate in self.duplicates],
            "problems": [problem._asdict() for problem in self.problems],
            "errors": self.count("error"),
            "warnings": self.count("warning"),
        }


@public()
def inspect_path(
    path: PathLike,
    kind: str | None = None,
    *,
    decode: bool = True,
    encoding: str | None = None,
    **options: Any,
) -> Inspection:
    """Describe the dataset at ``path``, and list every problem in it instead of raising the first.

    Args:
        path: A dataset's folder, or its annotations, table, pack or shard.
        kind: As for `open_any`. Bare folders need none: their names are labels either way.
        decode: Read every image in full.
        encoding: That of the set's text files, if they are not Unicode.
        **options: Those of the format, as for `open_any`.

    >>> gr.inspect_path("market").problems
    []
    """
    found, report = Inspection(expand(path)), Report(collect=True)
    with report.attempt():
        options["encoding"] = encoding
        formats = possible_formats(path, kind, options, needs_labels=True)
        if {each.name for each in formats} == {"reid", "classes"}:
            formats = [FORMATS["classes"]]
        found.format = (entry := only_format(path, formats, options)).name
        found.datasets = open_as(entry, path, report, options)

    seen: dict[str, _Decoded | None] = {}
    hashes: dict[str, list[int | None]] = {}
    labels = []
    for name, dataset in found.datasets.items():
        if not has_boxes(dataset):  # only detection sets have splits that share samples
            seen = {}
        if found.format == "pack" and not _is_intact(dataset.path, report):
            continue  # its figures would be as wrong as its bytes
        with report.attempt():
            if getattr(dataset, "has_boxes", False):  # a .rec file keeps them in its labels
                found.datasets[name] = dataset = dataset.as_detection()
                report.problems += dataset.report.problems
            if not len(dataset):
                report.repaired("splits with no samples", f"{found.path}, {name}")
            if has_boxes(dataset):
                _flag_tiny_boxes(dataset, report)
            read = _read_all(name, dataset, seen, report) if decode else []
            found.unreadable |= {dataset.describe(i) for i, each in enumerate(read) if not each}
            hashes[name] = [each.quick_hash if each else None for each in read]
            found.splits[name] = figures_of(dataset, [each.size for each in read if each])
            if counts := count_labels(dataset, report):
                found.splits[name]["classes"] = counts
                labels.append(counts)
    with report.attempt():
        found.total = totals_of([found.datasets[name] for name in found.splits])
    if labels:
        found.total["classes"] = sum_labels(labels)
    sound = {name: found.datasets[name] for name in found.splits}
    found.duplicates, found.labelled_twice = find_duplicates(sound, hashes if decode else None)
    report.problems += _score_risks(found, report, has_every_table="table" not in options)
    if all("identities" in found.splits.get(name, ()) for name in ("query", "gallery")):
        with report.attempt():
            check_protocol(found.datasets["query"], found.datasets["gallery"])

    found.problems = sorted(dict.fromkeys(report.problems), key=lambda problem: problem.severity)
    listed = {problem.message for problem in found.problems}
    found.notes = {kind: count for kind, count in report.counts.items() if kind not in listed}
    found.first_noted = report.first_noted
    return found


def _score_risks(found: Inspection, report: Report, has_every_table: bool) -> list[Problem]:
    path = found.path
    risks = [*shared_images(path, found.duplicates), *lacking_classes(path, found.splits)]
    risks += labelled_twice(found.labelled_twice)
    for name, figures in found.splits.items():
        empty, images = figures.get("images_without_boxes", 0), figures["images"]
        risks += unlabelled_images(f"{path}, {name}", empty, images)
    if found.format == "text" and has_every_table and path.is_dir() and not report.problems:
        unlisted = report.counts[UNLISTED]
        risks += unlabelled_images(str(path), unlisted, unlisted + found.total["images"])
    return risks


def _is_intact(pack: PathLike, report: Report) -> bool:
    known = len(report.problems)
    with report.attempt():
        verify_pack(pack, report)
    return len(report.problems) == known


def _flag_tiny_boxes(dataset: Any, report: Report) -> None:
    """A stray click in a labelling tool leaves a valid box that nobody meant."""
    boxes, offsets = dataset.boxes.values, dataset.boxes.offsets
    for box in np.flatnonzero((boxes[:, 2:] - boxes[:, :2] <= 1).all(axis=1)):
        image = int(np.searchsorted(offsets, box, side="right")) - 1
        where = f"{dataset.describe(image)}, box at ({boxes[box, 0]:g}, {boxes[box, 1]:g})"
        report.problems.append(Problem("warning", where, "is a single pixel, or less; it is kept"))


def _read_all(
    name: str, dataset: Any, known: dict[str, _Decoded | None], report: Report
) -> list[_Decoded | None]:
    """Each image, or None if it is damaged. ``known`` saves reading one twice, for two splits."""
    places = [dataset.describe(index) for index in range(len(dataset))]
    unread = [index for index, place in enumerate(places) if place not in known]

    def read(indices: list[int]) -> tuple[dict[str, _Decoded | None], list[Problem]]:
        own, seen = Report(collect=True), dict.fromkeys(places[index] for index in indices)
        for index in indices:
            with own.attempt():
                if (image := image_of(dataset.load(index))) is not None:
                    seen[places[index]] = _Decoded(image.shape[:2], quick_hash(image))
        return seen, own.problems

    chunks = [unread[start : start + _CHUNK] for start in range(0, len(unread), _CHUNK)]
    pool = ThreadPoolExecutor(available_cores())
    try:
        with tqdm(total=len(unread), desc=name, unit="image", leave=False, disable=None) as bar:
            for seen, problems in pool.map(read, chunks):
                known.update(seen)
                report.problems += problems
                bar.update(len(seen))
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the rest of the set
    return [known[place] for place in places]
