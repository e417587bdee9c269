"""Networks and their training on MXNet."""

import contextlib
import io
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import HybridBlock, nn

from gluon_reid.backend import backend_named, parse_contexts, to_ndarray
from gluon_reid.backend.base import Shape
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.models import layers
from gluon_reid.models.frameworks import graphs
from gluon_reid.models.frameworks.base import ADAM_BETAS, ADAM_EPSILON, INPUT, Framework, Parameter
from gluon_reid.models.layers import Array, Block

# The newest operator set that MXNet's converter was written for. Left alone, it labels its graph
# with the installed onnx package's, which most runtimes are too old to load.
_OPSET, _IR_VERSION = 13, 7


class _Composite(HybridBlock):
    def __init__(self, definition: layers.Composite) -> None:
        super().__init__()
        self._definition = definition
        for name, value in definition.scalars.items():
            setattr(self, name, self.params.get(name, shape=(1,), init=mx.init.Constant(value)))

    def hybrid_forward(self, F: Any, x: Array, **scalars: Array) -> Array:
        return self._definition.forward(F, self._through, x, *scalars.values())

    def _through(self, x: Array, *names: str) -> Array:
        for name in names:
            x = self._children[name](x) if name in self._children else x
        return x


class Mxnet(Framework):
    name = "mxnet"
    backend = backend_named("mxnet")
    ops = nd
    block_type = mx.gluon.Block

    def parse_contexts(self, names: Any) -> list[Any]:
        return parse_contexts(names, "mxnet")

    def context_of(self, array: Array) -> mx.Context:
        return array.ctx

    def build(self, layer: Any) -> Block:
        match layer:
            case layers.Chain() | layers.Composite():
                if isinstance(layer, layers.Chain):
                    block = nn.HybridSequential()
                else:
                    block = _Composite(layer)
                for name, inner in layer.layers.items():
                    block.register_child(self.build(inner), name)
                return block
            case layers.Convolution(channels, size, stride, groups, bias):
                return nn.Conv2D(channels, size, stride, size // 2, groups=groups, use_bias=bias)
            case layers.Dense(channels, bias):
                return nn.Dense(channels, use_bias=bias)
            case layers.BatchNorm(gain):
                return nn.BatchNorm(gamma_initializer=mx.init.Constant(gain))
            case layers.InstanceNorm():
                return nn.InstanceNorm(scale=True)
            case layers.Activation(kind):
                return nn.Activation(kind)
            case layers.MaxPool(padded):
                return nn.MaxPool2D(3, 2, padding=int(padded), ceil_mode=not padded)
            case layers.AveragePool(plain=True):
                return nn.HybridLambda(
                    lambda F, x: F.contrib.AdaptiveAvgPooling2D(x, output_size=1)
                )
            case layers.AveragePool(size):
                return nn.AvgPool2D(size) if size else nn.GlobalAvgPool2D()
            case layers.Flatten():
                return nn.Flatten()
            case HybridBlock():
                return layer
        raise DataError(
            f"backbone: expected a Gluon HybridBlock, found {type(layer).__name__}; derive it from "
            "HybridBlock, so that the checkpoint can hold its graph, or give PyTorch's devices"
        )

    def output_shape(self, block: Block, height: int, width: int) -> Shape:
        return block(mx.sym.var(INPUT)).infer_shape(**{INPUT: (1, 3, height, width)})[1][0][1:]

    def initialize(
        self, block: Block, contexts: Sequence[Any], run: Callable[[], object]
    ) -> list[str]:
        parameters = block._collect_params_with_prefix()
        empty = {name: each for name, each in parameters.items() if each._data is None}
        for name, parameter in parameters.items():
            if name in empty:
                parameter.initialize(None, list(contexts), mx.init.Zero(), force_reinit=True)
            else:
                parameter.reset_ctx(list(contexts))
        if any(parameter._data is None for parameter in empty.values()):
            run()
            nd.waitall()
        return [name for name, parameter in empty.items() if parameter.init is None]

    def parameters(self, block: Block, prefix: str = "") -> dict[str, Parameter]:
        return block._collect_params_with_prefix(prefix)

    def value(self, parameter: Any, beside: Array) -> Array:
        return parameter.data(beside.ctx)

    def statistic(self, shape: Shape, context: Any) -> Parameter:
        parameter = mx.gluon.Parameter("statistic", "null", shape, init="zeros")
        parameter.initialize(ctx=context)
        return parameter

    def normalised_convolutions(
        self, network: Block, height: int, width: int
    ) -> Iterator[tuple[list[str], list[str], float]]:
        ours = {p.name: name for name, p in network._collect_params_with_prefix().items()}
        nodes = json.loads(network(mx.sym.var(INPUT)).tojson())["nodes"]
        readers = Counter(source[0] for node in nodes for source in node["inputs"])

        def names(node: dict[str, Any]) -> list[str]:
            return [ours.get(nodes[source[0]]["name"], "") for source in node["inputs"][1:]]

        for norm in (node for node in nodes if node["op"] == "BatchNorm"):
            feeder = norm["inputs"][0][0]
            if nodes[feeder]["op"] == "Convolution" and readers[feeder] == 1:
                yield names(nodes[feeder]), names(norm), float(norm["attrs"]["eps"])

    def freeze_batch_norm(self, block: Block) -> None:
        if isinstance(block, nn.BatchNorm):
            block._kwargs["use_global_stats"] = True
        for child in block._children.values():
            self.freeze_batch_norm(child)

    def compile(self, block: Block, static_shape: bool = False) -> None:
        block.hybridize(static_alloc=True, static_shape=static_shape)

    def record(self, *blocks: Block) -> contextlib.AbstractContextManager[object]:
        return autograd.record()

    def pause(self) -> contextlib.AbstractContextManager[object]:
        return autograd.pause()

    def seed(self, seed: int) -> None:
        mx.random.seed(seed % 2**31)

    def as_labels(self, labels: Array) -> Array:
        return labels.astype("float32")

    def adam(
        self, arrays: Sequence[Sequence[Array]], rate: float, decay: float, steps_done: int
    ) -> None:
        first, second = (1 - beta ** (steps_done + 1) for beta in ADAM_BETAS)
        rate *= math.sqrt(second) / first
        for weight, *rest in arrays:
            nd.adam_update(weight, *rest, rate, *ADAM_BETAS, ADAM_EPSILON, decay, out=weight)

    def on_cpu(self, network: Block) -> Block:
        symbol, weights = graphs.trace(network)
        return graphs.build_block(symbol.tojson(), weights, [mx.cpu()], "network")

    def to_onnx(self, network: Block, height: int, width: int) -> Any:
        onnx = import_extra("onnx")
        from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

        symbol, weights = graphs.trace_features(network)
        # The converter copies weights number by number, so it gets only their shapes, as inputs.
        image = (1, 3, height, width)
        shapes = [weights[n].shape if n in weights else image for n in symbol.list_inputs()]
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # it prints some nodes' names
                graph = MXNetGraph().create_onnx_graph_proto(
                    symbol, {}, shapes, [onnx.TensorProto.FLOAT] * len(shapes), opset_version=_OPSET
                )
        except Exception as error:  # of any type, for an operator or an option that it lacks
            raise DataError(
                f"network: MXNet cannot convert it to ONNX ({graphs.last_line(error)}); replace "
                "that operator, or export MXNet's symbol and parameters instead"
            ) from error
        graph.initializer.extend(onnx.numpy_helper.from_array(v, n) for n, v in weights.items())
        operators = [onnx.helper.make_opsetid("", _OPSET)]
        return onnx.helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=operators)

    def fused(self, network: Block, probe: np.ndarray) -> Block:
        # It folds each batch norm, activation and sum into the convolution before it.
        block = self.on_cpu(network)
        block.optimize_for(to_ndarray(probe), backend="MKLDNN", static_alloc=True)
        return block


FRAMEWORK = Mxnet()
