"""The layouts of re-ID sets."""

from gluon_reid.formats.reid.layouts import LAYOUTS
from gluon_reid.formats.reid.records import Layout

__all__ = ["LAYOUTS", "Layout"]
