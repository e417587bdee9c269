"""Finds the sequences of a MOTChallenge folder, and the frames of each."""

import configparser
import filecmp
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import list_files, list_images
from gluon_reid.core.text import name_key, read_text
from gluon_reid.formats.common.splits import subfolders
from gluon_reid.formats.detection.boxes import MAX_SIDE, standard_split
from gluon_reid.images import image_size
from gluon_reid.images.video import VIDEO_SUFFIXES, frame_name, is_video, open_video

_MAX_SETTINGS_BYTES = 1 << 20
_SPLITS = ("train", "val", "test")
_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)$")
_OFFICIAL = re.compile(r"MOT\d\d-\d\d")
_NUMBERED = re.compile(r"(.*?)(\d{1,9})", re.ASCII | re.DOTALL)


class MotSequence(NamedTuple):
    """One recording. `source` is its folder, or its video. Test sets come without `truth`."""

    name: str
    split: str
    source: Path
    truth: Path | None


class Frames(NamedTuple):
    """The frames on disk, in order: each one's name, number, and height and width."""

    names: list[str]
    numbers: np.ndarray
    sizes: np.ndarray


def is_mot(root: Path) -> bool:
    """Whether `root` is a sequence, a folder of them, or a folder of splits that hold them."""
    return bool(_listed(root))


def find_sequences(root: Path, report: Report) -> list[MotSequence]:
    """The sequences under `root`. Of MOT17's copies, the one with most frames stands for all."""
    copies = defaultdict(list)
    seen: dict[tuple[str, str], Path] = {}
    for each in _listed(root):
        real = os.path.realpath(each.source), os.path.realpath(each.truth or each.source)
        if seen.setdefault(real, each.source) != each.source:
            report.repaired("links skipped as second names of a sequence", each.source)
        else:
            copies[each.split, _DETECTOR.sub("", each.name)].append(each)
    splits = defaultdict(list)
    for split, name in copies:
        splits[name].append(split)
    found = []
    for (split, name), group in copies.items():
        chosen = max(group, key=_completeness) if len(group) > 1 else group[0]
        for copy in (each for each in group if each is not chosen):
            if copy.truth and chosen.truth and not filecmp.cmp(copy.truth, chosen.truth, False):
                report.repaired(
                    "copies of a sequence left out, though their rows differ", copy.truth
                )
            else:
                report.note("copies of a sequence left out", copy.source)
        # `MOT17-02` in two splits is two halves of one video, where `seq1` is two videos.
        is_ambiguous = len(splits[name]) > 1 and not _OFFICIAL.fullmatch(name)
        found.append(chosen._replace(name=f"{split}/{name}" if is_ambiguous else name))
    return found


def _completeness(sequence: MotSequence) -> tuple[bool, int]:
    folder = sequence.source / "img1"
    return sequence.truth is not None, len(list_images(folder)) if folder.is_dir() else 0


def _listed(root: Path) -> list[MotSequence]:
    if not root.is_dir():
        return _of_file(root) if root.is_file() else []
    found = _at(root, "")
    if any(each.source == root for each in found):
        return found
    for folder in subfolders(root):
        # DanceTrack comes as train1, train2 and so on.
        if (split := standard_split(folder.name.rstrip("0123456789"))) not in _SPLITS:
            found += _at(folder, "", needs_sign=True)
        elif own := _at(folder, split):
            found += own
        else:
            found += [each for inner in subfolders(folder) for each in _at(inner, split, True)]
    return found


def _of_file(path: Path) -> list[MotSequence]:
    """The sequence whose video, or whose ground truth, is `path`."""
    if not (is_video(path) or path.suffix == ".txt"):
        return []
    folder = path.parent.parent if path.parent.name == "gt" else path.parent
    return [each for each in _at(folder, "") if path in (each.source, each.truth)]


def _at(folder: Path, split: str, needs_sign: bool = False) -> list[MotSequence]:
    """The sequence that `folder` is, or its videos that have rows beside them.

    With `needs_sign`, it is listed only if it has a `gt`: a set may have many thousand folders.
    """
    truth = next(filter(os.path.isfile, (folder / "gt/gt.txt", folder / "gt.txt")), None)
    own = [MotSequence(name_key(folder.resolve().name), split, folder, truth)]
    has_frames, has_info = os.path.isdir(folder / "img1"), os.path.isfile(folder / "seqinfo.ini")
    if has_frames and (truth or has_info or os.path.isfile(folder / "det/det.txt")):
        return own
    videos = []
    if truth or not needs_sign:
        with suppress(DataError):
            videos = [folder / name for name in list_files(folder, VIDEO_SUFFIXES)]
    if truth and len(videos) == 1:
        return [own[0]._replace(source=videos[0])]
    paired = [
        MotSequence(name_key(video.stem), split, video, rows)
        for video in videos
        if (rows := video.with_suffix(".txt")).is_file() and _starts_like_rows(rows)
    ]
    if paired or not truth:
        return paired
    # Reading it will say what it lacks. A bare gt.txt may as well label words.
    is_sure = has_info or videos or (truth.parent != folder and _starts_like_rows(truth))
    return own if is_sure else []


