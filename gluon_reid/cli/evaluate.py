"""`gluon-reid evaluate`: the scores of a model on a re-ID set, or of two embeddings files."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gluon_reid.cli import scored_sets
from gluon_reid.core.errors import DataError, printable, require_int

if TYPE_CHECKING:
    from gluon_reid.metrics import Scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scored_sets.add_arguments(parser)
    parser.add_argument("--rerank", action="store_true", help="add k-reciprocal re-ranking")
    parser.add_argument(
        "--trials",
        type=int,
        metavar="N",
        help="average N galleries of one random image an identity (default: 10 for VehicleID)",
    )
    parser.add_argument(
        "--picture", metavar="FILE", help="draw queries beside their matches, such as ranking.png"
    )


def run(args: argparse.Namespace) -> int:
    if args.trials is not None:
        require_int("--trials", args.trials)
    scored = scored_sets.read(args)
    from gluon_reid.metrics.single_shot import trials_for

    trials = args.trials or trials_for(next(iter(scored.datasets), None))
    plain = _score(scored, args.metric, trials, reranks=False)
    reranked = _score(scored, args.metric, trials, reranks=True) if args.rerank else None
    if args.json:
        for note in scored.notes:
            print(note, file=sys.stderr)
        plain = replace(plain, closed_set=scored.closed_set)
        extra = {"reranked": reranked.as_dict()} if reranked else {}
        print(json.dumps({**plain.as_dict(), **extra}, indent=2))
    else:
        drawn = f"; the mean of {trials} drawn galleries" if trials else ""
        print(f"{scored}{drawn}\n{args.metric:10} {plain}")
        if reranked:
            print(f"{'re-ranked':10} {reranked}")
    if args.picture:
        print(f"wrote {printable(_draw(scored, args))}", file=sys.stderr)
    return 0


def _score(
    scored: scored_sets.ScoredSet, metric: str, trials: int | None, reranks: bool
) -> "Scores":
    import numpy as np

    from gluon_reid.metrics import evaluate, evaluate_distances, evaluate_single_shot, rerank

    features, labels = (scored.query.features, scored.gallery.features), scored.labels
    if trials:
        if scored.has_cameras:
            raise DataError(
                "--trials draws galleries without regard to cameras; add --ignore-cameras"
            )
        pids = np.concatenate([labels["query_pids"], labels["gallery_pids"]])
        return evaluate_single_shot(
            np.concatenate(features), pids, trials=trials, metric=metric, rerank=reranks
        )
    if reranks:
        return evaluate_distances(rerank(*features, metric=metric), **labels)
    return evaluate(*features, metric=metric, **labels)


def _draw(scored: scored_sets.ScoredSet, args: argparse.Namespace) -> Path:
    from gluon_reid.images.crops import named_images
    from gluon_reid.metrics.pictures import Side, draw_ranking

    sides = []
    for rows, dataset in zip(scored[:2], scored.datasets or (None, None), strict=True):
        assert rows.pids is not None
        images = named_images(rows.paths) if dataset is None else dataset.images
        cameras = rows.cameras if scored.has_cameras else None
        names = getattr(dataset, "identity_names", None) or {}
        sides.append(Side(rows.features, images, rows.pids, cameras, names))
    return draw_ranking(sides[0], sides[1], args.picture, args.metric)
