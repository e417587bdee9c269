"""Steps that make one sample of several.

The others are drawn from the dataset by the sample's own seed, and have been through the same
earlier steps. So the result follows from its key alone, in any batch and any loader.
"""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uintp

from gluon_reid.core.errors import DataError, require_int
from gluon_reid.core.jit import kernel
from gluon_reid.images import bulk
from gluon_reid.images.bulk import Patches
from gluon_reid.transforms import targets
from gluon_reid.transforms.base import RandomSource, checked_colour, require_length, require_range
from gluon_reid.transforms.engine import random_params
from gluon_reid.transforms.engine.folding import placements
from gluon_reid.transforms.engine.groups import Group
from gluon_reid.transforms.engine.moves import Size
from gluon_reid.transforms.engine.pixels import Images, as_patches, room_for, spans_for
from gluon_reid.transforms.engine.placement import Placement
from gluon_reid.transforms.engine.resampled import Form, Resampled, targets_of, windows_of
from gluon_reid.transforms.engine.stages import MIX, Context, Staged, moving_rows, unfit_image
from gluon_reid.transforms.steps.geometry import fitted
from gluon_reid.transforms.targets import Field

# Whether each tile of a mosaic lies below the centre, and to its right.
_QUADRANTS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])


class Mixing(Staged):
    stage = MIX

    suits_threads = joins_stages = True

    def apply_sample(self, sample: Any, source: RandomSource) -> Any:
        raise self._lacks_partners()

    def _lacks_partners(self) -> DataError:
        return DataError(
            f"{type(self).__name__} draws other samples from a dataset, so it cannot be called on "
            "one; put it, unchanged and before Normalize, in a dataset's transform="
        )

    def _partners(self, seeds: np.ndarray, context: Context) -> tuple[Group, Images]:
        assert context.partners is not None
        numbers = (random_params.uniforms(seeds, 1)[:, 0] * context.partners.total).astype(np.int64)
        group = context.partners.fetch(numbers, random_params.children(seeds, 1)).for_kernels()
        if group.images is None:
            raise unfit_image(self, targets.image_of(group.samples[0]))
        return group, group.images


class _Tile(NamedTuple):
    """Images on their whole canvases, of which those at `rows` show `areas`: two corners each."""

    images: Resampled
    rows: np.ndarray
    areas: np.ndarray


class _Tiled:
    def __init__(self, tiles: Sequence[_Tile]) -> None:
        self._tiles = tiles
        self.sizes = tiles[0].images.sizes

    def patches(self, needs: np.ndarray) -> Iterator[Patches]:
        spans = spans_for(needs, self.sizes)
        pixels, windows = room_for(spans), windows_of(spans)
        for images, rows, areas in self._tiles:
            origins = windows[rows, :2]
            corners = np.maximum(areas[:, :2], origins)
            sizes = np.maximum(np.minimum(areas[:, 2:], origins + windows[rows, 2:]) - corners, 0)
            sizes *= sizes.all(axis=1, keepdims=True)
            targets, (down, across) = targets_of(spans[rows]), (corners - origins).T
            targets[:, 0] += down * spans[rows, bulk.STRIDE] + 3 * across
            images.write(pixels, targets, Form(), windows=np.hstack([corners, sizes]))
        yield as_patches(slice(0, len(spans)), pixels, spans)


@dataclass(frozen=True, kw_only=True)
class Mosaic(Mixing):
    """YOLO's mosaic: four images, each fitted to `height` x `width`, around a random point.

    The result is twice as high and as wide. `RandomAffine(height=, width=)` then takes the part to
    train on. With probability 1 - `p`, the image is alone in the middle.

    Example::

        chain = Compose(Mosaic(height=640, width=640), RandomAffine(height=640, width=640))
        train = YoloDetection("data.yaml", "train", chain)
    """

    height: int
    width: int
    p: float = 1.0
    fill: Any = 114

    scales = True

    def __post_init__(self) -> None:
        require_length("height", self.height)
        require_length("width", self.width)
        require_range("p", self.p, 0, 1)
        object.__setattr__(self, "fill", checked_colour(self.fill))

    def output_size(self, size: Size | None) -> Size:
        return 2 * self.height, 2 * self.width

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        if context.partners is None:
            raise self._lacks_partners()
        chances, canvas = random_params.uniforms(seeds, 3), np.array(self.output_size(None))
        alone = chances[:, :1] >= self.p
        centres = ((0.25 + chances[:, 1:] / 2) * canvas).astype(np.int64)
        tiles: list[_Tile] = []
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
            table = placements(sizes, scaled=scaled, offset=offset, canvas=canvas)
            samples = list(part.samples)
            for row in moving_rows(part, self):
                move = Placement.from_row(tuple(sizes[row].tolist()), table[row])
                samples[row] = targets.moved(samples[row], move)
            for row, sample in zip(rows, samples, strict=True):
                members[row].append(sample)
            images = Resampled(part.images, reduces=context.reduces)
            images.place(table, group.form.colour(self.fill))
            ends = np.where(sides | alone[rows], canvas, centre)
            tiles.append(_Tile(images, rows, np.hstack([centre * sides, ends])))
        self._require_places(members[0][0])
        merges = (partial(self._merged, centre) for centre in centres.tolist())
        group.samples = list(map(targets.joined, members, merges))
        group.images = _Tiled(tiles)

    def _require_places(self, sample: Any) -> None:
        if any(targets.annotations_of(sample)) and not targets.has_moving_fields(sample):
            raise DataError(
                "Mosaic joins boxes, masks or keypoints, but the sample has none, and its label "
                "would tell of one image in four; use MixUp(num_classes=) for class labels"
            )

    def _merged(self, centre: list[int], field: Field, values: list[Any]) -> Any:
        if field.role == "keypoints" and np.size(field.value):
            raise DataError(
                "Mosaic needs keypoints of shape (N, K, 3), to join those of four images"
            )
        if field.role not in ("masks", "mask") or len(values) == 1:
            return field.value
        (y, x), merged = centre, values[0].copy()
        if merged.shape[:2] == self.output_size(None):
            merged[:y, x:], merged[y:, :x] = values[1][:y, x:], values[2][y:, :x]
            merged[y:, x:] = values[3][y:, x:]
            return merged
        return np.maximum.reduce(values)


