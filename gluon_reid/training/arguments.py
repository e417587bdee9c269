"""The trainer's command line, and the config and folder that it stands for."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import expand
from gluon_reid.models.config import Config
from gluon_reid.opening.flags import add_source_options, source_options
from gluon_reid.training import run_folder
from gluon_reid.training.config_files import load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `train_reid.py`."""
    add = parser.add_argument
    add(
        "--config",
        metavar="FILE",
        help="a YAML file, or a built-in config: demo, cpu, finetune, parity or resnet50 "
        "(default: cpu, or demo without --data)",
    )
    add(
        "--data",
        metavar="ROOT",
        action="append",
        help="a re-ID dataset; repeat it to train on several, and test on the first (default: the "
        "config's, which for the demo is synthetic)",
    )
    add("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--resume", action="store_true", help="continue the run in --out, or the latest run")
    start("--overwrite", action="store_true", help="replace the run in --out")
    add(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="change a setting of the config, such as train.epochs=5; a run's run.yaml lists all",
    )
    add_source_options(parser, ["reid", "pack"])


def overrides_of(args: argparse.Namespace) -> list[str]:
    """The `key=value` settings that were typed, and the `data.` ones that flags stand for."""
    flags = [
        f"data.{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in source_options(args).items()
    ]
    return [*args.overrides, *flags]


def read_arguments(args: argparse.Namespace) -> tuple[Config, Path]:
    """The run's config and folder. `--resume` without `--config` takes the run's own config."""
    source = args.config or ("cpu" if args.data else "demo")
    name = Path(source).stem
    folder = Path(args.out) if args.out else None
    if args.resume and not folder:
        folder = run_folder.latest_folder(name if args.config or args.data else None)
    folder = expand(folder or run_folder.unused_folder(name))
    if args.resume and not args.config:
        if (folder / run_folder.CONFIG).is_file():
            source = folder / run_folder.CONFIG
        elif not args.data and not (folder / run_folder.CHECKPOINT).exists():
            raise DataError(
                f"{folder if args.out else folder.parent}: holds no run to resume; give the run's "
                "folder as --out, or leave out --resume to start a new one"
            )
    config = load_config(source, overrides_of(args))
    roots = tuple(str(expand(root)) for root in args.data or config.data.roots)
    if not roots and config.data.synthetic is None:
        raise DataError(f"{source}: this config needs real images; pass --data ROOT")
    return replace(config, data=replace(config.data, roots=roots)), folder
