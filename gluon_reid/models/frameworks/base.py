"""What networks and training need of a framework. Each module `for_NAME` has it as `FRAMEWORK`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from gluon_reid.backend import to_numpy
from gluon_reid.backend.arrays import copy_through
from gluon_reid.backend.base import Arrays, Backend, Shape
from gluon_reid.models.layers import Array, Block

INPUT, OUTPUT = "data", "features"  # their names in a graph
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8


class Parameter(Protocol):
    """A weight or a statistic, with a replica on each context: Gluon's class, or our wrapper."""

    shape: Shape
    grad_req: str  # "null" if it is not learnt

    def list_data(self) -> list[Array]: ...

    def list_grad(self) -> list[Array]: ...

    def set_data(self, value: Array) -> None: ...


def values_of(parameters: Mapping[str, Parameter]) -> dict[str, np.ndarray]:
    """A copy of each parameter's value, in C order though PyTorch holds it channels-last."""
    values = {name: to_numpy(parameter.list_data()[0]) for name, parameter in parameters.items()}
    return {name: np.asarray(value, order="C") for name, value in values.items()}


class Framework(ABC):
    """Builds, trains and exports networks. As in Gluon, a block is in training only in `record`."""

    name: Arrays
    backend: Backend
    ops: Any  # the operators, under MXNet's names
    block_type: Any

    def assign(self, parameters: Mapping[str, Parameter], values: Mapping[str, np.ndarray]) -> None:
        """Set the parameters that `values` names, on every context."""
        for name, value in values.items():
            parameters[name].set_data(copy_through(self.backend, value))

    @abstractmethod
    def parse_contexts(self, names: Any) -> list[Any]:
        """The devices for one network."""

    @abstractmethod
    def context_of(self, array: Array) -> Any:
        """The device that holds `array`."""

    @abstractmethod
    def build(self, layer: Any) -> Block:
        """The block for one of `models.layers`. It takes its sizes from its first input."""

    @abstractmethod
    def output_shape(self, block: Block, height: int, width: int) -> Shape:
        """The shape of what `block` makes of one image."""

    @abstractmethod
    def initialize(
        self, block: Block, contexts: Sequence[Any], run: Callable[[], object]
    ) -> list[str]:
        """Move `block` to `contexts`, call `run` to infer shapes, and name its unset weights."""

    @abstractmethod
    def parameters(self, block: Block, prefix: str = "") -> dict[str, Parameter]:
        """Its weights and statistics, by names that are the same in both frameworks."""

    @abstractmethod
    def value(self, parameter: Any, beside: Array) -> Array:
        """The parameter's replica on the device of `beside`, to compute a loss with."""

    @abstractmethod
    def statistic(self, shape: Shape, context: Any) -> Parameter:
        """A parameter of zeros that is not learnt."""

    @abstractmethod
    def normalised_convolutions(
        self, network: Block, height: int, width: int
    ) -> Iterator[tuple[list[str], list[str], float]]:
        """For each convolution that only a batch norm reads: their parameters, and epsilon."""

    @abstractmethod
    def freeze_batch_norm(self, block: Block) -> None:
        """Have every batch norm in `block` use its stored statistics in training too."""

    def compile(self, block: Block, static_shape: bool = False) -> None:  # noqa: B027
        """Make a block quicker to call."""

    def in_mixed_precision(self, function: Callable[[Array], Array], images: Array) -> Array:
        """`function(images)` as float32, computed in 16 bits where the device gains by it."""
        return function(images)

    @abstractmethod
    def record(self, *blocks: Block) -> AbstractContextManager[object]:
        """Within this, gradients are recorded and `blocks` are in training."""

    @abstractmethod
    def pause(self) -> AbstractContextManager[object]:
        """Within this, nothing is recorded."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed the generators that dropout draws from."""

    @abstractmethod
    def as_labels(self, labels: Array) -> Array:
        """Class numbers, in the dtype that the framework's losses take."""

    @abstractmethod
    def adam(
        self, arrays: Sequence[Sequence[Array]], rate: float, decay: float, steps_done: int
    ) -> None:
        """Make Adam's step, in place. Each of `arrays` is a weight, gradient, mean and variance."""

    @abstractmethod
    def on_cpu(self, network: Block) -> Block:
        """A copy of a network that has been called once, for inference on the CPU."""

    @abstractmethod
    def to_onnx(self, network: Block, height: int, width: int) -> Any:
        """ONNX's model of a network, from `INPUT` to flat rows in `OUTPUT`."""

    def fused(self, network: Block, probe: np.ndarray) -> Block:
        """A copy that infers faster on the CPU, where the framework can make one."""
        return network
