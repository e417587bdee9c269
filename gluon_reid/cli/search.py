"""`gluon-reid search`: the embedded images that are most like a query image."""

import argparse
import json
import os
import sys

from gluon_reid.cli import model_options
from gluon_reid.core.errors import printable
from gluon_reid.core.files import expand
from gluon_reid.core.overwriting import refuse_overwriting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser)
    parser.add_argument("embeddings", help="a file that `gluon-reid embed` wrote with that model")
    parser.add_argument(
        "queries", nargs="+", metavar="query", help="an image to search for, or a folder of them"
    )
    parser.add_argument("--top", type=int, default=10, metavar="N", help="matches (default: 10)")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="DISTANCE",
        help="leave out what is farther, perhaps everybody; `gluon-reid calibrate` finds one",
    )
    model_options.add_metric_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--picture", metavar="FILE", help="also draw the matches, such as out.png")


def run(args: argparse.Namespace) -> int:
    model = model_options.load(args)
    from gluon_reid.formats.classes.image_folder import ImageFolder
    from gluon_reid.retrieval import Embeddings, draw_matches, embed, search
    from gluon_reid.retrieval.searching import check_search, require_room

    gallery = Embeddings.load(args.embeddings)
    gallery.require_model(model.identity, args.embeddings)
    check_search(args.top, args.threshold)
    queries = [
        path
        for query in args.queries
        for path in (ImageFolder(query).paths if os.path.isdir(expand(query)) else [query])
    ]
    if args.picture:
        files = [model.source or args.checkpoint, args.embeddings, *queries]
        refuse_overwriting(args.picture, files, gallery.paths)
        most = 0 if args.threshold is not None else min(args.top, len(gallery))
        require_room(args.picture, len(queries) * (1 + most))
    embedded = embed(model, queries, flip=gallery.flip, progress="queries")
    found = search(model, gallery, embedded, args.top, args.metric, threshold=args.threshold)
    results = [(query, matches) for query, (_, matches) in zip(queries, found, strict=True)]
    if args.json:
        entries = [{"query": q, "matches": [m._asdict() for m in found]} for q, found in results]
        print(json.dumps(entries, indent=2))
    else:
        for query, matches in results:
            print(printable(query))
            print(
                "rank  distance  path" if matches else f"nobody matches within {args.threshold:g}"
            )
            for place, match in enumerate(matches, 1):
                print(f"{place:4}  {match.distance:8.4f}  {printable(match.path)}")
    if args.picture:
        print(f"wrote {printable(draw_matches(results, args.picture))}", file=sys.stderr)
    return 0
