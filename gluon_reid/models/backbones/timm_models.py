"""The networks of timm, transformers included, as backbones. They run on PyTorch."""

import difflib
from typing import Any

import numpy as np
import torch

from gluon_reid.core.errors import DataError, import_extra, raise_if_exhausted
from gluon_reid.models.config import TIMM, Levels, ModelConfig


class Backbone(torch.nn.Module):
    """Gives timm's own features, or the last feature map if the config pools in another way.

    Images that are normalised by `mean` and `std` are converted to the network's own normalisation.
    """

    def __init__(self, config: ModelConfig, mean: Levels, std: Levels) -> None:
        super().__init__()
        self.model = _create(config)
        self.definition = config  # which marks it as ours, so that it is made channels-last
        own_mean, own_std = preprocessing(config.backbone)[1]
        gain, bias = np.divide(std, own_std), np.subtract(mean, own_mean) / own_std
        for name, values in ("gain", gain), ("bias", bias):
            self.register_buffer(name, torch.tensor(values).float().view(3, 1, 1), persistent=False)

    def forward(self, images: Any) -> Any:
        images = images * self.gain + self.bias
        if self.definition.stripes == 1 and self.definition.pooling == "average":
            return self.model(images)
        maps = self.model.forward_intermediates(images, 1, norm=True, intermediates_only=True)
        return maps[0]


def preprocessing(backbone: str) -> tuple[dict[str, Any], Any]:
    """The input size, and the mean and deviation, that the network was trained with."""
    settings = _settings(backbone)
    _, height, width = settings.input_size
    mean, std = (tuple(map(float, levels)) for levels in (settings.mean, settings.std))
    return {"height": height, "width": width}, (mean, std)


def pretrained_weights(
    config: ModelConfig, arrays: dict[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """The Hub's weights, or those of a file of timm's, fitted to the input size, by our names."""
    given = {"state_dict": {n: torch.tensor(each) for n, each in arrays.items()}} if arrays else {}
    model = _create(config, pretrained=True, pretrained_cfg_overlay=given)
    tensors = model.state_dict(prefix="backbone.model.").items()
    return {name: tensor.numpy() for name, tensor in tensors if tensor.is_floating_point()}


def _settings(backbone: str) -> Any:
    timm, name = import_extra("timm"), backbone.removeprefix(TIMM)
    known = timm.list_models(include_tags=True)
    # This also keeps out timm's other sources, such as a folder, which a checkpoint could name.
    if name not in known and ("." in name or name not in timm.list_models()):
        nearest = ", ".join(TIMM + each for each in difflib.get_close_matches(name, known, 3, 0))
        raise DataError(f"{backbone:.80}: timm has no such model; the nearest are {nearest}")
    return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _create(config: ModelConfig, **options: Any) -> Any:
    timm = import_extra("timm")
    if _settings(config.backbone).fixed_input_size:
        options["img_size"] = config.height, config.width
    try:
        return timm.create_model(config.backbone.removeprefix(TIMM), num_classes=0, **options)
    except Exception as error:  # the Hub's client lets its HTTP library's own errors out
        raise_if_exhausted(error)
        raise DataError(
            f"{config.backbone}: timm cannot make it at {config.height}x{config.width} "
            f"({' '.join(str(error).split())}); check the size and the network, or download its "
            "weights and set model.weights to that file"
        ) from error
