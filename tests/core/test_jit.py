"""The kernel cache survives damage, and a fork survives a thread that compiles."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from gluon_reid.core import jit


def triple(x):
    return 3 * x


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("is_callback", [False, True])
def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch, suffix, is_callback):
    def came_from_cache():
        if is_callback:
            compiled = jit.callback(numba.int64(numba.int64), triple)
            assert compiled.ctypes(5) == 15
            return bool(compiled.cache_hits)
        compiled = jit.kernel(triple)
        assert compiled(5) == 15
        return bool(compiled.stats.cache_hits)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "reload_config", lambda: None)
    assert not came_from_cache()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    for damage in flipped, lambda b: b"", lambda b: b[:-9], lambda b: bytes(len(b)):
        file.write_bytes(damage(file.read_bytes()))
        assert [came_from_cache(), came_from_cache()] == [False, True]


@pytest.mark.posix
def test_a_child_that_is_forked_while_a_thread_compiles_can_compile():
    script = """
import os, signal, threading, time
import numba
from numba.core.compiler_lock import global_compiler_lock
import gluon_reid.core.jit

def compile_slowly():
    with global_compiler_lock:
        started.set()
        time.sleep(0.3)

started = threading.Event()
threading.Thread(target=compile_slowly).start()
started.wait()
if not os.fork():
    signal.alarm(60)
    os._exit(numba.njit(lambda: 7)())
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "7\n"
