"""Writes `data.yaml`, `images/SPLIT/` and `labels/SPLIT/`, as Ultralytics reads them."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import yaml

from gluon_reid.core.errors import DataError, Report
from gluon_reid.datasets.outlines import Outline, draw_masks, encode_outlines
from gluon_reid.formats.common.paths import stem
from gluon_reid.formats.common.splits import SPLITS, unnumbered_split
from gluon_reid.formats.detection.boxes import LARGEST_FRACTION
from gluon_reid.formats.detection.contents import Contents, Picture, Split
from gluon_reid.formats.detection.shapes import flip_idx_of

_DECIMALS = 4  # of a pixel
_ROUNDING = 0.11  # pixels: a dataset holds polygons to a fifth of a pixel, and boxes exactly
_MOST_COMPARED = 100  # parts, each of which is compared with all the others
_BAND = 32  # pixels: the height of the bands along which parts are linked


def write(contents: Contents, folder: Path, report: Report) -> dict[str, str]:
    """Write the set into `folder`, and return the name that each split has there."""
    names, task = _split_names(list(contents.splits), report), _task(contents)
    if contents.options.drop_ignored is None:  # YOLO has no flag for them
        contents.drop_ignored(report.repaired)
    elif not contents.options.drop_ignored:
        contents.count_ignored(report.note, "crowd or difficult boxes written as ordinary ones")
    is_shared = contents.splits_overlap  # then each split is a list, of images in one folder
    inner = {own: "" if is_shared else name for own, name in names.items()}
    pictures = contents.write_images(lambda own: folder / "images" / inner[own])
    for each in inner.values():
        (folder / "labels" / each).mkdir(parents=True, exist_ok=True)
    for own, split, index in contents.each_once():
        picture = pictures[own][index]
        rows = _rows(contents, task, split, index, picture, report)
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
    if task == "pose":
        settings += _keypoint_settings(contents)
    elif task == "segment":
        settings.append("task: segment")
    _write_lines(folder / "data.yaml", settings)
    contents.note_lost_ids()
    return names


def _task(contents: Contents) -> str:
    """What the rows hold, in Ultralytics' words. They cannot hold both polygons and keypoints."""
    if not (contents.has_masks and contents.keypoint_count):
        return "pose" if contents.keypoint_count else "segment" if contents.has_masks else "detect"
    if contents.options.masks == contents.options.keypoints:
        raise DataError(
            "convert: the set has masks and keypoints, but a YOLO row holds only one of them; "
            "give masks=False (--no-masks) or keypoints=False (--no-keypoints)"
        )
    return "pose" if contents.options.keypoints else "segment"


def _rows(
    contents: Contents, task: str, split: Split, index: int, picture: Picture, report: Report
) -> list[str]:
    objects, where = split.objects(index), split.dataset.describe(index)
    sides = picture.width, picture.height
    decimals = _DECIMALS + len(str(max(sides)))

    def text(numbers: Iterable[float]) -> str:
        return " ".join(f"{number:.{decimals}f}" for number in numbers)

    low, high = objects.boxes[:, :2] / sides, objects.boxes[:, 2:] / sides
    rows = list(map(text, np.hstack([(low + high) / 2, (high - low).clip(10**-decimals)]).tolist()))
    if task == "pose":
        points = np.zeros((len(rows), contents.keypoint_count, 3))
        if split.shapes.keypoints is not None:
            points = split.shapes.keypoints[index][objects.rows].astype(np.float64) / (*sides, 1)
        if (far := (np.abs(points[..., :2]) > LARGEST_FRACTION).any(axis=2)).any():
            report.repaired("keypoints far outside the image, left out", where, int(far.sum()))
            points[far] = 0
        rows = [
            " ".join([row, *(f"{text((x, y))} {mark:g}" for x, y, mark in own)])
            for row, own in zip(rows, points.tolist(), strict=True)
        ]
    elif task == "segment":
        pairs = zip(split.outlines(index, objects.rows, picture), objects.boxes, strict=True)
        rows = [text((_polygon(*pair, picture, where, report) / sides).flat) for pair in pairs]
    return [f"{label} {row}" for label, row in zip(objects.labels, rows, strict=True)]


