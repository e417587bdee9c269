"""Threads against processes on all cores, and the loader's own cost on rows of a TensorDataset."""

import os
import tempfile
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.utils import data

import gluon_reid as gr
from benchmarks.measure import alternate, compare, race, seconds
from gluon_reid.core.threads import available_cores
from gluon_reid.torch import DataLoader

BATCH, BATCHES_PER_WORKER, ROWS = 64, 25, 32_000


def kinds_of_workers(root: str) -> None:
    people, count = gr.Market1501(root, transform=gr.transforms.reid_train()), available_cores()
    dataset = people.sample(np.arange(BATCH * BATCHES_PER_WORKER * count) % len(people))
    turns = {}
    for name, threads in {"default": None, "threads": True, "processes": False}.items():
        loader = gr.DataLoader(dataset, BATCH, num_workers=count, thread_pool=threads)
        turns[name] = partial(seconds, partial(deque, loader, 0))
    alternate(turns, 1)
    compare(f"The re-ID preset with {count} workers", alternate(turns, 5), "s")


def tensor_rows() -> None:
    torch.set_num_threads(1)
    rows = data.TensorDataset(torch.rand(ROWS, 32), torch.arange(ROWS))
    stock: Callable[[], object] = partial(deque, data.DataLoader(rows, BATCH, shuffle=True), 0)
    for name, loader in {
        "gr.DataLoader": gr.DataLoader(rows, BATCH, shuffle=True, arrays="torch"),
        "the subclass": DataLoader(rows, BATCH, shuffle=True),
    }.items():
        contestants = {name: partial(deque, loader, 0), "PyTorch's loader": stock}
        race(f"A batch of a TensorDataset in {name}", contestants, 9, ROWS // BATCH)


def main() -> None:
    tensor_rows()
    with tempfile.TemporaryDirectory() as folder:
        kinds_of_workers(os.environ.get("MARKET1501_ROOT") or str(gr.make_synthetic_market(folder)))


if __name__ == "__main__":
    main()
