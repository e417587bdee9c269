"""Now in `base`."""

from gluon_reid.datasets.base import follows_columns, ties_batches

__all__ = ["follows_columns", "ties_batches"]
