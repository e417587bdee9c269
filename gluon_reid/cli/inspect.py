"""`gluon-reid inspect`: describe a dataset and list every problem in it."""

import argparse
import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from gluon_reid.cli import model_options
from gluon_reid.core.errors import DataError, printable
from gluon_reid.opening.flags import add_source_options, source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", help="a dataset's folder, or its JSON, data.yaml, table, pack or .rec file")
    add("--json", action="store_true", help="print the findings as JSON")
    add("--quick", action="store_true", help="check the annotations, but do not decode every image")
    add(
        "--sheet",
        metavar="FILE",
        help="where to draw sample images (default: NAME-contact-sheet.png)",
    )
    add("--no-sheet", action="store_true", help="draw no sample images")
    model_options.add_report_argument(parser, "the problems and suspect labels")
    model_options.add_model_arguments(
        parser, "--model", "list labels that this model doubts: ", dest="checkpoint"
    )
    model_options.add_compute_arguments(parser)
    add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    from gluon_reid.inspection import inspect_path
    from gluon_reid.inspection.presentation import as_text, write_page, write_sheet

    model_options.check_report(args)
    found = inspect_path(args.path, decode=not args.quick, **source_options(args))
    sheet = suspects = None
    try:
        if found.splits and not args.no_sheet:
            sheet = write_sheet(found, args.sheet or _default_sheet(found.path))
        if args.checkpoint:
            from gluon_reid.inspection.suspects import find_suspects

            suspects = find_suspects(found, model_options.embedder(args))
    finally:  # a failure here must not cost the findings
        if args.json:
            entry = found.as_dict() | {"contact_sheet": sheet}
            if suspects:
                paths = suspects.images.paths
                entry["suspects"] = [{"path": paths[s.row], **s._asdict()} for s in suspects.found]
            print(json.dumps(entry, indent=2, default=str))
        else:
            drawn = f"\ncontact sheet: {printable(sheet)}" if sheet else ""
            print(as_text(found, suspects) + drawn)
    if args.report:
        print(f"wrote {printable(write_page(found, suspects, args.report))}", file=sys.stderr)
    return 1 if found.count("error") else 0


def _default_sheet(path: Path) -> Path:
    """In the current folder, unless the sheet would then become one of the dataset's images.

    A file of that name that we did not draw is left alone, and the sheet gets a number.
    """
    from gluon_reid.images.drawing import check_picture_path

    path, folder = path.resolve(), Path.cwd()
    root, name = (path, path.name) if path.is_dir() else (path.parent, path.stem)
    if folder.is_relative_to(root) or not os.access(folder, os.W_OK):
        folder = Path(tempfile.mkdtemp(prefix="gluon-reid-"))
    sheet, number = folder / f"{name}-contact-sheet.png", 1
    while True:
        with suppress(DataError):
            check_picture_path(sheet)
            return sheet
        number += 1
        sheet = folder / f"{name}-contact-sheet-{number}.png"
