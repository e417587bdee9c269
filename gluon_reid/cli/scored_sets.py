"""The labelled queries and gallery that `evaluate` and `calibrate` work on."""

import argparse
import os
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.cli import model_options
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.datasets.joined_images import join_images
from gluon_reid.formats.reid.dataset import check_protocol
from gluon_reid.images import ImageStore
from gluon_reid.images.crops import named_images
from gluon_reid.images.drawing import check_picture_path
from gluon_reid.metrics.pictures import Side
from gluon_reid.metrics.protocol import copies_of_queries
from gluon_reid.metrics.single_shot import trials_for
from gluon_reid.models.model import Model
from gluon_reid.opening.flags import add_source_options, source_options
from gluon_reid.opening.open import open_reid
from gluon_reid.packing import pack_splits
from gluon_reid.retrieval.embedding import embed
from gluon_reid.retrieval.embeddings import Embeddings
from gluon_reid.training import held_out, run_folder
from gluon_reid.training.config_files import load_config


class ScoredSet(NamedTuple):
    """The features of a test set. Where the set has tracklets, those are its rows.

    Attributes:
        summary: What is ranked, and how.
        notes: What was left out, and why.
        source: Names the model and the data, for JSON.
        trials: How many galleries the set's benchmark draws, if it draws them.
    """

    query: Side
    gallery: Side
    summary: str
    notes: list[str]
    closed_set: bool
    source: dict[str, Any]
    trials: int | None = None

    @property
    def labels(self) -> dict[str, Any]:
        """The keywords of `metrics.evaluate`."""
        sides = {"query": self.query, "gallery": self.gallery}
        return {f"{n}_{k}": getattr(s, k) for n, s in sides.items() for k in ("pids", "cameras")}

    def __str__(self) -> str:
        closed_set = ["closed-set: the model was trained on these people"] * self.closed_set
        return "; ".join([self.summary, *self.notes, *closed_set])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser, nargs="?")
    add = parser.add_argument
    add(
        "--data",
        action="append",
        metavar="ROOT",
        help="a re-ID dataset (default: the training run's)",
    )
    add(
        "--leave-one-out",
        action="store_true",
        help="for a dataset without splits: search for every image among all the others",
    )
    model_options.add_compute_arguments(parser)
    model_options.add_metric_argument(parser)
    add(
        "--pooling", choices=["mean", "max"], help="how to pool a tracklet's frames (default: mean)"
    )
    add("--json", action="store_true", help="print JSON, with figures from 0 to 1")
    add_source_options(parser, ["reid", "pack"])
    parser.epilog = (
        "A trained model's dataset is split as in training, unless a flag says otherwise."
    )
    # Collected, since argparse would keep the last of several and drop the rest unseen.
    files = parser.add_argument_group("instead of a model: files from `embed --split`")
    for side in "query", "gallery":
        files.add_argument(
            f"--{side}", action="append", metavar="FILE", help=f"the {side} features"
        )


def read(args: argparse.Namespace, against: str | None = None) -> list[list[ScoredSet]]:
    """For each set that is named, its features by the model, then by the model `against`."""
    files = [only(args, name) for name in ("query", "gallery")]
    if all(files) and not (args.checkpoint or against):
        return [[_read_files(args, files)]]
    if any(files) or not args.checkpoint:
        raise DataError("give either models, or both --query and --gallery")
    models = [(args.checkpoint, model_options.load(args))]
    if against:
        models.append((against, model_options.load(args, against)))
    roots = args.data or [_own_set(args, models[0][1])]
    # All are opened first, so that a fault in the last one shows before the work.
    opened = [_open(args, [model for _, model in models], root) for root in roots]
    found = []
    for root, tested in zip(roots, opened, strict=True):
        first, *rivals = [_embed(args, *model, root, tested) for model in models]
        if rivals:
            first.source["against"] = rivals[0].source
        found.append([first, *rivals])
    return found


def open_split(args: argparse.Namespace, model: Model) -> tuple[Any, bool]:
    """`embed`'s split, less the model's training images if it is for testing, and `closed_set`."""
    options = _reid_options(args, model, args.source)
    if args.split == "train":
        return open_reid(args.source, "train", **options), False
    trained_on = _trained_on(model, args.source)
    try:
        tested = held_out.open_held_out(args.source, trained_on, **options)
    except DataError:  # The other split may be at fault, and a set for searching can lack it.
        alone = open_reid(args.source, args.split, **options)
        held_out.refuse_trained_images(alone, trained_on)
        return alone, False
    for note in tested.notes:
        print(note)
    return getattr(tested, args.split), tested.closed_set


