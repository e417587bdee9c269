"""The interface to a framework's arrays. Each module `for_NAME` implements it as `BACKEND`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

Arrays = Literal["mxnet", "numpy", "torch"]
Shape = tuple[int, ...]
# One of the framework's arrays, and a NumPy view to fill it through before any other use.
Made = tuple[Any, np.ndarray]
# Starts to copy a batch somewhere. What it returns finishes that, and gives the copy.
Transfer = Callable[[Any], Callable[[], Any]]

_DEVICE = re.compile(r"([a-z]+)(?:[(:]?(\d{1,4})\)?)?")


class Backend(ABC):
    """Makes, reads and moves one framework's arrays."""

    name: str
    array_type: Any
    context_type: Any = ()

    @abstractmethod
    def new(self, shape: Shape, dtype: np.dtype, for_batch: bool) -> Made:
        """An uninitialised array in fresh memory."""

    @abstractmethod
    def wrap(self, address: int, shape: Shape, dtype: np.dtype, in_use_address: int) -> Made:
        """An array over the caller's memory, with no copy.

        The int64 at `in_use_address` is 1 from now until the last view of the array has gone and
        the last operation on it has run, and then 0. The caller keeps both mapped until then.
        """

    def new_for_stock_worker(self, shape: Shape, dtype: np.dtype) -> Made | None:
        """An array in shared memory, if this is a worker process of the framework's own loader."""
        return None

    def from_bytes(self, data: bytes, shape: Shape, dtype: np.dtype) -> Any:
        """A new array that holds `data`."""
        array, view = self.new(shape, dtype, True)
        view[...] = np.frombuffer(data, dtype).reshape(shape)
        return array

    def shape_of_number(self) -> Shape:
        """The shape of a lone number: (1,) in every backend, as classic MXNet has no scalars."""
        return (1,)

    @abstractmethod
    def read(self, array: Any) -> np.ndarray:
        """The values of an array, with no copy if it is on the CPU."""

    def plain_types(self) -> tuple[type, ...]:
        """The exact types that `take_apart` takes: a subclass may hold more than its values."""
        return (self.array_type,)

    @abstractmethod
    def take_apart(self, array: Any) -> tuple[np.ndarray, Any] | None:
        """Its contiguous values, to send to another process, and the `kind` for `with_kind`.

        None leaves an unusual array to pickle.
        """

    def with_kind(self, array: Any, kind: Any) -> Any:
        """`array` as the type that `take_apart` found, where the framework has two."""
        return array

    @abstractmethod
    def parse_context(self, name: Any) -> Any:
        """The device that `name` stands for, checked to exist."""

    @abstractmethod
    def move(self, array: Any, context: Any) -> Any:
        """`array` on that device."""

    @abstractmethod
    def can_pin(self) -> bool:
        """Whether pinned memory is to be had here."""

    def current_gpu(self, context: Any = None) -> int | None:
        """The number of the GPU that `context` means, or of the current one. None for no GPU."""
        return 0 if context is None else None

    def new_pinned(
        self, backend: "Backend", shape: Shape, dtype: np.dtype, device_id: int
    ) -> Made | None:
        """For `use_allocator`: an array in reused pinned memory, if a thread may fill one."""
        return None

    def transfer(self, place: Callable[[Any], Any], contexts: Sequence[Any]) -> Transfer:
        """Runs `place`, which pins a batch or moves it to `contexts`, beside the caller's work."""

        def start(batch: Any) -> Callable[[], Any]:
            placed = place(batch)  # MXNet's engine copies in the background by itself.
            return lambda: placed

        return start

    def pin(self, array: Any, device_id: int) -> Any:
        """`array` in memory from which a GPU copies fastest, if `can_pin`."""
        return array

    @abstractmethod
    def scale(self, array: Any, gain: np.ndarray, bias: np.ndarray) -> Any:
        """`array * gain + bias` in float32, on the array's device."""

    def seed_worker(self, seed: int, is_process: bool) -> None:  # noqa: B027
        """Seed the framework's CPU generator, unless the caller's thread draws from it too."""

    @contextmanager
    def borrowed_generator(self, seed: int) -> Iterator[None]:
        """Seed it for a while and then restore it, if its state can be saved."""
        yield

    def before_fork(self) -> None:  # noqa: B027
        """Finish what a worker process must not inherit half done."""

    def enter_worker_process(self) -> None:  # noqa: B027
        """Make the framework safe to use there."""


def split_device(name: object) -> tuple[str, int | None]:
    """("gpu", 1) for "gpu(1)", "gpu:1" or "GPU1". The kind is empty if it is no such name."""
    match = _DEVICE.fullmatch(str(name).strip().lower())
    return (match[1], int(match[2]) if match[2] else None) if match else ("", None)
