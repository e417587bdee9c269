"""The global generators that users' own samplers and transforms draw from."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from gluon_reid.backend.base import Backend
from gluon_reid.backend.registry import open_backends
from gluon_reid.core.seeding import derive


def _seed_python_and_numpy(seed: int) -> None:
    # Both are Mersenne Twisters: given one seed, they would draw the same numbers.
    random.seed(derive(seed, 0))
    np.random.seed(divmod(derive(seed, 1), 2**32))


def seed_worker(seed: int, is_process: bool) -> None:
    """Seed the generators that a worker has to itself. Workers never touch a GPU."""
    if is_process:
        _seed_python_and_numpy(seed)
    for backend in open_backends():
        backend.seed_worker(_seed_for(backend, seed), is_process)


def _seed_for(backend: Backend, seed: int) -> int:
    return derive(seed, 2 if backend.name == "mxnet" else 3)


@contextmanager
def borrowed_generators(seed: int) -> Iterator[None]:
    """Seed `random`, NumPy and PyTorch for a while, then give the caller's states back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    _seed_python_and_numpy(seed)
    try:
        with ExitStack() as stack:
            for backend in open_backends():
                stack.enter_context(backend.borrowed_generator(_seed_for(backend, seed)))
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
