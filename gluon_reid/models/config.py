"""The settings of a training run, as typed dataclasses. Defaults are the "bag of tricks" recipe."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from gluon_reid.core.public import public

# The upper bounds are far above real use; they stop a slip from filling the memory.
Count = Annotated[int, Meta(ge=0, le=10**9)]
Positive = Annotated[int, Meta(ge=1, le=10**9)]
Side = Annotated[int, Meta(ge=16, le=4096)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Levels = tuple[float, float, float]  # a mean or a deviation for each channel
Pattern = str | dict[str, str] | None
Columns = dict[str, str | int] | None

RESNET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
# By name: a ResNet's depth and whether it is an IBN-Net, and an OSNet's form and stem channels.
RESNETS = {f"resnet{d}{form}": (d, bool(form)) for form in ("", "_ibn_a") for d in RESNET_BLOCKS}
OSNETS = {
    f"osnet{form}_{width}": (form[1:], channels)
    for form in ("", "_ibn", "_ain")
    for width, channels in {"x1_0": 64, "x0_75": 48, "x0_5": 32, "x0_25": 16}.items()
}
ZOO, TIMM = "gluoncv/", "timm/"
BACKBONES = ("small", *RESNETS, *OSNETS, "auto")


@dataclass(frozen=True)
class SyntheticConfig:
    """The size of the drawn set that stands in where there is no `data.roots`."""

    train_identities: Annotated[int, Meta(ge=2, le=100_000)] = 64
    test_identities: Annotated[int, Meta(ge=1, le=100_000)] = 32
    images_per_identity: Annotated[int, Meta(ge=2, le=1000)] = 12


@dataclass(frozen=True)
class DataConfig:
    """Where the images are. Training joins all the roots; the first is the one scored.

    The keys from `ignore_cameras` on are options of `open_reid`. `kind`, `pattern` and `columns`
    hold for every root, or are a list with an entry for each.
    """

    roots: tuple[str, ...] = ()
    synthetic: SyntheticConfig | None = None
    validation_identities: Count = 0
    ignore_cameras: bool = False
    skip_unmatched: bool = False
    include_val: bool = False
    test_fraction: Annotated[float, Meta(gt=0, lt=1)] = 0.25
    split_seed: Seed = 0
    encoding: str | None = None
    frame_step: Positive = 1
    min_visibility: Share = 0.0
    min_height: Count = 0
    min_width: Count = 0
    track_classes: tuple[str, ...] = ()
    query_gap: Annotated[int, Meta(ge=2, le=10**9)] = 30
    first_frame: Count | None = None
    exact_names: bool = False
    kind: str | list[str | None] | None = None
    pattern: Pattern | list[Pattern] = None
    columns: Columns | list[Columns] = None

    def options(self, root: int = 0) -> dict[str, Any]:
        """The keywords of `open_reid` for the root at this index, less those at their defaults."""
        own = {k: v[root] if isinstance(v, list) else v for k, v in asdict(self).items()}
        del own["roots"], own["synthetic"], own["validation_identities"]
        return {key: value for key, value in own.items() if value != getattr(DataConfig, key)}


@dataclass(frozen=True)
class ModelConfig:
    """The network, its input size and its first weights."""

    backbone: str = "resnet50"
    weights: str | None = "imagenet"
    rescale_weights: bool = False
    height: Side = 256
    width: Side = 128
    stages: Literal[3, 4] = 4
    last_stride: Literal[1, 2] = 1
    stripes: Annotated[int, Meta(ge=1, le=64)] = 1
    embedding: Annotated[int, Meta(ge=0, le=16_384)] = 0
    frozen_stages: Literal[0, 1, 2, 3] = 0
    frozen_batch_norm: bool = False
    stem: Literal["torchvision", "bag_of_tricks", "fast_reid"] = "torchvision"
    non_local: bool = False
    pooling: Literal["average", "gem"] = "average"
    dense: Annotated[int, Meta(ge=0, le=16_384)] = 0
    neck: bool = True

    @property
    def strides(self) -> list[int]:
        """Each stage but the first halves the feature map, and the last one may not."""
        return [*[1, 2, 2][: self.stages - 1], self.last_stride]


@dataclass(frozen=True)
class AugmentConfig:
    """The arguments of `transforms.reid_train`."""

    padding: Annotated[int, Meta(ge=0, le=1024)] = 10
    erasing: Share = 0.5
    jitter: Share = 0.0
    rotation: Annotated[float, Meta(ge=0, le=180)] = 0.0
    grayscale: Share = 0.0
    blur: Share = 0.0
    auto_augment: Share = 0.0
    strong: bool = False


@dataclass(frozen=True)
class LossConfig:
    """A loss on the class scores, plus losses on the features."""

    smoothing: Share = 0.1
    margin: Amount = 0.3
    triplet_weight: Amount = 1.0
    identity: Literal["softmax", "arcface"] = "softmax"
    arcface_scale: Annotated[float, Meta(gt=0, le=1024)] = 30.0
    arcface_margin: Share = 0.3
    metric: Literal["triplet", "circle"] = "triplet"
    circle_scale: Annotated[float, Meta(gt=0, le=1024)] = 64.0
    centre_weight: Amount = 0.0


@dataclass(frozen=True)
class TrainConfig:
    """The batches, the length of the run, the optimiser and its schedule."""

    identities: Annotated[int, Meta(ge=2, le=4096)] = 16
    instances: Annotated[int, Meta(ge=2, le=256)] = 4
    epochs: Positive = 120
    steps: Positive | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=1e6)] = 3.5e-4
    weight_decay: Amount = 5e-4
    schedule: Literal["milestones", "one_cycle"] = "milestones"
    warmup: Share = 10 / 120
    warmup_from: Share = 0.01
    milestones: tuple[Positive, ...] = (40, 70)
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    momentum: Share = 0.9
    classifier_rate: Amount = 1.0
    min_epoch_steps: Count = 0


@dataclass(frozen=True)
class EvaluateConfig:
    """When and how the model is scored, besides once at the end."""

    before: bool = True
    every: Count = 0
    flip: bool = False
    batch_size: Annotated[int, Meta(ge=1, le=4096)] = 64


@public()
@dataclass(frozen=True)
class Config:
    """Everything that decides a run. docs/settings.md describes each key.

    >>> gr.Config(seed=3).model.height
    256
    """

    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    evaluate: EvaluateConfig = field(default_factory=EvaluateConfig)
    seed: Seed = 0
    contexts: Annotated[tuple[str, ...], Meta(min_length=1)] = ("cpu(0)",)
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = None
    workers: Annotated[int, Meta(ge=0, le=256)] = 1
    checkpoint_seconds: Amount = 300
    cluster_timeout: Annotated[float, Meta(gt=0, le=1e6)] = 1800
    tensorboard: bool = False
    framework: Literal["mxnet", "torch", None] = None
    mixed_precision: bool = True
