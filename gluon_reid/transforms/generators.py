"""Finds the random generators that users' objects keep, and seeds them for each sample.

A generator that an object keeps is copied to every worker, so all of them would repeat its numbers.
"""

import functools
import inspect
import os
import random
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from types import CellType
from typing import Any

import numpy as np

from gluon_reid.core.frameworks import is_loaded
from gluon_reid.core.seeding import child_seed

# Set by the loader around a user's `__getitem__`, for chains that are called there without `rng=`.
sample_seeds: ContextVar[Iterator[int] | None] = ContextVar("sample_seeds", default=None)
# While this is set, a chain that has a random step adds itself to it when it runs.
random_chains: ContextVar[list[Any] | None] = ContextVar("random_chains", default=None)

# Larger containers hold data, and what lies further away is not the object's own.
_MAX_ITEMS, _MAX_OBJECTS = 128, 5000
_LEAVES = (int, float, str, bytes, type(None), type, type(sys), np.ndarray, np.generic)
# Their code keeps no generator in a global, and names half the program.
_LIBRARIES = {*sys.stdlib_module_names, "gluon_reid", "numpy", "mxnet", "torch", "torchvision"}
_NO_CONTEXT = nullcontext()


class _Turns:
    """Lets one thread at a time seed generators and draw from them."""

    lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # another thread may hold the lock at the fork
    os.register_at_fork(after_in_child=lambda: setattr(_Turns, "lock", threading.RLock()))


def packages_of(value: Any) -> set[str]:
    """The top-level packages that define the class of `value` and its bases."""
    return {str(kind.__module__).partition(".")[0] for kind in type(value).__mro__}


def global_generators() -> list[Any]:
    """Those behind `random`, `np.random` and, if it is imported, PyTorch."""
    found = [getattr(function, "__self__", None) for function in (random.random, np.random.rand)]
    return [*found, sys.modules["torch"].default_generator] if is_loaded("torch") else found


def kept_generators(owner: Any) -> list[Any]:
    """The generators and Albumentations chains that `owner` holds or names, in a fixed order.

    It looks in attributes, small containers, closures and the globals that methods name. It leaves
    out the global generators, and those in a `Compose`, which seeds them itself.
    """
    seen = {id(each): each for each in (owner, *global_generators())}
    waiting, found = deque([owner]), []
    while waiting and len(seen) < _MAX_OBJECTS:
        value = waiting.popleft()
        if _is_generator(value):
            found.append(value)
        elif not getattr(type(value), "seeds_its_generators", False):
            for held in list(_held_by(value)):
                if not isinstance(held, _LEAVES) and id(held) not in seen:
                    seen[id(held)] = held
                    waiting.append(held)
    return found + list(filter(_is_generator, waiting))


def _is_generator(value: Any) -> bool:
    if isinstance(value, np.random.RandomState | np.random.Generator | random.Random):
        return not isinstance(value, random.SystemRandom)
    if is_loaded("torch") and isinstance(value, sys.modules["torch"].Generator):
        return True
    return hasattr(type(value), "set_random_seed") and "albumentations" in packages_of(value)


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | list | tuple) and len(value) <= _MAX_ITEMS:
        yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        yield from (value.__self__, value.__func__)
    elif inspect.isbuiltin(value):
        yield value.__self__
    elif inspect.isfunction(value) and _is_users(value):
        yield from (value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ()))
        yield from map(value.__globals__.get, value.__code__.co_names)
    elif isinstance(value, CellType):
        with suppress(ValueError):  # the variable may have no value yet
            yield value.cell_contents
    yield from getattr(value, "__dict__", {}).values()
    for kind in filter(_is_users, type(value).__mro__):
        for name, member in vars(kind).items():
            yield getattr(value, name, None) if inspect.ismemberdescriptor(member) else member


def _is_users(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] not in _LIBRARIES


def reseed(generators: Iterable[Any], seed: int) -> None:
    """Seed each generator in place, with a stream of its own that follows from `seed`."""
    for number, generator in enumerate(generators):
        own = child_seed(seed, number)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        elif isinstance(generator, np.random.RandomState):
            generator.seed(divmod(own, 1 << 32))
        elif isinstance(generator, random.Random):
            generator.seed(own)
        elif hasattr(generator, "manual_seed"):
            generator.manual_seed(own)
        else:
            generator.set_random_seed(own)


def state_of(generator: Any) -> Any:
    """What changes when a generator is drawn from. It is None for an Albumentations chain."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    getter = getattr(generator, "get_state", None) or getattr(generator, "getstate", None)
    return getter and getter()


def seeded(generators: Sequence[Any], seed: int) -> AbstractContextManager[None]:
    """Within this, the generators follow `seed`, and no other thread seeds them."""
    return _seeded(generators, seed) if generators else _NO_CONTEXT


@contextmanager
def _seeded(generators: Sequence[Any], seed: int) -> Iterator[None]:
    with _Turns.lock:
        reseed(generators, seed)
        yield


@contextmanager
def borrowing_globals(seed: int) -> Iterator[None]:
    """Within this, the global generators follow `seed`. Afterwards they go on as before."""
    with _Turns.lock:
        python, *others = generators = global_generators()
        first, *states = map(state_of, generators)
        reseed(generators, seed)
        try:
            yield
        finally:
            python.setstate(first)
            for generator, state in zip(others, states, strict=True):
                generator.set_state(state)
