"""Padding 64 box lists, beside GluonCV's Pad."""

from functools import partial
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import race

REPEATS = 10


def repeat(pad: Any, boxes: list[np.ndarray]) -> None:
    for _ in range(REPEATS):
        pad(boxes).wait_to_read()


def main() -> None:
    rng = np.random.default_rng(0)
    boxes = [rng.random((rng.integers(1, 40), 5), np.float32) for _ in range(64)]
    ours, theirs = gr.batchify.Pad(pad_val=-1), gr.import_gluoncv().data.batchify.Pad(pad_val=-1)
    np.testing.assert_array_equal(ours(boxes).asnumpy(), theirs(boxes).asnumpy())
    pads = {"gluon_reid": partial(repeat, ours, boxes), "GluonCV": partial(repeat, theirs, boxes)}
    race("padding 64 box lists", pads, 9, REPEATS)


if __name__ == "__main__":
    main()
