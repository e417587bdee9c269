"""The flags with which commands read a dataset, made from the table of formats."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from gluon_reid.core.errors import DataError
from gluon_reid.formats.format import Option
from gluon_reid.opening.table import FORMATS


def add_source_options(parser: argparse.ArgumentParser, kinds: Iterable[str] | None = None) -> None:
    """Add `--kind`, and a flag for each option of these `kinds` (by default, of all)."""
    formats = [FORMATS[name] for name in kinds or FORMATS]
    group = parser.add_argument_group(
        "how the dataset is read", "Where the files leave a doubt, the error names the flag to add."
    )
    add, names = group.add_argument, ", ".join(each.name for each in formats)
    add("--kind", metavar="KIND", help=f"the format: {names} (default: detected from the files)")
    takers: dict[str, tuple[Option, list[str]]] = {}
    for each in formats:
        for option in each.options:
            takers.setdefault(option.name, (option, []))[1].append(each.name)
    for option, owners in takers.values():
        flag, summary = "--" + option.name.replace("_", "-"), option.help.replace("%", "%%")
        if option.default is not None:  # It is only shown: a flag that is absent must stay None.
            summary += f" (default: {option.default})"
        if len(formats) > max(len(owners), 2):  # With two, the note would be on nearly every flag.
            summary += f" [for {', '.join(owners)}]"
        if option.parse is bool:
            add(flag, action=argparse.BooleanOptionalAction, help=summary)
        else:
            add(flag, type=_explaining(option.parse), metavar=option.metavar, help=summary)
    parser.set_defaults(source_options=("kind", *takers))


def source_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as keywords for `open_any`."""
    names = getattr(args, "source_options", ())
    return {name: value for name in names if (value := vars(args)[name]) is not None}


def _explaining(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse would drop the message of a `ValueError`."""

    def parse_flag(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            reason = error if isinstance(error, DataError) else f"{text!r} is no valid value"
            raise argparse.ArgumentTypeError(str(reason)) from None

    return parse_flag
