"""MXNet's symbol and arrays as an ONNX model."""

import contextlib
import io
from collections.abc import Mapping

import mxnet as mx
import numpy as np

from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.models.graphs import INPUT, OUTPUT, last_line

# The newest operator set that MXNet's converter was written for. Left alone, it labels its graph
# with the installed onnx package's, which most runtimes are too old to load.
_OPSET, _IR_VERSION = 13, 7


def to_onnx(
    symbol: mx.sym.Symbol,
    weights: Mapping[str, np.ndarray],
    size: tuple[int, int],
    dimensions: int,
    metadata: dict[str, str],
) -> bytes:
    """A model for any number of images of `size`, from what `graphs.trace_features` gives."""
    onnx = import_extra("onnx")
    from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

    real = onnx.TensorProto.FLOAT
    # The converter copies weights number by number, so it gets only their shapes, as inputs.
    shapes = [weights[n].shape if n in weights else (1, 3, *size) for n in symbol.list_inputs()]
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints some nodes' names
            graph = MXNetGraph().create_onnx_graph_proto(
                symbol, {}, shapes, [real] * len(shapes), opset_version=_OPSET
            )
    except Exception as error:  # of any type, for an operator or an option that it lacks
        raise DataError(
            f"network: MXNet cannot convert it to ONNX ({last_line(error)}); replace that "
            "operator, or export MXNet's symbol and parameters instead"
        ) from error
    graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in weights.items())
    del graph.input[:], graph.output[:]
    describe = onnx.helper.make_tensor_value_info
    graph.input.append(describe(INPUT, real, ("batch", 3, *size)))
    graph.output.append(describe(OUTPUT, real, ("batch", dimensions)))
    result = onnx.helper.make_model(
        graph,
        producer_name="gluon_reid",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
    )
    onnx.helper.set_model_props(result, metadata)
    return result.SerializeToString()
