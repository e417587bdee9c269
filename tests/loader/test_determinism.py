import multiprocessing
import pickle
import random

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import batchify, transforms
from gluon_reid.backend import to_numpy
from gluon_reid.loader import WorkerError, WorkerTimeout
from tests.helpers import mx
from tests.loader.helpers import (
    FORK,
    INLINE,
    THREADS,
    Draws,
    Numbers,
    Shuffled,
    contents,
    framework_draw,
    indices,
)


def sampler_for(dataset, seed=5):
    return gr.IdentitySampler(dataset.pids, 4, 2, seed=seed)


def two_epochs(loader):
    return contents(loader), contents(loader)


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def expected(train):
    return two_epochs(gr.DataLoader(train, batch_sampler=sampler_for(train)))


@pytest.mark.parametrize(
    "kind",
    [
        THREADS,
        FORK,
        {**THREADS, "num_workers": 5, "prefetch": 0},
        {**FORK, "num_workers": 3, "prefetch": 20},
        {"num_workers": 1, "start_method": "spawn"},
        {"num_workers": 1, "start_method": "forkserver"},
    ],
    ids=str,
)
def test_any_number_and_kind_of_workers_gives_the_same_batches(train, expected, kind):
    with gr.DataLoader(train, batch_sampler=sampler_for(train), seed=99, **kind) as loader:
        assert two_epochs(loader) == expected


@pytest.mark.mxnet
@pytest.mark.parametrize("kind", ["inline", "threads", "fork", "spawn"])
@pytest.mark.slow
def test_the_stock_loader_gives_them_too_after_pickling(train, expected, kind, monkeypatch):
    if kind in ("fork", "spawn"):
        monkeypatch.setattr(multiprocessing, "Pool", multiprocessing.get_context(kind).Pool)
    loader = mx.gluon.data.DataLoader(
        through_pickle(train),
        batch_sampler=through_pickle(sampler_for(train)),
        batchify_fn=through_pickle(train.batchify()),
        num_workers={"inline": 0, "spawn": 1}.get(kind, 2),
        thread_pool=kind == "threads",
    )
    assert two_epochs(loader) == expected


@pytest.mark.mxnet
@pytest.mark.parametrize(
    "sampling",
    [
        lambda: {"sampler": gr.ShuffleSampler(48, seed=1), "batch_size": 7},
        lambda: {"batch_sampler": gr.BucketSampler(np.arange(48) % 5, 7, seed=1)},
    ],
    ids=["shuffle", "bucket"],
)
def test_the_other_samplers_agree_between_the_loaders(train, sampling):
    stock = mx.gluon.data.DataLoader(
        train, batchify_fn=train.batchify(), num_workers=2, **sampling()
    )
    assert two_epochs(stock) == two_epochs(gr.DataLoader(train, **sampling()))


@pytest.mark.parametrize(
    "function",
    [
        batchify.Stack(),
        batchify.Pad(pad_val=-1, ret_length=True, round_to=4),
        batchify.Append(),
        batchify.List(),
        batchify.Auto(),
    ],
    ids=repr,
)
def test_batchify_functions_pickle(function):
    rows = [np.arange(3), np.arange(3) + 1]
    fields = batchify.Tuple(function, batchify.Dict({"row": function}))
    samples = [(row, {"row": row}) for row in rows]
    assert repr(through_pickle(fields)(samples)) == repr(fields(samples))


@pytest.mark.parametrize("kind", [gr.DataError, gr.DataWarning, WorkerError, WorkerTimeout])
def test_errors_pickle(kind):
    error = through_pickle(kind("what happened"))
    assert (type(error), str(error)) == (kind, "what happened")


def test_epochs_seeds_and_two_draws_of_one_image_differ(train):
    def draws(seed):
        loader = gr.DataLoader(train, batch_sampler=[[0, 0], [0, 0]], seed=seed)
        return [to_numpy(image).tobytes() for _ in range(2) for b in loader for image in b.image]

    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2), *draws(None), *draws(None)}) == 32


