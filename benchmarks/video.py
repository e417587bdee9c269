"""Boxes in frames: shuffled crops against OpenCV, packs, and a large set.

    python -m benchmarks.video [crops] [pack] [open]
    python -m benchmarks.video --mot MOT17/train/MOT17-02-FRCNN --market Market-1501-v15.09.15

Without `--mot` and `--market`, their stand-ins are drawn. It needs OpenCV.
Everything has one thread, and the times are CPU time, but for opening.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

import gluon_reid as gr
from benchmarks.measure import (
    alternate,
    in_fresh_process,
    peak_mb,
    race,
    record,
    reset_peak,
    resident_mb,
)
from gluon_reid import transforms

PARTS = ("crops", "pack", "open")
FRAMES, BATCH = 100, 64
SIZE = {"height": 256, "width": 128}
MARKET_SIZE = {"height": 128, "width": 64}
MEAN = np.float32(transforms.IMAGENET_MEAN)[:, None, None]
STD = np.float32(transforms.IMAGENET_STD)[:, None, None]
LARGE = {"sequences": 4, "frames": 2200, "people": 125}  # 1.1 million boxes, as in MOT20

Scene = list[tuple[bytes, np.ndarray]]  # each frame's JPEG, and its corner boxes


def drawn_scene() -> Scene:
    """Frames whose files are as large as MOT17's, with people at all heights in them."""
    rng = np.random.default_rng(0)
    scene = []
    for _ in range(4):
        coarse = cv2.resize(rng.integers(0, 256, (27, 48, 3), np.uint8), (1920, 1080))
        detail = cv2.resize(rng.integers(0, 40, (360, 640), np.uint8), (1920, 1080))
        pixels = cv2.add(coarse, cv2.merge([detail] * 3))
        sizes = rng.uniform(60, 350, (25, 1)) * (0.41, 1)
        corners = rng.uniform(0, 1, (25, 2)) * ((1920, 1080) - sizes)
        data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 60])[1].tobytes()
        scene.append((data, np.hstack([corners, corners + sizes]).astype(int)))
    return scene


def real_scene(root: Path) -> Scene:
    frames = gr.MotDetection(root)
    return [
        (Path(frames.paths[n]).read_bytes(), frames.boxes[n][~frames.ignore[n]].astype(int))
        for n in range(min(len(frames), FRAMES))
    ]


def write_sequence(folder: Path, scene: Scene) -> Path:
    """The scene again and again, so that shuffled neighbours seldom share a frame."""
    (folder / "img1").mkdir(parents=True)
    (folder / "gt").mkdir()
    with open(folder / "gt/gt.txt", "w") as rows:
        for frame in range(1, FRAMES + 1):
            data, boxes = scene[(frame - 1) % len(scene)]
            (folder / f"img1/{frame:06}.jpg").write_bytes(data)
            for track, (x1, y1, x2, y2) in enumerate(boxes.tolist(), 1):
                print(frame, track, x1 + 1, y1 + 1, x2 - x1, y2 - y1, 1, 1, 1, sep=",", file=rows)
    return folder


def shuffled_batches(length: int, count: int) -> list[list[int]]:
    order = np.random.default_rng(0).permutation(length)[: count * BATCH].tolist()
    return [order[start : start + BATCH] for start in range(0, len(order), BATCH)]


def load(dataset: Any, batches: list[list[int]]) -> int:
    with gr.DataLoader(dataset, batch_sampler=batches, arrays="numpy") as loader:
        return sum(len(batch[0]) for batch in loader)


def race_crops(sequence: Path, rounds: int) -> None:
    people = gr.open_reid(sequence, transform=transforms.reid_test(**SIZE), test_fraction=0)
    store, batches = people.images, shuffled_batches(len(people), 2)

    def crop(index: int) -> np.ndarray:
        x1, y1, x2, y2 = store.windows[index].tolist()
        return cv2.imread(store.frames.paths[store.owners[index]])[y1:y2, x1:x2]

    def blob(batch: list[int]) -> np.ndarray:
        images = cv2.dnn.blobFromImages(list(map(crop, batch)), 1 / 255, (128, 256), swapRB=True)
        images -= MEAN
        images /= STD
        return images

    some = batches[0][:8]
    if np.abs(blob(some) - np.stack([people[index].image for index in some])).mean() > 0.03:
        raise SystemExit("the batches differ")
    contestants = {
        "ours: the whole batch": partial(load, people, batches),
        "OpenCV: decode and crop, no more": lambda: [
            crop(index).shape for batch in batches for index in batch
        ],
        "OpenCV: the whole batch": lambda: [len(blob(batch)) for batch in batches],
    }
    kilobytes = statistics.mean(map(os.path.getsize, store.frames.paths)) / 1000
    job = f"shuffled crops from frames of {kilobytes:.0f} kB"
    race(job, contestants, rounds, sum(map(len, batches)))


