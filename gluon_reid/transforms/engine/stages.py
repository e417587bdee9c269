"""Sorts a chain's steps into stages, and runs a group of samples through them.

A step says what it does, as parameters drawn for each sample. Neighbours share a stage, and so one
pass over the pixels, wherever that gives what they give one by one, but for rounding.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, TypeGuard

import numpy as np

from gluon_reid.core.declarations import declares
from gluon_reid.core.errors import DataError
from gluon_reid.core.seeding import seed_array
from gluon_reid.transforms.base import RandomSource, Transform, name_of
from gluon_reid.transforms.engine import random_params, rules
from gluon_reid.transforms.engine.folding import CANVAS
from gluon_reid.transforms.engine.groups import Columns, Group, as_pixels
from gluon_reid.transforms.engine.resampled import Resampled
from gluon_reid.transforms.targets import image_of, must_move, rebuilt

RESAMPLE, WARP, FILTER, MIX, PYTHON = "resample", "warp", "filter", "mix", "Python"


class Partners(NamedTuple):
    """The `total` samples that a step may mix in. `fetch` takes their numbers, and their seeds."""

    total: int
    fetch: Callable[[np.ndarray, np.ndarray], Group]


class Context(NamedTuple):
    partners: Partners | None = None
    reduces: bool = True


class Staged(Transform):
    """A step that works on a whole group at once, in compiled code. It writes `plan`."""

    stage: ClassVar[str] = RESAMPLE
    # What decides whether steps of a resampling stage can share it:
    scales: ClassVar[bool] = False  # it may change the image's scale
    selects: ClassVar[bool] = False  # it only chooses and reorders pixels
    recolours: ClassVar[bool] = False
    finishes: ClassVar[bool] = False  # it puts the channels first

    suits_threads = joins_stages = True

    @property
    def measures(self) -> bool:
        """Whether it needs the image's mean."""
        return False

    @property
    def rule(self) -> rules.Rule | None:
        """All that it does, if a rule can say that. Its stage may then leave `plan` out."""
        return None

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        """Change `group.images` and `group.samples`, without computing a pixel."""
        raise NotImplementedError(f"{type(self).__name__} must define plan(group, seeds, context)")

    def move_fields(self, group: Group, sizes: np.ndarray, drawn: np.ndarray) -> None:
        """Move boxes, masks and keypoints as was `drawn` for images of these sizes."""

    def parts(self) -> Sequence["Staged"]:
        """The steps that this one stands for. They all get its seed."""
        return (self,)

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        group, seeds = Group([image]), seeds_of(source)
        for part in self.parts():
            group = Stage(part.stage, [(None, part)]).run(group, seeds, Context())
        return group.finished()[0]

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return self._change_image(sample, source)

    def apply_plainly(self, sample: Any, source: RandomSource) -> Any:
        """For an image that the kernels do not take."""
        raise unfit_image(self, image_of(sample))


def unfit_image(step: Transform, image: Any) -> DataError:
    pixels = as_pixels(image)
    return DataError(
        f"{name_of(step)} takes an RGB uint8 image of height x width x 3, but found "
        f"{pixels.dtype} of shape {pixels.shape}; put Normalize last (or ChannelsFirst), "
        "and have your own steps before it return such an image"
    )


def seeds_of(source: RandomSource) -> np.ndarray:
    return seed_array(source.seed)


def moving_rows(
    group: Group, step: Transform, only_scales: bool = False, sizes: np.ndarray | None = None
) -> list[int]:
    """Which samples have boxes, masks or keypoints. `sizes` are by default those of the images."""
    assert group.images is not None
    if isinstance(group.samples, Columns):
        return []
    name, each = name_of(step), (group.images.sizes if sizes is None else sizes).tolist()
    pairs = enumerate(zip(group.samples, map(tuple, each), strict=True))
    return [row for row, (sample, size) in pairs if must_move(sample, size, name, only_scales)]


class _RuledRun:
    """Neighbouring steps that each have a rule, planned as one."""

    def __init__(self, steps: Sequence[tuple[int | None, Any]]) -> None:
        self._steps = [step for _, step in steps]
        self._program = rules.program_of([(position, step.rule) for position, step in steps])
        self._paints = tuple(
            (getattr(step, "fill", (0, 0, 0)), step.rule[0] == rules.ERASE) for step in self._steps
        )

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        images = group.images
        assert isinstance(images, Resampled)
        tables, last_sizes = rules.follow(self._program, images.sizes, seeds)
        if not isinstance(group.samples, Columns):
            sizes = images.sizes
            for step, table, (_, inside) in zip(self._steps, tables, self._paints, strict=True):
                step.move_fields(group, sizes, table)
                sizes = sizes if inside else table[..., CANVAS]
        images.extend(tables, self._paints, last_sizes)


def _has_rule(step: Any) -> bool:
    # A subclass may draw in another way, so it does not inherit the rule.
    return "rule" in vars(type(step)) and step.rule is not None


