"""Writes Pascal VOC's tree: `JPEGImages/`, `Annotations/` and `ImageSets/Main/`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.formats.common.paths import stem
from gluon_reid.formats.detection.contents import Contents, Objects, Picture
from gluon_reid.formats.voc.reader import CLASSES_FILE

_ROUNDING = 0.01  # pixels: a box that moves less was whole but for YOLO's decimals
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0a-\x1f\ud800-\udfff\ufffe\uffff]")  # nor on one line


def write(contents: Contents, folder: Path, report: Report) -> dict[str, str]:
    """Write the set into `folder`, and return the name that each split has there."""
    names = _class_names(contents, report)
    pictures = contents.write_images(lambda _: folder / "JPEGImages")
    (folder / "Annotations").mkdir()
    for own, split, index in contents.each_once():
        picture, objects = pictures[own][index], split.objects(index)
        boxes = _whole_pixels(objects.boxes, picture)
        if moved := int((np.abs(boxes - objects.boxes) > _ROUNDING).any(axis=1).sum()):
            report.repaired("boxes rounded to whole pixels", split.dataset.describe(index), moved)
        document = _document(picture, objects._replace(boxes=boxes), names)
        (folder / f"Annotations/{stem(picture.file)}.xml").write_bytes(document)

    (folder / "ImageSets/Main").mkdir(parents=True)
    for name, listed in pictures.items():
        rows = "".join(f"{stem(picture.file)}\n" for picture in listed)
        (folder / f"ImageSets/Main/{name}.txt").write_bytes(rows.encode())
    (folder / CLASSES_FILE).write_bytes("".join(f"{name}\n" for name in names).encode())
    if not contents.options.drop_ignored:
        contents.count_ignored(report.note, "boxes to ignore, written as difficult")
    contents.note_lost_ids()
    for what, held in ("masks", contents.has_masks), ("keypoints", contents.keypoint_count):
        if held:
            report.repaired(f"sets whose {what} are left out, as VOC's XML holds only boxes", what)
    return {name: name for name in contents.splits}


def _class_names(contents: Contents, report: Report) -> list[str]:
    names = []
    for label, own in enumerate(contents.classes):
        names.append(_NOT_IN_XML.sub("_", own.strip()) or str(label))
        if names[-1] != own:
            kind = "class names that XML cannot hold, changed"
            report.repaired(kind, f"{own!r} to {names[-1]!r}")
    used = np.unique(np.concatenate([split.labels.values for split in contents.splits.values()]))
    for name, count in Counter(names[label] for label in used).items():
        if count > 1:
            raise DataError(
                f"convert: two classes are called {name!r}, and VOC knows a class only by its "
                "name; rename one in the source, or list it once in classes= (--classes) to merge"
            )
    return names


def _whole_pixels(boxes: np.ndarray, picture: Picture) -> np.ndarray:
    """The nearest corners. A box that would vanish becomes the pixel at its centre."""
    low, high = boxes[:, :2].round(), boxes[:, 2:].round()
    centres = ((boxes[:, :2] + boxes[:, 2:]) // 2).clip(0, (picture.width - 1, picture.height - 1))
    low = np.where(high > low, low, centres)
    return np.hstack([low, np.where(high > low + 1, high, low + 1)]).astype(np.int64)


def _document(picture: Picture, objects: Objects, names: Sequence[str]) -> bytes:
    root = Element("annotation")
    size = {"width": picture.width, "height": picture.height, "depth": 3}
    _add(root, {"folder": "JPEGImages", "filename": picture.file, "size": size, "segmented": 0})
    for (x1, y1, x2, y2), label, ignore in zip(
        objects.boxes.tolist(), objects.labels, objects.ignore, strict=True
    ):
        # VOC counts pixels from 1, and a box includes its last one.
        box = {"xmin": x1 + 1, "ymin": y1 + 1, "xmax": x2, "ymax": y2}
        flags = {"pose": "Unspecified", "truncated": 0, "difficult": int(ignore)}
        _add(root, {"object": {"name": names[label], **flags, "bndbox": box}})
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def _add(parent: Element, children: Mapping[str, object]) -> None:
    for tag, value in children.items():
        child = SubElement(parent, tag)
        if isinstance(value, Mapping):
            _add(child, value)
        else:
            child.text = str(value)
