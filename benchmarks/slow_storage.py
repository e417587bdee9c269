"""Two workers on storage that takes 5 ms to open each file, against the same on the local disk.

The delay is put into the C library's `open`, so this needs Linux and a C compiler.
"""

import os
import subprocess
import sys
import tempfile
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import alternate, record, seconds

IMAGES, ROUNDS, SLOW = 6400, 3, "slow-storage"
DELAY = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
#define DELAYED(name) int name(const char *path, int flags, int mode) { \\
    static int (*real)(const char *, int, int); \\
    if (!real) real = dlsym(RTLD_NEXT, #name); \\
    if (strstr(path, "/slow-storage/")) usleep(5000); \\
    return real(path, flags, mode); }
DELAYED(open)
DELAYED(open64)
"""


def rate(loader: gr.DataLoader[Any]) -> float:
    return IMAGES / seconds(partial(deque, loader, 0))


def measure(folder: Path) -> None:
    market = os.environ.get("MARKET1501_ROOT") or gr.make_synthetic_market(folder / "market")
    paths = np.resize(list(gr.Market1501(market).paths), IMAGES)
    loaders = {}
    for place in "local", SLOW:
        (folder / place).mkdir()
        links = [folder / place / f"{number}.jpg" for number in range(IMAGES)]
        for link, path in zip(links, paths, strict=True):
            link.symlink_to(path)
        dataset = gr.ImageList(links, range(IMAGES), transform=gr.transforms.reid_train())
        for kind in "threads", "processes":
            loaders[kind, place] = gr.DataLoader(
                dataset, 64, shuffle=True, num_workers=2, thread_pool=kind == "threads"
            )
    for kind in "threads", "processes":
        turns = {place: partial(rate, loaders[kind, place]) for place in ("local", SLOW)}
        first, rates = alternate(turns, 1), alternate(turns, ROUNDS)
        job = f"Slow storage, two {kind}"
        record(job, "local", rates["local"], "images/s")
        record(job, "5 ms a file, first epoch", first[SLOW], "images/s")
        record(job, "5 ms a file", rates[SLOW], "images/s")
        record(job, "against local", list(np.divide(rates[SLOW], rates["local"])), "times as fast")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "delay.so")
        compiler = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-", "-ldl"]
        subprocess.run(compiler, input=DELAY, text=True, check=True)
        command = [sys.executable, "-m", "benchmarks.slow_storage", "--delayed", folder]
        subprocess.run(command, env=os.environ | {"LD_PRELOAD": library}, check=True)


if __name__ == "__main__":
    measure(Path(sys.argv[2])) if sys.argv[1:2] == ["--delayed"] else main()
