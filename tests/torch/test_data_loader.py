"""`gluon_reid.torch.DataLoader` against PyTorch's own."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import gluon_reid as gr
from gluon_reid import transforms
from tests.loader.helpers import Numbers, worker_pids

torch = pytest.importorskip("torch")
data = torch.utils.data
DataLoader = pytest.importorskip("gluon_reid.torch").DataLoader

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
any_workers = pytest.mark.parametrize("workers", WORKERS, ids=["none", "two", "persistent"])


class Mixed(Numbers):
    def __getitem__(self, index):
        image = np.full((3, 64, 64), index, np.float32)
        return image, {"name": str(index), "pair": [index, 0.5], "id": torch.tensor(index).short()}


class Noise(Numbers):
    def __getitem__(self, index):
        return torch.tensor([index, torch.rand(()), np.random.rand(), random.random()])


def described(batch):
    if torch.is_tensor(batch):
        return batch.dtype, batch.shape, batch.numpy().tobytes()
    if isinstance(batch, dict | list | tuple):
        return type(batch), [*map(described, batch.items() if type(batch) is dict else batch)]
    return batch


def epochs(kind, dataset, count=2, seed=0, **options):
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    loader = kind(dataset, **options)
    return [described(batch) for _ in range(count) for batch in loader], len(loader), torch.rand(1)


@any_workers
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"batch_size": 5, "shuffle": True, "drop_last": True},
        lambda: {"batch_size": 5, "shuffle": True, "generator": torch.Generator().manual_seed(3)},
        lambda: {"batch_size": 5, "sampler": data.DistributedSampler(range(12), 2, 1)},
        lambda: {"batch_sampler": [[3, 1], [2]], "collate_fn": lambda rows: rows[0][1]},
        lambda: {"batch_size": None},
    ],
    ids=["shuffle", "generator", "distributed", "collate", "unbatched"],
)
def test_order_collation_and_generators_are_pytorchs(options, workers):
    ours, theirs = (
        epochs(kind, Mixed(12), **options(), **workers) for kind in (DataLoader, data.DataLoader)
    )
    assert ours == theirs


def test_other_datasets_give_pytorchs_batches(tmp_path):
    class Batched(Numbers):
        def __getitems__(self, indices):
            return [-index for index in indices]

    root = gr.make_synthetic_market(tmp_path, train_identities=2, test_identities=2)
    people = gr.Market1501(root, transform=transforms.reid_test(height=32, width=16))
    tensors = data.TensorDataset(torch.randn(3, 9).T, torch.arange(9).short())
    wrapped = data.Subset(tensors, [4, 1]), data.ConcatDataset([people, people])
    for dataset in Noise(), Batched(), people, tensors, *wrapped:
        options = {"batch_size": 4, "shuffle": True}
        assert epochs(DataLoader, dataset, **options) == epochs(data.DataLoader, dataset, **options)


def test_draws_in_workers_are_distinct_and_follow_manual_seed():
    def draws(seed):
        torch.manual_seed(seed)
        loader = DataLoader(Noise(8), 2, num_workers=2)
        return torch.cat([*loader, *loader])[:, 1:]

    first = draws(0)
    assert len(first.unique()) == first.numel()
    assert torch.equal(first, draws(0)) and not torch.equal(first, draws(1))


def test_workers_know_themselves_see_changes_and_end_with_the_pass():
    class Own(Numbers):
        offset = 0

        def __getitem__(self, index):
            info = data.get_worker_info()
            return info.id, info.num_workers, self.told + self.offset

    def tell(number):
        data.get_worker_info().dataset.told = number

    dataset, before = Own(4), worker_pids()
    loader = DataLoader(dataset, num_workers=2, worker_init_fn=tell)
    for dataset.offset in 0, 10:
        rows = [[int(field) for field in batch] for batch in loader]
        assert rows == [[n % 2, 2, n % 2 + dataset.offset] for n in range(4)]
    assert worker_pids() == before


@any_workers
def test_a_pass_goes_on_after_an_error_that_is_caught(workers):
    def loader(faults):
        return DataLoader(Numbers(8, size=1, faults=faults), 2, **workers)

    broken, resumed = loader({2: lambda: 1 / 0}), loader({})
    next(batches := iter(broken))
    with pytest.raises(ZeroDivisionError, match="sample 2"):
        next(batches)
    assert next(batches).tolist() == [[4], [5]]
    resumed.load_state_dict(broken.state_dict())
    assert [batch.tolist() for batch in (*batches, *resumed)] == [[[6], [7]]] * 2


def test_a_stream_is_left_to_pytorch():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(3))

    loader = DataLoader(Stream(), 2)
    loader.load_state_dict(loader.state_dict())
    assert isinstance(loader, data.DataLoader)
    assert [batch.tolist() for batch in loader] == [[0, 1], [2]]


@any_workers
@pytest.mark.parametrize(
    "sampling",
    [
        lambda: {"batch_size": 4, "shuffle": True},
        lambda: {"batch_sampler": gr.IdentitySampler(np.arange(12) % 3, 2, 2)},
    ],
    ids=["shuffle", "ours"],
)
def test_it_resumes_exactly_from_any_batch(sampling, workers):
    loader, unbroken, states = DataLoader(Noise(12), **sampling(), **workers), [], []
    for _ in range(3):
        for batch in loader:
            unbroken.append(batch.tolist())
            states.append(json.dumps(loader.state_dict()))
    for done in 1, 3, 5:
        torch.manual_seed(done)
        resumed = DataLoader(Noise(12), **sampling(), **workers)
        resumed.load_state_dict(json.loads(states[done - 1]))
        assert [b.tolist() for _ in range(done // 3, 3) for b in resumed] == unbroken[done:]


def test_a_stored_state_of_version_1_resumes():
    """It was saved after the second batch of the second epoch, under `manual_seed(0)`."""
    stored = json.loads(Path(__file__).with_name("state1.json").read_text())
    torch.manual_seed(0)
    unbroken, resumed = (DataLoader(range(12), 3, shuffle=True) for _ in range(2))
    expected = [batch.tolist() for _ in range(3) for batch in unbroken][6:]
    resumed.load_state_dict(stored)
    assert [batch.tolist() for _ in range(2) for batch in resumed] == expected


def test_rows_of_tensors_may_be_counted_from_the_end():
    rows = data.TensorDataset(torch.arange(5))
    assert next(iter(DataLoader(rows, batch_sampler=[[-1, 0]])))[0].tolist() == [4, 0]
    with pytest.raises(IndexError, match="sample 5"):
        list(DataLoader(rows, batch_sampler=[[5]]))


def test_a_state_that_does_not_fit_is_refused():
    state = DataLoader(Numbers(4)).state_dict()
    for given, message in [
        (state, "length was 4 and is 5"),
        ({**state, "torch_loader_version": 2}, "upgrade"),
        ({"epoch": 1}, "not what"),
    ]:
        with pytest.raises(gr.DataError, match=message):
            DataLoader(Numbers(5)).load_state_dict(given)
