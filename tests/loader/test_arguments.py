import inspect
import multiprocessing
import threading
from collections import namedtuple

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import batchify
from gluon_reid.backend import to_numpy
from tests.helpers import mx
from tests.loader.helpers import (
    FORK,
    Numbers,
    contents,
    eventually,
    every_kind,
    indices,
    with_workers,
    worker_pids,
)


@pytest.mark.mxnet
def test_it_is_a_gluon_loader_with_all_of_gluons_arguments():
    theirs = list(inspect.signature(mx.gluon.data.DataLoader).parameters)
    assert list(inspect.signature(gr.DataLoader).parameters)[: len(theirs)] == theirs
    assert isinstance(gr.DataLoader([1], 1), mx.gluon.data.DataLoader)


@pytest.mark.mxnet
@every_kind
@pytest.mark.parametrize("last_batch", [None, "keep", "discard", "rollover"])
def test_batches_and_lengths_are_gluons(kind, last_batch):
    stock = mx.gluon.data.DataLoader(Numbers(11), 4, last_batch=last_batch)
    with gr.DataLoader(Numbers(11), 4, last_batch=last_batch, **kind) as loader:
        for _ in range(3):
            assert len(loader) == len(stock)
            assert indices(loader) == indices(stock)


@pytest.mark.mxnet
@every_kind
def test_gluons_datasets_transforms_and_batchify_work(kind):
    images = mx.nd.array(np.arange(6 * 80 * 80 * 3).reshape(6, 80, 80, 3) % 251, dtype="uint8")
    dataset = mx.gluon.data.ArrayDataset(images, np.arange(6)).transform_first(
        mx.gluon.data.vision.transforms.ToTensor()
    )
    expected = contents(mx.gluon.data.DataLoader(dataset, 4))
    for function in (
        mx.gluon.data.dataloader.default_batchify_fn,
        mx.gluon.data.dataloader.default_mp_batchify_fn,
    ):
        with gr.DataLoader(dataset, 4, batchify_fn=function, **kind) as loader:
            assert contents(loader) == expected


@every_kind
def test_keys_need_not_be_numbers_nor_the_sampler_finite(kind):
    forever = iter(lambda: ["b", "a"], None)
    with gr.DataLoader({"a": 1, "b": 2}, batch_sampler=forever, **kind) as loader:
        assert to_numpy(next(iter(loader))).tolist() == [2, 1]


@every_kind
def test_an_empty_dataset_gives_an_empty_epoch(kind):
    with gr.DataLoader([], 4, shuffle=True, **kind) as loader:
        assert list(loader) == []


def test_threads_are_chosen_only_for_the_packages_own_pipeline(train):
    before = worker_pids()
    with gr.DataLoader(train, 4, num_workers=2):
        assert worker_pids() == before
    with gr.DataLoader(train.transform_first(lambda image: image), 4, num_workers=2):
        assert len(worker_pids()) == len(before) + 2


@pytest.mark.posix
def test_processes_are_chosen_where_the_gil_would_hold_threads_back(market, monkeypatch):
    def processes(num_workers):
        with gr.DataLoader(people, 4, num_workers=num_workers):
            return len(worker_pids()) - before

    people, before = gr.Market1501(market), len(worker_pids())
    monkeypatch.setattr(gr.Market1501, "gil_share", 0.3)
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "fork")
    assert [processes(2), processes(3)] == [0, 3]
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    assert processes(3) == 0  # which would need a `__main__` guard


@pytest.mark.mxnet
@every_kind
def test_pinning_keeps_dicts_named_tuples_and_names(kind):
    Pair = namedtuple("Pair", "image name")
    dataset = [{"pair": Pair(np.ones(3), f"{i}.jpg"), "none": np.zeros((0, 4))} for i in range(2)]
    with gr.DataLoader(dataset, 2, pin_memory=True, **kind) as loader:
        (batch,) = loader
    assert type(batch["pair"]) is Pair
    assert batch["pair"].name == ["0.jpg", "1.jpg"]
    assert batch["pair"].image.context == batch["none"].context == mx.cpu_pinned(0)
    assert batch["none"].shape == (2, 0, 4)


