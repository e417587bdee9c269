"""PyTorch's datasets, wrappers and samplers in our loader."""

import json
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import gluon_reid as gr
from gluon_reid import batchify
from tests.loader.helpers import INLINE, Numbers, contents, every_kind, indices

torch = pytest.importorskip("torch")
data = torch.utils.data


class Seeds(Numbers):
    def __getitem__(self, key):
        return np.array([key, key.seed])


def two_epochs(dataset, seed=0, **options):
    with gr.DataLoader(dataset, 4, seed=seed, arrays="torch", **options) as loader:
        return contents(loader), contents(loader)


@every_kind
@pytest.mark.parametrize(
    "wrap",
    [
        lambda few: (data.ConcatDataset([few, few]), None),
        lambda few: (data.Subset(data.ConcatDataset([few]), [3, 2, 1]), None),
        lambda few: (few, torch.arange(4)),
    ],
    ids=["concat", "subset", "tensor keys"],
)
def test_the_seed_holds_where_keys_lose_theirs(train, wrap, kind):
    dataset, sampler = wrap(train.take(4))
    first, second = two_epochs(dataset, sampler=sampler, **kind)
    assert (first, second) == two_epochs(dataset, sampler=sampler, **INLINE)
    assert first != second and first != two_epochs(dataset, 1, sampler=sampler)[0]
    assert len(set(first)) == len(first)


def test_a_split_of_our_dataset_loads_as_our_own_view_does(train):
    outer, _ = data.random_split(train, [12, 36])
    part = data.Subset(outer, torch.arange(2, 10))
    assert two_epochs(part) == two_epochs(train.sample(outer.indices[2:10]))
    with gr.DataLoader(part, 4, num_workers=1) as loader:
        assert loader._pool.threads and loader.dataset is part


def test_an_error_names_the_file_behind_the_wrappers():
    broken = Numbers(4, faults={1: lambda: 1 / 0})
    with pytest.raises(ZeroDivisionError, match=r"sample 0 \(/data/1.jpg\)"):
        list(gr.DataLoader(data.Subset(data.ConcatDataset([Numbers(3), broken]), [4]), 1))


def test_another_split_is_not_resumed(train):
    def loader(chosen):
        return gr.DataLoader(data.ConcatDataset([data.Subset(train, chosen)]), 2)

    state = loader([1, 2]).state_dict()
    loader([1, 2]).load_state_dict(state)
    with pytest.raises(gr.DataError, match="dataset has changed"):
        loader([1, 3]).load_state_dict(state)
    del state["dataset"]["parts"]  # as release 0.1 wrote it
    loader([1, 2]).load_state_dict(state)


def distributed(rank=0, seed=0):
    return data.DistributedSampler(range(24), 2, rank, seed=seed)


def ours(rank=0, seed=0):
    return gr.ShuffleSampler(24, seed, rank, 2)


def plain(sampler):
    return gr.DataLoader(Seeds(), 4, sampler=sampler, seed=0, arrays="torch")


def grouped(sampler):
    batches = data.BatchSampler(sampler, 4, drop_last=False)
    return gr.DataLoader(Seeds(), batch_sampler=batches, seed=0, arrays="torch")


every_pairing = pytest.mark.parametrize(
    ("load", "sampler"), [(plain, distributed), (grouped, distributed), (grouped, ours)]
)


@every_pairing
def test_each_pass_is_the_next_epoch_whoever_is_told(load, sampler):
    untold = load(sampler())
    epochs = [contents(untold) for _ in range(3)]
    told = sampler()
    told.set_epoch(2)
    loader = load(told)
    assert contents(loader) == epochs[2] and loader.epoch == 3
    loader.set_epoch(1)
    assert contents(loader) == epochs[1] and indices(untold) != indices(untold)


@every_pairing
def test_every_rank_resumes_from_the_first_ones_state(load, sampler):
    loaders = [load(sampler(rank)) for rank in range(2)]
    for loader in loaders:
        list(loader)
    passes = [iter(loader) for loader in loaders]
    first, second = (next(batches) for batches in passes)
    assert not set(first.flatten().tolist()) & set(second.flatten().tolist())  # nor a seed
    state = json.loads(json.dumps(loaders[0].state_dict()))
    resumed = load(sampler(1))
    resumed.load_state_dict(state)
    assert contents(resumed) == contents(islice(passes[1], 2))
    with pytest.raises(gr.DataError, match="sampler has changed"):
        load(sampler(1, seed=5)).load_state_dict(state)


def test_the_loader_shows_its_sampler():
    sampler = distributed()
    assert plain(sampler).sampler is sampler


def test_what_is_in_the_wrong_place_is_named(train):
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(4))

    for use in gr.DataLoader, gr.check_dataset:
        with pytest.raises(gr.DataError, match="Stream cannot be indexed"):
            use(Stream(), 2)
    with pytest.raises(gr.DataError, match="pass it as sampler="):
        list(gr.DataLoader(train, batch_sampler=data.RandomSampler(train)))
    with pytest.raises(gr.DataError, match="is a dataset"):
        gr.IdentitySampler(data.Subset(train, [0, 1]), 1, 1)


@pytest.mark.parametrize(
    "odd",
    [torch.ones(2, requires_grad=True), torch.ones(2).bfloat16(), torch.ones(2).to_sparse()],
    ids=["gradient", "bfloat16", "sparse"],
)
def test_a_tensor_that_numpy_cannot_hold_is_named(odd):
    samples = [{"x": odd}]
    with pytest.raises(gr.DataError, match="field 'x': sample 0: this Tensor cannot be read"):
        batchify.Auto()(samples)
    check = gr.check_dataset(samples, quiet=True)
    assert check.ok != odd.requires_grad and check.batchify_fn(samples)["x"][0] is odd


def test_a_list_of_a_pil_image_and_a_label_is_two_fields():
    samples = [[Image.new("RGB", (4, 6)), 7]] * 2
    for function in batchify.Auto(), gr.check_dataset(samples, quiet=True).batchify_fn:
        images, labels = function.to("torch")(samples)
        assert (images.shape, labels.tolist()) == ((2, 6, 4, 3), [7, 7])


def test_features_that_require_a_gradient_are_scored():
    features, pids = torch.eye(2, requires_grad=True), torch.arange(2)
    assert gr.evaluate(features, features, query_pids=pids, gallery_pids=pids).mean_ap == 1


def test_ranks_agree_on_their_state_without_a_seed():
    first, second = (gr.DataLoader(Seeds(), 4, sampler=distributed(rank)) for rank in range(2))
    assert first.state_dict() == second.state_dict()


@pytest.mark.parametrize("iterates_itself", [False, True])
def test_auto_reload_obeys_set_epoch_of_a_users_sampler(iterates_itself):
    methods = {"__iter__": lambda self: data.DistributedSampler.__iter__(self)}
    kind = type("Own", (data.DistributedSampler,), methods if iterates_itself else {})
    sampler = kind(range(24), 2, 0)
    loader = gr.DataLoader(Numbers(), 12, sampler=sampler, auto_reload=True)
    for epoch in 0, 1, 5, 5:
        sampler.set_epoch(epoch)
        assert [list(sampler)] == indices(loader)
