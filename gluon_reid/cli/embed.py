"""`gluon-reid embed`: the features of a folder of images, on this machine or on Ray."""

import argparse

from gluon_reid.cli import model_options
from gluon_reid.core.errors import DataError, printable
from gluon_reid.core.files import expand
from gluon_reid.core.partials import partial_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser)
    parser.add_argument("images", help="a folder (with its subfolders), a pack, or a re-ID set")
    parser.add_argument("out", help="the file to write, such as gallery.safetensors")
    parser.add_argument(
        "--split",
        choices=["train", "query", "gallery"],
        help="read IMAGES as a re-ID set, and keep this split's identities for `evaluate`",
    )
    model_options.add_compute_arguments(parser)
    model_options.add_reid_arguments(parser)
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
    if model_options.given_reid_options(args) and not args.split:
        raise DataError("without --split, every image is embedded; add --split to read a re-ID set")
    model = model_options.load(args)
    from gluon_reid.retrieval import embed

    images = args.images
    if args.split:
        images = model_options.open_split(args, model, images, args.split)
    _check_output(args.out)
    options = {"flip": args.flip, "batch_size": args.batch_size, "progress": "embedding"}
    if args.ray is None:
        embeddings = embed(model, images, **options)
    else:
        from gluon_reid.distributed.ray_embedding import embed_on_ray

        embeddings = embed_on_ray(
            model, images, args.ray, actors=args.actors, gpu=args.gpu, **options
        )
    embeddings.save(args.out)
    count, width = embeddings.features.shape
    target = printable(expand(args.out))
    print(f"wrote {target}: {count:,} images, {width} features, model {model.identity}")
    return 0


def _check_output(path: str) -> None:
    """Fail before the work, not after it, and never replace a checkpoint or a photo by a slip."""
    from gluon_reid.models.tensor_files import EMBEDDINGS_FORMAT, refuse_other_format

    target = expand(path)
    refuse_other_format(target, EMBEDDINGS_FORMAT)
    with partial_file(target, target.parent) as partial:
        partial.touch()
