"""The time from a new process to its first batch, with and without Numba's cache.

Every run has Python's bytecode, as after `pip install`. uv writes none unless asked, and compiling
Numba and MXNet anew for each process would take longer than all else in a warm start.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gluon_reid as gr
from benchmarks.measure import alternate, record

FIRST_BATCH = """
import sys, time
import gluon_reid as gr
dataset = gr.Market1501(sys.argv[1], transform=gr.transforms.reid_train())
next(iter(gr.DataLoader(dataset, 64, num_workers=2)))
print(time.monotonic())
"""
WITHOUT_MXNET = "import sys; sys.modules['mxnet'] = None" + FIRST_BATCH
GLUONCV = "import gluon_reid; gluon_reid.import_gluoncv(); import time; print(time.monotonic())"


def run(script: str, root: Path, cache: Path | None) -> float:
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache or empty)}
        command = [sys.executable, "-c", script, str(root)]
        start = time.monotonic()  # one clock for all processes
        return float(subprocess.check_output(command, env=environment)) - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root, cache = gr.make_synthetic_market(Path(folder, "data")), Path(folder, "cache")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        for script in (FIRST_BATCH, GLUONCV):
            run(script, root, cache)
        turns = {
            "first batch, cold cache": partial(run, FIRST_BATCH, root, None),
            "first batch, warm cache": partial(run, FIRST_BATCH, root, cache),
            "the same without MXNet": partial(run, WITHOUT_MXNET, root, cache),
            "importing GluonCV alone": partial(run, GLUONCV, root, cache),
        }
        for name, values in alternate(turns, 3).items():
            record("start-up", name, values, "s")


if __name__ == "__main__":
    main()
