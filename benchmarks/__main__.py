"""Run benchmarks, each in its own process, and write their figures as JSON.

    python -m benchmarks --json figures.json
    python -m benchmarks padding "loaders --jobs preset" --json figures.json

Without names it runs all that need no argument, which takes over an hour. One that fails, for lack
of a peer for instance, is reported with its exit status, and the others still run.
"""

import argparse
import json
import os
import pkgutil
import platform
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil

import gluon_reid
from benchmarks.measure import FIGURES

ROOT = Path(__file__).parents[1]
NAMES = sorted(
    {module.name for module in pkgutil.iter_modules([str(ROOT / "benchmarks")])}
    - {"__main__", "measure"}
)
NEED_ARGUMENTS = ("buckets", "reduced_decoding")


def machine() -> dict[str, Any]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": platform.platform(),
    }


def versions() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "gluon_reid": gluon_reid.__version__,
        "packages": dict(sorted((each.name, each.version) for each in distributions())),
    }


def run(command: str) -> dict[str, Any]:
    """Run one benchmark, given as its name and any arguments, and collect what it records."""
    name, *arguments = shlex.split(command)
    print(f"\n== {command}", flush=True)
    start = time.perf_counter()
    with tempfile.NamedTemporaryFile("r") as lines:
        status = subprocess.call(
            [sys.executable, "-m", f"benchmarks.{name}", *arguments],
            env=os.environ | {FIGURES: lines.name},
        )
        figures = [json.loads(line) for line in lines]
    return {
        "command": command,
        "exit_status": status,
        "seconds": round(time.perf_counter() - start),
        "figures": [each | {"median": statistics.median(each["values"])} for each in figures],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("commands", nargs="*", metavar="NAME", help="\n".join(NAMES))
    parser.add_argument("--json", type=Path, metavar="FILE", help="written after each benchmark")
    options = parser.parse_args()
    commands = options.commands or [name for name in NAMES if name not in NEED_ARGUMENTS]
    for command in commands:
        if command.partition(" ")[0] not in NAMES:
            parser.error(f"{command!r} is no benchmark; choose from {', '.join(NAMES)}")
    runs: list[dict[str, Any]] = []
    report = {"machine": machine(), "versions": versions(), "benchmarks": runs}
    for command in commands:
        runs.append(run(command))
        if options.json:
            partial_file = options.json.with_name(f"{options.json.name}.partial")
            partial_file.write_text(json.dumps(report, indent=1) + "\n")
            partial_file.replace(options.json)
    if failed := [each["command"] for each in runs if each["exit_status"]]:
        raise SystemExit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
