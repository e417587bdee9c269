"""`Compose`, a chain of transforms."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gluon_reid.core.dtypes import as_array
from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.public import public
from gluon_reid.transforms import base
from gluon_reid.transforms.arguments import checked_pairs
from gluon_reid.transforms.base import OnImage, OnSample, RandomSource, Seed, Transform, name_of
from gluon_reid.transforms.engine import stages
from gluon_reid.transforms.engine.groups import Context, Group, Partners
from gluon_reid.transforms.engine.moves import ImageMove
from gluon_reid.transforms.engine.stages import Stage, is_compiled, parts_of
from gluon_reid.transforms.engine.step import Effect, Geometric, Step, seeds_of
from gluon_reid.transforms.engine.tables import Seeds, Size
from gluon_reid.transforms.generators import kept_generators, random_chains, state_of
from gluon_reid.transforms.libraries import LibraryStep, library_step
from gluon_reid.transforms.steps.crops import RandomIoUCrop
from gluon_reid.transforms.steps.sizing import RandomSize
from gluon_reid.transforms.targets import NO_SCHEMA, Schema, current_schema

AnyStep = Callable[..., Any]

_NO_CONTEXT = nullcontext()


@contextmanager
def _using(schema: Schema) -> Iterator[None]:
    outer = current_schema.get()
    token = current_schema.set(schema if outer is NO_SCHEMA else schema.with_defaults(outer))
    try:
        yield
    finally:
        current_schema.reset(token)


def _flattened(steps: Iterable[Any], chains: list["Compose"]) -> Iterator[Transform]:
    """The steps as `Transform`s. Any `Compose` among them is unpacked, and added to `chains`."""
    for step in steps:
        if type(step) is Compose:
            chains.append(step)
            yield from step.steps
        elif isinstance(step, list | tuple):
            yield from _flattened(step, chains)
        elif isinstance(step, type) and issubclass(step, Transform):
            raise DataError(f"a transform must be an instance; write {step.__name__}(...)")
        elif type(step) in (OnImage, OnSample) and not step.random:
            yield library_step(step.function, image_only=type(step) is OnImage) or step
        elif isinstance(step, Transform):
            yield step
        elif callable(step):
            yield library_step(step) or base.BareFunction(step)
        else:
            raise DataError(f"a transform must be callable, as reid_train() is; found {step!r:.60}")


def _handing_on_types(steps: Sequence[Transform]) -> Iterator[Transform]:
    """Let another library's step give its tensor to a function or library step after it."""
    for step, after in zip(steps, (*steps[1:], None), strict=False):
        keeps_type = isinstance(after, LibraryStep | base.BareFunction)
        yield replace(step, keeps_type=keeps_type) if isinstance(step, LibraryStep) else step


def all_steps(step: Transform) -> Iterator[Transform]:
    """`step` and the transforms within it, at any depth."""
    yield step
    for inner in step._callees():
        if isinstance(inner, Transform):
            yield from all_steps(inner)


def moves_pixels(step: Transform) -> bool:
    """Whether it is one of ours, or of another library, that moves pixels by itself."""
    if isinstance(step, LibraryStep):
        return step.moves_pixels
    return isinstance(step, Step) and step.effect.moves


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


