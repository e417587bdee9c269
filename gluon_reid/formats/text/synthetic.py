"""Draws a synthetic set of words, for examples and tests."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike, atomic_write, expand, list_images
from gluon_reid.core.public import public

_HEIGHT = 32
# Each of these is a device on Windows, whatever its suffix.
_NO_FILE_NAME = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


@public()
def make_synthetic_words(root: PathLike, count: int = 2000) -> Path:
    """Save different random words of 2 to 9 symbols, each in a file that is named after it.

    Args:
        root: The folder to write into, which is returned.
        count: The number of words.

    >>> len(gr.TextImages(gr.make_synthetic_words("words", count=5)))
    5
    """
    require_int("count", count)
    folder = expand(root)
    rng = np.random.default_rng(0)
    symbols = list("abcdefghijklmnopqrstuvwxyz0123456789")
    words: set[str] = set()
    while len(words) < count:
        word = "".join(rng.choice(symbols, rng.integers(2, 10)))
        if not _NO_FILE_NAME.fullmatch(word):
            words.add(word)
    if folder.exists() and {*list_images(folder)} - {f"{word}.png" for word in words}:
        raise DataError(
            f"{folder}: holds other images, which would join the set; give a new folder"
        )
    fonts = [ImageFont.load_default(size) for size in range(17, 23)]
    for word in sorted(words):
        font = fonts[rng.integers(len(fonts))]
        image = Image.new(
            "L", (int(font.getlength(word)) + 12, _HEIGHT), int(rng.integers(170, 240))
        )
        corner = int(rng.integers(2, 10)), int(rng.integers(0, 7))
        ImageDraw.Draw(image).text(corner, word, int(rng.integers(0, 90)), font)
        noisy = np.asarray(image) + rng.normal(0, 12, (_HEIGHT, image.width))
        with atomic_write(folder / f"{word}.png") as file:
            Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file, "PNG")
    return folder