def race_packs(sequence: Path, market: Path | None, folder: Path, rounds: int) -> None:
    crops = gr.open_reid(sequence, test_fraction=0)
    root = market or gr.make_synthetic_market(folder / "market", train_identities=100)
    count = min(len(crops), len(gr.Market1501(root, "train"))) // BATCH
    length, chain = count * BATCH, transforms.reid_train(**SIZE)
    gr.pack(crops.take(length), folder / "crops.arrow", **MARKET_SIZE)
    gr.pack(gr.Market1501(root, "train").take(length), folder / "market.arrow", images="decoded")
    name = "Market-1501" if market else "drawn Market"
    sets = {
        "a pack of crops, 128 x 64": gr.PackedDataset(folder / "crops.arrow", chain),
        f"{name}: its files": gr.Market1501(root, "train", chain),
        f"{name}: a decoded pack": gr.PackedDataset(folder / "market.arrow", chain),
    }
    batches = shuffled_batches(length, count) * 3
    turns = {name: partial(load, dataset, batches) for name, dataset in sets.items()}
    race("training batches", turns, rounds, len(batches) * BATCH)


def write_large_set(root: Path, sequences: int, frames: int, people: int) -> None:
    """Rows by track, as in MOT20: each person stays 500 frames, and a sixth more do not count."""
    rng = np.random.default_rng(0)
    root.mkdir()
    Image.new("RGB", (1920, 1080)).save(root / "blank.jpg")
    lanes = people + people // 6
    lane, frame = np.divmod(np.arange(lanes * frames), frames)
    track = np.unique(lane * frames + (frame + 4 * lane) // 500, return_inverse=True)[1]
    for number in range(1, sequences + 1):
        folder = root / f"train/MOT20-{number:02}"
        (folder / "img1").mkdir(parents=True)
        (folder / "gt").mkdir()
        (folder / "seqinfo.ini").write_text("[Sequence]\nimWidth=1920\nimHeight=1080\n")
        for name in range(1, frames + 1):
            os.link(root / "blank.jpg", folder / f"img1/{name:06}.jpg")
        boxes = rng.integers((-20, -20, 30, 60), (1900, 1060, 90, 200), (len(frame), 4))
        counts = lane < people
        rows = np.c_[frame + 1, track + 1, boxes, counts, np.where(counts, 1, 7)]
        rows = np.c_[rows, rng.random(len(frame))]
        np.savetxt(folder / "gt/gt.txt", rows, "%d," * 8 + "%.5g")


def open_once(root: Path, boxes: int) -> tuple[float, float, float]:
    """Seconds to open, and the peak megabytes: apart from imports, and of the whole process."""
    opener = gr.open_reid
    gc.collect()
    reset_peak()
    before, start = resident_mb(), time.perf_counter()
    found = len(opener(root, test_fraction=0))
    elapsed = time.perf_counter() - start
    if found != boxes:
        raise RuntimeError(f"read {found} boxes of {boxes}")
    return elapsed, peak_mb() - before, peak_mb()


def time_opening(folder: Path, rounds: int) -> None:
    contestants = {}
    for divisor in 1, 10:
        sizes = LARGE | {"frames": LARGE["frames"] // divisor}
        root, boxes = folder / f"large-{divisor}", int(np.prod(list(sizes.values())))
        write_large_set(root, **sizes)
        contestants[f"{boxes:,} boxes"] = partial(in_fresh_process, open_once, root, boxes)
    for name, results in alternate(contestants, rounds).items():
        units = "s", "MB at peak", "MB at peak, with imports"
        for unit, values in zip(units, zip(*results, strict=True), strict=True):
            record("opening", name, values, unit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--mot", type=Path, help="a sequence of JPEG frames")
    parser.add_argument("--market", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"expected parts among {', '.join(PARTS)}, found {', '.join(unknown)}")
    parts = args.parts or PARTS
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scene = real_scene(args.mot) if args.mot else drawn_scene()
        sequence = write_sequence(folder / "walk", scene)
        if "crops" in parts:
            race_crops(sequence, args.rounds)
        if "pack" in parts:
            race_packs(sequence, args.market, folder, args.rounds)
        if "open" in parts:
            time_opening(folder, args.rounds)


if __name__ == "__main__":
    main()
