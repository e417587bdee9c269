"""The types of the loader's arguments and batches. Only type checkers import this."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, TypeVar

from gluon_reid.backend.base import Arrays

_Sample_co = TypeVar("_Sample_co", covariant=True)

LastBatch = Literal["keep", "discard", "rollover"]
StartMethod = Literal["fork", "spawn", "forkserver"]


class Source(Protocol[_Sample_co]):
    """A dataset, as far as the loader needs one."""

    def __getitem__(self, key: Any, /) -> _Sample_co: ...


class Untyped:
    """No sample is one, so only a dataset whose samples are `Any` matches it."""


# The fields are `Any`, as `arrays=` and what is installed choose the framework.
class ReidBatch(NamedTuple):
    image: Any
    label: Any
    camera: Any


class LabelledBatch(NamedTuple):
    image: Any
    label: Any


class OptionsButArrays(TypedDict, total=False):
    """The loader's keywords that leave the type of a batchify function's result as it is."""

    shuffle: bool
    sampler: Iterable[Any] | None
    last_batch: LastBatch | None
    batch_sampler: Iterable[Iterable[Any]] | None
    num_workers: int
    pin_memory: bool
    pin_device_id: int | None
    prefetch: int | None
    thread_pool: bool | None
    timeout: float | None
    auto_reload: bool
    seed: int | None
    max_corrupt: int
    restart_workers: bool
    start_method: StartMethod | None


class Options(OptionsButArrays, total=False):
    """The keywords that leave the fields of a dataset's own batches as they are."""

    arrays: Arrays | None
