"""The three datasets of a run: opened, joined, checked and summarised."""

import os
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.formats.reid.dataset import check_protocol, join_reid
from gluon_reid.formats.reid.records import ReidOptions
from gluon_reid.formats.reid.synthetic import make_synthetic_market
from gluon_reid.formats.reid.track_queries import choose_queries
from gluon_reid.models.config import DataConfig
from gluon_reid.opening.open import open_reid


class Splits(NamedTuple):
    """A run's datasets and where they are from. Printed, it is a summary table."""

    train: ReidDataset
    query: ReidDataset
    gallery: ReidDataset
    source: str

    def __str__(self) -> str:
        rows = [("split", "images", "identities", "cameras")]
        for name, part in (("train", self.train), ("query", self.query), ("gallery", self.gallery)):
            cameras = str(len(np.unique(part.cameras))) if part.has_cameras else "none"
            rows.append((name, f"{len(part):,}", f"{len(np.unique(part.pids)):,}", cameras))
        return "\n".join([self.source, *("  {:<8}{:>10}{:>12}{:>9}".format(*row) for row in rows)])


def open_splits(
    config: DataConfig,
    train_transform: Callable[..., Any],
    test_transform: Callable[..., Any],
    synthetic_root: PathLike = "synthetic-data",
) -> Splits:
    """The joined training sets of `config.roots`, with the first one's query set and gallery.

    Without roots, a synthetic set is drawn under `synthetic_root`. A set that could not be
    trained on or scored is refused here, before any time is spent on it.

    >>> config = gr.load_config("demo", ["data.synthetic=null", "data.roots=[market]"])
    >>> splits = gr.open_splits(config.data, transforms.reid_train(), transforms.reid_test())
    >>> splits.train.num_classes
    4
    """
    roots, source = list(config.roots), " + ".join(config.roots)
    if not roots:
        if config.synthetic is None:
            raise DataError("data.roots: expected a re-ID set, found none; pass --data ROOT")
        roots = [str(make_synthetic_market(synthetic_root, **vars(config.synthetic)))]
        source = "Synthetic pedestrians: their scores say nothing about real photos"
    if len(set(map(os.path.realpath, roots))) < len(roots):
        raise DataError(f"{source}: a set is given twice, so each person would count as two")

    options = {option.name: getattr(config, option.name) for option in fields(ReidOptions)}
    parts = [open_reid(root, "train", **options) for root in roots]
    if config.validation_identities:
        parts[0], query, gallery = _hold_out(parts[0], config, test_transform)
        source += f", scored on {config.validation_identities} identities held out of training"
    else:
        query = open_reid(roots[0], "query", test_transform, **options)
        gallery = open_reid(roots[0], "gallery", test_transform, **options)
    try:
        check_protocol(query, gallery)
    except DataError as error:
        # On the command line, the option is a key of the `data` section.
        raise DataError(str(error).replace(" ignore_cameras=", " data.ignore_cameras=")) from None
    train = join_reid(parts, train_transform)
    if train.num_classes < 2:
        raise DataError(
            f"{source}: training needs two identities or more, found {train.num_classes}; add "
            "more, or hold fewer out (data.test_fraction)"
        )
    return Splits(train, query, gallery, source)


def _hold_out(
    train: ReidDataset, config: DataConfig, transform: Callable[..., Any]
) -> tuple[ReidDataset, ReidDataset, ReidDataset]:
    """Move identities out of `train`. Each one's first image or tracklet in a camera is a query."""
    identities = np.unique(train.pids)
    if config.validation_identities > len(identities) - 2:
        raise DataError(
            f"data.validation_identities: {config.validation_identities} of {len(identities)} "
            "identities leaves fewer than two to train on; lower it"
        )
    chosen = np.random.default_rng(config.split_seed).permutation(identities)
    held = np.isin(train.pids, chosen[: config.validation_identities])
    first = np.zeros(len(train), bool)
    first[np.unique(np.stack([train.pids, train.cameras]), axis=1, return_index=True)[1]] = True
    if (frames := train.frame_numbers) is not None:  # The first may adjoin the other "camera".
        first[held] = choose_queries(train.pids[held], frames[held], config.query_gap)[0]
    if train.tracklets is not None:
        first = np.isin(train.tracklets, train.tracklets[first])

    def part(mask: np.ndarray, split: str, steps: Callable[..., Any] | None) -> ReidDataset:
        rows = np.flatnonzero(mask)
        cameras = train.cameras[rows] if train.has_cameras else None
        images = train.images.take(rows)
        own = {
            n: getattr(train, n)[rows] for n in ("tracklets", "frame_numbers") if n in train.columns
        }
        return ReidDataset(images, train.pids[rows], cameras, split=split, transform=steps, **own)

    return (
        part(~held, "train", None),
        part(held & first, "query", transform),
        part(held & ~first, "gallery", transform),
    )
