"""Works out the normalisation that another project's ONNX file expects of its input."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid import transforms
from gluon_reid.core.errors import DataError

_REMEDY = (
    "give mean= and std= (--mean and --std): 0.485,0.456,0.406 and 0.229,0.224,0.225 for "
    "ImageNet's normalisation, or 0 and 0.00392157 for plain pixels from 0 to 255"
)
# torchreid's exporter names the file after the network. It leaves normalising to the caller.
_TORCHREID_NETWORKS = re.compile(r"osnet_|resnet50|mlfn|hacnn|mobilenetv2_")


def expected_normalisation(path: Path) -> tuple[Any, Any]:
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
