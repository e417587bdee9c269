"""What `inspect` pays to find the images that two splits share, beside hashing every file.

python -m benchmarks.duplicates [--images 10000] [--kilobytes 100]
"""

import argparse
import hashlib
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import alternate, summary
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


def by_hashing_all(splits: dict[str, Any]) -> set[bytes]:
    train, val = (
        {hashlib.sha256(Path(path).read_bytes()).digest() for path in split.paths}
        for split in splits.values()
    )
    return train & val


def cpu_seconds(find: Callable[[Any], Any], splits: dict[str, Any]) -> float:
    start = time.process_time()
    assert len(find(splits)) == COPIES
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--kilobytes", type=int, default=100)
    args = parser.parse_args()
    finders = {
        "inspect --quick": lambda s: find_duplicates(s)[0],
        "hashing every file": by_hashing_all,
    }
    for count in (args.images // 10, args.images):
        with tempfile.TemporaryDirectory() as folder:
            splits = write_files(Path(folder), count, 1000 * args.kilobytes)
            runs = {name: partial(cpu_seconds, find, splits) for name, find in finders.items()}
            for name, seconds in alternate(runs, 3).items():
                print(f"{count:,} files, {name}: {summary(seconds)} CPU seconds")


if __name__ == "__main__":
    main()
