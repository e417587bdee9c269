"""Writes a dataset's images as files, with the bytes that they have, under portable names."""

from __future__ import annotations

import io
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from gluon_reid.core.errors import Report
from gluon_reid.core.files import IMAGE_SUFFIXES
from gluon_reid.formats.common.paths import is_image, loose_key
from gluon_reid.images import ImageFiles, encoded_size, image_size

_LONGEST = 240  # bytes of a stem; file systems take 255 for the whole name
_SUFFIX = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
_UNFIT = re.compile(
    r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]'  # Windows and XML
    r"|^[.\s]|[.\s]$"  # hidden, or stripped from a list's row
    rf"|\.(?=(?:{_SUFFIX})[\s,;])",  # in a list, that would end the name
    re.IGNORECASE,
)
_SIGNATURES = {b"\xff\xd8": ".jpg", b"\x89P": ".png"}


class FreeNames:
    """Gives out names that differ on any file system. A number never makes one of `wanted`."""

    def __init__(self, taken: Iterable[str] = (), wanted: Iterable[str] = ()) -> None:
        self._taken = set(map(loose_key, taken))
        self._wanted = set(map(loose_key, wanted))
        self._uses: Counter[str] = Counter()

    def take(self, name: str) -> str:
        short = _UNFIT.sub("_", name).encode()[:_LONGEST].decode(errors="ignore")
        free = plain = _UNFIT.sub("_", short) or "_"
        while (key := loose_key(free)) in self._taken or (free != name and key in self._wanted):
            self._uses[loose_key(plain)] += 1
            free = f"{plain}_{self._uses[loose_key(plain)] + 1}"
        self._taken.add(key)
        return free


def write_image(
    dataset: Any, index: int, stem: Path, link: bool, report: Report
) -> tuple[str, tuple[int, int]]:
    """Write an image at `stem` and a suffix. Return the file's name, and the upright size."""
    store, source = dataset.images, dataset.paths[index]
    if link and isinstance(store, ImageFiles) and is_image(source):
        size = image_size(source)
        file = Path(f"{stem}{os.path.splitext(source)[1]}")
        file.symlink_to(os.path.realpath(source))
    else:
        if link:
            report.note("images copied, as they have no file to link to", store.name(index))
        data, suffix = _as_file(store, index)
        size = encoded_size(data, store.name(index))
        with open(file := Path(f"{stem}{suffix}"), "xb") as output:
            output.write(data)
    if all(stated := tuple(dataset.sizes[index].tolist())) and stated != size:
        dataset.load(index)  # which refuses boxes that were drawn for another size, and says why
    return file.name, size


def _as_file(store: Any, index: int) -> tuple[bytes, str]:
    data, source = store.encoded(index), store.paths[index]
    if data is not None and is_image(source):
        return bytes(data), os.path.splitext(source)[1]
    if data is not None and (suffix := _SIGNATURES.get(bytes(data[:2]))):
        return bytes(data), suffix
    buffer = io.BytesIO()
    Image.fromarray(store.read(index)).save(buffer, "PNG")
    return buffer.getvalue(), ".png"
