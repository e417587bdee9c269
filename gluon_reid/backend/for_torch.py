"""PyTorch's backend. A tensor is made over a NumPy array, which lives as long as its storage."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gluon_reid.backend import for_numpy
from gluon_reid.backend.base import Backend, Made, Shape, Transfer, split_device
from gluon_reid.backend.nesting import map_arrays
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
        if device.type == "cuda" and index is None:  # Other threads have other current devices.
            return torch.device("cuda", torch.cuda.current_device())
        return device

    def move(self, array: Any, context: Any) -> Any:
        if context.type == "cuda" and array.device.type == "cpu":
            return self.pin(array, context.index).to(context, non_blocking=True)
        return array.to(context)

    def can_pin(self) -> bool:
        return torch.cuda.is_available() or (hasattr(torch, "xpu") and torch.xpu.is_available())

    def current_gpu(self, context: Any = None) -> int | None:
        if context is not None:
            return context.index if context.type == "cuda" else None
        return torch.cuda.current_device() if torch.cuda.is_available() else 0

    def new_pinned(
        self, backend: Backend, shape: Shape, dtype: np.dtype, device_id: int
    ) -> Made | None:
        if backend is not self or not torch.cuda.is_available():
            return None
        # PyTorch's host allocator reuses a block once its last tensor has gone and every copy from
        # it has ended, on whichever stream. It knows of the caller's copies too, as we could not.
        with torch.cuda.device(device_id):
            tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), pin_memory=True)
        return tensor, tensor.numpy()

    def pin(self, array: Any, device_id: int) -> Any:
        if array.device.type != "cpu":
            return array
        with torch.cuda.device(device_id if torch.cuda.is_available() else -1):
            return array.pin_memory()  # no copy if it is pinned already

    def transfer(self, place: Callable[[Any], Any], contexts: Sequence[Any]) -> Transfer:
        gpus = [device for device in dict.fromkeys(contexts) if device.type == "cuda"]
        if contexts and not gpus:
            return super().transfer(place, contexts)
        return _BackgroundTransfer(place, gpus)

    def scale(self, array: Any, gain: np.ndarray, bias: np.ndarray) -> Any:
        gains, biases = (
            _constant(np.float32(v).tobytes(), v.shape, array.device) for v in (gain, bias)
        )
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


@lru_cache(maxsize=64)
def _constant(values: bytes, shape: Shape, device: Any) -> Any:
    """A float32 tensor that stays on its device: each copy to a GPU would wait for its queue."""
    return torch.tensor(np.frombuffer(values, np.float32).reshape(shape), device=device)


class _BackgroundTransfer:
    """Pins batches in a thread of its own, and copies them to GPUs on side streams."""

    def __init__(self, place: Callable[[Any], Any], gpus: Sequence[Any]) -> None:
        self._place = place
        self._streams = {gpu: torch.cuda.Stream(gpu) for gpu in gpus}
        self._thread = ThreadPoolExecutor(1, "gluon_reid transfer")

    def __call__(self, batch: Any) -> Callable[[], Any]:
        return partial(self._finish, self._thread.submit(self._start, batch))

    def _start(self, batch: Any) -> tuple[Any, dict[Any, Any]]:
        with ExitStack() as stack:
            for stream in self._streams.values():
                stack.enter_context(torch.cuda.stream(stream))
            placed = self._place(batch)
        return placed, {gpu: stream.record_event() for gpu, stream in self._streams.items()}

    def _finish(self, started: "Future[tuple[Any, dict[Any, Any]]]") -> Any:
        placed, events = started.result()
        for gpu, copied in events.items():
            torch.cuda.current_stream(gpu).wait_event(copied)  # The GPU waits, not the caller.
        if events:
            map_arrays(self._hand_over, placed, torch.Tensor)
        return placed

    def _hand_over(self, tensor: Any) -> None:
        """Keep the side stream from reusing its memory before the caller's kernels have run."""
        if tensor.device in self._streams:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))


BACKEND = TorchBackend()
