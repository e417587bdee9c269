"""Contact sheets: images in a grid, with captions, frames, boxes, masks and keypoints."""

from __future__ import annotations

import io
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageDraw

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, atomic_write, expand
from gluon_reid.core.overwriting import refuse_other_kind
from gluon_reid.images.fonts import draw_text, text_length, warn_of_missing_fonts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Colour = str | tuple[int, int, int]

_SOFTWARE = "gluon_reid"
_PALETTE = (
    *("#e6194b", "#2e8b3d", "#4363d8", "#d9690f", "#911eb4"),
    *("#0f8f9e", "#c21fb8", "#808000", "#9a6324", "#000075"),
)
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
_LONGEST_SIDE = (128, 320)  # a cell's longer side is brought into this range
_GAP = 8
_FRAME = 3
_MASK_OPACITY = 128
_POINT_RADIUS = 3
_LINE_HEIGHT = 14
_CAPTION_ROOM = 140  # narrower cells are spaced out for their captions, up to this
_MOST_NAMED_BOXES = 8  # past this, names would hide the picture: each is written only once


@dataclass(frozen=True)
class Tile:
    """One cell of a contact sheet.

    ``image`` is RGB uint8, or None for a gap. ``caption`` may have several lines. ``boxes`` are
    ``(x1, y1, x2, y2)`` in the image's pixels, coloured by their ``box_names``. ``frame`` is the
    colour of a border, such as ``"green"`` or ``(255, 0, 0)``. ``masks`` and ``keypoints``
    have a row for each box, as in a sample; the masks may be of a lower resolution.
    """

    image: NDArray[np.uint8] | None
    caption: str = ""
    boxes: NDArray[Any] | None = None
    box_names: Sequence[str] = ()
    frame: Colour | None = None
    masks: NDArray[Any] | None = None
    keypoints: NDArray[Any] | None = None


def contact_sheet(tiles: Sequence[Tile], path: PathLike, columns: int) -> Path:
    """Draw ``tiles`` row by row into a PNG, JPEG or WebP file, and return its path."""
    target = expand(path)
    check_picture_path(target)
    shapes = [tile.image.shape[:2] for tile in tiles if tile.image is not None]
    if not shapes or columns < 1:
        raise DataError(f"{target}: a contact sheet needs at least one image and one column")

    height, width = _cell_size(shapes)
    lines = {line for tile in tiles for line in tile.caption.splitlines()}
    caption_lines = max(len(tile.caption.splitlines()) for tile in tiles)
    longest = max(text_length(_shortened(line, _CAPTION_ROOM)) for line in lines or [""])
    room = max(width, math.ceil(longest))
    step_x, step_y = room + _GAP, height + _GAP + caption_lines * _LINE_HEIGHT + _FRAME
    columns = min(columns, len(tiles))
    rows = -(-len(tiles) // columns)
    sheet = Image.new("RGB", (columns * step_x + _GAP, rows * step_y + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for position, tile in enumerate(tiles):
        row, column = divmod(position, columns)
        left, top = _GAP + column * step_x, _GAP + row * step_y
        bottom = top
        if tile.image is not None:
            picture = _picture(tile.image, tile, height, width)
            bottom += picture.height
            if tile.frame is not None:
                right = left + picture.width
                draw.rectangle(
                    (left - _FRAME, top - _FRAME, right + _FRAME - 1, bottom + _FRAME - 1),
                    fill=tile.frame,
                )
            sheet.paste(picture, (left, top))
        for number, line in enumerate(tile.caption.splitlines()):
            corner = (left, bottom + _FRAME + number * _LINE_HEIGHT)
            draw_text(draw, corner, _shortened(line, room), "black")

    save_picture(sheet, target)
    warn_of_missing_fonts((t for tile in tiles for t in (tile.caption, *tile.box_names)), target)
    return target


def check_picture_path(path: PathLike) -> None:
    """Refuse a name that is no picture's, or a file that we did not draw, such as a photo."""
    target = expand(path)
    if target.suffix.lower() not in _FORMATS:
        raise DataError(f"{target}: expected a picture's name; end it in {', '.join(_FORMATS)}")
    refuse_other_kind(target, f"a picture drawn by {_SOFTWARE}", _is_ours)


def save_picture(picture: Image.Image, path: PathLike) -> None:
    """Write a picture, marked as ours so that a later one may replace it."""
    check_picture_path(path)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SOFTWARE
    with atomic_write(path) as file:
        picture.save(file, _FORMATS[expand(path).suffix.lower()], exif=exif)


def save_figure(figure: Figure, path: PathLike) -> None:
    """`save_picture` for a figure of Matplotlib's."""
    figure.savefig(drawn := io.BytesIO(), format="png", dpi=90)
    save_picture(Image.open(drawn).convert("RGB"), path)


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path, formats=list(_FORMATS.values())) as picture:
            return picture.getexif().get(ExifTags.Base.Software) == _SOFTWARE
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def _cell_size(shapes: Sequence[tuple[int, ...]]) -> tuple[int, int]:
    """The typical image's shape, at a size that is easy to look at."""
    typical = np.median(shapes, axis=0)
    scaled = typical * np.clip(typical.max(), *_LONGEST_SIDE) / typical.max()
    height, width = np.maximum(scaled.round(), 32)
    return int(height), int(width)


def _picture(image: NDArray[np.uint8], tile: Tile, height: int, width: int) -> Image.Image:
    """The image fitted into its cell. Boxes are drawn after scaling, so lines stay sharp."""
    scale = min(height / image.shape[0], width / image.shape[1])
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    picture = Image.fromarray(image).convert("RGB").resize(size, Image.Resampling.BILINEAR)
    if tile.boxes is None:
        return picture
    draw = ImageDraw.Draw(picture)
    names = list(tile.box_names) or [""] * len(tile.boxes)
    tags = []
    if tile.masks is not None:
        for mask, name in zip(tile.masks, names, strict=True):
            cover = Image.fromarray((mask != 0) * np.uint8(_MASK_OPACITY)).resize(size)
            picture.paste(_colour(name), mask=cover)
    for (x1, y1, x2, y2), name in zip((tile.boxes * scale).tolist(), names, strict=True):
        draw.rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=_colour(name), width=2)
        if name:
            tags.append((name, (x1, y1)))
    if tile.keypoints is not None:
        for points, name in zip(tile.keypoints, names, strict=True):
            for x, y, visibility in (points[points[:, 2] > 0] * (scale, scale, 1)).tolist():
                if 0 <= x <= size[0] and 0 <= y <= size[1]:
                    fill = "white" if visibility > 1 else "black"
                    draw.circle((x, y), _POINT_RADIUS, fill, outline=_colour(name))
    # Names go on last, so that no box crosses them.
    for name, (x, y) in tags if len(tags) <= _MOST_NAMED_BOXES else dict(tags).items():
        text = _shortened(name, picture.width)
        length = text_length(text) + 2
        left, top = max(0, min(x, picture.width - length)), max(0, y - _LINE_HEIGHT)
        draw.rectangle((left, top, left + length, top + _LINE_HEIGHT), fill=_colour(name))
        draw_text(draw, (left + 1, top), text, "white")
    return picture


def _colour(name: str) -> str:
    return _PALETTE[zlib.crc32(name.encode(errors="replace")) % len(_PALETTE)]


def _shortened(text: str, width: int) -> str:
    """``text`` on one line, cut to fit ``width`` pixels."""
    text = " ".join(text[:200].encode(errors="replace").decode().splitlines())
    if text_length(text) <= width:
        return text
    while text and text_length(text + "…") > width:
        text = text[:-1]
    return text + "…"
