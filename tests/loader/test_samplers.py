import pickle
import random
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid import BucketSampler, DataError, IdentitySampler, ShuffleSampler

PIDS = np.repeat(np.arange(30) * 7, np.arange(30) % 11 + 1)
MAKERS = {
    "identity": lambda **options: IdentitySampler(PIDS, 4, 3, **options),
    "shuffle": lambda **options: ShuffleSampler(len(PIDS), **options),
    "bucket": lambda **options: BucketSampler(PIDS, 8, **options),
}
every_sampler = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def draws(sampler):
    keys = (key for item in sampler for key in (item if isinstance(item, list) else [item]))
    return [(int(key), key.seed) for key in keys]


@every_sampler
def test_a_pass_is_a_pure_function_of_seed_and_epoch(make):
    sampler = make(seed=3)
    first, second = draws(sampler), draws(sampler)
    assert first != second
    assert draws(make(seed=3)) == first != draws(make(seed=4))
    sampler.set_epoch(1)
    assert draws(pickle.loads(pickle.dumps(sampler))) == second == draws(sampler)


@every_sampler
def test_every_draw_has_its_own_seed(make):
    samplers = [make(rank=rank, world_size=2) for rank in range(2)]
    seeds = [seed for sampler in samplers for _ in range(3) for _, seed in draws(sampler)]
    assert len(set(seeds)) == len(seeds)


@every_sampler
def test_global_generators_are_left_alone(make):
    before = pickle.dumps((np.random.get_state(), random.getstate()))
    draws(make())
    assert pickle.dumps((np.random.get_state(), random.getstate())) == before


@every_sampler
@pytest.mark.parametrize("world_size", [2, 3, 5])
def test_ranks_get_different_batches_and_equally_many(make, world_size):
    samplers = [make(rank=rank, world_size=world_size) for rank in range(world_size)]
    passes = [list(sampler) for sampler in samplers]
    assert {len(items) for items in passes} == {len(sampler) for sampler in samplers}
    assert len({len(items) for items in passes}) == 1
    assert all(one != other for one, other in combinations(passes, 2))


@given(
    counts=st.lists(st.integers(1, 60), min_size=1, max_size=20),
    instances=st.integers(1, 6),
    world_size=st.integers(1, 3),
    data=st.data(),
)
def test_batches_hold_distinct_identities_whatever_their_sizes(counts, instances, world_size, data):
    identities = data.draw(st.integers(1, len(counts)))
    pids = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    sampler = IdentitySampler(pids, identities, instances, 1, world_size - 1, world_size)
    batches = list(sampler)
    assert len(batches) == len(sampler) >= 1
    for batch in batches:
        groups = np.reshape(batch, (identities, instances))
        assert (pids[groups] == pids[groups[:, :1]]).all()
        assert len(set(pids[groups[:, 0]])) == identities
        for group in groups:
            assert len(set(group)) == min(instances, counts[pids[group[0]]])


def test_identities_are_drawn_in_proportion_to_their_images():
    counts = np.tile([1, 3, 4, 9, 31], 16)
    pids = np.repeat(np.arange(len(counts)), counts)
    sampler = IdentitySampler(pids, 8, 4)
    seen = np.array([np.bincount(pids[np.ravel(list(sampler))], minlength=80) for _ in range(200)])
    assert (abs(seen - counts) < 4).all()
    np.testing.assert_allclose(seen.mean(axis=0), counts, atol=0.5)


def test_whole_groups_are_dealt_once_over_all_ranks():
    pids = np.repeat(np.arange(12), 8)
    ranks = [IdentitySampler(pids, 4, 4, rank=rank, world_size=2) for rank in range(2)]
    assert sorted(index for rank in ranks for index, _ in draws(rank)) == list(range(96))


def test_identities_meet_new_company_within_an_epoch():
    pids = np.repeat(np.arange(200), 16)
    pairs = Counter(
        pair
        for batch in IdentitySampler(pids, 8, 4)
        for pair in combinations(sorted(pids[batch[::4]]), 2)
    )
    assert sum(times > 1 for times in pairs.values()) < 0.1 * len(pairs)


def test_a_set_the_size_of_market_gives_202_batches():
    assert len(list(IdentitySampler(np.arange(12_936) % 751, 16, 4))) == 202


def test_identities_may_be_names():
    names = ["Ana", "007", "Ana", "007"]
    (batch,) = IdentitySampler(names, 2, 2)
    assert names[batch[0]] == names[batch[1]] != names[batch[2]] == names[batch[3]]


@given(length=st.integers(0, 50), batch_size=st.integers(1, 9), world_size=st.integers(1, 4))
def test_shuffle_and_bucket_samplers_lose_no_sample(length, batch_size, world_size):
    for make in (
        lambda rank: ShuffleSampler(length, 0, rank, world_size),
        lambda rank: BucketSampler(np.arange(length) % 5, batch_size, 0, rank, world_size, pool=2),
    ):
        seen = [index for rank in range(world_size) for index, _ in draws(make(rank))]
        assert set(seen) == set(range(length))
        assert len(seen) < length + world_size
        assert len(list(make(0))) == len(make(0))


def test_buckets_keep_landscape_and_portrait_apart():
    sizes = np.array([(480, 640), (640, 480), (240, 320), (320, 240)] * 8)
    for batch in BucketSampler(sizes, 4):
        assert len({height > width for height, width in sizes[batch]}) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: IdentitySampler([1, 1, 2], 3, 2), "needs 3 distinct identities.*only 2"),
        (lambda: IdentitySampler([], 1, 1), "only 0"),
        (lambda: IdentitySampler([[1, 2]], 1, 1), r"shape \(1, 2\)"),
        (lambda: IdentitySampler([1, None], 1, 1), "one number or name"),
        (lambda: IdentitySampler([1.0, np.nan], 1, 1), "image 1 has NaN"),
        (lambda: IdentitySampler([1, 2], 2, 0), "instances"),
        (lambda: ShuffleSampler(4, rank=2, world_size=2), "rank must be from 0 to 1"),
        (lambda: ShuffleSampler(4).set_epoch(-1), "epoch"),
        (lambda: BucketSampler([(4, 4), (0, 0)], 2), "sample 1 has height and width"),
        (lambda: BucketSampler(["12", "7"], 2), "pass their lengths"),
        (lambda: BucketSampler([1, np.nan], 2), "sample 1 has NaN"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(DataError, match=message):
        make()


@given(length=st.integers(0, 50), world_size=st.integers(1, 7))
def test_an_unshuffled_pass_gives_each_sample_once_over_all_ranks(length, world_size):
    ranks = [ShuffleSampler(length, 0, r, world_size, shuffle=False) for r in range(world_size)]
    assert [len(rank) for rank in ranks] == [len(list(rank)) for rank in ranks]
    assert sorted(key for rank in ranks for key in rank) == list(range(length))
