"""Opens a model of any kind. A framework is imported only for a file that needs it."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.frameworks import mxnet_is_installed
from gluon_reid.core.public import public
from gluon_reid.models.checkpoints import DAMAGED, read_header
from gluon_reid.models.config import TIMM, Config, Levels, ModelConfig, config_from_dict
from gluon_reid.models.file_kinds import Kind, kind_of
from gluon_reid.models.frameworks import choose_framework, framework_named
from gluon_reid.models.model import Model, require_size
from gluon_reid.models.network import ReidModel
from gluon_reid.models.onnx_models import load_onnx
from gluon_reid.models.published.hub import locate
from gluon_reid.models.published.makers import FAST_REID, Weights
from gluon_reid.models.published.weight_files import read_arrays
from gluon_reid.models.tensor_files import (
    BLOCK_FORMAT,
    CHECKPOINT,
    TRAINED_ON,
    BlockHeader,
    TensorFile,
)


class _Request(NamedTuple):
    """The file to load, and the arguments of `load_model` that every kind of network takes."""

    path: Path
    contexts: Any
    framework: str | None
    size: dict[str, Any]  # those of `height` and `width` that were given


@public()
def load_model(
    path: PathLike,
    context: Any = None,
    *,
    height: int | None = None,
    width: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    output: str | None = None,
    pooling: Literal["average", "gem"] | None = None,
    framework: Literal["mxnet", "torch"] | None = None,
) -> Model:
    """Open a run's folder, a checkpoint, published weights, a saved block or an ONNX file.

    Args:
        path: The folder or file, a short name such as "osnet_ain_x1_0_msmt17", or "timm/NAME".
        context: A context, a name such as "gpu0", or a list of them. The default is the CPU.
        height: Replaces the model's own input height.
        width: Replaces its input width.
        mean: For an ONNX file, what is subtracted from pixels that run from 0 to 1.
        std: For an ONNX file, what they are then divided by.
        output: For an ONNX file, the name of the output that holds the features.
        pooling: For fast-reid's weights, where neither their name nor a config tells it.
        framework: By default MXNet, where it is installed and can run the model, and else PyTorch.

    Example::

        model = load_model("model.onnx")
        features = model.encode(["a.jpg", "b.jpg"])
    """
    size = {n: v for n, v in (("height", height), ("width", width)) if v is not None}
    require_size(**size)
    file, kind = model_file(path)
    if pooling and kind in (Kind.ONNX, Kind.CHECKPOINT, Kind.BLOCK, Kind.TIMM):
        raise DataError(f"{file}: holds {kind.value}, whose pooling is known; leave that out")
    if kind is Kind.ONNX:
        if framework:
            raise DataError(
                f"{file}: holds {kind.value}, which onnxruntime runs; give no framework"
            )
        return load_onnx(file, context, height, width, mean, std, output)
    if mean is not None or std is not None or output:
        raise DataError(
            f"{file}: holds {kind.value}, and only an ONNX file needs mean, std or output; leave "
            "them out"
        )
    request = _Request(file, context or "cpu", framework, size)
    if kind is Kind.TIMM:
        return _load_timm(request)
    if kind is Kind.BLOCK:
        return _load_block(request)
    if kind is Kind.CHECKPOINT:
        return _load_checkpoint(request)
    return _load_published(request, pooling)


def model_file(source: PathLike) -> tuple[Path, Kind]:
    """The file that a model's source stands for, and what it holds."""
    if os.fspath(source).startswith(TIMM) and not expand(source).exists():
        return Path(source), Kind.TIMM
    path = locate(source)
    if path.is_dir() and not (path := path / CHECKPOINT).exists():
        raise DataError(f"{path.parent}: has no {CHECKPOINT}; give a training run's --out folder")
    return path, kind_of(path)


def _load_checkpoint(request: _Request) -> Model:
    with TensorFile(request.path) as file:
        header, config = read_header(file)
        config = replace(config, model=replace(config.model, **request.size))
        levels = header.mean, header.std
        if header.graph:
            names = [name for name in file.names if json.dumps(name) in header.graph]
            weights = {name: file.read(name, None, DAMAGED) for name in names}
            network = _block_from_graph(request, header.graph, weights)
        elif not config.model.backbone.startswith(TIMM) and any(
            name.startswith("network.backbone.") for name in file.names
        ):
            raise DataError(
                f"{file.path}: was trained with your own PyTorch backbone, whose code it cannot "
                "hold; resume it in your script, wrap `model.network` in gluon_reid.Model, and "
                "write that as ONNX with gluon_reid.export"
            )
        else:
            built = _build(request, config, levels)
            remedy = "leave out the height and width" if request.size else DAMAGED
            weights = {
                f"network.{name}": file.read(f"network.{name}", shape, remedy)
                for name, shape in built.network_shapes().items()
            }
            built.set_weights(weights)
            network = built.network
        model = _identified(request, network, weights, config, levels)
        model.trained_on = file.trained_on()
    return model


