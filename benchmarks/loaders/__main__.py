"""gluon_reid's loader beside GluonCV, ImageRecordIter, torchvision, DALI and FFCV, in one run."""

import argparse
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.loaders import chart
from benchmarks.loaders.driver import Contestant
from benchmarks.loaders.floor import Floor
from benchmarks.loaders.inputs import Inputs
from benchmarks.measure import alternate, summary

JOBS = {
    "reid": {
        "gluon_reid": "ours:jpeg",
        "gluon_reid, uint8": "ours:uint8",
        "gluon_reid, decoded pack": "ours:decoded_pack",
        "gluon_reid, stock loader": "ours:stock_loader",
        "GluonCV": "mxnet_peers:gluoncv",
        "ImageRecordIter": "mxnet_peers:record_iter",
        "torchvision": "torch_peers:torchvision",
        "DALI": "dali_peers:reid",
        "FFCV, JPEG": "torch_peers:ffcv_jpeg",
        "FFCV, raw": "torch_peers:ffcv_raw",
    },
    "scaling": {
        "gluon_reid, one thread": "ours:one_worker",
        "gluon_reid, two threads": "ours:jpeg",
        "gluon_reid, one process": "ours:one_process",
        "gluon_reid, two processes": "ours:processes",
    },
    "detection": {
        "gluon_reid": "ours:detection",
        "GluonCV": "mxnet_peers:gluoncv_detection",
        "DALI": "dali_peers:detection",
    },
}
# Each is a contestant, its peer, and the ratio aimed at, if any.
TARGETS = {
    "reid": [
        ("gluon_reid", "DALI", 4),
        ("gluon_reid", "FFCV, JPEG", 3),
        ("gluon_reid", "GluonCV", 12),
        ("gluon_reid", "floor", 0.5),
        ("gluon_reid, decoded pack", "FFCV, raw", 5),
        ("gluon_reid, stock loader", "GluonCV", 5),
        ("gluon_reid, uint8", "gluon_reid", None),
    ],
    "scaling": [
        ("gluon_reid, two threads", "gluon_reid, one thread", 1.8),
        ("gluon_reid, two processes", "gluon_reid, one process", 1.8),
        ("floor", "floor, one core", None),
    ],
    "detection": [("gluon_reid", "GluonCV", 3), ("gluon_reid", "DALI", 1)],
}
# The cores on which the floor is measured. One core shows what this machine's second is worth.
FLOOR_CORES = {"reid": [2], "scaling": [1, 2], "detection": []}
# Scaling ratios lie closer to their target than a noisy machine's rounds do to each other.
ROUNDS = {"reid": 7, "scaling": 31, "detection": 7}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loaders", description=__doc__)
    parser.add_argument("--market", default=os.environ.get("MARKET1501_ROOT"), metavar="ROOT")
    parser.add_argument("--coco", nargs=2, default=(None, None), metavar=("JSON", "IMAGES"))
    parser.add_argument("--peers", metavar="PYTHON", help="has torchvision, DALI and FFCV")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="contestants to run")
    parser.add_argument("--rounds", type=int, help="for every job")
    parser.add_argument("--seconds", type=float, default=2, help="the least that a round lasts")
    parser.add_argument("--chart", type=Path, default=Path("runs/loaders.svg"))
    return parser.parse_args()


def run_job(job: str, inputs: Inputs, options: argparse.Namespace) -> dict[str, list[float]]:
    with ExitStack() as stack:
        contestants = {}
        for name, target in JOBS[job].items():
            python = options.peers if target.startswith(("torch", "dali")) else sys.executable
            if not python:
                print(f"{name} is left out, since --peers was not given")
            elif not options.only or name in options.only:
                contestants[name] = Contestant(python, target, inputs)
                stack.callback(contestants[name].close)
        turns = {name: partial(each.measure, options.seconds) for name, each in contestants.items()}
        floors = {"floor" if cores == 2 else "floor, one core": cores for cores in FLOOR_CORES[job]}
        if floors:
            floor = stack.enter_context(closing(Floor(inputs)))
        for name, cores in floors.items():
            turns[name] = partial(floor.measure, options.seconds, cores)
        rounds = alternate(turns, options.rounds or ROUNDS[job])

    rates = {name: [each.images_per_second for each in rounds[name]] for name in contestants}
    print("\n| Contestant | Configuration | Images/s | CPU ms/image | Peak MB |")
    print("|---|---|---|---|---|")
    for name, each in contestants.items():
        cpu = statistics.median(result.cpu_ms_per_image for result in rounds[name])
        print(
            f"| {name} | {each.label} | {summary(rates[name])} | {cpu:.2f} | {each.peak_mb:,.0f} |"
        )
    for name in floors:
        for part in rounds[name][0]:
            values = [each[part] for each in rounds[name]]
            label = floor.label if part == "floor" else f"{part} alone"
            print(f"| {name} | {label} | {summary(values)} | | |")
        rates[name] = [each["floor"] for each in rounds[name]]
    print()
    for ours, peer, target in TARGETS[job]:
        if ours in rates and peer in rates:
            ratios = [a / b for a, b in zip(rates[ours], rates[peer], strict=True)]
            verdict = "met" if statistics.median(ratios) >= (target or 0) else "MISSED"
            aim = f"; target {target}: {verdict}" if target else ""
            print(f"{ours} / {peer}: {summary(ratios)}{aim}")
    return rates


def main() -> None:
    options = parse_arguments()
    # The comparison is for two cores, however many the machine has.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    results, market = {}, ""
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder))
        for job in options.jobs:
            if job == "detection":
                title = f"Detection: {inputs.prepare_detection(*options.coco)}"
            else:
                market = market or inputs.prepare_reid(options.market)
                title = f"{'Re-ID' if job == 'reid' else 'A second worker'}: {market}"
            print(f"\n{title}", flush=True)
            results[title] = run_job(job, inputs, options)
    options.chart.parent.mkdir(parents=True, exist_ok=True)
    chart.draw(results, options.chart)
    print(f"\nChart: {options.chart}")


if __name__ == "__main__":
    main()
