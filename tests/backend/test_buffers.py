import subprocess
import sys

import numpy as np
import psutil
import pytest

from gluon_reid.backend import (
    allocate,
    backend_named,
    readable_view,
    release_idle_buffers,
    use_backend,
)
from gluon_reid.backend.buffers import pool
from tests.helpers import every_array_kind, mx

SHAPE = (4, 300, 300)


POOLED_AND_SMALL = pytest.mark.parametrize("shape", [SHAPE, (4, 30)])


def address_of(array):
    return readable_view(array).ctypes.data


@pytest.fixture
def backend(arrays):
    with use_backend(backend_named(arrays)):
        yield


def filled(value, shape=SHAPE):
    array, view = allocate(shape, "float32")
    view[...] = value
    return array, view


@every_array_kind
def test_a_dropped_buffer_is_reused_and_a_held_one_is_not(backend):
    first, second = filled(1)[0], filled(2)[0]
    address = address_of(second)
    assert address != address_of(first)
    del second
    assert address_of(filled(3)[0]) == address


@pytest.mark.parametrize(
    "hold",
    [
        lambda array, view: array[1:3],
        lambda array, view: array.reshape((-1,)),
        lambda array, view: getattr(array, "as_np_ndarray", lambda: array[..., ::2])(),
        lambda array, view: view[0],
    ],
)
@POOLED_AND_SMALL
@every_array_kind
def test_a_view_keeps_its_values(hold, shape, backend):
    held = hold(*filled(1, shape))
    for _ in range(5):
        filled(2, shape)
    assert (readable_view(held) == 1).all()


@pytest.mark.mxnet
@POOLED_AND_SMALL
def test_a_pending_operation_reads_the_batch_that_it_was_given(shape):
    slow = mx.nd.ones((700, 700))
    results = []
    for value in range(10):
        delay = mx.nd.dot(slow, slow).min() * 0
        results.append(mx.nd.broadcast_add(filled(value, shape)[0], delay))
    assert [np.unique(result.asnumpy()).tolist() for result in results] == [[n] for n in range(10)]


@pytest.mark.mxnet
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "float16", "float64"])
@pytest.mark.parametrize("length", [3, 1 << 20])
def test_every_dtype_can_be_wrapped(dtype, length):
    array, view = allocate((length,), dtype)
    view[...] = 1
    assert array.dtype == np.dtype(dtype)
    assert array.copyto(mx.cpu(1)).asnumpy().all()


def test_small_arrays_are_freed():
    filled(1, (200_000,))
    before = psutil.Process().memory_info().rss
    for _ in range(500):  # 400 MB in all
        filled(1, (200_000,))
    assert psutil.Process().memory_info().rss - before < 100e6


def test_an_array_without_axes(numpy_mode):
    array, _ = filled(7, ())
    assert (array.shape, array.item()) == ((), 7)


@pytest.mark.mxnet
def test_a_readable_view_waits_for_its_values():
    ones = mx.nd.ones((700, 700))
    view = readable_view(mx.nd.dot(ones, ones))
    assert (view == 700).all() and not view.flags.writeable


def test_batches_of_many_arrays_reuse_their_buffers_too():
    def buffers_of_a_batch():
        held = [allocate(SHAPE, "float32") for _ in range(100)]
        used = {buffer for buffer in pool._buffers if not buffer.is_free()}
        del held
        return used

    release_idle_buffers()
    assert buffers_of_a_batch() == buffers_of_a_batch()


def test_memory_that_the_user_lets_go_returns_to_the_system():
    release_idle_buffers()
    before = len(pool._buffers)
    held = [filled(0)[0] for _ in range(20)]
    del held
    for _ in range(100):
        filled(0)
    assert len(pool._buffers) <= before + 1
    release_idle_buffers()
    assert len(pool._buffers) <= before


@pytest.mark.mxnet
@pytest.mark.slow
def test_fork_and_exit_are_clean_with_operations_pending():
    script = """
import os
from gluon_reid.backend import allocate
import mxnet as mx

def pending():
    array, view = allocate((800, 800), "float32")
    view[...] = 1
    return mx.nd.dot(array, array)

results = [pending() for _ in range(3)]
if os.fork() == 0:
    os._exit(int(pending().max().asscalar() != 800))
assert os.wait()[1] == 0
results = [pending() for _ in range(3)], allocate((800, 800), "float32")
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
