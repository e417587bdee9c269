"""Users' own datasets and other libraries' loaders, each beside its peer.

Costs are CPU time for each sample, on one thread. People are Market-1501's if MARKET1501_ROOT is
set, and else generated. It needs PyTorch and OpenCV; the rows of Gluon need MXNet too.
"""

import os
import random
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils import data as torch_data

import gluon_reid as gr
from benchmarks.measure import race
from gluon_reid import transforms
from gluon_reid.core.frameworks import mxnet_works

BATCH, HEIGHT, WIDTH, PADDING, SMALL_PADDING = 64, 256, 128, 10, 4
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
CHAIN = transforms.Compose(
    transforms.Resize(height=HEIGHT, width=WIDTH),
    transforms.RandomFlip(),
    transforms.PadCrop(PADDING),
    transforms.Normalize(),
)
SMALL_CHAIN = transforms.Compose(
    transforms.PadCrop(SMALL_PADDING), transforms.RandomFlip(), transforms.Normalize()
)

# A name, the samples in an epoch, ours and its peer.
Row = tuple[str, int, Iterable[Any], Iterable[Any]]


class Own(gr.Dataset[Any]):
    """A user's dataset, as the manual writes one."""

    def __init__(self, paths: list[str], read: Callable[[str], Any]) -> None:
        super().__init__(CHAIN)
        self.paths, self.read = paths, read

    def __len__(self) -> int:
        return len(self.paths)

    def load(self, index: int) -> tuple[Any, int]:
        return self.read(self.paths[index]), index % 751


def augment(image: np.ndarray, padding: int, planes: np.ndarray) -> None:
    """Flip, pad, crop and normalise in OpenCV, by its quickest calls."""
    height, width = image.shape[:2]
    image = cv2.flip(image, 1) if random.getrandbits(1) else image
    image = cv2.copyMakeBorder(image, padding, padding, padding, padding, cv2.BORDER_CONSTANT)
    top, left = random.randint(0, 2 * padding), random.randint(0, 2 * padding)
    for c, plane in enumerate(cv2.split(image[top : top + height, left : left + width])[::-1]):
        gain, bias = 1 / (255 * STD[c]), -MEAN[c] / STD[c]
        cv2.addWeighted(plane, gain, plane, 0, bias, planes[c], cv2.CV_32F)


class WithOpenCV(torch_data.Dataset[Any]):
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        planes = np.empty((3, HEIGHT, WIDTH), np.float32)
        augment(cv2.resize(cv2.imread(self.paths[index]), (WIDTH, HEIGHT)), PADDING, planes)
        return torch.from_numpy(planes), index % 751


class OpenCVLoop:
    """No loader at all: each image goes straight into its batch."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels

    def __iter__(self) -> Iterator[Any]:
        for rows in np.random.permutation(len(self.images)).reshape(-1, BATCH):
            batch = np.empty((BATCH, 3, 32, 32), np.float32)
            for row, planes in zip(rows.tolist(), batch, strict=True):
                augment(self.images[row], SMALL_PADDING, planes)
            yield batch, self.labels[rows]


def rows(market: Path, count: int, folder: Path) -> Iterator[Row]:
    ours = partial(gr.DataLoader, batch_size=BATCH, shuffle=True, num_workers=0, arrays="torch")
    torchs = partial(torch_data.DataLoader, batch_size=BATCH, shuffle=True)
    whole = gr.Market1501(market, transform=CHAIN)
    built_in = whole.sample(np.arange(count) % len(whole))
    paths, best = list(built_in.paths), ours(built_in)
    yield "own load, LazyImage : built-in", count, ours(Own(paths, gr.LazyImage)), best
    pixels, peer = ours(Own(paths, gr.read_image)), torchs(WithOpenCV(paths))
    yield "own load, pixels : OpenCV in PyTorch's loader", count, pixels, peer
    yield "ours in PyTorch's loader : in ours", count, torchs(built_in), best
    collating = torchs(built_in, collate_fn=built_in.batchify().to("torch"))
    yield "ours in PyTorch's loader, with our collate_fn : in ours", count, collating, best
    halves: Any = [built_in.shard(2, 0), built_in.shard(2, 1)]
    yield "ConcatDataset : one dataset", count, ours(torch_data.ConcatDataset(halves)), best

    many, rng = 16 * count // BATCH * BATCH, np.random.default_rng(0)
    small, labels = rng.integers(0, 256, (many, 32, 32, 3), np.uint8), rng.integers(0, 10, many)
    listed = ours(gr.ImageList(small, labels, transform=SMALL_CHAIN))
    yield "32x32 in memory : an OpenCV loop", many, listed, OpenCVLoop(small, labels)
    table = rng.random((many, 32), np.float32)
    tensors = torch_data.TensorDataset(torch.from_numpy(table), torch.from_numpy(labels))
    yield "TensorDataset : PyTorch's loader", many, ours(tensors), torchs(tensors)
    larger = ours(tensors, batch_size=4 * BATCH), torchs(tensors, batch_size=4 * BATCH)
    yield "TensorDataset : PyTorch's loader, in batches of 256", many, *larger
    pack = gr.PackedDataset(gr.pack(list(zip(table, labels, strict=True)), folder / "rows.arrow"))
    yield "a pack's columns : TensorDataset in PyTorch's", many, ours(pack), torchs(tensors)
    if mxnet_works():
        from mxnet.gluon import data as gluon_data

        gluons = partial(gluon_data.DataLoader, batch_size=BATCH, shuffle=True)
        arrays = gluon_data.ArrayDataset(table, labels)
        gathered = ours(arrays, arrays="mxnet")
        yield "ArrayDataset : Gluon's loader", many, gathered, gluons(arrays)
        stock, own = (
            gluons(built_in, batchify_fn=built_in.batchify()),
            ours(built_in, arrays="mxnet"),
        )
        yield "ours in Gluon's loader : in ours", count, stock, own
    yield "dataset[i] : a sample in our loader", count, built_in, best  # type: ignore[misc]


def main() -> None:
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        market = os.environ.get("MARKET1501_ROOT") or gr.make_synthetic_market(f"{folder}/market")
        for name, count, ours, peer in rows(Path(market), 512, Path(folder)):
            turns = {"ours": partial(deque, ours, 0), "peer": partial(deque, peer, 0)}
            for turn in [*turns.values()] * 2:  # until the memory for batches is reused
                turn()
            race(name, turns, items=count)


if __name__ == "__main__":
    main()
