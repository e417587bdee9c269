"""Sorts a chain's steps into stages, and runs a group of samples through them.

Neighbouring steps share a stage, and so one pass over the pixels, wherever that gives what they
give one by one, but for rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from gluon_reid.transforms.base import RandomSource, Transform, apply_to_image, checked_result
from gluon_reid.transforms.engine import step as protocol
from gluon_reid.transforms.engine.groups import Columns, Context, Group, Partners
from gluon_reid.transforms.engine.placement import Placements
from gluon_reid.transforms.engine.random_params import Program, children
from gluon_reid.transforms.engine.step import Effect, Geometric, Step
from gluon_reid.transforms.engine.tables import Seeds
from gluon_reid.transforms.generators import kept_generators, seeded
from gluon_reid.transforms.kernels.folding import CANVAS
from gluon_reid.transforms.libraries import converting_for_torchvision
from gluon_reid.transforms.targets import image_of, is_keyed, rebuilt

# The kinds of stage, as `Compose.explain` names them.
RESAMPLE, WARP, FILTER = "one pass", "one warp", "one filter"
MIX, PYTHON = "joins other samples", "Python, sample by sample"
_KINDS = {Effect.WARP: WARP, Effect.FILTER: FILTER, Effect.MIX: MIX, Effect.CHOICE: PYTHON}


@dataclass
class Stage:
    """Steps that run together, each with its position in the chain, from which its seed derives."""

    kind: str
    steps: list[tuple[int, Any]]

    @property
    def gil_share(self) -> float:
        return 0.3 if self.kind in (MIX, PYTHON) else 0.12

    def accepts(self, step: Any) -> bool:
        """Whether a step that belongs in this kind of stage can join this one."""
        return False

    def run(self, group: Group, seeds: Seeds, context: Context) -> Group:
        raise NotImplementedError


class _CompiledStage(Stage):
    def accepts(self, step: Step[Any]) -> bool:
        earlier = {other.effect for _, other in self.steps}
        if self.kind != RESAMPLE or not step.effect.resamples or Effect.FORMAT in earlier:
            return False
        if step.effect is Effect.CONTRAST:
            return earlier.isdisjoint({Effect.COLOUR, Effect.CONTRAST})
        # Scaling blends the edges of what was painted, clipped or scaled before it.
        return step.effect not in (Effect.STRETCH, Effect.SCALE) or earlier == {Effect.SELECT}

    @cached_property
    def _calls(self) -> list[Callable[[Group, Seeds], None]]:
        calls: list[Callable[[Group, Seeds], None]] = []
        for has_rule, run in groupby(self.steps, lambda pair: _has_rule(pair[1])):
            steps = list(run)
            calls += [_Rules(steps).run] if has_rule else [partial(_call, *s) for s in steps]
        return calls

    @cached_property
    def _only_moves(self) -> bool:
        return all(isinstance(step, Geometric) for _, step in self.steps)

    def run(self, group: Group, seeds: Seeds, context: Context) -> Group:
        ready = group.for_kernels(keeps_axes=self._only_moves)
        if ready.images is not None:
            group = protocol.start_stage(ready, self.kind == RESAMPLE, context)
            for call in self._calls:
                call(group, seeds)
            return group
        _note_layout(group, context)
        if len(ready) > 1:  # so that no sample depends on its neighbours
            alone = enumerate(Group([sample]) for sample in ready.samples)
            return Group.joined([self.run(one, seeds[at : at + 1], context) for at, one in alone])
        sample, source = ready.samples[0], RandomSource(seeds.item(0))
        for position, step in self.steps:
            if not isinstance(step, Geometric):
                raise protocol.unfit_image(step, image_of(sample))
            sample = protocol.move_without_kernels(step, sample, source.child(position), context)
        return Group([sample])


def _call(position: int, step: Step[Any], group: Group, seeds: Seeds) -> None:
    protocol.run_step(step, group, children(seeds, position) if step.is_random else seeds)


def _has_rule(step: Any) -> bool:
    # A subclass may draw its parameters in another way, so it does not inherit the rule.
    return "rule" in vars(type(step)) and step.rule is not None


class _Rules:
    """Neighbouring steps that each have a `rule`, whose parameters one kernel call draws."""

    def __init__(self, steps: Sequence[tuple[int, Any]]) -> None:
        self._steps = [(step, step.rule) for _, step in steps]
        self._program = Program([(position, step.rule) for position, step in steps])
        self._paints = tuple((rule.fill, step.effect is Effect.ERASE) for step, rule in self._steps)

    def run(self, group: Group, seeds: Seeds) -> None:
        images = group.resampled
        sizes = images.sizes
        tables, last_sizes = self._program.run(sizes, seeds)
        if group.is_annotated:
            for (step, rule), table in zip(self._steps, tables, strict=True):
                if step.effect is not Effect.ERASE:
                    params = Placements(table, rule.fill, rule.min_visible, rule.pairs)
                    protocol.move_annotations(step, group, sizes, params)
                    sizes = table[..., CANVAS]
        images.extend(tables, self._paints, last_sizes)


class _ChoiceStage(Stage):
    """One step that hands parts of the group to other chains, and so takes any image."""

    def run(self, group: Group, seeds: Seeds, context: Context) -> Group:
        ((position, step),) = self.steps
        _note_layout(group, context)
        return step.run(group, children(seeds, position), context)


@dataclass
class _PythonStage(Stage):
    """Users' steps, other libraries', and ours once the channels are first."""

    follows_ours: bool = False

    def accepts(self, step: Transform) -> bool:
        return True

    @cached_property
    def _generators(self) -> list[list[Any]]:
        return [kept_generators(step) for _, step in self.steps]

    def run(self, group: Group, seeds: Seeds, context: Context) -> Group:
        _note_layout(group, context)
        with converting_for_torchvision():
            if isinstance(group.samples, Columns) and all(_sees_image(s) for _, s in self.steps):
                return Group(group.with_arrays(self._each(group.arrays(), seeds, _new_image)))
            return Group(self._each(group.finished(), seeds, partial(self._new_sample, context)))

    def _each(self, given: Sequence[Any], seeds: Seeds, apply: Callable[..., Any]) -> list[Any]:
        results = []
        for first, source in zip(given, map(RandomSource, seeds.tolist()), strict=True):
            sample = first
            for (position, step), generators in zip(self.steps, self._generators, strict=True):
                own = source.child(position)
                with seeded(generators, own.seed):
                    sample = apply(step, sample, own)
            results.append(_detached(sample, first) if len(given) > 1 else sample)
        return results

    def _new_sample(
        self, context: Context, step: Transform, sample: Any, source: RandomSource
    ) -> Any:
        if isinstance(step, Geometric) and is_compiled(step):
            return protocol.move_without_kernels(step, sample, source, context)
        # Until a step of ours has taken a dict for a sample, it may be anything, and goes whole.
        if self.follows_ours and _sees_image(step) and is_keyed(sample):
            return apply_to_image(step, sample, source)
        return step.apply_sample(sample, source)


def _sees_image(step: Transform) -> bool:
    return type(step).apply_sample is Transform.apply_sample


def _new_image(step: Transform, image: Any, source: RandomSource) -> Any:
    return checked_result(step, step.apply(image, source))


def _detached(result: Any, given: Any) -> Any:
    """`result` with a copy of a new image, as a step may write its next one to the same memory."""
    image, before = (
        value[0] if isinstance(value, tuple) and value else value for value in (result, given)
    )
    if type(image) is not np.ndarray or image is before:
        return result
    return image.copy() if image is result else rebuilt(result, [image.copy(), *result[1:]])


def _note_layout(group: Group, context: Context) -> None:
    """Record where the channels are, before the images become arrays whose shape may not say."""
    for size in () if group.images is None else set(map(tuple, group.images.sizes.tolist())):
        context.channels_first[group.form.shape(*size)] = group.form.channels_first


def is_compiled(step: Transform) -> bool:
    """Whether its parameters say all that it does: not so of a subclass with its own `apply`."""
    methods = (getattr(type(step), name) for name in ("__call__", "apply", "apply_sample"))
    return isinstance(step, Step) and all(
        method.__module__.startswith("gluon_reid.") for method in methods
    )


def parts_of(step: Transform) -> Sequence[Transform]:
    """The steps that run in its place, which for most is the step itself."""
    return step.parts() if isinstance(step, Step) and is_compiled(step) else (step,)


def stages_of(steps: Sequence[Transform], follows_ours: bool = False) -> list[Stage]:
    """Plan a chain: the fewest stages that run these steps in order."""
    stages: list[Stage] = []
    is_formatted = False  # whether the channels are known to be first, which no kernel takes
    for position, step in enumerate(steps):
        for part in parts_of(step):
            fresh = _stage_for(part, is_formatted, follows_ours)
            follows_ours = follows_ours or not isinstance(fresh, _PythonStage)
            if not stages or type(stages[-1]) is not type(fresh) or not stages[-1].accepts(part):
                stages.append(fresh)
            stages[-1].steps.append((position, part))
        is_last = isinstance(step, Step) and step.effect is Effect.FORMAT
        is_formatted = is_compiled(step) and (is_formatted or is_last)
    return stages


def _stage_for(step: Transform, is_formatted: bool, follows_ours: bool) -> Stage:
    if isinstance(step, Step) and is_compiled(step):
        if step.effect is Effect.CHOICE:
            return _ChoiceStage(MIX if getattr(step, "mixes", False) else PYTHON, [])
        if not is_formatted:
            return _CompiledStage(_KINDS.get(step.effect, RESAMPLE), [])
    return _PythonStage(PYTHON, [], follows_ours)


def run(stages: Sequence[Stage], group: Group, seeds: Seeds, context: Context) -> Group:
    """Run a group through the stages. The last one's pixels may be left for later."""
    for number, stage in enumerate(stages):
        own = context
        if stage.kind == MIX and context.partners:
            own = context._replace(partners=_after(stages[:number], context, context.partners))
        group = stage.run(group, seeds, own)
    return group


def _after(stages: Sequence[Stage], context: Context, partners: Partners) -> Partners:
    """Partners that have been through `stages`, as the sample that they join has."""

    def fetch(numbers: np.ndarray, seeds: Seeds) -> Group:
        return run(stages, partners.fetch(numbers, seeds), seeds, context)

    return Partners(partners.total, fetch)
