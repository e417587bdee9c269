"""The layers that networks are defined in. They are plain data, which each framework builds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any  # an NDArray, a symbol or a tensor
Block: TypeAlias = Any  # a Gluon block or a PyTorch module
# Layers, or blocks that are built already, by name. The names are their makers', so weights need no
# table to find their place.
Stage: TypeAlias = dict[str, Any]
# Runs an array through those of the named layers that a `Composite` has.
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
    """With `frozen`, it uses its stored statistics in training too. `gain` is its first scale."""

    frozen: bool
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
    """Layers that `forward` connects. `numbers` are learnt too, and start at the values given."""

    def __init__(self, layers: Stage, **numbers: float) -> None:
        self.layers, self.numbers = layers, numbers

    def forward(self, F: Any, through: Through, x: Array, *numbers: Array) -> Array:
        """Compute the output. `F` has MXNet's operators, or their twins for PyTorch."""
        raise NotImplementedError


def relu(F: Any, x: Array) -> Array:
    return F.Activation(x, act_type="relu")  # unlike `F.relu`, it keeps oneDNN's layout
