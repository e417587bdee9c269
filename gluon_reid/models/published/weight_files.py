"""Named arrays from safetensors, PyTorch's files and MXNet's `.params`. Nothing in them is run."""

import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError, import_extra, raise_if_exhausted
from gluon_reid.core.frameworks import require_mxnet
from gluon_reid.models.file_kinds import Kind, kind_of
from gluon_reid.models.tensor_files import CHECKPOINT_FORMAT, TRAINED_ON, TensorFile

_WRAPPERS = ("state_dict", "model", "model_state_dict", "model_state", "net")
# Before 2.6, a crafted file could run code in spite of `weights_only` (CVE-2025-32434).
_SAFE_TORCH = (2, 6)
# Training scripts keep these beside the weights: scores as NumPy scalars, and their arguments.
_IGNORED_CLASSES = (
    *("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype"),
    "argparse.Namespace",
)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of a weights file, recognised by its content, without wrappers' prefixes."""
    kind = kind_of(path)
    if kind is Kind.PARAMS:
        arrays = _from_params(path)
    elif kind is Kind.TORCH:
        arrays = _from_torch(path)
    elif kind in (Kind.SAFETENSORS, Kind.CHECKPOINT):
        with TensorFile(path) as file:
            if kind is Kind.CHECKPOINT:
                file.header(CHECKPOINT_FORMAT, dict)  # for its version and checksum
            arrays = {n: file.stored(n, "save it as float32") for n in file.names - {TRAINED_ON}}
    else:
        raise DataError(
            f"{path}: holds {kind.value}, whose graph cannot be trained here; give published "
            "weights or a run's checkpoint"
        )
    names = list(arrays)
    for prefix in ("state_dict.", "model.", "_orig_mod.", "module.", "_orig_mod."):
        if all(name.startswith(prefix) for name in names):
            names = [name.removeprefix(prefix) for name in names]
    return dict(zip(names, arrays.values(), strict=True))


def _from_params(path: Path) -> dict[str, np.ndarray]:
    require_mxnet(f"{path}: reading it")
    import mxnet as mx

    try:
        arrays = mx.nd.load_frombuffer(path.read_bytes())
    except mx.MXNetError as error:
        raise DataError(f"{path}: is a damaged MXNet parameter file; copy it again") from error
    if not isinstance(arrays, dict):
        raise DataError(f"{path}: its arrays have no names; write it with save_parameters")
    return {name: array.asnumpy() for name, array in arrays.items()}


class _Skipped:
    """Stands in for an object that is of no use here, so that its real class is never called."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _from_torch(path: Path) -> dict[str, np.ndarray]:
    torch = import_extra("torch")
    if tuple(map(int, torch.__version__.split(".")[:2])) < _SAFE_TORCH:
        raise DataError(
            f"{path}: PyTorch {torch.__version__} cannot read such a file safely; upgrade it to "
            "2.6 or later"
        )
    _check_crc(path)
    try:
        with (
            torch.serialization.safe_globals([(_Skipped, name) for name in _IGNORED_CLASSES]),
            warnings.catch_warnings(),
            open(path, "rb") as file,
        ):
            warnings.simplefilter("ignore")  # about the pickle's protocol
            # Python 2 pickled bytes as text, and Latin-1 reads any.
            saved = torch.load(file, map_location="cpu", weights_only=True, encoding="latin1")
    except Exception as error:  # each kind of damage has an error class of its own
        raise_if_exhausted(error)
        raise DataError(f"{path}: {_why_unread(error)}") from None
    arrays = {
        name: (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
        for name, tensor in _unwrapped(saved).items()
        if isinstance(name, str) and isinstance(tensor, torch.Tensor) and not tensor.is_sparse
    }
    if not arrays:
        raise DataError(
            f"{path}: holds no named weights, at its top or under {' or '.join(_WRAPPERS[:2])}; "
            "write it with torch.save(model.state_dict(), path)"
        )
    return arrays


def _check_crc(path: Path) -> None:
    """PyTorch's zip archives have checksums, which it does not read. Its older format has none."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return
        try:
            with zipfile.ZipFile(file) as archive:
                # With `set_crc32_options(False)`, PyTorch writes zeros in their place.
                damaged = any(part.CRC for part in archive.infolist()) and archive.testzip()
        except Exception as error:  # each kind of damage has an error class of its own
            raise_if_exhausted(error)
            raise DataError(f"{path}: is damaged or cut short ({error}); copy it again") from None
    if damaged:
        raise DataError(f"{path}: is damaged: the checksum of '{damaged}' is wrong; copy it again")


def _unwrapped(saved: Any) -> Mapping[Any, Any]:
    if not isinstance(saved, Mapping):
        return {}
    return next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), saved)


def _why_unread(error: Exception) -> str:
    remedy = "write the weights alone, with torch.save(model.state_dict(), path)"
    if found := re.search(r"GLOBAL (\S+)", str(error)):
        return f"holds the Python object {found[1]}, and only plain weights are loaded; {remedy}"
    if "TorchScript" in str(error):
        return f"is a TorchScript program, which is never run; export it to ONNX, or {remedy}"
    return f"is a PyTorch file, but damaged or not of plain weights; copy it again, or {remedy}"
