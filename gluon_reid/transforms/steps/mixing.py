"""Steps that make one sample of several.

The others are drawn from the dataset by the sample's own seed, and have been through the same
earlier steps. So the result follows from its key alone, in any batch and any loader.
"""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gluon_reid.core.errors import DataError
from gluon_reid.core.public import public
from gluon_reid.images import bulk
from gluon_reid.images.bulk import Patches
from gluon_reid.transforms import targets
from gluon_reid.transforms.arguments import Fill, checked_colour
from gluon_reid.transforms.base import RandomSource, name_of
from gluon_reid.transforms.engine import random_params, step
from gluon_reid.transforms.engine.annotations import joined
from gluon_reid.transforms.engine.groups import Columns, Context, Group
from gluon_reid.transforms.engine.pixels import Images, as_patches, spans_for
from gluon_reid.transforms.engine.placement import Placements
from gluon_reid.transforms.engine.resampled import Resampled, Tile, Tiled
from gluon_reid.transforms.engine.step import Effect, Inputs, Params, Step
from gluon_reid.transforms.engine.tables import Needs, Seeds, Size, placement_table
from gluon_reid.transforms.kernels.blending import blend
from gluon_reid.transforms.steps.geometry import fitted
from gluon_reid.transforms.targets import Target, as_numpy

# Whether each tile of a mosaic lies below the centre, and to its right.
_QUADRANTS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])


class _Mixing(Step[Params]):
    effect = Effect.MIX
    suits_threads = True

    def apply(self, image: np.ndarray, source: RandomSource) -> Any:
        raise self._lacks_partners()

    def _lacks_partners(self) -> DataError:
        return DataError(
            f"{type(self).__name__} draws other samples from a dataset, so it cannot be called on "
            "one; put it, unchanged and before Normalize, in a dataset's transform="
        )

    def _context_of(self, group: Group) -> Context:
        if group.context is None or group.context.partners is None:
            raise self._lacks_partners()
        return group.context

    def _partners(self, seeds: Seeds, context: Context) -> tuple[Group, Images]:
        """A sample of the dataset for each seed, and their images."""
        assert context.partners is not None
        numbers = (random_params.uniforms(seeds, 1)[:, 0] * context.partners.total).astype(np.int64)
        group = context.partners.fetch(numbers, random_params.children(seeds, 1)).for_kernels()
        if group.images is None:
            raise step.unfit_image(self, targets.image_of(group.samples[0]))
        return Group(group.samples, group.images, group.form), group.images


class _MosaicParams(NamedTuple):
    alone: np.ndarray  # bool (n, 1)
    centres: np.ndarray  # (n, 2): the row and the column at which the tiles meet
    seeds: Seeds


