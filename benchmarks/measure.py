"""Timing and memory helpers that all benchmarks share. Memory figures need Linux."""

import json
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

FIGURES = "GLUON_REID_FIGURES"  # names a file to which `record` adds each figure, as a line of JSON


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def alternate(
    contestants: Mapping[str, Callable[[], Result]], rounds: int
) -> dict[str, list[Result]]:
    """Run the contestants in turn, so that a noisy spell of the machine hits them all.

    The order changes from round to round, since a turn feels what ran just before it.
    """
    results: dict[str, list[Result]] = {name: [] for name in contestants}
    names = list(contestants)
    for number in range(rounds):
        order = names[number % len(names) :] + names[: number % len(names)]
        for name in order[:: -1 if number % 2 else 1]:
            results[name].append(contestants[name]())
    return results


def summary(values: Sequence[float]) -> str:
    """The median, and the range."""
    median = statistics.median(values)
    spec = ",.0f" if median >= 100 else ".3g"
    return f"{median:{spec}} ({min(values):{spec}} to {max(values):{spec}})"


def record(job: str, name: str, values: Sequence[float], unit: str) -> None:
    """Print one figure of a job, and keep it for `python -m benchmarks`."""
    print(f"{job}: {name}: {summary(values)} {unit}", flush=True)
    if path := os.environ.get(FIGURES):
        figure = {"job": job, "name": name, "unit": unit, "values": list(map(float, values))}
        with open(path, "a") as file:
            print(json.dumps(figure), file=file)


def compare(job: str, costs: Mapping[str, Sequence[float]], unit: str) -> None:
    """Record each contestant's cost, and how many times as fast as it the first one is.

    The ratio is taken within each round.
    """
    ours, *others = costs
    for name, values in costs.items():
        record(job, name, values, unit)
    for name in others:
        ratios = [theirs / own for own, theirs in zip(costs[ours], costs[name], strict=True)]
        record(job, f"{ours} against {name}", ratios, "times as fast")


def race(
    job: str, contestants: Mapping[str, Callable[[], object]], rounds: int = 5, items: int = 1
) -> None:
    """Compare the CPU time of functions that each do the same `items` things. Ours comes first."""

    def cost(function: Callable[[], object]) -> float:
        start = time.process_time()
        function()
        return 1000 * (time.process_time() - start) / items

    for function in contestants.values():
        function()  # compiles, and fills caches
    turns = {name: partial(cost, function) for name, function in contestants.items()}
    compare(job, alternate(turns, rounds), "CPU ms")


def in_fresh_process(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a module-level function in a new interpreter, whose memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _status_mb(key: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"^{key}:\s*(\d+) kB", status, re.MULTILINE)[0]) * 1024 / 1e6


def resident_mb() -> float:
    return _status_mb("VmRSS")


def peak_mb() -> float:
    """The most that was resident since the start, or since `reset_peak`."""
    return _status_mb("VmHWM")


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")
