"""ONNX files as models: ours record their preprocessing, and others' is read from the graph."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gluon_reid import transforms
from gluon_reid.core.errors import DataError
from gluon_reid.models.config import Levels
from gluon_reid.models.model import Model
from gluon_reid.models.onnx_sessions import FEATURES, OnnxNetwork, onnx_files
from gluon_reid.models.tensor_files import TRAINED_ON, HeldOut, digests_from_text

RECORD_KEY, RECORD_VERSION = "preprocessing", 1

_REMEDY = (
    "give mean= and std= (--mean and --std): 0.485,0.456,0.406 and 0.229,0.224,0.225 for "
    "ImageNet's normalisation, or 0 and 0.00392157 for plain pixels from 0 to 255"
)
# torchreid's exporter names the file after the network. It leaves normalising to the caller.
_TORCHREID_NETWORKS = re.compile(r"osnet_|resnet50|mlfn|hacnn|mobilenetv2_")


@dataclass(frozen=True)
class _Record:
    """The part of an export's `preprocessing` that loading needs."""

    model: str
    height: int
    width: int
    mean: Levels
    std: Levels
    held_out: HeldOut = field(default_factory=HeldOut)


class _OnnxModel(Model):
    """A model whose identity may be a hash of its file and its preprocessing."""

    chosen_output = ""  # empty for the default, so that stored galleries of that still match

    def hashed(self, mean: Any, std: Any) -> str:
        assert self.source
        layout = repr((self.height, self.width, mean, std)) + self.chosen_output
        digest = hashlib.sha256(layout.encode())
        for file in onnx_files(self.source):
            digest.update(file.read_bytes())
        return digest.hexdigest()[:16]

    def has_identity(self, identity: str) -> bool:
        # The hash tells 0 from 0.0, and stored galleries hold either.
        means, stds = ([tuple(map(t, own)) for t in (int, float)] for own in (self.mean, self.std))
        same = (levels for levels in product(means, stds) if levels == (self.mean, self.std))
        return identity == self.identity or any(self.hashed(*each) == identity for each in same)


def load_onnx(
    path: Path,
    context: Any,
    height: int | None,
    width: int | None,
    mean: Any,
    std: Any,
    output: str | None,
) -> Model:
    """The model in an ONNX file, with the preprocessing that is given, recorded or evident."""
    network = OnnxNetwork(path, context, output=output or "")
    metadata = network.session.get_modelmeta().custom_metadata_map
    record = _record(metadata, path)
    size = {}
    for name, given, fixed in zip(("height", "width"), (height, width), network.size, strict=True):
        size[name] = given or fixed or getattr(record, name, None)
        if size[name] is None:
            raise DataError(
                f"{path}: takes images of any size, and does not say which it was trained on; give "
                "height= and width= (--height and --width), which for people are mostly 256 and 128"
            )
        if fixed not in (None, size[name]):
            raise DataError(
                f"{path}: was exported for a {name} of {fixed}; leave out {name} {given}"
            )
    if mean is None or std is None:
        own = (record.mean, record.std) if record else _expected_normalisation(path)
        mean, std = own[0] if mean is None else mean, own[1] if std is None else std
    model = _OnnxModel(network, mean=mean, std=std, **size)  # type: ignore[arg-type]
    model.source, model.held_out = path, dict(record.held_out) if record else {}
    if output and output != [*filter(FEATURES.search, network.outputs), *network.outputs][0]:
        model.chosen_output = output
    layout = model.height, model.width, model.mean, model.std
    if record and layout == (record.height, record.width, record.mean, record.std):
        model.identity = record.model
    else:
        model.identity = model.hashed(model.mean, model.std)
    model.trained_on = digests_from_text(metadata.get(TRAINED_ON, ""), path)
    return model


def _record(metadata: dict[str, str], path: Path) -> _Record | None:
    try:
        values = msgspec.json.decode(metadata.get(RECORD_KEY, ""), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None
    if not {"version", "model"} <= values.keys():  # another program's use of the same key
        return None
    if values["version"] != RECORD_VERSION:
        raise DataError(
            f"{path}: its preprocessing is of version {values['version']}, and up to "
            f"{RECORD_VERSION} can be read; upgrade gluon_reid"
        )
    try:
        return msgspec.convert(values, _Record)
    except msgspec.ValidationError as error:
        raise DataError(
            f"{path}: cannot read its preprocessing ({error}); export it again"
        ) from None


def _expected_normalisation(path: Path) -> tuple[Any, Any]:
    """The `mean` and `std` for a file that normalises by itself, or whose exporter is known."""
    try:
        import onnx
    except ImportError:
        raise DataError(
            f"{path}: does not record how to normalise images; {_REMEDY}. Or run "
            "`pip install onnx`, with which its graph is read for the answer"
        ) from None
    model = onnx.load(path, format="protobuf", load_external_data=False)
    weights = {tensor.name for tensor in model.graph.initializer}
    image = next(each.name for each in model.graph.input if each.name not in weights)
    scale, shift = _first_arithmetic(model.graph, image)
    if (scale == 1).all() and not shift.any():
        ends = model.producer_name, image, [each.name for each in model.graph.output]
        if ends == ("pytorch", "images", ["output"]) and _TORCHREID_NETWORKS.match(path.name):
            return transforms.IMAGENET_MEAN, transforms.IMAGENET_STD
    elif (scale > 0).all():
        # The input value that the graph takes for an average pixel tells the input's range.
        average = -shift / scale
        if average[0] < average[2]:  # photos hold more red than blue
            raise DataError(
                f"{path}: subtracts the mean {average.round(3).tolist()}, as a network for BGR "
                f"does, and images here are RGB; wrap its session in gluon_reid.Model, or {_REMEDY}"
            )
        if ((average > 0.2) & (average < 0.8)).all():
            return 0.0, 1.0
        if ((average > 50) & (average < 205)).all():
            return 0.0, 1 / 255
        if not shift.any() and np.allclose(scale, 1 / 255, rtol=1e-3):
            return 0.0, 1 / 255
    raise DataError(
        f"{path}: neither its graph nor its exporter tells how to normalise images; {_REMEDY}"
    )


def _first_arithmetic(graph: Any, image: str) -> tuple[np.ndarray, np.ndarray]:
    """The scale and shift of each channel that the graph applies before its first layer."""
    from onnx import numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    readers = defaultdict(list)
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Identity", "Cast", "Reshape") and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        elif node.op_type != "Shape":
            for name in node.input:
                readers[name].append(node)
    scale, shift = np.ones(3), np.zeros(3)
    while len(readers[image]) == 1:
        (node,) = readers.pop(image)
        if node.op_type not in ("Identity", "Cast", "Transpose"):
            commutes = node.op_type in ("Add", "Mul")
            if not commutes and (node.op_type not in ("Sub", "Div") or node.input[0] != image):
                break
            tensor = constants.get(node.input[node.input[0] == image])
            if tensor is None or tensor.external_data or not tensor.data_type:
                break
            values = numpy_helper.to_array(tensor).astype(np.float64).ravel()
            if len(values) not in (1, 3):
                break
            if node.op_type in ("Add", "Sub"):
                shift = shift + (values if commutes else -values)
            else:
                factor = values if commutes else 1 / values
                scale, shift = scale * factor, shift * factor
        image = node.output[0]
    return scale, shift