@public("gluon_reid.transforms")
@dataclass(frozen=True, kw_only=True)
class Mosaic(_Mixing[_MosaicParams]):
    """YOLO's mosaic: four images around a random point, on a canvas twice as high and wide.

    `RandomAffine(height=, width=)` then takes the part to train on.

    Args:
        height, width: The size that each image is fitted to.
        p: The probability of a mosaic. Otherwise the image is alone in the middle.
        fill: The colour of the margins: one grey level, or red, green and blue.

    Example::

        chain = Compose(Mosaic(height=640, width=640), RandomAffine(height=640, width=640))
        train = YoloDetection("data.yaml", "train", chain)
    """

    height: int
    width: int
    p: float = 1.0
    fill: Fill = 114

    def output_size(self, size: Size | None) -> Size:
        return 2 * self.height, 2 * self.width

    def make_params(self, inputs: Inputs) -> _MosaicParams:
        chances = random_params.uniforms(inputs.seeds, 3)
        centres = ((0.25 + chances[:, 1:] / 2) * self.output_size(None)).astype(np.int64)
        return _MosaicParams(chances[:, :1] >= self.p, centres, inputs.seeds)

    def transform(self, group: Group, params: _MosaicParams) -> None:
        alone, centres, seeds = params
        context, canvas = self._context_of(group), np.array(self.output_size(None))
        tiles: list[Tile] = []
        members: list[list[Any]] = [[] for _ in seeds]
        for number, sides in enumerate(_QUADRANTS):
            rows = np.flatnonzero(~alone) if number else np.arange(len(seeds))
            if not len(rows):
                break
            part = group
            if number:
                part, _ = self._partners(random_params.children(seeds[rows], 2 + number), context)
            assert part.images is not None
            sizes, centre = part.images.sizes, centres[rows]
            scaled = fitted(sizes, self.height, self.width)
            offset = np.where(alone[rows], (canvas - scaled) // 2, centre - scaled * (1 - sides))
            table = placement_table(sizes, scaled=scaled, offset=offset, canvas=canvas)
            step.move_annotations(self, part, sizes, Placements(table))
            for row, sample in zip(rows, part.samples, strict=True):
                members[row].append(sample)
            images = Resampled(part.images, reduces=context.reduced_decoding)
            images.place(table, group.form.colour(checked_colour(self.fill)))
            ends = np.where(sides | alone[rows], canvas, centre)
            tiles.append(Tile(images, rows, np.hstack([centre * sides, ends])))
        self._require_places(members[0][0])
        merges = (partial(self._merged, centre) for centre in centres.tolist())
        group.samples = list(map(joined, members, merges))
        group.images = Tiled(tiles, tiles[0].images.sizes)

    def _require_places(self, sample: Any) -> None:
        if any(targets.annotations_of(sample)) and not targets.has_moving_fields(sample):
            raise DataError(
                "Mosaic joins boxes, masks or keypoints, but the sample has none, and its label "
                "would tell of one image in four; use MixUp(num_classes=) for class labels"
            )

    def _merged(self, centre: list[int], field: Target, values: list[Any]) -> Any:
        if field.role == "keypoints" and np.size(field.value):
            raise DataError(
                "Mosaic needs keypoints of shape (N, K, 3), to join those of four images"
            )
        if field.role not in ("masks", "mask") or len(values) == 1:
            return field.value
        merged = as_numpy(values[0]).copy()
        rest = () if merged.shape[:2] != self.output_size(None) else (slice(None),) * merged.ndim
        for value, sides in zip(values[1:], _QUADRANTS[1:], strict=True):
            rows, columns = (
                slice(c, None) if s else slice(c) for c, s in zip(centre, sides, strict=True)
            )
            quadrant = (..., rows, columns, *rest[2:])
            merged[quadrant] = as_numpy(value)[quadrant]
        return merged


class _Blended:
    def __init__(self, own: Images, others: Images, rows: np.ndarray, shares: np.ndarray) -> None:
        self._own, self._others = Tile(own, np.arange(len(own.sizes))), Resampled.of(others)
        self._rows, self._shares, self.sizes = rows, shares, own.sizes

    def patches(self, needs: Needs) -> Iterator[Patches]:
        spans = spans_for(needs, self.sizes)
        pixels = Tiled([self._own], self.sizes).drawn(spans)
        for run in self._others.patches(needs[self._rows]):
            starts = spans[self._rows[run.rows], bulk.START]
            blend(run.pixels, run.spans, self._shares[run.rows], pixels, starts)
        yield as_patches(slice(0, len(spans)), pixels, spans)


class _PairParams(NamedTuple):
    rows: np.ndarray  # of the samples that are mixed
    shares: np.ndarray  # for each of those, how much of itself it keeps
    seeds: Seeds
    areas: np.ndarray | None = None  # (rows, 4): the corners of what `CutMix` replaces


@dataclass(frozen=True)
class _Pairing(_Mixing[_PairParams]):
    """Mixes a sample with one other of its size, and their labels by the same shares."""

    alpha: float = 1.0
    _: KW_ONLY
    p: float = 1.0
    num_classes: int | None = None

    def make_params(self, inputs: Inputs) -> _PairParams:
        rows = np.flatnonzero(random_params.happens(inputs.seeds, self.p))
        generators = map(np.random.default_rng, inputs.seeds[rows].view(np.uint64).tolist())
        shares = np.array([generator.beta(self.alpha, self.alpha) for generator in generators])
        return _PairParams(rows, shares, inputs.seeds[rows])

    def transform(self, group: Group, params: _PairParams) -> None:
        assert group.images is not None
        context, sizes, rows = self._context_of(group), group.images.sizes, params.rows
        for row, size in enumerate(sizes.tolist() if group.is_annotated else ()):
            self._check_fields(group.samples[row], tuple(size))
        others: Sequence[Any] = ()
        if len(rows):
            partners, images = self._partners(random_params.children(params.seeds, 1), context)
            for at in np.flatnonzero((sizes[rows] != images.sizes).any(axis=1)):
                own, other = (tuple(size.tolist()) for size in (sizes[rows[at]], images.sizes[at]))
                raise DataError(
                    f"{name_of(self)} mixes images of one size, but drew {own} and {other}; "
                    "put it after a step such as Resize or Letterbox"
                )
            group.images, others = self._mixed(group.images, images, params), partners.samples
        shares = np.ones(len(group))
        shares[rows] = params.shares
        if table := self._joined_columns(group.samples, others, rows, shares):
            group.samples = table
            return
        members = [[sample] for sample in group.samples]
        for row, partner in zip(rows.tolist(), others, strict=True):
            members[row].append(partner)
        group.samples = list(map(self._joined, members, shares.tolist()))

    def _check_fields(self, sample: Any, size: tuple[int, ...]) -> None:
        targets.must_move(sample, size, name_of(self))  # refuses what only looks like boxes

    def _mixed(self, own: Images, others: Images, params: _PairParams) -> Images:
        raise NotImplementedError

    def _joined_columns(
        self, own: Sequence[Any], others: Sequence[Any], rows: np.ndarray, shares: np.ndarray
    ) -> Columns | None:
        """`_joined` for a whole group, if its labels are a column of valid classes."""
        if not isinstance(own, Columns) or not self.num_classes:
            return None
        partners = others if len(rows) else Columns(own.kind, *(c[:0] for c in own.columns))
        if not isinstance(partners, Columns) or partners.kind is not own.kind:
            return None
        roles = [field.role for field in targets.annotations_of(own[0])]
        columns, at = list(own.columns), roles.index("label") if "label" in roles else 0
        labels = columns[at], partners.columns[at]
        if any(
            c.dtype.kind not in "iu" or ((c < 0) | (c >= self.num_classes)).any() for c in labels
        ):
            return None
        columns[at] = mixed = np.zeros((len(own), self.num_classes), np.float32)
        mixed[np.arange(len(own)), labels[0]] = shares
        mixed[rows, labels[1]] += (1 - shares[rows]).astype(np.float32)
        return Columns(own.kind, *columns)

    def _joined(self, samples: list[Any], share: float) -> Any:
        """One sample or two, as one. The label is the field of that name, or else the first."""
        fields = list(targets.annotations_of(samples[0]))
        if not fields or any(field.role in targets.MOVING for field in fields):
            merge = partial(self._merged, None, share)
            return joined(samples, merge) if len(samples) > 1 else samples[0]
        label = next((field for field in fields if field.role == "label"), fields[0])
        return joined(samples, partial(self._merged, label, share))

    def _as_shares(self, key: Any, label: Any) -> np.ndarray:
        value = np.asarray(label)
        if value.dtype.kind == "f" and value.ndim:  # shares already, or a target to regress
            return value
        is_class = value.dtype.kind in "iuf" and not value.ndim
        if not is_class or value.item() not in range(self.num_classes or 0):
            raise DataError(
                f"{name_of(self)} mixes class labels below num_classes, which is "
                f"{self.num_classes}, but field {key!r} is {label!r:.60}; pass num_classes=, or "
                "give labels as arrays of floats"
            )
        shares = np.zeros(self.num_classes or 0, np.float32)
        shares[int(value)] = 1
        return shares

    def _merged(self, label: Target | None, share: float, field: Target, values: list[Any]) -> Any:
        if field.role in targets.MOVING and np.size(field.value):
            raise DataError(
                f"{name_of(self)} cannot blend field {field.key!r}, which is not one for each "
                "object; use Mosaic, or leave MixUp out"
            )
        if label is None or field.key != label.key:
            return field.value
        own, *other = (self._as_shares(field.key, value) for value in values)
        return share * own + (1 - share) * other[0] if other else own


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class MixUp(_Pairing):
    """Blends the image with another of its size (Zhang et al., 2018). All boxes are kept.

    Args:
        alpha: The image's own share is drawn from Beta(`alpha`, `alpha`).
        p: The probability that a sample is changed.
        num_classes: Needed for a class label, which becomes the float32 share of each class.

    Example::

        chain = Compose(RandomResizedCrop(height=224, width=224), MixUp(0.2, num_classes=10))
        train = ClassFolders("photos", "train", chain)
    """

    def _mixed(self, own: Images, others: Images, params: _PairParams) -> Images:
        return _Blended(own, others, params.rows, params.shares)


@public("gluon_reid.transforms")
@dataclass(frozen=True)
class CutMix(_Pairing):
    """Pastes a rectangle of another image of the same size (Yun et al., 2019).

    Labels are mixed by the areas of the two. It is not for boxes, masks or keypoints.

    Args:
        alpha: The image's own share is drawn from Beta(`alpha`, `alpha`).
        p: The probability that a sample is changed.
        num_classes: Needed for a class label, which becomes the float32 share of each class.

    Example::

        chain = Compose(RandomResizedCrop(height=224, width=224), CutMix(num_classes=10))
        train = ClassFolders("photos", "train", chain)
    """

    def make_params(self, inputs: Inputs) -> _PairParams:
        rows, shares, seeds, _ = super().make_params(inputs)
        sizes = inputs.sizes[rows]
        chances = random_params.uniforms(random_params.children(seeds, 2), 2)
        centres = (chances * sizes).astype(np.int64)
        reaches = (np.sqrt(1 - shares)[:, None] / 2 * sizes).astype(np.int64)
        low, high = np.maximum(centres - reaches, 0), np.minimum(centres + reaches, sizes)
        kept = 1 - (high - low).prod(axis=1) / sizes.prod(axis=1)
        return _PairParams(rows, kept, seeds, np.hstack([low, high]))

    def _check_fields(self, sample: Any, size: tuple[int, ...]) -> None:
        if targets.must_move(sample, size, "CutMix"):
            raise DataError("CutMix would hide boxes, masks or keypoints; use Mosaic or MixUp")

    def _mixed(self, own: Images, others: Images, params: _PairParams) -> Images:
        under = Tile(own, np.arange(len(own.sizes)))
        return Tiled([under, Tile(others, params.rows, params.areas)], own.sizes)
