"""`gluon-reid evaluate`: the scores of a model on re-ID sets, or of two embeddings files."""

import argparse
import json
import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.cli import model_options, scored_sets
from gluon_reid.cli.scored_sets import ScoredSet, shareable
from gluon_reid.core.errors import DataError, printable, require_int
from gluon_reid.metrics import Scores, evaluate, evaluate_distances, evaluate_single_shot, rerank
from gluon_reid.metrics.pictures import draw_ranking, worst_queries
from gluon_reid.metrics.reports import Chapter, Table, aligned, write_report


class _Result(NamedTuple):
    """One set's scores. `rival` has those of the model given as `--against`."""

    scored: ScoredSet
    trials: int | None
    plain: Scores
    reranked: Scores | None
    rival: Scores | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scored_sets.add_arguments(parser)
    add = parser.add_argument
    add("--rerank", action="store_true", help="also score after k-reciprocal re-ranking")
    add("--against", metavar="MODEL", help="compare with this model, on the same queries")
    add(
        "--trials",
        type=int,
        metavar="N",
        help="average N random galleries with one image of each identity (default: 10 for "
        "VehicleID, else the dataset's own gallery)",
    )
    add("--picture", metavar="FILE", help="draw queries beside their matches, such as ranking.png")
    model_options.add_report_argument(parser, "the worst queries")


def run(args: argparse.Namespace) -> int:
    if args.trials is not None:
        require_int("--trials", args.trials)
    if args.picture and len(args.data or ()) > 1:
        raise DataError("--picture draws one set; for several, use --report FILE.html")
    model_options.check_report(args)
    results = [_result(args, *each) for each in scored_sets.read(args, args.against)]
    if args.json:
        for note in (note for each in results for note in each.scored.notes):
            print(note, file=sys.stderr)
        entries = list(map(_as_dict, results))
        print(json.dumps(entries if entries[1:] else entries[0], indent=2))
    else:
        for each in results:
            title = [f"\n{printable(each.scored.source['data'])}"] if results[1:] else []
            table = aligned(_camera_table(each))
            print(*title, *map(printable, _lines(each, args.metric) + table), sep="\n")
    if args.picture:
        picture = draw_ranking(*results[0].scored[:2], args.picture, args.metric)
        print(f"wrote {printable(picture)}", file=sys.stderr)
    if args.report:
        heading = f"Scores of {results[0].scored.source['model']}"
        chapters = (_chapter(each, args.metric) for each in results)
        sets = (
            [*args.query, *args.gallery]
            if args.query
            else [r.scored.source["data"] for r in results]
        )
        sources = filter(None, [args.checkpoint, args.against, *sets])
        page = write_report(args.report, heading, chapters, sources)
        print(f"wrote {printable(page)}", file=sys.stderr)
    return 0


def _result(args: argparse.Namespace, scored: ScoredSet, rival: ScoredSet | None = None) -> _Result:
    trials = args.trials or scored.trials
    if trials and (scored.query.cameras is not None or args.leave_one_out):
        raise DataError(
            "--trials draws its own galleries, without regard to cameras; add --ignore-cameras, "
            "and leave out --leave-one-out"
        )
    return _Result(
        scored,
        trials,
        replace(_score(scored, args.metric, trials), closed_set=scored.closed_set),
        _score(scored, args.metric, trials, reranks=True) if args.rerank else None,
        _score(rival, args.metric, trials) if rival else None,
    )


def _score(scored: ScoredSet, metric: str, trials: int | None, reranks: bool = False) -> Scores:
    features = scored.query.features, scored.gallery.features
    if trials:
        pids = np.concatenate([scored.query.pids, scored.gallery.pids])
        return evaluate_single_shot(
            np.concatenate(features), pids, trials=trials, metric=metric, rerank=reranks
        )
    if reranks:
        return evaluate_distances(rerank(*features, metric=metric), **scored.labels)
    return evaluate(*features, metric=metric, **scored.labels)


def _lines(result: _Result, metric: str) -> list[str]:
    scored, trials, plain, reranked, rival = result
    lines = [f"{scored}; the mean of {trials} drawn galleries" if trials else str(scored)]
    for name, scores in ((metric, plain), ("re-ranked", reranked), ("against", rival)):
        if scores:
            lines += [f"{name:10} {scores}", f"{'  95%':10} {scores.describe_intervals()}"]
    if rival:
        for name in "rank1", "mAP":
            value, low, high = (100 * each for each in plain.compare(rival)[name])
            verdict = (
                "better than" if low > 0 else "worse than" if high < 0 else "not clearly unlike"
            )
            lines.append(
                f"difference in {name.replace('rank', 'rank-')} {value:+.1f} points (95%: "
                f"{low:+.1f} to {high:+.1f}): {verdict} {scored.source['against']['model']}"
            )
    return lines


def _by_camera(result: _Result) -> list[dict[str, Any]]:
    cameras, queries = result.scored.query.cameras, result.plain.queries
    if cameras is None:
        return []
    masks = {camera: cameras[queries.rows] == camera for camera in np.unique(cameras[queries.rows])}
    return [
        {"camera": int(camera), "queries": int(own.sum())}
        | {name: float(values[own].mean()) for name, values in queries.by_name().items()}
        for camera, own in masks.items()
    ]


def _camera_table(result: _Result) -> Table:
    rows = [
        [str(row["camera"]), f"{row['queries']:,}", f"{row['rank1']:.1%}", f"{row['mAP']:.1%}"]
        for row in _by_camera(result)
    ]
    return [["camera", "queries", "rank-1", "mAP"], *rows] if rows else []


def _as_dict(result: _Result) -> dict[str, Any]:
    def figures(scores: Scores) -> dict[str, Any]:
        return {**scores.as_dict(), "intervals": scores.intervals}

    scored, trials, plain, reranked, rival = result
    entry = scored.source | figures(plain)
    if reranked:
        entry["reranked"] = figures(reranked)
    if rival:
        difference = {name: each._asdict() for name, each in plain.compare(rival).items()}
        entry["against"] = entry["against"] | figures(rival) | {"difference": difference}
    if not trials:  # Each trial has other queries.
        query, own = scored.query, plain.queries
        entry["cameras"] = _by_camera(result)
        entry["queries"] = [
            {
                "path": shareable(query.images.paths[row]),
                "identity": query.name(row),
                "AP": ap,
                "rank": rank,
            }
            for row, ap, rank in zip(own.rows, own.ap, own.first_ranks.tolist(), strict=True)
        ]
    return entry


def _chapter(result: _Result, metric: str) -> Chapter:
    scored = result.scored
    shown = _score(scored, metric, None) if result.trials else result.plain
    strips = worst_queries(scored.query, scored.gallery, shown.queries, metric)
    legend = (
        f"The worst {len(strips):,} of {shown.scored_queries:,} queries follow, before re-ranking. "
        "Each has its nearest images, and then in orange some true matches that it missed."
    )
    tables = list(filter(None, [_camera_table(result)]))
    return Chapter(scored.source["data"], [*_lines(result, metric), legend], tables, strips)
