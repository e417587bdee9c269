"""The classifiers of GluonCV's zoo, cut into stages where their feature maps shrink."""

import difflib
import math
from typing import Any

import numpy as np
from mxnet.gluon import HybridBlock, nn

from gluon_reid.backend import import_gluoncv
from gluon_reid.core.errors import DataError
from gluon_reid.models.config import ZOO, ModelConfig
from gluon_reid.models.frameworks.base import values_of
from gluon_reid.models.frameworks.for_mxnet import FRAMEWORK
from gluon_reid.models.layers import Chain, Stage

# The zoo's modules whose networks are a plain row of layers.
_FAMILIES = {
    *("densenet", "mobilenet", "mobilenetv3", "resnet", "resnetv1b", "resnext", "se_resnet"),
    *("senet", "squeezenet", "vgg"),
}
_PROBE_SIDE = 512  # large, so that borders count for little
_CLASSIFYING = (nn.GlobalAvgPool2D, nn.AvgPool2D, nn.Dense, nn.Flatten)


def stages(config: ModelConfig) -> list[Stage]:
    network = _maker(config.backbone)()
    rows = getattr(network, "features", network)
    prefix = "" if rows is network else "features."
    layers = [(prefix + name, block) for name, block in rows._children.items()]
    result: list[Stage] = [{}, {}, {}, {}, {}]
    halvings = 0
    for name, block in layers:
        if halvings >= 5 and isinstance(block, _CLASSIFYING):
            break
        in_stem = halvings < 2
        so_far = FRAMEWORK.build(Chain(*result, {name: block}))
        rows_left = FRAMEWORK.output_shape(so_far, _PROBE_SIDE, _PROBE_SIDE)[1]
        halvings = round(math.log2(_PROBE_SIDE / rows_left))
        result[0 if in_stem else min(halvings - 1, 4)][name] = block
    result = result[: config.stages + 1]
    if config.last_stride == 1:
        FRAMEWORK.build(Chain(result[-1])).apply(lambda block: _unstride(block, config))
    return result


def imagenet_weights(backbone: str) -> dict[str, np.ndarray]:
    """The zoo's own weights, which GluonCV fetches and keeps."""
    make = _maker(backbone)
    try:
        network = make(pretrained=True)
    except Exception as error:  # GluonCV lets its HTTP library's own errors out
        raise DataError(
            f"model.weights: cannot fetch GluonCV's weights for {backbone} ({error}); check the "
            "network, give the path of its .params file, or set model.weights=null"
        ) from error
    return values_of(FRAMEWORK.parameters(network))


def _maker(backbone: str) -> Any:
    makers = {
        name: make
        for name, make in import_gluoncv().model_zoo.model_zoo._models.items()
        if make.__module__.rpartition(".")[2] in _FAMILIES
    }
    name = backbone.removeprefix(ZOO).lower()
    if name not in makers:
        nearest = ", ".join(difflib.get_close_matches(name, makers, 3, 0))
        raise DataError(
            f"model.backbone: '{name:.80}' is not among the classifiers of GluonCV's zoo that "
            f"serve as backbones; the nearest are {nearest}"
        )
    return makers[name]


def _unstride(block: HybridBlock, config: ModelConfig) -> None:
    options = getattr(block, "_kwargs", {})
    if options.get("stride", (1, 1)) != (1, 1) and not options.get("global_pool"):
        if "pool_type" in options:
            raise DataError(
                f"model.last_stride: {config.backbone} shrinks its last stage by pooling, which "
                "has no stride to take out; set model.last_stride=2"
            )
        options["stride"] = (1, 1)
