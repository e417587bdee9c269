"""Finding the embedded images that are most like a query image."""

import numbers
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, DataWarning, require_int
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.images.crops import named_images
from gluon_reid.images.drawing import Tile, check_picture_path, contact_sheet
from gluon_reid.metrics import rank
from gluon_reid.models.crops import is_path, rgb_pixels
from gluon_reid.models.model import Model
from gluon_reid.retrieval.embedding import embed
from gluon_reid.retrieval.embeddings import Embeddings

MAX_TILES = 2000
_MATCHES_A_ROW = 10


class Match(NamedTuple):
    """One result: its row in the embeddings, its image's path, and its distance from the query."""

    row: int
    path: str
    distance: float


def search(
    model: Model,
    gallery: Embeddings,
    query: Any,
    top: int = 10,
    metric: str = "cosine",
    *,
    threshold: float | None = None,
) -> list[Any]:
    """Find the images of a gallery that are nearest to a query.

    Args:
        model: The model that embedded the gallery. Another one is refused.
        gallery: What `embed` gave. If it was averaged with mirror images, so is the query.
        query: An image file or an RGB uint8 array; or a folder of queries, or their `Embeddings`.
        top: The most matches to give.
        metric: "cosine" or "euclidean".
        threshold: Leave out what is farther, so that an empty list says that nobody matches.
            `calibrate(..., per="search")` finds one.

    Returns:
        `Match`es, the nearest first, with ties in gallery order. For several queries, a
        `(path, matches)` for each.

    Example::

        matches = search(model, gallery, "who.jpg", threshold=0.3)
        print(matches[0].path if matches else "nobody")
    """
    check_search(top, threshold)
    gallery.require_model(model.identity)
    if is_path(query) and expand(query).is_dir():
        query = embed(model, query, flip=gallery.flip)
    if not isinstance(query, Embeddings):
        image = query if is_path(query) else rgb_pixels(query, "query")
        features = embed(model, [image], flip=gallery.flip, num_workers=0).features
        return _matches(features, gallery, top, metric, threshold)[0]
    query.require_model(gallery.model, "query")
    found = _matches(query.features, gallery, top, metric, threshold)
    return list(zip(query.paths, found, strict=True))


def check_search(top: int, threshold: float | None) -> None:
    require_int("top", top)
    if threshold is not None and not (isinstance(threshold, numbers.Real) and threshold >= 0):
        raise DataError(
            f"threshold: expected a distance of 0 or more, found {threshold!r:.60}; give the "
            "`threshold` of what calibrate returns"
        )


def _matches(
    features: np.ndarray, gallery: Embeddings, top: int, metric: str, threshold: float | None
) -> list[list[Match]]:
    orders, distances = rank(features, gallery.features, top, metric)
    return [
        [
            Match(row, gallery.paths[row], distance)
            for row, distance in zip(rows, own, strict=True)
            if threshold is None or distance <= threshold
        ]
        for rows, own in zip(orders.tolist(), distances.tolist(), strict=True)
    ]


def require_room(path: PathLike, tiles: int) -> None:
    """Refuse a picture that cannot be written."""
    check_picture_path(path)
    if tiles > MAX_TILES:
        raise DataError(
            f"{path}: a picture holds up to {MAX_TILES:,} images; ask for fewer matches or queries"
        )


def draw_matches(
    results: Sequence[tuple[PathLike | np.ndarray, Sequence[Match]]], path: PathLike
) -> Path:
    """Draw each `(query, matches)` into a picture: the query, and its matches beside it.

    A match whose file can no longer be read leaves a captioned gap, and a warning.

    Args:
        results: Each query, as a path or an array, with what `search` gave for it.
        path: A PNG, JPEG or WebP file. It replaces only a picture that gluon_reid drew.

    Example::

        draw_matches([("who.jpg", search(model, gallery, "who.jpg"))], "matches.png")
    """
    queries = [query for query, _ in results if isinstance(query, str | os.PathLike)]
    refuse_overwriting(path, queries, (match.path for _, matches in results for match in matches))
    require_room(path, sum(1 + len(matches) for _, matches in results))
    width = min(_MATCHES_A_ROW, max([1, *(len(matches) for _, matches in results)]))
    tiles: list[Tile] = []
    failures: list[DataError] = []
    for query, matches in results:
        name = Path(query).name if isinstance(query, str | os.PathLike) else ""
        first = Tile(rgb_pixels(query, "query"), f"query\n{name}", frame="blue")
        if not matches:
            tiles += [first, Tile(None, "nobody\nmatches"), *[Tile(None)] * (width - 1)]
        for start in range(0, len(matches), width):
            row = [Tile(None) if start else first]
            for place, match in enumerate(matches[start : start + width], start + 1):
                try:
                    image = named_images(Strings([match.path])).read(0)
                except DataError as error:
                    image = None
                    failures.append(error)
                file = Path(match.path)
                caption = f"{place}. {match.distance:.3f}\n{file.parent.name}\n{file.name}"
                row.append(Tile(image, caption))
            tiles += row + [Tile(None)] * (1 + width - len(row))
    if failures:
        message = f"{path}: {len(failures)} matches are not drawn (first: {failures[0]})"
        warnings.warn(message, DataWarning, stacklevel=2)
    return contact_sheet(tiles, path, 1 + width)
