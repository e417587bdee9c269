"""Sums over devices and machines, through MXNet's KVStore or `torch.distributed`."""

import atexit
import os
import sys
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NoReturn

import numpy as np

from gluon_reid.backend import backend_named, to_numpy
from gluon_reid.backend.arrays import copy_through
from gluon_reid.backend.base import split_device
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.models.layers import Array

# `gluon-reid launch` has its PyTorch workers meet in this file, and so opens no port for that.
RENDEZVOUS = "GLUON_REID_RENDEZVOUS"
_DMLC_VARIABLES = ("DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT", "DMLC_NUM_WORKER", "DMLC_NUM_SERVER")
_RESUME = "Start the job again with --resume"

Replicas = Mapping[str, Sequence[Array]]


class _KVStore:
    """The servers only add up, so no pickled optimiser is sent anywhere."""

    def __init__(self, kind: str) -> None:
        self._store = import_extra("mxnet").kv.create(kind)
        self._keys: dict[str, int] = {}
        self.rank, self.size = self._store.rank, self._store.num_workers

    def sum(self, replicas: Replicas) -> None:
        # All at once: after each new key, the store sets up peer access again.
        if new := [name for name in replicas if name not in self._keys]:
            self._keys.update({name: key for key, name in enumerate(new, len(self._keys))})
            self._store.init([self._keys[n] for n in new], [replicas[n][0] for n in new])
        for name, arrays in replicas.items():
            self._store.pushpull(self._keys[name], list(arrays), out=arrays[0])


class _ProcessGroup:
    def __init__(self, timeout: float) -> None:
        self._torch = import_extra("torch")
        group = self._torch.distributed
        if not group.is_initialized():
            has_nccl = self._torch.cuda.is_available() and group.is_nccl_available()
            group.init_process_group(
                "cpu:gloo,cuda:nccl" if has_nccl else "gloo",
                os.environ.get(RENDEZVOUS),
                timedelta(seconds=2 * timeout),  # our own deadline comes first
                int(os.environ["WORLD_SIZE"]),
                int(os.environ["RANK"]),
            )
            atexit.register(lambda: group.is_initialized() and group.destroy_process_group())
        self.rank, self.size = group.get_rank(), group.get_world_size()

    def sum(self, replicas: Replicas) -> None:
        tensors = [arrays[0] for arrays in replicas.values()]
        flat = self._torch.cat([tensor.reshape(-1) for tensor in tensors])
        try:
            self._torch.distributed.all_reduce(flat)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise ConnectionError(f"lost the other workers ({cause:.200}). {_RESUME}") from error
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


class Cluster:
    """This process's place in the job: alone, a worker of MXNet's KVStore, or one of `torchrun`.

    Each worker makes the same update from the same sums, so the optimiser's state is at hand for
    checkpoints. A worker that waits `timeout` seconds for the others ends its process.

    Attributes:
        framework: The one that the job was started for, or None for a process that is alone.
    """

    def __init__(self, timeout: float = 1800) -> None:
        self._timeout, variables = timeout, {name for name, value in os.environ.items() if value}
        self.framework: str | None = None
        if os.environ.get("DMLC_ROLE") == "worker":
            self.framework = "mxnet"
            if missing := [name for name in _DMLC_VARIABLES if name not in variables]:
                raise DataError(
                    f"DMLC_ROLE is 'worker', but {', '.join(missing)} is not set; set it, or start "
                    "the job with `gluon-reid launch`"
                )
        elif {"RANK", "WORLD_SIZE"} <= variables and {"MASTER_ADDR", RENDEZVOUS} & variables:
            self.framework = "torch"
        self.distributed = self.framework is not None
        self._store: _KVStore | _ProcessGroup | None = None
        self.rank, self.size = 0, 1
        if self.distributed:
            with self.deadline():
                on_torch = self.framework == "torch"
                self._store = _ProcessGroup(timeout) if on_torch else _KVStore("dist_sync")
            self.rank, self.size = self._store.rank, self._store.size

    def own_contexts(self, names: Sequence[str]) -> Sequence[str]:
        """This process's devices. Under `torchrun` it is one of those named, or the next GPU."""
        if self.framework != "torch":
            return names
        local = int(os.environ.get("LOCAL_RANK", 0))
        workers = int(os.environ.get("LOCAL_WORLD_SIZE", len(names)))
        if len(names) == workers:
            return [names[local % workers]]
        if len(names) > 1:
            raise DataError(
                f"contexts: names {len(names)} devices for the {workers} workers of this machine; "
                "name one for each, or only the first"
            )
        kind, first = split_device(names[0])
        return [f"{kind}:{(first or 0) + local}"] if kind else names

    def sum(self, replicas: Replicas) -> None:
        """Replace the first of each name's replicas by the sum of all of them on all workers."""
        if shared := {n: each for n, each in replicas.items() if self.distributed or len(each) > 1}:
            self._store = self._store or _KVStore("device")
            self._store.sum(shared)

    def gather(self, name: str, values: Sequence[float]) -> np.ndarray:
        """Every worker's `values`, a row each, once all of them have got here."""
        table = np.zeros((self.size, len(values)), np.float32)
        table[self.rank] = values
        if not self.distributed:
            return table
        with self.deadline():
            shared = copy_through(backend_named(self.framework), table)
            self.sum({name: [shared]})
            return to_numpy(shared)

    def agree(self, name: str, text: str) -> bool:
        """Whether every worker holds the same `text`."""
        table = self.gather(name, divmod(zlib.crc32(text.encode()), 1 << 16))
        return bool((table == table[0]).all())

    @contextmanager
    def deadline(self) -> Iterator[None]:
        """Guard a wait for other workers: the KVStore would wait for a dead one for ever."""
        if not self.distributed:
            yield
            return
        message = (
            f"error: waited {self._timeout:g} s for the other workers; one has died or is stuck. "
            f"{_RESUME}, or raise cluster_timeout if it is only slow"
        )
        timer = threading.Timer(self._timeout, abort, [message, 1])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def abort(message: str, status: int) -> NoReturn:
    """End this worker at once. An ordinary exit would wait for the others inside the KVStore."""
    sys.stdout.flush()
    if message:
        print(message, file=sys.stderr, flush=True)
    os._exit(status)
