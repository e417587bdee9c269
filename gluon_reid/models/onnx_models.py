"""ONNX files, ours and others', run by onnxruntime."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gluon_reid.backend.contexts import is_one_context
from gluon_reid.core.errors import DataError, import_extra, raise_if_exhausted
from gluon_reid.core.threads import available_cores
from gluon_reid.models.model import Levels, Model
from gluon_reid.models.onnx_graphs import expected_normalisation
from gluon_reid.models.tensor_files import TRAINED_ON, HeldOut, digests_from_text

RECORD_KEY, RECORD_VERSION = "preprocessing", 1

_FEATURES = re.compile("feat|embed", re.IGNORECASE)
_CLASS_SCORES = re.compile("logit|softmax|prob", re.IGNORECASE)
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
# Protobuf's bytes for the entry that names a file of external weights: the key, then a length.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")


@dataclass(frozen=True)
class _Record:
    """The part of an export's `preprocessing` that loading needs."""

    model: str
    height: int
    width: int
    mean: Levels
    std: Levels
    held_out: HeldOut = field(default_factory=HeldOut)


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
        marked = possible if len(names) == 1 else list(filter(_FEATURES.search, possible))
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
    found = [re.fullmatch(r"(cpu|gpu|cuda)[(:]?(\d*)\)?", str(n).strip().lower()) for n in names]
    cpu: tuple[str, dict[str, Any]] = "CPUExecutionProvider", {}
    if found and all(match and match[1] == "cpu" for match in found):
        return [cpu]
    if len(found) != 1 or not found[0]:
        raise DataError(f"an ONNX file runs on cpu or on one GPU, such as gpu0, not on {names}")
    if "CUDAExecutionProvider" not in available:
        raise DataError(
            f"{names[0]}: this onnxruntime cannot use a GPU; install onnxruntime-gpu in its place, "
            "or use the CPU"
        )
    return [("CUDAExecutionProvider", {"device_id": int(found[0][2] or 0)}), cpu]


def onnx_files(path: Path) -> list[Path]:
    """`path`, and the files beside it in which it keeps weights."""
    data = path.read_bytes()
    names = {data[m.end() : m.end() + ord(m[1])] for m in _LOCATION.finditer(data)}
    files = (path.parent / name.decode(errors="replace") for name in sorted(names))
    return [path, *(file for file in files if file.parent == path.parent and os.path.isfile(file))]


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
        own = (record.mean, record.std) if record else expected_normalisation(path)
        mean, std = own[0] if mean is None else mean, own[1] if std is None else std
    model = Model(network, mean=mean, std=std, **size)  # type: ignore[arg-type]
    layout = model.height, model.width, model.mean, model.std
    if record and layout == (record.height, record.width, record.mean, record.std):
        model.identity = record.model
    else:
        digest = hashlib.sha256(repr(layout).encode())
        if output and output != [*filter(_FEATURES.search, network.outputs), *network.outputs][0]:
            digest.update(output.encode())  # stored galleries name the usual output by no word
        for file in onnx_files(path):
            digest.update(file.read_bytes())
        model.identity = digest.hexdigest()[:16]
    model.source, model.held_out = path, dict(record.held_out) if record else {}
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
