"""Queries beside their ranked matches, in a picture or for a report."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, warn
from gluon_reid.core.files import PathLike
from gluon_reid.images import ImageStore
from gluon_reid.images.drawing import Tile, contact_sheet
from gluon_reid.metrics.ranking import rank
from gluon_reid.metrics.reports import Card, Strip
from gluon_reid.metrics.scores import QueryScores

_QUERIES, _MATCHES = 8, 10
_WORST_QUERIES, _MISSED, _DEEPEST_RANK = 200, 5, 1000


class Side(NamedTuple):
    """The queries, or the gallery. `names` gives a pid's identity as the set spells it."""

    features: np.ndarray
    images: ImageStore
    pids: np.ndarray
    cameras: np.ndarray | None
    names: Mapping[int, str]

    @classmethod
    def of(cls, dataset: Any, features: np.ndarray) -> "Side":
        """A re-ID dataset, with the features of its images."""
        cameras = dataset.cameras if dataset.has_cameras else None
        names = getattr(dataset, "identity_names", {})
        return cls(features, dataset.images, dataset.pids, cameras, names)

    def name(self, row: int) -> str:
        """The identity of a row."""
        pid = int(self.pids[row])
        return str(self.names.get(pid, pid))

    def card(self, row: int, title: str, frame: str) -> Card:
        """The image of a row, captioned with its identity and camera."""
        name = " ".join(self.name(row).splitlines())
        lines = [title, f"id {name}" if name.isdecimal() else name]
        lines += [] if self.cameras is None else [f"camera {self.cameras[row]}"]
        return Card(self.images, int(row), "\n".join(lines), frame)


def draw_ranking(query: Side, gallery: Side, path: PathLike, metric: str = "cosine") -> Path:
    """Draw evenly spaced queries, each with its best matches framed as right or wrong."""
    chosen = np.unique(np.linspace(0, len(query.pids) - 1, _QUERIES).astype(int))
    rows = [best for best, _ in _rankings(query, gallery, chosen, metric, _MATCHES)]
    return draw_cards(rows, path)


def draw_cards(rows: Sequence[Sequence[Card | Tile]], path: PathLike, noun: str = "images") -> Path:
    """Draw rows of images. One that cannot be read leaves a captioned gap, and a warning."""
    failures: list[DataError] = []

    def tile(card: Card) -> Tile:
        try:
            return Tile(card.images.read(card.row), card.caption, frame=card.frame or None)
        except DataError as error:
            failures.append(error)
            return Tile(None, card.caption, frame=card.frame or None)

    width = max(map(len, rows), default=0)
    cells = (cell for row in rows for cell in (*row, *[Tile(None)] * (width - len(row))))
    tiles = [tile(cell) if isinstance(cell, Card) else cell for cell in cells]
    if failures:
        warn(f"{path}: {len(failures)} {noun} are not drawn (first: {failures[0]})")
    return contact_sheet(tiles, path, width)


def worst_queries(query: Side, gallery: Side, scores: QueryScores, metric: str) -> list[Strip]:
    """The queries of lowest AP, each with its best matches and the true ones that it missed."""
    worst = np.argsort(scores.ap, kind="stable")[:_WORST_QUERIES]
    rankings = _rankings(query, gallery, scores.rows[worst], metric, _DEEPEST_RANK)
    return [
        Strip(f"AP {ap:.1%}, first match at rank {first:,}", best + missed)
        for ap, first, (best, missed) in zip(
            scores.ap[worst], scores.first_ranks[worst], rankings, strict=True
        )
    ]


def _rankings(
    query: Side, gallery: Side, chosen: np.ndarray, metric: str, depth: int
) -> Iterator[tuple[list[Card], list[Card]]]:
    """For each chosen query: itself with its best matches, and later true ones behind a wrong."""
    ignorable = max(int((gallery.pids == pid).sum()) for pid in query.pids[chosen])
    found = rank(query.features[chosen], gallery.features, depth + ignorable, metric)
    for index, order, distances in zip(chosen.tolist(), *found, strict=True):
        is_own = gallery.pids == query.pids[index]
        if query.cameras is not None and gallery.cameras is not None:
            is_ignored = is_own & (gallery.cameras == query.cameras[index])
        else:
            is_ignored = (np.arange(len(is_own)) == index) & (query.features is gallery.features)
        order, distances = (each[~is_ignored[order]][:depth] for each in (order, distances))
        best = [query.card(index, "query", "blue")]
        for place, row in enumerate(order[:_MATCHES]):
            verdict, frame = ("right", "green") if is_own[row] else ("wrong", "red")
            best.append(gallery.card(row, f"{place + 1}. {verdict}\n{distances[place]:.3f}", frame))
        late = np.flatnonzero(is_own[order] & (np.cumsum(~is_own[order]) > 0))
        missed = [(order[place], f"at {place + 1:,}") for place in late[late >= _MATCHES]]
        beyond = np.setdiff1d(np.flatnonzero(is_own & ~is_ignored), order)
        missed += [(row, f"past {depth:,}") for row in beyond]
        yield best, [gallery.card(row, f"missed\n{at}", "orange") for row, at in missed[:_MISSED]]