def only(args: argparse.Namespace, name: str) -> str | None:
    """The value of a flag that may be given once."""
    first, *more = vars(args)[name] or [None]
    if more:
        raise DataError(
            f"--{name} is given {1 + len(more)} times ({first}, {more[0]}), but takes one set "
            "here; run the command once for each"
        )
    return first


def shareable(path: PathLike) -> str:
    """`path` without the current folder, which results that get shared should not name."""
    return os.fspath(path).removeprefix(os.getcwd() + os.sep)


def _check_picture(args: argparse.Namespace, files: list[Any], sides: list[Any]) -> None:
    if args.picture:
        refuse_overwriting(args.picture, filter(None, files), *(side.paths for side in sides))
        check_picture_path(args.picture)


def _open(args: argparse.Namespace, models: list[Model], root: str) -> held_out.HeldOutSet:
    """The test set at `root`, without what any of the models was trained on."""
    options = _reid_options(args, models[0], root)
    if args.leave_one_out and args.test_fraction is None and not pack_splits(root):
        options["test_fraction"] = 1
    trained_on = np.concatenate([_trained_on(model, root) for model in models])
    tested = held_out.open_held_out(root, trained_on, **options)
    if args.leave_one_out and not getattr(tested.query, "is_drawn", False):
        raise DataError(f"{root}: states its own test set, so leave out --leave-one-out")
    check_protocol(tested.query, tested.gallery)
    _check_picture(args, [model.source for model in models], [tested.query, tested.gallery])
    return tested


def _embed(args: argparse.Namespace, name: str, model: Model, root: str, tested: Any) -> ScoredSet:
    sides = []
    names: dict[Any, Any] = {}
    for title, dataset in (("query", tested.query), ("gallery", tested.gallery)):
        rows = embed(model, dataset, **model_options.compute_options(args, title))
        sides.append((rows, dataset.images))
        names |= getattr(dataset, "identity_names", None) or {}
    if args.leave_one_out:
        (query, query_images), (gallery, gallery_images) = sides
        rows, images = query + gallery, join_images([query_images, gallery_images])
        if rows.tracklets is None and rows.digests is not None:  # A copy would be a free match.
            kept = np.sort(np.unique(np.c_[rows.pids, rows.digests], axis=0, return_index=True)[1])
            rows, images = rows[kept], images.take(kept)
        sides = [(rows, images)]
    source = {"model": name, "model_identity": model.identity, "data": shareable(root)}
    notes, trials = list(tested.notes), trials_for(tested.query)
    return ScoredSet(*_ranked(args, sides, names), notes, tested.closed_set, source, trials)


def _ranked(
    args: argparse.Namespace, sides: list[tuple[Embeddings, ImageStore]], names: dict[int, str]
) -> tuple[Side, Side, str]:
    """The queries, the gallery and their summary. One side alone is both."""
    has_tracklets = any(rows.tracklets is not None for rows, _ in sides)
    if args.pooling and not has_tracklets:
        raise DataError("--pooling is for a set with tracklets, and this has none; leave it out")
    has_cameras, found = _uses_cameras(args, [rows for rows, _ in sides]), []
    for rows, images in sides:
        if rows.tracklets is not None:
            images = images.take(np.unique(rows.tracklets, return_index=True)[1])
        rows = rows.pooled(args.pooling or "mean")
        cameras = rows.cameras if has_cameras else None
        found.append(Side(rows.features, images, np.asarray(rows.pids), cameras, names))
    query, gallery = found[0], found[-1]
    summary = (
        f"{len(query.pids):,} queries, {len(gallery.pids):,} gallery "
        + ("tracklets" if has_tracklets else "images")
        + (", leave-one-out" if query is gallery else "")
        + ("; matches across cameras" if has_cameras else "; cameras ignored")
        + (", flip averaged" if rows.flip else "")
    )
    return query, gallery, summary


def _uses_cameras(args: argparse.Namespace, sides: list[Embeddings]) -> bool:
    return not args.ignore_cameras and all(side.cameras is not None for side in sides)


