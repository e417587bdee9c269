"""`gluon-reid pack`: write any dataset that can be opened as packs, one for each split."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from gluon_reid.core.errors import DataError, printable
from gluon_reid.core.files import expand
from gluon_reid.opening.flags import add_source_options, source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source", help="a dataset's folder, or its JSON, data.yaml, table, .rec file, LMDB or shard"
    )
    add("output", help="a folder, which gets SPLIT.arrow for each split, or one file NAME.arrow")
    add("--split", help="pack only this split (default: all)")
    add("--decoded", action="store_true", help="store decoded pixels: larger, and faster to load")
    for side in "height", "width":
        summary = f"resize to this {side}, and store decoded pixels (default: no resizing)"
        add(f"--{side}", type=int, metavar="PIXELS", help=summary)
    add(
        "--workers",
        type=int,
        default=min(os.cpu_count() or 1, 8),
        metavar="N",
        help="how many workers read the source",
    )
    add("--boxes", action="store_true", help="read the labels of a .rec file as detection boxes")
    add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    from gluon_reid.formats.common.splits import pick_split
    from gluon_reid.opening.open import open_any
    from gluon_reid.packing.packer import pack_together

    source = expand(args.source)
    splits = opened = open_any(source, **source_options(args))
    if args.split is not None:
        chosen = pick_split(args.split, list(splits), source)
        splits = {chosen: splits[chosen]}
    if args.boxes:
        if not all(hasattr(dataset, "as_detection") for dataset in splits.values()):
            raise DataError(f"{source}: --boxes is for .rec files only; leave it out")
        splits = {name: dataset.as_detection() for name, dataset in splits.items()}
    datasets = dict(
        zip(_targets(source, expand(args.output), splits), splits.values(), strict=True)
    )
    pack_together(
        datasets,
        unpacked={name: dataset for name, dataset in opened.items() if name not in splits},
        num_workers=args.workers,
        images="decoded" if args.decoded else None,
        height=args.height,
        width=args.width,
    )
    for path, dataset in datasets.items():
        print(f"{printable(path)}: {len(dataset):,} samples, {path.stat().st_size / 1e6:,.1f} MB")
    return 0


def _targets(source: Path, output: Path, splits: Iterable[str]) -> list[Path]:
    from gluon_reid.packing.folders import SUFFIX

    targets = [output / f"{name}{SUFFIX}" for name in splits]
    if output.suffix == SUFFIX and not output.is_dir():
        if len(targets) != 1:
            raise DataError(
                f"{output}: one file holds one split, and the source has {list(splits)}; "
                "give a folder, or choose one with --split"
            )
        targets = [output]
    if any(target.parent.resolve() == source.resolve() for target in targets):
        raise DataError(
            f"{output}: a folder with packs in it is read as those packs, which would hide the "
            "source; choose another folder"
        )
    return targets
