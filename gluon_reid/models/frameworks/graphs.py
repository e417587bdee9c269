"""A Gluon block as MXNet's symbol and arrays, and back. A graph is data: it may not call code."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import mxnet as mx
import numpy as np

from gluon_reid.backend import to_ndarray
from gluon_reid.core.errors import DataError
from gluon_reid.models.frameworks.base import INPUT, OUTPUT
from gluon_reid.models.runners import GluonRunner

MAX_NODES = 100_000  # ResNet-152 has 1,300

# These call Python or an address, compile source text, or read a file.
_RUNS_CODE = re.compile(r"custom|_native|^_ndarray|_backward|fusedop|cvim|tensorrt", re.IGNORECASE)


class _Node(msgspec.Struct, omit_defaults=True):
    op: str
    name: str
    inputs: list[tuple[int, int, int]]
    attrs: dict[str, str] = {}
    subgraphs: "list[_Graph]" = []


class _Graph(msgspec.Struct, omit_defaults=True):
    nodes: list[_Node]
    arg_nodes: list[int]
    heads: list[tuple[int, int, int]]
    attrs: dict[str, tuple[str, int]] = {}


def trace(network: Any) -> tuple[mx.sym.Symbol, dict[str, np.ndarray]]:
    """The symbol of a block that has been called once, and its arrays by their names in it."""
    data = mx.sym.var(INPUT, dtype="float32")
    try:
        symbol = network(data.as_np_ndarray() if mx.util.is_np_array() else data)
        symbol = symbol.as_nd_ndarray()
    except Exception as error:  # whatever the user's `forward` does with a symbol
        raise DataError(
            f"network: {type(network).__name__} cannot be written as a graph ({last_line(error)}); "
            "make it a HybridBlock whose hybrid_forward uses only F's operators"
        ) from error
    first, parameters = GluonRunner(network).contexts[0], network.collect_params()
    names = [name for name in symbol.list_inputs() if name != INPUT]
    if len(set(names)) < len(names) or not set(names) <= set(parameters.keys()):
        name = next(n for n in names if names.count(n) > 1 or n not in parameters)
        raise DataError(
            f"network: collect_params() does not tell which array '{name}' is; give every layer a "
            "name of its own, and register those kept in a list with register_child"
        )
    return symbol, {n: parameters[n].data(first).as_in_context(mx.cpu()).asnumpy() for n in names}


def trace_features(network: Any) -> tuple[mx.sym.Symbol, dict[str, np.ndarray]]:
    """What `trace` gives, ending in `OUTPUT`, which has a flat row for each image."""
    symbol, weights = trace(network)
    return mx.sym.flatten(symbol, name=OUTPUT), weights


def graph_of(network: Any) -> str:
    """A network's symbol, whose arrays have the names that they have in a checkpoint."""
    parameters = network._collect_params_with_prefix("network")
    names = {parameter.name: name for name, parameter in parameters.items()}
    graph = json.loads(trace(network)[0].tojson())
    for index in graph["arg_nodes"]:
        node = graph["nodes"][index]
        node["name"] = names.get(node["name"], node["name"])
    return checked_graph(json.dumps(graph), "backbone")


def last_line(error: Exception) -> str:
    """The cause in one of MXNet's messages, which open with a trace of its own stack."""
    return str(error).strip().rpartition("\n")[2]


def checked_graph(text: str, where: object) -> str:
    """A symbol's JSON, written anew from only what has been checked."""
    try:
        graph = msgspec.json.decode(text, type=_Graph)
        _check(graph, where)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"{where}: cannot read its graph ({error}); save the model again") from None
    return json.dumps(msgspec.to_builtins(graph), ensure_ascii=False)


def _check(graph: _Graph, where: object) -> None:
    count = len(graph.nodes)
    if count > MAX_NODES:
        raise DataError(f"{where}: its graph has {count:,} nodes; up to {MAX_NODES:,} can be read")
    links = [(end, count) for end in (*graph.arg_nodes, *(head[0] for head in graph.heads))]
    for number, node in enumerate(graph.nodes):
        if _RUNS_CODE.search(node.op):
            raise DataError(
                f"{where}: '{node.name}' is a {node.op} operator, which runs code from outside the "
                "graph, and a model's file may not; build it from MXNet's own operators"
            )
        links += [(source[0], number) for source in node.inputs]
        for inner in node.subgraphs:
            _check(inner, where)
    if not all(0 <= index < limit for index, limit in links):  # MXNet would crash
        raise DataError(f"{where}: its graph refers to a node that it lacks; save the model again")


def build_block(
    graph: str, weights: Mapping[str, np.ndarray], contexts: Sequence[mx.Context], where: object
) -> mx.gluon.SymbolBlock:
    """The block for a symbol's JSON and the arrays that `trace` gave."""
    text = checked_graph(graph, where)
    try:
        symbol, data = mx.sym.load_json(text), mx.sym.var(INPUT, dtype="float32")
        if mx.util.is_np_array():
            symbol, data = symbol.as_np_ndarray(), data.as_np_ndarray()
        block = mx.gluon.SymbolBlock(symbol, data)
        arrays = {name: to_ndarray(value) for name, value in weights.items()}
        block.collect_params().setattr("grad_req", "null")
        block.collect_params().load_dict(arrays, contexts, cast_dtype=True, dtype_source="saved")
    except (mx.MXNetError, AssertionError) as error:
        raise DataError(
            f"{where}: MXNet cannot build its graph ({last_line(error)}); save the model again"
        ) from None
    block.hybridize(static_alloc=True)
    return block
