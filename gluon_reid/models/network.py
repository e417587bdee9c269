"""The re-ID network, and the classifier that it is trained through."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.models.backbones import build_stages
from gluon_reid.models.config import TIMM, Levels, ModelConfig, require_backbone
from gluon_reid.models.frameworks import choose_framework
from gluon_reid.models.frameworks.base import Framework, Parameter, values_of
from gluon_reid.models.layers import (
    Activation,
    Array,
    AveragePool,
    BatchNorm,
    Block,
    Chain,
    Composite,
    Dense,
    Flatten,
    Stage,
    Through,
)
from gluon_reid.models.pretrained import first_weights, fresh_deviation, rescale, resolve_backbone
from gluon_reid.models.runners import runner_for
from gluon_reid.transforms import IMAGENET_MEAN, IMAGENET_STD

GEM_POWER = 3.0


class ReidModel:
    """A backbone, pooling and a batch norm without shift, then a classifier without bias.

    Attributes:
        network: The part that outlives training: normalised NCHW images in, features out.
        parameters: Every weight and statistic, by a name that is the same in both frameworks.
        trained_blocks: The blocks that training changes.
        unset: The names of the weights that have no value yet. `build_model` gives them one.
    """

    def __init__(
        self,
        framework: Framework,
        config: ModelConfig,
        classes: int,
        contexts: Any,
        backbone: Block | None = None,
        levels: tuple[Levels, Levels] = (IMAGENET_MEAN, IMAGENET_STD),
    ) -> None:
        self.framework, self.config, self.classes = framework, config, classes
        self.contexts = framework.parse_contexts(contexts)
        self.has_own_backbone, self.mixed_precision = backbone is not None, False
        require_backbone(config.backbone, "the config")

        def built(stage: Stage) -> Stage:
            return {name: framework.build(layer) for name, layer in stage.items()}

        def chain(*stages: Stage) -> Block:
            return framework.build(Chain(*stages))

        defined = build_stages(config, *levels) if backbone is None else [{"backbone": backbone}]
        stages = list(map(built, defined))
        head = built(_head(config, self._map_shape(chain(*stages))))
        neck = built({"neck": BatchNorm()} if config.neck else {})
        classifier = built({"classifier": Dense(classes)})

        frozen = config.frozen_stages + 1 if config.frozen_stages and len(stages) > 1 else 0
        self.network = chain(*stages, head, neck)
        self._frozen = chain(*stages[:frozen]) if frozen else None
        self._trunk = chain(*stages[frozen:], head)
        self._neck, self._top = chain(neck), chain(neck, classifier)
        self.trained_blocks = self._trunk, self._top

        whole = chain({"network": self.network}, classifier)
        image = framework.ops.zeros((1, 3, config.height, config.width), self.contexts[0])
        self.unset = framework.initialize(whole, self.contexts, lambda: whole(image))
        self.parameters = framework.parameters(whole)
        self.backbone_names = [*framework.parameters(chain(*stages))]
        fixed = ["neck.beta"] if config.neck else []
        for name in (*framework.parameters(chain(*stages[:frozen])), *fixed):
            self.parameters[f"network.{name}"].grad_req = "null"
        if config.frozen_batch_norm:
            framework.freeze_batch_norm(self.network)
        framework.compile(self.network)
        for part in filter(None, (self._frozen, *self.trained_blocks)):
            framework.compile(part, static_shape=True)

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """The features ahead of the last batch norm, for the triplet loss, and the class scores."""
        features = self._features(images)
        return features, self._top(features)

    def with_cosines(self, images: Array) -> tuple[Array, Array]:
        """The same, with each class scored by the cosine of its angle to the features."""
        features, F = self._features(images), self.framework.ops
        rows = self._neck(features) if self.config.neck else features
        classes = self.framework.value(self.parameters["classifier.weight"], images)
        return features, F.dot(*map(F.L2Normalization, (rows, classes)), transpose_b=True)

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of every parameter."""
        return values_of(self.parameters)

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Set the named parameters, on every context."""
        self.framework.assign(self.parameters, weights)

    def network_weights(self) -> dict[str, np.ndarray]:
        """A copy of the network's parameters, under the names that they have in a checkpoint."""
        return values_of(self.framework.parameters(self.network, "network"))

    def network_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the network's parameters, by their names within it."""
        return {name: p.shape for name, p in self.framework.parameters(self.network).items()}

    def load_first_weights(self) -> None:
        """Read `config.weights` into the backbone, and into the layers after it that it has."""
        config = self.config
        weights = first_weights(config, self.network_shapes(), self.backbone_names)
        if config.rescale_weights:
            size = config.height, config.width
            weights = rescale(weights, self.framework.normalised_convolutions(self.network, *size))
        self.set_weights({f"network.{name}": value for name, value in weights.items()})

    def _features(self, images: Array) -> Array:
        def run(maps: Array) -> Array:
            if self._frozen:
                with self.framework.pause():
                    maps = self._frozen(maps)
            return self._trunk(maps)

        if self.mixed_precision:
            return self.framework.in_mixed_precision(run, images)
        return run(images)

    def _map_shape(self, backbone: Block) -> tuple[int, ...]:
        height, width = self.config.height, self.config.width
        try:
            return self.framework.output_shape(backbone, height, width)
        except Exception as error:  # the user's own code, or timm's
            raise DataError(
                f"backbone: expected a block from images of 3x{height}x{width} to one array, but "
                f"it fails ({error}); set model.height and model.width, or mend its forward, which "
                "in Gluon must be hybridisable"
            ) from error