def _load_published(request: _Request, pooling: str | None) -> Model:
    """The network that a file's arrays belong to, filled with every one of them."""
    source = Weights(request.path, read_arrays(request.path))
    layout = source.layout() | request.size | ({"pooling": pooling} if pooling else {})
    unknown = [key for key in ("height", "width", "pooling") if key not in layout]
    if source.maker is FAST_REID and unknown:
        raise DataError(
            f"{source.path}: fast-reid's weights do not record their {', '.join(unknown)}; keep "
            "the makers' name for the file, put its run's config.yaml beside it, or give height=, "
            "width= and pooling= (--height, --width, --model-pooling): 256, 128 and average for "
            "BoT; 256, 128 and gem for AGW; 384, 128 and gem for SBS; 256, 256 and gem for "
            "vehicles"
        )
    config = config_from_dict({"model": layout | {"weights": None}}, str(source.path))
    built = _build(request, config, levels := source.normalisation())
    shapes = built.network_shapes()
    if "heads.pool_layer.p" not in source.arrays:  # the power was fixed, at the one we start from
        shapes.pop("pool.p", None)
    network = f"{source.maker.name}'s {config.model.backbone}"
    remedy = "if the network was changed, export it to ONNX, or wrap it in gluon_reid.Model"
    weights = source.take(shapes, f"it was taken for {network}; {remedy}")
    source.refuse(source.left_over(shapes), network, remedy)
    built.set_weights({f"network.{name}": value for name, value in weights.items()})
    return _identified(request, built.network, built.network_weights(), config, levels)


def _load_timm(request: _Request) -> Model:
    name = request.path.as_posix()
    choose_framework(request.framework, request.contexts, name)  # or say how to install PyTorch
    from gluon_reid.models.backbones.timm_models import preprocessing

    size, levels = preprocessing(name)
    config = Config(model=replace(ModelConfig(name, neck=False), **size | request.size))
    built = _build(request, config, levels)
    built.load_first_weights()
    return _identified(request, built.network, built.network_weights(), config, levels)


def _load_block(request: _Request) -> Model:
    with TensorFile(request.path) as file:
        header = file.header(BLOCK_FORMAT, BlockHeader)
        weights = {name: file.stored(name, DAMAGED) for name in file.names - {TRAINED_ON}}
        trained_on = file.trained_on()
    block = _block_from_graph(request, header.graph, weights)
    height, width = ({"height": header.height, "width": header.width} | request.size).values()
    model = Model(block, height=height, width=width, mean=header.mean, std=header.std)
    model.source, model.held_out, model.identity = file.path, dict(header.held_out), header.identity
    model.trained_on = trained_on
    if (height, width) != (header.height, header.width):
        model.identity = f"{header.identity}-{height}x{width}"
        try:
            _ = model.dimensions
        except RuntimeError:  # which MXNet's errors are
            raise DataError(
                f"{file.path}: its graph does not run at {height}x{width}; leave out the height "
                f"and width, to use {header.height}x{header.width}"
            ) from None
    return model


def _build(request: _Request, config: Config, levels: tuple[Levels, Levels]) -> ReidModel:
    framework = choose_framework(request.framework, request.contexts, config.model.backbone)
    return ReidModel(framework, config.model, 1, request.contexts, levels=levels)


def _block_from_graph(request: _Request, graph: str, weights: Mapping[str, np.ndarray]) -> Any:
    if request.framework not in (None, "mxnet") or not mxnet_is_installed():
        raise (DataError if request.framework else ImportError)(
            f"{request.path}: holds a Gluon block, and running that needs MXNet; there, write an "
            "ONNX file with `gluon-reid export`, which runs anywhere"
        )
    contexts = framework_named("mxnet").parse_contexts(request.contexts)
    from gluon_reid.models.frameworks.graphs import build_block

    return build_block(graph, weights, contexts, request.path)


def _identified(
    request: _Request,
    network: Any,
    weights: Mapping[str, np.ndarray],
    config: Config,
    levels: tuple[Levels, Levels],
) -> Model:
    """A network that holds `weights`, with the identity that they and its layout give it."""
    own, (mean, std) = config.model, levels
    # Strides, stripes and stems change the features without changing any weight.
    layout: tuple[object, ...] = (
        *(own.height, own.width, own.last_stride, own.stripes, mean, std),
        *([] if own.stem == ModelConfig.stem else [own.stem]),
        *([own.backbone] if own.backbone.startswith(TIMM) else []),
    )
    digest = hashlib.sha256(repr(layout).encode())
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    model = Model(network, height=own.height, width=own.width, mean=mean, std=std)
    model.identity, model.config, model.source = digest.hexdigest()[:16], config, request.path
    return model
