"""`gluon-reid calibrate`: the distance up to which two images count as the same person."""

import argparse
import json
import sys

from gluon_reid.cli import scored_sets
from gluon_reid.core.errors import DataError, printable
from gluon_reid.metrics.calibration import calibrate, require_rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scored_sets.add_arguments(parser)
    parser.add_argument(
        "--false-match-rate",
        type=float,
        metavar="RATE",
        help="the false matches to allow (default: 0.01 per search, 0.001 per pair)",
    )
    parser.add_argument(
        "--per",
        choices=["search", "pair"],
        default="search",
        help="count false matches per search for a stranger, or per pair of different people",
    )
    parser.add_argument("--picture", metavar="FILE", help="draw the ROC curve, such as curve.png")


def run(args: argparse.Namespace) -> int:
    require_rate(args.false_match_rate)
    scored_sets.only(args, "data")
    ((scored,),) = scored_sets.read(args)
    options = {"false_match_rate": args.false_match_rate, "per": args.per, "metric": args.metric}
    try:
        found = calibrate(
            scored.query.features, scored.gallery.features, **scored.labels, **options
        )
    except DataError as error:  # The notes may say why there is so little to go on.
        raise DataError("; ".join([str(error), *scored.notes])) from None
    metric = "" if args.metric == "cosine" else f" --metric {args.metric}"
    if args.json:
        for note in scored.notes:
            print(note, file=sys.stderr)
        closed_set = {"closed_set": True} if scored.closed_set else {}
        print(json.dumps(scored.source | found.as_dict() | closed_set, indent=2))
    elif args.per == "pair":
        print(
            f"{scored}\n{found}\nThis is for comparing two images. A search of this gallery for a "
            f"stranger would match somebody {found.stranger_match_rate:.1%} of the time; "
            "--per search bounds that."
        )
    else:
        print(
            f"{scored}\n{found}\nThat holds for a gallery of about {len(scored.gallery.pids):,} "
            "images: a larger one matches more strangers.\n"
            f"Search with: --threshold {found.threshold:.6g}{metric}"
        )
    if args.picture:
        print(f"wrote {printable(found.draw(args.picture))}", file=sys.stderr)
    return 0
