"""The trainer's command line, and the config and folder that it stands for."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import expand
from gluon_reid.formats.reid.format import FORMAT
from gluon_reid.models.config import Config
from gluon_reid.models.config_checks import KEYS
from gluon_reid.training import run_folder
from gluon_reid.training.config_files import load_config

_OPTIONS = [option for option in FORMAT.options if f"data.{option.name}" in KEYS]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `train_reid.py`."""
    add = parser.add_argument
    add(
        "--config",
        metavar="FILE",
        help="a YAML file, or demo, cpu, finetune, parity or resnet50 (default: cpu, or demo "
        "without --data)",
    )
    add(
        "--data",
        metavar="ROOT",
        action="append",
        help="a re-ID set; repeat it to join training sets, of which the first is scored",
    )
    add("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--resume", action="store_true", help="carry on with the run in --out, or the latest")
    start("--overwrite", action="store_true", help="replace the run in --out")
    add("overrides", nargs="*", metavar="key=value", help="a setting, such as train.epochs=5")
    add = parser.add_argument_group("how the sets are read: the same as data.NAME=").add_argument
    add("--kind", metavar="KIND", help="reid or pack (default: what the files say)")
    for option in _OPTIONS:
        flag, summary = "--" + option.name.replace("_", "-"), option.help.replace("%", "%%")
        if option.parse is bool:
            add(flag, action=argparse.BooleanOptionalAction, help=summary)
        else:
            add(flag, type=option.parse, metavar=option.metavar, help=summary)


def overrides_of(args: argparse.Namespace) -> list[str]:
    """The `key=value` settings that were typed, and those that the sets' flags stand for."""
    given = {name: vars(args).get(name) for name in ("kind", *(each.name for each in _OPTIONS))}
    flags = [
        f"data.{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in given.items()
        if value is not None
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
