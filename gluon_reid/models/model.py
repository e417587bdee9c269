"""A network together with the preprocessing that it expects."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from gluon_reid import transforms
from gluon_reid.backend import allocate, backend_named, use_backend
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.files import PathLike, expand
from gluon_reid.core.overwriting import refuse_overwriting
from gluon_reid.core.public import public
from gluon_reid.models import crops
from gluon_reid.models.config import TIMM, Config, Levels
from gluon_reid.models.frameworks import framework_named
from gluon_reid.models.onnx_sessions import OnnxNetwork, onnx_bytes
from gluon_reid.models.runners import GluonRunner, Runner, runner_for
from gluon_reid.models.tensor_files import (
    BLOCK_FORMAT,
    TRAINED_ON,
    BlockHeader,
    HeldOut,
    write_tensors,
)
from gluon_reid.transforms.engine.pixels import Images

MAX_SIDE = 4096


@public()
class Model:
    """Any network that turns images into features, for `encode`, `embed` and `search`.

    Args:
        network: A Gluon block, a PyTorch module, or a function of a NumPy batch. It gets float32
            RGB of shape (N, 3, height, width), and gives a row for each image.
        height: The height of the network's input.
        width: Its width.
        mean: The network gets `(pixel / 255 - mean) / std`.
        std: See `mean`.
        identity: A name of your own in place of the computed one.

    Example::

        model = Model(block, height=256, width=128)
        features = model.encode(frame, boxes=boxes)
    """

    network: Any
    height: int
    width: int
    mean: Levels
    std: Levels
    config: Config | None = None  # that of the run which trained it
    source: Path | None = None  # the file that it was loaded from
    trained_on: np.ndarray = np.empty(0, np.int64)  # the sorted digests of its training images

    def __init__(
        self,
        network: Any,
        *,
        height: int,
        width: int,
        mean: Any = transforms.IMAGENET_MEAN,
        std: Any = transforms.IMAGENET_STD,
        identity: str | None = None,
    ) -> None:
        require_size(height=height, width=width)
        levels = transforms.Normalize(mean, std)
        self.network, self.height, self.width = network, int(height), int(width)
        self.mean, self.std = cast(Levels, levels.mean), cast(Levels, levels.std)
        self.identity = "" if identity is None else str(identity)
        self.runner = runner_for(network)

    @property
    def identity(self) -> str:
        """A hash by which features from two different models are kept from being compared.

        A block's comes from its weights as they are now, and a function's from its features for
        two fixed images.
        """
        return self._identity or self._fingerprint()

    @identity.setter
    def identity(self, name: str) -> None:
        self._identity = name

    def has_identity(self, identity: str) -> bool:
        """Whether features that were stored under `identity` are this model's."""
        return identity == self.identity

    @cached_property
    def dimensions(self) -> int:
        """How many features an image has."""
        return self._probed().shape[1]

    @cached_property
    def held_out(self) -> Any:
        """The options of `open_reid` that chose the identities which its training left out."""
        if self.config is None:
            return {}
        return {name: getattr(self.config.data, name) for name in HeldOut.__annotations__}

    def transform(self) -> Callable[..., Any]:
        """The transform that turns an image into the network's input."""
        resize = transforms.Resize(height=self.height, width=self.width)
        return transforms.Compose([resize, self._normalize])

    def encode(
        self,
        images: Any,
        boxes: Any = None,
        *,
        flip: bool = False,
        batch_size: int = 64,
    ) -> np.ndarray:
        """Compute float32 features, a row for each image or box, as the network gives them.

        For a network that `load_model` has put on the CPU, the first call makes a quicker copy.

        Args:
            images: A list of RGB uint8 arrays or paths.
            boxes: Corners (x1, y1, x2, y2) in pixels. `images` is then one frame, to which they
                are clipped.
            flip: Average with the features of the mirror image.
            batch_size: How many images the network gets at once.

        Example::

            model.encode(["a.jpg", crop])
            model.encode(frame, boxes=[[310, 80, 390, 300]])
        """
        runner = self.inference_runner
        batches = self.batches(images, boxes, batch_size=batch_size, arrays=runner.arrays)
        rows = [runner(batch, flip) for batch in batches]
        return np.concatenate(rows) if rows else np.empty((0, self.dimensions), np.float32)

    def batches(
        self, images: Any, boxes: Any = None, *, batch_size: int = 64, arrays: str = "numpy"
    ) -> Iterator[Any]:
        """The batches that `encode` gives the network, for a runtime of your own."""
        require_int("batch_size", batch_size)
        if boxes is None:
            items = crops.listed(images)
            for start in range(0, len(items), batch_size):
                some = items[start : start + batch_size]
                yield self._batch(len(some), crops.parts_of(some, start), arrays)
            return
        frame = crops.rgb_pixels(images, "frame")
        windows = crops.windows_of(boxes, *frame.shape[:2])
        for start in range(0, len(windows), batch_size):
            part = crops.crops_of(frame, windows[start : start + batch_size])
            yield self._batch(len(part.sizes), iter([part]), arrays)

    def save(self, path: PathLike) -> Path:
        """Write a Gluon block into one file, which `load_model` opens without the block's code."""
        if not isinstance(self.runner, GluonRunner):
            raise DataError(
                f"{self.source or 'network'}: only a Gluon block can be saved, and this is of type "
                f"{type(self.network).__name__}; gluon_reid.export writes a PyTorch module as ONNX"
            )
        from gluon_reid.models.frameworks.graphs import checked_graph, trace

        target = expand(path)
        if target.is_dir() or target.suffix.lower() == ".onnx":
            raise DataError(
                f"{target}: expected a name such as model.safetensors; for ONNX, use export"
            )
        refuse_overwriting(target, filter(None, [self.source]))
        self._probed()  # Gluon sizes its weights on the first call
        symbol, weights = trace(self.network)
        for name, value in weights.items():
            if not np.isfinite(value).all():
                raise DataError(f"{target}: not written, since '{name}' holds NaN or infinity")
        graph, layout = checked_graph(symbol.tojson(), "network"), (self.height, self.width)
        header = BlockHeader(graph, *layout, self.mean, self.std, self.identity, self.held_out)
        write_tensors(target, BLOCK_FORMAT, weights | {TRAINED_ON: self.trained_on}, header)
        return target

    @property
    def framework(self) -> str | None:
        """The framework that runs it: "mxnet", "torch", or None for a function or an ONNX file."""
        return None if self.runner.arrays == "numpy" else self.runner.arrays

    def __repr__(self) -> str:
        return (
            f"<Model of {self.source or type(self.network).__name__}, {self.height}x{self.width}>"
        )

    @cached_property
    def inference_runner(self) -> Runner:
        """The quickest runner with the same features, which `encode` and `embed` use."""
        # A block of one's own may still be learning, and a copy would not follow it.
        if self.source is None or self.framework is None:
            return self.runner
        framework, size = framework_named(self.framework), (self.height, self.width)
        arrays = (each.list_data()[0] for each in framework.parameters(self.network).values())
        on_cpu = all(str(framework.context_of(array)).startswith("cpu") for array in arrays)
        # timm's transformers gain little, and may take minutes to convert.
        if not on_cpu or (self.config and self.config.model.backbone.startswith(TIMM)):
            return self.runner
        probe = probe_images(*size)

        def in_onnxruntime() -> OnnxNetwork:
            data = onnx_bytes(framework.to_onnx(self.network, *size), size)
            return OnnxNetwork(data, where="network")

        for make in in_onnxruntime, lambda: framework.fused(self.network, probe):
            # The extra may be absent, and each way lacks some operators.
            with suppress(ImportError, DataError, RuntimeError):
                if (copy := runner_for(make())).agrees(probe, self._probed()):
                    return copy
        return self.runner

    @cached_property
    def _normalize(self) -> transforms.Normalize:
        return transforms.Normalize(self.mean, self.std)

    def _batch(self, count: int, parts: Iterator[Images], arrays: str) -> Any:
        with use_backend(backend_named(arrays)):
            batch, view = allocate((count, 3, self.height, self.width), np.float32)
        crops.fill(view, parts, self._normalize)
        return batch

    def _probed(self) -> np.ndarray:
        return self.runner.of_numpy(probe_images(self.height, self.width))

    def _fingerprint(self) -> str:
        # The probe also makes Gluon create the weights whose sizes it has put off.
        features = self._probed().ravel().astype(np.float64)
        levels = np.array([self.mean, self.std], np.float32).tolist()
        layout = self.height, self.width, levels, len(features)
        digest = hashlib.sha256(repr(layout).encode())
        weights = self.runner.weights()
        for array in weights or ():
            digest.update(array.tobytes())
        # The signs of random projections survive another CPU's rounding, and RandomState is the
        # same in every NumPy. They count beside weights too, which do not show strides.
        random = np.random.RandomState(0)
        planes = 64 if weights is None else 16
        digest.update(bytes(int(random.randn(len(features)) @ features > 0) for _ in range(planes)))
        return digest.hexdigest()[:16]


def require_model(model: object) -> None:
    """Refuse what is no `Model`, such as the path of one."""
    if not isinstance(model, Model):
        raise DataError(
            f"model: expected a Model, found {type(model).__name__}; open a file with load_model, "
            "or wrap a network in gluon_reid.Model"
        )


def probe_images(height: int, width: int) -> np.ndarray:
    """Two fixed images in the range of normalised ones, with shapes as well as noise."""
    random = np.random.RandomState(0)
    blocks = random.randn(2, 3, 8, 4)
    rows, columns = np.arange(height) * 8 // height, np.arange(width) * 4 // width
    images = blocks[:, :, rows][..., columns] + 0.3 * random.randn(height, width)
    return np.ascontiguousarray(images, np.float32)


def require_size(**sides: int | None) -> None:
    for name, side in sides.items():
        require_int(name, side)
        if side is not None and side > MAX_SIDE:
            raise DataError(f"{name} must be at most {MAX_SIDE}, not {side}")
