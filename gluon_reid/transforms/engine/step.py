"""`Step`, the protocol of the compiled steps: draw parameters for a group, then apply them."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import seed_array
from gluon_reid.transforms.arguments import check_fields
from gluon_reid.transforms.base import RandomSource, Transform, apply_to_image, name_of
from gluon_reid.transforms.engine.annotations import moved
from gluon_reid.transforms.engine.groups import Context, Group
from gluon_reid.transforms.engine.masks import with_drawn_masks
from gluon_reid.transforms.engine.moves import ImageMove
from gluon_reid.transforms.engine.placement import Placements
from gluon_reid.transforms.engine.random_params import Program, Rule
from gluon_reid.transforms.engine.resampled import Resampled
from gluon_reid.transforms.engine.tables import Seeds, Size, Sizes
from gluon_reid.transforms.engine.warping import Warps
from gluon_reid.transforms.targets import (
    as_numpy,
    as_pixels,
    current_schema,
    image_of,
    must_move,
    with_image,
)

Params = TypeVar("Params")
_NORMALISED = 3  # about the largest value of a normalised image


class Effect(Enum):
    """What a step does to pixels. From this the chain knows which steps can share one pass."""

    SELECT = auto()  # only chooses and reorders pixels, as a flip does
    PLACE = auto()  # crops, or adds margins
    STRETCH = auto()  # scales the whole image, and nothing else
    SCALE = auto()  # scales, and also crops or adds margins
    ERASE = auto()  # paints a rectangle
    COLOUR = auto()  # maps each pixel's colour
    CONTRAST = auto()  # the same, given the image's mean
    FORMAT = auto()  # puts the channels first, after which no kernel takes the image
    # Each of the rest is a stage of its own.
    WARP = auto()
    FILTER = auto()  # computes from neighbouring pixels, or from the whole image
    MIX = auto()  # joins other samples of the dataset
    CHOICE = auto()  # runs other chains on parts of the group

    @property
    def resamples(self) -> bool:
        """Whether it is done within the one pass of a resampling stage."""
        return self.value < Effect.WARP.value

    @property
    def moves(self) -> bool:
        """Whether pixels change their places."""
        return self.value <= Effect.SCALE.value or self in (Effect.WARP, Effect.MIX)


class Inputs(NamedTuple):
    """What a step draws its parameters from: for each sample, its image's size and its seed."""

    sizes: Sizes
    seeds: Seeds
    samples: Sequence[Any]


class Step(Transform, Generic[Params]):
    """A transform that works on a group of samples at once, in compiled code.

    A subclass states its `effect`, and writes `make_params` and `transform`.
    """

    suits_threads = True

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def effect(self) -> Effect:
        """What the step does to pixels. A class attribute will do."""
        raise NotImplementedError(f"{type(self).__name__} must state its effect")

    @property
    def is_random(self) -> bool:
        """Whether the parameters depend on the seeds. A class attribute will do."""
        return True

    def make_params(self, inputs: Inputs) -> Params:
        """Draw the parameters of each sample, from nothing but its row of `inputs`."""
        raise NotImplementedError(f"{type(self).__name__} must define make_params(inputs)")

    def transform(self, group: Group, params: Params) -> None:
        """Apply the parameters to `group.images` and `group.samples`. Pixels are computed later."""
        raise NotImplementedError(f"{type(self).__name__} must define transform(group, params)")

    def parts(self) -> Sequence["Step[Any]"]:
        """The steps that a chain runs in its place, which all get its seed."""
        return (self,)

    def output_size(self, size: Size | None) -> Size | None:
        """The size of every result, if known, given that of every input, if known."""
        return size

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        ready = Group([image]).for_kernels()
        if ready.images is None:
            raise unfit_image(self, image)
        group = start_stage(ready, self.effect.resamples, Context({}))
        run_step(self, group, seeds_of(source))
        return group.finished()[0]

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return apply_to_image(self, sample, source)


