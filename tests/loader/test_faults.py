import ctypes
import errno
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

import gluon_reid as gr
from gluon_reid import transforms
from gluon_reid.backend import to_numpy
from gluon_reid.loader import WorkerError, WorkerTimeout
from tests.loader.helpers import (
    FORK,
    Numbers,
    contents,
    eventually,
    every_kind,
    has_ended,
    indices,
    once,
    raising,
    with_workers,
    worker_pids,
)

EPOCH = np.arange(24).reshape(6, 4).tolist()


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("action", "status"),
    [
        (kill_self, r"killed by SIGKILL \(exit status -9\)"),
        (lambda: ctypes.string_at(0), r"killed by SIGSEGV \(exit status -11\)"),
        (lambda: os._exit(3), "exited with status 3"),
    ],
    ids=["kill", "segfault", "exit"],
)
def test_a_dead_worker_is_reported_at_once_with_its_samples(tmp_path, action, status):
    marker, reported = tmp_path / "died", tmp_path / "reported"
    # The batch that is waited for is on the other worker, and comes only after the report.
    faults = {0: lambda: eventually(reported.exists, 600), 6: once(marker, action)}
    with gr.DataLoader(Numbers(faults=faults), 4, timeout=30, **FORK) as loader:
        held = r" while loading sample 6 \(/data/6.jpg\), in the batch of samples 4 .*7.jpg"
        with pytest.raises(WorkerError, match=status + held):
            list(loader)
        reported.touch()
        assert indices(loader) == EPOCH


def test_idle_workers_that_were_killed_are_reported_too():
    with gr.DataLoader(Numbers(), 4, **FORK) as loader:
        for pid in worker_pids():
            os.kill(pid, signal.SIGKILL)
            assert eventually(lambda pid=pid: has_ended(pid))
        with pytest.raises(WorkerError, match=r"SIGKILL.*while idle.*restart_workers=True"):
            next(iter(loader))
        assert indices(loader) == EPOCH


def test_a_restarted_worker_redoes_its_batches(train):
    expected = contents(gr.DataLoader(train, 4, seed=0))
    batches = []
    with (
        gr.DataLoader(train, 4, seed=0, restart_workers=True, **FORK) as loader,
        pytest.warns(RuntimeWarning, match=r"SIGKILL.*restarted"),
    ):
        for batch in loader:
            batches.append(batch)
            if len(batches) in (1, 5):
                os.kill(worker_pids()[0], signal.SIGKILL)
    assert contents(batches) == expected


def test_a_batch_that_kills_every_worker_is_not_retried_for_ever():
    with (
        gr.DataLoader(Numbers(faults={9: kill_self}), 4, restart_workers=True, **FORK) as loader,
        pytest.warns(RuntimeWarning),
        pytest.raises(WorkerError, match=r"sample 9 .* ended 3 workers"),
    ):
        list(loader)


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")
        self.first = first
        self.lock = threading.Lock()


class OwnText(Exception):
    def __str__(self):
        return "the reason"


@every_kind
@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (gr.DataError("the reason"), gr.DataError),
        (KeyError("the reason"), KeyError),
        (FileNotFoundError(errno.ENOENT, "the reason"), FileNotFoundError),
        (TwoArguments("the", "reason"), TwoArguments),
        (OwnText(), WorkerError),
        (StopIteration("the reason"), WorkerError),
        (SystemExit("the reason"), WorkerError),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_arrives_in_its_turn_and_the_next_epoch_works(tmp_path, kind, error, raised):
    dataset = Numbers(faults={9: once(tmp_path / "raised", raising(error))})
    batches = []
    with gr.DataLoader(dataset, 4, **kind) as loader:
        with pytest.raises(raised, match=r"sample 9 \(/data/9.jpg\).*the reason") as caught:
            batches.extend(loader)
        assert indices(batches) == EPOCH[:2]
        assert indices(loader) == EPOCH
    assert "in __getitem__" in "".join(traceback.format_exception(caught.value))
    for name in "errno", "first":
        assert getattr(caught.value, name, None) == getattr(error, name, None)


def test_a_local_exception_class_can_be_caught():
    class Local(Exception):
        pass

    with (
        gr.DataLoader(Numbers(faults={0: raising(Local())}), 4, **FORK) as loader,
        pytest.raises(Local, match="sample 0"),
    ):
        list(loader)


@every_kind
def test_an_error_in_batchify_names_the_batch(kind):
    with (
        gr.DataLoader(Numbers(), 2, batchify_fn=lambda _: sys.exit("no"), **kind) as loader,
        pytest.raises(WorkerError, match=r"samples 0 \(/data/0.jpg\), 1 .*SystemExit: no"),
    ):
        list(loader)


def test_a_batch_that_cannot_be_pickled_is_named():
    with (
        gr.DataLoader(Numbers(), 2, batchify_fn=lambda _: threading.Lock(), **FORK) as loader,
        pytest.raises(TypeError, match=r"sending the batch of samples 0 .*cannot pickle"),
    ):
        list(loader)


