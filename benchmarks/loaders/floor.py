"""The two costs that no loader of JPEGs can avoid, each alone and in the fastest way we know."""

import multiprocessing
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import numpy as np
import simplejpeg

from benchmarks.loaders.inputs import HEIGHT, REID_BATCH, WIDTH, Inputs
from gluon_reid.backend import allocate
from gluon_reid.core.columns import offsets_of
from gluon_reid.core.jit import kernel
from gluon_reid.images import libjpeg, scanning, windows
from gluon_reid.transforms.kernels.simd import LANES, fence, repeat, stream

# Each way does its part for one batch. They are set up once in each of the floor's processes.
_ways: dict[str, dict[str, Callable[[], None]]] = {}


@kernel
def _fill_past_cache(batch: np.ndarray, value: float) -> None:
    for at in range(0, batch.size, LANES):
        stream(batch, at, repeat(value))
    fence()


def _set_up(inputs: Inputs) -> None:
    files = [Path(path).read_bytes() for path in inputs.reid_files()[0]]
    encoded, offsets = cycle(files), offsets_of(list(map(len, files)))
    data = np.frombuffer(b"".join(files), np.uint8)
    headers = scanning.headers(data, np.stack([offsets[:-1], offsets[1:]], axis=1))
    sizes = headers[:, scanning.HEIGHT : scanning.WIDTH + 1]
    plans = windows.plan(
        sizes, headers[:, scanning.ORIENTATION], np.hstack([0 * sizes, sizes, 0 * sizes])
    )
    starts = cycle(range(0, len(files) - REID_BATCH + 1, REID_BATCH))
    decoder, spans = libjpeg.new_decoder(), np.empty((REID_BATCH, 7), np.int64)
    pixels = np.empty(2 * REID_BATCH * 3 * sizes.prod(axis=1).max(), np.uint8)
    # Two batches in turn: one is being used while the next is filled.
    batches = cycle([allocate((REID_BATCH, 3, HEIGHT, WIDTH), np.float32)[1] for _ in range(2)])

    def with_simplejpeg() -> None:
        for _ in range(REID_BATCH):
            simplejpeg.decode_jpeg(next(encoded), buffer=pixels)

    def with_libjpeg() -> None:
        rows = slice(start := next(starts), start + REID_BATCH)
        libjpeg.speed_up(decoder)
        arguments = decoder, data, headers[rows], plans[rows], spans, pixels, len(pixels)
        if libjpeg.decode_run(*arguments) != REID_BATCH:
            raise ValueError("the floor needs sound JPEGs")

    for _ in range(100):  # until the faster Huffman decoder has taken over
        with_libjpeg()

    _ways["decoding"] = {"simplejpeg": with_simplejpeg, "libjpeg": with_libjpeg}
    _ways["writing"] = {
        "filling": lambda: next(batches).fill(0.5),
        "streaming": lambda: _fill_past_cache(next(batches), 0.5),
    }


def _rate(part: str, way: str, seconds: float) -> float:
    work = _ways[part][way]
    work(), work()  # compiles, and touches both batches
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        work()
        count += REID_BATCH
    return count / elapsed


def _ways_of(part: str) -> list[str]:
    return list(_ways[part])


class Floor:
    """Two processes, so that no GIL is involved."""

    def __init__(self, inputs: Inputs) -> None:
        self._pool = multiprocessing.get_context("spawn").Pool(2, _set_up, (inputs,))
        self._best = {}
        for part in "decoding", "writing":
            trials: dict[str, float] = dict.fromkeys(self._pool.apply(_ways_of, (part,)), 0)
            for way in [*trials] * 8:
                trials[way] += self._rate(part, way, 0.25, cores=2)
            self._best[part] = max(trials, key=trials.__getitem__)
        self.label = " and ".join(self._best.values())

    def _rate(self, part: str, way: str, seconds: float, cores: int) -> float:
        return sum(self._pool.starmap(_rate, [(part, way, seconds)] * cores, chunksize=1))

    def measure(self, seconds: float, cores: int) -> dict[str, float]:
        """Images per second for decoding from memory, for writing the output, and for both."""
        rates = {
            part: self._rate(part, way, seconds / 2, cores) for part, way in self._best.items()
        }
        return {**rates, "floor": 1 / sum(1 / rate for rate in rates.values())}

    def close(self) -> None:
        self._pool.terminate()
