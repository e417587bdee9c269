"""`gluon-reid launch`: `gluon-reid train`, with several workers on this machine."""

import argparse
import sys

from gluon_reid.distributed.launch import launch
from gluon_reid.models.frameworks import choose_framework
from gluon_reid.models.pretrained import resolve_backbone
from gluon_reid.training import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--workers", type=int, default=2, metavar="N", help="how many training processes")
    add("--port", type=int, help="the port of MXNet's scheduler (default: any free one)")
    add(
        "--script", metavar="FILE", help="the training script (default: the built-in train_reid.py)"
    )
    arguments.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    # Read here too, so that a mistake is reported once, and all workers get the same folder.
    config, folder = arguments.read_arguments(args)
    backbone = resolve_backbone(config.model).backbone
    framework = choose_framework(config.framework, config.contexts, backbone).name
    program = [args.script] if args.script else ["-m", "gluon_reid", "train"]
    options = [f"--out={folder}", *(f"--data={root}" for root in args.data or ())]
    if args.config:
        options.append(f"--config={args.config}")
    options += [f"--{flag}" for flag in ("resume", "overwrite") if getattr(args, flag)]
    command = [sys.executable, *program, *options, *arguments.overrides_of(args)]
    return launch(command, args.workers, args.port or 0, framework)
