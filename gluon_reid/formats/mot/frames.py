"""Finds the frames of a sequence, with the numbers that its rows give them."""

import configparser
import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import list_images
from gluon_reid.core.text import read_text
from gluon_reid.formats.common.options import unmatched
from gluon_reid.formats.common.paths import base_name, stem
from gluon_reid.formats.detection.boxes import MAX_SIDE
from gluon_reid.formats.mot.box_options import BoxOptions
from gluon_reid.formats.mot.tree import MotSequence
from gluon_reid.images import image_size
from gluon_reid.images.video import frame_name, open_video

MAX_SETTINGS_BYTES = 1 << 20

_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,9})", re.ASCII | re.DOTALL)
_DIGITS = re.compile(r"(\d{1,18})", re.ASCII)


class Frames(NamedTuple):
    """The frames on disk, in order: each one's name, number, and height and width."""

    names: list[str]
    numbers: np.ndarray
    sizes: np.ndarray


def natural_key(name: str) -> list[str | int]:
    """A sort key for the names of frames: 2.jpg comes before 10.jpg."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(_DIGITS.split(name))]


def read_frames(
    sequence: MotSequence, wanted: set[int], options: BoxOptions, report: Report
) -> Frames:
    """The frames of `sequence`. `wanted` has the frame numbers in its rows."""
    folder = sequence.info.parent
    settings = _read_settings(sequence.info, options.encoding)
    size = _stated_size(settings, folder)
    if not sequence.source.is_dir():
        video = open_video(sequence.source)
        first = int(0 not in wanted) if options.first_frame is None else options.first_frame
        names = [frame_name(sequence.source, number + 1) for number in range(video.length)]
        return Frames(
            names, np.arange(len(names)) + first, np.tile(size or video.size, (len(names), 1))
        )
    images = folder if sequence.is_visdrone else folder / base_name(settings.get("imdir", "img1"))
    images = images if images.is_dir() else folder / "img1"
    if not (files := list_images(images) if images.is_dir() else []):
        raise DataError(
            f"{folder}: expected frames in img1, or one video, found neither; add them (CVAT "
            "exports frames only with 'Save images')"
        )
    files = sorted(files, key=natural_key)
    if options.first_frame is not None:
        numbers = {file: number for number, file in enumerate(files, options.first_frame)}
    elif sequence.is_cvat:
        numbers = _cvat_numbers(images, files)
    else:
        numbers = _numbers(images, _one_series(images, files, options, report), wanted)
    found: dict[int, str] = {}
    sizes = []
    for file in sorted(numbers, key=numbers.__getitem__):
        with report.attempt():
            if twin := found.get(numbers[file]):
                raise DataError(f"{images / file}: has the same number as {twin}; remove one")
            sizes.append(size or image_size(images / file))
            found[numbers[file]] = file
    names = [os.path.join(images, file) for file in found.values()]
    return Frames(names, np.array(list(found), int), np.array(sizes, int).reshape(-1, 2))


def _cvat_numbers(folder: Path, files: list[str]) -> dict[str, int]:
    """CVAT counts the exported frames from 1, unless a file's name is a bare number."""
    bare = {file: int(stem(file)) for file in files if re.fullmatch("[0-9]{1,18}", stem(file))}
    if len(bare) < len(files) and files != sorted(files):  # A task may be sorted in either way.
        raise DataError(
            f"{folder}: CVAT may have put frame 10 before frame 9, or after it; pass first_frame=1 "
            "(--first-frame 1) if after it, or else rename the files 1, 2, 3 in the task's order"
        )
    return {file: bare.get(file, place) for place, file in enumerate(files, 1)}


def _one_series(folder: Path, files: list[str], options: BoxOptions, report: Report) -> list[str]:
    """The files that are named alike but for their numbers. Any other would shift the frames."""
    shapes = {file: _DIGITS.sub("0", stem(file)) for file in files}
    ((usual, _),) = Counter(shapes.values()).most_common(1)
    for file in (file for file in files if shapes[file] != usual):
        problem = (
            "is not named like the other frames; move it away, pass first_frame=1 "
            "(--first-frame 1) to count all images in the order of their names"
        )
        kind = "images that are not named like the frames, left out"
        unmatched(report, options.skip_unmatched, folder / file, problem, kind)
    return [file for file in files if shapes[file] == usual]


def _numbers(folder: Path, files: list[str], wanted: set[int]) -> dict[str, int]:
    """Each file's frame number: the one in its name, or that counted from 1 at the first file."""
    matches = {file: match for file in files if (match := _NUMBERED.fullmatch(stem(file)))}
    prefixes = {match[1] for match in matches.values()}
    if len(matches) < len(files) or len(prefixes) != 1:
        return {file: number for number, file in enumerate(files, 1)}
    named = {file: int(match[2]) for file, match in matches.items()}
    first, is_bare = min(named.values()), prefixes == {""}
    step = 1 if is_bare else math.gcd(*(number - first for number in named.values())) or 1
    # Not by its place among the files: a missing one would shift all that follow.
    counted = {file: (number - first) // step + 1 for file, number in named.items()}
    if named == counted or 0 in wanted or (is_bare and (first or not wanted)):
        return named
    if not is_bare and (not wanted or (first, step) == (0, 1)):
        return counted  # frame_0 is the format's frame 1
    shares = [len(wanted.intersection(each.values())) / len(wanted) for each in (named, counted)]
    if min(shares) == 1 or 0 < min(shares) <= max(shares) < 1:
        file = next(file for file in files if named[file] != counted[file])
        raise DataError(
            f"{folder}: the rows may call {file} frame {named[file]} or frame {counted[file]}; "
            "say which is the first, as in first_frame=1 (--first-frame 1), or name the files by "
            "the rows' numbers alone"
        )
    return named if shares[0] > shares[1] else counted


def _read_settings(path: Path, encoding: str | None) -> dict[str, str]:
    if not path.is_file():
        return {}
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes=(";", "#")
    )
    lines = read_text(path, MAX_SETTINGS_BYTES, encoding).splitlines()
    try:
        parser.read_file(line.strip() for line in lines)
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
        raise DataError(
            f"{path}, line {line}: expected [Sequence] and then lines such as imWidth=1920, found "
            f"{lines[line - 1].strip()!r}; correct it, or delete the file"
        ) from None
    return {key: value.strip("\"'") for name in parser for key, value in parser[name].items()}


def _stated_size(settings: dict[str, str], folder: Path) -> tuple[int, int] | None:
    height, width = settings.get("imheight"), settings.get("imwidth")
    if not height or not width:
        return None
    if not all(re.fullmatch(r"[0-9]{1,8}(\.0*)?", side) for side in (height, width)):
        raise DataError(
            f"{folder / 'seqinfo.ini'}: expected imWidth and imHeight in pixels, found {width!r} "
            f"and {height!r}; correct them, or delete the two lines"
        )
    size = int(float(height)), int(float(width))
    return size if 0 < min(size) <= max(size) <= MAX_SIDE else None
