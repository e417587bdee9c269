"""The layers that networks are defined in. They are plain data, which each framework builds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any  # an NDArray, a symbol or a tensor
Block: TypeAlias = Any  # a Gluon block or a PyTorch module
# Layers, or blocks that are built already, under the names that published weights have.
Stage: TypeAlias = dict[str, Any]
# `through(x, *names)` applies a `Composite`'s layers in order, and skips a name that it lacks.
Through: TypeAlias = Callable[..., Array]


@dataclass(frozen=True)
class Convolution:
    """A square convolution, padded by half its size."""

    channels: int
    size: int = 1
    stride: int = 1
    groups: int = 1
    bias: bool = False


@dataclass(frozen=True)
class Dense:
    channels: int
    bias: bool = False


@dataclass(frozen=True)
class BatchNorm:
    """`gain` is the first value of its scale."""

    gain: float = 1


class InstanceNorm:
    pass


@dataclass(frozen=True)
class Activation:
    kind: Literal["relu", "sigmoid"] = "relu"


@dataclass(frozen=True)
class MaxPool:
    """Halves a map, by windows of 3 x 3. Without padding, the last window may overhang."""

    padded: bool = True


@dataclass(frozen=True)
class AveragePool:
    """Averages windows of `size`, or the whole map.

    `plain` keeps MXNet from oneDNN, whose gradient takes fifty times as long in some layouts.
    """

    size: tuple[int, int] | None = None
    plain: bool = False


class Flatten:
    pass


class Chain:
    """Runs the layers of these stages in order, and keeps their names."""

    def __init__(self, *stages: Stage) -> None:
        self.layers = {name: layer for stage in stages for name, layer in stage.items()}


class Composite:
    """Layers that `forward` connects. `scalars` are learnt too, and start at the values given."""

    def __init__(self, layers: Stage, **scalars: float) -> None:
        self.layers, self.scalars = layers, scalars

    def forward(self, F: Any, through: Through, x: Array, *scalars: Array) -> Array:
        """Compute the output. `F` has MXNet's operators, or their twins for PyTorch."""
        raise NotImplementedError


def relu(F: Any, x: Array) -> Array:
    return F.Activation(x, act_type="relu")  # unlike `F.relu`, it keeps oneDNN's layout