@pytest.fixture
def own_copy(market, tmp_path):
    root = shutil.copytree(market, tmp_path / "market")
    return gr.Market1501(root, transform=transforms.reid_train(height=32, width=16, padding=2))


def truncate(dataset, *spoiled):
    for index in spoiled:
        path = Path(dataset.paths[index])
        path.write_bytes(path.read_bytes()[:700])


@every_kind
def test_a_corrupt_file_is_named_by_default(own_copy, kind):
    truncate(own_copy, 13)
    with gr.DataLoader(own_copy, 8, **kind) as loader, pytest.raises(gr.DataError) as caught:
        list(loader)
    assert str(caught.value).startswith("sample 13")
    assert str(caught.value).count(own_copy.paths[13]) == 1


@every_kind
def test_the_policy_keeps_batches_whole_and_reports_each_file_once(own_copy, kind):
    def two_epochs(**options):
        sampler = gr.IdentitySampler(own_copy.pids, 4, 3)
        with gr.DataLoader(own_copy, batch_sampler=sampler, **options) as loader:
            return [*loader, *loader], loader.corrupt

    sound, _ = two_epochs()
    spoiled = [0, 1, 2, 3, 4, 5, 13]  # all of one identity, and one image of another
    truncate(own_copy, *spoiled)
    with pytest.warns(gr.DataWarning) as warned:
        batches, corrupt = two_epochs(max_corrupt=7, **kind)
    assert sorted(corrupt) == spoiled
    for index in spoiled:
        assert sum(own_copy.paths[index] in str(warning.message) for warning in warned) == 1
    for batch, before in zip(batches, sound, strict=True):
        labels = to_numpy(batch.label).reshape(4, 3)
        assert (labels == labels[:, :1]).all()
        assert len(set(labels[:, 0]) - {0}) == 4
        untouched = ~np.isin(to_numpy(before.label), [0, 2])
        assert (to_numpy(batch.image)[untouched] == to_numpy(before.image)[untouched]).all()
    with pytest.warns(gr.DataWarning):
        assert contents(two_epochs(max_corrupt=7)[0]) == contents(batches)


@every_kind
@pytest.mark.parametrize("batch_size", [1, 4, 24])
def test_the_policy_stops_at_its_limit(kind, batch_size):
    dataset = Numbers(faults=dict.fromkeys([2, 9, 17], raising(OSError("bad"))))
    with gr.DataLoader(dataset, batch_size, max_corrupt=3, **kind) as loader:
        with pytest.warns(gr.DataWarning):
            seen = np.ravel(indices(loader))
        assert (len(seen), set(seen)) == (24, set(range(24)) - {2, 9, 17})
    with (
        gr.DataLoader(dataset, batch_size, max_corrupt=2, **kind) as loader,
        pytest.warns(gr.DataWarning),
        pytest.raises(gr.DataError, match="max_corrupt=2"),
    ):
        list(loader)


@with_workers
def test_the_timeout_names_a_sample_that_never_returns(tmp_path, kind):
    release = threading.Event()
    dataset = Numbers(faults={2: once(tmp_path / "stuck", release.wait)})
    with gr.DataLoader(dataset, 4, timeout=1, **kind) as loader:
        with pytest.raises(WorkerTimeout, match=r"after 1 s.*sample 2 \(/data/2.jpg\)") as caught:
            list(loader)
        assert indices(loader) == EPOCH
    release.set()
    assert isinstance(caught.value, multiprocessing.TimeoutError)


def test_the_timeout_finds_the_stuck_file_in_a_fused_batch(own_copy, monkeypatch):
    from gluon_reid.images import ImageFiles

    release, stuck = threading.Event(), own_copy.paths[5]
    for name in "read", "refs":
        sound = getattr(ImageFiles, name)

        def stall(store, index, sound=sound):
            if 5 in np.ravel(index):
                release.wait()
            return sound(store, index)

        monkeypatch.setattr(ImageFiles, name, stall)
    with (
        gr.DataLoader(own_copy, 8, timeout=0.5, **FORK) as loader,
        pytest.raises(WorkerTimeout) as caught,
    ):
        list(loader)
    release.set()
    assert f"still loading sample 5 ({stuck})" in str(caught.value)


class CallsGluonsMethod(Numbers):
    def __getitem__(self, index):
        return {"image": [self.transform(np.zeros(2))], "label": index}


@pytest.mark.mxnet
@every_kind
@pytest.mark.parametrize("function", [None, gr.batchify.List(), list], ids=repr)
def test_datasets_that_gluons_transform_method_returned_are_not_batched(kind, function):
    loader = gr.DataLoader(CallsGluonsMethod(), 2, batchify_fn=function, **kind)
    with loader, pytest.raises(gr.DataError, match=r"holds a dataset.*self\._transform"):
        next(iter(loader))
    assert gr.check_dataset(CallsGluonsMethod(), quiet=True).batchify_fn is None


@with_workers
def test_compiling_does_not_count_against_the_timeout(kind):
    def compile_slowly():
        with global_compiler_lock:
            time.sleep(1.5)

    with gr.DataLoader(Numbers(faults={0: compile_slowly}), 4, timeout=1, **kind) as loader:
        assert indices(loader) == EPOCH
