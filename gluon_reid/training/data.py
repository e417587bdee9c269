"""The three datasets of a run: opened, joined, checked and summarised."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike
from gluon_reid.core.public import public
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.formats.reid import dataset as reid
from gluon_reid.formats.reid.splits import choose_queries
from gluon_reid.formats.reid.synthetic import make_synthetic_market
from gluon_reid.models.config import DataConfig
from gluon_reid.opening.open import open_reid
from gluon_reid.packing import pack_splits
from gluon_reid.training import held_out


class RunData(NamedTuple):
    """A run's datasets and where they are from. Printed, it is a summary table."""

    train: ReidDataset
    query: ReidDataset
    gallery: ReidDataset
    source: str
    closed_set: bool = False

    def __str__(self) -> str:
        rows = [("split", "images", "identities", "cameras")]
        for name, part in (("train", self.train), ("query", self.query), ("gallery", self.gallery)):
            cameras = str(len(np.unique(part.cameras))) if part.has_cameras else "none"
            rows.append((name, f"{len(part):,}", f"{len(np.unique(part.pids)):,}", cameras))
        return "\n".join([self.source, *("  {:<8}{:>10}{:>12}{:>9}".format(*row) for row in rows)])


@public()
def open_splits(
    config: DataConfig,
    train_transform: Callable[..., Any],
    test_transform: Callable[..., Any],
    synthetic_root: PathLike = "synthetic-data",
    trained_on: np.ndarray = held_out.NO_DIGESTS,
) -> RunData:
    """The joined training sets of `config.roots`, with the first one's query set and gallery.

    A set that could not be trained on or scored is refused here, before any time is spent on it.
    No image of the query set or the gallery is a training image, or a copy of one.

    Args:
        config: The `data` section of a run's config.
        train_transform: The training set's transform.
        test_transform: That of the query set and the gallery.
        synthetic_root: Where a synthetic set is drawn, if `config` has no roots.
        trained_on: The digests of what the first weights were trained on: a run's `trained_on`.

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

    for key, value in vars(config).items():
        if isinstance(value, list) and len(value) != len(roots):
            raise DataError(
                f"data.{key}: expected one value, or a list of {len(roots)} with an entry for each "
                f"root, found {len(value)}; give null for a root that needs none"
            )

    options = [_options_for(config, roots, index) for index in range(len(roots))]
    parts = [open_reid(root, "train", **own) for root, own in zip(roots, options, strict=True)]
    elsewhere = np.concatenate([trained_on, *map(held_out.digests_of, parts[1:])])
    if config.validation_identities:
        parts[0], tested = _hold_out(parts[0], config, test_transform, elsewhere)
        source += f", scored on {config.validation_identities} identities held out of training"
    else:
        if len(elsewhere) and getattr(parts[0], "is_drawn", False) and not pack_splits(roots[0]):
            parts[0] = _drawn_again(roots[0], options[0], elsewhere)
        seen = np.concatenate([elsewhere, held_out.digests_of(parts[0])])
        tested = held_out.open_held_out(roots[0], seen, test_transform, **options[0])
    query, gallery = tested.query, tested.gallery
    try:
        reid.check_protocol(query, gallery)
    except DataError as error:
        # On the command line, the option is a key of the `data` section.
        raise DataError(str(error).replace(" ignore_cameras=", " data.ignore_cameras=")) from None
    train = reid.join_reid(parts, train_transform)
    if train.num_classes < 2:
        raise DataError(
            f"{source}: training needs two identities or more, found {train.num_classes}; add "
            "more, or hold fewer out (data.test_fraction)"
        )
    closed_set = ["closed-set: it trains and tests on the same people"] * tested.closed_set
    source = "; ".join([source, *tested.notes, *closed_set])
    return RunData(train, query, gallery, source, tested.closed_set)


def _options_for(config: DataConfig, roots: list[str], index: int) -> dict[str, Any]:
    options = config.options(index)
    if pack_splits(roots[index]) and not all(map(pack_splits, roots)):  # The rest are the others'.
        return {key: value for key, value in options.items() if key == "ignore_cameras"}
    return options


def _drawn_again(root: str, options: dict[str, Any], elsewhere: np.ndarray) -> ReidDataset:
    """The training split, where only identities with no image in `elsewhere` are held out."""
    quiet = {key: value for key, value in options.items() if key != "kind"}
    quiet["report"] = Report(collect=True)  # The first reading has reported the same files.
    everybody: dict[str, Any] = {**quiet, "test_fraction": 0}
    whole = reid.open_reid(root, "train", **everybody)
    pids = whole.pids[held_out.trained_rows(whole, elsewhere)].tolist()
    names = {whole.identity_names[pid] for pid in pids}
    return reid.open_reid(root, "train", trained_identities=names, **quiet)


def _hold_out(
    train: ReidDataset, config: DataConfig, transform: Callable[..., Any], elsewhere: np.ndarray
) -> tuple[ReidDataset, held_out.HeldOutSet]:
    """Move identities out of `train`. Each one's first image or tracklet in a camera is a query.

    None is chosen that has an image in `elsewhere`, or one that another identity has too.
    """
    identities = np.unique(train.pids)
    if config.validation_identities > len(identities) - 2:
        raise DataError(
            f"data.validation_identities: {config.validation_identities} of {len(identities)} "
            "identities leaves fewer than two to train on; lower it"
        )
    chosen = np.random.default_rng(config.split_seed).permutation(identities)
    pairs = np.unique(np.stack([held_out.digests_of(train), train.pids]), axis=1)
    shared = pairs[0, 1:][np.diff(pairs[0]) == 0]
    seen = train.pids[held_out.trained_rows(train, np.concatenate([elsewhere, shared]))]
    chosen = chosen[~np.isin(chosen, seen)]
    if len(chosen) < config.validation_identities:
        raise DataError(
            f"data.validation_identities: only {len(chosen)} identities have no image that the "
            "first weights were trained on, or that is a copy of another training image; lower it"
        )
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

    sides = part(held & first, "query", transform), part(held & ~first, "gallery", transform)
    return part(~held, "train", None), held_out.without_copies(held_out.HeldOutSet(*sides))
