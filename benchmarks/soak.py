"""Soak the loader with small batches, early breaks, resumes and killed workers.

    python -m benchmarks.soak [--batches 5000]

Every batch is compared with the one that a loader without workers gave. It exits with 1 if any
is lost, repeated or altered, or if memory or the number of descriptors grows.
"""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import time
import warnings
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import psutil

import gluon_reid as gr
from benchmarks.measure import record
from gluon_reid import transforms

EPOCHS = 10
BREAK_CHANCE = 1 / 100
KILL_CHANCE = 1 / 500
ALLOWED_GROWTH = 1.03
MEASUREMENTS = 100


def checksum(batch: Any) -> int:
    return zlib.crc32(b"".join(array.asnumpy().tobytes() for array in batch))


def make_loader(dataset: Any, **options: Any) -> gr.DataLoader:
    return gr.DataLoader(dataset, batch_sampler=gr.IdentitySampler(dataset.pids, 2, 2), **options)


def usage() -> tuple[float, int]:
    """Resident megabytes and descriptors, summed over this process and its workers."""
    family = [psutil.Process(), *psutil.Process().children()]
    memory = sum(process.memory_info().rss for process in family)
    return memory / 1e6, sum(process.num_fds() for process in family)


def kill_younger_worker() -> bool:
    """The older one is spared, so that a leak in it has time to show."""
    workers = multiprocessing.active_children()
    if len(workers) == 2:
        max(workers, key=lambda worker: int(worker.name.rpartition("-")[2])).kill()
    return len(workers) == 2


def rough_ride(
    loader: gr.DataLoader, expected: list[list[int]], tally: Counter[str]
) -> Iterator[tuple[Any, int | None]]:
    """Endless batches, each with the checksum that is due (None if no batch is)."""
    rng = random.Random(0)
    while True:
        epoch = rng.randrange(EPOCHS)
        loader.set_epoch(epoch)
        due = deque(expected[epoch])
        while True:
            for batch in loader:
                yield batch, due.popleft() if due else None
                if rng.random() < KILL_CHANCE:
                    tally["workers killed"] += kill_younger_worker()
                if rng.random() < BREAK_CHANCE:
                    break
            else:
                tally["lost"] += len(due)
                break
            tally["early breaks"] += 1
            if rng.random() < 0.5:
                break
            loader.load_state_dict(loader.state_dict())
            tally["resumes"] += 1


def soak(dataset: Any, batches: int) -> bool:
    reference = make_loader(dataset)
    expected = [[checksum(batch) for batch in reference] for _ in range(EPOCHS)]
    tally: Counter[str] = Counter(
        {"lost": 0, "repeated or altered": 0, "overwritten while held": 0}
    )
    held: deque[tuple[Any, int | None]] = deque()
    usages, start = [], time.perf_counter()
    with make_loader(dataset, num_workers=2, thread_pool=False, restart_workers=True) as loader:
        ride = rough_ride(loader, expected, tally)
        for number, (batch, due) in zip(range(batches), ride, strict=False):
            tally["repeated or altered"] += checksum(batch) != due
            if number % 10 == 0:
                held.append((batch, due))
            if len(held) > 5:
                old, its_due = held.popleft()
                tally["overwritten while held"] += checksum(old) != its_due
            if number % max(1, batches // MEASUREMENTS) == 0:
                usages.append(usage())
    job = f"A soak of {batches:,} batches"
    record(job, "time", [time.perf_counter() - start], "s")
    for name, count in tally.items():
        record(job, name, [count], "times")

    # Medians, since a measurement may fall between a worker's death and its restart.
    fifth = len(usages) // 5
    early, late = (
        [statistics.median(values) for values in zip(*part, strict=True)]
        for part in (usages[fifth : 2 * fifth], usages[-fifth:])
    )
    for name, (memory, descriptors) in {"second fifth": early, "last fifth": late}.items():
        record(job, f"memory in the {name}", [memory], "MB")
        record(job, f"descriptors in the {name}", [descriptors], "open")
    faults = tally["lost"] + tally["repeated or altered"] + tally["overwritten while held"]
    return not faults and late[0] <= ALLOWED_GROWTH * early[0] and late[1] <= early[1]


def main() -> int:
    parser = argparse.ArgumentParser(description="Soak the loader.")
    parser.add_argument("--batches", type=int, default=5000)
    batches = parser.parse_args().batches
    if batches < MEASUREMENTS:
        parser.error(f"--batches must be at least {MEASUREMENTS}")
    warnings.filterwarnings("ignore", ".*It is restarted", RuntimeWarning)
    with tempfile.TemporaryDirectory() as folder:
        root = gr.make_synthetic_market(folder, train_identities=32, test_identities=2)
        transform = transforms.reid_train(height=48, width=24, padding=2)
        passed = soak(gr.Market1501(root, transform=transform), batches)
    print("passed" if passed else "FAILED")
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
