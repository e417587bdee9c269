"""A run's first weights: from ImageNet, a published model or another run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import expand
from gluon_reid.models.checkpoints import read_header
from gluon_reid.models.config import TIMM, ZOO, ModelConfig
from gluon_reid.models.file_kinds import Kind, kind_of
from gluon_reid.models.published import hub
from gluon_reid.models.published.makers import Weights
from gluon_reid.models.published.weight_files import read_arrays
from gluon_reid.models.tensor_files import CHECKPOINT, TensorFile

_HUB_FILE = "model.safetensors"
_SUFFIXES = (".safetensors", ".pth", ".pt", ".tar", ".bin", ".params")
# What `backbone: auto` takes from the weights.
_LAYOUT = (
    *("backbone", "stem", "non_local", "stages", "last_stride"),
    *("pooling", "stripes", "embedding", "dense"),
)


def resolve_backbone(config: ModelConfig) -> ModelConfig:
    """For `backbone: auto`, read the backbone and its unset options from `config.weights`."""
    if config.backbone != "auto":
        return config
    if (source := config.weights) is None or source == "imagenet":
        raise DataError(
            "model.backbone: 'auto' takes the network from model.weights, which names no model; "
            f"set it to a file, a run or a name such as {hub.RECOMMENDED}"
        )
    # timm's plain ResNets are ours too, and so run on either framework.
    if re.fullmatch(rf"{TIMM}(?!resnet\d+\.).+", source) and not expand(source).exists():
        return replace(config, backbone=source)
    layout = _layout(_locate(source, config.backbone))
    free = ["backbone", *(k for k in _LAYOUT if getattr(config, k) == getattr(ModelConfig, k))]
    return replace(config, **{key: layout[key] for key in free if key in layout})


def first_weights(
    config: ModelConfig, shapes: Mapping[str, tuple[int, ...]], backbone_names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Values for the backbone, and for the layers after it where the file has them all."""
    source = _open(config)
    own = {name: shapes[name] for name in backbone_names}
    remedy = f"give {config.backbone} weights, or set model.backbone=auto"
    weights = source.take(own, remedy)
    # Stages may be left out, but not blocks: every array of ResNet-18 is also in ResNet-34.
    stages = {_stage_of(source.key(name)) for name in own}
    extra = [key for key in source.left_over(own) if _stage_of(key) in stages]
    source.refuse(extra, config.backbone, remedy)
    # The last batch norm is left out: its statistics are those of the other set.
    head = {n: shape for n, shape in shapes.items() if n not in weights and "neck." not in n}
    if all(np.shape(source.arrays.get(source.key(name), 0)) == head[name] for name in head):
        weights.update(source.take(head, ""))
    return weights


def inherited_digests(config: ModelConfig) -> np.ndarray:
    """The digests of the images that the first weights were trained on, if a run wrote them."""
    source = config.weights or "imagenet"
    is_named = source == "imagenet" or (source.startswith(TIMM) and not expand(source).exists())
    path = None if is_named else _locate(source, config.backbone)
    if not (path and path.is_file()) or kind_of(path) is not Kind.CHECKPOINT:
        return np.empty(0, np.int64)
    with TensorFile(path) as file:
        return file.trained_on()


def rescale(
    weights: Mapping[str, np.ndarray], pairs: Iterable[tuple[list[str], list[str], float]]
) -> dict[str, np.ndarray]:
    """Shrink each convolution that feeds a batch norm to a fresh one's size, keeping the outputs.

    Adam's steps have a fixed size, so they hardly turn weights that pretraining left large, as
    timm's recipes do. The batch norm takes up the change of scale.
    """
    result = dict(weights)
    for (kernel, *bias), (gamma, _, mean, variance), epsilon in pairs:
        if kernel not in weights or not (value := weights[kernel]).any():
            continue
        scale = np.float32(fresh_deviation(value.shape) / np.sqrt(np.mean(value**2)))
        result.update({name: weights[name] * scale for name in (kernel, *bias, mean)})
        result[variance] = weights[variance] * scale**2
        # Under the root, epsilon does not shrink with the rest.
        result[gamma] = weights[gamma] * np.sqrt(
            (weights[variance] + epsilon / scale**2) / (weights[variance] + epsilon)
        )
    return result


def fresh_deviation(shape: tuple[int, ...]) -> float:
    """The deviation of untrained weights, which keeps the size of the layer's input."""
    return float(np.prod(shape[1:]) ** -0.5)


def _stage_of(key: str) -> str:
    return re.sub(r"^((network\.|backbone\.|base\.)?(features\.)?[^.]+).*", r"\1", key)


def _open(config: ModelConfig) -> Weights:
    source, backbone = str(config.weights), config.backbone
    if backbone.startswith(ZOO) and source == "imagenet":
        from gluon_reid.models.backbones.zoo import imagenet_weights

        return Weights(Path(backbone), imagenet_weights(backbone))
    is_timms, arrays = backbone.startswith(TIMM), None
    if not is_timms or source not in ("imagenet", backbone):
        arrays = read_arrays(path := _locate(source, backbone))
        if not is_timms or kind_of(path) is Kind.CHECKPOINT:
            return Weights(path, arrays)
    from gluon_reid.models.backbones.timm_models import pretrained_weights

    weights = pretrained_weights(config, arrays)
    return Weights(Path(backbone), {f"network.{name}": value for name, value in weights.items()})


def _layout(path: Path) -> dict[str, Any]:
    if kind_of(path) is Kind.CHECKPOINT:
        with TensorFile(path) as file:
            header, config = read_header(file)
        if not header.graph:
            return vars(config.model)
    return Weights(path, read_arrays(path)).layout()


def _locate(source: str, backbone: str) -> Path:
    if source == "imagenet":
        if backbone not in hub.IMAGENET:
            raise DataError(
                f"model.weights: there are no ImageNet weights for the backbone '{backbone}'; "
                f"set model.weights=null, give a file, or choose from {', '.join(hub.IMAGENET)}"
            )
        return hub.download(*hub.IMAGENET[backbone])
    path = hub.locate(source)
    if path.is_dir():
        return path / (CHECKPOINT if (path / CHECKPOINT).exists() else _HUB_FILE)
    if path.exists() or path.suffix in _SUFFIXES or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        return path
    return hub.download(source, _HUB_FILE)
