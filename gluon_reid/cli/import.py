"""`gluon-reid import`: published weights as an ordinary checkpoint."""

import argparse
from dataclasses import asdict
from pathlib import Path

from gluon_reid.cli import model_options
from gluon_reid.core.errors import DataError, printable
from gluon_reid.core.files import expand
from gluon_reid.core.overwriting import refuse_other_kind
from gluon_reid.core.threads import use_threads
from gluon_reid.models.published import hub


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "weights",
        help=f"a .pth, .safetensors or .params file, timm/NAME, or one of {', '.join(hub.NAMED)}",
    )
    parser.add_argument("out", help="the checkpoint to write, such as model.safetensors")
    model_options.add_input_arguments(parser.add_argument)


def run(args: argparse.Namespace) -> int:
    use_threads()
    from gluon_reid.models import checkpoints
    from gluon_reid.models.file_kinds import Kind
    from gluon_reid.models.frameworks import framework_named
    from gluon_reid.models.frameworks.base import values_of
    from gluon_reid.models.loading import load_model, model_file

    def is_imported(path: Path) -> bool:  # A trained checkpoint could not be made again.
        with checkpoints.open_checkpoint(path) as file:
            return not checkpoints.read_header(file)[0].steps_done

    (source, kind), out = model_file(args.weights), expand(args.out)
    if kind in (Kind.CHECKPOINT, Kind.BLOCK, Kind.ONNX):
        raise DataError(f"{source}: holds {kind.value}, which needs no import; use it as it is")
    if out.is_dir():
        raise DataError(f"{out}: is a folder; name the file, such as {out / 'model.safetensors'}")
    refuse_other_kind(out, "an imported model", is_imported)
    model = load_model(
        args.weights, height=args.height, width=args.width, pooling=args.model_pooling
    )
    assert model.config and model.framework
    weights = values_of(framework_named(model.framework).parameters(model.network, "network"))
    header = checkpoints.Header(asdict(model.config), model.mean, model.std)
    checkpoints.write_checkpoint(out, weights, header)
    print(
        f"wrote {printable(out)}: {model.config.model.backbone} at {model.height}x{model.width}, "
        f"{model.dimensions} features"
    )
    return 0
