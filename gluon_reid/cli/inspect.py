"""`gluon-reid inspect`: describe a dataset and list every problem in it."""

import argparse
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from gluon_reid.cli.source_options import add_source_options, source_options
from gluon_reid.core.errors import DataError, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", help="a dataset's folder, or its JSON, data.yaml, table, pack or .rec file")
    add("--json", action="store_true", help="print the findings as JSON")
    add("--quick", action="store_true", help="check the annotations, but do not decode every image")
    add("--sheet", metavar="FILE", help="the contact sheet (default: NAME-contact-sheet.png)")
    add("--no-sheet", action="store_true", help="write no contact sheet")
    add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    from gluon_reid.inspection import inspect_path
    from gluon_reid.inspection.presentation import as_text, write_sheet

    found = inspect_path(args.path, decode=not args.quick, **source_options(args))
    sheet = None
    try:
        if found.splits and not args.no_sheet:
            sheet = write_sheet(found, args.sheet or _default_sheet(found.path))
    finally:  # a sheet that cannot be written must not cost the findings
        if args.json:
            print(json.dumps(found.as_dict() | {"contact_sheet": sheet}, indent=2, default=str))
        else:
            print(as_text(found) + (f"\ncontact sheet: {printable(sheet)}" if sheet else ""))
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
