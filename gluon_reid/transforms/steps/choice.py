"""Steps that choose, for each sample, which other steps it goes through."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.transforms.arguments import require_range
from gluon_reid.transforms.base import RandomSource
from gluon_reid.transforms.compose import AnyStep, Compose, all_steps
from gluon_reid.transforms.engine import random_params, stages
from gluon_reid.transforms.engine.groups import Context, Group, concatenated
from gluon_reid.transforms.engine.pixels import StoredImages
from gluon_reid.transforms.engine.resampled import Tile, Tiled, stored
from gluon_reid.transforms.engine.step import Effect, Step, seeds_of
from gluon_reid.transforms.engine.tables import Seeds, Size


@public("gluon_reid.transforms")
@dataclass(frozen=True, init=False)
class RandomChoice(Step[None]):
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

    def __getstate__(self) -> dict[str, Any]:
        return {"branches": self.branches, "weights": self.weights}  # without what is cached

    @cached_property
    def _stages(self) -> list[list[stages.Stage]]:
        return [stages.stages_of(branch.steps, follows_ours=True) for branch in self.branches]

    @property
    def mixes(self) -> bool:
        """Whether a choice draws other samples from the dataset."""
        return any(branch.mixes for branch in self.branches)

    def output_size(self, size: Size | None) -> Size | None:
        sizes = {branch.size_after(size) for branch in self.branches}
        return sizes.pop() if len(sizes) == 1 else None

    def run(self, group: Group, seeds: Seeds, context: Context) -> Group:
        """Hand each sample to its branch. RGB pixels stay in the kernels' form all the way."""
        ends, own_seeds = np.cumsum(self.weights), random_params.children(seeds, 1)
        chosen = ends.searchsorted(random_params.uniforms(seeds, 1)[:, 0] * ends[-1], "right")
        source = stored(group.images) if _is_rgb(group) and group.images else None
        given = group if source else Group(list(group.finished()))
        parts = []
        for number, branch in enumerate(self.branches):
            if len(rows := np.flatnonzero(chosen == number)):
                images = source and StoredImages(source.pixels, source.spans[rows])
                part = Group(given.rows(rows), images)
                with branch.using_schema():
                    part = stages.run(self._stages[number], part, own_seeds[rows], context)
                    parts.append((rows, part if _is_rgb(part) else Group(part.finished())))
        order = np.concatenate([rows for rows, _ in parts]).argsort()
        tiles = [Tile(part.images, rows) for rows, part in parts if part.images]
        if len(tiles) < len(parts):
            finished = [sample for _, part in parts for sample in part.finished()]
            return Group([finished[row] for row in order])
        images_after = Tiled(tiles, np.concatenate([tile.images.sizes for tile in tiles])[order])
        return Group(concatenated([part.samples for _, part in parts], order), images_after)

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        return self.run(Group([sample]), seeds_of(source), Context({})).finished()[0]


def _is_rgb(group: Group) -> bool:
    return group.images is not None and group.form[:2] == (3, False)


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
