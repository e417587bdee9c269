"""Buffers are reused, but never while anything holds them."""

import multiprocessing
import os

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import backend, batchify
from gluon_reid.backend import to_numpy
from tests.helpers import mx
from tests.loader.helpers import (
    FORK,
    Numbers,
    every_kind,
    indices,
    ring_bytes,
    with_workers,
    worker_pids,
)

SIZE = 2**17
BATCH_BYTES = 2 * SIZE * 4


@pytest.mark.mxnet
@every_kind
def test_held_batches_views_and_pending_operations_keep_their_values(kind):
    slow = mx.nd.ones((400, 400))
    with gr.DataLoader(Numbers(72, SIZE), 2, **kind) as loader:
        held = []
        for number, batch in enumerate(loader):
            if number % 3 == 0:
                held.append(batch)
            elif number % 3 == 1:
                held.append(batch[0:1])
            else:
                held.append(batch + (mx.nd.dot(slow, slow)[0, 0] * 0).astype("int32"))
        list(loader)
    del loader, batch
    for number, array in enumerate(held):
        assert (to_numpy(array)[0] == 2 * number).all()


def test_the_ring_stays_small_and_shrinks_after_a_hoard():
    with gr.DataLoader(Numbers(100, SIZE), 2, num_workers=1) as loader:
        (pid,) = worker_pids()
        for _ in loader:
            assert ring_bytes(pid) < 7 * BATCH_BYTES
        hoard = list(loader)
        assert ring_bytes(pid) > 50 * BATCH_BYTES
        del hoard
        for _ in loader:
            pass
        assert ring_bytes(pid) < 7 * BATCH_BYTES


def test_batchify_writes_straight_into_the_ring():
    def address_in_ring(samples):
        address = backend.readable_view(batchify.Stack()(samples)).ctypes.data
        with open("/proc/self/maps") as maps:
            spans = [line.split()[0].split("-") for line in maps if "memfd:gluon_reid" in line]
        return any(int(start, 16) <= address < int(end, 16) for start, end in spans)

    with gr.DataLoader(Numbers(2, SIZE), 2, batchify_fn=address_in_ring, **FORK) as loader:
        assert list(loader) == [True]


@pytest.mark.mxnet
def test_slices_repeats_and_numpy_arrays_arrive_as_they_were_sent():
    def pieces(samples):
        whole = batchify.Stack()(samples)
        return whole[0:1], whole[1:2], whole, whole, mx.nd.flip(whole, 0), np.stack(samples)

    with gr.DataLoader(Numbers(8, SIZE), 2, batchify_fn=pieces, **FORK) as loader:
        batches = list(loader)
    for a, (*arrays, plain) in zip(range(0, 8, 2), batches, strict=True):
        assert indices(arrays) == [[a], [a + 1], [a, a + 1], [a, a + 1], [a + 1, a]]
        assert (plain == [[a], [a + 1]]).all()


@pytest.mark.posix
@pytest.mark.parametrize(("name", "value"), [("_MAX_SLOTS", 2), ("memory_file", lambda: None)])
def test_batches_use_the_pipe_when_no_slot_can_be_had(monkeypatch, name, value):
    monkeypatch.setattr(f"gluon_reid.loader.ring.{name}", value)
    with gr.DataLoader(Numbers(24, SIZE), 2, **FORK) as loader:
        assert indices(list(loader)) == np.arange(24).reshape(12, 2).tolist()


def test_a_forked_child_cannot_free_its_parents_batch():
    with gr.DataLoader(Numbers(24, SIZE), 2, **FORK) as loader:
        held = [next(iter(loader))]
        if (pid := os.fork()) == 0:
            held.clear()
            if mx:
                mx.nd.waitall()
            loader.close()
            os._exit(0)
        os.waitpid(pid, 0)
        assert len(indices(loader)) == 12
        assert indices(held) == [[0, 1]]


@pytest.mark.posix
@with_workers
@pytest.mark.parametrize("closes_first", [False, True])
@pytest.mark.parametrize(
    "arrays",
    ["numpy", *(pytest.param(n, marks=getattr(pytest.mark, n)) for n in ("mxnet", "torch"))],
)
def test_a_batch_that_a_forked_child_holds_keeps_its_values(kind, arrays, closes_first):
    def check():
        done.wait()
        os._exit(int((backend.readable_view(held[0]) != [[0], [1]]).any()))

    context = multiprocessing.get_context("fork")
    done, child = context.Event(), context.Process(target=check)
    with gr.DataLoader(Numbers(24, SIZE), 2, arrays=arrays, **kind) as loader:
        held = [next(iter(loader))]
        if closes_first:
            loader.close()
        child.start()
        held.clear()
        loader.set_epoch(1)
        assert indices(loader) == indices(loader) == np.arange(24).reshape(12, 2).tolist()
    done.set()
    child.join()
    assert child.exitcode == 0
