"""Checkpoints: one safetensors file with all that is needed to use a model or train it further.

The arrays are `network.*` and `trained_on`, and for training `classifier.weight`, `loss.*`,
`adam.*` (or `adamw.*` or `sgd.*`) and `steps`. The rest is in its `Header`.
"""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, expand
from gluon_reid.models.config import Config, Levels, config_from_dict
from gluon_reid.models.tensor_files import CHECKPOINT, CHECKPOINT_FORMAT, TensorFile, write_tensors

DAMAGED = CHECKPOINT_FORMAT.remedy


@dataclass(frozen=True)
class Header:
    """What a checkpoint holds besides its arrays."""

    config: dict[str, Any]
    mean: Levels
    std: Levels
    steps_done: int = 0
    loader: dict[str, Any] = field(default_factory=dict)
    history: dict[str, Any] = field(default_factory=dict)
    graph: str | None = None  # of a network with the user's own backbone
    version: int = CHECKPOINT_FORMAT.version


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
