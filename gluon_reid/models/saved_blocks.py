"""The file of `Model.save`: safetensors, with the block's graph and preprocessing in its header."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.models import graphs
from gluon_reid.models.model import Levels, Model
from gluon_reid.models.tensor_files import (
    BLOCK_FORMAT,
    TRAINED_ON,
    HeldOut,
    TensorFile,
    write_tensors,
)


@dataclass(frozen=True)
class _Header:
    graph: str
    height: int
    width: int
    mean: Levels
    std: Levels
    identity: str
    held_out: HeldOut


def save_block(model: Model, path: PathLike) -> Path:
    target = expand(path)
    if target.is_dir() or target.suffix.lower() == ".onnx":
        raise DataError(
            f"{target}: expected a name such as model.safetensors; gluon_reid.export writes ONNX"
        )
    refuse_overwriting(target, filter(None, [model.source]))
    symbol, weights = graphs.trace(model.network)
    for name, value in weights.items():
        if not np.isfinite(value).all():
            raise DataError(f"{target}: not written, since '{name}' holds NaN or infinity")
    graph = graphs.checked_graph(symbol.tojson(), "network")
    held_out: Any = model.held_out
    header = _Header(
        graph, model.height, model.width, model.mean, model.std, model.identity, held_out
    )
    write_tensors(target, BLOCK_FORMAT, weights | {TRAINED_ON: model.trained_on}, header)
    return target


def load_block(
    path: Path, contexts: Sequence[Any], height: int | None = None, width: int | None = None
) -> Model:
    with TensorFile(path) as file:
        header = file.header(BLOCK_FORMAT, _Header)
        names = file.names - {TRAINED_ON}
        weights = {name: file.stored(name, BLOCK_FORMAT.remedy) for name in names}
        trained_on = file.trained_on()
    block = graphs.build_block(header.graph, weights, contexts, path)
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
