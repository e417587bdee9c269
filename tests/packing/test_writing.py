"""Writing is parallel, bounded and atomic."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import psutil
import pytest

from gluon_reid import DataError, PackedDataset, pack
from gluon_reid.packing import pack_splits, pack_together, workers, writer
from tests.helpers import mx
from tests.packing.sets import every


class Made:
    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def test_the_file_is_the_same_for_any_number_of_workers(target, monkeypatch):
    monkeypatch.setattr(workers, "TASK_BYTES", 500)  # so that tasks stop short
    monkeypatch.setattr(writer, "CHUNK_BYTES", 4000)
    dataset = Made(300, lambda index: np.full(400 if index % 37 > 30 else 1, index))
    files = {pack(dataset, target, num_workers=count).read_bytes() for count in (0, 1, 3)}
    assert len(files) == 1
    assert [sample[0] for sample in every(PackedDataset(target))] == list(range(300))


@pytest.mark.posix
def test_workers_are_other_processes(target):
    packed = PackedDataset(pack(Made(20, lambda index: os.getpid()), target, num_workers=2))
    assert os.getpid() not in every(packed)


@pytest.mark.mxnet
def test_gluon_s_own_datasets_pack_in_workers(target):
    dataset = mx.gluon.data.ArrayDataset(mx.nd.arange(40).reshape(20, 2), np.arange(20))
    packed = PackedDataset(pack(dataset, target, num_workers=2))
    assert [(row.tolist(), n) for row, n in every(packed)] == [
        ([2 * n, 2 * n + 1], n) for n in range(20)
    ]


@pytest.mark.slow
def test_a_lambda_reaches_spawned_workers(target, monkeypatch):
    spawn = multiprocessing.get_context("spawn")
    monkeypatch.setattr(multiprocessing, "get_context", lambda method=None: spawn)
    packed = PackedDataset(pack(Made(3, lambda index: index * 2), target, num_workers=1))
    assert every(packed) == [0, 2, 4]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_memory_does_not_grow_with_the_dataset(target, monkeypatch, num_workers):
    monkeypatch.setattr(workers, "TASK_BYTES", 1 << 17)
    monkeypatch.setattr(writer, "CHUNK_BYTES", 1 << 19)
    # Small samples first, so that tasks have grown by the time the large ones come.
    dataset = Made(1000, lambda index: bytes(1 if index < 700 else 1 << 16))
    tracemalloc.start()
    try:
        pack(dataset, target, num_workers=num_workers)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < target.stat().st_size / 5


def test_progress_is_shown_on_request(target, capsys):
    pack([1, 2, 3], target, progress=True)
    assert "3/3" in capsys.readouterr().err


def fail_with(error):
    def make(index):
        if index == 33:
            raise error
        return index

    return make


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (fail_with(StopIteration()), "sample 33: the dataset raised StopIteration"),
        (fail_with(Unpicklable("no ", "luck")), "sample 33.*no luck"),
        pytest.param(
            lambda index: os._exit(1) if index == 32 else index,
            "a worker died",
            marks=pytest.mark.posix,
        ),
    ],
)
def test_a_failure_spoils_no_earlier_pack(target, make, message):
    pack([7], target)
    with pytest.raises(DataError, match=message):
        pack(Made(90, make), target, num_workers=2)
    assert list(target.parent.iterdir()) == [target]
    assert every(PackedDataset(target)) == [7]


def test_splits_appear_together_or_not_at_all(target):
    pack([7], target)
    with pytest.raises(DataError, match=r"other\.arrow"):
        pack_together({target: [8], target.with_name("other.arrow"): [None]})
    assert list(target.parent.iterdir()) == [target]
    assert every(PackedDataset(target)) == [7]


@pytest.mark.usefixtures("small_chunks")
def test_a_disk_that_takes_no_more_spoils_no_earlier_pack(target):
    resource = pytest.importorskip("resource")
    pack([7], target)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=r"set\.arrow") as caught:
            pack(Made(40, lambda index: bytes(1 << 16)), target)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert list(target.parent.iterdir()) == [target]
    assert every(PackedDataset(target)) == [7]


STALLING_WRITER = """
import sys, time
import gluon_reid as gr
from gluon_reid.packing import writer

class Stalls:
    def __len__(self): return 1000
    def __getitem__(self, index):
        if index == 900:
            print("stalled", flush=True)
            time.sleep(600)
        return bytes(10_000)

writer.CHUNK_ROWS = 4
gr.pack(Stalls(), sys.argv[1], {"x": gr.Field(bytes)}, num_workers=2)
"""


@pytest.mark.posix
@pytest.mark.slow
def test_a_kill_leaves_no_pack_and_no_worker(target):
    pack([7], target)
    command = [sys.executable, "-c", STALLING_WRITER, str(target)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "stalled\n"
            children = psutil.Process(process.pid).children()
        finally:
            process.send_signal(signal.SIGKILL)
    assert len(children) == 2
    deadline = time.monotonic() + 20
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline, "a worker outlived its parent"
        time.sleep(0.05)
    assert pack_splits(target.parent) == {"set": target}
    assert every(PackedDataset(target)) == [7]
    for leftover in set(target.parent.iterdir()) - {target}:
        with pytest.raises(DataError, match="truncated"):
            PackedDataset(leftover)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
