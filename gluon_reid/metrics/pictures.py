"""A picture of queries beside their ranked matches."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, DataWarning
from gluon_reid.core.files import PathLike
from gluon_reid.images import ImageStore
from gluon_reid.images.drawing import Tile, contact_sheet
from gluon_reid.metrics.ranking import rank

_QUERIES, _MATCHES = 8, 10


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

    def caption(self, row: int) -> str:
        pid = int(self.pids[row])
        name = " ".join(str(self.names.get(pid, pid)).splitlines())
        lines = [f"id {name}" if name.isdecimal() else name]
        return "\n".join(lines if self.cameras is None else [*lines, f"camera {self.cameras[row]}"])


def draw_ranking(query: Side, gallery: Side, path: PathLike, metric: str = "cosine") -> Path:
    """Draw evenly spaced queries, each with its best matches framed as right or wrong."""
    failures: list[DataError] = []

    def tile(side: Side, row: int, title: str, frame: str) -> Tile:
        try:
            image = side.images.read(row)
        except DataError as error:
            image = None
            failures.append(error)
        return Tile(image, f"{title}\n{side.caption(row)}", frame=frame)

    chosen = np.unique(np.linspace(0, len(query.pids) - 1, _QUERIES).astype(int))
    ignorable = max(int((gallery.pids == pid).sum()) for pid in query.pids[chosen])
    orders, distances = rank(query.features[chosen], gallery.features, _MATCHES + ignorable, metric)
    width, tiles = min(_MATCHES, len(gallery.pids)), []
    for index, order, distance in zip(chosen.tolist(), orders, distances, strict=True):
        right = gallery.pids[order] == query.pids[index]
        counted = np.ones(len(order), bool)
        if query.cameras is not None and gallery.cameras is not None:
            counted = ~(right & (gallery.cameras[order] == query.cameras[index]))
        row = [tile(query, index, "query", "blue")]
        for place, at in enumerate(np.flatnonzero(counted)[:width], 1):
            verdict, frame = ("right", "green") if right[at] else ("wrong", "red")
            row.append(
                tile(gallery, int(order[at]), f"{place}. {verdict}\n{distance[at]:.3f}", frame)
            )
        tiles += row + [Tile(None)] * (1 + width - len(row))
    if failures:
        message = f"{path}: {len(failures)} images are not drawn (first: {failures[0]})"
        warnings.warn(message, DataWarning, stacklevel=2)
    return contact_sheet(tiles, path, 1 + width)
