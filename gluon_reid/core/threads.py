"""Cores and forks, and the number of threads that MXNet computes with."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from gluon_reid.core.public import public

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def available_cores() -> int:
    """The physical cores that this process may use, within its affinity and container quota."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    cores = len({_core_of(cpu) for cpu in os.sched_getaffinity(0)})
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):  # no container, or "max"
        return cores
    return max(1, min(cores, quota // period))


def _core_of(cpu: int) -> str:
    """One name for all the hyper-threads of a core: convolutions gain nothing from the second."""
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


@public()
def use_threads(count: int | None = None) -> None:
    """Have MXNet compute with `count` threads. Call it before anything imports MXNet.

    Without a count, `OMP_NUM_THREADS` stands if it is set, and otherwise every available core is
    used. Left alone, MXNet takes half of the CPUs, whether or not they are hyper-threads.

    Example::

        use_threads(2)
        import mxnet
    """
    if "mxnet" in sys.modules:
        if count is not None and os.environ.get("OMP_NUM_THREADS") != str(count):
            raise RuntimeError(
                "MXNet has fixed its thread count already; call use_threads before importing it, "
                f"or start Python with OMP_NUM_THREADS={count}"
            )
    elif count is not None or not os.environ.get("OMP_NUM_THREADS"):
        os.environ["OMP_NUM_THREADS"] = str(count or available_cores())


def after_fork(function: Callable[[], object]) -> None:
    """Have each forked child call `function` first. Windows does not fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)
