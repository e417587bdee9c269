"""ResNet (He et al., 2016) as torchvision has it, with the changes that re-ID projects make."""

from typing import Any

from gluon_reid.models.config import RESNET_BLOCKS, RESNETS, ModelConfig
from gluon_reid.models.layers import (
    Activation,
    Array,
    AveragePool,
    BatchNorm,
    Chain,
    Composite,
    Convolution,
    InstanceNorm,
    MaxPool,
    Stage,
    Through,
    relu,
)


def stages(config: ModelConfig) -> list[Stage]:
    depth, ibn = RESNETS[config.backbone]
    result, channels = [_stem(config)], 64
    for number, stride in enumerate(config.strides, 1):
        width, count = 32 * 2**number, RESNET_BLOCKS[depth][number - 1]
        shape = [(width, 3), (width, 3)] if depth < 50 else [(width, 1), (width, 3), (4 * width, 1)]
        non_local = {2: 2, 3: 9 if depth > 50 else 3}.get(number, 0) if config.non_local else 0
        stage: Stage = {}
        for index in range(count):
            stage[str(index)] = _Residual(
                channels, shape, 1 if index else stride, ibn and number < 4
            )
            channels = shape[-1][0]
            if index >= count - non_local:
                stage[f"NL_{number}.{index - count + non_local}"] = _NonLocal(channels)
        result.append({f"layer{number}": Chain(stage)})
    return result


def _stem(config: ModelConfig) -> Stage:
    stem: Stage = {"conv1": Convolution(64, 7, 2), "bn1": BatchNorm()}
    if config.stem != "bag_of_tricks":
        stem["relu"] = Activation()
    return stem | {"maxpool": MaxPool(padded=config.stem != "fast_reid")}


class _Residual(Composite):
    """`shape` has each convolution's channels and size. The first that is 3x3 takes the stride."""

    def __init__(self, inputs: int, shape: list[tuple[int, int]], stride: int, ibn: bool) -> None:
        layers: Stage = {}
        for number, (channels, size) in enumerate(shape, 1):
            strides = number == len(shape) - 1
            layers[f"conv{number}"] = Convolution(channels, size, stride if strides else 1)
            layers[f"bn{number}"] = _IBN() if ibn and number == 1 else BatchNorm()
            if number < len(shape):
                layers[f"relu{number}"] = Activation()
        self.body = list(layers)
        if stride > 1 or inputs != channels:
            layers["downsample"] = Chain({"0": Convolution(channels, 1, stride), "1": BatchNorm()})
        super().__init__(layers)

    def forward(self, F: Any, through: Through, x: Array, *scalars: Array) -> Array:
        return relu(F, through(x, *self.body) + through(x, "downsample"))


class _IBN(Composite):
    """IBN-Net's layer (Pan et al., 2018): instance norm for half of the channels."""

    def __init__(self) -> None:
        super().__init__({"IN": InstanceNorm(), "BN": BatchNorm()})

    def forward(self, F: Any, through: Through, x: Array, *scalars: Array) -> Array:
        first, second = F.split(x, num_outputs=2, axis=1)
        return F.concat(through(first, "IN"), through(second, "BN"), dim=1)


class _NonLocal(Composite):
    """fast-reid's non-local block. Its maps have one channel, so attention comes down to a mean."""

    def __init__(self, channels: int) -> None:
        maps = {name: Convolution(1, bias=True) for name in ("g", "theta", "phi")}
        output = Chain({"0": Convolution(channels, bias=True), "1": BatchNorm(gain=0)})
        super().__init__({**maps, "mean": AveragePool(), "W": output})

    def forward(self, F: Any, through: Through, x: Array, *scalars: Array) -> Array:
        context = through(through(x, "phi") * through(x, "g"), "mean")
        return x + through(F.broadcast_mul(through(x, "theta"), context), "W")
