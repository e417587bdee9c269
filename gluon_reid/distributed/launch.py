"""Start a whole training job on this machine, and end all of it if any part fails."""

import ctypes
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.threads import available_cores
from gluon_reid.training.cluster import RENDEZVOUS

_HOST = "127.0.0.1"
# In the role of scheduler or server, importing MXNet serves the job and then exits.
_SERVE = (sys.executable, "-c", "import gluon_reid, mxnet")
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2
_LINGER_SECONDS = 30
_PR_SET_PDEATHSIG = 1


def launch(command: Sequence[str], workers: int, port: int = 0, framework: str = "mxnet") -> int:
    """Run `workers` copies of `command` on the loopback interface, with MXNet's server if needed.

    Ctrl-C and SIGTERM are passed to the workers. Returns 0, or the status of workers that stopped
    on such a signal. If a process fails, the rest are killed and `ChildProcessError` is raised.
    """
    require_int("workers", workers)
    if os.name != "posix":
        raise DataError("launch needs a POSIX system; run `torchrun train_reid.py` in its place")
    port = _free_port(port)
    scratch = tempfile.TemporaryDirectory()  # killed processes cannot clear up after themselves
    environment = {
        "OMP_NUM_THREADS": str(max(1, available_cores() // workers)),
        **os.environ,
        "TMPDIR": scratch.name,
    }
    parts = (
        _kvstore_job(workers, port) if framework == "mxnet" else _torch_job(workers, scratch.name)
    )
    roles: dict[subprocess.Popen[bytes], str] = {}
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        received.append(number)
        for process, role in roles.items():
            if role == "worker":
                process.send_signal(number)

    previous = {n: signal.signal(n, forward) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        for variables in parts:
            role = variables.get("DMLC_ROLE", "worker")
            process = subprocess.Popen(
                command if role == "worker" else _SERVE,
                env=environment | variables,
                stdin=subprocess.DEVNULL,
                preexec_fn=_die_with_parent,
            )
            roles[process] = role
            if received:
                return 128 + received[0]
        return _supervise(roles)
    finally:
        for process in roles:
            # The whole group, so that a worker's loader processes go too.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        scratch.cleanup()
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _kvstore_job(workers: int, port: int) -> list[dict[str, str]]:
    """The variables of each process."""
    shared = {
        "DMLC_PS_ROOT_URI": _HOST,
        "DMLC_PS_ROOT_PORT": str(port),
        "DMLC_NODE_HOST": _HOST,
        "DMLC_NUM_SERVER": "1",
        "DMLC_NUM_WORKER": str(workers),
    }
    return [shared | {"DMLC_ROLE": role} for role in ("scheduler", "server", *["worker"] * workers)]


def _torch_job(workers: int, folder: str) -> list[dict[str, str]]:
    loopback = "lo" if sys.platform == "linux" else "lo0"
    shared = {RENDEZVOUS: Path(folder, "rendezvous").as_uri()}
    shared |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)
    shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(workers))
    return [shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(workers)]


def _supervise(roles: dict[subprocess.Popen[bytes], str]) -> int:
    workers = [process for process, role in roles.items() if role == "worker"]
    first_done = math.inf
    while True:
        statuses = {process: process.poll() for process in roles}
        for process, status in statuses.items():
            if not status:
                continue
            cause = abs(status) if status < 0 else status - 128
            if process in workers and cause in (signal.SIGINT, signal.SIGTERM):
                with suppress(subprocess.TimeoutExpired):  # let the rest say their last line
                    for worker in workers:
                        worker.wait(_GRACE_SECONDS)
                return 128 + cause
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise ChildProcessError(
                f"a {roles[process]} (process {process.pid}) {how}, so the job was ended; "
                "--resume carries on from the last checkpoint"
            )
        done = sum(statuses[process] == 0 for process in workers)
        if done == len(workers):
            return 0
        # Workers leave the job together, so one that is done long before the rest never joined.
        if done:
            first_done = min(first_done, time.monotonic())
        if time.monotonic() - first_done > _LINGER_SECONDS:
            raise ChildProcessError(
                f"{done} of {len(workers)} workers ended {_LINGER_SECONDS} s ago and the rest go "
                "on, so the job was ended; every worker must make the same number of steps"
            )
        time.sleep(_POLL_SECONDS)


def _die_with_parent() -> None:
    """In a child: leave the terminal's signals to the launcher, and die if the launcher does."""
    os.setpgid(0, 0)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _free_port(port: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except (OSError, OverflowError) as error:
            raise OSError(f"cannot use port {port} ({error}); choose another, or none") from None
        return probe.getsockname()[1]
