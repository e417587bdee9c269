"""Feeding a GPU: are the batches right, how fast is the loader, and does training wait for it?

    python -m benchmarks.gpu [--device cuda:0]

It needs PyTorch and torchvision, and downloads nothing: the images are drawn, and ResNet-50 starts
from random weights. Without a GPU it runs a far smaller job on the CPU device, and says so.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision import transforms as vision

import gluon_reid as gr
from benchmarks.measure import alternate, compare
from gluon_reid.core.threads import available_cores

Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]
GOAL, ROUNDS, INSTANCES, IMAGES_EACH = 0.95, 3, 4, 16


class Job(NamedTuple):
    """The size of the work. A turn ends after `steps` batches or `seconds`, whichever is first."""

    height: int
    identities: int
    people: int
    steps: int
    seconds: float = 8


ON_GPU, ON_CPU = Job(256, 16, 512, 200), Job(64, 4, 32, 4)


class PillowImages(torch.utils.data.Dataset[Any]):
    """The same images and augmentation, as a PyTorch program has them."""

    def __init__(self, dataset: Any, height: int, width: int) -> None:
        self.paths, self.labels = list(dataset.paths), dataset.labels.tolist()
        self.transform = vision.Compose(
            [
                vision.Resize((height, width)),
                vision.RandomHorizontalFlip(),
                vision.RandomCrop((height, width), padding=10),
                vision.ToTensor(),
                vision.Normalize(gr.transforms.IMAGENET_MEAN, gr.transforms.IMAGENET_STD),
                vision.RandomErasing(),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), self.labels[index]


def check_batches(on_device: Iterable[Any], on_host: Iterable[Any], device: torch.device) -> int:
    """Hold a whole epoch on the device, so that a buffer that was reused too soon would show."""
    held = [shard for (shard,) in on_device]
    for number, (found, expected) in enumerate(zip(held, on_host, strict=True)):
        for ours, hosts in zip(found, expected, strict=True):
            if ours.device != device or not torch.equal(ours.cpu(), hosts):
                raise SystemExit(f"batch {number} on {device} differs from the host's")
    return len(held)


def endless(loader: Iterable[Any], place: Callable[[Any], Any]) -> Batches:
    while True:
        yield from map(place, loader)


def milliseconds(batches: Batches, use: Callable[..., object], job: Job, wait: Any) -> float:
    """The wall time for each batch, once those that were prefetched during the pause are gone."""
    for batch in islice(batches, max(1, job.steps // 8)):
        use(*batch)
    wait()
    start, count = time.perf_counter(), 0
    while count < job.steps and time.perf_counter() - start < job.seconds:
        use(*next(batches))
        count += 1
    wait()
    return 1000 * (time.perf_counter() - start) / count


def measure(root: Any, device: torch.device, job: Job) -> None:
    size = {"height": job.height, "width": job.height // 2}
    train = gr.Market1501(root, "train", gr.transforms.reid_train(**size))
    workers = max(1, min(8, available_cores() - 1))
    sampler = partial(gr.IdentitySampler, train.pids, job.identities, INSTANCES, seed=0)
    ours = partial(gr.DataLoader, train, num_workers=workers, arrays="torch")
    with (
        ours(batch_sampler=sampler(), contexts=[device]) as loader,
        ours(batch_sampler=sampler()) as on_host,
    ):
        print(f"{check_batches(loader, on_host, device)} batches on {device} equal the host's")
        theirs = torch.utils.data.DataLoader(
            PillowImages(train, **size),
            batch_sampler=[list(map(int, keys)) for keys in sampler()],
            num_workers=workers,
            pin_memory=device.type == "cuda",
            persistent_workers=True,
        )
        feeds = {
            "ours": endless(loader, lambda shards: shards[0][:2]),
            "PyTorch's loader": endless(
                theirs, lambda b: [x.to(device, non_blocking=True) for x in b]
            ),
        }
        wait = torch.accelerator.synchronize if device.type != "cpu" else lambda: None

        def run(title: str, use: Callable[..., object]) -> None:
            turns = {n: partial(milliseconds, feed, use, job, wait) for n, feed in feeds.items()}
            images = job.identities * INSTANCES
            title = f"{title} on {device.type}, {images} images of {job.height}x{job.height // 2}"
            compare(title, alternate(turns, ROUNDS), "ms a batch")

        run("the loader alone", lambda *batch: None)
        settings = [f"model.{side}={value}" for side, value in size.items()]
        config = gr.load_config("resnet50", ["model.weights=null", *settings])
        model = gr.build_model(config.model, train.num_classes, [device])
        feeds["a held batch"] = repeat(next(feeds["ours"]))
        run("ResNet-50 training", gr.Trainer(model, config, len(loader)).step)
    print(f"The goal is {GOAL} times as fast as a held batch.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    (device,) = gr.parse_contexts(parser.parse_args().device, "torch")
    job = ON_CPU if device.type == "cpu" else ON_GPU
    if device.type == "cpu":
        print("No GPU is in use: this is a small job on the CPU device, whose cores also load.")
    elif device.type == "cuda":
        torch.cuda.set_device(device)
        print(f"{torch.cuda.get_device_name()}, {available_cores()} cores")
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"train_identities": job.people, "images_per_identity": IMAGES_EACH}
        measure(gr.make_synthetic_market(folder, test_identities=0, **sizes), device, job)


if __name__ == "__main__":
    main()
