"""Steps that choose, for each sample, which other steps it goes through."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms.arguments import require_range
from gluon_reid.transforms.base import RandomSource
from gluon_reid.transforms.compose import AnyStep, Compose, all_steps
from gluon_reid.transforms.engine import random_params, stages
from gluon_reid.transforms.engine.groups import Context, Group
from gluon_reid.transforms.engine.step import Effect, Inputs, Step, seeds_of
from gluon_reid.transforms.engine.tables import Seeds, Size


class _Chosen(NamedTuple):
    branches: np.ndarray  # the number of each sample's
    seeds: Seeds


@public("gluon_reid.transforms")
@dataclass(frozen=True, init=False)
class RandomChoice(Step[_Chosen]):
    """Runs one of several steps, chosen for each sample.

    Args:
        steps: The choices. Each is anything that `Compose` takes.
        p: Their weights. By default they are equally likely.

    >>> either = transforms.RandomChoice([transforms.RandomBlur(p=1), transforms.Grayscale(3)])
    >>> either(image, rng=0).shape
    (120, 160, 3)
    """

    branches: tuple[Compose, ...]
    weights: tuple[float, ...]

    effect = Effect.CHOICE
    suits_threads = True

    def __init__(
        self, steps: Sequence[AnyStep | Iterable[AnyStep]], p: Sequence[float] | None = None
    ) -> None:
        if not isinstance(steps, list | tuple) or not steps:
            raise DataError(f"steps must be a list of the choices, not {steps!r:.60}")
        branches, weights = tuple(map(Compose, steps)), [1] * len(steps) if p is None else p
        if np.shape(weights) != (len(steps),) or not np.any(weights):
            raise DataError(f"p must have a weight for each of the {len(steps)} steps, not {p!r}")
        for weight in weights:
            require_range("each of p", weight, 0, 1e300)
        if any(branch.ties_batches for branch in branches):
            raise DataError("RandomSize is for a whole batch; put it in the chain itself")
        classes = {
            next((s.num_classes for s in all_steps(branch) if hasattr(s, "num_classes")), None)
            for branch, weight in zip(branches, weights, strict=True)
            if weight
        }
        if len(classes) > 1:
            raise DataError(
                "only some samples would get their label as shares of the classes; give every "
                "choice the same num_classes=, and MixUp or CutMix its own p= to skip it at times"
            )
        self.__dict__.update(branches=branches, weights=tuple(map(float, weights)))

    def _callees(self) -> tuple[Compose, ...]:
        return self.branches

    @property
    def mixes(self) -> bool:
        """Whether a choice draws other samples from the dataset."""
        return any(branch.mixes for branch in self.branches)

    def output_size(self, size: Size | None) -> Size | None:
        sizes = {branch.size_after(size) for branch in self.branches}
        return sizes.pop() if len(sizes) == 1 else None

    def make_params(self, inputs: Inputs) -> _Chosen:
        ends = np.cumsum(self.weights)
        chances = random_params.uniforms(inputs.seeds, 1)[:, 0] * ends[-1]
        return _Chosen(ends.searchsorted(chances, "right"), random_params.children(inputs.seeds, 1))

    def transform(self, group: Group, params: _Chosen) -> None:
        context, samples = group.context or Context({}), list(group.samples)
        for number, branch in enumerate(self.branches):
            if branch.steps and len(rows := np.flatnonzero(params.branches == number)):
                part = Group([samples[row] for row in rows])
                with branch.using_schema():
                    done = stages.run(branch.stages, part, params.seeds[rows], context).finished()
                for row, sample in zip(rows, done, strict=True):
                    samples[row] = sample
        group.samples = samples

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        group, no_size = Group([sample]), np.zeros((1, 2), np.int64)
        self.transform(group, self.make_params(Inputs(no_size, seeds_of(source), [sample])))
        return group.samples[0]


@public("gluon_reid.transforms")
class RandomApply(RandomChoice):
    """Runs some steps for a share of the samples, and leaves the others as they are.

    Args:
        steps: Anything that `Compose` takes.
        p: The probability that a sample goes through them.

    >>> transforms.RandomApply([transforms.Grayscale(3)], p=1)(image)[0, 0].tolist()
    [124, 124, 124]
    """

    def __init__(self, steps: AnyStep | Iterable[AnyStep], p: float = 0.5) -> None:
        require_range("p", p, 0, 1)
        super().__init__([steps, []], [p, 1 - p])