def _polygon(
    outline: Outline, box: np.ndarray, picture: Picture, where: str, report: Report
) -> np.ndarray:
    polygon = _one_polygon(outline, picture.size)
    if polygon is None and any(outline) and (box[2:] - box[:2]).min() < 2:
        return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)  # a sliver between pixels' centres
    if polygon is None:  # Ultralytics drops every polygon of a set that also has boxes
        raise DataError(
            f"{where}: has a box with no mask, and a YOLO set has polygons for all or for none; "
            "draw its outline, or give masks=False (--no-masks) to write boxes"
        )
    if np.abs(np.concatenate([polygon.min(axis=0), polygon.max(axis=0)]) - box).max() > 1:
        report.repaired("boxes that become the one around their polygon", where)
    return _snapped(polygon, box)


def _split_names(splits: list[str], report: Report) -> dict[str, str]:
    """data.yaml has a key for train, val and test. `val2017` is val, and a lone split is train."""
    usual = {own: unnumbered_split(own) for own in splits}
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
        settings.append(f"flip_idx: {flip_idx_of(pairs, contents.keypoint_count)}")
    if names := ", ".join(map(_quoted, contents.keypoint_names)):
        settings += ["kpt_names:", *(f"  {n}: [{names}]" for n in range(len(contents.classes)))]
    return settings


def _quoted(name: str) -> str:
    """Bare, `no`, `007` and `1e3` would be read as something other than text."""
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).strip()


def _write_lines(file: Path, lines: Iterable[str]) -> None:
    with open(file, "x", encoding="utf-8", newline="\n") as output:
        output.writelines(f"{line}\n" for line in lines)


def _snapped(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Move a polygon's outermost points onto its box, if only rounding keeps them from it."""
    low, high = points.min(axis=0), points.max(axis=0)
    if np.abs(np.concatenate([low, high]) - box).max() > _ROUNDING:
        return points
    return np.where(points == low, box[:2], np.where(points == high, box[2:], points))


def _one_polygon(outline: Outline, size: tuple[int, int]) -> np.ndarray | None:
    """An outline as (N, 2) inside the image, or None if it covers nothing.

    Where one polygon overlaps itself it has a hole, and moving corners into the image changes its
    shape. So parts that overlap or overhang are drawn, and their mask is traced.
    """
    loops = [np.reshape(each, (-1, 2)) for each in outline.polygons]
    if outline.runs or (loops and not _are_apart_and_inside(loops, size)):
        loops = _traced(draw_masks(encode_outlines([outline]), *size)[0])
    if not loops:
        return None
    whole = _joined(loops).clip(0, size[::-1])
    return whole if np.ptp(whole, axis=0).all() else None


def _are_apart_and_inside(loops: list[np.ndarray], size: tuple[int, int]) -> bool:
    if len(loops) > _MOST_COMPARED:
        return False
    low, high = (np.array([pick(loop, axis=0) for loop in loops]) for pick in (np.min, np.max))
    overlap = (np.maximum(low[:, None], low) < np.minimum(high[:, None], high)).all(axis=2)
    is_inside = low.min() >= -_ROUNDING and (high - size[::-1]).max() <= _ROUNDING
    return is_inside and not np.triu(overlap, 1).any()


def _traced(mask: np.ndarray) -> list[np.ndarray]:
    """The edges between a mask's pixels and the others, less the points on straight stretches."""
    from contourpy import contour_generator

    loops = []
    for line in contour_generator(z=np.pad(mask, 1)).lines(0.5):
        loop = np.asarray(line)[:-1] - 0.5
        turns = np.roll(loop, 1, axis=0) + np.roll(loop, -1, axis=0) != 2 * loop
        loops.append(loop[turns.any(axis=1)])
    return loops


def _joined(loops: list[np.ndarray]) -> np.ndarray:
    """One path from loop to loop and back the same way, so that the links have no width."""
    from scipy.spatial import KDTree

    def place(loop: np.ndarray) -> tuple[float, float]:
        """Back and forth across the image, so that the links are short."""
        band = loop[0, 1] // _BAND
        return band, -loop[0, 0] if band % 2 else loop[0, 0]

    loops = sorted(loops, key=place)
    there, back, entry = [], [], 0
    for loop, following in pairwise(loops):
        loop = np.concatenate([loop[entry:], loop[: entry + 1]])
        distances, nearest = KDTree(loop).query(following)
        entry = distances.argmin()
        there.append(loop[: nearest[entry] + 1])
        back.append(loop[nearest[entry] :])
    last = loops[-1]
    return np.concatenate([*there, last[entry:], last[: entry + bool(there)], *back[::-1]])
