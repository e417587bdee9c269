"""Gives a set the train, query and gallery splits that its files do not state."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gluon_reid.core.errors import Report
from gluon_reid.formats.reid.records import DISTRACTOR, JUNK, Record, Request

IF_ONE_PERSON = "pass exact_names=True (--exact-names) if it is one person, or else call it -1"

_MARKET_DISTRACTOR = re.compile(r"0000(_c\d+s|C\d+T)\d")  # and MARS's
_LEAST_GAP = 2  # frames from a query to its matches


def find_distractor(records: list[Record], request: Request) -> str | None:
    """`0000` if it holds strangers, as in Market-1501, and None if it is somebody."""
    own = [record for record in records if record.identity == DISTRACTOR]
    splits = {record.split for record in own}
    if not own or splits & {"train", "query"}:
        return None
    if splits == {"gallery"}:  # It is never a query, so both readings give the same samples.
        return DISTRACTOR
    if request.options.exact_names:
        return None
    others = Counter(record.identity for record in records if record.identity != DISTRACTOR)
    is_marked = JUNK in others or _MARKET_DISTRACTOR.match(os.path.basename(own[0].path))
    if is_marked or not any(name.isdecimal() for name in others):
        return DISTRACTOR
    if len(own) > 5 * max(others.values()):  # The count decides nothing, but it raises a doubt.
        request.report.error(
            own[0].path,
            f"the identity 0000 has {len(own):,} images, so may hold strangers, as in Market-1501; "
            + IF_ONE_PERSON,
        )
    return None


def assign_splits(
    records: list[Record], request: Request, distractor: str | None = None
) -> list[Record]:
    """The records, each in `train`, `query` or `gallery`. A `distractor` goes to the gallery."""
    options = request.options
    stated = {record.split for record in records}
    if stated == {""}:
        held_out = _held_out(_by_identity(records), request, distractor)
        records = [
            r._replace(split="test" if r.identity in held_out else "train", is_drawn=True)
            for r in records
        ]
    elif "val" in stated:
        records = _place_val(records, request)
    if "query" in stated:
        return [r._replace(split="gallery") if r.split == "test" else r for r in records]
    tested = _by_identity([record for record in records if record.split == "test"])
    divided = [
        r for own in tested.values() for r in _draw_queries(own, options.split_seed, distractor)
    ]
    return [record for record in records if record.split != "test"] + divided


def draw_single_shot(records: list[Record], seed: int) -> Iterator[Record]:
    """One record of each identity goes to the gallery, and all its others are queries."""
    for own in _by_identity(records).values():
        chosen = min(own, key=lambda record: _shuffle_key(seed, os.path.basename(record.path)))
        for record in own:
            yield record._replace(split="gallery" if record is chosen else "query")


def _place_val(records: list[Record], request: Request) -> list[Record]:
    if request.options.include_val:
        return [r._replace(split="train") if r.split == "val" else r for r in records]
    testing = "query" in request.splits or "gallery" in request.splits
    if testing and {record.split for record in records} <= {"train", "val"}:
        # With nothing else to test on, the validation images are the test set.
        return [r._replace(split="test") if r.split == "val" else r for r in records]
    kept = [record for record in records if record.split != "val"]
    if "train" in request.splits:
        request.report.note(
            "val images not in train", count=sum(r.length for r in records if r.split == "val")
        )
    return kept


def _by_identity(records: list[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.identity].append(record)
    return groups


def _shuffle_key(seed: int, name: str) -> bytes:
    """A place in a shuffled order that does not depend on the other names, or on the machine."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="surrogateescape")).digest()


