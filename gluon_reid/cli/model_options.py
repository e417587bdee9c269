"""Arguments that the commands which use a model share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gluon_reid.core.threads import use_threads

if TYPE_CHECKING:
    import numpy as np

    from gluon_reid.images import ImageStore
    from gluon_reid.models.model import Model

# The keywords of `load_model`, by the names of their flags.
MODEL_OPTIONS = {
    **{name: name for name in ("height", "width", "mean", "std", "framework")},
    "onnx_output": "output",
    "model_pooling": "pooling",
}


def add_model_arguments(
    parser: argparse.ArgumentParser, name: str = "checkpoint", purpose: str = "", **how: Any
) -> None:
    kinds = (
        "a run's folder, a checkpoint, published weights or their name, timm/NAME or an ONNX file"
    )
    parser.add_argument(name, metavar="MODEL", help=purpose + kinds, **how)
    add = parser.add_argument_group("how the model is read").add_argument
    add_input_arguments(add)
    for level in "mean", "std":
        summary = f"an ONNX model's input {level}, for pixels of 0 to 1 (default: from its file)"
        add(f"--{level}", type=_levels, metavar="R,G,B", help=summary)
    add(
        "--onnx-output",
        metavar="NAME",
        help="the output with the features (default: the only one, or that named feat or embed)",
    )
    add(
        "--framework",
        choices=["mxnet", "torch"],
        help="what runs the model (default: MXNet if it can, else PyTorch)",
    )


def add_input_arguments(add: Callable[..., object]) -> None:
    """Add the flags for what a file of published weights does not record."""
    for side in "height", "width":
        summary = f"the network's input {side} (default: the model's own)"
        add(f"--{side}", type=int, metavar="PIXELS", help=summary)
    add(
        "--model-pooling",
        choices=["average", "gem"],
        help="the pooling of fast-reid's weights (default: from their file's name or config.yaml)",
    )


def _levels(text: str) -> float | list[float]:
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("expected one number, or three with commas") from None
    return values[0] if len(values) == 1 else values


def add_compute_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--flip", action="store_true", help="average each image's features with its mirror image's")
    add("--batch-size", type=int, default=64, metavar="N", help="images in a batch")
    add("--contexts", default="cpu", metavar="LIST", help="the devices, such as gpu0,gpu1")


def compute_options(args: argparse.Namespace, progress: str = "embedding") -> dict[str, Any]:
    """The keywords of `embed` that those flags stand for."""
    return {"flip": args.flip, "batch_size": args.batch_size, "progress": progress}


def add_metric_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metric",
        choices=["cosine", "euclidean"],
        default="cosine",
        help="the distance between features",
    )


def add_report_argument(parser: argparse.ArgumentParser, contents: str) -> None:
    parser.add_argument("--report", metavar="FILE", help=f"write {contents} as one HTML page")


def check_report(args: argparse.Namespace) -> None:
    """Refuse a `--report` before the work, not after it."""
    from gluon_reid.metrics.reports import check_report_path

    if args.report:
        check_report_path(args.report)


def load(args: argparse.Namespace, other: str | None = None) -> "Model":
    """The model that the arguments name, on their contexts; or `other`, as its file has it."""
    use_threads()
    from gluon_reid.models.loading import load_model

    contexts = getattr(args, "contexts", "cpu").split(",")
    options = {keyword: vars(args)[name] for name, keyword in MODEL_OPTIONS.items()}
    return (
        load_model(other, contexts) if other else load_model(args.checkpoint, contexts, **options)
    )


def embedder(args: argparse.Namespace) -> Callable[["ImageStore"], "np.ndarray"]:
    """A function from images to their features, by the model that the arguments name."""
    from gluon_reid.datasets.image import ImageDataset
    from gluon_reid.retrieval import embed

    model = load(args)
    return lambda images: embed(model, ImageDataset(images), **compute_options(args)).features
