"""Re-ID sets: benchmarks, folders, manifests and tracks."""

from importlib import import_module


def __getattr__(name: str) -> object:
    # On demand, as `--help` imports this package and must not wait for the image decoders.
    if name not in ("LAYOUTS", "Layout"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.layouts"), name)