@public("gluon_reid.transforms")
@dataclass(frozen=True, init=False)
class Compose(Transform):
    """Runs steps in order, each with a random source of its own.

    The package's steps run as a few compiled stages, which `explain` shows. A chain takes its
    options over from the chains in it.

    Args:
        steps: Our steps, functions, other libraries' transforms, or lists of those.
        fields: Names the fields of a plain tuple, or gives named ones other names, so that boxes,
            masks and keypoints move.
        per_box: The fields that have a row for each box, where their lengths might mislead.
        pairs: The keypoints that change places in a mirror. None takes the dataset's.
        ignore: What the field `mask` gets in margins. None takes the dataset's `ignore`, or 0.
        channels_first: The layout of a float image whose shape allows both.
        reduced_decoding: False decodes a JPEG at its full scale, even if it is then shrunk a lot.

    >>> transforms.Compose(transforms.Resize(height=60), transforms.Normalize())(image).shape
    (3, 60, 80)
    """

    steps: tuple[Transform, ...]
    schema: Schema = field(default=NO_SCHEMA, repr=False)
    reduced_decoding: bool = field(default=True, repr=False)

    suits_threads = seeds_its_generators = True

    def __init__(
        self,
        *steps: AnyStep | Iterable[AnyStep],
        fields: Sequence[str | None] | Mapping[str, str | None] | None = None,
        per_box: Sequence[str] | None = None,
        pairs: Iterable[Iterable[int]] | None = None,
        ignore: int | None = None,
        channels_first: bool | None = None,
        reduced_decoding: bool = True,
    ) -> None:
        chains: list[Compose] = []
        flat = tuple(_handing_on_types(tuple(_flattened(steps, chains))))
        if ignore is not None:
            require_int("ignore", ignore, minimum=-(1 << 31))
        named = (per_box,) if isinstance(per_box, str) else per_box
        schema = Schema(
            roles=None if fields is None else _roles(fields),
            per_box=None if named is None else tuple(named),
            keypoint_pairs=None if pairs is None else checked_pairs(pairs),
            ignore=ignore,
            channels_first=channels_first,
        )
        for chain in chains:
            schema = schema.with_defaults(chain.schema)
        self.__dict__.update(
            steps=flat,
            schema=schema,
            reduced_decoding=reduced_decoding and all(chain.reduced_decoding for chain in chains),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        options = {"schema": self.schema, "reduced_decoding": self.reduced_decoding}
        return type(self), self.steps, options  # without what is cached

    def with_steps(self, steps: Iterable[AnyStep]) -> "Compose":
        """A chain of other steps, with this one's options."""
        chain = Compose(*steps)
        chain.__dict__.update(self.__reduce__()[2])
        return chain

    def for_dataset(self, dataset: object) -> "Compose":
        """The chain with the `keypoint_pairs` and the `ignore` value that a dataset states."""
        pairs, ignore = (getattr(dataset, name, None) for name in ("keypoint_pairs", "ignore"))
        stated = Schema(
            keypoint_pairs=checked_pairs(pairs) if pairs is not None and len(pairs) else None,
            ignore=int(ignore) if isinstance(ignore, int | np.integer) else None,
        )
        if (schema := self.schema.with_defaults(stated)) == self.schema:
            return self
        chain = self.with_steps(self.steps)
        chain.__dict__["schema"] = schema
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
    def gil_share(self) -> float:  # type: ignore[override]
        """Roughly the share of loading time that holds the GIL, as `benchmarks.gil` finds it."""
        return max((stage.gil_share for stage in self.stages), default=0.0)

    @cached_property
    def is_random(self) -> bool:
        """Whether a step says that it is random, or keeps a generator."""
        return any(
            getattr(step, "is_random", False)
            or any(state_of(generator) is not None for generator in kept_generators(step))
            for step in self.steps
        )

    @property
    def gives_arrays(self) -> bool:
        """Whether every step is known to give an image, and to keep the sample's fields."""
        steps = all_steps(self.at_size(0))
        return all(is_compiled(step) or type(step) is Compose for step in steps)

    @cached_property
    def output_size(self) -> Size | None:
        """The height and width of every result, or None if they may vary."""
        return self.size_after(None)

    def size_after(self, size: Size | None) -> Size | None:
        """The size of every result, if known, given that of every input, if known."""
        for part in (part for step in self.steps for part in parts_of(step)):
            size = part.output_size(size) if isinstance(part, Step) and is_compiled(part) else None
        return size

    def explain(self) -> str:
        """Which steps run as which stage, and what is decoded for the first."""
        lines = [f"decoding: {self._decoding()}"]
        for number, stage in enumerate(self.stages, 1):
            names = ", ".join(name_of(step) for _, step in stage.steps)
            lines.append(f"stage {number} ({stage.kind}): {names}")
        if any(stage.kind == stages.PYTHON for stage in self.stages):
            lines.append("Steps in Python hold the GIL, so several workers should be processes.")
        return "\n".join(lines)

    def _decoding(self) -> str:
        if not self.stages or self.stages[0].kind in (stages.PYTHON, stages.FILTER):
            return "the whole image"
        scales = any(
            step.effect in (Effect.STRETCH, Effect.SCALE, Effect.MIX)
            for _, step in self.stages[0].steps
        )
        reduced = ", at a reduced scale if it shrinks to a quarter or less"
        return "the part that is used" + reduced * (scales and self.reduced_decoding)

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        return self.apply_sample(image, source)

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        with self.using_schema():
            return self.run(Group([sample]), seeds_of(source)).finished()[0]

    def using_schema(self) -> AbstractContextManager[None]:
        """Maps samples' fields to the names given in `fields=`, for as long as it is entered."""
        return _NO_CONTEXT if self.schema == NO_SCHEMA else _using(self.schema)

    def run(self, group: Group, seeds: Seeds, partners: Partners | None = None) -> Group:
        """Transform a group of samples, whose pixels may be left to be computed later.

        Args:
            group: The samples. They must agree on any `RandomSize`.
            seeds: One for each sample.
            partners: The samples that a mosaic or a mixup may draw.
        """
        if (seen := random_chains.get()) is not None and self.is_random:
            seen.append(self)
        context = Context({}, partners, self.reduced_decoding)
        return stages.run(self.at_size(seeds.item(0)).stages, group, seeds, context)

    def restore_boxes(
        self, boxes: ArrayLike, *, height: int, width: int, rng: Seed = None
    ) -> np.ndarray:
        """Map boxes on the transformed image back to the original.

        Args:
            boxes: Corners, of shape (..., 4).
            height, width: The size of the original image.
            rng: That with which the sample was transformed, if the chain has random moves.
        """
        moves = list(self._moves((int(height), int(width)), rng))
        restored = as_array(boxes, "boxes", np.float64)
        if restored.shape == (0,):
            restored = restored.reshape(0, 4)
        if restored.shape[-1:] != (4,):
            raise DataError(f"boxes must have shape (..., 4), not {restored.shape}")
        for move in reversed(moves):
            restored = move.restore_boxes(restored)
        return restored.astype(np.float32)

    def _moves(self, size: Size, rng: Seed) -> Iterator[ImageMove]:
        source = RandomSource.of(rng)
        for position, step in enumerate(self.at_size(source.seed).steps):
            for part in parts_of(step):
                if isinstance(part, Geometric) and not isinstance(part, RandomIoUCrop):
                    if rng is None and (part.is_random or type(self.steps[position]) is RandomSize):
                        raise DataError(
                            f"{self.steps[position]!r} is random, so its move is unknown; pass the "
                            "sampler's key for the sample, or predict with "
                            "transforms.detection_test()"
                        )
                    yield (move := part.move_for(size, source.child(position)))
                    size = move.canvas
                elif any(map(_may_move_boxes, all_steps(part))):
                    raise DataError(f"{step!r} may move boxes in a way that cannot be undone here")


def _may_move_boxes(step: Transform) -> bool:
    if is_compiled(step) or isinstance(step, LibraryStep) or type(step) is Compose:
        return moves_pixels(step)
    return type(step).apply_sample not in (Transform.apply_sample, Step.apply_sample)
