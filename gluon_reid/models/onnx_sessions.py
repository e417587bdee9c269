"""An ONNX file as a function of a batch, run by onnxruntime."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.backend.base import split_device
from gluon_reid.backend.contexts import is_one_context
from gluon_reid.core.errors import DataError, import_extra, raise_if_exhausted
from gluon_reid.core.threads import available_cores
from gluon_reid.models.frameworks.base import INPUT, OUTPUT

FEATURES = re.compile("feat|embed", re.IGNORECASE)
_CLASS_SCORES = re.compile("logit|softmax|prob", re.IGNORECASE)
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
# Protobuf's bytes for the entry that names a file of external weights: the key, then a length.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")


class OnnxNetwork:
    """A session as a function of NCHW batches of any length. `size` has None for a free side."""

    def __init__(
        self, source: Path | bytes, context: Any = None, where: object = "", output: str = ""
    ) -> None:
        self._where = where or source
        self.session = _session(source, context, self._where)
        inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        shape = (
            [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape] if inputs else []
        )
        self._channels_last = shape[3:] == [3] and shape[1] != 3
        takes_rgb = len(shape) == 4 and (self._channels_last or shape[1] in (3, None))
        if len(inputs) != 1 or not takes_rgb or inputs[0].type not in _TYPES:
            found = ", ".join(f"'{each.name}' {each.type} {each.shape}" for each in inputs)
            raise DataError(
                f"{self._where}: expected an ONNX model with one input, of floats shaped [batch, "
                f"3, height, width], found {found or 'none'}; wrap its session in gluon_reid.Model"
            )
        self._input, self._dtype, self._batch = inputs[0].name, _TYPES[inputs[0].type], shape[0]
        self.size = tuple(shape[1:3] if self._channels_last else shape[2:])
        self.outputs = [each.name for each in outputs]
        self.output = _features_output(self.outputs, output, self._where)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        images = images.transpose(0, 2, 3, 1) if self._channels_last else images
        step = self._batch or len(images)
        return np.concatenate(
            [self._run(images[at : at + step]) for at in range(0, len(images), step)]
        )

    def _run(self, images: np.ndarray) -> np.ndarray:
        count = len(images)
        if self._batch and count < self._batch:
            images = np.resize(images, (self._batch, *images.shape[1:]))
        feed = {self._input: np.ascontiguousarray(images, self._dtype)}
        try:
            (output,) = self.session.run([self.output], feed)
        except Exception as error:  # its errors share no base of their own
            raise_if_exhausted(error)
            raise DataError(
                f"{self._where}: onnxruntime cannot run it on shape {images.shape} ({error}); give "
                "the height and width that it was exported for"
            ) from None
        # An export for one image may have squeezed that axis away.
        return np.atleast_2d(output)[:count]


def _features_output(names: list[str], given: str, where: object) -> str:
    """The output that is given, or the one that its name or being alone marks as the features."""
    if given:
        marked = [name for name in names if name == given]
    else:
        possible = [name for name in names if not _CLASS_SCORES.search(name)]
        marked = possible if len(names) == 1 else list(filter(FEATURES.search, possible))
    if len(marked) != 1:
        found = f"none is called {given!r}" if given else "it is not clear which is the features"
        raise DataError(
            f"{where}: of its outputs {names}, {found}; name it, as in output={names[-1]!r} "
            "(--onnx-output)"
        )
    return marked[0]


def _session(source: Path | bytes, context: Any, where: object) -> Any:
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    # Left alone, it counts the machine's cores, not those that this process may use.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else available_cores()
    options.log_severity_level = 4  # errors are raised, and need not be printed too
    providers = _providers(context, runtime.get_available_providers())
    try:
        model = source if isinstance(source, bytes) else str(source)
        session = runtime.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:
        raise_if_exhausted(error)
        raise DataError(
            f"{where}: starts as an ONNX file, but onnxruntime {runtime.__version__} cannot load "
            f"it ({str(error).strip()}); if it is cut short, copy it again, with any file of "
            "weights that was beside it, and otherwise upgrade onnxruntime"
        ) from None
    if providers[0][0] not in session.get_providers():
        raise DataError(
            f"{where}: onnxruntime cannot start on {context}; check CUDA, or use the CPU"
        )
    return session


def _providers(context: Any, available: list[str]) -> list[tuple[str, dict[str, Any]]]:
    names = [context or "cpu"] if is_one_context(context) else list(context)
    devices = list(map(split_device, names))
    cpu: tuple[str, dict[str, Any]] = "CPUExecutionProvider", {}
    if {kind for kind, _ in devices} == {"cpu"}:
        return [cpu]
    if len(devices) != 1 or devices[0][0] not in ("gpu", "cuda"):
        raise DataError(f"an ONNX file runs on cpu or on one GPU, such as gpu0, not on {names}")
    if "CUDAExecutionProvider" not in available:
        raise DataError(
            f"{names[0]}: this onnxruntime cannot use a GPU; install onnxruntime-gpu in its place, "
            "or use the CPU"
        )
    return [("CUDAExecutionProvider", {"device_id": devices[0][1] or 0}), cpu]


def onnx_files(path: Path) -> list[Path]:
    """`path`, and the files beside it in which it keeps weights."""
    data = path.read_bytes()
    names = {data[m.end() : m.end() + ord(m[1])] for m in _LOCATION.finditer(data)}
    files = (path.parent / name.decode(errors="replace") for name in sorted(names))
    return [path, *(file for file in files if file.parent == path.parent and os.path.isfile(file))]


def onnx_bytes(
    model: Any, size: Sequence[int], dimensions: int | None = None, **metadata: str
) -> bytes:
    """The file for what a framework's `to_onnx` gives. It takes any number of images of `size`."""
    onnx = import_extra("onnx")
    describe, real = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    del model.graph.input[:], model.graph.output[:]
    model.graph.input.append(describe(INPUT, real, ("batch", 3, *size)))
    model.graph.output.append(describe(OUTPUT, real, ("batch", dimensions)))
    model.producer_name, model.producer_version = "gluon_reid", ""
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()
