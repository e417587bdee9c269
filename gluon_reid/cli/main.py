"""The `gluon-reid` command. Only the chosen command's module is imported."""

import argparse
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from gluon_reid import __version__
from gluon_reid.core.errors import DataError, DataWarning, complaint, printable, shortened
from gluon_reid.core.frameworks import explaining_mxnet

COMMANDS = {
    "train": "train a re-ID model; with no arguments, run the synthetic demo",
    "launch": "train with several workers on this machine",
    "evaluate": "score a model on a re-ID dataset: rank-k accuracy and mAP",
    "calibrate": "find the distance threshold under which two images count as the same person",
    "embed": "compute and save the features of a folder of images",
    "search": "find the embedded images that are most like a query image",
    "cluster": "group unlabelled crops into identities, and write them as a CSV manifest",
    "import": "turn published weights into a checkpoint",
    "export": "write a model as MXNet symbol and parameters, or as ONNX",
    "inspect": "describe a dataset and list every problem in it",
    "pack": "write a dataset as Arrow files, which load faster",
    "convert": "write a detection dataset as COCO, YOLO or VOC",
    "warm": "compile the loader's kernels now, as when building a container image",
    "doctor": "check the installation and the machine",
}


class _Help(argparse.HelpFormatter):
    """Adds each default that is a value, and keeps optional flags out of the usage line."""

    def _get_help_string(self, action: argparse.Action) -> str:
        has_default = action.option_strings and action.nargs != 0 and action.default is not None
        return f"{action.help} (default: %(default)s)" if has_default else action.help or ""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: str | None = None) -> None:
        shown = [each for each in actions if each.required or not each.option_strings]
        super().add_usage(usage, [argparse.Action(["options"], "", 0), *shown], [], prefix)


class Parser(argparse.ArgumentParser):
    """The parser of every command: its help shows defaults, and its errors are one safe line."""

    def _get_formatter(self, **options: Any) -> argparse.HelpFormatter:
        if self.formatter_class is argparse.HelpFormatter:  # a script may have chosen another
            self.formatter_class = _Help
        return super()._get_formatter(**options)

    def error(self, message: str) -> NoReturn:
        # It quotes arguments, into which a shell's `*` may have put any file's name.
        super().error(printable(shortened(message)))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if not arguments or arguments[0] not in COMMANDS:
        _overview().parse_args(arguments)  # exits, with the help or a usage error
    name = arguments[0]
    command = import_module(f"gluon_reid.cli.{name}")
    parser = Parser(prog=f"gluon-reid {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    return run_command(command.run, parser.parse_intermixed_args(arguments[1:]))


def run_command(run: Callable[[argparse.Namespace], int], options: argparse.Namespace) -> int:
    """Call `run`, and show complaints about data or files as messages, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot encode every name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), explaining_mxnet("this command"):
            _show_data_warnings_plainly()
            return run(options)
    except (DataError, OSError, ImportError) as error:
        print(complaint("error", error), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _overview() -> argparse.ArgumentParser:
    parser = Parser(
        prog="gluon-reid", description="Data and re-ID tools for MXNet Gluon and PyTorch."
    )
    parser.epilog = "`gluon-reid COMMAND --help` describes a command."
    parser.add_argument("--version", action="version", version=f"gluon_reid {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _show_data_warnings_plainly() -> None:
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: object) -> None:
        if issubclass(category, DataWarning):
            print(complaint("warning", message), file=sys.stderr)
        else:
            show_other(message, category, *place)  # type: ignore[arg-type]

    warnings.showwarning = show  # type: ignore[assignment]
