"""`gluon-reid convert`: write a detection set as COCO, YOLO or VOC."""

import argparse

from gluon_reid.core.errors import printable
from gluon_reid.opening.flags import add_source_options, source_options
from gluon_reid.opening.table import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    writable = sorted(name for name, each in FORMATS.items() if each.write)
    add("source", help="a detection dataset's folder, or its JSON, data.yaml, pack or .rec file")
    add("output", help="a new or empty folder, outside the source")
    add("--to", required=True, type=str.lower, choices=writable, help="the format to write")
    add("--split", help="convert only this split (default: all)")
    add(
        "--classes",
        metavar="FILE",
        help="the class names in order, one on each line (default: the source's)",
    )
    add(
        "--rename",
        metavar="OLD=NEW",
        type=_pair,
        action="append",
        help="rename a class; may be repeated",
    )
    add(
        "--drop-ignored",
        action=argparse.BooleanOptionalAction,
        help="leave out crowd and difficult boxes (default: only if the format cannot flag them)",
    )
    add("--link", action="store_true", help="link to the images instead of copying them")
    add_source_options(parser, kinds=[*writable, "mot", "pack", "recordio"])


def run(args: argparse.Namespace) -> int:
    from gluon_reid.core.files import expand
    from gluon_reid.core.text import read_text
    from gluon_reid.opening.conversion import convert

    classes = None
    if args.classes:
        lines = read_text(expand(args.classes), encoding=args.encoding).split("\n")
        classes = [name for line in lines if (name := line.strip())]
    done = convert(
        args.source,
        args.output,
        args.to,
        split=args.split,
        classes=classes,
        rename=dict(args.rename or ()),
        drop_ignored=args.drop_ignored,
        link=args.link,
        **source_options(args),
    )
    lines = [f"{done.path} ({args.to}), classes: {len(done.classes):,}"]
    for name, counts in done.splits.items():
        lines.append(f"  {name}: {counts['images']:,} images, {counts['boxes']:,} boxes")
    for kind, where in done.report.first_noted.items():
        count = done.report.counts[kind]
        lines.append(f"note: {kind}: " + (where if count == 1 else f"{count:,} (first: {where})"))
    print("\n".join(map(printable, lines)))
    return 0


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, such as motorbike=moped, not {text!r}")
    return old, new
