"""Backbones, each as a list of stages."""

from gluon_reid.models.backbones import osnet, resnet
from gluon_reid.models.config import OSNETS, RESNETS, TIMM, ZOO, Levels, ModelConfig
from gluon_reid.models.layers import Activation, BatchNorm, Chain, Convolution, MaxPool, Stage


def build_stages(config: ModelConfig, mean: Levels, std: Levels) -> list[Stage]:
    """The stem, then `config.stages` stages. A network of timm's is one stage."""
    if config.backbone.startswith(TIMM):
        from gluon_reid.models.backbones.timm_models import Backbone

        return [{"backbone": Backbone(config, mean, std)}]
    if config.backbone.startswith(ZOO):
        from gluon_reid.models.backbones.zoo import stages

        return stages(config)
    if config.backbone in RESNETS:
        return resnet.stages(config)
    return osnet.stages(config) if config.backbone in OSNETS else _small(config)


def _small(config: ModelConfig) -> list[Stage]:
    """One convolution a stage: enough for the demo, and quick on any CPU."""

    def unit(width: int, size: int, stride: int) -> Chain:
        return Chain({"0": Convolution(width, size, stride), "1": BatchNorm(), "2": Activation()})

    stages = [{f"layer{i}": unit(16 * 2**i, 3, s)} for i, s in enumerate(config.strides, 1)]
    return [{"conv1": unit(16, 5, 2), "maxpool": MaxPool()}, *stages]
