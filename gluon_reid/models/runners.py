"""How each kind of network is called: with which arrays, on which devices, and in which mode."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gluon_reid.backend import backend_named, readable_view, split_and_load
from gluon_reid.backend.arrays import copy_through
from gluon_reid.backend.base import Arrays
from gluon_reid.core.errors import DataError
from gluon_reid.core.frameworks import is_loaded

_TOLERANCE = 1e-3  # of the largest feature; rounding gives about 1e-6


class Runner:
    """Calls a function of NumPy batches."""

    arrays: Arrays = "numpy"

    def __init__(self, network: Any) -> None:
        self.network = network

    def __call__(self, images: Any, flip: bool = False) -> np.ndarray:
        """Float32 rows for normalised NCHW `images`, which are arrays of the kind `arrays`."""
        mirrored = None
        if flip:  # first, since a function may change its argument
            mirrored = copy_through(backend_named(self.arrays), readable_view(images)[..., ::-1])
        features = self.rows(images)
        return (features + self.rows(mirrored)) / 2 if flip else features

    def of_numpy(self, images: np.ndarray) -> np.ndarray:
        """The same, for a NumPy batch."""
        return self(copy_through(backend_named(self.arrays), images))

    def agrees(self, images: np.ndarray, expected: np.ndarray) -> bool:
        """Whether it gives the features of another form of the network, but for rounding."""
        found, limit = self.of_numpy(images), _TOLERANCE * np.abs(expected).max()
        return found.shape == expected.shape and bool(np.abs(found - expected).max() <= limit)

    def rows(self, images: Any) -> np.ndarray:
        return as_rows(self.network(images), len(images))

    def weights(self) -> Iterator[np.ndarray] | None:
        """All that the network has learnt, in a fixed order, where that can be known."""
        return None


class GluonRunner(Runner):
    """Shares a batch among `contexts`, which by default are those that hold the weights."""

    arrays = "mxnet"

    def __init__(self, network: Any, contexts: Sequence[Any] | None = None) -> None:
        super().__init__(network)
        self._contexts = contexts
        parameters = () if contexts else network.collect_params().values()
        self._parameter = next(iter(parameters), None)

    @property
    def contexts(self) -> list[Any]:
        if self._parameter is None:
            return list(self._contexts or [sys.modules["mxnet"].cpu()])
        try:
            return self._parameter.list_ctx()
        except RuntimeError:
            raise DataError(
                f"network: '{self._parameter.name}' has no value yet; call the block's "
                "load_parameters() or initialize() first"
            ) from None

    def rows(self, images: Any) -> np.ndarray:
        shards = split_and_load(images, self.contexts[: len(images)])
        with sys.modules["mxnet"].autograd.pause():
            outputs = [self.network(shard) for shard in shards]
        return np.concatenate(list(map(as_rows, outputs, map(len, shards))))

    def weights(self) -> Iterator[np.ndarray]:
        first = self.contexts[0]
        return (readable_view(each.data(first)) for each in self.network.collect_params().values())


class TorchRunner(Runner):
    """Runs a module for evaluation, on the device of its weights, and leaves its mode as it was."""

    arrays = "torch"

    def rows(self, images: Any) -> np.ndarray:
        training = [module for module in self.network.modules() if module.training]
        weight = next(self.network.parameters(), images)
        try:
            for module in training:
                module.training = False
            with sys.modules["torch"].no_grad():
                output = self.network(images.to(weight.device, weight.dtype))
            return as_rows(output.float() if hasattr(output, "float") else output, len(images))
        finally:
            for module in training:
                module.training = True


def runner_for(network: Any) -> Runner:
    if is_loaded("mxnet") and isinstance(network, sys.modules["mxnet"].gluon.Block):
        return GluonRunner(network)
    if is_loaded("torch") and isinstance(network, sys.modules["torch"].nn.Module):
        return TorchRunner(network)
    if isinstance(network, type) or not callable(network):
        raise DataError(
            f"network: expected a block, a module or a function of a batch, found {network!r:.60};"
            " open a file with gluon_reid.load_model"
        )
    return Runner(network)


def as_rows(output: Any, count: int) -> np.ndarray:
    """A network's output as a float32 row for each of `count` images, in memory of its own."""
    is_array = hasattr(output, "shape")
    is_rows = isinstance(output, list) and all(len(np.shape(row)) == 1 for row in output)
    values = readable_view(output) if is_array or is_rows else None
    if values is None or values.ndim < 2 or len(values) != count or not values.size:
        found = f"a {type(output).__name__}" if values is None else f"shape {values.shape}"
        raise DataError(
            f"network: expected one array with a row of features for each of {count} images, found "
            f"{found}; wrap it in a block or function that returns only the features"
        )
    return np.array(values, np.float32, order="C").reshape(count, -1)
