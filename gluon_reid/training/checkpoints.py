"""A run's state, to and from the checkpoint that `models.checkpoints` defines."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gluon_reid import transforms
from gluon_reid.backend import to_numpy
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.models.checkpoints import (
    DAMAGED,
    Header,
    open_checkpoint,
    read_header,
    write_checkpoint,
)
from gluon_reid.models.config import Config
from gluon_reid.models.frameworks.base import values_of
from gluon_reid.models.tensor_files import TRAINED_ON
from gluon_reid.training.held_out import NO_DIGESTS
from gluon_reid.training.history import History, StepMetrics
from gluon_reid.training.trainer import Trainer


def save_checkpoint(
    path: PathLike,
    config: Config,
    trainer: Trainer,
    loader: dict[str, Any],
    history: History,
    trained_on: np.ndarray = NO_DIGESTS,
) -> None:
    """Write all that the run needs to carry on, and the digests of its training images."""
    arrays = values_of(trainer.parameters)
    for name, value in trainer.optimizer.state.items():
        arrays[f"{config.train.optimizer}.{name}"] = to_numpy(value)
    arrays["steps"] = np.array(history.steps, np.float32).reshape(-1, len(StepMetrics._fields))
    _save(path, arrays | {TRAINED_ON: trained_on}, config, trainer, loader, history)


def save_if_best(
    path: Path, config: Config, trainer: Trainer, history: History, trained_on: np.ndarray
) -> None:
    """Keep the network at `path` unless the one there has a higher mAP on validation identities.

    Without those, the scores are the test set's and must choose nothing, so the latest is kept.
    The file is asked, not `history`: a resumed run has lost the scores since its checkpoint.
    """
    if config.data.validation_identities and path.exists():
        with open_checkpoint(path) as file:
            header = read_header(file)[0]
        best = header.history["scores"][str(header.steps_done)]["mAP"]
        if best > history.scores[trainer.steps_done]["mAP"]:
            return
    arrays = trainer.model.network_weights() | {TRAINED_ON: trained_on}
    _save(path, arrays, config, trainer, {}, history)


def _save(
    path: PathLike,
    arrays: dict[str, np.ndarray],
    config: Config,
    trainer: Trainer,
    loader: dict[str, Any],
    history: History,
) -> None:
    for name, value in arrays.items():
        if not np.isfinite(value).all():
            raise DataError(
                f"step {trainer.steps_done}: '{name}' is no longer finite, so it was not saved; "
                "lower train.learning_rate"
            )
    mean, std = transforms.IMAGENET_MEAN, transforms.IMAGENET_STD
    brief = asdict(replace(history, steps=[]))
    model = trainer.model
    settings = asdict(replace(config, model=model.config))
    graph = None
    if model.has_own_backbone and model.framework.name == "mxnet":
        from gluon_reid.models.frameworks.graphs import graph_of

        graph = graph_of(model.network)
    header = Header(settings, mean, std, trainer.steps_done, loader, brief, graph)
    write_checkpoint(path, arrays, header)


def restore_checkpoint(path: PathLike, trainer: Trainer) -> tuple[dict[str, Any], History]:
    """Put a checkpoint into `trainer` and its model. Returns the loader's state and the history."""
    remedy = "resume with the data, backbone and loss that the run began with"
    with open_checkpoint(path) as file:
        header, config = read_header(file)
        try:
            history = msgspec.convert(header.history, History, str_keys=True)
        except msgspec.ValidationError as error:
            raise DataError(f"{file.path}: cannot read its history ({error}); {DAMAGED}") from None
        weights = {name: file.read(name, p.shape, remedy) for name, p in trainer.parameters.items()}
        trainer.model.framework.assign(trainer.parameters, weights)
        kept = {name for name in file.names if name.startswith(("network.", "loss."))}
        for name in sorted(kept - trainer.parameters.keys()):
            raise DataError(f"{file.path}: has the array '{name}', which this run lacks; {remedy}")
        saved = {
            name: file.read(f"{config.train.optimizer}.{name}", tuple(moment.shape), DAMAGED)
            for name, moment in trainer.optimizer.state.items()
        }
        trainer.restore(saved, header.steps_done)
        steps = file.read("steps", (header.steps_done, len(StepMetrics._fields)), DAMAGED)
    return header.loader, replace(history, steps=[StepMetrics(*row) for row in steps.tolist()])
