"""One data layer for Gluon, PyTorch and NumPy: typed datasets, batchify functions, a fast loader.

The names are listed in `__init__.pyi`. Each loads on first use, with only what it needs.
"""

import lazy_loader

from gluon_reid.core.frameworks import explaining_mxnet
from gluon_reid.core.numpy_repair import restore_numpy_aliases

__version__ = "0.3.0"

restore_numpy_aliases()

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with explaining_mxnet(f"gluon_reid.{name}"):
        globals()[name] = value = _load(name)
    return value
