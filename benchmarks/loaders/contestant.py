"""Runs one contestant in a process of its own, and times it whenever the driver asks.

A contestant is a generator function. It takes `Inputs` and yields a label and an epoch function
for each configuration worth trying; the fastest in a short trial is the one that is measured. An
epoch function yields each batch's images as a NumPy array.
"""

import argparse
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.loaders.inputs import Inputs

Epoch = Callable[[], Iterator[np.ndarray]]
Configurations = Iterator[tuple[str, Epoch]]

_PAGE_BYTES = 4096
# Those that leave normalising to the device.
_UINT8 = ("ours:uint8", "our_chains:mosaic", "ultralytics_chains:")
# A contestant that lacks one of these is left out. Any other failure ends the run.
_OPTIONAL = (
    "_turboloader",
    "cv2",
    "ffcv",
    "gluoncv",
    "kornia_rs",
    "mxnet",
    "nvidia",
    "nvidia.dali",
    "torch",
    "torchvision",
    "ultralytics",
)


def _touch(batch: np.ndarray, dtype: str) -> int:
    """Read every page of a batch, so that none is only promised, and count its images."""
    if batch.dtype != dtype or batch.shape[1] != 3:
        raise ValueError(f"expected {dtype} NCHW, found {batch.dtype} {batch.shape}")
    batch.ravel(order="K")[:: _PAGE_BYTES // batch.itemsize].sum()
    return len(batch)


def _consume(epoch: Epoch, dtype: str, at_least_seconds: float) -> dict[str, float]:
    """Whole epochs."""
    images, start = 0, time.perf_counter()
    while not images or time.perf_counter() - start < at_least_seconds:
        images += sum(_touch(batch, dtype) for batch in epoch())
    return {"images": images, "seconds": time.perf_counter() - start}


def endless(epoch: Epoch) -> Iterator[np.ndarray]:
    while True:
        yield from epoch()


def spend(batches: Iterator[np.ndarray], dtype: str, cpu_seconds: float) -> dict[str, float]:
    """Whole batches, for a loader that does no work ahead. The time is that of all threads."""
    images, start = 0, time.process_time()
    while not images or time.process_time() - start < cpu_seconds:
        images += _touch(next(batches), dtype)
    return {"images": images, "seconds": time.process_time() - start}


def cpu_trial(epoch: Epoch, dtype: str, cpu_seconds: float) -> float:
    """Images per second of CPU time, after a batch that warms it up."""
    next(batches := endless(epoch))
    result = spend(batches, dtype, cpu_seconds)
    return result["images"] / result["seconds"]


def _trial(epoch: Epoch) -> float:
    """Images per second over about a second, once the first batches have warmed it up."""
    images, start = 0, 0.0
    for number, batch in enumerate(epoch()):
        if number <= 8:
            start = time.perf_counter()
            continue
        images += len(batch)
        if time.perf_counter() - start > 1.5:
            break
    return images / (time.perf_counter() - start)


def _serve(options: argparse.Namespace) -> Iterator[dict[str, object]]:
    """The replies: first the configuration, and then a round for each line of the input."""
    module, name = options.target.split(":")
    contestant = getattr(import_module(f"benchmarks.loaders.{module}"), name)
    configurations = contestant(Inputs(options.folder))
    dtype = "uint8" if options.target.startswith(_UINT8) else "float32"
    if options.label:
        label, epoch = next(each for each in configurations if each[0] == options.label)
    else:
        epochs, rates = {}, {}
        for label, epoch in configurations:
            epochs[label] = epoch
            rates[label] = cpu_trial(epoch, dtype, 0.4) if options.one_thread else _trial(epoch)
        print(rates, file=sys.stderr)  # kept in the log
        epoch = epochs[label := max(rates, key=rates.__getitem__)]
    if options.one_thread:
        next(batches := endless(epoch))
    gc.collect()
    yield {"label": label}
    while line := sys.stdin.readline():
        seconds = float(line)
        yield (
            spend(batches, dtype, seconds)
            if options.one_thread
            else _consume(epoch, dtype, seconds)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="MODULE:FUNCTION")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--label", help="of the configuration to serve, without a trial")
    parser.add_argument("--one-thread", action="store_true")
    parser.add_argument("--checkout", help="from which to import gluon_reid")
    options = parser.parse_args()
    if options.checkout:
        sys.path.insert(0, options.checkout)  # `benchmarks` is imported already, and stays ours
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print to standard output
    try:
        for reply in _serve(options):
            print(json.dumps(reply), file=replies)
    except ModuleNotFoundError as error:
        if error.name not in _OPTIONAL:
            raise
        print(json.dumps({"missing": error.name}), file=replies)


if __name__ == "__main__":
    main()
