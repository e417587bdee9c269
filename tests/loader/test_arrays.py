"""The same batches as NDArrays, NumPy's arrays and tensors."""

import gc
import os
import pickle
import warnings

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import backend, batchify
from gluon_reid.backend import buffers
from gluon_reid.backend.registry import backend_of
from gluon_reid.distributed.ray_bridge import from_ray
from tests.helpers import every_array_kind, mx
from tests.loader.helpers import FORK, Numbers, contents, every_kind, indices

SIZE = 2**17


def kinds_in(batch):
    found = set()
    backend.map_arrays(lambda array: found.add(backend_of(array).name), batch)
    return found


def mixed(index):
    """Every dtype, and each shape of batch: ragged, empty, large, loose and not numeric."""
    dtypes = ("?", "u1", "i1", "i2", "u2", "u4", "i8", "f2", "f8")
    numbers = {name: np.full(2, index % 2, name) for name in dtypes}
    boxes = np.ones((index % 3, 4), "float32")
    return numbers, 2**40 + index, boxes, boxes[:0], np.full(SIZE, index, ">f4"), index, "name"


MIXED = batchify.Tuple(
    *(batchify.Auto(), batchify.Stack(), batchify.Pad(ret_length=True), batchify.Stack()),
    *(batchify.Stack(), batchify.Append(expand=False), batchify.List()),
)


@every_kind
@every_array_kind
def test_batches_are_bit_identical(train, kind, arrays):
    for dataset, function in (train, None), ([mixed(n) for n in range(10)], MIXED):
        options = {"batch_size": 4, "shuffle": True, "seed": 3, "batchify_fn": function}
        with gr.DataLoader(dataset, arrays=arrays, **options, **kind) as loader:
            batches = list(loader)
        expected = list(gr.DataLoader(dataset, arrays="numpy", **options))
        assert kinds_in(batches) == {arrays} and type(batches[0]) is type(expected[0])
        assert contents(batches) == contents(expected)


def test_the_default_is_mxnet_where_it_is_installed():
    loader = gr.DataLoader([1], 1)
    assert {loader.arrays} == kinds_in(list(loader)) == {"mxnet" if mx else "numpy"}


@every_kind
@every_array_kind
def test_held_views_are_never_overwritten_and_outlive_the_loader(kind, arrays):
    with gr.DataLoader(Numbers(48, SIZE), 2, arrays=arrays, **kind) as loader:
        held = [batch[0:1] for number, batch in enumerate(loader) if number % 3 == 0]
        list(loader)
    del loader
    gc.collect()
    list(gr.DataLoader(Numbers(8, SIZE), 2, arrays=arrays))
    assert [np.unique(backend.to_numpy(v)).tolist() for v in held] == [[n] for n in range(0, 48, 6)]


@every_kind
@every_array_kind
def test_the_loaders_own_buffers_are_handed_over_and_reused(kind, arrays):
    addresses = set()
    with gr.DataLoader(Numbers(120, SIZE), 2, arrays=arrays, **kind) as loader:
        for batch in loader:
            addresses.add(address := backend.readable_view(batch).ctypes.data)
            if kind is FORK:
                rings = [worker.ring for worker in loader._pool.workers._workers]
                assert address in [m.address for ring in rings for m in ring._mapped.values()]
            else:
                assert address in [buffer._address for buffer in buffers.pool._buffers]
    assert len(addresses) < 20


@every_kind
@every_array_kind
def test_a_users_batchify_function_gives_the_arrays_asked_for(kind, arrays):
    def combine(samples):
        return np.stack(samples)[:, ::2], batchify.Stack()(samples), np.array(["a", "b"])

    with gr.DataLoader(Numbers(2), 2, batchify_fn=combine, arrays=arrays, **kind) as loader:
        ((*numbers, names),) = loader
    assert (kinds_in(numbers), indices(numbers)) == ({arrays}, [[0, 1], [0, 1]])
    assert names.tolist() == ["a", "b"]


@pytest.mark.posix
def test_unusual_numpy_arrays_cross_processes_whole():
    def combine(samples):
        whole = batchify.Stack()(samples)
        return whole.T, whole[0], np.ma.array([1, 2], mask=[0, 1]), np.array(1.5), whole[:0]

    options = {"batchify_fn": batchify.Tuple(combine), "arrays": "numpy", **FORK}
    samples = [(np.arange(SIZE) + n,) for n in range(2)]
    with gr.DataLoader(samples, 2, **options) as loader:
        (((turned, row, masked, number, nothing),),) = loader
    assert np.array_equal(turned, np.stack([np.arange(SIZE), np.arange(SIZE) + 1], 1))
    assert np.array_equal(row, np.arange(SIZE)) and masked.tolist() == [1, None]
    assert (number.shape, number, nothing.shape) == ((), 1.5, (0, SIZE))


@every_array_kind
def test_to_gives_a_picklable_function_that_the_loader_follows(train, arrays):
    function = pickle.loads(pickle.dumps(train.batchify().to("numpy").to(arrays)))
    assert repr(function) == f"Tuple(Stack(), Stack(), Stack()).to({arrays!r})"
    assert kinds_in(function([train[0]])) == {arrays}
    assert kinds_in(list(gr.DataLoader(train, 8, batchify_fn=function))) == {arrays}


def test_contradicting_arrays_are_refused():
    with pytest.raises(gr.DataError, match="contradicts"):
        gr.DataLoader([1], 1, batchify_fn=batchify.Stack().to("numpy"), arrays="torch")


@every_array_kind
def test_one_field_may_have_arrays_of_its_own(train, arrays):
    function = batchify.Tuple(batchify.Stack().to("numpy"), batchify.Stack(), batchify.Stack())
    images, *others = next(iter(gr.DataLoader(train, 8, batchify_fn=function, arrays=arrays)))
    assert (kinds_in(images), kinds_in(others)) == ({"numpy"}, {arrays})


@every_array_kind
def test_a_list_of_contexts_gives_shards_with_whole_identities(train, arrays):
    def first(**options):
        sampler = gr.IdentitySampler(train.pids, 3, 2)
        return next(iter(gr.DataLoader(train, batch_sampler=sampler, arrays=arrays, **options)))

    shards = first(contexts=["cpu", "cpu"])
    assert ([len(shard.label) for shard in shards], kinds_in(shards)) == ([4, 2], {arrays})
    assert contents(shards) == contents(gr.split_and_load(first(), ["cpu", "cpu"], group=2))
    with pytest.raises(gr.DataError, match="99"):
        first(contexts="gpu:99")


def test_pinning_numpys_arrays_says_that_it_does_nothing():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert indices(gr.DataLoader(Numbers(2), 2, pin_memory=True, arrays="numpy")) == [[0, 1]]
    assert "has no effect" in str(seen[0].message)


@every_array_kind
def test_rays_batches_take_arrays_too(arrays):
    batch = from_ray({"ids": [np.arange(2), np.arange(1)], "index": np.arange(2)}, arrays=arrays)
    assert kinds_in(batch) == {arrays}
    assert backend.to_numpy(batch["ids"]).tolist() == [[0, 1], [0, 0]]


@pytest.mark.skipif(os.name != "nt", reason="for Windows")
def test_windows_refuses_worker_processes_with_the_remedy():
    with pytest.raises(gr.DataError, match="thread_pool=True"):
        gr.DataLoader(Numbers(), 2, num_workers=1)
