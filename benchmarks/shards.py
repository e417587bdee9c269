"""Opening and shuffled loading of Parquet files and tar shards, at one size and at ten times it.

python -m benchmarks.shards [--images 2000]

The peer is a folder of the same files. Times are CPU time, in one thread.
"""

import argparse
import io
import tarfile
import tempfile
import time
import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg

import gluon_reid as gr
from benchmarks.measure import compare, in_fresh_process, peak_mb, record, reset_peak, resident_mb
from gluon_reid.formats.shards import parquet

SHARD_IMAGES, CLASSES, SMALL_CACHE_MB = 1000, 10, 16
KINDS = ("tar", "Parquet, uncompressed", "Parquet, snappy")


def draw_images() -> list[bytes]:
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 224, (200, 16, 16, 3), np.uint8).repeat(8, axis=1).repeat(8, axis=2)
    blocks += rng.integers(0, 32, blocks.shape, np.uint8)  # or, unlike photos, they would compress
    return [simplejpeg.encode_jpeg(image, quality=85) for image in blocks]


def write(kind: str, folder: Path, count: int, images: list[bytes]) -> Path:
    folder.mkdir()
    for first in range(0, count, SHARD_IMAGES):
        numbers = range(first, min(first + SHARD_IMAGES, count))
        rows = [(f"{n:07d}", images[n % len(images)], n % CLASSES) for n in numbers]
        if kind == "tar":
            with tarfile.open(folder / f"{first:07d}.tar", "w") as archive:
                for key, image, label in rows:
                    for suffix, data in (("jpg", image), ("cls", b"%d" % label)):
                        member = tarfile.TarInfo(f"{key}.{suffix}")
                        member.size = len(data)
                        archive.addfile(member, io.BytesIO(data))
        elif kind == "folder":
            for key, image, label in rows:
                (folder / str(label)).mkdir(exist_ok=True)
                (folder / str(label) / f"{key}.jpg").write_bytes(image)
        else:
            table = pa.table(
                {
                    "image": [{"bytes": image, "path": f"{key}.jpg"} for key, image, _ in rows],
                    "label": [label for *_, label in rows],
                }
            )
            codec = kind.split()[-1].replace("uncompressed", "none")
            pq.write_table(table, folder / f"{first:07d}.parquet", 100, compression=codec)
    return folder


def measure(
    folder: Path, warm_up: Path, cache_mb: int, shuffle: bool = True, batches: int | None = None
) -> tuple[float, float, float]:
    """Seconds to open, ms for each image of a first epoch, and the most memory that they add."""
    warnings.simplefilter("ignore", gr.DataWarning)
    parquet.CACHE_BYTES = cache_mb << 20
    steps = gr.transforms.classification_train(height=64, width=64)
    opener = gr.ClassFolders if (folder / "0").exists() else gr.open_shards
    if folder.is_file():
        opener = gr.PackedDataset
    for path in (warm_up, folder):
        reset_peak()
        before, start = resident_mb(), time.process_time()
        dataset = opener(path, transform=steps)
        opened = time.process_time()
        loader = gr.DataLoader(dataset, 64, shuffle=shuffle, seed=0, arrays="numpy")
        count = sum(len(labels) for _, labels in islice(loader, batches))
    return opened - start, 1000 * (time.process_time() - opened) / count, peak_mb() - before


def report(job: str, name: str, peer: float | None, *arguments: Any) -> float:
    """Record one run, beside the folder's time for each image if that is given. Return its own."""
    opening, cost, memory = in_fresh_process(measure, *arguments)
    record(job, f"{name}, opening", [opening], "CPU s")
    record(job, name, [memory], "MB at peak")
    compare(job, {name: [cost]} | ({"folder": [peer]} if peer else {}), "CPU ms")
    return cost


def past_the_cache(folder: Path, warm_up: Path, peer: float) -> None:
    """A set that is many times the cache, and the remedy."""
    packs = [path.with_suffix(".arrow") for path in (folder, warm_up)]
    for path in packs:
        gr.pack(gr.open_shards(path.with_suffix("")), path)
    for name, arguments in {
        "in order": (folder, warm_up, SMALL_CACHE_MB, False),
        "shuffled, 30 batches": (folder, warm_up, SMALL_CACHE_MB, True, 30),
        "shuffled, from its pack": (*packs, SMALL_CACHE_MB),
    }.items():
        report(f"Parquet with a cache of {SMALL_CACHE_MB} MB", name, peer, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="in the smaller set")
    smaller = parser.parse_args().images
    images, cache_mb = draw_images(), parquet.CACHE_BYTES >> 20
    print(f"JPEGs of 128 x 128 and {np.mean(list(map(len, images))) / 1e3:.1f} kB")
    peers: dict[int, float] = {}
    for kind in ("folder", *KINDS):
        with tempfile.TemporaryDirectory() as scratch:
            warm_up = write(kind, Path(scratch, "warm"), 200, images)
            for count in (smaller, 10 * smaller):
                folder = write(kind, Path(scratch, str(count)), count, images)
                job = f"{count:,} shuffled images"
                cost = report(job, kind, peers.get(count), folder, warm_up, cache_mb)
                peers.setdefault(count, cost)
            if "snappy" in kind:
                past_the_cache(folder, warm_up, peers[count])


if __name__ == "__main__":
    main()
