"""Opens a model of any kind. MXNet is imported only for a file that needs it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from gluon_reid.backend import parse_contexts
from gluon_reid.core.errors import DataError
from gluon_reid.core.files import PathLike
from gluon_reid.core.frameworks import mxnet_is_installed, require_mxnet
from gluon_reid.models.file_kinds import Kind, kind_of
from gluon_reid.models.model import Model, require_size
from gluon_reid.models.onnx_models import load_onnx
from gluon_reid.models.published.hub import locate
from gluon_reid.models.tensor_files import CHECKPOINT


def load_model(
    path: PathLike,
    context: Any = None,
    *,
    height: int | None = None,
    width: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    output: str | None = None,
    pooling: Literal["average", "gem"] | None = None,
) -> Model:
    """Open a run's folder, a checkpoint, published weights, a saved block or an ONNX file.

    Args:
        path: The folder or file, or a short name such as "osnet_ain_x1_0_msmt17".
        context: A context, a name such as "gpu0", or a list of them. The default is the CPU.
        height: Replaces the model's own input height.
        width: Replaces its input width.
        mean: For an ONNX file, what is subtracted from pixels that run from 0 to 1.
        std: For an ONNX file, what they are then divided by.
        output: For an ONNX file, the name of the output that holds the features.
        pooling: For fast-reid's weights, where neither their name nor a config tells it.

    Example::

        model = load_model("model.onnx")
        features = model.encode(["a.jpg", "b.jpg"])
    """
    require_size(**{n: v for n, v in (("height", height), ("width", width)) if v is not None})
    file = model_file(path)
    kind = kind_of(file)
    if pooling and kind in (Kind.ONNX, Kind.CHECKPOINT, Kind.BLOCK):
        raise DataError(f"{file}: holds {kind.value}, whose pooling is known; leave that out")
    if kind is Kind.ONNX:
        return load_onnx(file, context, height, width, mean, std, output)
    if mean is not None or std is not None or output:
        raise DataError(
            f"{file}: holds {kind.value}, and only an ONNX file needs mean, std or output; leave "
            "them out"
        )
    if not mxnet_is_installed():
        raise ImportError(
            f"{file}: holds {kind.value}, and running that needs MXNet, which is not installed; "
            "where it is, write an ONNX file with `gluon-reid export`, which runs anywhere"
        )
    require_mxnet(str(file))
    contexts = parse_contexts(context or "cpu", "mxnet")
    return _load_in_mxnet(file, kind, contexts, height, width, pooling)


def model_file(source: PathLike) -> Path:
    """The file that a model's source stands for."""
    path = locate(source)
    if path.is_dir() and not (path := path / CHECKPOINT).exists():
        raise DataError(f"{path.parent}: has no {CHECKPOINT}; give a training run's --out folder")
    return path


def _load_in_mxnet(
    file: Path,
    kind: Kind,
    contexts: list[Any],
    height: int | None,
    width: int | None,
    pooling: str | None,
) -> Model:
    from gluon_reid.models.checkpoints import load_checkpoint
    from gluon_reid.models.published.importing import load_published
    from gluon_reid.models.saved_blocks import load_block

    if kind is Kind.BLOCK:
        return load_block(file, contexts, height, width)
    if kind is Kind.CHECKPOINT:
        return load_checkpoint(file, contexts, height, width)
    return load_published(file, contexts, height, width, pooling)
