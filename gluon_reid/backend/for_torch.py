"""PyTorch's backend. A tensor is made over a NumPy array, which lives as long as its storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gluon_reid.backend import for_numpy
from gluon_reid.backend.base import Backend, Made, Shape, split_device
from gluon_reid.core.errors import DataError
from gluon_reid.core.frameworks import require_torch

torch = require_torch()


class TorchBackend(Backend):
    name = "torch"
    array_type = torch.Tensor
    context_type = torch.device

    def new(self, shape: Shape, dtype: np.dtype, for_batch: bool) -> Made:
        view = np.empty(shape, dtype)
        return torch.from_numpy(view), view

    def wrap(self, address: int, shape: Shape, dtype: np.dtype, in_use_address: int) -> Made:
        view, _ = for_numpy.BACKEND.wrap(address, shape, dtype, in_use_address)
        return torch.from_numpy(view), view

    def read(self, array: Any) -> np.ndarray:
        return array.numpy(force=True)

    def take_apart(self, array: Any) -> tuple[np.ndarray, None] | None:
        try:
            return for_numpy.BACKEND.take_apart(array.numpy())
        except (TypeError, RuntimeError):  # such as bfloat16, sparse, or with a gradient
            return None

    def parse_context(self, name: Any) -> Any:
        kind, index = split_device(name)
        try:
            device = torch.device("cuda" if kind == "gpu" else kind, index)
        except RuntimeError:
            raise DataError(
                f"{name!r:.60} is not a device of PyTorch's; write cpu, cuda:0, mps and so on"
            ) from None
        if device.type == "cpu":
            return torch.device("cpu")
        module: Any = getattr(torch, device.type, None)
        if hasattr(module, "device_count") and (index or 0) >= (count := module.device_count()):
            raise DataError(
                f"{device} was asked for, but PyTorch finds {count} such devices; use cpu, or "
                "install a build of PyTorch that supports them"
            )
        return device

    def move(self, array: Any, context: Any) -> Any:
        if context.type == "cuda" and array.device.type == "cpu":
            # PyTorch reuses pinned memory, and holds it until the copy has ended.
            return array.pin_memory().to(context, non_blocking=True)
        return array.to(context)

    def can_pin(self) -> bool:
        return torch.cuda.is_available() or (hasattr(torch, "xpu") and torch.xpu.is_available())

    def pin(self, array: Any, device_id: int) -> Any:
        return array.pin_memory() if array.device.type == "cpu" else array

    def scale(self, array: Any, gain: np.ndarray, bias: np.ndarray) -> Any:
        gains, biases = (torch.from_numpy(values).to(array.device) for values in (gain, bias))
        return array.float().mul_(gains).add_(biases)

    def seed_worker(self, seed: int, is_process: bool) -> None:
        if is_process:
            torch.default_generator.manual_seed(seed)

    @contextmanager
    def borrowed_generator(self, seed: int) -> Iterator[None]:
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_rng_state(state)

    def enter_worker_process(self) -> None:
        torch.set_num_threads(1)  # OpenMP would wait for threads that the fork left behind


BACKEND = TorchBackend()
