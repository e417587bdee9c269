"""What `inspect` pays to find the images that two splits share, beside hashing every file.

python -m benchmarks.duplicates [--images 10000] [--kilobytes 100]
"""

import argparse
import hashlib
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import race
from gluon_reid.inspection.duplicates import find_duplicates

COPIES = 5


def write_files(root: Path, count: int, typical: int) -> dict[str, Any]:
    """Noise of photos' lengths, which is enough since no test decodes. A tenth is in val."""
    rng = np.random.default_rng(0)
    for index in range(count):
        folder = root / ("train" if index % 10 else "val")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.jpg").write_bytes(rng.bytes(int(typical * rng.lognormal(0, 0.3))))
    for index in range(1, COPIES + 1):
        (root / f"val/copy{index}.jpg").write_bytes((root / f"train/{index}.jpg").read_bytes())
    return {name: gr.ImageFolder(root / name) for name in ("train", "val")}


def by_inspect(splits: dict[str, Any]) -> Any:
    return find_duplicates(splits)[0]


def by_hashing_all(splits: dict[str, Any]) -> set[bytes]:
    train, val = (
        {hashlib.sha256(Path(path).read_bytes()).digest() for path in split.paths}
        for split in splits.values()
    )
    return train & val


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--kilobytes", type=int, default=100)
    args = parser.parse_args()
    for count in (args.images // 10, args.images):
        with tempfile.TemporaryDirectory() as folder:
            splits = write_files(Path(folder), count, 1000 * args.kilobytes)
            runs = {
                "inspect --quick": partial(by_inspect, splits),
                "hashing every file": partial(by_hashing_all, splits),
            }
            if any(len(run()) != COPIES for run in runs.values()):
                raise SystemExit(f"expected to find {COPIES} copies")
            race(f"duplicates among {count:,} files", runs, 3)


if __name__ == "__main__":
    main()
