"""Reads the splits of a re-ID set into columns, whatever its layout."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gluon_reid.core.columns import frozen, path_column
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, RealPaths, expand
from gluon_reid.core.spelling import refuse_alike
from gluon_reid.datasets.reid import NO_CAMERA
from gluon_reid.formats.reid.layouts import find_layout
from gluon_reid.formats.reid.manifest import MANIFEST
from gluon_reid.formats.reid.mot import MOT
from gluon_reid.formats.reid.records import (
    DISTRACTOR,
    JUNK,
    SPLITS,
    Layout,
    Record,
    ReidColumns,
    Request,
)
from gluon_reid.formats.reid.splits import IF_ONE_PERSON, assign_splits, find_distractor
from gluon_reid.images import ImageFiles
from gluon_reid.images.crops import frame_of, named_images


def read_reid(
    root: PathLike, request: Request, layouts: Sequence[Layout]
) -> dict[str, ReidColumns]:
    """Those of the requested splits that hold images. No image is decoded."""
    splits, options, report = request.splits, request.options, request.report
    layout, folder = find_layout(expand(root), options, layouts)
    if layout is MOT:  # It has too many boxes to make a `Record` of each.
        return dict(layout.parse(folder, request))
    if "gallery" in splits and options.ignore_cameras:  # to find the copies of queries
        request = replace(request, splits={*splits, "query"})
    records = list(layout.parse(folder, request))
    distractor = find_distractor(records, request)
    records = _without_junk(records, request)
    pids = _number_identities({record.identity for record in records})
    refuse_alike(pids.keys() - {distractor}, "identities", folder, report, options.exact_names)
    for name in () if options.exact_names else pids:
        if name.lower() == "unknown":
            report.error(folder, f"the identity {name!r} may hold strangers; {IF_ONE_PERSON}")
    records = assign_splits(records, request, distractor)
    if set(splits) != {"train"}:
        trained = [record for record in records if record.split == "train"]
        if not trained and "train" not in splits:  # A parser may read only what is asked for.
            trained = _training_records(layout, folder, request)
        records = _without_trained_files(records, trained, request)
    has_cameras = not options.ignore_cameras and any(p.camera != NO_CAMERA for p in records)
    if not has_cameras and "gallery" in splits:
        records = _without_copies_of_queries(records, report)

    found = {}
    by_frame = (lambda record: frame_of(record.path)) if layout is MANIFEST else None
    for split in splits:
        if chosen := sorted((record for record in records if record.split == split), key=by_frame):
            found[split] = _columns(layout, chosen, pids, has_cameras)
            strangers = [record for record in chosen if record.identity == distractor]
            if split == "gallery" and strangers:
                report.note("distractors", folder, sum(record.length for record in strangers))
                if strangers[0].frames:
                    report.note("distractor tracklets", folder, len(strangers))
    return found


def _columns(
    layout: Layout, records: list[Record], pids: dict[str, int], has_cameras: bool
) -> ReidColumns:
    lengths = [record.length for record in records]

    def for_each_image(values: Iterable[int]) -> np.ndarray:
        return frozen(np.fromiter(values, np.int64).repeat(lengths))

    paths = path_column([path for record in records for path in record.paths()])
    return ReidColumns(
        layout,
        named_images(paths) if layout is MANIFEST else ImageFiles(paths),
        for_each_image(pids[record.identity] for record in records),
        for_each_image(record.camera for record in records) if has_cameras else None,
        {pids[record.identity]: record.identity for record in records},
        records[0].is_drawn,
        tracklets=for_each_image(range(len(records))) if records[0].frames else None,
    )


def _without_junk(records: Iterable[Record], request: Request) -> list[Record]:
    kept = []
    for record in records:
        if record.identity != JUNK:
            kept.append(record)
        elif record.split not in SPLITS or record.split in request.splits:
            request.report.note("junk images left out", record.path, record.length)
            if record.frames:
                request.report.note("junk tracklets left out", record.path)
    return kept


def _number_identities(names: set[str]) -> dict[str, int]:
    """Numbers stand for themselves. If any identity is a name, all are numbered from 1 in order."""
    numbers = {name: int(name) for name in names if re.fullmatch(r"[0-9]{1,18}", name)}
    if len(set(numbers.values())) == len(names):
        return numbers
    return {DISTRACTOR: 0} | {name: i for i, name in enumerate(sorted(names - {DISTRACTOR}), 1)}


def _training_records(layout: Layout, folder: Path, request: Request) -> list[Record]:
    """The training split. Its faults are reported when it is opened itself."""
    with suppress(DataError):
        request = replace(request, splits=["train"], report=Report(collect=True))
        return assign_splits(list(layout.parse(folder, request)), request)
    return []


def _without_trained_files(
    records: list[Record], others: list[Record], request: Request
) -> list[Record]:
    """Refuse a test image that is trained on too, through a link or under the same name."""
    real = RealPaths()
    trained = {real(record.path): record.path for record in others if record.split == "train"}
    kept = []
    for record in records:
        if record.split == "train" or not (twin := trained.get(real(record.path))):
            kept.append(record)
        elif frame_of(twin) != twin:
            request.report.note("test boxes left out, as a trained track has the same", twin)
        else:
            problem = f"is to be tested on, but is also the training image {twin}; remove one"
            kind = "test images left out, as they are trained on"
            request.unmatched(record.path, problem, kind, record.length)
    return kept


def _without_copies_of_queries(records: list[Record], report: Report) -> list[Record]:
    """Leave queries' copies out of the gallery. With cameras, the scoring rule hides them."""
    queries = defaultdict(list)
    for record in records:
        if record.split == "query":
            queries[record.identity, _own_name(record)].append(record.path)
    kept = []
    for record in records:
        namesakes = queries.get((record.identity, _own_name(record)), [])
        if record.split == "gallery" and any(_same_bytes(record.path, path) for path in namesakes):
            report.repaired("copies of queries left out of the gallery", record.path, record.length)
        else:
            kept.append(record)
    return kept


def _own_name(record: Record) -> tuple[str, ...]:
    """The file's name, and for a tracklet its folder's too: each may start with a 1.jpg."""
    return Path(record.path).parts[-2:] if record.frames else (os.path.basename(record.path),)


def _same_bytes(first: str, second: str) -> bool:
    try:
        return first == second or filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False  # Reading the image will name the fault.
