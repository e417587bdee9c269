"""Checkpoints: one safetensors file with all that is needed to use a model or train it further.

The arrays are `network.*` and `trained_on`, and for training `classifier.weight`, `loss.*`,
`adam.*` (or `adamw.*` or `sgd.*`) and `steps`. The rest is in its `Header`.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.models import graphs
from gluon_reid.models.config import Config, ModelConfig
from gluon_reid.models.config_checks import config_from_dict
from gluon_reid.models.model import Levels, Model
from gluon_reid.models.network import ReidModel
from gluon_reid.models.tensor_files import CHECKPOINT, CHECKPOINT_FORMAT, TensorFile, write_tensors

VERSION, DAMAGED = CHECKPOINT_FORMAT.version, CHECKPOINT_FORMAT.remedy


@dataclass(frozen=True)
class Header:
    """What a checkpoint holds besides its arrays."""

    version: int
    config: dict[str, Any]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    steps_done: int
    loader: dict[str, Any]
    history: dict[str, Any]
    graph: str | None = None  # of a network with the user's own backbone


def load_checkpoint(
    path: PathLike,
    contexts: Sequence[mx.Context],
    height: int | None = None,
    width: int | None = None,
) -> Model:
    """The model in a checkpoint file or a run's folder, at its own input size or at this one."""
    with open_checkpoint(path) as file:
        header, config = read_header(file)
        height, width = height or config.model.height, width or config.model.width
        config = replace(config, model=replace(config.model, height=height, width=width))
        if header.graph:
            names = [name for name in file.names if json.dumps(name) in header.graph]
            weights = {name: file.read(name, None, DAMAGED) for name in names}
            network = graphs.build_block(header.graph, weights, contexts, file.path)
        else:
            model = ReidModel(config.model, 1, contexts)
            weights = {
                f"network.{name}": file.read(f"network.{name}", shape, DAMAGED)
                for name, shape in model.network_shapes().items()
            }
            model.set_weights(weights)
            network = model.network
        trained = trained_model(network, weights, config, header.mean, header.std, file.path)
        trained.trained_on = file.trained_on()
    return trained


def trained_model(
    network: Any,
    weights: Mapping[str, np.ndarray],
    config: Config,
    mean: Levels,
    std: Levels,
    source: Path,
) -> Model:
    """A network that holds `weights`, with the identity that they and its layout give it."""
    model = config.model
    # Strides, stripes and stems change the features without changing any weight.
    layout: tuple[object, ...] = (
        *(model.height, model.width, model.last_stride, model.stripes, mean, std),
        *([] if model.stem == ModelConfig.stem else [model.stem]),
    )
    digest = hashlib.sha256(repr(layout).encode())
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    size = {"height": model.height, "width": model.width}
    trained = Model(network, mean=mean, std=std, identity=digest.hexdigest()[:16], **size)
    trained.config, trained.source = config, source
    return trained


def network_weights(network: Any) -> dict[str, np.ndarray]:
    """A copy of a network's parameters, under the names that they have in a checkpoint."""
    parameters = network._collect_params_with_prefix("network")
    return {name: value.list_data()[0].asnumpy() for name, value in parameters.items()}


def graph_of(network: Any) -> str:
    """A network's symbol, whose arrays have the names that they have in a checkpoint."""
    parameters = network._collect_params_with_prefix("network")
    names = {parameter.name: name for name, parameter in parameters.items()}
    graph = json.loads(graphs.trace(network)[0].tojson())
    for index in graph["arg_nodes"]:
        node = graph["nodes"][index]
        node["name"] = names.get(node["name"], node["name"])
    return graphs.checked_graph(json.dumps(graph), "backbone")


def write_checkpoint(path: PathLike, arrays: dict[str, np.ndarray], header: Header) -> None:
    """Replace `path` in one move, so that a kill at any moment leaves a whole checkpoint."""
    data, model = header.config["data"], header.config["model"]
    roots = [_stored_root(root, expand(path).parent.resolve()) for root in data["roots"]]
    weights = model["weights"]
    if weights and (os.path.isabs(weights) or weights.startswith(("~", ".."))):
        weights = Path(weights).name  # only a record: the checkpoint has the weights themselves
    shareable = {"data": data | {"roots": roots}, "model": model | {"weights": weights}}
    write_tensors(
        path, CHECKPOINT_FORMAT, arrays, replace(header, config=header.config | shareable)
    )


def _stored_root(root: str, folder: Path) -> str:
    """`root` as seen from `folder`, or its last name alone if the way there names other folders.

    Checkpoints get shared. The run's `run.yaml` has the whole path.
    """
    target, here = expand(root).resolve(), Path.cwd()
    holds_both = target.is_relative_to(here) and folder.is_relative_to(here)
    in_project = holds_both and not Path.home().parent.is_relative_to(here)
    if in_project or folder.is_relative_to(target.parent) or target.is_relative_to(folder):
        return Path(os.path.relpath(target, folder)).as_posix()
    return target.name


def read_config(path: PathLike) -> Config:
    """The config that a checkpoint was trained with."""
    with open_checkpoint(path) as file:
        return read_header(file)[1]


def open_checkpoint(path: PathLike) -> TensorFile:
    """Open a checkpoint file, or the one in a run's folder."""
    file = expand(path)
    return TensorFile(file / CHECKPOINT if file.is_dir() else file)


def read_header(file: TensorFile) -> tuple[Header, Config]:
    """A checkpoint's header, and its config with the roots made absolute again."""
    if CHECKPOINT_FORMAT.key not in file.metadata:
        raise DataError(
            f"{file.path}: holds weights, but is not a gluon_reid checkpoint; give the "
            f"{CHECKPOINT} of a training run. To train from this file, set model.weights to it"
        )
    header = file.header(CHECKPOINT_FORMAT, Header)
    config = config_from_dict(header.config, str(file.path))
    if header.version >= 3:
        folder = file.path.resolve().parent
        roots = tuple(os.path.normpath(folder / root) for root in config.data.roots)
        config = replace(config, data=replace(config.data, roots=roots))
    return header, config
