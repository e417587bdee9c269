"""Sends a pack of over 2 GiB of mixed-size images through Ray, and checks every one that arrives.

python -m benchmarks.ray_bridge   (needs 2.4 GB of disk and about 10 GB of memory)
"""

import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gluon_reid as gr
from benchmarks.measure import compare
from gluon_reid import batchify
from gluon_reid.distributed.ray_bridge import from_ray, to_ray
from gluon_reid.distributed.ray_session import ray_session

IMAGES, SIDES = 1000, (600, 1200)


class Noise:
    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(index)
        return {"image": rng.integers(256, size=(*rng.integers(*SIDES, 2), 3), dtype=np.uint8)}


def fingerprint(image: np.ndarray) -> tuple[Any, ...]:
    return image.dtype, image.shape, zlib.crc32(np.ascontiguousarray(image).data)


def unpadded(batches: Iterable[tuple[Any, Any]]) -> Iterator[np.ndarray]:
    for images, shapes in batches:
        for image, (height, width, _) in zip(images.asnumpy(), shapes.asnumpy(), strict=True):
            yield image[:height, :width]


def direct(dataset: Any, size: int) -> Iterator[tuple[Any, Any]]:
    pad = batchify.Pad(axis=(0, 1, 2), ret_length=True)
    for start in range(0, IMAGES, size):
        yield pad([dataset[index]["image"] for index in range(IMAGES)[start : start + size]])


def through_ray(dataset: Any, size: int) -> Iterator[tuple[Any, Any]]:
    for batch in map(from_ray, to_ray(dataset).iter_batches(batch_size=size)):
        yield batch["image"], batch["image_shape"]


def in_one_batch(dataset: Any) -> Iterator[np.ndarray]:
    """Too large for one NDArray, so these stay as Ray hands them over."""
    yield from to_ray(dataset).take_batch(IMAGES)["image"]


def main() -> None:
    expected = [fingerprint(Noise()[index]["image"]) for index in range(IMAGES)]
    gibibytes = sum(np.prod(shape) for _, shape, _ in expected) / 2**30
    print(f"{IMAGES:,} images with sides of {SIDES[0]} to {SIDES[1]}: {gibibytes:.2f} GiB")
    with tempfile.TemporaryDirectory() as folder, ray_session():
        path = Path(folder) / "noise.arrow"
        gr.pack(Noise(), path, {"image": gr.Field(np.uint8, (None, None, 3))})
        dataset = gr.PackedDataset(path)
        to_ray(dataset.take(8)).materialize()  # Ray's workers start, and import MXNet.
        routes = {
            "without Ray, batches of 16": unpadded(direct(dataset, 16)),
            "through Ray, batches of 16": unpadded(through_ray(dataset, 16)),
            "through Ray, batches of 1": unpadded(through_ray(dataset, 1)),
            "through Ray, one unpadded batch": in_one_batch(dataset),
        }
        times = {}
        for name, images in routes.items():
            start = time.perf_counter()
            if list(map(fingerprint, images)) != expected:
                raise SystemExit(f"{name}: the images changed")
            times[name] = [time.perf_counter() - start]
    compare(f"{gibibytes:.1f} GiB of images, all intact", times, "s")


if __name__ == "__main__":
    main()
