"""Finds the sequences of a MOTChallenge, CVAT or VisDrone folder."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand, list_files, list_images, read_bytes
from gluon_reid.core.text import name_key
from gluon_reid.formats.common.paths import glance
from gluon_reid.formats.common.splits import SPLITS, split_in, standard_split, subfolders
from gluon_reid.formats.mot.rows import MAX_ROWS_BYTES
from gluon_reid.images.video import VIDEO_SUFFIXES, is_video

_DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)$")
_OFFICIAL = re.compile(r"MOT\d\d-\d\d")


class MotSequence(NamedTuple):
    """One recording. `source` is its folder, or its video. Test sets come without `truth`."""

    name: str
    split: str
    source: Path
    truth: Path | None
    is_visdrone: bool = False

    @property
    def info(self) -> Path:
        """Where its `seqinfo.ini` is, if it has one."""
        return (self.source if self.source.is_dir() else self.source.parent) / "seqinfo.ini"

    @property
    def labels(self) -> Path | None:
        """The `labels.txt` that names its classes."""
        path = self.truth and self.truth.with_name("labels.txt")
        return path if path and path.is_file() else None

    @property
    def is_cvat(self) -> bool:
        """CVAT's export always has a `labels.txt`, and never a `seqinfo.ini`."""
        return self.labels is not None and not self.info.is_file()


def is_mot(root: Path) -> bool:
    """Whether `root` is a sequence, a folder of them, or a folder of splits that hold them."""
    return bool(_listed(root))


def mot_sequences(root: PathLike, report: Report) -> list[MotSequence]:
    """The sequences at `root`, or in the one folder there that an archive unpacked into."""
    path = expand(root)
    inner = [path] if is_mot(path) else list(filter(is_mot, subfolders(path)))
    if len(inner) != 1:
        found = ", ".join(folder.name for folder in inner) or "none"
        raise DataError(
            f"{path}: expected one set of sequences, each with gt/gt.txt and img1 or a video, "
            f"found {found}; give a sequence's folder, or the folder of several"
        )
    return _distinct_sequences(inner[0], report)


def annotated(sequences: list[MotSequence], report: Report) -> list[MotSequence]:
    """Those with ground truth. The others are counted."""
    for sequence in sequences:
        if sequence.truth is None:
            report.note("sequences without ground truth left out", sequence.source)
    return [sequence for sequence in sequences if sequence.truth]


def _distinct_sequences(root: Path, report: Report) -> list[MotSequence]:
    """The sequences under `root`. Of MOT17's copies, the one with most frames stands for all."""
    copies = defaultdict(list)
    seen: dict[tuple[str, str], Path] = {}
    for each in _listed(root):
        real = os.path.realpath(each.source), os.path.realpath(each.truth or each.source)
        if seen.setdefault(real, each.source) != each.source:
            report.repaired("links skipped as second names of a sequence", each.source)
        else:
            copies[each.split, _DETECTOR.sub("", each.name)].append(each)
    uses, found = Counter(name for _, name in copies), []
    for (split, name), group in copies.items():
        chosen = max(group, key=_completeness) if len(group) > 1 else group[0]
        for copy in (each for each in group if each is not chosen):
            if copy.truth and chosen.truth and _words(copy.truth) != _words(chosen.truth):
                report.error(
                    copy.truth,
                    f"is named as a copy of {chosen.truth}, but its rows differ; keep one of the "
                    "two sequences, or give the path of one",
                )
            else:
                report.note("copies of a sequence left out", copy.source)
        # `MOT17-02` in two splits is two halves of one video, where `seq1` is two videos.
        is_ambiguous = uses[name] > 1 and not _OFFICIAL.fullmatch(name)
        found.append(chosen._replace(name=f"{split}/{name}" if is_ambiguous else name))
    return found


def _words(path: Path) -> list[bytes]:
    return read_bytes(path, MAX_ROWS_BYTES).split()


def _completeness(sequence: MotSequence) -> tuple[bool, int]:
    folder = sequence.source / "img1"
    return sequence.truth is not None, len(list_images(folder)) if folder.is_dir() else 0


def _listed(root: Path) -> list[MotSequence]:
    if not root.is_dir():
        return _of_file(root) if root.is_file() else []
    found = _sequences_in(root, "")
    if any(each.source == root for each in found):
        return found
    for folder in subfolders(root):
        # DanceTrack comes as train1, train2 and so on.
        if (split := standard_split(folder.name.rstrip("0123456789"))) not in SPLITS:
            found += _sequences_in(folder, "", needs_truth=True)
        elif own := _sequences_in(folder, split):
            found += own
        else:
            found += [
                each for inner in subfolders(folder) for each in _sequences_in(inner, split, True)
            ]
    return found


def _of_file(path: Path) -> list[MotSequence]:
    """The sequence whose video, or whose ground truth, is `path`."""
    if not (is_video(path) or path.suffix == ".txt"):
        return []
    folder = path.parent.parent if path.parent.name == "gt" else path.parent
    return [each for each in _sequences_in(folder, "") if path in (each.source, each.truth)]


def _sequences_in(folder: Path, split: str, needs_truth: bool = False) -> list[MotSequence]:
    """The sequence that `folder` is, or its videos that have rows beside them.

    With `needs_truth`, it is listed only if it has a `gt`: a set may have many thousand folders.
    """
    if visdrone := _visdrone(folder, split):
        return visdrone
    truth = next(filter(os.path.isfile, (folder / "gt/gt.txt", folder / "gt.txt")), None)
    own = [MotSequence(name_key(folder.resolve().name), split, folder, truth)]
    has_frames, has_info = os.path.isdir(folder / "img1"), os.path.isfile(folder / "seqinfo.ini")
    if has_frames and (truth or has_info or os.path.isfile(folder / "det/det.txt")):
        return own
    videos = []
    if truth or not needs_truth:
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


def _visdrone(folder: Path, split: str) -> list[MotSequence]:
    """VisDrone has `sequences/NAME/` and `annotations/NAME.txt` in `VisDrone2019-MOT-train`."""
    split, found = split or split_in(folder.name) or "", []
    for frames in subfolders(folder / "sequences"):
        rows = folder / "annotations" / f"{frames.name}.txt"
        truth = rows if rows.is_file() else None
        found.append(MotSequence(name_key(frames.name), split, frames, truth, is_visdrone=True))
    return found if any(each.truth and _starts_like_rows(each.truth) for each in found) else []


def _starts_like_rows(path: Path) -> bool:
    return bool(re.search(rb'(?m)(^|\r)([-"\d.]+[,;|\t ]+){5}[-"\d.]+', glance(path)[:4096]))
