import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gluon_reid.core.seeding import child_seed, derive, seed_of, seeded_keys
from gluon_reid.transforms.engine import random_params


@given(st.integers(0, 2**63 - 1), st.integers(0, 2**40))
def test_python_numpy_and_compiled_seeds_agree(stream, position):
    (key,) = pickle.loads(pickle.dumps(seeded_keys([5], stream, position)))
    assert key == 5
    (compiled,) = random_params.children(np.array([stream]), position)
    assert key.seed == child_seed(stream, position) == compiled


def test_derived_seeds_depend_on_every_number_and_its_place():
    seeds = {derive(a, b, c) for a in range(-3, 9) for b in range(12) for c in range(12)}
    assert len(seeds) == 12**3


def test_a_plain_index_draws_fresh_entropy():
    assert seed_of(0) != seed_of(0)
