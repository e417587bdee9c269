"""Whose weights a file holds, and for which network, from the names and shapes of its arrays."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.models.config import OSNETS, RESNET_BLOCKS, ZOO, Levels
from gluon_reid.models.published import fast_reid
from gluon_reid.transforms import IMAGENET_MEAN, IMAGENET_STD


class Maker(NamedTuple):
    """A project's way of naming a network's arrays.

    `prefix` comes before the backbone's names. `head` has its spellings of our layers after it.
    """

    name: str
    prefix: str
    head: Mapping[str, tuple[str, ...]]


_FAST_HEAD = {"neck": ("heads.bottleneck.0", "heads.bnneck"), "pool": ("heads.pool_layer",)}
_FAST_LAYOUT = ("height", "width", "pooling", "last_stride")
OURS = Maker("gluon_reid", "network.", {})
TORCHREID = Maker("torchreid", "", {})
BAG_OF_TRICKS = Maker("bag of tricks", "base.", {"neck": ("bottleneck",)})
FAST_REID = Maker("fast-reid", "backbone.", _FAST_HEAD)
GLUONCV = Maker("GluonCV", "base.", {"neck": ("bn",)})

# Classifiers, counters and constants, none of which is part of the network that gives features.
_SPARE = re.compile(
    r"(heads\.)?classifier\..*|heads\.weight|(base\.)?fc\.(weight|bias)|pixel_(mean|std)"
    r"|.*\.num_batches_tracked"
)
# Weight decay leaves dead channels with subnormal numbers, which halve an Intel processor's speed.
# The product of two weights of this size is still a normal float32.
NEGLIGIBLE = 1e-15
_NO_NETWORK = (
    "holds weights, but not of a network that is known here: OSNet, or ResNet as torchreid, "
    'fast-reid, the "bag of tricks" or GluonCV save it. Export the network to ONNX, or wrap it in '
    "gluon_reid.Model"
)


@dataclass
class Weights:
    """A file's arrays, found by the names that they have in our networks."""

    path: Path
    arrays: Mapping[str, np.ndarray]

    def __post_init__(self) -> None:
        if self._has(r"network\."):
            self.maker = OURS
        elif self._has(r"base\.\d"):
            self.maker = GLUONCV
        elif self._has(r"base\."):
            self.maker = BAG_OF_TRICKS
        else:
            self.maker = FAST_REID if self._has(r"backbone\.") else TORCHREID
        self._from_gluon = self.maker is OURS or self._has(r".*\.gamma$")
        self.settings = fast_reid.known_settings(self.path) if self.maker is FAST_REID else {}

    def key(self, name: str) -> str:
        """What the file calls, or would call, our array `name`."""
        if not self._from_gluon:
            name = name.replace(".gamma", ".weight").replace(".beta", ".bias")
        name = re.sub(r"^layer\d\.NL_", "NL_", name)  # fast-reid keeps them beside their stage
        layer, _, rest = name.partition(".")
        if spellings := self.maker.head.get(layer):
            used = next((s for s in spellings if self._has(re.escape(f"{s}."))), spellings[0])
            return f"{used}.{rest}"
        return self.maker.prefix + (rest if self.maker is GLUONCV else name)

    def take(self, shapes: Mapping[str, tuple[int, ...]], remedy: str) -> dict[str, np.ndarray]:
        """The finite float32 arrays of these names and shapes."""
        if missing := [key for key in map(self.key, shapes) if key not in self.arrays]:
            raise DataError(f"{self.path}: has no array {_listed(missing)}; {remedy}")
        result = {}
        for name, shape in shapes.items():
            array = self.arrays[key := self.key(name)]
            where = f"{self.path}: '{key}'"
            if array.shape != shape:
                raise DataError(f"{where} has shape {array.shape}, expected {shape}; {remedy}")
            if array.dtype.kind != "f":
                raise DataError(f"{where} is of type {array.dtype}; save it as float32")
            result[name] = np.where(np.abs(array) < NEGLIGIBLE, 0, array).astype(np.float32)
            if not np.isfinite(result[name]).all():
                raise DataError(f"{where} holds NaN or infinity; use an undamaged copy")
        return result

    def left_over(self, names: Iterable[str]) -> list[str]:
        """The file's keys that belong to its network, and are not among our `names`."""
        unused = self.arrays.keys() - set(map(self.key, names))
        return sorted(key for key in unused if not _SPARE.fullmatch(key))

    def refuse(self, left_over: list[str], network: str, remedy: str) -> None:
        if left_over:
            raise DataError(
                f"{self.path}: has the array {_listed(left_over)}, which {network} lacks; {remedy}"
            )

    def layout(self) -> dict[str, Any]:
        """The settings of `ModelConfig` under which these weights give their maker's features."""
        if self.maker is GLUONCV:
            depth = self._depth(r"base\.6\.(\d+)\.", self._has(r"base\.4\.\d+\.body\.6\."))
            return {"backbone": f"{ZOO}resnet{depth}_v1", "height": 384}
        if self._has(r"conv[2-4]\.\d\.gate\."):
            return self._osnet()
        if self.maker is OURS or not self._has(r"(\w+\.)?layer1\.0\.(conv|bn)"):
            raise DataError(f"{self.path}: {_NO_NETWORK}")
        depth = self._depth(r"(?:\w+\.)?layer3\.(\d+)\.", self._has(r".*layer1\.\d+\.conv3\."))
        ibn = self._has(r".*\.bn1\.IN\.")
        layout: dict[str, Any] = {"backbone": f"resnet{depth}{'_ibn_a' if ibn else ''}"}
        if self.maker is TORCHREID:
            dense = self._dense()
            return layout | {"last_stride": 1 if dense else 2, "dense": dense, "neck": False}
        layout["neck"] = self._has(r"bottleneck\.|heads\.(bottleneck|bnneck)\.")
        if self.maker is BAG_OF_TRICKS:
            return layout | {"stem": "torchvision" if ibn else "bag_of_tricks"}
        layout |= {"stem": "fast_reid", "non_local": self._has(r"backbone\.NL_")}
        layout |= {key: self.settings[key] for key in _FAST_LAYOUT if key in self.settings}
        # A learnt power is among the arrays. A fixed one leaves no trace, like an average.
        return layout | ({"pooling": "gem"} if self._has(r"heads\.pool_layer\.p$") else {})

    def normalisation(self) -> tuple[Levels, Levels]:
        """The mean and the deviation of the network's input."""

        def levels(name: str, default: Levels) -> Any:
            # fast-reid's older files hold them, for values up to 255.
            if np.size(stored := self.arrays.get(f"pixel_{name}", 0)) != 3:
                return self.settings.get(name, default)
            return tuple(round(float(value) / 255, 6) for value in np.ravel(stored))

        return levels("mean", IMAGENET_MEAN), levels("std", IMAGENET_STD)

    def _osnet(self) -> dict[str, Any]:
        form = "ain" if self._has(r"pool2\.") else "ibn" if self._has(r".*\.IN\.") else ""
        channels = self._length("conv1.conv.weight")
        backbone = min(OSNETS, key=lambda n: (OSNETS[n][0] != form, abs(OSNETS[n][1] - channels)))
        return {"backbone": backbone, "dense": self._dense(), "neck": False}

    def _dense(self) -> int:
        return self._length("fc.0.weight") or self._length("fc.0.bias")

    def _length(self, key: str) -> int:
        return len(np.atleast_1d(self.arrays.get(key, ())))

    def _depth(self, third_stage: str, bottleneck: bool) -> int:
        """The nearest depth, so that a damaged file is told which of its keys are wrong."""
        found = (re.match(third_stage, key) for key in self.arrays)
        blocks = len({match[1] for match in found if match})
        depths = [depth for depth in RESNET_BLOCKS if (depth >= 50) == bottleneck]
        return min(depths, key=lambda depth: abs(RESNET_BLOCKS[depth][2] - blocks))

    def _has(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).match, self.arrays))


def _listed(keys: list[str]) -> str:
    return f"'{keys[0]}'" + (f" (and {len(keys) - 1:,} more)" if keys[1:] else "")
