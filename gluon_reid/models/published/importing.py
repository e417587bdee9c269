"""A published file as one of our networks."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid import transforms
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.models.checkpoints import (
    VERSION,
    Header,
    network_weights,
    read_header,
    trained_model,
    write_checkpoint,
)
from gluon_reid.models.config import Config, Levels, ModelConfig
from gluon_reid.models.config_checks import config_from_dict
from gluon_reid.models.frameworks import choose_framework
from gluon_reid.models.model import Model
from gluon_reid.models.network import ReidModel
from gluon_reid.models.published.makers import FAST_REID, Weights
from gluon_reid.models.published.weight_files import read_arrays
from gluon_reid.models.tensor_files import TensorFile


def load_published(
    path: Path,
    contexts: Any,
    framework: str | None,
    height: int | None,
    width: int | None,
    pooling: str | None,
) -> Model:
    """The network that a file's arrays belong to, filled with every one of them."""
    source = Weights(path, read_arrays(path))
    given = {"height": height, "width": width, "pooling": pooling}
    layout = source.layout() | {key: value for key, value in given.items() if value}
    if source.maker is FAST_REID and (unknown := [key for key in given if key not in layout]):
        raise DataError(
            f"{path}: fast-reid's weights do not record their {', '.join(unknown)}; keep the "
            "makers' name for the file, put its run's config.yaml beside it, or give height=, "
            "width= and pooling= (--height, --width, --model-pooling): 256, 128 and average for "
            "BoT; 256, 128 and gem for AGW; 384, 128 and gem for SBS; 256, 256 and gem for "
            "vehicles"
        )
    config = config_from_dict({"model": layout}, str(path))
    config = replace(config, model=replace(config.model, weights=None))
    chosen = choose_framework(framework, contexts, config.model.backbone)
    model = ReidModel(chosen, config.model, 1, contexts)
    shapes = model.network_shapes()
    if "heads.pool_layer.p" not in source.arrays:  # the power was fixed, at the one we start from
        shapes.pop("pool.p", None)
    network = f"{source.maker.name}'s {config.model.backbone}"
    remedy = "if the network was changed, export it to ONNX, or wrap it in gluon_reid.Model"
    weights = source.take(shapes, f"it was taken for {network}; {remedy}")
    source.refuse(source.left_over(shapes), network, remedy)
    model.set_weights({f"network.{name}": value for name, value in weights.items()})
    mean = _levels(source, "mean", transforms.IMAGENET_MEAN)
    std = _levels(source, "std", transforms.IMAGENET_STD)
    return trained_model(model.network, network_weights(model.network), config, mean, std, path)


def load_timm(
    name: str, contexts: Any, framework: str | None, height: int | None, width: int | None
) -> Model:
    """A network of timm's with the Hub's weights, at its own input size or at this one."""
    chosen = choose_framework(framework, contexts, name)
    from gluon_reid.models.backbones.timm_models import preprocessing

    own = preprocessing(name)
    layout = ModelConfig(
        name, height=height or own["height"], width=width or own["width"], neck=False
    )
    model = ReidModel(chosen, layout, 1, contexts, levels=(own["mean"], own["std"]))
    model.load_first_weights()
    weights, config = network_weights(model.network), Config(model=layout)
    return trained_model(model.network, weights, config, own["mean"], own["std"], Path(name))


def save_imported(model: Model, path: PathLike) -> None:
    """Write a checkpoint that holds the model, and no state of training."""
    assert model.config
    header = Header(VERSION, asdict(model.config), model.mean, model.std, 0, {}, {})
    write_checkpoint(path, network_weights(model.network), header)


def is_imported(path: Path) -> bool:
    """Whether `save_imported` wrote the file. A trained checkpoint cannot be made again."""
    with TensorFile(path) as file:
        return not read_header(file)[0].steps_done


def _levels(source: Weights, name: str, default: Levels) -> Levels:
    """fast-reid's older files hold their normalisation, for values up to 255."""
    if np.size(stored := source.arrays.get(f"pixel_{name}", 0)) != 3:
        return source.settings.get(name, default)
    red, green, blue = (round(float(value) / 255, 6) for value in np.ravel(stored))
    return red, green, blue
