"""The padding that BucketSampler saves on COCO images.

    python -m benchmarks.buckets ANNOTATIONS.json IMAGE_FOLDER

It counts the pixels of real batches, so it needs no quiet machine.
"""

import argparse
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import record
from gluon_reid import transforms

EPOCHS = 10


def padding_percent(loader: gr.DataLoader) -> float:
    """The share of an epoch's pixels that is padding."""
    real = total = 0
    for batch in loader:
        real += int(batch.sizes.asnumpy().prod(axis=1).sum())
        total += int(np.prod(batch.images.shape)) // 3
    return 100 * (1 - real / total)


def count(name: str, dataset: Any, batch_size: int) -> None:
    shuffled = gr.DataLoader(dataset, batch_size, shuffle=True, seed=0)
    bucketed = gr.DataLoader(dataset, batch_sampler=gr.BucketSampler(dataset.sizes, batch_size))
    for order, loader in ("shuffled", shuffled), ("bucketed", bucketed):
        shares = [padding_percent(loader) for _ in range(EPOCHS)]
        record(f"{name}, in batches of {batch_size}", order, shares, "% padding")


def main() -> None:
    parser = argparse.ArgumentParser(description="The padding that BucketSampler saves.")
    parser.add_argument("annotations")
    parser.add_argument("images")
    args = parser.parse_args()
    for name, transform in (
        ("as stored", None),
        ("short side 512", transforms.ResizeShort(short=512)),
    ):
        dataset = gr.CocoDetection(args.annotations, args.images, transform)
        for batch_size in 4, 8:
            count(name, dataset, batch_size)


if __name__ == "__main__":
    main()
