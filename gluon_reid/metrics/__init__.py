"""Ranking, scoring and re-ranking of features. Nothing here needs MXNet."""

import lazy_loader

# A search should not wait for SciPy's sparse matrices, which only some of the names need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
