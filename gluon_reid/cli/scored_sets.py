"""The labelled queries and gallery that `evaluate` and `calibrate` work on."""

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

from gluon_reid.cli import model_options
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import expand
from gluon_reid.core.overwriting import refuse_overwriting

if TYPE_CHECKING:
    from gluon_reid.models.model import Model
    from gluon_reid.retrieval import Embeddings


class ScoredSet(NamedTuple):
    """`labels` are the keywords of `metrics.evaluate`. Saved features come without `datasets`.

    Where the set has tracklets, those are its rows.
    """

    query: "Embeddings"
    gallery: "Embeddings"
    labels: dict[str, Any]
    datasets: list[Any]

    @property
    def has_cameras(self) -> bool:
        return "query_cameras" in self.labels

    def __str__(self) -> str:
        protocol = "matches across cameras" if self.has_cameras else "cameras ignored"
        rows = "images" if self.gallery.tracklets is None else "tracklets"
        counts = f"{len(self.query):,} queries, {len(self.gallery):,} gallery {rows}"
        return f"{counts}; {protocol}{', flip averaged' if self.gallery.flip else ''}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser, nargs="?")
    parser.add_argument("--data", metavar="ROOT", help="a re-ID set (default: the run's own)")
    model_options.add_compute_arguments(parser)
    model_options.add_metric_argument(parser)
    parser.add_argument(
        "--pooling", choices=["mean", "max"], help="of each tracklet's frames (default: mean)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with figures from 0 to 1")
    model_options.add_reid_arguments(parser)
    files = parser.add_argument_group("instead of a model: files from `embed --split`")
    files.add_argument("--query", metavar="FILE")
    files.add_argument("--gallery", metavar="FILE")


def read(args: argparse.Namespace) -> ScoredSet:
    """The features that the arguments name. A `--picture` that cannot be written fails first."""
    if args.picture:
        from gluon_reid.images.drawing import check_picture_path

        check_picture_path(args.picture)
    if args.checkpoint and not (args.query or args.gallery):
        from gluon_reid.retrieval import embed

        model = model_options.load(args)
        splits = _open_splits(args, model)
        datasets = list(splits.values())
        _spare_inputs(args, [model.source], datasets)
        options = {"flip": args.flip, "batch_size": args.batch_size}
        query, gallery = (embed(model, splits[name], progress=name, **options) for name in splits)
    elif args.query and args.gallery and not args.checkpoint:
        datasets, (query, gallery) = [], _read_files(args)
        _spare_inputs(args, [args.query, args.gallery], [query, gallery])
    else:
        raise DataError("give either a model, or both --query and --gallery")
    if args.pooling and query.tracklets is None and gallery.tracklets is None:
        raise DataError("--pooling is for a set with tracklets, and this has none; leave it out")
    query, gallery = (side.pooled(args.pooling or "mean") for side in (query, gallery))
    datasets = list(map(_first_frames, datasets))
    labels = {"query_pids": query.pids, "gallery_pids": gallery.pids}
    if not (args.ignore_cameras or query.cameras is None or gallery.cameras is None):
        labels |= {"query_cameras": query.cameras, "gallery_cameras": gallery.cameras}
    elif shared := set(query.paths).intersection(gallery.paths):
        raise DataError(
            f"{min(shared)}: is a query and in the gallery too, so without cameras it would match "
            "itself; keep the queries out of the gallery"
        )
    return ScoredSet(query, gallery, labels, datasets)


def _first_frames(dataset: Any) -> Any:
    import numpy as np

    if dataset.tracklets is None:
        return dataset
    return dataset.sample(np.unique(dataset.tracklets, return_index=True)[1])


def _spare_inputs(args: argparse.Namespace, files: list[Any], sides: list[Any]) -> None:
    if args.picture:
        refuse_overwriting(args.picture, filter(None, files), *(side.paths for side in sides))


def _open_splits(args: argparse.Namespace, model: "Model") -> dict[str, Any]:
    from gluon_reid.formats.reid.dataset import check_protocol

    root = args.data or _own_set(args, model)
    splits = {s: model_options.open_split(args, model, root, s) for s in ("query", "gallery")}
    check_protocol(*splits.values())
    return splits


def _own_set(args: argparse.Namespace, model: "Model") -> Any:
    data = model.config.data if model.config else None
    if not (data and (data.roots or data.synthetic) and model.source):
        raise DataError(f"{args.checkpoint}: does not name a re-ID set; give one with --data ROOT")
    from gluon_reid.training.run_folder import SYNTHETIC

    root = next(iter(data.roots), model.source.parent / SYNTHETIC)
    if not expand(root).exists():
        raise DataError(f"{root}: the run's own set is not here; name one with --data ROOT")
    return root


def _read_files(args: argparse.Namespace) -> "list[Embeddings]":
    from gluon_reid.retrieval import Embeddings

    names = ("data", "flip", "test_fraction", "split_seed", *model_options.INPUT_OPTIONS)
    if given := [n for n in names if vars(args)[n] is not None and vars(args)[n] is not False]:
        raise DataError(
            f"--{given[0].replace('_', '-')} cannot change saved features; give it to "
            "`gluon-reid embed`, or give the model in their place"
        )
    sides = []
    for split, path in (("query", args.query), ("gallery", args.gallery)):
        sides.append(Embeddings.load(path))
        sides[-1].require_model(sides[0].model, path)
        if sides[-1].pids is None:
            raise DataError(
                f"{path}: has no identities to score; write it with "
                f"`gluon-reid embed MODEL ROOT OUT --split {split}`"
            )
    return sides
