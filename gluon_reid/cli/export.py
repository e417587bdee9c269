"""`gluon-reid export`: a model as MXNet's symbol and parameters, or as ONNX."""

import argparse

from gluon_reid.cli import model_options
from gluon_reid.core.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser)
    parser.add_argument(
        "out", help="NAME.onnx for ONNX, or NAME for NAME-symbol.json and NAME-0000.params"
    )


def run(args: argparse.Namespace) -> int:
    model = model_options.load(args)
    from gluon_reid.retrieval import export

    for path in export(model, args.out):
        print(f"wrote {printable(path)}")
    return 0
