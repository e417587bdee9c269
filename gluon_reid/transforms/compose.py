"""A chain of transforms."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gluon_reid.core.declarations import declares, suits_threads
from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError
from gluon_reid.transforms.base import OnImage, RandomSource, Seed, Transform, name_of
from gluon_reid.transforms.engine import stages
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.moves import Size
from gluon_reid.transforms.engine.stages import Context, Partners, Stage, Staged
from gluon_reid.transforms.steps.geometry import Geometric
from gluon_reid.transforms.steps.mixing import Mosaic
from gluon_reid.transforms.steps.sizing import RandomSize
from gluon_reid.transforms.targets import Told, told

Step = Callable[..., Any]

_WORK = {
    stages.RESAMPLE: "one pass",
    stages.WARP: "one warp",
    stages.FILTER: "one filter",
    stages.MIX: "joins other samples",
    stages.PYTHON: "Python, sample by sample",
}


_NOTHING, _AS_IT_IS = Told(), nullcontext()


@contextmanager
def _telling(what: Told) -> Iterator[None]:
    token = told.set(what)
    try:
        yield
    finally:
        told.reset(token)


def _flattened(steps: Iterable[Any], chains: list["Compose"]) -> Iterator[Transform]:
    """The steps. The chains that some of them came in are added to `chains`."""
    for step in steps:
        if type(step) is Compose:
            chains.append(step)
            yield from step.steps
        elif isinstance(step, list | tuple):
            yield from _flattened(step, chains)
        elif isinstance(step, type) and issubclass(step, Transform):
            raise DataError(f"a transform must be an instance; write {step.__name__}(...)")
        elif callable(step):
            yield step if isinstance(step, Transform) else OnImage(step)
        else:
            raise DataError(f"a transform must be callable, as reid_train() is; found {step!r:.60}")


def _roles(fields: Any) -> tuple[tuple[int | str, str | None], ...]:
    is_list = isinstance(fields, list | tuple)
    pairs = tuple(
        fields.items() if isinstance(fields, Mapping) else enumerate(fields if is_list else ())
    )
    roles = [role for _, role in pairs]
    if not roles or not all(role is None or isinstance(role, str) for role in roles):
        raise DataError(
            "fields must be like ('image', 'boxes', 'labels') for a plain tuple, or like "
            f"{{'bboxes': 'boxes'}} for named fields, not {fields!r:.60}"
        )
    if roles.count("boxes") > 1 or roles.count("image") > 1 or (is_list and "image" not in roles):
        raise DataError(f"fields must name one image, and boxes at most once, not {fields!r}")
    return pairs


@dataclass(frozen=True, init=False)
class Compose(Transform):
    """Runs steps in order, each with a random source of its own. Any callable can be a step.

    The package's steps run as a few compiled stages, which `explain` shows. `fields` names those
    of a plain tuple, or gives named ones other names, so that boxes, masks and keypoints move.
    `per_box` names the fields that have a row for each box, where their lengths might mislead.
    `reduced_decoding=False` decodes a JPEG at its full scale even if it is then shrunk a lot.
    A chain takes these three over from the chains in it.

    >>> transforms.Compose(transforms.Resize(height=60), transforms.Normalize())(image).shape
    (3, 60, 80)
    """

    steps: tuple[Transform, ...]
    told: Told = field(default=Told(), repr=False)
    reduced_decoding: bool = field(default=True, repr=False)

    suits_threads = True

    def __init__(
        self,
        *steps: Step | Iterable[Step],
        fields: Sequence[str | None] | Mapping[str, str | None] | None = None,
        per_box: Sequence[str] | None = None,
        reduced_decoding: bool = True,
    ) -> None:
        chains: list[Compose] = []
        flat = tuple(_flattened(steps, chains))
        roles = () if fields is None else _roles(fields)
        named = (per_box,) if isinstance(per_box, str) else per_box
        for chain in chains:
            roles, named = roles or chain.told.roles, chain.told.per_box if named is None else named
        self.__dict__.update(
            steps=flat,
            told=Told(roles, None if named is None else tuple(named)),
            reduced_decoding=reduced_decoding and all(chain.reduced_decoding for chain in chains),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            self.steps,
            {"told": self.told, "reduced_decoding": self.reduced_decoding},
        )

    def with_steps(self, steps: Iterable[Step]) -> "Compose":
        """A chain of other steps, with this one's options."""
        chain = Compose(*steps)
        chain.__dict__.update(self.__reduce__()[2])
        return chain

    def _callees(self) -> tuple[Transform, ...]:
        return self.steps

    @cached_property
    def _sized(self) -> dict[tuple[int, ...], "Compose"]:
        return {}

    @cached_property
    def _random_sizes(self) -> list[RandomSize]:
        return [step for step in self.steps if type(step) is RandomSize]

    def at_size(self, seed: int) -> "Compose":
        """The chain with the step that each `RandomSize` chooses for this seed in its place."""
        if not self._random_sizes:
            return self
        choices = tuple(step.choice(seed) for step in self._random_sizes)
        if choices not in self._sized:
            steps = (s.chosen(seed) if type(s) is RandomSize else s for s in self.steps)
            self._sized[choices] = self.with_steps(steps)
        return self._sized[choices]

    @cached_property
    def stages(self) -> list[Stage]:
        return self.at_size(0).stages if self._random_sizes else stages.stages_of(self.steps)

    @property
    def ties_batches(self) -> bool:
        """Whether the keys of a batch must be tied, for its samples to get one size."""
        return bool(self._random_sizes)

    @cached_property
    def mixes(self) -> bool:
        """Whether it draws other samples from the dataset."""
        return any(stage.kind == stages.MIX for stage in self.stages)

    @property
    def is_builtin(self) -> bool:
        """Whether every step declares `suits_threads`, as the package's own do."""
        return suits_threads(self)

    @property
    def gives_arrays(self) -> bool:
        """Whether every step is known to give an image, and to keep the sample's fields."""
        return all(
            isinstance(s, Geometric) or declares(s, "keeps_size") for s in self.at_size(0).steps
        )

    @cached_property
    def output_size(self) -> Size | None:
        """The height and width of every result, or None if they may vary."""
        size = None
        for step in self.steps:
            if isinstance(step, Geometric | Mosaic):
                size = step.output_size(size)
            elif not declares(step, "keeps_size"):
                size = None
        return size

    def explain(self) -> str:
        """Which steps run as which stage, and what is decoded for the first."""
        lines = [f"decoding: {self._decoding()}"]
        for number, stage in enumerate(self.stages, 1):
            names = ", ".join(name_of(step) for _, step in stage.steps)
            lines.append(f"stage {number} ({_WORK[stage.kind]}): {names}")
        if any(stage.kind == stages.PYTHON for stage in self.stages):
            lines.append("Steps in Python hold the GIL, so several workers should be processes.")
        return "\n".join(lines)

    def _decoding(self) -> str:
        if not self.stages or self.stages[0].kind in (stages.PYTHON, stages.FILTER):
            return "the whole image"
        scales = any(step.scales for _, step in self.stages[0].steps)
        reduced = ", at a reduced scale if it shrinks to a quarter or less"
        return "the part that is used" + reduced * (scales and self.reduced_decoding)

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        with self.telling():
            return self.run(Group([sample]), stages.seeds_of(source)).finished()[0]

    def telling(self) -> AbstractContextManager[None]:
        """Within this, samples' fields are taken for what this chain was told."""
        return _AS_IT_IS if self.told == _NOTHING else _telling(self.told)

    def run(self, group: Group, seeds: np.ndarray, partners: Partners | None = None) -> Group:
        """Transform samples, which must agree on any `RandomSize`. Pixels may be left for later."""
        context = Context(partners, self.reduced_decoding)
        return stages.run(self.at_size(seeds.item(0)).stages, group, seeds, context)

    def restore_boxes(self, boxes: Any, *, height: int, width: int, rng: Seed = None) -> np.ndarray:
        """Boxes on the transformed image as boxes on the original, of `height` x `width`.

        A chain with random moves needs the `rng` with which the sample was transformed.
        """
        source, size, placements = RandomSource.of(rng), (int(height), int(width)), []
        for position, step in enumerate(self.at_size(source.seed).steps):
            for part in step.parts() if stages.is_ours(step) else (step,):
                if isinstance(part, Geometric):
                    if (part.is_random or step is not self.steps[position]) and rng is None:
                        raise DataError(
                            f"{self.steps[position]!r} is random, so its move is unknown; pass the "
                            "sampler's key for the sample, or predict with "
                            "transforms.detection_test()"
                        )
                    placements.append(part.place(size, source.child(position)))
                    size = placements[-1].canvas
                elif type(part).apply_sample not in (Transform.apply_sample, Staged.apply_sample):
                    raise DataError(f"{step!r} may move boxes in a way that cannot be undone here")
        restored = as_array(boxes, "boxes", np.float64)
        if restored.shape == (0,):
            restored = restored.reshape(0, 4)
        if restored.shape[-1:] != (4,):
            raise DataError(f"boxes must have shape (..., 4), not {restored.shape}")
        for placement in reversed(placements):
            restored = placement.restore_boxes(restored)
        return restored.astype(np.float32)
