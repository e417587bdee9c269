"""`gluon-reid embed`: the features of a folder of images, on this machine or on Ray."""

import argparse
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from gluon_reid.cli import model_options
from gluon_reid.core.errors import DataError, printable
from gluon_reid.core.files import expand
from gluon_reid.core.partials import partial_file
from gluon_reid.opening.flags import add_source_options, source_options

if TYPE_CHECKING:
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
        help="embed this re-ID split with its labels, for `evaluate` (default: every image)",
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="update the existing file: embed new and changed images, and drop deleted ones",
    )
    model_options.add_compute_arguments(parser)
    add_source_options(parser)
    ray = parser.add_argument_group("on Ray Data (needs the ray extra)")
    ray.add_argument(
        "--ray",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="run on the Ray cluster at this address; with none, start Ray on this machine",
    )
    ray.add_argument(
        "--actors", type=int, metavar="N", help="how many actors embed (default: as many as fit)"
    )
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
        earlier.require_model(model, args.out)
        args.flip |= earlier.flip
    if args.split:
        from gluon_reid.cli.scored_sets import open_split

        images, closed_set = open_split(args, model)
    else:
        images, closed_set = open_images(args.source, **given), False
    if earlier and earlier.pids is not None and getattr(images, "pids", None) is None:
        raise DataError(
            f"{args.out}: holds a re-ID split, and would lose its labels; give the same --split"
        )
    options = model_options.compute_options(args)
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
    return replace(earlier[kept], model=found.model) + found if kept else found


def _check_output(path: str) -> None:
    """Fail before the work, not after it."""
    from gluon_reid.models.tensor_files import EMBEDDINGS_FORMAT, refuse_other_format

    target = expand(path)
    if target.is_dir():
        raise DataError(f"{target}: is a folder; name the file, such as gallery.safetensors")
    refuse_other_format(target, EMBEDDINGS_FORMAT)
    with partial_file(target, target.parent) as partial:
        partial.touch()
