"""Chooses between MXNet and PyTorch, each of which has a thin layer here."""

from importlib import import_module, util
from typing import Any

from gluon_reid.backend import parse_contexts, to_numpy
from gluon_reid.backend.contexts import is_one_context
from gluon_reid.backend.registry import backend_of
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.core.frameworks import mxnet_is_installed, mxnet_works, require_mxnet
from gluon_reid.models.config import TIMM, ZOO
from gluon_reid.models.frameworks.base import Framework


def framework_named(name: str) -> Framework:
    """The layer for "mxnet" or "torch"."""
    if name == "mxnet":
        require_mxnet("this model")
    elif name == "torch":
        import_extra("torch")
    else:
        raise DataError(f'framework must be "mxnet", "torch" or None, not {name!r:.60}')
    return import_module(f"gluon_reid.models.frameworks.for_{name}").FRAMEWORK


def choose_framework(name: str | None, contexts: Any, backbone: str = "") -> Framework:
    """The framework that is named, or else the one that the backbone or the devices belong to.

    Where either would do, that is MXNet if it runs on these devices, and otherwise PyTorch.
    """
    only = "torch" if backbone.startswith(TIMM) else "mxnet" if backbone.startswith(ZOO) else None
    if name and only not in (None, name):
        raise DataError(f"framework: {backbone} runs only on {only}, not {name}; leave that out")
    owner = backend_of(contexts if is_one_context(contexts) else next(iter(contexts), None))
    if name := name or only or (owner.name if owner else None):
        return framework_named(name)
    if util.find_spec("torch"):
        return framework_named("mxnet" if _mxnet_runs_on(contexts) else "torch")
    if not mxnet_is_installed():
        raise ImportError(
            "this needs PyTorch or MXNet, and neither is installed; run `pip install torch`. Only "
            "an ONNX file runs without them"
        )
    return framework_named("mxnet")


def _mxnet_runs_on(contexts: Any) -> bool:
    if not mxnet_works():
        return False
    try:
        for context in parse_contexts(contexts, "mxnet"):
            # Its CUDA build sees newer GPUs than it has code for.
            to_numpy(framework_named("mxnet").ops.ones(1, context) + 1)
    except (DataError, RuntimeError):
        return False
    return True
