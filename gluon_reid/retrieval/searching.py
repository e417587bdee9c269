"""Finding the embedded images that are most like a query image."""

import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.columns import Strings
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.core.public import public
from gluon_reid.images.crops import named_images
from gluon_reid.images.drawing import Tile, check_picture_path
from gluon_reid.metrics.distances import check_features, host_array, unit_rows
from gluon_reid.metrics.pictures import draw_cards
from gluon_reid.metrics.ranking import rank
from gluon_reid.metrics.reports import Card
from gluon_reid.models.crops import is_path, rgb_pixels
from gluon_reid.models.model import Model, require_model
from gluon_reid.retrieval.embeddings import Embeddings, require_embeddings

MAX_TILES = 2000
_MATCHES_A_ROW = 10


class Match(NamedTuple):
    """One result: its row in the embeddings, its image's path, and its distance from the query."""

    row: int
    path: str
    distance: float


@public()
def search(
    model: Model | None,
    gallery: Embeddings,
    query: Any,
    top: int = 10,
    metric: str = "cosine",
    *,
    threshold: float | None = None,
) -> list[Any]:
    """Find the images of a gallery that are nearest to a query.

    Args:
        model: The model that embedded the gallery. Another one is refused. Features need none.
        gallery: What `embed` gave. If it was averaged with mirror images, so is the query.
        query: An image file, an RGB uint8 array, a feature vector or one of the gallery's `paths`;
            a list of those, which show one person and are averaged; or, for several queries, a
            folder or `Embeddings`.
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
    require_embeddings("gallery", gallery)
    if model is not None:
        require_model(model)
        gallery.require_model(model)
    if model is not None and is_path(query) and expand(query).is_dir():
        from gluon_reid.retrieval.embedding import embed  # It imports MXNet, where that is there.

        query = embed(model, query, flip=gallery.flip)
    if isinstance(query, Embeddings):
        query.require_model(model or gallery.model, "query")
        found = matches_of(query.features, gallery, top, metric, threshold)
        return list(zip(query.paths, found, strict=True))
    is_several = (
        isinstance(query, list | tuple) and query and not isinstance(query[0], numbers.Real)
    )
    features = query_features(model, gallery, query if is_several else [query])
    return matches_of(averaged(features, metric), gallery, top, metric, threshold)[0]


def query_features(model: Model | None, gallery: Embeddings, queries: Sequence[Any]) -> np.ndarray:
    """A row for each query. Images are encoded together, and the rest is known already."""
    rows = [_known_features(gallery, query) for query in queries]
    if unknown := [query for query, row in zip(queries, rows, strict=True) if row is None]:
        if model is None:
            raise DataError("model: expected the gallery's model, to search for an image; give it")
        encoded = iter(model.encode(list(map(_image_of, unknown)), flip=gallery.flip))
        rows = [next(encoded) if row is None else row for row in rows]
    return np.array(rows, np.float32)


def _known_features(gallery: Embeddings, query: Any) -> np.ndarray | None:
    """A feature vector itself, or the gallery's row for a name that is no file's."""
    if is_path(query):
        row = None if os.path.isfile(expand(query)) else gallery.row_of(query)
        return None if row is None else gallery.features[row]
    values, width = host_array(query, "query"), gallery.features.shape[1]
    if values.shape in ((width,), (1, width)) and values.dtype.kind in "fiu":
        return values.ravel()
    if values.ndim == 1 or (values.ndim == 2 and values.dtype.kind == "f"):
        raise DataError(
            f"query: expected an image or a vector of {width} features, found {values.shape}; "
            "use the gallery's model, and give several vectors of one person as a list"
        )
    return None


def _image_of(query: Any) -> Any:
    if not is_path(query):
        return rgb_pixels(query, "query")
    return query if os.path.isfile(expand(query)) else _card(expand(query)).images.read(0)


def averaged(features: np.ndarray, metric: str) -> np.ndarray:
    """One row for several photos of a person. Under the cosine, each counts alike."""
    if len(features) > 1 and metric == "cosine":
        features = unit_rows(check_features(features, "query", metric).block(slice(None)))
    return features.mean(axis=0, keepdims=True)


def check_search(top: int, threshold: float | None) -> None:
    """Refuse wrong values of these arguments of `search`."""
    require_int("top", top)
    if threshold is not None and not (isinstance(threshold, numbers.Real) and threshold >= 0):
        raise DataError(
            f"threshold: expected a distance of 0 or more, found {threshold!r:.60}; give the "
            "`threshold` of what calibrate returns"
        )


def matches_of(
    features: np.ndarray, gallery: Embeddings, top: int, metric: str, threshold: float | None
) -> list[list[Match]]:
    """The matches of each row of `features`."""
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


@public()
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
    rows: list[list[Card | Tile]] = []
    for query, matches in results:
        if isinstance(query, str | os.PathLike):
            first: Card | Tile = _card(expand(query), f"query\n{Path(query).name}", "blue")
        else:
            first = Tile(rgb_pixels(query, "query"), "query\n", frame="blue")
        cards: list[Card | Tile] = [
            _card(file, f"{place}. {distance:.3f}\n{Path(file).parent.name}\n{Path(file).name}")
            for place, (_, file, distance) in enumerate(matches, 1)
        ]
        for start in range(0, len(cards) or 1, _MATCHES_A_ROW):
            shown = cards[start : start + _MATCHES_A_ROW] or [Tile(None, "nobody\nmatches")]
            rows.append([Tile(None) if start else first, *shown])
    return draw_cards(rows, path, "matches")


def _card(name: PathLike, caption: str = "", frame: str = "") -> Card:
    """The image that a file's, a video frame's or a crop's name stands for."""
    return Card(named_images(Strings([os.fspath(name)])), 0, caption, frame)