def test_an_unfused_chain_is_as_reproducible(market):
    chain = transforms.Compose([transforms.RandomFlip(), np.copy, transforms.RandomErasing()])
    dataset = gr.Market1501(market, transform=chain)
    runs = [contents(gr.DataLoader(dataset, 8, seed=0, **k)) for k in (INLINE, THREADS, FORK)]
    assert runs[0] == runs[1] == runs[2]


def global_draws(seed=0, **kind):
    with gr.DataLoader(Draws(8), 2, seed=seed, **kind) as loader:
        batches = [[to_numpy(array) for array in batch] for _ in range(2) for batch in loader]
    return np.concatenate(batches, axis=1)


def test_users_global_generators_get_distinct_repeatable_streams_in_processes():
    draws = global_draws(**FORK)
    assert len(np.unique(draws)) == draws.size
    assert (draws == global_draws(num_workers=3)).all()
    assert (draws != global_draws(seed=1, **FORK)).all()
    assert (draws[:2] == global_draws(**INLINE)[:2]).all()
    assert not mx or (draws[2] == global_draws(**THREADS)[2]).all()


@pytest.mark.parametrize("kind", [INLINE, THREADS, FORK], ids=str)
def test_the_callers_generators_are_left_alone(kind):
    def next_draws():
        return random.random(), np.random.rand(), framework_draw()

    def seed():
        random.seed(0), np.random.seed(0), mx and mx.random.seed(0)

    seed()
    undisturbed = next_draws()
    seed()
    with gr.DataLoader(Numbers(), 4, sampler=Shuffled(24), **kind) as loader:
        list(loader)
    assert next_draws() == undisturbed


def test_the_seed_also_fixes_gluons_random_sampler():
    def epochs(seed):
        loader = gr.DataLoader(Numbers(), 4, sampler=Shuffled(24), seed=seed)
        return indices(loader), indices(loader)

    assert epochs(1) == epochs(1) != epochs(2)
    assert epochs(1)[0] != epochs(1)[1]


class KeepsItsOwn(Numbers):
    def __init__(self):
        super().__init__(8)
        self.generators = np.random.RandomState(0), np.random.default_rng(0), random.Random(0)
        self.chain = transforms.RandomCrop(height=1, width=1)
        self.pixels = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)

    def __getitem__(self, index):
        draws = [generator.random() for generator in self.generators]
        return np.array([*draws, self.chain(self.pixels).ravel() @ [1, 256, 65536]])


def test_generators_and_chains_that_a_dataset_keeps_follow_each_samples_seed():
    def draws(batch_size, seed=0, **kind):
        with gr.DataLoader(KeepsItsOwn(), batch_size, seed=seed, arrays="numpy", **kind) as loader:
            return np.concatenate([*loader, *loader])

    first = draws(2)
    assert len(np.unique(first)) == first.size and (first != draws(2, seed=1)).all()
    assert (first == draws(4)).all() and (first == draws(1, **FORK)).all()


class OwnSampler:
    def __iter__(self):
        return iter([3, 2, 1, 0])


@pytest.mark.parametrize("kind", [INLINE, FORK], ids=str)
@pytest.mark.parametrize(
    "sampling",
    [
        {"sampler": [0, 1, 2, 3], "batch_size": 1},
        {"sampler": gr.ShuffleSampler(4), "batch_size": 2},
        {"sampler": Shuffled(4), "batch_size": 2},
        {"sampler": OwnSampler(), "batch_size": 2},
        {"batch_sampler": [[0], [1, 2, 3]]},
    ],
    ids=["list", "ours", "gluon", "own", "batches"],
)
def test_mosaic_draws_only_from_the_samplers_rows(tmp_path, sampling, kind):
    for row in range(8):
        Image.new("RGB", (32, 32)).save(tmp_path / f"{row}.png")
        (tmp_path / f"{row}.txt").write_text(f"{row} .5 .5 .9 .9")
    strong = transforms.detection_train(height=32, width=32, strong=True)
    dataset = gr.YoloDetection(tmp_path, transform=strong)
    with gr.DataLoader(dataset, seed=0, arrays="numpy", **sampling, **kind) as loader:
        labels = [set(row) - {-1} for _ in range(4) for b in loader for row in b.labels.tolist()]
    assert set().union(*labels) == {0, 1, 2, 3} and max(map(len, labels)) > 1
