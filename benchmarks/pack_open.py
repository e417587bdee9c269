"""Opening a re-ID pack beside listing a folder of as many files.

python -m benchmarks.pack_open [--samples 50000] [--scratch FOLDER]

With --scratch the files, of which a million take minutes to make, are kept for the next run.
"""

import argparse
import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import simplejpeg

import gluon_reid as gr
from benchmarks.measure import alternate, compare, in_fresh_process, seconds
from gluon_reid.core.columns import Strings
from gluon_reid.datasets.reid import ReidDataset
from gluon_reid.images import ImageFiles

LINKS_PER_FILE = 10_000  # well within what file systems allow


def prepare(folder: Path, path: Path, count: int) -> None:
    """Market-1501's kind of name on one 128 x 64 JPEG, as hard links to save the disk."""
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (8, 4, 3), np.uint8).repeat(16, axis=0).repeat(16, axis=1)
    data = simplejpeg.encode_jpeg(image, quality=95)
    pids, cameras = np.arange(count) // 20, rng.integers(1, 7, count)
    names = [f"{pids[n]:05d}_c{cameras[n]}s1_{n:07d}_00.jpg" for n in range(count)]
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        if number % LINKS_PER_FILE:
            os.link(f"{folder}/{names[number - 1]}", f"{folder}/{name}")
        else:
            (folder / name).write_bytes(data)
    gr.pack(ReidDataset(ImageFiles(Strings(names, f"{folder}/")), pids, cameras), path)


def time_opening(path: Path) -> float:
    """Up to the first decoded sample, so that work put off until then counts. Imports do not."""
    open_pack = gr.PackedDataset
    return 1000 * seconds(lambda: open_pack(path)[-1])


def time_listing(folder: Path) -> float:
    return 1000 * seconds(lambda: os.listdir(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scratch", help="a folder in which to keep the files")
    args = parser.parse_args()
    with nullcontext(args.scratch) if args.scratch else tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, f"images-{args.samples}")
        path = folder.with_suffix(".arrow")
        if not path.exists():
            prepare(folder, path, args.samples)
        contestants = {
            "PackedDataset and one sample": lambda: in_fresh_process(time_opening, path),
            "os.listdir": lambda: in_fresh_process(time_listing, folder),
        }
        alternate(contestants, 1)  # both from the page cache
        times = alternate(contestants, args.rounds)
    compare(f"Opening a pack of {args.samples:,} samples", times, "ms")


if __name__ == "__main__":
    main()
