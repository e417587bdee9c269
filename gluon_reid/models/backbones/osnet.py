"""OSNet (Zhou et al., 2019), with its IBN and AIN forms (Zhou et al., 2021)."""

from typing import Any

from gluon_reid.models.config import OSNETS, ModelConfig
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

# The blocks that have an instance norm: after the shortcut joins in IBN, and before it in AIN.
_INSTANCE_NORMS = {
    "": (),
    "ibn": ("conv2.0", "conv2.1"),
    "ain": ("conv2.0", "conv2.1", "conv3.1", "conv4.0"),
}


def stages(config: ModelConfig) -> list[Stage]:
    """The stem, three stages of two blocks, and a 1x1 convolution as the fourth."""
    form, base = OSNETS[config.backbone]
    norm = InstanceNorm() if form else BatchNorm()
    stem = Chain({"conv": Convolution(base, 7, 2), "bn": norm, "relu": Activation()})
    result: list[Stage] = [{"conv1": stem, "maxpool": MaxPool()}]
    inputs = base
    for number, channels in {2: 4 * base, 3: 6 * base, 4: 8 * base}.items():
        stage: Stage = {}
        for name in (f"conv{number}.0", f"conv{number}.1"):
            stage[name] = _Block(form, inputs, channels, name in _INSTANCE_NORMS[form])
            inputs = channels
        if number < 4:
            halving = Chain({"0": _pointwise(channels), "1": AveragePool((2, 2))})
            stage[f"pool{number}" if form == "ain" else f"conv{number}.2"] = halving
        result.append(stage)
    return [*result, {"conv5": _pointwise(inputs)}][: config.stages + 1]


def _pointwise(channels: int, linear: bool = False) -> Chain:
    layers = {"conv": Convolution(channels), "bn": BatchNorm()}
    return Chain(layers, {} if linear else {"relu": Activation()})


def _separable(channels: int) -> Chain:
    both = {"conv1": Convolution(channels), "conv2": Convolution(channels, 3, groups=channels)}
    return Chain(both, {"bn": BatchNorm(), "relu": Activation()})


class _Block(Composite):
    """Four streams, one to four convolutions deep, which one gate weighs channel by channel."""

    def __init__(self, form: str, inputs: int, channels: int, normed: bool) -> None:
        is_ain, inner = form == "ain", channels // 4
        streams: Stage = {}
        for depth, letter in enumerate("abcd", 1):
            units = {str(index): _separable(inner) for index in range(depth)}
            if is_ain:
                streams[f"conv2.{depth - 1}.layers"] = Chain(units)
            else:
                streams[f"conv2{letter}"] = Chain(units) if depth > 1 else units["0"]
        gate = {
            "pool": AveragePool(plain=True),
            "fc1": Convolution(inner // 16, bias=True),
            "relu": Activation(),
            "fc2": Convolution(inner, bias=True),
            "sigmoid": Activation("sigmoid"),
        }
        layers: Stage = {"conv1": _pointwise(inner), **streams, "gate": Chain(gate)}
        if normed and is_ain:
            layers["conv3.conv"] = Convolution(channels)
        else:
            layers["conv3"] = _pointwise(channels, linear=True)
        if inputs != channels:
            layers["downsample"] = _pointwise(channels, linear=True)
        super().__init__(layers | ({"IN": InstanceNorm()} if normed else {}))
        self.streams, self.is_ain = list(streams), is_ain

    def forward(self, F: Any, through: Through, x: Array, *scalars: Array) -> Array:
        narrow = through(x, "conv1")
        streams = [through(narrow, name) for name in self.streams]
        mixed = F.add_n(*(F.broadcast_mul(part, through(part, "gate")) for part in streams))
        residual, shortcut = through(mixed, "conv3", "conv3.conv"), through(x, "downsample")
        if self.is_ain:
            return relu(F, through(residual, "IN") + shortcut)
        return relu(F, through(residual + shortcut, "IN"))
