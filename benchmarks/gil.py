"""The share of loading time for which the GIL is held, and what a busy Python thread costs.

python -m benchmarks.gil [--market ROOT] [--coco JSON FOLDER] [--only NAME] [--seconds 0.5]

Each stretch that a kernel runs without the GIL is timed, in CPU time. Everything else counts as
held, even where NumPy or a decoder lets go of it, so the share is an upper bound. It needs a Unix.
"""

import argparse
import ctypes
import os
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types
from PIL import Image

import gluon_reid as gr
from benchmarks.measure import record
from gluon_reid import transforms as T
from gluon_reid.images.native import viewer


def time_kernels() -> np.ndarray:
    """Totals that kernels loaded from now on add to: microseconds without the GIL, and calls."""
    totals, longs_at = np.zeros(2, np.int64), viewer(np.int64)
    address, clock = totals.ctypes.data, types.ExternalFunction("clock", types.long_())
    release, regain = ctypes.pythonapi.PyEval_SaveThread, ctypes.pythonapi.PyEval_RestoreThread
    release.argtypes, release.restype = [], ctypes.c_ssize_t
    regain.argtypes, regain.restype = [ctypes.c_ssize_t], None

    @numba.cfunc(types.intp())
    def timed_release() -> int:
        state = release()
        longs_at(address)[0] -= clock()
        return state

    @numba.cfunc(types.void(types.intp))
    def timed_regain(state: int) -> None:
        longs_at(address)[0] += clock()
        longs_at(address)[1] += 1
        regain(state)

    binding.add_symbol("PyEval_SaveThread", timed_release.address)
    binding.add_symbol("PyEval_RestoreThread", timed_regain.address)
    return totals


def jobs(market: Path, coco: list[Path] | None, folder: Path) -> Iterator[tuple[str, Any, int]]:
    """Names, datasets and batch sizes."""
    resize, last = T.Resize(height=256, width=128), T.Normalize()
    for name, steps in {
        "reid_train": T.reid_train(),
        "reid_train, strong": T.reid_train(strong=True),
        "reid_test": T.reid_test(),
        "jitter and rotation": T.reid_train(jitter=0.2, rotation=10),
        "RandAugment": [resize, T.RandAugment(), last],
        "RandomApply": [resize, T.RandomApply(T.ColorJitter(0.4, 0.4, 0.4), 0.8), last],
        "MixUp": [resize, T.MixUp(num_classes=751), last],
        "CutMix": [resize, T.CutMix(num_classes=751), last],
        "classification_train": T.classification_train(),
    }.items():
        yield name, gr.Market1501(market, transform=T.Compose(steps)), 64
    pngs = [folder / f"{number}.png" for number in range(128)]
    for png, path in zip(pngs, gr.Market1501(market).paths, strict=False):
        Image.fromarray(gr.read_image(path)).save(png)
    yield "reid_train on PNGs", gr.ImageList(pngs, range(128), transform=T.reid_train()), 64
    for name, steps in {
        "detection_train": T.detection_train(height=640, width=640),
        "detection_train, strong": T.detection_train(height=640, width=640, strong=True),
        "RandomIoUCrop": [T.RandomIoUCrop(), T.detection_train(height=300, width=300)],
    }.items():
        if coco:
            yield name, gr.CocoDetection(*coco, T.Compose(steps)), 16


def batches_of(dataset: Any, batch_size: int) -> Iterator[Any]:
    rows = np.arange(max(len(dataset), 32 * batch_size)) % len(dataset)
    options: Any = {"shuffle": True, "last_batch": "discard", "num_workers": 0, "arrays": "numpy"}
    return chain.from_iterable(repeat(gr.DataLoader(dataset.sample(rows), batch_size, **options)))


def count_for(batches: Iterable[Any], seconds: float, clock: Any) -> tuple[int, float]:
    """How many batches came in at least so many seconds, and how long they took."""
    start = clock()
    count = next(n for n, _ in enumerate(batches, 1) if clock() - start >= seconds)
    return count, clock() - start


def beside_busy_thread(batches: Iterable[Any], seconds: float) -> float:
    """Batches for each second, while another thread runs Python without a pause."""
    done = threading.Event()
    busy = threading.Thread(target=lambda: all(not done.is_set() for _ in repeat(None)))
    busy.start()
    try:
        count, took = count_for(batches, seconds, time.perf_counter)
    finally:
        done.set()
        busy.join()
    return count / took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--market", type=Path, default=os.environ.get("MARKET1501_ROOT"))
    parser.add_argument("--coco", type=Path, nargs=2)
    parser.add_argument("--only", default="")
    parser.add_argument("--seconds", type=float, default=0.5)
    args, totals = parser.parse_args(), time_kernels()
    with tempfile.TemporaryDirectory() as folder:
        market = args.market or gr.make_synthetic_market(Path(folder, "market"))
        for name, dataset, size in jobs(market, args.coco, Path(folder)):
            if args.only not in name:
                continue
            batches = batches_of(dataset, size)
            for _ in range(80 if name == "reid_train" else 8):  # compiles, and fills the caches
                next(batches)
            totals[:] = 0
            count, took = count_for(batches, args.seconds, time.process_time)
            job = f"GIL, {name}"
            record(job, "held", [100 * (1 - totals[0] / 1e6 / took)], "%")
            record(job, "released", [totals[1] / count], "times a batch")
            record(job, "alone", [size * count / took], "images a CPU second")
            busy = size * beside_busy_thread(batches, args.seconds)
            record(job, "beside a busy thread", [busy], "images/s")


if __name__ == "__main__":
    main()
