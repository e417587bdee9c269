"""Memory for the pixels between stages. Fresh pages cost more to touch than a stage does to run."""

import weakref
from collections import deque

import numpy as np

# The allocator itself reuses what is smaller, and what is larger is not worth holding on to.
_LEAST, _MOST = 256 << 10, 32 << 20
# Lets a kernel read a whole word where the last pixel starts.
SLACK = 8

_spare: deque[np.ndarray] = deque(maxlen=8)


def borrow(length: int) -> np.ndarray:
    """At least `length` uninitialised bytes, which are lent again once no array views them."""
    length += SLACK
    if not _LEAST <= length <= _MOST:
        return np.empty(length, np.uint8)
    memory = _take(length)
    # Views of an array keep only the first owner of its data alive, unless that is no array.
    lent = np.frombuffer(memory.data, np.uint8, length)
    weakref.finalize(lent, _spare.append, memory).atexit = False
    return lent


def _take(length: int) -> np.ndarray:
    # Without a lock, which a fork could inherit: each operation of a deque is atomic.
    for _ in range(len(_spare)):
        try:
            memory = _spare.pop()
        except IndexError:
            break
        if length <= len(memory) <= 3 * length:
            return memory
        _spare.appendleft(memory)
    return np.empty(length + length // 4, np.uint8)
