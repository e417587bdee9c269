"""The settings of a training run, and their checks. Defaults are the "bag of tricks" recipe."""

import difflib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from gluon_reid.core.errors import DataError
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
    """The size of the synthetic set that is used where there is no `data.roots`."""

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


def _keys_of(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, hint in get_type_hints(section, include_extras=True).items():
        yield prefix + name, hint
        for inner in filter(is_dataclass, (hint, *get_args(hint))):
            yield from _keys_of(inner, f"{prefix}{name}.")


# Every dotted key and its type, sections included.
KEYS = dict(_keys_of(Config))
_SECTIONS = {key.rpartition(".")[0] for key in KEYS} - {""}


def config_from_dict(values: object, where: str) -> Config:
    """The inverse of `dataclasses.asdict`, with every check of `load_config`."""
    return assemble(flatten(values, where))


def is_list(hint: Any) -> bool:
    return any(get_origin(part) is tuple for part in (hint, *get_args(hint)))


def flatten(values: object, where: str, prefix: str = "") -> dict[str, Any]:
    """Nested settings as a flat map from dotted keys to values of the right types."""
    if values is None:
        return {}
    if not isinstance(values, dict):
        what = f"'{prefix[:-1]}'" if prefix else "the config"
        raise DataError(f"{where}: {what} should hold `key: value` lines, found {values!r:.80}")
    settings: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key not in KEYS:
            raise DataError(f"{where}: unknown key '{key:.80}'; {_suggestion(key[:80])}")
        if key in _SECTIONS:
            settings.update(flatten(value, where, f"{key}."))
            continue
        if is_list(KEYS[key]) and not isinstance(value, list | tuple):
            value = [] if value is None else [value]
        try:
            settings[key] = msgspec.convert(value, KEYS[key], strict=False)
        except msgspec.ValidationError as error:
            choices = [c for c in get_args(KEYS[key]) if isinstance(c, str | int)]
            remedy = f"choose from {', '.join(map(str, choices))}" if choices else "correct it"
            raise DataError(
                f"{where}: '{key}' cannot be {value!r:.80} ({error}); {remedy}"
            ) from None
        if key == "model.backbone":
            require_backbone(settings[key], where)
    return settings


def require_backbone(name: str, where: str) -> None:
    if name not in BACKBONES and not name.startswith((TIMM, ZOO)):
        raise DataError(
            f"{where}: 'model.backbone' cannot be {name!r:.80}; choose from "
            f"{', '.join(BACKBONES)}, {TIMM}NAME, or {ZOO}NAME for a classifier of GluonCV's zoo"
        )


def _suggestion(key: str) -> str:
    def likeness(known: str) -> float:
        # The last part alone counts too: the right name is often put in the wrong section.
        pairs = ((key, known), (key.rpartition(".")[2], known.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    short_forms = {"lr": "train.learning_rate", "batch_size": "train.identities"}
    nearest = short_forms.get(key.rpartition(".")[2]) or max(KEYS, key=likeness)
    return f"did you mean '{nearest}'?"


def assemble(settings: dict[str, Any]) -> Config:
    """The config for what `flatten` gives."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    return msgspec.convert(nested, Config)
