"""Writing a model for programs that do not have this package: MXNet's two files, or ONNX."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from gluon_reid.backend import to_ndarray
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike, atomic_write, expand, write_json
from gluon_reid.core.overwriting import refuse_other_kind, refuse_overwriting
from gluon_reid.core.public import public
from gluon_reid.models.frameworks import framework_named
from gluon_reid.models.frameworks.base import INPUT, OUTPUT
from gluon_reid.models.model import Model, probe_images, require_model
from gluon_reid.models.onnx_models import RECORD_KEY, RECORD_VERSION
from gluon_reid.models.onnx_sessions import OnnxNetwork, onnx_bytes
from gluon_reid.models.runners import Runner, runner_for
from gluon_reid.models.tensor_files import TRAINED_ON, digests_to_text

# By the end of its name: what each output is, and how a file of that kind starts.
_OUTPUTS = {
    ".onnx": ("an ONNX export of gluon_reid's", rb"\x08.\x12\ngluon_reid"),
    "-symbol.json": ("MXNet's symbol", rb'\s*\{\s*"nodes"'),
    "-0000.params": ("MXNet's parameters", rb"\x12\x01\0{14}"),
    "-preprocessing.json": ("an export's preprocessing", rb'\{\s*"version": \d+,\s*"model"'),
}


@public()
def export(model: Model, path: PathLike) -> list[Path]:
    """Write a model with its preprocessing, and return the files.

    Each comes with `NAME-preprocessing.json`, and replaces only a file of its own kind.

    Args:
        model: A model whose network is a Gluon block or a PyTorch module.
        path: `NAME.onnx` writes that file, after checking it in onnxruntime. Any other path is a
            prefix for MXNet's `NAME-symbol.json` and `NAME-0000.params`.

    Example::

        export(load_model("runs/demo"), "model.onnx")
    """
    require_model(model)
    if model.framework is None:
        raise DataError(
            f"{model.source or 'network'}: only a Gluon block or a PyTorch module can be exported, "
            f"and this is of type {type(model.network).__name__}; use it as it is"
        )
    target = expand(path)
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise DataError(
            f"{target}: expected a file's name, found a folder; give {target / 'model.onnx'} for "
            f"ONNX, or {target / 'model'} for MXNet's symbol and parameters"
        )
    is_onnx = target.suffix.lower() == ".onnx"
    if not is_onnx and model.framework != "mxnet":
        raise DataError(
            f"{target}: only a model on MXNet can be written as its symbol and parameters; give "
            f"{target}.onnx for ONNX"
        )
    prefix = target.with_suffix("") if is_onnx else target
    files = [target] if is_onnx else [Path(f"{prefix}-symbol.json"), Path(f"{prefix}-0000.params")]
    files.append(Path(f"{prefix}-preprocessing.json"))
    for output in files:
        refuse_overwriting(output, filter(None, [model.source]))
        _refuse_other_kind(output)
    framework, size = framework_named(model.framework), (model.height, model.width)
    record = _preprocessing(model)
    if is_onnx:
        metadata = {RECORD_KEY: json.dumps(record), TRAINED_ON: digests_to_text(model.trained_on)}
        data = onnx_bytes(
            framework.to_onnx(model.network, *size), size, model.dimensions, **metadata
        )
        # The reference is on the CPU: a recent GPU multiplies in TF32, which rounds far more.
        expected = runner_for(framework.on_cpu(model.network)).of_numpy(
            probe := probe_images(*size)
        )
        if not Runner(OnnxNetwork(data, where=target)).agrees(probe, expected):
            raise DataError(
                f"{target}: not written, since onnxruntime's features differ from the network's; "
                "use the model as it is, or export it from the other framework"
            )
        with atomic_write(target) as file:
            file.write(data)
    else:
        _write_mxnet(model.network, *files[:2])
    write_json(files[-1], record)
    return files


def _refuse_other_kind(output: Path) -> None:
    kind, start = next(own for end, own in _OUTPUTS.items() if output.name.lower().endswith(end))

    def is_own(path: Path) -> object:
        with path.open("rb") as file:
            return re.match(start, file.read(64), re.DOTALL)

    refuse_other_kind(output, kind, is_own)


def _preprocessing(model: Model) -> dict[str, Any]:
    return {
        "version": RECORD_VERSION,
        "model": model.identity,
        "input": INPUT,
        "layout": "NCHW",
        "dtype": "float32",
        "channels": "RGB",
        "height": model.height,
        "width": model.width,
        "resize": "bilinear, antialiased, as Pillow's Image.resize",
        "formula": "(pixel / 255 - mean) / std",
        "mean": list(model.mean),
        "std": list(model.std),
        "output": OUTPUT,
        "features": model.dimensions,
        "metric": "cosine",
        "held_out": dict(model.held_out),
    }


def _write_mxnet(network: Any, graph_path: Path, parameters_path: Path) -> None:
    import mxnet as mx

    from gluon_reid.models.frameworks.graphs import trace_features

    symbol, weights = trace_features(network)
    statistics = set(symbol.list_auxiliary_states())
    tagged = {
        f"{'aux' if n in statistics else 'arg'}:{n}": to_ndarray(value).as_nd_ndarray()
        for n, value in weights.items()
    }
    with atomic_write(graph_path) as graph:
        graph.write(symbol.tojson().encode())
        graph.flush()
        with atomic_write(parameters_path) as parameters, tempfile.TemporaryDirectory() as scratch:
            # MXNet writes only by name, takes no name that is not UTF-8, and names no cause.
            mx.nd.save(f"{scratch}/params", tagged)
            parameters.write(Path(scratch, "params").read_bytes())
