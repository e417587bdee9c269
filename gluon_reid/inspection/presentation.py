"""Shows an inspection as text, as a web page and as a contact sheet."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, complaint, printable
from gluon_reid.core.files import PathLike
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.core.samples import LabelledSample, SegmentationSample, is_detection
from gluon_reid.datasets.adapters import source_files
from gluon_reid.datasets.detection import Shapes
from gluon_reid.datasets.outlines import draw_masks
from gluon_reid.formats.detection.dataset import stored_shapes
from gluon_reid.images.drawing import Tile, contact_sheet
from gluon_reid.inspection.figures import has_boxes, has_classes, image_of
from gluon_reid.inspection.survey import Inspection
from gluon_reid.inspection.suspects import Suspects
from gluon_reid.metrics.reports import Card, Chapter, Strip, Table, aligned, write_report

SHEET_IMAGES = 24
_MASK_SIDE = 640  # no cell is so large, so finer masks would only take memory
_MOST_MASKS = 256  # of one image
_LINE_WIDTH = 96
_PRINTED_SUSPECTS, _MOST_STRIPS, _MOST_PROBLEMS = 20, 300, 2000
_BELOW_THE_TABLE = ("classes", "alphabet")


def as_text(found: Inspection, suspects: Suspects | None = None) -> str:
    """The table of splits, the classes or alphabet, every problem, their count, and suspects."""
    layouts = {getattr(dataset, "layout", None) for dataset in found.datasets.values()} - {None}
    kind = ", ".join([found.format or "not recognised", *sorted(map(str, layouts))])
    firsts = {note: f" (first: {where})" for note, where in found.first_noted.items()}
    facts = [f"{note}: {count:,}{firsts.get(note, '')}" for note, count in found.notes.items()]
    if classes := found.total.get("classes"):
        counted = "boxes" if "boxes" in found.total else "images"
        heading = f"{_counted(len(classes), 'class')}, with their {counted}:"
        facts[:0] = [heading, *_in_columns([f"{name} {n:,}" for name, n in classes.items()])]
    alphabets = dict.fromkeys(s["alphabet"] for s in found.splits.values() if "alphabet" in s)
    facts[:0] = [f"alphabet: {alphabet!r}" for alphabet in alphabets]
    blocks = [
        [f"{found.path} ({kind})"],
        aligned(_table(found)),
        facts,
        [complaint(problem.severity, problem) for problem in found.problems],
        [_problem_counts(found)],
    ]
    if suspects:
        lines = [f"  {suspects.describe(each)}" for each in suspects.found[:_PRINTED_SUSPECTS]]
        blocks.append([_suspect_count(suspects, len(lines)), *lines])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def write_page(found: Inspection, suspects: Suspects | None, path: PathLike) -> Path:
    """Write the HTML report: the splits, the suspects, images with two labels, and problems."""
    chapters = [Chapter("Splits", tables=[table])] if (table := _table(found)) else []
    if suspects:
        strips = suspects.strips(_MOST_STRIPS)
        legend = "Each is in red, with others of its label in blue, and of the likelier in green."
        count = _suspect_count(suspects, len(strips))
        chapters.append(Chapter("Suspect labels", [count, legend], strips=strips))
    if twice := found.labelled_twice[:_MOST_STRIPS]:
        strips = [
            Strip(" and ".join(copy.label for copy in copies), [Card(*copy) for copy in copies])
            for copies in twice
        ]
        chapters.append(Chapter("One image under several labels", strips=strips))
    lines = [complaint(each.severity, each) for each in found.problems[:_MOST_PROBLEMS]]
    chapters.append(Chapter(_problem_counts(found), lines))
    return write_report(path, str(found.path), chapters, [found.path])


def _problem_counts(found: Inspection) -> str:
    return ", ".join(_counted(found.count(each), each) for each in ("error", "warning"))


def _suspect_count(suspects: Suspects, shown: int) -> str:
    rest = f" (these are the first {shown}; --json has all)" if suspects.found[shown:] else ""
    return f"{_counted(len(suspects.found), 'suspect label')}, the likeliest first{rest}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _in_columns(items: list[str]) -> list[str]:
    width = max(map(len, items)) + 2
    per_line = max(1, _LINE_WIDTH // width)
    lines = (items[start : start + per_line] for start in range(0, len(items), per_line))
    return ["  " + "".join(item.ljust(width) for item in line).rstrip() for line in lines]


def _table(found: Inspection) -> Table:
    rows = found.splits | ({"total": found.total} if len(found.splits) > 1 else {})
    keys = dict.fromkeys(key for row in rows.values() for key in row if key not in _BELOW_THE_TABLE)
    if not keys:
        return []
    cells = [["split", *(key.replace("_", " ") for key in keys)]]
    return cells + [[name, *(_cell(row.get(key)) for key in keys)] for name, row in rows.items()]


def _cell(value: int | dict[str, int] | None) -> str:
    if isinstance(value, dict):
        low, high = value["min"], value["max"]
        return str(low) if low == high else f"{low} to {high}"
    return "" if value is None else f"{value:,}"


def write_sheet(found: Inspection, path: PathLike) -> Path | None:
    """Draw samples from all through every split. Without a readable image, write nothing."""
    refuse_overwriting(path, [found.path], source_files(*found.datasets.values()))
    tiles = []
    for name in found.splits:
        dataset = found.datasets[name]
        shapes = stored_shapes(dataset)
        count = min(len(dataset), max(1, SHEET_IMAGES // len(found.splits)))
        for index in np.linspace(0, len(dataset) - 1, count).astype(int).tolist():
            with suppress(DataError):  # it is among the problems
                tiles.append(_tile(name, dataset, index, shapes))
    sizes = [tile.image.shape for tile in tiles if tile.image is not None]
    if not sizes:
        return None
    upright = np.median([size[0] / size[1] for size in sizes]) > 1.5
    return contact_sheet(tiles, path, columns=12 if upright else 6)


def _tile(split: str, dataset: Any, index: int, shapes: Shapes) -> Tile:
    sample = dataset.load(index)
    image = image_of(sample)
    name = f"{split}\n{os.path.basename(dataset.describe(index))}"
    if has_boxes(dataset) and is_detection(sample):
        names = [
            dataset.classes[label] + (" (ignored)" if ignored else "")
            for label, ignored in zip(sample.labels, sample.ignore, strict=True)
        ]
        masks, points = None, None if shapes.keypoints is None else shapes.keypoints[index]
        if shapes.outlines is not None:
            height, width = sample.image.shape[:2]
            step = -(-max(height, width) // _MASK_SIDE)
            with suppress(DataError):  # the boxes are still worth seeing
                masks = draw_masks(shapes.outlines[index], height, width, step)
        return Tile(image, name, sample.boxes, names, masks=masks, keypoints=points)
    if isinstance(sample, SegmentationSample):
        step = -(-max(sample.mask.shape) // _MASK_SIDE)
        mask = sample.mask[::step, ::step]
        classes = np.setdiff1d(mask, [0, getattr(dataset, "ignore", 0)])[:_MOST_MASKS]
        masks = mask == classes[:, None, None]
        boxes = np.zeros((len(classes), 4))
        for box, covered in zip(boxes, masks, strict=True):
            points = np.argwhere(covered)[:, ::-1]
            box[:] = np.r_[points.min(axis=0), points.max(axis=0) + 1] * step
        return Tile(image, name, boxes, list(map(str, classes)), masks=masks)
    if hasattr(dataset, "texts"):
        return Tile(image, f"{dataset.texts[index]!r}\n{name}")
    if hasattr(dataset, "cameras"):
        pid = int(dataset.pids[index])
        identity = getattr(dataset, "identity_names", {}).get(pid, pid)
        camera = f"camera {dataset.cameras[index]}\n" if dataset.has_cameras else ""
        return Tile(image, f"id {identity}\n{camera}{split}")
    if has_classes(dataset):
        return Tile(image, f"{dataset.classes[dataset.labels[index]]}\n{name}")
    if isinstance(sample, LabelledSample):
        return Tile(image, f"label {np.asarray(sample.label).round(3).tolist()}\n{name}")
    return Tile(image, name)