class Geometric(Step[Placements | Warps]):
    """A step that moves pixels, and boxes, masks and keypoints with them.

    A subclass writes only `make_params`, or states its parameters as a `rule`.
    """

    suits_threads = True

    @property
    def rule(self) -> Rule | None:
        return None

    def make_params(self, inputs: Inputs) -> Placements | Warps:
        return super().make_params(inputs) if self.rule is None else follow(self.rule, inputs)

    def transform(self, group: Group, params: Placements | Warps) -> None:
        assert group.images is not None
        move_annotations(self, group, group.images.sizes, params)
        group.images = params.move_images(group.images, group.form)

    def output_size(self, size: Size | None) -> Size | None:
        return size and self.move_for(size, RandomSource(0)).canvas

    def move_for(self, size: Size, source: RandomSource, sample: Any = None) -> ImageMove:
        """What happens to one image of this height and width."""
        inputs = Inputs(np.array([size], np.int64), seeds_of(source), [sample])
        return self.make_params(inputs).move(0, size)

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return move_without_kernels(self, sample, source, Context({}))


def seeds_of(source: RandomSource) -> Seeds:
    return seed_array(source.seed)


def follow(rule: Rule, inputs: Inputs) -> Placements:
    """The parameters that one rule gives."""
    tables, _ = Program([(None, rule)]).run(inputs.sizes, inputs.seeds)
    return Placements(tables[0], rule.fill, rule.min_visible, rule.pairs)


def start_stage(ready: Group, resamples: bool, context: Context) -> Group:
    """A copy of a group that has `images`, for the steps of one stage to change."""
    images = ready.images
    assert images is not None
    if resamples:
        images = Resampled(images, grey=ready.form.channels == 1, reduces=context.reduced_decoding)
    return Group(ready.samples, images, ready.form, context)


def run_step(step: Step[Any], group: Group, seeds: Seeds) -> None:
    assert group.images is not None
    if not type(step).__module__.startswith("gluon_reid.") and group.is_annotated:
        group.samples = list(map(with_drawn_masks, group.samples))  # a user's step may read them
    step.transform(group, step.make_params(Inputs(group.images.sizes, seeds, group.samples)))


def move_annotations(
    step: Step[Any], group: Group, sizes: Sizes, params: Placements | Warps
) -> None:
    """Move the boxes, masks and keypoints of a group whose images have these sizes."""
    if not group.is_annotated:
        return
    name, only_scales = name_of(step), step.effect is Effect.STRETCH
    group.samples = samples = list(group.samples)
    for row, (height, width) in enumerate(sizes.tolist()):
        if must_move(samples[row], (height, width), name, only_scales):
            samples[row] = moved(samples[row], params.move(row, (height, width)))


def move_without_kernels(
    step: Geometric, sample: Any, source: RandomSource, context: Context
) -> Any:
    """Run a geometric step in Pillow and NumPy, which take any number type and layout."""
    image = as_pixels(image_of(sample))
    if image.ndim not in (2, 3) or image.dtype.kind not in "uif" or not image.size:
        raise unfit_image(step, image)
    is_first = image.ndim == 3 and _has_channels_first(image, context)
    height, width = image.shape[1:] if is_first else image.shape[:2]
    move = step.move_for((height, width), source, sample)
    is_scaled = image.dtype.kind == "f" and max(move.fill) > _NORMALISED
    if is_scaled and np.abs(image).max() <= _NORMALISED and (image % 1).any():
        raise DataError(
            f"{name_of(step)} would fill margins with {move.fill[0]}, but the image's floats are "
            "scaled or normalised; put it before the step that makes floats, or give it fill=0"
        )
    if must_move(sample, (height, width), name_of(step), step.effect is Effect.STRETCH):
        sample = moved(sample, move)
    result = move.move_image(image, is_first)
    context.channels_first[result.shape] = is_first
    return with_image(sample, result)


def _has_channels_first(image: np.ndarray, context: Context) -> bool:
    if image.shape in context.channels_first:
        return context.channels_first[image.shape]
    may_be_first, may_be_last = image.shape[0] <= 4, image.shape[2] <= 4
    if may_be_first != may_be_last:
        return may_be_first
    if (stated := current_schema.get().channels_first) is not None:
        return stated
    if image.shape[0] in (1, 3) and image.dtype != np.uint8:
        raise DataError(
            f"a {image.dtype} image of shape {image.shape} may have its channels first or last; "
            "say which, as in transforms.Compose(steps, channels_first=False)"
        )
    return False


def unfit_image(step: Transform, image: Any) -> DataError:
    pixels = as_numpy(image)
    return DataError(
        f"{name_of(step)} takes an RGB uint8 image of height x width x 3, but found "
        f"{pixels.dtype} of shape {pixels.shape}; put Normalize last (or ChannelsFirst), "
        "and have your own steps before it return such an image"
    )
