"""The usual headings of a box's four numbers, and those numbers as people save them."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.formats.tables.columns import plain_name

FRAME_HEADINGS = {
    *("frame", "frameid", "frameno", "framenr", "framenum", "framenumber"),
    *("frameidx", "frameindex"),
}
TRACK_HEADINGS = {"track", "trackid", "trackerid"}
VISIBILITY_HEADINGS = {"visibility", "vis", "visibilityratio"}
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)

# For `columns=`: four numbers in one cell, as corner and size or as corners, or in four cells.
BOX_ROLES = ("bbox", "bbox_xyxy", "x1", "y1", "x2", "y2", "x", "y", "width", "height", "cx", "cy")

_PACKED = {"bbox": "size", "bboxxywh": "size", "bboxxyxy": "corners"}  # COCO's bbox is the first
_THOUSANDS = re.compile(r"-?[1-9][.,]\d{3}")  # or decimals; no frame is 10,000 pixels wide
_NEAR = (("x1", "y1"), ("xmin", "ymin"), ("minx", "miny"), ("xtl", "ytl"), ("left", "top"))
_FAR = (("x2", "y2"), ("xmax", "ymax"), ("maxx", "maxy"), ("xbr", "ybr"), ("right", "bottom"))
_CENTRES = (
    *(("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("xcentre", "ycentre")),
    *(("centerx", "centery"), ("centrex", "centrey")),
)
_SIZES = (("w", "h"), ("width", "height"))
_PREFIXES = ("bbox", "box", "bb", "roi", "")
# Each form's pairs of headings. Corners go first: beside them, width and height are the image's.
_FORMS = [
    ("corners", ("x0", "y0", "x1", "y1")),
    *(("corners", near + far) for near in _NEAR for far in _FAR),
    *(("size", near + size) for near in (*_NEAR, ("x0", "y0"), ("x", "y")) for size in _SIZES),
    *(("centre", centre + size) for centre in _CENTRES for size in _SIZES),
]
_SURE_HEADINGS = {name for pair in (*_NEAR[:-1], *_FAR[:-1]) for name in pair}


def number_in(cell: str, row: Sequence[str]) -> float | None:
    """The number in a cell, with a decimal point or comma.

    `1,234` could be either, so is none. Nor is `1.234` in a row that has a decimal comma.
    """
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if not NUMBER.fullmatch(text):
        return None
    commas = ("," in each and NUMBER.fullmatch(each.strip()) for each in (text, *row))
    if _THOUSANDS.fullmatch(text) and any(commas):
        return None
    return float(text.replace(",", "."))


class BoxColumns(NamedTuple):
    """Four columns, with `corners`, a corner and a `size`, or a `centre` and a size."""

    columns: list[int]
    form: str

    @property
    def is_packed(self) -> bool:
        """Whether one column holds all four numbers, as in `[10, 20, 30, 40]`."""
        return len(set(self.columns)) == 1

    def cells(self, row: Sequence[str]) -> list[str]:
        """A row's four numbers as text."""
        if not self.is_packed:
            return [row[column] for column in self.columns]
        packed = row[self.columns[0]]
        numbers = re.split(r"\s*[,;]\s*|\s+", packed.strip().strip("[]()").strip())
        return numbers if len(numbers) == 4 else [packed and f"[{packed.strip('[]')}]"] * 4

    def corners(self, values: np.ndarray) -> np.ndarray:
        """The values of the four columns as (x1, y1, x2, y2)."""
        first, second = values[:, :2], values[:, 2:]
        if self.form == "centre":
            first = first - second / 2
        return np.hstack([first, second if self.form == "corners" else first + second])


def find_box_columns(
    header: Sequence[str], where: object, given: Mapping[str, int] | None = None
) -> BoxColumns | None:
    """The box among the roles that were `given`, or else the headings, such as `bbox_x1`."""
    names = list(map(plain_name, header))
    places: dict[str, int] = {}
    for prefix in _PREFIXES:
        for column, name in enumerate(names):
            if name.startswith(prefix):
                places.setdefault(name.removeprefix(prefix), column)
    named = {plain_name(role): n for role, n in (given or {}).items() if role in BOX_ROLES}
    places, packed = named or places, named or {name: n for n, name in enumerate(names)}
    for form, headings in _FORMS:
        if all(heading in places for heading in headings):
            return BoxColumns([places[heading] for heading in headings], form)
    for heading, form in _PACKED.items():
        if heading in packed:
            return BoxColumns([packed[heading]] * 4, form)
    # The whole frame must not pass for the person in it.
    found = sorted(places.keys() & _SURE_HEADINGS)
    if {"x", "y"} <= places.keys() and (sizes := places.keys() & {*_SIZES[0], *_SIZES[1]}):
        found += ["x", "y", *sorted(sizes)]
    if len(found) > 1 or named:
        raise DataError(
            f"{where}: expected a box in four columns, found only {', '.join(named or found)}; "
            "head them x1, y1, x2, y2 or x, y, width, height, or give those roles in columns="
        )
    return None
