"""Text in any script: each part is drawn in a font that has it, or the user is told of one."""

from __future__ import annotations

import functools
import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

from PIL import ImageDraw, ImageFont, features

from gluon_reid.core.errors import warn

_SIZE = 11
_ASCENT = 11  # of the usual font, whose baseline all others share
_UNSEEN = ("Cc", "Cf", "Cs", "Co", "Cn")  # controls, joiners, and what no font can be asked for
_EAST_ASIAN = re.compile("CJK|HIRAGANA|KATAKANA|HANGUL|BOPOMOFO|IDEOGRAPHIC|FULLWIDTH|HALFWIDTH")
_JOINED = re.compile("[\u0590-\u0dff\u0f00-\u109f\u1780-\u17ff]")  # from Hebrew to Khmer


def text_length(text: str) -> float:
    """The width of one line, in pixels."""
    return sum(_font(file).getlength(part) for file, part in _runs(text))


def draw_text(draw: ImageDraw.ImageDraw, corner: tuple[float, float], text: str, fill: Any) -> None:
    """Draw one line, from its top left corner."""
    left, top = corner
    for file, part in _runs(text):
        draw.text((left, top + _ASCENT), part, fill=fill, font=_font(file), anchor="ls")
        left += _font(file).getlength(part)


def matplotlib_families(text: str) -> list[str]:
    """The `fontfamily` with which Matplotlib can draw `text`."""
    from matplotlib import font_manager

    files = dict.fromkeys([_usual_file(), *(file for file, _ in _runs(text))])
    for file in list(files)[1:]:  # its own list is cached, and lacks a font that is new
        font_manager.fontManager.addfont(file)
    return [_font(file).getname()[0] or "" for file in files]


def warn_of_missing_fonts(texts: Iterable[str], where: object) -> None:
    """One warning for a picture whose `texts` cannot be drawn properly, with what to install."""
    characters = sorted(set().union(*texts))
    if missing := [each for each in characters if _file_for(each) is None]:
        fonts = " and ".join(dict.fromkeys(map(_font_to_install, missing)))
        shown = "".join(missing[:10])
        message = f"no installed font has {shown!r}, so boxes are drawn instead; install {fonts}"
    elif _JOINED.search("".join(characters)) and not features.check("raqm"):
        message = (
            "names are drawn letter by letter from the left, since Pillow cannot shape their "
            "script here; install the FriBiDi library (libfribidi0 on Debian and Ubuntu)"
        )
    else:
        return
    warn(f"{where}: {message}")


def _font_to_install(character: str) -> str:
    name = unicodedata.name(character, "")
    if _EAST_ASIAN.match(name):
        return "Noto Sans CJK (fonts-noto-cjk on Debian and Ubuntu)"
    if unicodedata.category(character)[0] in "LM" and name:
        script = name.split()[0].title()
        return f"Noto Sans for the {script} script (fonts-noto-core on Debian and Ubuntu)"
    return "Symbola (fonts-symbola on Debian and Ubuntu)"


def _runs(text: str) -> list[tuple[str, str]]:
    """The parts of a line, each with its font's file. One font for all keeps it shaped as one."""
    files = [_file_for(each) or _usual_file() for each in text]
    for file in dict.fromkeys(files):
        if file != _usual_file() and all(_has(file, each) for each in text):
            return [(file, text)]
    for place in range(1, len(text)):
        is_attached = unicodedata.category(text[place])[0] in "MCZ"  # a mark, joiner or blank
        if is_attached and _has(files[place - 1], text[place]):
            files[place] = files[place - 1]
    parts = groupby(zip(files, text, strict=True), lambda pair: pair[0])
    return [(file, "".join(each for _, each in part)) for file, part in parts]


@functools.cache
def _file_for(character: str) -> str | None:
    if _has(_usual_file(), character):
        return _usual_file()
    return next((file for file in _installed_files() if _has(file, character)), None)


def _has(file: str, character: str) -> bool:
    is_unseen = unicodedata.category(character) in _UNSEEN or "\ufe00" <= character <= "\ufe0f"
    return is_unseen or ((face := _face(file)) and bool(face.get_char_index(ord(character))))


@functools.cache
def _usual_file() -> str:
    # Pillow's own font lacks accented letters; Matplotlib ships one that has them.
    import matplotlib

    return os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


@functools.cache
def _installed_files() -> list[str]:
    """Plain faces first. macOS's LastResort claims every character, and draws a box for each."""
    from matplotlib import font_manager

    def order(file: str) -> tuple[bool, bool, str]:
        name = os.path.basename(file).lower()
        is_styled = re.search("bold|italic|oblique|light|thin|black|condensed", name)
        return bool(is_styled), "sans" not in name, name

    return sorted((f for f in font_manager.findSystemFonts() if "LastResort" not in f), key=order)


@functools.lru_cache(maxsize=32)  # each holds its file open, and a system may have thousands
def _face(file: str) -> Any:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):  # damaged, or bitmaps of another size, as emoji are
        ImageFont.truetype(file, _SIZE)
        return FT2Font(file)
    return False


@functools.cache
def _font(file: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, _SIZE)
