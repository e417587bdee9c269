"""Networks and their training on PyTorch, with the names and the arithmetic that MXNet has."""

import copy
import io
import math
import warnings
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

from gluon_reid.backend import backend_named, parse_contexts
from gluon_reid.backend.base import Shape
from gluon_reid.core.errors import DataError, import_extra
from gluon_reid.models import layers
from gluon_reid.models.frameworks.base import (
    ADAM_BETAS,
    ADAM_EPSILON,
    INPUT,
    OUTPUT,
    Framework,
    Parameter,
)
from gluon_reid.models.layers import Array, Block

_OPSET = 17  # the first with layer normalisation
_DOT = "__"  # a module's name may not hold a dot, and the makers' names do
_ACTIVATIONS = {"relu": torch.relu, "softrelu": functional.softplus}
# The operators of MXNet's that the networks and the losses use.
_OPS = SimpleNamespace(
    Activation=lambda x, act_type: _ACTIVATIONS[act_type](x),
    L2Normalization=functional.normalize,
    add_n=lambda first, *rest: sum(rest, first),
    broadcast_div=torch.div,
    broadcast_mul=torch.mul,
    concat=lambda *parts, dim: torch.cat(parts, dim),
    diag=torch.diag,
    dot=lambda a, b, transpose_b=False: a @ (b.T if transpose_b else b),
    one_hot=lambda labels, depth: functional.one_hot(labels, depth).float(),
    pick=lambda rows, columns: rows.gather(1, columns[:, None])[:, 0],
    split=lambda x, num_outputs, axis: x.chunk(num_outputs, axis),
    take=lambda rows, indices: rows[indices],
    zeros=lambda shape, ctx: torch.zeros(shape, device=ctx),
    zeros_like=torch.zeros_like,
)


class _Parameter:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape = tensor, tuple(tensor.shape)

    @property
    def grad_req(self) -> str:
        return "write" if self.tensor.requires_grad else "null"

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        self.tensor.requires_grad_(request != "null")

    def list_data(self) -> list[Tensor]:
        return [self.tensor.detach()]

    def list_grad(self) -> list[Tensor]:
        if self.tensor.grad is None:  # the loss does not depend on it
            self.tensor.grad = torch.zeros_like(self.tensor)
        return [self.tensor.grad]

    def set_data(self, value: Tensor) -> None:
        self.tensor.detach().copy_(value.reshape(self.shape))


class _Composite(nn.Module):
    def __init__(self, definition: layers.Composite, children: dict[str, nn.Module]) -> None:
        super().__init__()
        self._definition = definition
        for name, value in definition.scalars.items():
            self.register_parameter(name, nn.Parameter(torch.tensor([value])))
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x: Tensor) -> Tensor:
        scalars = (getattr(self, name) for name in self._definition.scalars)
        return self._definition.forward(_OPS, self._through, x, *scalars)

    def _through(self, x: Tensor, *names: str) -> Tensor:
        for name in names:
            child = self._modules.get(name.replace(".", _DOT))
            x = x if child is None else child(x)
        return x


class _BatchNorm(nn.BatchNorm2d):
    """For maps or rows. It averages the biased variance, as MXNet does."""

    running_var: Tensor

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        # PyTorch averages the unbiased variance, so it works on a copy to that scale.
        count = input.numel() // input.shape[1]
        variance = self.running_var * (count / max(1, count - 1))
        output = functional.batch_norm(
            input, self.running_mean, variance, self.weight, self.bias, training=True
        )
        torch.mul(variance, (count - 1) / count, out=self.running_var)
        return output


class _UnsizedBatchNorm(nn.LazyBatchNorm2d):
    cls_to_become = _BatchNorm


