"""Opens a model of any kind. A framework is imported only for a file that needs it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.public import public
from gluon_reid.models.checkpoints import block_from_graph, load_checkpoint
from gluon_reid.models.config import TIMM
from gluon_reid.models.file_kinds import Kind, kind_of
from gluon_reid.models.model import Model, require_size
from gluon_reid.models.onnx_models import load_onnx
from gluon_reid.models.published.hub import locate
from gluon_reid.models.published.importing import load_published, load_timm
from gluon_reid.models.tensor_files import (
    BLOCK_FORMAT,
    CHECKPOINT,
    TRAINED_ON,
    BlockHeader,
    TensorFile,
)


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
    require_size(**{n: v for n, v in (("height", height), ("width", width)) if v is not None})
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
    how = context or "cpu", framework, height, width
    if kind is Kind.TIMM:
        return load_timm(file.as_posix(), *how)
    if kind is Kind.BLOCK:
        return _load_block(file, *how)
    if kind is Kind.CHECKPOINT:
        return load_checkpoint(file, *how)
    return load_published(file, *how, pooling)


def model_file(source: PathLike) -> tuple[Path, Kind]:
    """The file that a model's source stands for, and what it holds."""
    if os.fspath(source).startswith(TIMM) and not expand(source).exists():
        return Path(source), Kind.TIMM
    path = locate(source)
    if path.is_dir() and not (path := path / CHECKPOINT).exists():
        raise DataError(f"{path.parent}: has no {CHECKPOINT}; give a training run's --out folder")
    return path, kind_of(path)


def _load_block(
    path: Path, contexts: Any, framework: str | None, height: int | None, width: int | None
) -> Model:
    with TensorFile(path) as file:
        header = file.header(BLOCK_FORMAT, BlockHeader)
        names = file.names - {TRAINED_ON}
        weights = {name: file.stored(name, BLOCK_FORMAT.remedy) for name in names}
        trained_on = file.trained_on()
    block = block_from_graph(header.graph, weights, contexts, framework, path)
    height, width = height or header.height, width or header.width
    model = Model(block, height=height, width=width, mean=header.mean, std=header.std)
    model.source, model.held_out, model.identity = path, dict(header.held_out), header.identity
    model.trained_on = trained_on
    if (height, width) != (header.height, header.width):
        model.identity = f"{header.identity}-{height}x{width}"
        try:
            _ = model.dimensions
        except RuntimeError:  # which MXNet's errors are
            raise DataError(
                f"{path}: its graph does not run at {height}x{width}; leave out the height and "
                f"width, to use {header.height}x{header.width}"
            ) from None
    return model
