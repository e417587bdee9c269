"""`gluon-reid embed`: the features of a folder of images, on this machine or on Ray."""

import argparse
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gluon_reid.cli import model_options
from gluon_reid.cli.source_options import add_source_options, source_options
from gluon_reid.core.errors import DataError, printable
from gluon_reid.core.files import expand
from gluon_reid.core.partials import partial_file

if TYPE_CHECKING:
    from gluon_reid.models.model import Model
    from gluon_reid.retrieval import Embeddings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser)
    parser.add_argument(
        "source", metavar="IMAGES", help="a folder (with its subfolders), or any dataset"
    )
    parser.add_argument("out", help="the file to write, such as gallery.safetensors")
    parser.add_argument(
        "--split",
        choices=["train", "query", "gallery"],
        help="read IMAGES as a re-ID set, and keep this split's identities for `evaluate`",
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="keep OUT's rows: embed only new and changed images, and drop those that are gone",
    )
    model_options.add_compute_arguments(parser)
    add_source_options(parser)
    ray = parser.add_argument_group("on Ray Data (needs the ray extra)")
    ray.add_argument(
        "--ray", nargs="?", const="local", metavar="ADDRESS", help="without one, start a local Ray"
    )
    ray.add_argument("--actors", type=int, metavar="N", help="default: as many as fit")
    ray.add_argument("--gpu", action="store_true", help="give each actor a GPU")


def run(args: argparse.Namespace) -> int:
    if args.ray is None and (args.actors is not None or args.gpu):
        raise DataError("--actors and --gpu are for --ray; on one machine, use --contexts gpu0")
    if args.ray is not None and args.contexts != "cpu":
        raise DataError("--contexts is for one machine; with --ray, use --gpu")
    if args.ray is not None and args.update:
        raise DataError("--update runs on one machine; leave out --ray")
    given = source_options(args)
    if given.keys() & {"test_fraction", "split_seed"} and not args.split:
        raise DataError("without --split, every image is embedded; add --split to read a re-ID set")
    model = model_options.load(args)
    from gluon_reid.retrieval import Embeddings, embed
    from gluon_reid.retrieval.image_sources import open_images

    _check_output(args.out)
    earlier = Embeddings.load(args.out) if args.update and expand(args.out).exists() else None
    if earlier:
        earlier.require_model(model.identity, args.out)
        args.flip |= earlier.flip
    images, closed_set = (
        _open_split(args, model) if args.split else (open_images(args.source, **given), False)
    )
    options = {"flip": args.flip, "batch_size": args.batch_size, "progress": "embedding"}
    if args.ray is None:
        embeddings = embed(model, images, reuse=earlier, **options)
    else:
        from gluon_reid.distributed.ray_embedding import embed_on_ray

        embeddings = embed_on_ray(
            model, images, args.ray, actors=args.actors, gpu=args.gpu, **options
        )
    if earlier:
        embeddings = _updated(earlier, embeddings)
    replace(embeddings, closed_set=closed_set).save(args.out)
    count, width = embeddings.features.shape
    target = printable(expand(args.out))
    print(f"wrote {target}: {count:,} images, {width} features, model {model.identity}")
    return 0


def _updated(earlier: "Embeddings", found: "Embeddings") -> "Embeddings":
    """Add the earlier rows of other files that are still there, unless the rows are a re-ID set."""
    from gluon_reid.retrieval.image_sources import place_of

    listed, before = set(found.paths), set(earlier.paths)
    others = [row for row, path in enumerate(earlier.paths) if path not in listed]
    is_set = found.pids is not None
    kept = [] if is_set else [r for r in others if os.path.exists(place_of(earlier.paths[r]).file)]
    print(f"{len(listed - before):,} images are new, and {len(others) - len(kept):,} are gone")
    return earlier[kept] + found if kept else found


def _open_split(args: argparse.Namespace, model: "Model") -> tuple[Any, bool]:
    """The split, without what the model was trained on if it is for testing, and `closed_set`."""
    from gluon_reid.opening.open import open_reid
    from gluon_reid.training.held_out import open_held_out, refuse_trained_images

    options = model_options.reid_options(args, model, args.source)
    if args.split == "train":
        return open_reid(args.source, "train", **options), False
    trained_on = model_options.trained_on(model, args.source)
    try:
        tested = open_held_out(args.source, trained_on, **options)
    except DataError:  # The fault may be the other side's, which a set for searching can lack.
        alone = open_reid(args.source, args.split, **options)
        refuse_trained_images(alone, trained_on)
        return alone, False
    for note in tested.notes:
        print(note)
    return getattr(tested, args.split), tested.closed_set


def _check_output(path: str) -> None:
    """Fail before the work, not after it."""
    from gluon_reid.models.tensor_files import EMBEDDINGS_FORMAT, refuse_other_format

    target = expand(path)
    if target.is_dir():
        raise DataError(f"{target}: is a folder; name the file, such as gallery.safetensors")
    refuse_other_format(target, EMBEDDINGS_FORMAT)
    with partial_file(target, target.parent) as partial:
        partial.touch()
