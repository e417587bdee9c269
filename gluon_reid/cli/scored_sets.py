"""The labelled queries and gallery that `evaluate` and `calibrate` work on."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gluon_reid.cli import model_options
from gluon_reid.cli.source_options import add_source_options, source_options
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import expand
from gluon_reid.core.overwriting import refuse_overwriting

if TYPE_CHECKING:
    from gluon_reid.models.model import Model
    from gluon_reid.retrieval import Embeddings


class ScoredSet(NamedTuple):
    """The features of a test set. Where the set has tracklets, those are its rows.

    Attributes:
        labels: The keywords of `metrics.evaluate`.
        datasets: The query set and the gallery, unless the features came from files.
        notes: What was left out, and why.
    """

    query: "Embeddings"
    gallery: "Embeddings"
    labels: dict[str, Any]
    datasets: list[Any]
    notes: list[str]

    @property
    def closed_set(self) -> bool:
        return self.query.closed_set

    @property
    def has_cameras(self) -> bool:
        return "query_cameras" in self.labels

    def __str__(self) -> str:
        protocol = "matches across cameras" if self.has_cameras else "cameras ignored"
        rows = "images" if self.gallery.tracklets is None else "tracklets"
        counts = f"{len(self.query):,} queries, {len(self.gallery):,} gallery {rows}"
        flip = ", flip averaged" if self.gallery.flip else ""
        closed_set = ["closed-set: the model was trained on these people"] * self.closed_set
        return "; ".join([counts, protocol + flip, *self.notes, *closed_set])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser, nargs="?")
    # Collected, since argparse would keep the last of several and drop the rest unseen.
    parser.add_argument(
        "--data", action="append", metavar="ROOT", help="a re-ID set (default: the run's own)"
    )
    model_options.add_compute_arguments(parser)
    model_options.add_metric_argument(parser)
    parser.add_argument(
        "--pooling", choices=["mean", "max"], help="of each tracklet's frames (default: mean)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with figures from 0 to 1")
    add_source_options(parser, ["reid"])
    files = parser.add_argument_group("instead of a model: files from `embed --split`")
    files.add_argument("--query", action="append", metavar="FILE")
    files.add_argument("--gallery", action="append", metavar="FILE")


def read(args: argparse.Namespace) -> ScoredSet:
    """The features that the arguments name. A `--picture` that cannot be written fails first."""
    data, *files = (_only(args, name) for name in ("data", "query", "gallery"))
    if args.checkpoint and not any(files):
        sides, datasets, notes = _embed_set(args, data)
    elif all(files) and not args.checkpoint:
        (sides, notes), datasets = _read_files(args, files), []
    else:
        raise DataError("give either a model, or both --query and --gallery")
    if args.pooling and all(side.tracklets is None for side in sides):
        raise DataError("--pooling is for a set with tracklets, and this has none; leave it out")
    query, gallery = (side.pooled(args.pooling or "mean") for side in sides)
    labels = {"query_pids": query.pids, "gallery_pids": gallery.pids}
    if _uses_cameras(args, sides):
        labels |= {"query_cameras": query.cameras, "gallery_cameras": gallery.cameras}
    return ScoredSet(query, gallery, labels, list(map(_first_frames, datasets)), notes)


def _only(args: argparse.Namespace, name: str) -> Any:
    first, *more = vars(args)[name] or [None]
    if more:
        raise DataError(
            f"--{name} is given {1 + len(more)} times ({first}, {more[0]}), but one set is scored "
            "at a time; run the command once for each"
        )
    return first


def _uses_cameras(args: argparse.Namespace, sides: "list[Embeddings]") -> bool:
    return not args.ignore_cameras and all(side.cameras is not None for side in sides)


def _first_frames(dataset: Any) -> Any:
    import numpy as np

    if dataset.tracklets is None:
        return dataset
    return dataset.sample(np.unique(dataset.tracklets, return_index=True)[1])


def _check_picture(args: argparse.Namespace, files: list[Any], sides: list[Any]) -> None:
    if args.picture:
        from gluon_reid.images.drawing import check_picture_path

        refuse_overwriting(args.picture, filter(None, files), *(side.paths for side in sides))
        check_picture_path(args.picture)


def _embed_set(
    args: argparse.Namespace, data: str | None
) -> "tuple[list[Embeddings], list[Any], list[str]]":
    model = model_options.load(args)
    from gluon_reid.formats.reid.dataset import check_protocol
    from gluon_reid.retrieval import embed
    from gluon_reid.training.held_out import open_held_out

    root = data or _own_set(args, model)
    options = model_options.reid_options(args, model, root)
    tested = open_held_out(root, model_options.trained_on(model, root), **options)
    datasets = [tested.query, tested.gallery]
    check_protocol(*datasets)
    _check_picture(args, [model.source], datasets)
    sides = [
        embed(model, dataset, progress=title, flip=args.flip, batch_size=args.batch_size)
        for title, dataset in zip(("query", "gallery"), datasets, strict=True)
    ]
    return (
        [replace(side, closed_set=tested.closed_set) for side in sides],
        datasets,
        [*tested.notes],
    )


def _own_set(args: argparse.Namespace, model: "Model") -> Any:
    data = model.config.data if model.config else None
    if not (data and (data.roots or data.synthetic) and model.source):
        raise DataError(f"{args.checkpoint}: does not name a re-ID set; give one with --data ROOT")
    from gluon_reid.training.run_folder import SYNTHETIC

    root = next(iter(model_options.own_roots(model)), model.source.parent / SYNTHETIC)
    if not expand(root).exists():
        raise DataError(f"{root}: the run's own set is not here; name one with --data ROOT")
    return root


def _read_files(args: argparse.Namespace, files: list[Any]) -> "tuple[list[Embeddings], list[str]]":
    import numpy as np

    from gluon_reid.metrics.protocol import copies_of_queries
    from gluon_reid.retrieval import Embeddings

    names = {"data", "flip", *source_options(args), *model_options.MODEL_OPTIONS}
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
    if query.digests is None or gallery.digests is None:
        return sides, []
    keys = (np.column_stack([np.asarray(s.pids), np.asarray(s.digests)]) for s in sides)
    copies = copies_of_queries(next(keys), next(keys), *cameras)
    if copies.all():
        raise DataError(f"{files[1]}: holds only copies of the queries; give other photos of them")
    if not copies.any():
        return sides, []
    kept = gallery.take(np.flatnonzero(~copies))
    return [query, kept], [f"left out {copies.sum():,} copies of queries"]
