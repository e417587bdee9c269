"""`gluon-reid cluster`: groups unlabelled crops into identities, and writes their manifest."""

import argparse
import sys

import numpy as np

from gluon_reid.cli import model_options
from gluon_reid.core.errors import printable
from gluon_reid.images import ImageStore
from gluon_reid.metrics.labelling import centred, cluster
from gluon_reid.metrics.reports import Card, Chapter, Strip, write_report
from gluon_reid.opening.flags import add_source_options, source_options
from gluon_reid.retrieval.unlabelled import check_manifest, open_unlabelled, write_manifest

_MOST_GROUPS, _MOST_IMAGES, _MOST_ALONE = 1500, 6000, 200  # in the report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser)
    add = parser.add_argument
    add("source", metavar="CROPS", help="a folder of crops, or a detector's table of boxes")
    add("out", help="the manifest to write, such as labels.csv")
    add("--track-folders", action="store_true", help="each folder holds the crops of one track")
    model_options.add_report_argument(parser, "the groups")
    model_options.add_compute_arguments(parser)
    add_source_options(parser, ["images", "reid"])


def run(args: argparse.Namespace) -> int:
    model_options.check_report(args)
    crops = open_unlabelled(args.source, args.track_folders, source_options(args))
    check_manifest(args.out, crops)
    features = model_options.embedder(args)(crops.images)
    groups = cluster(features, cameras=crops.cameras, tracks=crops.tracks, frames=crops.frames)
    known = [name for name in ("cameras", "tracks") if getattr(crops, name) is not None]
    summary = (
        f"{len(groups):,} crops in {groups.max() + 1:,} model-labelled identities"
        + (f", with the help of their {' and '.join(known)}" if known else "")
        + f"; {(groups < 0).sum():,} stand alone, and have the identity -1"
    )
    print(f"wrote {printable(write_manifest(args.out, crops, groups))}: {summary}")
    if args.report:
        chapters = _chapters(crops.images, features, groups, summary)
        title = f"Model-labelled identities of {args.source}"
        page = write_report(args.report, title, chapters, [args.source])
        print(f"wrote {printable(page)}", file=sys.stderr)
    return 0


def _chapters(
    images: ImageStore, features: np.ndarray, groups: np.ndarray, summary: str
) -> list[Chapter]:
    """The loosest groups first, each from its most typical crop to its least."""
    order = np.argsort(groups, kind="stable")
    alone, *members = np.split(order, np.cumsum(np.bincount(groups + 1))[:-1])
    units = centred(features)
    likeness = [units[rows] @ units[rows].mean(axis=0) for rows in members]
    shown = np.argsort([each.mean() for each in likeness])[:_MOST_GROUPS]
    most, strips = _MOST_IMAGES // max(len(shown), 1), []
    for group in shown:
        rows = members[group][np.argsort(-likeness[group])]
        heading = f"Identity {group + 1}: {len(rows):,} crops"
        if len(rows) > most:
            heading += f", of which {most} are shown"
            rows = rows[np.linspace(0, len(rows) - 1, most).astype(int)]
        strips.append(Strip(heading, [Card(images, row) for row in rows.tolist()]))
    legend = (
        f"{len(strips):,} groups follow, the least alike first. Each runs from its most typical "
        "crop to its least, so look for a stranger at the end."
    )
    cards = [Card(images, row) for row in alone[:_MOST_ALONE].tolist()]
    rest = Chapter("Alone", strips=[Strip(f"{len(cards):,} of {len(alone):,} crops", cards)])
    return [Chapter("Groups", [summary, legend], strips=strips), *([rest] if cards else [])]