class _Blended:
    def __init__(self, own: Images, others: Images, rows: np.ndarray, shares: np.ndarray) -> None:
        self._own, self._others = Resampled.of(own), Resampled.of(others)
        self._rows, self._shares = rows, shares
        self.sizes = own.sizes

    def patches(self, needs: np.ndarray) -> Iterator[Patches]:
        spans = spans_for(needs, self.sizes)
        pixels = room_for(spans)
        self._own.write(pixels, targets_of(spans), Form(), windows=windows_of(spans))
        for run in self._others.patches(needs[self._rows]):
            starts = spans[self._rows[run.rows], bulk.START]
            _blend(run.pixels, run.spans, self._shares[run.rows], pixels, starts)
        yield as_patches(slice(0, len(spans)), pixels, spans)


@kernel
def _blend(
    pixels: np.ndarray, spans: np.ndarray, shares: np.ndarray, out: np.ndarray, starts: np.ndarray
) -> None:
    for image in range(len(spans)):
        share, theirs, ours = float32(shares[image]), spans[image, bulk.START], starts[image]
        for at in range(spans[image, bulk.HEIGHT] * spans[image, bulk.STRIDE]):
            own, other = float32(out[uintp(ours + at)]), float32(pixels[uintp(theirs + at)])
            out[uintp(ours + at)] = np.int32(other + (own - other) * share + float32(0.5))


@dataclass(frozen=True)
class MixUp(Mixing):
    """With probability `p`, blends the image with another of its size (Zhang et al., 2018).

    Its own share is drawn from Beta(`alpha`, `alpha`). The boxes of both are kept. A class label
    needs `num_classes`, and becomes the float32 share of each class.

    Example::

        chain = Compose(RandomResizedCrop(height=224, width=224), MixUp(0.2, num_classes=10))
        train = ClassFolders("photos", "train", chain)
    """

    alpha: float = 1.0
    _: KW_ONLY
    p: float = 1.0
    num_classes: int | None = None

    keeps_size = True

    def __post_init__(self) -> None:
        require_range("alpha", self.alpha, 0.001, 10_000)
        require_range("p", self.p, 0, 1)
        if self.num_classes is not None:
            require_int("num_classes", self.num_classes)

    def plan(self, group: Group, seeds: np.ndarray, context: Context) -> None:
        assert group.images is not None
        if context.partners is None:
            raise self._lacks_partners()
        moving_rows(group, self)  # refuses what only looks like boxes
        group.samples = samples = [self._with_shares(sample) for sample in group.samples]
        rows = np.flatnonzero(random_params.happens(seeds, self.p))
        if not len(rows):
            return
        partners, images = self._partners(random_params.children(seeds[rows], 1), context)
        for own, other in zip(
            group.images.sizes[rows].tolist(), images.sizes.tolist(), strict=True
        ):
            if own != other:
                raise DataError(
                    f"MixUp blends images of one size, but drew {tuple(own)} and {tuple(other)}; "
                    "put it after a step such as Resize or Letterbox"
                )
        generators = map(np.random.default_rng, seeds[rows].view(np.uint64).tolist())
        shares = np.array([generator.beta(self.alpha, self.alpha) for generator in generators])
        for row, partner, share in zip(rows, partners.samples, shares.tolist(), strict=True):
            pair = samples[row], self._with_shares(partner)
            merge = partial(self._merged, self._label_of(pair[0]), share)
            samples[row] = targets.joined(pair, merge)
        group.images = _Blended(group.images, images, rows, shares)

    def _label_of(self, sample: Any) -> Field | None:
        """The field called label, or else the first beside the image, of a sample without boxes."""
        if targets.has_moving_fields(sample) or not (found := list(targets.annotations_of(sample))):
            return None
        return next((field for field in found if field.role == "label"), found[0])

    def _with_shares(self, sample: Any) -> Any:
        if (label := self._label_of(sample)) is None:
            return sample
        value = np.asarray(label.value)
        if value.dtype.kind == "f" and value.ndim:  # shares already, or a target to regress
            return sample
        is_class = value.dtype.kind in "iuf" and not value.ndim
        if not is_class or value.item() not in range(self.num_classes or 0):
            raise DataError(
                f"MixUp mixes class labels from 0 to below num_classes, which is "
                f"{self.num_classes}, but field {label.key!r} is {label.value!r:.60}; pass "
                "num_classes=, or give labels as arrays of floats"
            )
        shares = (np.arange(self.num_classes or 0) == value).astype(float32)
        return targets.joined([sample], lambda f, _: shares if f.key == label.key else f.value)

    def _merged(self, label: Field | None, share: float, field: Field, values: list[Any]) -> Any:
        if field.role in targets.MOVING and np.size(field.value):
            raise DataError(
                f"MixUp cannot blend field {field.key!r}, which is not one for each object; "
                "use Mosaic, or leave MixUp out"
            )
        if label is None or field.key != label.key:
            return field.value
        own, other = map(np.asarray, values)
        return share * own + (1 - share) * other
