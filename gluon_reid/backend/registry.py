"""Finds the backend for a name or an array, and imports a framework once it is asked for."""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from gluon_reid.backend.base import Backend
from gluon_reid.core.errors import DataError
from gluon_reid.core.frameworks import is_loaded, mxnet_is_installed, require_mxnet
from gluon_reid.core.public import public

_FRAMEWORKS = ("mxnet", "torch")
_CLASSIC = (False, False)
_GLUONCV_PARTS = ("data", "model_zoo", "nn", "utils", "loss")


def backend_named(arrays: str | None) -> Backend:
    """The backend for "mxnet", "numpy" or "torch". None is MXNet where installed, else NumPy."""
    if arrays is None:
        return _open("mxnet" if mxnet_is_installed() else "numpy")
    if arrays not in ("numpy", *_FRAMEWORKS):
        raise DataError(f'arrays must be "mxnet", "numpy", "torch" or None, not {arrays!r:.60}')
    return _open(arrays)


@cache
def _open(name: str) -> Backend:
    if name == "mxnet":
        require_mxnet("a batch of NDArrays")
    return import_module(f"gluon_reid.backend.for_{name}").BACKEND


def open_backends() -> list[Backend]:
    """NumPy's, and those of the frameworks that the program has imported."""
    return [_open("numpy"), *(_open(name) for name in _FRAMEWORKS if is_loaded(name))]


def array_types() -> tuple[Any, ...]:
    return tuple(backend.array_type for backend in open_backends())


def backend_of(value: Any) -> Backend | None:
    """The backend whose array or device `value` is."""
    owners = (b for b in open_backends() if isinstance(value, (b.array_type, b.context_type)))
    return next(owners, None)


def readable_view(array: Any) -> np.ndarray:
    """The values of any framework's array, with no copy if it is on the CPU."""
    backend = backend_of(array)
    return backend.read(array) if backend else np.asarray(array)


def numpy_mode() -> tuple[bool, bool]:
    """The switches of `npx.set_np()`, which MXNet keeps for each thread."""
    return _open("mxnet").numpy_mode() if is_loaded("mxnet") else _CLASSIC  # type: ignore[attr-defined]


def enter_numpy_mode(mode: tuple[bool, bool]) -> None:
    if mode != numpy_mode():
        import_module("mxnet.util").set_np(*mode)


@public()
def import_gluoncv() -> ModuleType:
    """Import GluonCV, which by itself refuses to load beside PyTorch 2.

    After this, a plain `import gluoncv` works too.

    Example::

        network = import_gluoncv().model_zoo.get_model("resnet18_v1")
    """
    require_mxnet("GluonCV")
    if "gluoncv" not in sys.modules:
        torch = sys.modules.get("torch")
        sys.modules["torch"] = None  # type: ignore[assignment]  # GluonCV accepts an ImportError
        try:
            import_module("gluoncv")
        finally:
            if torch is None:
                del sys.modules["torch"]
            else:
                sys.modules["torch"] = torch
    for part in _GLUONCV_PARTS:  # GluonCV swallows their ImportErrors
        import_module(f"gluoncv.{part}")
    return sys.modules["gluoncv"]
