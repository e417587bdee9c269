"""Reads the datasets, samplers, process group and trainers of PyTorch, without importing it."""

import bisect
import inspect
import sys
from collections.abc import Container
from typing import Any

from gluon_reid.core.errors import DataError

# Accelerate's, Lightning's and Ignite's classes that share out a sampler's epoch among the ranks.
_SHARDERS = {
    "BatchSamplerShard",
    "DataLoaderDispatcher",
    "_DatasetSamplerWrapper",
    "DistributedProxySampler",
}
_TRAINERS = "accelerate", "lightning", "pytorch_lightning", "ignite"


def _torch_class(name: str) -> Any:
    return getattr(sys.modules.get("torch.utils.data"), name, ())


def is_torchs(value: Any, name: str) -> bool:
    """Whether it is of that very class of `torch.utils.data`: a subclass may work otherwise."""
    return type(value) is _torch_class(name)


def is_dataset(value: Any) -> bool:
    return hasattr(value, "transform_first") or isinstance(value, _torch_class("Dataset"))


def refuse_stream(dataset: Any) -> None:
    """Refuse what can only be iterated. PyTorch's inherit a `__getitem__` that raises."""
    getter = getattr(type(dataset), "__getitem__", None)
    if getter is None or getter is getattr(_torch_class("Dataset"), "__getitem__", None):
        raise DataError(
            f"{type(dataset).__name__} cannot be indexed; give it __getitem__ and __len__, or "
            "load a stream with PyTorch's own loader and collate_fn=batchify.Auto().to('torch')"
        )


def inner_sample(dataset: Any, key: Any) -> tuple[Any, Any] | None:
    """The dataset and key that a `Subset` or a `ConcatDataset` takes this sample from."""
    if is_torchs(dataset, "Subset"):
        return dataset.dataset, dataset.indices[key]
    if is_torchs(dataset, "ConcatDataset"):
        part = bisect.bisect_right(dataset.cumulative_sizes, key)
        return dataset.datasets[part], key - [0, *dataset.cumulative_sizes][part]
    return None


def inner_sampler(sampler: Any) -> Any:
    """The sampler whose keys PyTorch's `BatchSampler` groups, or else `sampler` itself."""
    return sampler.sampler if is_torchs(sampler, "BatchSampler") else sampler


def is_distributed_sampler(sampler: Any) -> bool:
    """Whether it iterates as PyTorch's `DistributedSampler`, whose seed and epoch fix its order."""
    theirs = getattr(_torch_class("DistributedSampler"), "__iter__", None)
    return getattr(type(sampler), "__iter__", ()) is theirs


def process_group() -> tuple[int, int]:
    """The rank and the world size of PyTorch's default process group, or 0 and 1."""
    distributed: Any = sys.modules.get("torch.distributed")
    if hasattr(distributed, "is_initialized") and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def caller_shards() -> bool:
    """Whether a framework is reading this sampler in order to share it out among the ranks.

    Sharding twice would leave samples out, and those wrappers tell the sampler nothing.
    """
    return _caller(_SHARDERS) is not None


def lightning_loop() -> Any:
    """Lightning's training loop, if it is what called us, else None."""
    return _caller({"_FitLoop"})


def withheld_state(loader: object) -> dict[str, Any]:
    """The state of `loader` in the checkpoint from which Lightning resumes, if it kept that back.

    It does so where the checkpoint is from an epoch's end, so that the first epoch's order and
    augmentation would come again. The state is given only once.
    """
    loop = lightning_loop()
    states = getattr(loop, "_combined_loader_states_to_load", [])
    loaders = getattr(getattr(loop, "_combined_loader", None), "flattened", [])
    stateful = [each for each in loaders if hasattr(each, "load_state_dict")]
    for place, each in enumerate(stateful):
        if each is loader and len(states) == len(stateful):
            state, states[place] = states[place], {}
            return state
    return {}


def _caller(classes: Container[str]) -> Any:
    """The nearest object on the stack that is of one of the trainers' classes with these names."""
    frame = inspect.currentframe()
    while frame is not None:
        # Reading a frame's locals keeps them alive, so users' frames are left alone.
        is_trainers = str(frame.f_globals.get("__name__")).startswith(_TRAINERS)
        if is_trainers and type(found := frame.f_locals.get("self")).__name__ in classes:
            return found
        frame = frame.f_back
    return None
