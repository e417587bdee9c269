"""Datasets and probes that the loader's tests share. Worker processes import this module."""

import gc
import multiprocessing
import os
import random
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from gluon_reid.backend import gluon_bases, map_arrays, to_numpy
from tests.helpers import mx

INLINE = {"num_workers": 0}
THREADS = {"num_workers": 2, "thread_pool": True}
FORK = {"num_workers": 2, "start_method": "fork"}
_WORKERS = [
    pytest.param(THREADS, id="threads"),
    pytest.param(FORK, id="fork", marks=pytest.mark.posix),
]
every_kind = pytest.mark.parametrize("kind", [pytest.param(INLINE, id="inline"), *_WORKERS])
with_workers = pytest.mark.parametrize("kind", _WORKERS)


class Numbers(gluon_bases.Dataset):
    """A user's own dataset. Sample `i` is `size` copies of `i`; `faults[i]()` runs before it."""

    def __init__(self, length=24, size=2, faults=None):
        self.paths = [f"/data/{index}.jpg" for index in range(length)]
        self.size = size
        self.faults = faults or {}

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        if index in self.faults:
            self.faults[index]()
        return np.full(self.size, index, np.int32)


class _Shuffled(list):
    def __init__(self, length):
        super().__init__(range(length))

    def __iter__(self):
        return iter(np.random.permutation(len(self)).tolist())


# Another library's sampler, which draws from NumPy's global generator.
Shuffled = mx.gluon.data.RandomSampler if mx else _Shuffled


def framework_draw():
    return mx.nd.random.uniform().asscalar() if mx else np.float32(np.random.rand())


class Draws(Numbers):
    """One draw from each global generator."""

    def __getitem__(self, index):
        return random.random(), np.random.rand(), framework_draw()


def once(marker, action):
    """A fault that happens only the first time, in whichever process."""

    def fault():
        if not marker.exists():
            marker.touch()
            action()

    return fault


def raising(error):
    def fault():
        raise error

    return fault


def indices(batches):
    return [to_numpy(batch)[:, 0].tolist() for batch in batches]


def contents(batches):
    """Batches as values that compare equal only if they are bit-identical."""

    def exact(array):
        array = to_numpy(array)
        return array.shape, array.dtype.str, array.tobytes()

    return [map_arrays(exact, batch) for batch in batches]


def worker_pids():
    children = multiprocessing.active_children()
    return sorted(child.pid for child in children if child.name.startswith("gluon_reid"))


def ring_mappings(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:gluon_reid")


def ring_bytes(pid):
    """The memory that a worker's ring takes."""
    links = [link for link in Path(f"/proc/{pid}/fd").iterdir() if "memfd" in os.readlink(link)]
    return sum(link.stat().st_blocks * 512 for link in links)


def resources():
    if mx:
        mx.nd.waitall()
    gc.collect()
    process = psutil.Process()
    return worker_pids(), process.num_fds(), ring_mappings()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def start_script(folder, source, launcher=(), mxnet=True, **options):
    script = folder / "script.py"
    header = "import gluon_reid as gr\nfrom tests.loader.helpers import *\n"
    if not mxnet:  # It takes each process seconds to import.
        header = "import sys\nsys.modules['mxnet'] = None\n" + header
    script.write_text(header + textwrap.dedent(source))
    return subprocess.Popen(
        [*launcher, sys.executable, str(script)],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def run_script(folder, source, launcher=(), mxnet=True):
    """The exit status, output and error output of a script."""
    with start_script(folder, source, launcher, mxnet) as script:
        try:
            out, err = script.communicate(timeout=120)
        finally:
            script.kill()
    return script.returncode, out, err
