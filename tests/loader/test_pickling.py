"""What a worker that is not forked can be sent."""

import multiprocessing
import threading
from collections import namedtuple

import pytest

import gluon_reid as gr
from gluon_reid.loader import WorkerError
from tests.helpers import mx
from tests.loader.helpers import Draws, Numbers, contents, run_script

SPAWN = {"num_workers": 1, "start_method": "spawn"}


@pytest.mark.slow
def test_lambdas_local_classes_shared_values_and_numpy_mode_reach_a_spawned_worker(numpy_mode):
    Sample = namedtuple("Sample", "value draws")
    calls = multiprocessing.get_context("spawn").Value("i", 0)
    offset = mx.np.ones(1)

    class Local(Draws):
        def __getitem__(self, index):
            calls.value += 1
            return Sample(offset + int(index), super().__getitem__(index))

    def batches(**kind):
        combine = lambda samples: gr.batchify.Auto()(samples)  # noqa: E731
        with gr.DataLoader(Local(4), 2, batchify_fn=combine, seed=0, **kind) as loader:
            return list(loader)

    spawned = batches(**SPAWN)
    assert calls.value == 4
    assert type(spawned[0]) is Sample
    assert type(spawned[0].value) is mx.np.ndarray
    assert contents(spawned) == contents(batches(num_workers=1, start_method="fork"))


@pytest.mark.posix
def test_a_part_that_cannot_be_sent_is_named_when_the_loader_is_built():
    dataset = Numbers()
    dataset.cache = {"guard": threading.Lock()}
    with pytest.raises(gr.DataError, match=r"dataset.cache\['guard'\] \(lock\).*thread_pool=True"):
        gr.DataLoader(dataset, 4, **SPAWN)


@pytest.mark.slow
def test_a_part_that_cannot_be_rebuilt_is_named_when_the_loader_is_built():
    class Fragile(Numbers):
        def __setstate__(self, state):
            raise OSError("no such database")

    with pytest.raises(WorkerError, match=r"set up the dataset.*OSError: no such database"):
        gr.DataLoader(Fragile(), 4, **SPAWN)


@pytest.mark.posix
@pytest.mark.slow
def test_a_script_without_a_main_guard_gets_the_remedy(tmp_path):
    source = "gr.DataLoader(Numbers(50_000), 4, num_workers=1, start_method='spawn')"
    status, _, err = run_script(tmp_path, source, mxnet=False)
    assert status == 1
    assert 'if __name__ == "__main__"' in err.splitlines()[-1]


@pytest.mark.posix
@pytest.mark.slow
def test_a_scripts_own_class_may_use_a_global_that_cannot_be_copied(tmp_path):
    source = """
        import threading

        LOCK = threading.Lock()

        class Own(Numbers):
            def __getitem__(self, index):
                with LOCK:
                    return super().__getitem__(index)

        if __name__ == "__main__":
            print(indices(gr.DataLoader(Own(4), 2, num_workers=1, start_method="spawn")))
    """
    assert run_script(tmp_path, source, mxnet=False) == (0, "[[0, 1], [2, 3]]\n", "")
