"""What is particular to PyTorch: its loader, its generator and its devices."""

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import batchify
from tests.loader.helpers import FORK, INLINE, THREADS, Numbers, contents, every_kind

torch = pytest.importorskip("torch")


class Noise(Numbers):
    def __getitem__(self, index):
        return torch.rand(2)


def noise(seed=0, **kind):
    with gr.DataLoader(Noise(8), 2, seed=seed, arrays="torch", **kind) as loader:
        return torch.cat([batch for _ in range(2) for batch in loader])


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
@pytest.mark.parametrize(
    "sampling",
    [
        lambda data: {"batch_sampler": gr.IdentitySampler(data.pids, 4, 2, seed=1)},
        lambda data: {"batch_sampler": gr.BucketSampler(np.arange(48) % 5, 7, seed=1)},
        lambda data: {"sampler": gr.ShuffleSampler(48, seed=1), "batch_size": 7},
    ],
    ids=["identity", "bucket", "shuffle"],
)
def test_pytorchs_loader_gives_our_batches_epoch_after_epoch(train, sampling, workers):
    collate = train.batchify().to("torch")
    theirs = torch.utils.data.DataLoader(train, collate_fn=collate, **sampling(train), **workers)
    ours = gr.DataLoader(train, **sampling(train))
    for _ in range(3):
        batches = list(theirs)
        assert type(batches[0]) is gr.ReidSample and torch.is_tensor(batches[0].image)
        assert contents(batches) == contents(ours)


@pytest.mark.posix
@pytest.mark.slow
def test_workers_draw_distinct_repeatable_numbers():
    drawn = noise(**FORK)
    assert len(drawn.unique()) == drawn.numel()
    assert torch.equal(drawn, noise(**INLINE)) and not torch.equal(drawn, noise(1, **FORK))
    assert torch.equal(drawn, noise(num_workers=1, start_method="spawn"))


def test_threads_share_the_generator_and_so_draw_distinct_numbers():
    drawn = noise(**THREADS)
    assert len(drawn.unique()) == drawn.numel()


@every_kind
def test_pytorchs_sampler_follows_the_seed_and_leaves_the_callers_generator(kind):
    def order(seed):
        sampler = torch.utils.data.RandomSampler(range(24))
        with gr.DataLoader(Numbers(), 4, sampler=sampler, seed=seed, **kind) as loader:
            return contents(loader)

    state = torch.get_rng_state()
    assert order(1) == order(1) != order(2)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.posix
def test_a_forked_worker_computes_after_the_parent_has_used_its_threads():
    class Busy(Numbers):
        def __getitem__(self, index):
            return (torch.ones(1 << 20) * 2).sum()

    Busy()[0]
    with gr.DataLoader(Busy(2), 2, arrays="torch", timeout=60, **FORK) as loader:
        assert [batch.tolist() for batch in loader] == [[1 << 21] * 2]


@pytest.mark.posix
def test_pytorchs_collate_function_and_unusual_tensors_cross_processes():
    def collate(samples):
        batch = torch.utils.data.default_collate(samples)
        return batch, batch.T, batch.bfloat16(), batch.float().requires_grad_()

    with gr.DataLoader(Numbers(2, 2**15), 2, batchify_fn=collate, arrays="torch", **FORK) as loader:
        ((plain, turned, brief, tracked),) = loader
    assert torch.equal(plain.T, turned) and torch.equal(plain, brief.int())
    assert tracked.requires_grad and plain[:, 0].tolist() == [0, 1]


def test_the_names_that_pytorch_collates_are_split_with_their_rows():
    batch = torch.utils.data.default_collate([(row, name) for row, name in enumerate("abcd")])
    shards = gr.split_and_load(batch, ["cpu", "cpu"])
    assert [(a.tolist(), b) for a, b in shards] == [([0, 1], ("a", "b")), ([2, 3], ("c", "d"))]


def test_a_device_or_a_tensor_chooses_pytorch():
    batch = batchify.Stack().to("torch")([1, 2])
    assert gr.to_context(batch, "meta").is_meta
    assert gr.to_context(np.arange(2), torch.device("meta")).is_meta
    loader = gr.DataLoader(Numbers(2), 2, arrays="torch", contexts=torch.device("meta"))
    assert gr.normalize(torch.empty(1, 3, 2, 2, dtype=torch.uint8, device="meta")).is_meta
    assert next(iter(loader)).is_meta
    with pytest.raises(gr.DataError, match="not a device"):
        gr.to_context(batch, "abacus")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_pinning_without_a_gpu_warns_as_in_pytorch():
    with pytest.warns(UserWarning, match="has no effect"):
        loader = gr.DataLoader(Numbers(2), 2, arrays="torch", pin_memory=True)
    assert not next(iter(loader)).is_pinned()


@pytest.mark.filterwarnings("ignore:pin_memory")
def test_pinning_leaves_a_users_tensors_tensors():
    collate = torch.utils.data.default_collate
    (batch,) = gr.DataLoader(Numbers(2), 2, batchify_fn=collate, pin_memory=True)
    assert torch.is_tensor(batch) and batch.is_pinned() == torch.cuda.is_available()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@every_kind
def test_batches_are_pinned_and_reach_a_gpu(train, kind):
    def batches(**options):
        with gr.DataLoader(train, 8, seed=0, arrays="torch", **options, **kind) as loader:
            return list(loader)

    pinned, placed = batches(pin_memory=True), batches(contexts="cuda:0")
    assert pinned[0].image.is_pinned() and placed[0].image.is_cuda
    assert contents(pinned) == contents(placed) == contents(batches())
