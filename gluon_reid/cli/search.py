"""`gluon-reid search`: the embedded images that are most like a query image."""

import argparse
import atexit
import gc
import json
import os
import sys
from collections.abc import Sequence

from gluon_reid.cli import model_options
from gluon_reid.core.errors import DataError, Report, printable
from gluon_reid.core.files import expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.formats.common.image_listing import list_photos


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_model_arguments(parser)
    parser.add_argument("embeddings", help="a file that `gluon-reid embed` wrote with that model")
    parser.add_argument(
        "queries",
        nargs="+",
        metavar="query",
        help="an image, a folder of images, or a path from earlier results",
    )
    parser.add_argument(
        "--together", action="store_true", help="all the queries show one person: search once"
    )
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="matches to list for each query"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="DISTANCE",
        help="list only matches within this distance, which `gluon-reid calibrate` finds "
        "(default: no limit)",
    )
    model_options.add_metric_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--picture", metavar="FILE", help="also draw the matches, such as out.png")


def run(args: argparse.Namespace) -> int:
    # Collecting garbage during the imports and at exit would take a fifth of the time.
    atexit.register(gc.freeze)
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        return _search(args)
    finally:
        gc.set_threshold(*thresholds)


def _search(args: argparse.Namespace) -> int:
    model = model_options.load(args)
    from gluon_reid.retrieval import Embeddings, searching

    gallery = Embeddings.load(args.embeddings)
    gallery.require_model(model, args.embeddings)
    searching.check_search(args.top, args.threshold)
    queries = [path for query in args.queries for path in _images_in(query)]
    searches = queries[:1] if args.together else queries
    if args.picture:
        files = [model.source or args.checkpoint, args.embeddings, *queries]
        refuse_overwriting(args.picture, files, gallery.paths)
        most = 0 if args.threshold is not None else min(args.top, len(gallery))
        searching.require_room(args.picture, len(searches) * (1 + most))
    features = searching.query_features(model, gallery, queries)
    if args.together:
        features = searching.averaged(features, args.metric)
    found = searching.matches_of(features, gallery, args.top, args.metric, args.threshold)
    results = list(zip(searches, found, strict=True))
    others = f" and {len(queries) - 1} more" if len(queries) > len(searches) else ""
    if args.json:
        entries = [{"query": q, "matches": [m._asdict() for m in found]} for q, found in results]
        print(json.dumps(entries, indent=2))
    else:
        for query, matches in results:
            print(printable(query) + others)
            print(
                "rank  distance  path" if matches else f"nobody matches within {args.threshold:g}"
            )
            for place, match in enumerate(matches, 1):
                print(f"{place:4}  {match.distance:8.4f}  {printable(match.path)}")
    if args.picture:
        picture = searching.draw_matches(results, args.picture)
        print(f"wrote {printable(picture)}", file=sys.stderr)
    return 0


def _images_in(query: str) -> Sequence[str]:
    if not os.path.isdir(expand(query)):
        return [query]
    if not (paths := list_photos(expand(query), report := Report(), True)):
        raise DataError(f"{query}: holds no images; give an image, or a folder of them")
    report.warn(query)
    return [str(expand(query) / name) for name in paths]
