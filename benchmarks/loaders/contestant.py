"""Runs one contestant in a process of its own, and times it whenever the driver asks.

A contestant is a generator function. It takes `Inputs` and yields a label and an epoch function
for each configuration worth trying; the fastest in a short trial is the one that is measured. An
epoch function yields each batch's images as a NumPy array.
"""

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


def _consume(epoch: Epoch, dtype: str, at_least_seconds: float) -> dict[str, float]:
    """Whole epochs. Every page of every batch is read, so that none is only promised."""
    images, start = 0, time.perf_counter()
    while not images or time.perf_counter() - start < at_least_seconds:
        for batch in epoch():
            if batch.dtype != dtype or batch.shape[1] != 3:
                raise ValueError(f"expected {dtype} NCHW, found {batch.dtype} {batch.shape}")
            batch.ravel(order="K")[:: _PAGE_BYTES // batch.itemsize].sum()
            images += len(batch)
    return {"images": images, "seconds": time.perf_counter() - start}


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


def main(target: str, folder: str, mode: str) -> None:
    """Mode "choose" names the best configuration. Any other is the label of the one to serve."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print to standard output
    module, name = target.split(":")
    contestant = getattr(import_module(f"benchmarks.loaders.{module}"), name)
    configurations = contestant(Inputs(Path(folder)))
    if mode == "choose":
        rates = {label: _trial(epoch) for label, epoch in configurations}
        print(rates, file=sys.stderr)  # kept in the log
        print(json.dumps({"label": max(rates, key=rates.__getitem__)}), file=replies)
        return
    epoch = next(epoch for label, epoch in configurations if label == mode)
    dtype = "uint8" if target == "ours:uint8" else "float32"
    gc.collect()
    print("{}", file=replies)
    while line := sys.stdin.readline():
        print(json.dumps(_consume(epoch, dtype, float(line))), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
