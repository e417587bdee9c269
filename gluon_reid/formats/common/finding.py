"""Moved to `paths`."""

from gluon_reid.formats.common.paths import *  # noqa: F403
