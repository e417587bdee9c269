"""How well `cluster` and `suspect_labels` do on Market-1501, and what a large set costs.

python -m benchmarks.labelling --weights FILE [FILE ...]    # needs MARKET1501_ROOT
python -m benchmarks.labelling --rows 100000                # on generated features
"""

import argparse
import os
import time

import numpy as np
from scipy import sparse

import gluon_reid as gr
from benchmarks.measure import in_fresh_process, peak_mb, record

PEOPLE, WIDTH = 200, 512


def adjusted_rand_index(pids: np.ndarray, groups: np.ndarray) -> float:
    """Each row that stands alone counts as a group of its own."""
    groups = np.where(groups < 0, len(groups) + np.arange(len(groups)), groups)
    table = sparse.coo_matrix((np.ones(len(pids)), (pids, groups))).tocsr()
    counts = table.data, np.bincount(pids), np.bincount(groups), np.array(len(pids))
    both, first, second, pairs = ((each * (each - 1.0)).sum() for each in counts)
    chance = first * second / pairs
    return (both - chance) / ((first + second) / 2 - chance)


def accuracy(weights: str, split: str) -> None:
    dataset = gr.Market1501(os.environ["MARKET1501_ROOT"], split)
    people, counts = np.unique(dataset.pids[dataset.pids > 0], return_counts=True)
    dataset = dataset.sample(
        np.flatnonzero(np.isin(dataset.pids, [*people[:PEOPLE], *people[counts >= 55]]))
    )
    embedded, random = gr.embed(gr.load_model(weights), dataset), np.random.RandomState(0)
    job = f"cluster, {os.path.basename(weights)}"
    for name, chosen, most in [
        (f"{PEOPLE} people", people[:PEOPLE], None),
        ("4 images each", people[:PEOPLE][counts[:PEOPLE] >= 4], 4),
        ("55 to 60 images each", people[counts >= 55], 60),
    ]:
        rows = [random.permutation(np.flatnonzero(dataset.pids == pid))[:most] for pid in chosen]
        some = embedded[np.concatenate(rows)]
        for given, cameras in (("", None), (", with cameras", some.cameras)):
            groups = gr.cluster(some.features, cameras=cameras)
            record(job, name + given, [adjusted_rand_index(some.pids, groups)], "adjusted Rand")
    some, shares = embedded[np.isin(dataset.pids, people[:PEOPLE])], []
    for _ in range(5):
        labels = np.searchsorted(people, some.pids)
        wrong = random.choice(len(labels), len(labels) // 100, replace=False)
        labels[wrong] = (labels[wrong] + random.randint(1, PEOPLE, len(wrong))) % PEOPLE
        suspects = gr.suspect_labels(some.features, labels, top=len(wrong))
        shares.append(np.isin(wrong, [each.row for each in suspects]).mean())
    record(job.replace("cluster", "suspect_labels"), "1% made wrong", shares, "of them come first")


def cost(rows: int) -> tuple[float, float, float]:
    """CPU seconds, the process's peak in MB, and the index, with 20 images of each person."""
    random = np.random.default_rng(0)
    pids = random.integers(rows // 20, size=rows)
    features = random.standard_normal((rows, WIDTH), np.float32)
    features += random.standard_normal((rows // 20, WIDTH), np.float32)[pids]
    gr.cluster(features[:100])  # compiles
    start = time.process_time()
    groups = gr.cluster(features)
    return time.process_time() - start, peak_mb(), adjusted_rand_index(pids, groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", nargs="+", default=[], metavar="FILE")
    parser.add_argument("--split", choices=["train", "gallery"], default="gallery")
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for weights in args.weights:
        in_fresh_process(accuracy, weights, args.split)
    if not args.weights:
        seconds, peak, index = in_fresh_process(cost, args.rows)
        job = f"cluster, {args.rows:,} generated rows"
        record(job, "time", [seconds], "CPU s")
        record(job, "peak memory", [peak], "MB")
        record(job, "accuracy", [index], "adjusted Rand")


if __name__ == "__main__":
    main()