@dataclass
class Stage:
    """Steps that run together, each with its position in the chain, from which its seed derives."""

    kind: str
    steps: list[tuple[int | None, Any]]
    follows_ours: bool = False

    def accepts(self, kind: str, step: Any) -> bool:
        if kind != self.kind or kind not in (RESAMPLE, PYTHON):
            return False
        if kind == PYTHON:
            return True
        earlier = [other for _, other in self.steps]
        if earlier[-1].finishes or (step.measures and any(other.recolours for other in earlier)):
            return False
        # Scaling blends the edges of what was painted, clipped or scaled before it.
        return not step.scales or all(other.selects for other in earlier)

    @cached_property
    def _planners(self) -> list[tuple[int | None, Any]]:
        """The steps, with runs of rules as one. None is for those that need no seeds drawn."""
        planners: list[tuple[int | None, Any]] = []
        for has_rule, steps in groupby(self.steps, lambda pair: _has_rule(pair[1])):
            if has_rule:
                planners.append((None, _RuledRun(list(steps))))
            else:
                planners += [(None if step.finishes else at, step) for at, step in steps]
        return planners

    def run(self, group: Group, seeds: np.ndarray, context: Context) -> Group:
        if self.kind == PYTHON:
            return self._run_users(group, seeds)
        ready = group.for_kernels()
        if ready.images is None and len(ready) > 1:  # so that none depends on its neighbours
            alone = (Group([sample]) for sample in ready.samples)
            return Group.joined(
                [self.run(one, seeds[at : at + 1], context) for at, one in enumerate(alone)]
            )
        if ready.images is None:
            return Group(self._one_by_one(ready.samples, seeds, _apply_plainly))
        group = Group(ready.samples, ready.images, ready.form)
        if self.kind == RESAMPLE:
            grey = ready.form.channels == 1
            group.images = Resampled(ready.images, grey=grey, reduces=context.reduces)
        for position, step in self._planners:
            step.plan(
                group,
                seeds if position is None else random_params.children(seeds, position),
                context,
            )
        return group

    def _run_users(self, group: Group, seeds: np.ndarray) -> Group:
        sees_images = all(
            type(step).apply_sample is Transform.apply_sample for _, step in self.steps
        )
        if not sees_images or not isinstance(group.samples, Columns):
            return Group(self._one_by_one(group.finished(), seeds, self._apply_users))
        arrays = self._one_by_one(group.arrays(), seeds, _new_image)
        return Group(group.with_arrays(arrays))

    def _one_by_one(
        self, given: Sequence[Any], seeds: np.ndarray, apply: Callable[..., Any]
    ) -> list[Any]:
        results = []
        for first, source in zip(given, map(RandomSource, seeds.tolist()), strict=True):
            sample = first
            for position, step in self.steps:
                sample = apply(step, sample, source if position is None else source.child(position))
            results.append(_detached(sample, first) if len(given) > 1 else sample)
        return results

    def _apply_users(self, step: Transform, sample: Any, source: RandomSource) -> Any:
        # Until a step of ours has taken a dict for a sample, it may be anything, and goes whole.
        is_plain = type(step).apply_sample is Transform.apply_sample
        if is_plain and self.follows_ours and isinstance(sample, Mapping):
            return step._change_image(sample, source)
        return step.apply_sample(sample, source)


def _apply_plainly(step: Staged, sample: Any, source: RandomSource) -> Any:
    return step.apply_plainly(sample, source)


def _new_image(step: Transform, image: Any, source: RandomSource) -> Any:
    return step._checked(step.apply(image, source))


def _detached(result: Any, given: Any) -> Any:
    """With a copy of a new image, since a step may write its next result to the same memory."""
    image, before = (
        value[0] if isinstance(value, tuple) and value else value for value in (result, given)
    )
    if type(image) is not np.ndarray or image is before:
        return result
    return image.copy() if image is result else rebuilt(result, [image.copy(), *result[1:]])


def is_ours(step: Transform) -> TypeGuard[Staged]:
    """Whether `plan` tells all that it does, which is not so of a subclass with its own `apply`."""
    return isinstance(step, Staged) and declares(step, "joins_stages")


def stages_of(steps: Sequence[Transform]) -> list[Stage]:
    stages: list[Stage] = []
    is_finished = False  # whether the channels are known to be first, which no kernel takes
    for position, step in enumerate(steps):
        parts: list[tuple[str, Transform]] = [(PYTHON, step)]
        if is_ours(step) and not is_finished:
            parts = [(part.stage, part) for part in step.parts()]
        for kind, part in parts:
            if not stages or not stages[-1].accepts(kind, part):
                stages.append(Stage(kind, [], any(stage.kind != PYTHON for stage in stages)))
            stages[-1].steps.append((position, part))
        is_finished = is_ours(step) and (is_finished or step.finishes)
    return stages


def run(stages: Sequence[Stage], group: Group, seeds: np.ndarray, context: Context) -> Group:
    for number, stage in enumerate(stages):
        own = context
        if stage.kind == MIX and context.partners:
            own = context._replace(partners=_after(stages[:number], context, context.partners))
        group = stage.run(group, seeds, own)
    return group


def _after(stages: Sequence[Stage], context: Context, partners: Partners) -> Partners:
    """Partners that have been through `stages`, as the sample that they join has."""

    def fetch(numbers: np.ndarray, seeds: np.ndarray) -> Group:
        return run(stages, partners.fetch(numbers, seeds), seeds, context)

    return Partners(partners.total, fetch)
