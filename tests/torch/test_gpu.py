"""The GPU path: its order of calls against stand-ins, and its results where there is a GPU."""

import threading
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

import gluon_reid as gr
from tests.loader.helpers import THREADS, Numbers, every_kind, indices

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
EPOCH = np.arange(24).reshape(6, 4).tolist()


def test_threads_write_straight_into_memory_that_is_pinned_for_the_given_gpu(monkeypatch):
    gpus, pinned, empty = [], [], torch.empty

    def record(*shape, pin_memory=False, **options):
        tensor = empty(*shape, **options)
        pinned.extend([tensor] * pin_memory)
        return tensor

    monkeypatch.setattr(torch, "empty", record)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device", lambda gpu: nullcontext(gpus.append(gpu)))
    options = {"arrays": "torch", "pin_memory": True, "pin_device_id": 3}
    with gr.DataLoader(Numbers(), 4, **options, **THREADS) as loader:
        batches = list(loader)
    assert indices(batches) == EPOCH and set(gpus) == {3}
    assert {batch.data_ptr() for batch in batches} == {tensor.data_ptr() for tensor in pinned}


def test_a_copy_runs_on_a_side_stream_for_which_the_callers_stream_waits(monkeypatch):
    from gluon_reid.backend.for_torch import _BackgroundTransfer

    calls, caller = [], threading.current_thread()

    def note(what):
        calls.append((what, threading.current_thread() is caller))

    class Stream:
        def __init__(self, device):
            pass

        def record_event(self):
            note("record")
            return "copied"

        def wait_event(self, event):
            note(f"wait until {event}")

    @contextmanager
    def on_stream(stream):
        note("enter side stream")
        yield
        note("leave")

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr(torch.cuda, "current_stream", Stream)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: note("hand over"))
    transfer = _BackgroundTransfer(lambda b: note("copy") or b.to("meta"), [torch.device("meta")])
    assert transfer(torch.ones(2))().is_meta
    in_thread = [(what, False) for what in ("enter side stream", "copy", "leave", "record")]
    assert calls == [*in_thread, ("wait until copied", True), ("hand over", True)]


@needs_gpu
@every_kind
@pytest.mark.parametrize("options", [{"contexts": "cuda"}, {"pin_memory": True}], ids=str)
def test_no_buffer_is_reused_while_the_gpu_lags_behind(kind, options):
    sums, busy = [], torch.ones(4096, 4096, device="cuda")
    with gr.DataLoader(Numbers(96, 2**18), 4, arrays="torch", **options, **kind) as loader:
        for batch in loader:
            assert batch.is_cuda or batch.is_pinned()
            busy @ busy
            sums.append(batch.to("cuda", non_blocking=True).sum(1))
    assert torch.cat(sums).tolist() == [index * 2**18 for index in range(96)]


@needs_gpu
@pytest.mark.parametrize("num_workers", [0, 2])
def test_the_subclass_pins(num_workers):
    from gluon_reid.torch import DataLoader

    batches = list(DataLoader(Numbers(), 4, num_workers=num_workers, pin_memory=True))
    assert indices(batches) == EPOCH and all(batch.is_pinned() for batch in batches)


@needs_gpu
def test_normalize_does_not_wait_for_the_gpu():
    images = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8)
    on_gpu = images.cuda()
    gr.normalize(on_gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = gr.normalize(on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(result.cpu(), gr.normalize(images))
