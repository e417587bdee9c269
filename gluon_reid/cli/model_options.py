"""Arguments that the commands which use a model share."""

import argparse
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gluon_reid.cli.source_options import source_options
from gluon_reid.core.errors import DataError, Report
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.threads import use_threads

if TYPE_CHECKING:
    import numpy as np

    from gluon_reid.models.model import Model

# The keywords of `load_model`, by the names of their flags.
MODEL_OPTIONS = {
    **{name: name for name in ("height", "width", "mean", "std", "framework")},
    "onnx_output": "output",
    "model_pooling": "pooling",
}


def add_model_arguments(
    parser: argparse.ArgumentParser, name: str = "checkpoint", **how: Any
) -> None:
    kinds = (
        "a run's folder or checkpoint, a published model, timm/NAME, a saved block or an ONNX file"
    )
    parser.add_argument(name, metavar="MODEL", help=kinds, **how)
    add = parser.add_argument_group(
        "how the model is read (default: what its file says)"
    ).add_argument
    for side in ("--height", "--width"):
        add(side, type=int, metavar="PIXELS")
    for level in ("--mean", "--std"):
        add(level, type=_levels, metavar="R,G,B", help="for an ONNX file, with pixels from 0 to 1")
    add(
        "--framework", choices=["mxnet", "torch"], help="default: MXNet, where it can run the model"
    )
    add("--onnx-output", metavar="NAME", help="the output of an ONNX file that has the features")
    add("--model-pooling", choices=["average", "gem"], help="for fast-reid's weights")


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


def reid_options(args: argparse.Namespace, model: "Model", root: PathLike) -> dict[str, Any]:
    """The keywords of `open_reid`: those that were typed, and else as the model's run had them."""
    from gluon_reid.packing import pack_splits

    inherited = dict(model.held_out) | (_options_in_training(model, root) or {})
    if pack_splits(root):  # They were split when they were written.
        inherited = {"ignore_cameras": inherited.get("ignore_cameras", False)}
    return inherited | source_options(args)


def own_roots(model: "Model") -> list[str]:
    """The sets that the model's run trained on. A checkpoint may know them only by name."""
    from gluon_reid.training.config_files import load_config
    from gluon_reid.training.run_folder import CONFIG

    roots = list(model.config.data.roots) if model.config else []
    if roots and model.source and (file := model.source.parent / CONFIG).is_file():
        with suppress(DataError):
            for index, whole in enumerate(load_config(file).data.roots[: len(roots)]):
                path, known = expand(whole), expand(roots[index])
                if not known.exists() and path.exists() and path.resolve().name == known.name:
                    roots[index] = whole
    return roots


def trained_on(model: "Model", root: PathLike) -> "np.ndarray":
    """The digests of the model's training images, for a test on `root`.

    Checkpoints before version 3 have none, so on the run's own set they come from its files.
    """
    from gluon_reid.opening.open import open_reid
    from gluon_reid.training.held_out import digests_of

    if not len(model.trained_on) and (options := _options_in_training(model, root)) is not None:
        with suppress(DataError):
            return digests_of(open_reid(root, "train", report=Report(collect=True), **options))
    return model.trained_on


def _options_in_training(model: "Model", root: PathLike) -> dict[str, Any] | None:
    """How the model's run read `root`, or None if that is not one of its sets."""
    roots, path = [expand(each).resolve() for each in own_roots(model)], expand(root).resolve()
    return model.config.data.options(roots.index(path)) if model.config and path in roots else None
