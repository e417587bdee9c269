"""Pack images of mixed sizes, read them back, and report the writer's peak memory.

python -m benchmarks.pack_large [--gib 1] [--workers 2] [--scratch FOLDER]
"""

import argparse
import multiprocessing
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import gluon_reid as gr
from benchmarks.measure import in_fresh_process, peak_mb, record, resident_mb, seconds
from gluon_reid.packing import verify_pack

MEMORY_LIMIT_MB = (1 << 30) / 1e6


class MixedImages:
    """Different noise in each image, from 32 to 1,600 pixels a side, made on demand."""

    def __init__(self, total_bytes: int) -> None:
        sizes = np.random.default_rng(0).integers(32, 1601, (total_bytes // 100_000 + 1, 2))
        count = np.searchsorted(np.cumsum(3 * sizes.prod(axis=1)), total_bytes) + 1
        self.sizes = sizes[:count].tolist()

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        height, width = self.sizes[index]
        words = np.random.PCG64(index).random_raw(height * width * 3 // 8 + 1)
        return words.view(np.uint8)[: height * width * 3].reshape(height, width, 3), index


def write(dataset: MixedImages, path: Path, workers: int) -> tuple[float, float, float, float]:
    """Seconds; then MB before, at the writer's peak, and at the peak of all its workers.

    A forked worker shares the imports with the writer, so only its private pages count.
    """
    multiprocessing.set_start_method("fork", force=True)  # Linux's default, which spawning lost
    pack, before = gr.pack, resident_mb()
    done, private = threading.Event(), [0.0]

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):
                children = psutil.Process().children()
                private.append(sum(child.memory_full_info().uss for child in children) / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    taken = seconds(lambda: pack(dataset, path, num_workers=workers))
    done.set()
    return taken, before, peak_mb(), max(private)


def write_unchecked(dataset: MixedImages, path: Path) -> None:
    """The peer: the same pixels appended to a file, with no check, checksum or index."""
    with open(path, "wb") as file:
        for index in range(len(dataset)):
            file.write(dataset[index][0].data)
        file.flush()
        os.fsync(file.fileno())


def count_wrong(dataset: MixedImages, path: Path) -> int:
    packed = gr.PackedDataset(path)
    wrong = abs(len(packed) - len(dataset))
    for index in range(len(packed)):
        (image, label), (expected, _) = packed[index], dataset[index]
        wrong += not (
            image.dtype == np.uint8 and label == index and np.array_equal(image, expected)
        )
    return wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=1)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--scratch", help="where to write (default: the temporary folder)")
    args = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        path = Path(scratch, "images.arrow")
        for gib, workers in ((args.gib / 10, 0), (args.gib, 0), (args.gib, args.workers)):
            dataset = MixedImages(int(gib * (1 << 30)))
            plain = seconds(lambda: write_unchecked(dataset, path))  # noqa: B023
            path.unlink()
            taken, before, peak, private = in_fresh_process(write, dataset, path, workers)
            verify_pack(path)
            wrong, total = count_wrong(dataset, path), peak + private
            job = f"Packing {gib:g} GiB with {workers} workers"
            record(job, "against a plain write", [taken / plain], "times as long")
            record(job, "memory after imports", [before], "MB")
            record(job, "peak memory, with workers", [total], "MB")
            record(job, "wrong", [wrong], "images")
            path.unlink()
            passed &= wrong == 0 and total < MEMORY_LIMIT_MB
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