def _held_out(
    identities: dict[str, list[Record]], request: Request, distractor: str | None
) -> set[str]:
    options, trained = request.options, set(request.trained)
    people = [name for name in identities if name != distractor]
    count = round(options.test_fraction * len(people))
    if 0 < options.test_fraction < 1:
        # Neither a ranking nor a triplet means anything with one identity.
        least = min(2, len(people) // 2)
        count = min(max(count, least), len(people) - least)

    def preference(name: str) -> tuple[bool, bool, bytes]:
        """Identities that can be scored go first: seen by two cameras, or at least twice."""
        own = identities[name]
        one_camera = len({record.camera for record in own}) < 2
        return one_camera, len(own) < 2, _shuffle_key(options.split_seed, name)

    drawn = sorted(set(people) - trained, key=preference)[:count]
    return set(drawn) | (identities.keys() - people)


def _draw_queries(own: list[Record], seed: int, distractor: str | None) -> Iterator[Record]:
    """Divide one identity's records so that each query has a match left in the gallery."""
    own = sorted(
        own, key=lambda r: (_shuffle_key(seed, r.identity + os.path.basename(r.path)), r.path)
    )
    cameras = defaultdict(list)
    for record in own:
        cameras[record.camera].append(record)
    if len(own) < 2 or own[0].identity == distractor:
        queries = set()
    elif len(cameras) == 1:
        queries = set(own[: max(1, len(own) // 4)])
    else:
        # As in Market-1501, one for each camera, which must keep an image in the gallery.
        queries = {seen[0] for seen in cameras.values() if len(seen) > 1} or {own[0]}
    for record in own:
        yield record._replace(split="query" if record in queries else "gallery")


def in_second_half(tracks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Whether each box is in the later half of its track."""
    later = np.zeros(len(tracks), bool)
    for rows in _by_track(tracks, frames):
        later[rows[(len(rows) + 1) // 2 :]] = True
    return later


def choose_queries(tracks: np.ndarray, frames: np.ndarray, gap: int) -> tuple[np.ndarray, int]:
    """Which boxes are queries, and the least number of frames from one to its track's other half.

    Neighbouring frames look alike to any model, so a track's halves stand in for two cameras.
    Each half gives its middle box, or the nearest one that is `gap` frames from the other half.
    If no track is long enough for that, the gap is the widest that one allows.
    """
    halves = []  # the rows of each, from the track's middle outwards, and how far they are from it
    for rows in _by_track(tracks, frames):
        middle = (len(rows) + 1) // 2
        earlier, later = rows[:middle][::-1], rows[middle:]
        if len(later):
            halves.append((earlier, frames[later[0]] - frames[earlier]))
        if len(later) > 1:  # or the other query would be left without a match
            halves.append((later, frames[later] - frames[earlier[0]]))
    widest = max((int(distances[-1]) for _, distances in halves), default=0)
    gap = max(min(gap, widest), _LEAST_GAP)
    is_query = np.zeros(len(tracks), bool)
    for rows, distances in halves:
        if distances[-1] >= gap:
            is_query[rows[max(len(rows) // 2, distances.searchsorted(gap))]] = True
    return is_query, gap


def queries_and_gallery(
    tracks: np.ndarray, frames: np.ndarray, where: object, request: Request
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the test boxes are queries, and which are in the gallery."""
    options, report = request.options, request.report
    is_query, gap = choose_queries(tracks, frames, options.query_gap)
    if set(request.splits) == {"train"}:
        report = Report()
    if is_query.any() and gap < options.query_gap:
        report.note("frames between a query and its matches, as the tracks are short", count=gap)
    if not options.ignore_cameras:
        return is_query, ~is_query
    earlier = ~in_second_half(tracks, frames)  # Nothing would hide a query's own half, so it goes.
    is_query &= earlier
    own_half = earlier & np.isin(tracks, tracks[is_query])
    beside = int((own_half & ~is_query).sum())
    report.note("boxes beside a query left out of the gallery", where, beside)
    return is_query, ~own_half


def _by_track(tracks: np.ndarray, frames: np.ndarray) -> Iterator[np.ndarray]:
    """Each track's rows, in order of time."""
    order = np.lexsort((frames, tracks))
    changes = np.flatnonzero(np.diff(tracks[order])) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(order)]):
        yield order[start:stop]
