"""The settings that fast-reid's weights do not hold, from their file's name or their config."""

import re
from pathlib import Path
from typing import Any

from gluon_reid.core.errors import DataError
from gluon_reid.formats.common.yaml_files import read_yaml

_ZOO_NAME = re.compile(r"(market|duke|msmt|veri|vehicleid|veriwild)_(bot|agw|sbs)_", re.IGNORECASE)
_POOLINGS = {
    **dict.fromkeys(("GlobalAvgPool", "FastGlobalAvgPool", "avgpool", "fastavgpool"), "average"),
    **dict.fromkeys(
        ("GeneralizedMeanPooling", "GeneralizedMeanPoolingP", "gempool", "gempoolP"), "gem"
    ),
}
_MAX_BASES = 16


def known_settings(weights: Path) -> dict[str, Any]:
    """Those of `height`, `width`, `pooling`, `last_stride`, `mean` and `std` that are known."""
    if name := _ZOO_NAME.match(weights.name.lower()):
        if name[1].startswith("ve"):
            return {"height": 256, "width": 256, "pooling": "gem"}
        pooling = "average" if name[2] == "bot" else "gem"
        return {"height": 384 if name[2] == "sbs" else 256, "width": 128, "pooling": pooling}
    # Training writes its whole config beside the weights, as config.yaml.
    for file in (*map(weights.with_suffix, (".yaml", ".yml")), weights.with_name("config.yaml")):
        if file.is_file():
            return _from_config(file)
    return {}


def _from_config(file: Path) -> dict[str, Any]:
    values = _flat_config(file)
    settings: dict[str, Any] = {}
    if (layer := values.get("MODEL.HEADS.POOL_LAYER")) is not None:
        if str(layer) not in _POOLINGS:
            raise DataError(
                f"{file}: the pooling {layer} is not built here; export the network to ONNX"
            )
        settings["pooling"] = _POOLINGS[layer]
    if sides := _numbers(values, "INPUT.SIZE_TEST"):
        settings |= {"height": int(sides[0]), "width": int(sides[-1])}
    if stride := _numbers(values, "MODEL.BACKBONE.LAST_STRIDE"):
        settings["last_stride"] = int(stride[0])
    for name in ("mean", "std"):
        if len(levels := _numbers(values, f"MODEL.PIXEL_{name.upper()}")) == 3:
            settings[name] = tuple(round(level / 255, 6) for level in levels)
    return settings


def _numbers(values: dict[str, Any], key: str) -> list[float]:
    """Its configs hold YAML's lists and Python's tuples alike."""
    return [float(number) for number in re.findall(r"\d+\.?\d*", str(values.get(key, "")))]


def _flat_config(file: Path) -> dict[str, Any]:
    """The values by dotted key, with those of each `_BASE_` that is at hand."""
    values: dict[str, Any] = {}
    for _ in range(_MAX_BASES):
        own = _flat(read_yaml(file, as_typed=True))
        values = own | values
        if "_BASE_" not in own or not (file := file.parent / str(own["_BASE_"])).is_file():
            break
    return values


def _flat(tree: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(tree, dict):
        return {prefix.removesuffix("."): tree}
    return {k: v for key, each in tree.items() for k, v in _flat(each, f"{prefix}{key}.").items()}
