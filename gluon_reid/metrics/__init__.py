"""Ranking, scoring and re-ranking of features. Nothing here needs MXNet."""

import lazy_loader

# Each name loads on first use: a search needs only `rank`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
