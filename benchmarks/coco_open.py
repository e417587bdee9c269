"""Time and memory to open a generated file the size of COCO train, against pycocotools.

python -m benchmarks.coco_open [--rounds 3] [--no-outlines]
"""

import argparse
import contextlib
import gc
import io
import tempfile
import time
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.measure import (
    alternate,
    compare,
    in_fresh_process,
    peak_mb,
    record,
    reset_peak,
    resident_mb,
)

IMAGES, BOXES = 118_000, 860_000
OUTLINE_POINTS = 24


def write_file(path: Path, images: int, boxes: int, outlines: bool) -> None:
    """A file with the fields of the official one."""
    rng = np.random.default_rng(0)
    owners = rng.integers(images, size=boxes).tolist()
    labels = rng.integers(1, 81, size=boxes).tolist()
    corners = rng.uniform(1, 240, (boxes, 4)).round(2).tolist()
    shapes = rng.uniform(0, 480, (1000, 1, 2 * OUTLINE_POINTS)).round(2).tolist()
    document = {
        "images": [
            {
                "license": 1,
                "file_name": f"{i:012d}.jpg",
                "coco_url": f"http://example.org/train2017/{i:012d}.jpg",
                "height": 480,
                "width": 640,
                "date_captured": "2013-11-14 11:18:45",
                "id": i,
            }
            for i in range(images)
        ],
        "annotations": [
            {
                "segmentation": shapes[i % len(shapes)] if outlines else [],
                "area": box[2] * box[3],
                "iscrowd": int(i % 100 == 0),
                "image_id": owner,
                "bbox": box,
                "category_id": label,
                "id": i,
            }
            for i, (owner, label, box) in enumerate(zip(owners, labels, corners, strict=True))
        ],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(1, 81)],
    }
    path.write_bytes(msgspec.json.encode(document))


def open_once(reader: str, path: Path, boxes: int) -> tuple[float, float, float]:
    """Seconds to open, and the megabytes held afterwards and at the peak, imports apart."""
    if reader == "pycocotools":
        from pycocotools.coco import COCO as opener
    else:
        from gluon_reid import CocoDetection

        opener = partial(CocoDetection, images=path.parent)
    gc.collect()
    reset_peak()
    before, start = resident_mb(), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        opened = opener(str(path))
    elapsed = time.perf_counter() - start
    found = len(opened.anns if reader == "pycocotools" else opened.boxes.values)
    if found != boxes:
        raise RuntimeError(f"{reader} read {found} boxes of {boxes}")
    gc.collect()
    return elapsed, resident_mb() - before, peak_mb() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-outlines", action="store_true", help="boxes only, as tools export")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for divisor in 10, 1:
            path, boxes = Path(folder, f"{divisor}.json"), BOXES // divisor
            in_fresh_process(write_file, path, IMAGES // divisor, boxes, not options.no_outlines)
            turns = {
                reader: partial(in_fresh_process, open_once, reader, path, boxes)
                for reader in ("gluon_reid", "pycocotools")
            }
            job, times = f"opening {boxes:,} boxes, {path.stat().st_size / 1e6:.0f} MB", {}
            for reader, rounds in alternate(turns, options.rounds).items():
                times[reader], held, peaks = zip(*rounds, strict=True)
                record(job, reader, held, "MB held")
                record(job, reader, peaks, "MB at peak")
            compare(job, times, "s")


if __name__ == "__main__":
    main()
