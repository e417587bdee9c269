"""Checkpoints: one safetensors file with all that is needed to use a model or train it further.

The arrays are `network.*` and `trained_on`, and for training `classifier.weight`, `loss.*`,
`adam.*` (or `adamw.*` or `sgd.*`) and `steps`. The rest is in its `Header`.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.frameworks import mxnet_is_installed
from gluon_reid.models.config import TIMM, Config, Levels, ModelConfig
from gluon_reid.models.config_checks import config_from_dict
from gluon_reid.models.frameworks import choose_framework, framework_named
from gluon_reid.models.frameworks.base import values_of
from gluon_reid.models.model import Model
from gluon_reid.models.network import ReidModel
from gluon_reid.models.runners import runner_for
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
    path: PathLike, contexts: Any, framework: str | None, height: int | None, width: int | None
) -> Model:
    """The model in a checkpoint file or a run's folder, at its own input size or at this one."""
    with open_checkpoint(path) as file:
        header, config = read_header(file)
        remedy = "leave out the height and width" if height or width else DAMAGED
        height, width = height or config.model.height, width or config.model.width
        config = replace(config, model=replace(config.model, height=height, width=width))
        if header.graph:
            names = [name for name in file.names if json.dumps(name) in header.graph]
            weights = {name: file.read(name, None, DAMAGED) for name in names}
            network = block_from_graph(header.graph, weights, contexts, framework, file.path)
        elif not config.model.backbone.startswith(TIMM) and any(
            name.startswith("network.backbone.") for name in file.names
        ):
            raise DataError(
                f"{file.path}: was trained with your own PyTorch backbone, whose code it cannot "
                "hold; resume it in your script, wrap `model.network` in gluon_reid.Model, and "
                "write that as ONNX with gluon_reid.export"
            )
        else:
            chosen = choose_framework(framework, contexts, config.model.backbone)
            model = ReidModel(chosen, config.model, 1, contexts, levels=(header.mean, header.std))
            weights = {
                f"network.{name}": file.read(f"network.{name}", shape, remedy)
                for name, shape in model.network_shapes().items()
            }
            model.set_weights(weights)
            network = model.network
        trained = trained_model(network, weights, config, header.mean, header.std, file.path)
        trained.trained_on = file.trained_on()
    return trained


def block_from_graph(
    graph: str, weights: Mapping[str, np.ndarray], contexts: Any, framework: str | None, path: Path
) -> Any:
    """The Gluon block that a checkpoint or a saved block holds as a graph."""
    if framework not in (None, "mxnet") or not mxnet_is_installed():
        raise (DataError if framework else ImportError)(
            f"{path}: holds a Gluon block, and running that needs MXNet; there, write an ONNX file "
            "with `gluon-reid export`, which runs anywhere"
        )
    contexts = framework_named("mxnet").parse_contexts(contexts)
    from gluon_reid.models.frameworks.graphs import build_block

    return build_block(graph, weights, contexts, path)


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
        *([model.backbone] if model.backbone.startswith(TIMM) else []),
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
    return values_of(framework_named(runner_for(network).arrays).parameters(network, "network"))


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
