"""Writes `annotations/instances_SPLIT.json` and `images/SPLIT/`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pycocotools import mask as coco_masks

from gluon_reid.core.errors import Report
from gluon_reid.datasets.outlines import Outline, outline_rle
from gluon_reid.formats.detection.contents import Contents, Picture, Split
from gluon_reid.formats.detection.shapes import flip_idx_of, mirrored_pairs

_DECIMALS = 3

Id = int | str


def write(contents: Contents, folder: Path, report: Report) -> dict[str, str]:
    """Write the set into `folder`, and return the name that each split has there."""
    is_shared = contents.splits_overlap  # a file's images have to be in one folder
    pictures = contents.write_images(lambda name: folder / "images" / ("" if is_shared else name))
    category_ids = _category_ids(contents)
    named: dict[str, Any] = {}
    if contents.keypoint_names:
        named = {"keypoints": contents.keypoint_names, "skeleton": []}
    if set(contents.keypoint_pairs) - set(mirrored_pairs(contents.keypoint_names)):
        named["flip_idx"] = flip_idx_of(contents.keypoint_pairs, contents.keypoint_count)
    categories = [
        {"id": id_, "name": name, "supercategory": ""} | named
        for id_, name in zip(category_ids, contents.classes, strict=True)
    ]
    (folder / "annotations").mkdir()
    for name, split in contents.splits.items():
        image_ids = _image_ids(split.dataset, pictures[name])
        images = (
            {"id": id_, "file_name": each.file, "height": each.height, "width": each.width}
            for id_, each in zip(image_ids, pictures[name], strict=True)
        )
        _write_lists(
            folder / f"annotations/instances_{name}.json",
            images=images,
            categories=categories,
            annotations=_annotations(split, pictures[name], image_ids, category_ids),
        )
    if not contents.options.drop_ignored:
        contents.count_ignored(report.note, "boxes to ignore, written with iscrowd 1")
    return {name: name for name in contents.splits}


def _category_ids(contents: Contents) -> Sequence[Id]:
    """The source's own, where all splits agree, so that results for the source still hold."""
    datasets = [split.dataset for split in contents.splits.values()]
    own = {(tuple(each.classes), getattr(each, "category_ids", None)) for each in datasets}
    classes, ids = own.pop()
    if ids and None not in ids and not own and classes == contents.classes:
        return ids
    return range(1, len(contents.classes) + 1)


def _image_ids(dataset: Any, pictures: Sequence[Picture]) -> list[Id]:
    own = getattr(dataset, "image_ids", ())
    ids = own.tolist() if hasattr(own, "tolist") else list(own)
    return ids if len(set(ids)) == len(pictures) else [each.number + 1 for each in pictures]


def _annotations(
    split: Split, pictures: Sequence[Picture], image_ids: Sequence[Id], category_ids: Sequence[Id]
) -> Iterator[dict[str, Any]]:
    ids = count(1)  # pycocotools takes a match with the id 0 for none
    for index, image_id in enumerate(image_ids):
        objects = split.objects(index)
        boxes = objects.boxes.round(_DECIMALS)
        boxes[:, 2:] = (boxes[:, 2:] - boxes[:, :2]).round(_DECIMALS).clip(10**-_DECIMALS)
        outlines = split.outlines(index, objects.rows, pictures[index])
        for row, box, label, ignore, outline in zip(
            objects.rows, boxes.tolist(), objects.labels, objects.ignore, outlines, strict=True
        ):
            record = {
                "id": next(ids),
                "image_id": image_id,
                "category_id": category_ids[label],
                "bbox": box,
                "area": round(box[2] * box[3], 2 * _DECIMALS),
                "iscrowd": int(ignore),
                "segmentation": [],
            }
            if any(outline):
                record |= _mask_fields(outline, pictures[index].size)
            if split.shapes.keypoints is not None:
                points = split.shapes.keypoints[index][row].astype(float).round(_DECIMALS)
                record["keypoints"] = [int(n) if n.is_integer() else n for n in points.flat]
                record["num_keypoints"] = int((points[:, 2] > 0).sum())
            yield record


def _mask_fields(outline: Outline, size: tuple[int, int]) -> dict[str, Any]:
    whole = outline_rle(outline, *size)
    encoded = {"size": size, "counts": whole["counts"].decode()}
    area = int(coco_masks.area(whole))
    return {"segmentation": encoded if outline.runs else outline.polygons, "area": area}


def _write_lists(file: Path, **lists: Iterable[dict[str, Any]]) -> None:
    """A record at a time, and in ASCII: pycocotools reads in the system's own encoding."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with open(file, "x", encoding="ascii", newline="\n") as output:
        output.write('{"info":{},"licenses":[]')  # pycocotools needs `info` to load results
        for name, records in lists.items():
            output.write(f',\n"{name}":[')
            for position, record in enumerate(records):
                output.write(f"{',' if position else ''}\n{encode(record)}")
            output.write("\n]")
        output.write("}\n")