class Torch(Framework):
    name = "torch"
    backend = backend_named("torch")
    ops = _OPS
    block_type = nn.Module

    def parse_contexts(self, names: Any) -> list[Any]:
        devices = list(dict.fromkeys(parse_contexts(names, "torch")))
        if len(devices) > 1:
            raise DataError(
                f"contexts: on PyTorch a process uses one device, and {len(devices)} were given; "
                f"train with `torchrun --nproc-per-node {len(devices)}`, or embed with --ray --gpu"
            )
        return [torch.empty(0, device=devices[0]).device]  # "mps" is "mps:0" to its tensors

    def context_of(self, array: Array) -> torch.device:
        return array.device

    def build(self, layer: Any) -> Block:
        if isinstance(layer, nn.Module):
            return layer
        if isinstance(layer, layers.Chain | layers.Composite):
            parts = OrderedDict(
                (name.replace(".", _DOT), self.build(inner)) for name, inner in layer.layers.items()
            )
            if isinstance(layer, layers.Chain):
                return nn.Sequential(parts)
            return _Composite(layer, parts)
        module = _module_for(layer)
        module.definition = layer
        return module

    def output_shape(self, block: Block, height: int, width: int) -> Shape:
        device = next((each.device for each in block.parameters()), None)
        with torch.no_grad():
            return tuple(block.eval()(torch.zeros(1, 3, height, width, device=device)).shape[1:])

    def initialize(
        self, block: Block, contexts: Sequence[Any], run: Callable[[], object]
    ) -> list[str]:
        drawn = []
        with torch.no_grad():
            block.to(contexts[0]).eval()
            if any(map(nn.parameter.is_lazy, block.parameters())):
                run()
            for name, module in block.named_modules():
                # Quicker on both. A user's own module is left alone, as it may call `view`.
                if hasattr(module, "definition") and contexts[0].type in ("cpu", "cuda"):
                    module.to(memory_format=torch.channels_last)
                match getattr(module, "definition", None):
                    case layers.BatchNorm(gain=gain):
                        module.weight.fill_(gain)
                    case layers.Convolution(bias=bias) | layers.Dense(bias=bias):
                        drawn.append(f"{name}.weight".replace(_DOT, "."))
                        if bias:
                            module.bias.zero_()
        return drawn

    def parameters(self, block: Block, prefix: str = "") -> dict[str, Parameter]:
        ours: dict[int, str] = {}
        for module in block.modules():
            if isinstance(getattr(module, "definition", 0), layers.BatchNorm | layers.InstanceNorm):
                ours |= {id(module.weight): "gamma", id(module.bias): "beta"}
        found: dict[int, tuple[str, Parameter]] = {}  # a shared weight counts once
        for key, tensor in block.state_dict(prefix=prefix and f"{prefix}.", keep_vars=True).items():
            if isinstance(tensor, Tensor) and tensor.is_floating_point():
                path, dot, last = key.replace(_DOT, ".").rpartition(".")
                name = path + dot + ours.get(id(tensor), last)
                found.setdefault(id(tensor), (name, _Parameter(tensor)))
        return dict(found.values())

    def value(self, parameter: Any, beside: Array) -> Array:
        return parameter.tensor

    def statistic(self, shape: Shape, context: Any) -> Parameter:
        return _Parameter(torch.zeros(shape, device=context))

    def normalised_convolutions(
        self, network: Block, height: int, width: int
    ) -> Iterator[tuple[list[str], list[str], float]]:
        # Each array is known by its node in the graph of gradients.
        convolutions: dict[Any, nn.Module] = {}
        norms: dict[Any, nn.BatchNorm2d] = {}
        names = {module: name.replace(_DOT, ".") for name, module in network.named_modules()}

        def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if isinstance(module, nn.Conv2d):
                convolutions[output.grad_fn] = module
            elif isinstance(module, nn.BatchNorm2d):
                norms[inputs[0].grad_fn] = module

        device = next(network.parameters()).device
        with ExitStack() as hooks, torch.enable_grad():
            for module in names:
                hooks.enter_context(module.register_forward_hook(note))
            images = torch.zeros(1, 3, height, width, device=device, requires_grad=True)
            nodes = [network(images).grad_fn]
        readers: Counter[Any] = Counter()
        for node in nodes:
            for source, _ in node.next_functions:
                readers[source] += 1
                if source and readers[source] == 1:
                    nodes.append(source)
        for node, norm in norms.items():
            if node in convolutions and readers[node] == 1:
                first, second = (
                    [*self.parameters(m, names[m])] for m in (convolutions[node], norm)
                )
                yield first, second, norm.eps

    def freeze_batch_norm(self, block: Block) -> None:
        for module in block.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.register_forward_pre_hook(_leave_training)

    def in_mixed_precision(self, function: Callable[[Array], Array], images: Array) -> Array:
        # bfloat16 has float32's range, so the loss needs no scale. Older GPUs only emulate it.
        if not images.is_cuda or torch.cuda.get_device_capability(images.device) < (8, 0):
            return function(images)
        with torch.autocast("cuda", torch.bfloat16):
            return function(images).float()

    @contextmanager
    def record(self, *blocks: Block) -> Iterator[None]:
        for block in blocks:
            block.train().zero_grad()
        try:
            with torch.enable_grad():
                yield
        finally:
            for block in blocks:
                block.eval()

    def pause(self) -> AbstractContextManager[object]:
        return torch.no_grad()

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def as_labels(self, labels: Array) -> Array:
        return labels.long()

    def adam(
        self, arrays: Sequence[Sequence[Array]], rate: float, decay: float, steps_done: int
    ) -> None:
        weights, gradients, means, variances = map(list, zip(*arrays, strict=True))
        fused, (beta1, beta2) = weights[0].device.type in ("cpu", "cuda"), ADAM_BETAS
        steps = torch.full(
            [len(weights)], float(steps_done), device=weights[0].device if fused else None
        )
        # MXNet adds epsilon before it corrects the variance, and PyTorch after.
        epsilon = ADAM_EPSILON / math.sqrt(1 - beta2 ** (steps_done + 1))
        adam(
            *(weights, gradients, means, variances, [], list(steps)),
            fused=fused,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=rate,
            weight_decay=decay,
            eps=epsilon,
            maximize=False,
        )

    def on_cpu(self, network: Block) -> Block:
        return copy.deepcopy(network).cpu().float().eval()

    def to_onnx(self, network: Block, height: int, width: int) -> Any:
        onnx = import_extra("onnx")
        file: Any = io.BytesIO()  # which the exporter takes, though its types say otherwise
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # its doubts are settled by checking the result
                torch.onnx.export(
                    nn.Sequential(self.on_cpu(network), nn.Flatten()).eval(),
                    (torch.zeros(1, 3, height, width),),
                    file,
                    input_names=[INPUT],
                    output_names=[OUTPUT],
                    dynamic_axes={INPUT: {0: "batch"}, OUTPUT: {0: "batch"}},
                    opset_version=_OPSET,
                    dynamo=False,  # the newer exporter needs another package, and is far slower
                )
        except Exception as error:  # of any type, for an operator or an option that it lacks
            cause = str(error).strip().partition("\n")[0]
            raise DataError(
                f"network: PyTorch cannot convert it to ONNX ({cause}); replace that operator"
            ) from error
        return onnx.load_model_from_string(file.getvalue())


def _leave_training(module: nn.Module, _inputs: object) -> None:
    module.training = False


def _module_for(layer: object) -> Any:
    match layer:
        case layers.Convolution(channels, size, stride, groups, bias):
            return nn.LazyConv2d(channels, size, stride, size // 2, groups=groups, bias=bias)
        case layers.Dense(channels, bias):
            return nn.LazyLinear(channels, bias)
        case layers.BatchNorm():
            return _UnsizedBatchNorm()
        case layers.InstanceNorm():
            return nn.LazyInstanceNorm2d(affine=True, track_running_stats=False)
        case layers.Activation(kind):
            return nn.ReLU(inplace=True) if kind == "relu" else nn.Sigmoid()
        case layers.MaxPool(padded):
            return nn.MaxPool2d(3, 2, padding=int(padded), ceil_mode=not padded)
        case layers.AveragePool(size):
            return nn.AvgPool2d(size) if size else nn.AdaptiveAvgPool2d(1)
        case layers.Flatten():
            return nn.Flatten()
    raise DataError(
        f"backbone: expected a PyTorch module, found {type(layer).__name__}; derive it from "
        "torch.nn.Module, or give MXNet's contexts"
    )


FRAMEWORK = Torch()