@pytest.mark.mxnet
@every_kind
def test_batches_are_prefetched_onto_contexts_with_identities_whole(train, kind):
    def loader(**options):
        return gr.DataLoader(train, batch_sampler=gr.IdentitySampler(train.pids, 3, 2), **options)

    contexts = [mx.cpu(1), mx.cpu(2)]
    with loader(contexts=contexts, **kind) as placed:
        for shards, whole in zip(placed, loader(), strict=True):
            assert [shard.image.context for shard in shards] == contexts
            assert contents(shards) == contents(gr.split_and_load(whole, contexts, group=2))
    assert next(iter(loader(contexts=mx.cpu(3)))).label.context == mx.cpu(3)


@pytest.mark.gpu
@with_workers
def test_batches_reach_a_gpu(train, kind):
    with gr.DataLoader(train, 8, seed=0, contexts=mx.gpu(0), **kind) as loader:
        batches = list(loader)
    assert batches[0].image.context == mx.gpu(0)
    assert contents(batches) == contents(gr.DataLoader(train, 8, seed=0))


@pytest.mark.mxnet
@every_kind
def test_numpy_mode_gives_the_same_values_in_numpy_arrays(train, kind, request):
    expected = contents(gr.DataLoader(train, 8, seed=1))
    with gr.DataLoader(train, 8, seed=1, pin_memory=True, **kind) as loader:
        request.getfixturevalue("numpy_mode")
        batches = list(loader)
    assert {type(array) for batch in batches for array in batch} == {mx.np.ndarray}
    assert contents(batches) == expected


def test_scalars_and_empty_arrays_cross_processes_in_numpy_mode(numpy_mode):
    def combine(samples):
        return mx.np.array(1.5), batchify.Stack()(samples), mx.np.array([True, False])

    with gr.DataLoader([np.zeros((0, 4))] * 2, 2, batchify_fn=combine, **FORK) as loader:
        ((scalar, empty, flags),) = loader
    assert (scalar.shape, scalar.item(), empty.shape) == ((), 1.5, (2, 0, 4))
    assert to_numpy(flags).tolist() == [True, False]


def test_auto_reload_prefetches_and_still_obeys_set_epoch():
    loaded = threading.Event()
    options = {"batch_size": 4, "shuffle": True, "seed": 0}
    plain = gr.DataLoader(Numbers(), **options)
    epochs = [indices(plain) for _ in range(4)]
    dataset = Numbers(faults={epochs[0][0][0]: loaded.set})
    with gr.DataLoader(
        dataset, num_workers=1, thread_pool=True, auto_reload=True, **options
    ) as loader:
        assert eventually(loaded.is_set)
        assert [indices(loader), indices(loader)] == epochs[:2]
        loader.set_epoch(3)
        assert indices(loader) == epochs[3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "batch_size must be specified"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2, "batch_sampler": [[0]]}, "must not be specified"),
        ({"batch_size": 2, "shuffle": True, "sampler": [0]}, "shuffle must not"),
        ({"batch_size": 2, "last_batch": "drop"}, "keep, discard or rollover"),
        ({"batch_size": 2, "timeout": 0}, "timeout must be positive"),
        ({"batch_size": 2, "contexts": ["gpu(99)"]}, r"gpu\(99\)"),
        ({"batch_size": 2, "arrays": "jax"}, "arrays must be"),
        pytest.param(
            {"batch_size": 2, "num_workers": 1, "start_method": "clone"},
            "one of fork",
            marks=pytest.mark.posix,
        ),
        ({"sampler": gr.IdentitySampler(range(24), 2, 2)}, "pass it as batch_sampler="),
        ({"batch_sampler": gr.ShuffleSampler(24)}, "pass it as sampler="),
        ({"batch_sampler": gr.IdentitySampler(range(9), 2, 2)}, "made for 9 samples.* has 24"),
    ],
)
def test_bad_arguments_are_refused_when_it_is_built(options, message):
    with pytest.raises(gr.DataError, match=message):
        gr.DataLoader(Numbers(), **options)


def test_a_mistyped_keyword_shows_the_right_call():
    with pytest.raises(TypeError, match=r"(?s)'num_workers'\?.*DataLoader\(dataset, batch_size"):
        gr.DataLoader(Numbers(), 2, num_worker=2)
