"""Arguments that the commands which use a model share."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from gluon_reid.cli.source_options import add_box_options, add_encoding_option
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.threads import use_threads
from gluon_reid.formats.reid.records import ReidOptions

if TYPE_CHECKING:
    from gluon_reid.models.model import Model

INPUT_OPTIONS = ("height", "width", "mean", "std")


def add_model_arguments(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    parser.add_argument(
        "checkpoint",
        nargs=nargs,
        metavar="MODEL",
        help="a run's folder or checkpoint, a published model, a saved block or an ONNX file",
    )
    add = parser.add_argument_group("the model's input (default: what its file says)").add_argument
    for side in ("--height", "--width"):
        add(side, type=int, metavar="PIXELS")
    for level in ("--mean", "--std"):
        add(level, type=_levels, metavar="R,G,B", help="for an ONNX file, with pixels from 0 to 1")


def _levels(text: str) -> float | list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("expected one number, or three with commas") from None
    return values[0] if len(values) == 1 else values


def add_compute_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flip", action="store_true", help="average with the mirror image")
    parser.add_argument("--batch-size", type=int, default=64, metavar="N")
    parser.add_argument(
        "--contexts", default="cpu", metavar="LIST", help="such as gpu0,gpu1 (default: cpu)"
    )


def add_metric_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", choices=["cosine", "euclidean"], default="cosine")


def add_reid_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how a re-ID set is read (default: as in training)")
    switch = argparse.BooleanOptionalAction
    group.add_argument("--ignore-cameras", action=switch, help="count same-camera matches too")
    group.add_argument("--skip-unmatched", action=switch, help="leave out misnamed images")
    group.add_argument("--test-fraction", type=float, help="held out of a set without splits")
    group.add_argument("--split-seed", type=int, help="chooses the identities that are held out")
    add_encoding_option(group.add_argument)
    add_box_options(parser)


def load(args: argparse.Namespace) -> "Model":
    """The model that the arguments name, on their contexts. This is where MXNet is imported."""
    use_threads()
    from gluon_reid.models.loading import load_model

    contexts = getattr(args, "contexts", "cpu").split(",")
    return load_model(args.checkpoint, contexts, **{n: vars(args)[n] for n in INPUT_OPTIONS})


def given_reid_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options for `open_reid` that were typed."""
    values = {field.name: getattr(args, field.name, None) for field in fields(ReidOptions)}
    return {name: value for name, value in values.items() if value is not None}


def open_split(args: argparse.Namespace, model: "Model", root: PathLike, split: str) -> Any:
    """One split of a re-ID set, read with the options given, or else as the model's run read it."""
    from gluon_reid.opening.open import open_reid
    from gluon_reid.packing import pack_splits

    given = given_reid_options(args)
    if given and pack_splits(root):
        raise DataError(
            f"{root}: packs keep the {', '.join(given)} that they were written with; leave that "
            "option out, or give the set that they were packed from"
        )
    # The split holds for a moved copy too: another one would test on training identities.
    inherited = dict(model.held_out)
    data = model.config.data if model.config else None
    if data and expand(root).resolve() in [expand(path).resolve() for path in data.roots]:
        inherited |= {field.name: getattr(data, field.name) for field in fields(ReidOptions)}
    return open_reid(root, split, **inherited | given)
