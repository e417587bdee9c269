"""Gives a set the train, query and gallery splits that its files do not state."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from gluon_reid.formats.reid.records import DISTRACTOR, JUNK, Record, ReidOptions, Request

_MARKET_DISTRACTOR = re.compile(r"0000(_c\d+s|C\d+T)\d")  # and MARS's


def find_distractor(photos: list[Record], request: Request) -> str | None:
    """`0000` if it holds strangers, as in Market-1501, and None if it is somebody."""
    own = [photo for photo in photos if photo.identity == DISTRACTOR]
    splits = {photo.split for photo in own}
    if not own or splits & {"train", "query"}:
        return None
    others = Counter(photo.identity for photo in photos if photo.identity != DISTRACTOR)
    if (
        splits == {"gallery"}
        or JUNK in others
        or not any(name.isdecimal() for name in others)
        or _MARKET_DISTRACTOR.match(os.path.basename(own[0].path))
    ):
        return DISTRACTOR
    if len(own) > 5 * max(others.values()):
        kind = "images of 0000 taken as distractors, being so many (rename it if it is a person)"
        request.report.repaired(kind, own[0].path, len(own))
        return DISTRACTOR
    request.report.note("images of 0000 read as a person, not as distractors", count=len(own))
    return None


def assign_splits(
    photos: list[Record], request: Request, distractor: str | None = None
) -> list[Record]:
    """The photos, each in `train`, `query` or `gallery`. A `distractor` goes to the gallery."""
    options = request.options
    stated = {photo.split for photo in photos}
    if stated == {""}:
        held_out = _held_out(_by_identity(photos), options, distractor)
        photos = [p._replace(split="test" if p.identity in held_out else "train") for p in photos]
    elif "val" in stated:
        photos = _place_val(photos, request)
    if "query" in stated:
        return [p._replace(split="gallery") if p.split == "test" else p for p in photos]
    tested = _by_identity([photo for photo in photos if photo.split == "test"])
    divided = [
        p for own in tested.values() for p in _draw_queries(own, options.split_seed, distractor)
    ]
    return [photo for photo in photos if photo.split != "test"] + divided


def draw_single_shot(photos: list[Record], seed: int) -> Iterator[Record]:
    """One photo of each identity goes to the gallery, and all its others are queries."""
    for own in _by_identity(photos).values():
        chosen = min(own, key=lambda photo: _lot(seed, os.path.basename(photo.path)))
        for photo in own:
            yield photo._replace(split="gallery" if photo is chosen else "query")


def _place_val(photos: list[Record], request: Request) -> list[Record]:
    if request.options.include_val:
        return [p._replace(split="train") if p.split == "val" else p for p in photos]
    testing = "query" in request.splits or "gallery" in request.splits
    if testing and {photo.split for photo in photos} <= {"train", "val"}:
        # With nothing else to test on, the validation images are the test set.
        return [p._replace(split="test") if p.split == "val" else p for p in photos]
    kept = [photo for photo in photos if photo.split != "val"]
    if "train" in request.splits:
        request.report.note(
            "val images not in train", count=sum(p.length for p in photos if p.split == "val")
        )
    return kept


def _by_identity(photos: list[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for photo in photos:
        groups[photo.identity].append(photo)
    return groups


def _lot(seed: int, name: str) -> bytes:
    """A place in a shuffled order that does not depend on the other names, or on the machine."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="surrogateescape")).digest()


def _held_out(
    identities: dict[str, list[Record]], options: ReidOptions, distractor: str | None
) -> set[str]:
    people = [name for name in identities if name != distractor]
    count = round(options.test_fraction * len(people))
    if 0 < options.test_fraction < 1:
        # Neither a ranking nor a triplet means anything with one identity.
        least = min(2, len(people) // 2)
        count = min(max(count, least), len(people) - least)

    def preference(name: str) -> tuple[bool, bool, bytes]:
        """Identities that can be scored go first: seen by two cameras, or at least twice."""
        own = identities[name]
        one_camera = len({photo.camera for photo in own}) < 2
        return one_camera, len(own) < 2, _lot(options.split_seed, name)

    return identities.keys() - sorted(people, key=preference)[count:]


def _draw_queries(own: list[Record], seed: int, distractor: str | None) -> Iterator[Record]:
    """Divide one identity's photos so that each query has a match left in the gallery."""
    own = sorted(own, key=lambda p: (_lot(seed, p.identity + os.path.basename(p.path)), p.path))
    cameras = defaultdict(list)
    for photo in own:
        cameras[photo.camera].append(photo)
    if len(own) < 2 or own[0].identity == distractor:
        queries = set()
    elif len(cameras) == 1:
        queries = set(own[: max(1, len(own) // 4)])
    else:
        # As in Market-1501, one for each camera, which must keep an image in the gallery.
        queries = {seen[0] for seen in cameras.values() if len(seen) > 1} or {own[0]}
    for photo in own:
        yield photo._replace(split="query" if photo in queries else "gallery")