def _own_set(args: argparse.Namespace, model: Model) -> Any:
    data = model.config.data if model.config else None
    if not (data and (data.roots or data.synthetic) and model.source):
        raise DataError(f"{args.checkpoint}: does not name a re-ID set; give one with --data ROOT")
    root = next(iter(_own_roots(model)), model.source.parent / run_folder.SYNTHETIC)
    if not expand(root).exists():
        raise DataError(f"{root}: the run's own set is not here; name one with --data ROOT")
    return root


def _reid_options(args: argparse.Namespace, model: Model, root: str) -> dict[str, Any]:
    """The keywords of `open_reid`: those that were typed, and else as the model's run had them."""
    inherited = dict(model.held_out) | (_options_in_training(model, root) or {})
    if pack_splits(root):  # They were split when they were written.
        inherited = {"ignore_cameras": inherited.get("ignore_cameras", False)}
    return inherited | source_options(args)


def _own_roots(model: Model) -> list[str]:
    """The sets that the model's run trained on. A checkpoint may know them only by name."""
    roots = list(model.config.data.roots) if model.config else []
    if roots and model.source and (file := model.source.parent / run_folder.CONFIG).is_file():
        with suppress(DataError):
            for index, whole in enumerate(load_config(file).data.roots[: len(roots)]):
                path, known = expand(whole), expand(roots[index])
                if not known.exists() and path.exists() and path.resolve().name == known.name:
                    roots[index] = whole
    return roots


def _trained_on(model: Model, root: str) -> np.ndarray:
    """The digests of the model's training images, for a test on `root`.

    Checkpoints before version 3 have none, so on the run's own set they come from its files.
    """
    if not len(model.trained_on) and (options := _options_in_training(model, root)) is not None:
        with suppress(DataError):
            train = open_reid(root, "train", report=Report(collect=True), **options)
            return held_out.digests_of(train)
    return model.trained_on


def _options_in_training(model: Model, root: str) -> dict[str, Any] | None:
    """How the model's run read `root`, or None if that is not one of its sets."""
    roots, path = [expand(each).resolve() for each in _own_roots(model)], expand(root).resolve()
    return model.config.data.options(roots.index(path)) if model.config and path in roots else None


def _read_files(args: argparse.Namespace, files: list[Any]) -> ScoredSet:
    names = {"data", "flip", "leave_one_out", *source_options(args), *model_options.MODEL_OPTIONS}
    for name in sorted(names - {"ignore_cameras"}):
        if vars(args)[name] is not None and vars(args)[name] is not False:
            raise DataError(
                f"--{name.replace('_', '-')} cannot change saved features; give it to "
                "`gluon-reid embed`, or give the model in their place"
            )
    sides = query, gallery = [Embeddings.load(path) for path in files]
    for split, path, side in zip(("query", "gallery"), files, sides, strict=True):
        remedy = f"write it with `gluon-reid embed MODEL ROOT OUT --split {split}`"
        side.require_model(query.model, path)
        if side.pids is None:
            raise DataError(f"{path}: has no identities to score; {remedy}")
        if side.trained_images:
            raise DataError(
                f"{path}: the model was trained on {side.trained_images:,} of its images, so the "
                f"score would be too high; {remedy}, which leaves those out"
            )
    _check_picture(args, files, sides)
    cameras = (query.cameras, gallery.cameras) if _uses_cameras(args, sides) else ()
    if not cameras and (shared := set(query.paths).intersection(gallery.paths)):
        raise DataError(
            f"{min(shared)}: is a query and in the gallery too, so without cameras it would match "
            "itself; keep the queries out of the gallery"
        )
    notes = []
    if query.digests is not None and gallery.digests is not None:
        query_keys, gallery_keys = (np.c_[side.pids, side.digests] for side in sides)
        if (copies := copies_of_queries(query_keys, gallery_keys, *cameras)).all():
            raise DataError(f"{files[1]}: holds only copies of the queries; give other photos")
        if copies.any():
            sides[1], notes = gallery[~copies], [f"left out {copies.sum():,} copies of queries"]
    source = {"model": query.model, "model_identity": query.model, "data": " and ".join(files)}
    ranked = _ranked(args, [(side, named_images(side.paths)) for side in sides], {})
    return ScoredSet(*ranked, notes, query.closed_set, source)
