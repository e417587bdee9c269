"""Writes `data.yaml`, `images/SPLIT/` and `labels/SPLIT/`, as Ultralytics reads them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import yaml

from gluon_reid.core.errors import Report
from gluon_reid.formats.common.finding import stem
from gluon_reid.formats.detection.boxes import SPLITS, standard_split
from gluon_reid.formats.detection.contents import Contents, ignored_boxes
from gluon_reid.formats.detection.losses import count_lost_ids, count_lost_shapes
from gluon_reid.formats.yolo.row_writer import rows_of


def write(contents: Contents, folder: Path, report: Report) -> dict[str, str]:
    """Write the set into `folder`, and return the name that each split has there."""
    names = _split_names(list(contents.splits), report)
    is_shared = contents.splits_overlap  # then each split is a list, of images in one folder
    inner = {own: "" if is_shared else name for own, name in names.items()}
    pictures = contents.write_images(lambda own: folder / "images" / inner[own])
    for each in inner.values():
        (folder / "labels" / each).mkdir(parents=True, exist_ok=True)
    for own, split, index in contents.each_once():
        picture = pictures[own][index]
        rows = rows_of(contents, split, index, picture, report)
        if repeats := len(rows) - len(set(rows)):
            kind = "boxes that repeat another, which YOLO's readers leave out"
            report.repaired(kind, split.dataset.describe(index), repeats)
        _write_lines(folder / "labels" / inner[own] / f"{stem(picture.file)}.txt", rows)

    settings = []
    for own, name in names.items():
        if is_shared:
            _write_lines(folder / f"{name}.txt", (f"./images/{p.file}" for p in pictures[own]))
        if name in SPLITS:
            settings.append(f"{name}: {name}.txt" if is_shared else f"{name}: images/{name}")
    settings += [f"nc: {len(contents.classes)}", "names:" if contents.classes else "names: []"]
    settings += [f"  {label}: {_quoted(name)}" for label, name in enumerate(contents.classes)]
    if contents.keypoint_count:
        settings += _keypoint_settings(contents)
        kind = "splits whose masks are left out, as a YOLO row with keypoints has no polygon"
        count_lost_shapes(contents, report, "outlines", kind)
    elif contents.has_masks:
        settings.append("task: segment")
    _write_lines(folder / "data.yaml", settings)

    count_lost_ids(contents, report)
    if not any(split.drop_ignored for split in contents.splits.values()):
        kind = (
            "crowd or difficult boxes written as ordinary ones, since YOLO has no flag to ignore "
            "them (drop_ignored= or --drop-ignored leaves them out)"
        )
        contents.count_boxes(report.repaired, kind, ignored_boxes)
    return names


def _split_names(splits: list[str], report: Report) -> dict[str, str]:
    """data.yaml has a key for train, val and test. `val2017` is val, and a lone split is train."""
    usual = {own: standard_split(own.rstrip("0123456789_-")) for own in splits}
    uses = Counter(usual.values())
    names = {own: n if n in SPLITS and uses[n] == 1 else own for own, n in usual.items()}
    if len(splits) == 1 and names[splits[0]] not in SPLITS:
        names = {splits[0]: "train"}
    for own, name in names.items():
        if name not in SPLITS:
            kind = "splits written, but not named in data.yaml, which has only train, val and test"
            report.repaired(kind, name)
        elif name != own:
            report.note("splits renamed for data.yaml", f"{own} to {name}")
    if lacking := sorted({"train", "val"}.difference(names.values())):
        report.note("to train with Ultralytics, add to data.yaml", " and ".join(lacking))
    return names


def _keypoint_settings(contents: Contents) -> list[str]:
    settings = [f"kpt_shape: [{contents.keypoint_count}, 3]"]
    if pairs := contents.keypoint_pairs:
        twins = dict(pairs) | {right: left for left, right in pairs}
        settings.append(f"flip_idx: {[twins.get(n, n) for n in range(contents.keypoint_count)]}")
    if names := ", ".join(map(_quoted, contents.keypoint_names)):
        settings += ["kpt_names:", *(f"  {n}: [{names}]" for n in range(len(contents.classes)))]
    return settings


def _quoted(name: str) -> str:
    """Bare, `no`, `007` and `1e3` would be read as something other than text."""
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).strip()


def _write_lines(file: Path, lines: Iterable[str]) -> None:
    with open(file, "x", encoding="utf-8", newline="\n") as output:
        output.writelines(f"{line}\n" for line in lines)
