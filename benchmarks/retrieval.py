"""`embed` beside `encode`, a search beside exact faiss, the command, and the file's memory.

    python -m benchmarks.retrieval [JOB ...] [--model FILE.onnx] [--release FOLDER]

faiss takes part if `faiss-cpu` is installed. `--release` is a checkout of another version, whose
`search` command then runs too. The search needs about 4.5 GB.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import gluon_reid as gr
from benchmarks import measure
from gluon_reid.core.columns import Strings

WIDTH, SEARCHED, STORED = 512, 1_000_000, 250_000
# Each version writes the gallery that its own command reads.
WRITE = f"""
import sys, numpy as np, gluon_reid as gr
model, out = gr.load_model(sys.argv[1]), sys.argv[2]
features = np.random.default_rng(0).random(({STORED}, model.dimensions), np.float32)
from gluon_reid.core.columns import Strings
paths = Strings((f"{{row}}.jpg" for row in range({STORED})), out + "-photos/")
gr.Embeddings(features, paths, model.identity).save(out)
"""


def generated(rows: int) -> gr.Embeddings:
    features = np.random.default_rng(0).random((rows, WIDTH), np.float32)
    return gr.Embeddings(features, Strings(f"{row}.jpg" for row in range(rows)), "generated")


def write_model(path: Path) -> Path:
    """Three strided convolutions, far lighter than a re-ID network, so our own costs show."""
    from onnx import TensorProto, helper, numpy_helper, save

    random, widths = np.random.default_rng(0), (3, 32, 128, WIDTH)
    nodes, weights = [helper.make_node("GlobalAveragePool", ["x3"], ["features"])], []
    for n in reversed(range(3)):
        values = random.standard_normal((widths[n + 1], widths[n], 3, 3), np.float32)
        weights.append(numpy_helper.from_array(values, f"w{n}"))
        nodes.insert(0, helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"x{n + 1}"], strides=[2, 2]))
    images = helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["n", 3, 128, 64])
    features = helper.make_tensor_value_info("features", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "light", [images], [features], weights)
    versions = {"ir_version": 7, "opset_imports": [helper.make_opsetid("", 13)]}
    model = helper.make_model(graph, **versions)
    record = {"version": 1, "model": "light", "height": 128, "width": 64}
    levels = {"mean": [0.5] * 3, "std": [0.25] * 3}
    helper.set_model_props(model, {"preprocessing": json.dumps(record | levels)})
    save(model, path)
    return path


def photos(folder: Path) -> list[Path]:
    root = os.environ.get("MARKET1501_ROOT") or gr.make_synthetic_market(folder / "market")
    return list(map(Path, gr.Market1501(root).paths[:192]))


def embed(args: argparse.Namespace, folder: Path) -> None:
    model, paths = gr.load_model(args.model), photos(folder)
    runs = {"embed": partial(gr.embed, model, paths), "encode": partial(model.encode, paths)}
    measure.race("features of a file", runs, items=len(paths))


def search(args: argparse.Namespace, folder: Path) -> None:
    gallery = generated(SEARCHED)
    features = gallery.features
    features /= np.sqrt(np.einsum("ij,ij->i", features, features))[:, None]  # as the peers need
    query = features[0] + features[1]
    runs = {
        "search": lambda: [match.row for match in gr.search(None, gallery, query)],
        "NumPy product": lambda: np.argpartition(-(features @ query), 10)[:10].tolist(),
    }
    if find_spec("faiss"):
        import faiss

        index = faiss.IndexFlatIP(WIDTH)
        index.add(features)
        runs["faiss IndexFlatIP"] = lambda: index.search(query[None], 10)[1][0].tolist()
    assert len({frozenset(run()) for run in runs.values()}) == 1
    measure.race(f"one query in {SEARCHED:,} x {WIDTH}", runs)


def command(args: argparse.Namespace, folder: Path) -> None:
    def python(source: object, *arguments: object) -> float:
        before, environment = os.times(), os.environ | {"PYTHONPATH": str(source)}
        line = [sys.executable, *map(str, arguments)]
        subprocess.run(line, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        return sum(os.times()[2:4]) - sum(before[2:4])

    sources = {"ours": Path(gr.__file__).parents[1], "release": args.release}
    runs, query = {}, photos(folder)[0]
    for name, source in sources.items():
        if source:
            python(source, "-c", WRITE, args.model, folder / name)
            runs[name] = partial(
                python, source, "-m", "gluon_reid", "search", args.model, name, query
            )
            runs[name]()  # compiles
    measure.compare(f"the search command, {STORED:,} rows", measure.alternate(runs, 5), "CPU s")


def peak_share(path: Path, saves: bool) -> float:
    """The peak of saving or of opening, with the features themselves, over their size."""
    load, start = gr.Embeddings.load, measure.resident_mb()
    embeddings = generated(STORED) if saves else None
    measure.reset_peak()
    embeddings.save(path) if embeddings else load(path)
    return (measure.peak_mb() - start) / (4e-6 * STORED * WIDTH)


def memory(args: argparse.Namespace, folder: Path) -> None:
    for name, saves in (("saving", True), ("opening", False)):
        share = measure.in_fresh_process(peak_share, folder / "stored", saves)
        measure.record(f"embeddings of {STORED:,} rows", name, [share], "times their size")


def main() -> None:
    jobs = {job.__name__: job for job in (embed, search, command, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--model", type=os.path.abspath)
    parser.add_argument("--release", type=os.path.abspath)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.model = args.model or write_model(Path(folder, "model.onnx"))
        for name in args.jobs or jobs:
            jobs[name](args, Path(folder))


if __name__ == "__main__":
    main()
