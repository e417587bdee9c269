"""Nothing leaks and nothing hangs, however an epoch, a loader or a program ends."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import threading
import time

import numpy as np
import psutil
import pytest

import gluon_reid as gr
from tests.loader.helpers import (
    FORK,
    THREADS,
    Numbers,
    eventually,
    has_ended,
    indices,
    once,
    resources,
    ring_bytes,
    run_script,
    start_script,
    with_workers,
    worker_pids,
)

BIG = 2**14  # elements of a sample, so that batches go through the ring


@pytest.mark.posix
def test_leaving_epochs_early_leaks_nothing_in_the_workers():
    with gr.DataLoader(Numbers(size=BIG), 4, num_workers=1) as loader:
        (pid,) = worker_pids()
        list(loader)
        descriptors = psutil.Process(pid).num_fds()
        for _ in range(60):
            assert indices([next(iter(loader))]) == [[0, 1, 2, 3]]
        assert psutil.Process(pid).num_fds() == descriptors
        assert ring_bytes(pid) < 12 * (4 * BIG * 4)


@with_workers
def test_two_live_iterators_are_two_epochs(kind):
    plain = gr.DataLoader(Numbers(size=BIG), 4, shuffle=True, seed=0)
    with gr.DataLoader(Numbers(size=BIG), 4, shuffle=True, seed=0, **kind) as loader:
        first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert [indices(first), indices(second)] == [indices(plain), indices(plain)]


@pytest.mark.posix
@with_workers
def test_a_dropped_loader_leaves_nothing(kind):
    before, threads = resources(), set(threading.enumerate())
    batches = iter(gr.DataLoader(Numbers(size=BIG), 4, **kind))
    batch = next(batches)
    del batches
    assert worker_pids() == before[0]
    assert set(threading.enumerate()) <= threads
    assert indices([batch]) == [[0, 1, 2, 3]]
    del batch
    assert resources() == before


@with_workers
def test_a_closed_loader_starts_again_even_in_mid_epoch(kind):
    with gr.DataLoader(Numbers(), 4, **kind) as loader:
        batches = iter(loader)
        first = next(batches)
        loader.close()
        assert indices([first, *batches]) == np.arange(24).reshape(6, 4).tolist()


def test_closing_just_as_a_thread_takes_a_batch_loses_nothing():
    with gr.DataLoader(Numbers(), 4, **THREADS) as loader:
        for _ in range(15):
            found = []
            for batch in loader:
                found += indices([batch])
                loader.close()
            assert found == np.arange(24).reshape(6, 4).tolist()


@pytest.mark.posix
def test_workers_can_be_forked_while_another_loaders_threads_are_busy(train):
    with gr.DataLoader(train, 2, prefetch=24, **THREADS) as busy:
        for _ in range(5):
            batches = iter(busy)
            next(batches)
            with gr.DataLoader(train, 24, timeout=20, **FORK) as forked:
                assert len(list(forked)) == 2


@pytest.mark.posix
def test_a_forked_copy_of_a_loader_starts_workers_of_its_own():
    def check():
        assert indices(loader) == np.arange(24).reshape(6, 4).tolist()

    with gr.DataLoader(Numbers(), 4, timeout=20, auto_reload=True, **FORK) as loader:
        child = multiprocessing.get_context("fork").Process(target=check)
        child.start()
        child.join()
        assert child.exitcode == 0
        check()


@pytest.mark.posix
@pytest.mark.slow
def test_a_program_exits_quietly_with_stuck_samples_live_iterators_and_held_batches(tmp_path):
    source = """
        stuck = Numbers(size=2**17, faults={5: lambda: time.sleep(600)})
        held = []
        for kind in FORK, THREADS:
            batches = iter(gr.DataLoader(stuck, 4, timeout=3, **kind))
            held += [batches, next(batches)[1:3]]
        pending = [batch + 1 for batch in held[1::2]]
        print(*worker_pids())
    """
    status, out, err = run_script(tmp_path, source)
    assert (status, err) == (0, "")
    assert [has_ended(int(pid)) for pid in out.split()] == [True, True]


@pytest.mark.posix
@pytest.mark.slow
def test_workers_end_when_the_parent_is_killed_even_if_stuck_with_the_gil(tmp_path):
    source = """
        import ctypes

        def hold_the_gil():
            os.write(1, b"stuck\\n")
            ctypes.PyDLL(None).sleep(600)

        if __name__ == "__main__":
            dataset = Numbers(faults={0: hold_the_gil})
            loaders = [
                gr.DataLoader(dataset, 4, num_workers=count, start_method=method)
                for method, count in [("fork", 2), ("forkserver", 1)]
            ]
            for loader in loaders:
                loader.refresh()
            time.sleep(600)
    """
    with start_script(tmp_path, source, mxnet=False) as script:
        try:
            assert [script.stdout.readline() for _ in range(2)] == ["stuck\n"] * 2
            family = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.kill()
        assert eventually(lambda: all(has_ended(process.pid) for process in family))
        assert script.stderr.read() == ""


@pytest.mark.posix
@pytest.mark.slow
def test_signals_to_the_whole_group_are_the_parents_to_handle(tmp_path):
    source = """
        import signal

        loader = gr.DataLoader(Numbers(), 4, **FORK)
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: None)
            batches = iter(loader)
            first = next(batches)
            os.killpg(0, number)
            print(len([first, *batches]))
    """
    with start_script(tmp_path, source, start_new_session=True) as script:
        assert script.communicate(timeout=120) == ("6\n6\n", "")


@pytest.mark.posix
def test_ctrl_c_while_waiting_leaves_the_loader_usable(tmp_path):
    parent = os.getpid()
    interrupt = once(tmp_path / "sent", lambda: os.kill(parent, signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with gr.DataLoader(Numbers(faults={9: interrupt}), 4, **FORK) as loader:
            with pytest.raises(KeyboardInterrupt):
                list(loader)
            assert indices(loader) == np.arange(24).reshape(6, 4).tolist()
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.mxnet
@pytest.mark.slow
def test_a_small_dev_shm_is_no_obstacle(tmp_path):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"]).returncode:
        pytest.skip("cannot mount a private /dev/shm")
    source = """
        dataset = Numbers(8, size=5 * 2**20)
        print(indices(list(gr.DataLoader(dataset, 4, **FORK))))
        try:
            gluons = mx.gluon.data.dataloader.default_mp_batchify_fn
            list(gr.DataLoader(dataset, 4, batchify_fn=gluons, **FORK))
        except gr.WorkerError as error:
            print(error)
    """
    status, out, _ = run_script(tmp_path, source, launcher)
    ours, gluons = out.splitlines()
    assert (status, ours) == (0, "[[0, 1, 2, 3], [4, 5, 6, 7]]")
    assert "--shm-size" in gluons


@pytest.mark.posix
@pytest.mark.slow
def test_a_low_descriptor_limit_works_or_names_the_remedy(tmp_path):
    source = """
        import resource

        dataset = Numbers(400, size=2**14)
        list(gr.DataLoader(dataset, 200))
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        print(len(list(gr.DataLoader(dataset, 2, **FORK))))
        for count in 7, 8, 9, 10, 40:
            try:
                gr.DataLoader(dataset, 2, num_workers=count)
            except gr.WorkerError as error:
                print("ulimit -n" in str(error))
        print(worker_pids())
    """
    status, out, err = run_script(tmp_path, source)
    assert (status, out.split(), err) == (0, ["200", *["True"] * 5, "[]"], "")


@pytest.mark.posix
@pytest.mark.parametrize("ending", ["close", "drop", "another dies"])
def test_a_worker_finishes_its_sample_and_starts_no_other(ending):
    lock, begun, later = multiprocessing.Lock(), multiprocessing.Event(), multiprocessing.Event()

    def hold_the_lock():
        with lock:
            begun.set()
            time.sleep(0.5)

    faults = {0: hold_the_lock, 1: later.set}
    if ending == "another dies":
        faults[4] = lambda: (begun.wait(), os._exit(1))
    loader = gr.DataLoader(Numbers(faults=faults), 4, **FORK)
    loader.refresh()
    assert begun.wait(60)
    if ending == "another dies":
        with pytest.raises(gr.WorkerError):
            list(loader)
    if ending != "drop":
        loader.close()
    del loader
    assert lock.acquire(block=False) and not later.is_set()


@pytest.mark.posix
def test_closing_ends_a_worker_that_hangs():
    begun = multiprocessing.Event()
    dataset = Numbers(faults={0: lambda: (begun.set(), time.sleep(600))})
    with gr.DataLoader(dataset, 4, timeout=0.3, **FORK) as loader:
        loader.refresh()
        assert begun.wait(60)
        pids = worker_pids()
    assert pids and all(map(has_ended, pids))
