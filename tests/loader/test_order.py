"""The loader reads our samplers as arrays, which must hold the keys that iterating gives."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import gluon_reid as gr
from gluon_reid.backend.gluon_bases import BatchSampler
from gluon_reid.loader.order import batches_of


def pairs(batches):
    return [[(int(key), key.seed) for key in keys] for keys in batches]


def read(sampler):
    return pairs(pickle.loads(pickle.dumps(keys)) for keys in batches_of(copy.deepcopy(sampler)))


@given(st.integers(0, 300), st.integers(1, 70), st.sampled_from(["keep", "discard", "rollover"]))
@example(9, 4.0, "keep")
@example(9, -1, "keep")
@example(9, None, "keep")
@example(9000, 100, "keep")
@example(9000, 5000, "discard")
def test_shuffled_batches_are_those_of_gluons_batch_sampler(length, size, last):
    sampler = BatchSampler(gr.ShuffleSampler(length, seed=3), size, last)
    assert read(sampler) == pairs(sampler)


@pytest.mark.parametrize(
    "sampler", [gr.IdentitySampler(np.arange(60) // 5, 3, 2), gr.BucketSampler(np.arange(50), 8)]
)
def test_batch_samplers_give_their_own_batches(sampler):
    assert read(sampler) == pairs(sampler)


def test_a_subclass_that_iterates_differently_is_not_bypassed():
    class Even(gr.ShuffleSampler):
        def __iter__(self):
            return (key for key in super().__iter__() if key % 2 == 0)

    class Backwards(BatchSampler):
        def __iter__(self):
            return (keys[::-1] for keys in super().__iter__())

    for sampler in BatchSampler(Even(20), 4), Backwards(gr.ShuffleSampler(20), 4):
        assert read(sampler) == pairs(sampler)