def _starts_like_rows(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(4096).replace(b"\0", b"")
        return bool(re.search(rb'(?m)(^|[\xbf\xfe\xff\r])([-"\d.]+[,;|\t ]+){5}[-"\d.]+', start))
    return False


def read_labels(sequence: MotSequence, encoding: str | None, report: Report) -> list[str] | None:
    """The names of classes 1, 2 and so on, where a `labels.txt` gives them, as CVAT's does."""
    if sequence.truth is None or not (path := sequence.truth.with_name("labels.txt")).is_file():
        return None
    lines = read_text(path, _MAX_SETTINGS_BYTES, encoding).splitlines()
    return [name_key(line.strip()) for line in lines if line.strip()] or None


def read_frames(
    sequence: MotSequence, wanted: np.ndarray, encoding: str | None, report: Report
) -> Frames:
    """The frames of `sequence`. `wanted`, the numbers in its rows, settles how files count."""
    folder = sequence.source if sequence.source.is_dir() else sequence.source.parent
    settings = _read_settings(folder / "seqinfo.ini", encoding, report)
    size = _stated_size(settings, folder)
    if not sequence.source.is_dir():
        video = open_video(sequence.source)
        numbers = np.arange(1, video.length + 1)
        names = [frame_name(sequence.source, number) for number in numbers.tolist()]
        return Frames(names, numbers, np.tile(size or video.size, (len(names), 1)))
    images = folder / settings.get("imdir", "img1").replace("\\", "/").rpartition("/")[2]
    images = images if images.is_dir() else folder / "img1"
    if not (files := list_images(images) if images.is_dir() else []):
        raise DataError(
            f"{folder}: expected frames in img1, or one video, found neither; add them (CVAT "
            "exports frames only with 'Save images')"
        )
    numbered = _numbered(files, wanted, images, report)
    names, sizes = [], []
    for number, file in list(numbered.items()):
        with report.attempt():
            sizes.append(size or image_size(images / file))
            names.append(os.path.join(images, file))
            continue
        del numbered[number]
    return Frames(names, np.array(list(numbered), int), np.array(sizes, int).reshape(-1, 2))


def _numbered(files: list[str], wanted: np.ndarray, folder: Path, report: Report) -> dict[int, str]:
    """Files by their frames' numbers, in order: from their names, or else by counting them."""
    matches = {file: _NUMBERED.fullmatch(os.path.splitext(file)[0]) for file in files}
    bare = {file: int(match[2]) for file, match in matches.items() if match and not match[1]}
    if 2 * len(bare) > len(files):
        for file in matches.keys() - bare.keys():
            report.repaired("images skipped, as they have no frame's number", folder / file)
        numbers = bare
    elif all(matches.values()) and len({m[1] for m in matches.values() if m}) == 1:
        numbers = {file: int(match[2]) for file, match in matches.items() if match}
    else:
        numbers = {}
    shift = 0 in numbers.values()
    named = np.isin(wanted, np.array(list(numbers.values())) + shift)
    fits_count = 0 < wanted.max(initial=0) <= len(files)
    if not numbers or (fits_count and not (named.any() if numbers is bare else named.all())):
        report.repaired("sequences whose frames were numbered in the order of their names", folder)
        return dict(enumerate(sorted(files, key=_naturally), 1))
    if shift:
        tally = report.repaired if numbers is bare else report.note  # CVAT's frame_000000 is usual
        tally("sequences whose file 0 was taken as frame 1", folder)
    found: dict[int, str] = {}
    for file in sorted(numbers, key=numbers.__getitem__):
        if (first := found.setdefault(numbers[file] + shift, file)) != file:
            report.error(folder / file, f"has the same number as {first}; remove one of the two")
    return found


def _naturally(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _read_settings(path: Path, encoding: str | None, report: Report) -> dict[str, str]:
    if not path.is_file():
        return {}
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes=(";", "#")
    )
    lines = read_text(path, _MAX_SETTINGS_BYTES, encoding).splitlines()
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
