"""Small ONNX files, as other programs write them. The features are the means of 2 x 2 regions."""

import numpy as np
import pytest


def write_onnx(path, shape=("batch", 3, 16, 8), dtype=np.float32, metadata=None, **options):
    pytest.importorskip("onnxruntime")
    onnx = pytest.importorskip("onnx")
    helper, kind = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Cast", ["input"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node(
            "Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2] if shape[3] == 3 else range(4)
        ),
        helper.make_node("AveragePool", ["planes"], ["means"], kernel_shape=[8, 4], strides=[8, 4]),
        helper.make_node("Mul", ["means", "gain"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "regions",
        [helper.make_tensor_value_info("input", kind, shape)],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.float32([options.pop("gain", 1)]), "gain")],
    )
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path, **options)
    return path


def write_steps(path, steps, outputs=("output",), as_nodes=False):
    """Arithmetic with constants, then each channel's mean as the last output, as from PyTorch."""
    pytest.importorskip("onnxruntime")
    onnx = pytest.importorskip("onnx")
    helper, floats, last = onnx.helper, onnx.TensorProto.FLOAT, "images"
    nodes, constants = [], []
    for number, (operator, values) in enumerate(steps):
        name = f"constant{number}"
        tensor = onnx.numpy_helper.from_array(np.float32(values).reshape(-1, 1, 1), name)
        if as_nodes:
            nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            constants.append(tensor)
        nodes.append(helper.make_node(operator, [last, name], [last := f"step{number}"]))
    nodes.append(helper.make_node("GlobalAveragePool", [last], outputs[-1:]))
    nodes += [helper.make_node("Neg", outputs[-1:], [name]) for name in outputs[:-1]]
    image = helper.make_tensor_value_info("images", floats, ["n", 3, 16, 8])
    ends = [helper.make_tensor_value_info(name, floats, None) for name in outputs]
    graph = helper.make_graph(nodes, "steps", [image], ends, constants)
    versions = {"ir_version": 7, "opset_imports": [helper.make_opsetid("", 13)]}
    onnx.save(helper.make_model(graph, producer_name="pytorch", **versions), path)
    return path


def region_means(batch):
    return batch.reshape(len(batch), 3, 2, 8, 2, 4).mean(axis=(3, 5))
