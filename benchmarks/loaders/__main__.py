"""gluon_reid's loader beside OpenCV, kornia-rs, TurboLoader, GluonCV and others, in one run."""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from benchmarks.loaders.driver import Contestant, NotInstalledError
from benchmarks.loaders.inputs import Inputs
from benchmarks.loaders.jobs import BASELINE, JOBS, Job
from benchmarks.measure import alternate, compare, record


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loaders", description=__doc__)
    parser.add_argument("--market", default=os.environ.get("MARKET1501_ROOT"), metavar="ROOT")
    parser.add_argument("--coco", nargs=2, default=(None, None), metavar=("JSON", "IMAGES"))
    python = {"metavar": "PYTHON", "default": sys.executable}
    parser.add_argument("--peers", help="has the peers that do not need MXNet", **python)
    parser.add_argument("--torch", help="has PyTorch and gluon_reid's requirements", **python)
    parser.add_argument("--baseline", type=Path, metavar="PATH", help="another checkout to beat")
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="contestants to run")
    parser.add_argument("--rounds", type=int, help="for every job")
    parser.add_argument("--seconds", type=float, help="the least that a round lasts")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "gluon_reid/__init__.py").is_file():
        parser.error(f"--baseline: {options.baseline} does not hold the folder gluon_reid")
    return options


def start_contestants(
    job: Job, inputs: Inputs, options: argparse.Namespace, stack: ExitStack
) -> dict[str, Contestant]:
    contestants = {}
    for name, target in job.contestants.items():
        if options.only and name not in options.only:
            continue
        if name == BASELINE and not options.baseline:
            print(f"{name} is left out, since --baseline was not given")
            continue
        python = sys.executable if target.startswith(("our", "mxnet")) else options.peers
        if target == "ours:torch_arrays":
            python = options.torch
        checkout = options.baseline if name == BASELINE else None
        try:
            contestants[name] = Contestant(python, target, inputs, job.one_thread, checkout)
        except NotInstalledError as missing:
            print(f"{name} is left out, since {python} has no {missing}")
        else:
            print(f"{name} uses: {contestants[name].label}")
            stack.callback(contestants[name].close)
    return contestants


def run_job(job: Job, inputs: Inputs, options: argparse.Namespace) -> None:
    seconds = options.seconds or (1 if job.one_thread else 2)
    with ExitStack() as stack:
        contestants = start_contestants(job, inputs, options, stack)
        turns = {name: partial(each.measure, seconds) for name, each in contestants.items()}
        if not turns:
            return
        rounds = alternate(turns, options.rounds or job.rounds)
    cpu = {name: [each.cpu_ms for each in own] for name, own in rounds.items()}
    if job.one_thread:
        compare(job.title, cpu, "CPU ms")
        return
    compare(job.title, {name: [each.ms for each in own] for name, own in rounds.items()}, "ms")
    for name, each in contestants.items():
        record(job.title, name, cpu[name], "CPU ms")
        record(job.title, name, [each.peak_mb], "MB at peak")


def main() -> None:
    options = parse_arguments()
    # The comparison is for two cores, however many the machine has.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder))
        coco = cache(partial(inputs.prepare_detection, *options.coco))
        prepare = {
            "market": cache(partial(inputs.prepare_reid, options.market)),
            "coco": coco,
            "photos": cache(lambda: inputs.prepare_photos(coco())),
        }
        for job in (JOBS[name] for name in options.jobs):
            print(f"\n{job.title}, for each image: {prepare[job.images]()}", flush=True)
            run_job(job, inputs, options)


if __name__ == "__main__":
    main()