@public()
def build_model(
    config: ModelConfig,
    classes: int,
    contexts: Sequence[Any],
    seed: int = 0,
    *,
    pretrained: bool = True,
    backbone: Block | None = None,
    framework: str | None = None,
) -> ReidModel:
    """Make a model to train: `config.weights` in the backbone, and seeded random weights elsewhere.

    Args:
        config: The `model` section of a run's config.
        classes: How many identities the training set has.
        contexts: MXNet's contexts, PyTorch's device, or their names.
        seed: Decides the random weights, which are the same in both frameworks.
        pretrained: False leaves `config.weights` unread, for a model that a checkpoint will fill.
        backbone: A block or module of your own, from images to a feature map or to features. It
            takes the place of `config.backbone` and `config.weights`, and keeps its weights.
        framework: "mxnet" or "torch". By default, that of the backbone or the contexts.

    >>> model = gr.build_model(gr.load_config("demo").model, classes=10, contexts=["cpu"])
    """
    if backbone is None:
        config = resolve_backbone(config)
        chosen = choose_framework(framework, contexts, config.backbone)
    else:
        owner = runner_for(backbone).arrays
        chosen = choose_framework(framework or (None if owner == "numpy" else owner), contexts)
    if config.backbone.startswith(TIMM):  # it draws its own weights
        chosen.seed(seed)
    model = ReidModel(chosen, config, classes, contexts, backbone)
    model.set_weights(random_weights({name: model.parameters[name] for name in model.unset}, seed))
    if pretrained and backbone is None and config.weights is not None:
        model.load_first_weights()
    return model


def random_weights(parameters: Mapping[str, Parameter], seed: int) -> dict[str, np.ndarray]:
    """Seeded values, in place of those that a framework would draw from its global generator."""
    rng = np.random.default_rng(seed)
    weights = {}
    for name, parameter in parameters.items():
        deviation = 0.001 if name == "classifier.weight" else fresh_deviation(parameter.shape)
        weights[name] = deviation * rng.standard_normal(parameter.shape, np.float32)
    return weights


def _head(config: ModelConfig, shape: tuple[int, ...]) -> Stage:
    """Pool each horizontal stripe of a feature map of `shape`, then optionally mix them all."""
    head: Stage = {"pool": _pool(config, *shape[1:])} if len(shape) == 3 else {}
    head["flat"] = Flatten()
    if config.embedding:
        head |= {"pool_norm": BatchNorm(), "embedding": Dense(config.embedding)}
    if config.dense:
        dense = Dense(config.dense, bias=True)
        head["fc"] = Chain({"0": dense, "1": BatchNorm(), "2": Activation()})
    return head


def _pool(config: ModelConfig, rows: int, columns: int) -> AveragePool | Composite:
    if rows % config.stripes:
        raise DataError(
            f"model.stripes: the feature map has {rows} rows at height {config.height}, which "
            f"{config.stripes} stripes do not divide; choose a divisor of {rows}"
        )
    if config.stripes > 1:
        average = AveragePool((rows // config.stripes, columns))
    else:
        average = AveragePool(plain=bool(config.dense))
    if config.pooling == "gem":
        return _GeneralisedMean({"average": average}, p=GEM_POWER)
    return average


class _GeneralisedMean(Composite):
    """GeM (Radenovic et al., 2018): the mean of a learnt power, between average and maximum."""

    def forward(self, F: Any, through: Through, x: Array, *scalars: Array) -> Array:
        (power,) = scalars
        # By logarithms, which every exporter knows.
        powers = F.broadcast_mul(x.clip(1e-6, 1e6).log(), power).exp()
        return F.broadcast_div(through(powers, "average").clip(1e-37, 1e37).log(), power).exp()
